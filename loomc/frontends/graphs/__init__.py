"""Kernels that a program builds block by block with the `ir_*` functions."""

from loomc.frontends.graphs.graph import FUNCTIONS, Graph, GraphError
from loomc.frontends.graphs.importer import import_graph

__all__ = ["FUNCTIONS", "Graph", "GraphError", "import_graph"]
