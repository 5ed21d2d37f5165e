"""Control-flow graphs: those that a program builds with the `ir_*` functions, and how any becomes structured IR."""

from loomc.frontends.graphs.graph import FUNCTIONS, Graph, GraphError
from loomc.frontends.graphs.importer import import_graph

__all__ = ["FUNCTIONS", "Graph", "GraphError", "import_graph"]
