"""Writes the manual's pages on the dialects and the passes, from their definitions and docstrings."""

from __future__ import annotations

import argparse
import dataclasses
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from xdsl.passes import ModulePass

from loomc import backends, passes
from loomc.dialects import (
    arith,
    bitwise,
    chunk,
    heap,
    lattice,
    loom,
    matrix,
    precision,
    registry,
    subgroup_matrix,
    tile,
)
from loomc.driver import pipeline
from loomc.driver.options import LEVELS, OPTIONAL_PASSES, Options
from loomc.ir import effects, syntax
from loomc.ir.core import Op
from loomc.ir.types import BOOL, F32, I32, U32, array, vector
from loomc.support.plans import Launch, Plan
from loomc.support.targets import TARGETS

_NOTICE = (
    "`python -m tools.ir_reference docs/internals` writes this page from the source. "
    "What it describes may change in any release."
)
_TRAITS = ("Reads", "Writes", "Allocates", "Barrier", "Convergent", "Observable")
_KINDS = {"i": "signed", "u": "unsigned", "f": "float", "b": "bool"}
_SAMPLES = (F32, U32, I32, BOOL, vector(F32, 2), vector(U32, 2), *(array(I32, count) for count in (8, 16, 32)))


_FIELD = re.compile(r"((?:^    #: .*\n)*)    (\w+): Property", re.MULTILINE)


def _stages(options: Options) -> dict[Callable[..., list[ModulePass]], list[ModulePass]]:
    backend = backends.find(options.backend)
    settings = pipeline.settings_for(options, backend, False)
    return {
        pipeline.normalize: pipeline.normalize(options),
        pipeline.optimize: pipeline.optimize(options),
        pipeline.link: pipeline.link(options, backend, settings.machine),
        pipeline.prepare: pipeline.prepare(options, settings),
        pipeline.specialize: pipeline.specialize(Launch(), (), ()) * (options.opt == 2),
        pipeline.restructure: pipeline.restructure(options, settings, Plan()) * (options.opt == 2),
        pipeline.legalize: pipeline.legalize(options, backend, settings),
    }


def _text(thing: object) -> str:
    return inspect.cleandoc(thing.__doc__ or "")


def _listed(names: Iterable[object]) -> str:
    return ", ".join(f"`{each}`" for each in names)


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    titles = list(header)
    lines = [f"| {' | '.join(' '.join(cell.split()) for cell in row)} |" for row in (titles, *rows)]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]])


def _example(op: type[arith.ArithOp]) -> str:
    """The first types that it takes, with a result of another type if it can have one."""
    for given in itertools.product(_SAMPLES, repeat=op.arity):
        if given[op is arith.Select].kind in op.kinds:
            for wanted in (each for each in _SAMPLES if each is not given[0]):
                if result := op.typing(given, wanted):
                    return f"`({', '.join(map(str, given))}) : {result}`"
    raise ValueError(f"{op.name} takes none of the sample types")


def _arithmetic(dialect: str) -> str:
    rows = [
        (
            f"`{op.name}`",
            _example(op),
            ", ".join(_KINDS[kind] for kind in op.kinds if kind in _KINDS),
            ", ".join(dict.fromkeys(op.spirv.values())),
            _text(op),
        )
        for op in arith.OPS.values()
        if op.name.startswith(f"{dialect}.")
    ]
    return _table(("Op", "For example", "Elements", "SPIR-V", "Meaning"), rows)


def _effects(op: type[Op]) -> str:
    names = {type(each).__name__ for each in op.traits} - {"IsTerminator", "NoMemoryEffect"}
    return (
        "all"
        if op.opaque
        else ", ".join(sorted(each.replace("RecursiveMemoryEffect", "Its blocks'") for each in names))
    )


def _properties(op: type[Op]) -> str:
    source = "".join(inspect.getsource(each) for each in op.__mro__[: op.__mro__.index(Op)][::-1])
    notes = {name: text.replace("#:", "").strip() for text, name in _FIELD.findall(source)}
    return "<br>".join(
        f"`{each.key}`{': ' * bool(notes[each.name])}{notes[each.name]}"
        + (f" It is one of {_listed(each.kind)}." if isinstance(each.kind, tuple) else "")
        for each in op.declared
    )


def _structure(dialect: str) -> str:
    ops = [
        op for op in registry.OPS.values() if registry.dialect_of(op) == dialect and not issubclass(op, arith.ArithOp)
    ]
    rows = [(f"`{op.name}`", _text(op), _effects(op), _properties(op)) for op in ops]
    return _table(("Op", "Meaning", "Effects", "Properties"), rows)


def dialects_page() -> Iterator[str]:
    yield from ("# Dialects", f"{_NOTICE}\n[Architecture](architecture.md#the-ir) has a whole kernel in this IR.")
    yield from (
        "## Syntax",
        _text(syntax),
        "## Effects",
        _text(effects),
        _table(("Trait", "Meaning"), [(f"`{name}`", _text(getattr(effects, name))) for name in _TRAITS]),
    )
    yield from ("## `loom`", _text(loom), _structure("loom"))
    yield _table(
        ("", ""), [(f"`{name}`", _listed(getattr(loom, name))) for name in ("BUILTINS", "ATOMICS", "SUBGROUP_OPS")]
    )
    yield from ("### Arithmetic", _text(arith), _text(arith.ArithOp), _arithmetic("loom"))
    yield "SPIR-V names without `Op` are from GLSL.std.450. An op without one is lowered, or linked from a library."
    yield from ("## `bitwise`", _text(bitwise), _arithmetic("bitwise"))
    yield from ("## `precision`", _text(precision), _arithmetic("precision"))
    yield from ("## `lattice`", _text(lattice), _structure("lattice"))
    yield from ("## `heap`", _text(heap), _structure("heap"))
    yield from ("## `tile`", _text(tile), _text(tile.TransferOp), _structure("tile"))
    yield from ("## `matrix`", _text(matrix), _structure("matrix"))
    yield from ("## `chunk`", _text(chunk), _structure("chunk"))
    yield from ("## `subgroup_matrix`", _text(subgroup_matrix), _text(subgroup_matrix.TransferOp))
    yield _structure("subgroup_matrix")


def _pass(name: str) -> Iterator[str]:
    found = passes.find(name)
    yield from (f"### `{name}`", f"{_text(sys.modules[found.__module__])}\n\n{_text(found)}")
    facts = [f"It is in `loomc/passes/{passes.GROUPS[name]}`."]
    if fields := dataclasses.fields(found):
        facts.append(f"Options: {_listed(f'{each.name}={each.default!r}' for each in fields)}.")
    if name in OPTIONAL_PASSES:
        off = [target.name for target in TARGETS.values() if name in target.off]
        facts.append("It is only for speed" + (f", and is off for {_listed(off)}." if off else "."))
    yield " ".join(facts)


def passes_page() -> Iterator[str]:
    yield from ("# Passes", f"{_NOTICE}\n[`loomc-opt`](../reference/cli.md#loomc-opt) runs any of them alone.")
    yield "## Order"
    yield "This is for SPIR-V and the generic target, with the default options."
    by_level = {f"`-O{level}`": _stages(Options(opt=level)) for level in LEVELS}
    for stage in _stages(Options()):
        orders = {level: _listed(each.name for each in stages[stage]) or "None" for level, stages in by_level.items()}
        rows = [(", ".join(levels), order) for order, levels in itertools.groupby(orders, orders.get)]
        yield from (f"**`{stage.__name__}`.** {_text(stage)}", _table(("Level", "Passes"), rows))
    usual, for_ptx = (
        {each.name for each in _stages(options)[pipeline.legalize]} for options in (Options(), Options(backend="ptx"))
    )
    yield (f"PTX goes without {_listed(sorted(usual - for_ptx))}.")
    yield "## Each pass"
    for name in passes.NAMES:
        yield from _pass(name)


def pages() -> dict[str, str]:
    made = {"dialects.md": dialects_page(), "passes.md": passes_page()}
    return {name: "\n\n".join(parts) + "\n" for name, parts in made.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(exist_ok=True)
    for name, text in pages().items():
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
