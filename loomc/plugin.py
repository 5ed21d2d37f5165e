"""What a plug-in needs in order to add an op, a builtin, a pass or a back end.

A plug-in is an installed package with an entry point in the group `loomc.plugins`. loomc imports that before it
compiles, and calls it if it is a function. A program may also call the `register` functions itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from keyword import iskeyword
from typing import Any

from xdsl.passes import ModulePass

from loomc import backends, passes
from loomc.analysis.aliasing import AliasAnalysis
from loomc.analysis.induction import InductionAnalysis
from loomc.backends.interface import Backend, Binary, Settings
from loomc.dialects import arith, loom, registry
from loomc.dialects.builder import Builder
from loomc.driver import compiler, pipeline, plugins
from loomc.driver.options import Options
from loomc.frontends.kernels import intrinsics
from loomc.frontends.python.surface import DECLARATIONS
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.builtins import table
from loomc.frontends.typed.terms import Term
from loomc.ir import (
    Barrier,
    Convergent,
    ModuleOp,
    Observable,
    Op,
    Property,
    Pure,
    Reads,
    Value,
    VerifyException,
    Writes,
    text,
    traits_def,
    types,
    types_of,
)
from loomc.ir.text import print_module
from loomc.passes.lower.expand_ops import LOWERINGS
from loomc.passes.support.base import FunctionPass, remark
from loomc.support.diagnostics import CompileError, Source

__all__ = [
    "AliasAnalysis",
    "Backend",
    "Barrier",
    "Binary",
    "Builder",
    "Convergent",
    "FunctionPass",
    "InductionAnalysis",
    "Observable",
    "Op",
    "Property",
    "Pure",
    "Reads",
    "Settings",
    "Value",
    "Writes",
    "arith",
    "loom",
    "parse_module",
    "print_module",
    "register_backend",
    "register_builtin",
    "register_op",
    "register_pass",
    "remark",
    "run_passes",
    "traits_def",
    "types",
]


def register_op(kind: type[Op], lowering: Callable[[Builder, Any], object] | None = None, at: str = "start") -> None:
    """Add an op, whose name is in a dialect of its own, such as `mine.add`. The IR's text may then use it.

    `lowering(b, op)` builds simpler ops in its place, and returns the value or the values that replace its results. It
    runs `at` a point of the pipeline. An op without one must be lowered by a pass, or supported by the back end.
    """
    _check_point(at)
    registry.add(kind)
    if lowering:
        LOWERINGS[kind] = at, partial(_lower, lowering)
    plugins.note_registration()


def _lower(lowering: Callable[[Builder, Any], object], b: Builder, op: Op) -> Sequence[Value]:
    what = f"the lowering of {op.name}"
    values = _build(what, lowering, b, op)
    if types_of(values) != types_of(op.outputs):
        wanted, given = (", ".join(map(str, types_of(each))) or "nothing" for each in (op.outputs, values))
        raise CompileError(f"{what} must return {wanted}, but it returned {given}", op.span)
    return values


def _build(what: str, function: Callable[..., Any], b: Builder, *args: object) -> Sequence[Value]:
    """Call a plug-in's function that adds ops, and give the values that it returns. An op stands for its results."""
    span = b.span
    try:
        made = function(b, *args)
    except CompileError:
        raise
    except Exception as error:
        raise CompileError(f"{what} failed: {plugins.describe(error)}", span, plugins.origin(error)) from error
    made = () if made is None else made.outputs if isinstance(made, Op) else made
    values = made if isinstance(made, Sequence) else [made]
    if not all(isinstance(each, Value) for each in values):
        raise CompileError(f"{what} returned {made!r}, which is not a value of the IR", span, "use b.number")
    return values


def register_builtin(
    name: str, params: str, build: type[arith.ArithOp] | Callable[..., Value | Op | None], kinds: str = "iuf"
) -> None:
    """Add a function that kernels can call: by this name in WGSL, and in snake case in .flow and Python.

    `params` has a word for each parameter: a scalar type such as `u32`; `T`, for a scalar or a vector that has one type
    in the whole call and is of one of the `kinds`; or, for the first, `P`, for a pointer. `build` is an op that
    `arith.define` made, which then folds in constant expressions too. Or it is a function `build(b, *values)`, which
    adds ops and returns the result, if there is one, or the op that has it.
    """
    words, spelling = params.split(), intrinsics.snake_case(name)
    is_taken = name in table.BUILTINS or spelling in {*intrinsics.NAMES, *DECLARATIONS} or iskeyword(spelling)
    if is_taken or not name.isidentifier():
        raise ValueError(f"'{name}' cannot be a new builtin's name")
    if unknown := set(words[words[:1] == ["P"] :]) - {"T", *types.SCALARS}:
        raise ValueError(f"a parameter is T, a scalar type, or in the first place P, and not {min(unknown)}")
    if set(kinds) - set("iufb"):
        raise ValueError(f"the kinds are letters among i, u, f and b, and not '{kinds}'")
    if isinstance(build, type) and not issubclass(build, arith.ArithOp):
        raise TypeError(f"{build.__name__} is not from arith.define, so '{name}' needs a function that adds it")
    table.builtin(name, params, kinds, must_use=isinstance(build, type))(partial(_call, name, build))
    intrinsics.SHARED[spelling] = name
    intrinsics.NAMES.add(spelling)
    plugins.note_registration()


def _call(name: str, build: type[arith.ArithOp] | Callable[..., object], b: Body, *args: Term) -> Term | None:
    if isinstance(build, type):
        return b.op(build, *args)
    values, earlier = [b.value(each) for each in args], b.ir.block.contents()[-1:]
    results = _build(f"the builtin {name}", build, b.ir, *values)
    if len(results) > 1:
        raise b.error(f"the builtin {name} returned {len(results)} values, but a call has at most one")
    for op in earlier[0].rest() if earlier else b.ir.block.contents():
        try:
            op.verify_()
        except VerifyException as problem:
            slip = problem.__context__
            note = f"{plugins.describe(slip)}, {line}" if slip and (line := plugins.origin(slip)) else None
            raise b.error(f"{name} cannot take these arguments: {op.name} {problem}", note) from slip
    return results[0] if results else None


def register_pass(instance: ModulePass, at: str | None = None) -> None:
    """Add a pass, which `loomc-opt` can then run by its name. With `at`, every compilation runs it at that point.

    The points are `"start"`, on what the front end made; `"before-optimize"`, where calls are inlined and variables
    are in SSA form; and `"after-optimize"`, before the code is tuned for its target and bounds are checked.
    """
    if not isinstance(instance, ModulePass):
        raise TypeError(f"a pass is an instance of a FunctionPass or of xDSL's ModulePass, and not {instance!r}")
    if not hasattr(instance, "name"):
        raise TypeError(f"the pass {type(instance).__name__} needs a class attribute 'name'")
    if instance.name in passes.NAMES or passes.ADDED.get(instance.name, type(instance)) is not type(instance):
        raise ValueError(f"there is already a pass '{instance.name}'")
    if at is not None:
        _check_point(at)
        pipeline.EXTENSIONS[at].append(instance)
    passes.ADDED[instance.name] = type(instance)
    plugins.note_registration()


def register_backend(backend: Backend) -> None:
    """Add a back end, which `loomc --emit`, `Module.emit` and a device can then ask for by its name."""
    if backend.name in (*backends.NAMES, *backends.ADDED):
        raise ValueError(f"there is already a back end '{backend.name}'")
    backends.ADDED[backend.name] = backend
    plugins.note_registration()


def parse_module(source: str, name: str = "<text>") -> ModuleOp:
    """Read the IR's text, and verify it. Messages call it `name`."""
    plugins.load()
    return text.parse_module(Source(name, source), registry.dialects())


def run_passes(module: ModuleOp, *steps: ModulePass | str) -> None:
    """Run passes on a module, and verify it after each. A string names a pass, which gets its default options."""
    chosen = [passes.find(each)() if isinstance(each, str) else each for each in steps]
    compiler.Compilation(Source("<module>", ""), "mlir", Options(), (), lambda _: module).run(chosen, verified=True)


def _check_point(point: str) -> None:
    if point not in pipeline.EXTENSIONS:
        raise ValueError(f"the points of the pipeline are {', '.join(pipeline.EXTENSIONS)}, and not '{point}'")
