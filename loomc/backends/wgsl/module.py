"""Some kernels as one WGSL module."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from loomc.backends.wgsl.declarations import INFINITY_BITS, Declarations
from loomc.backends.wgsl.instructions import Padding
from loomc.backends.wgsl.kernel import KernelWriter
from loomc.backends.wgsl.names import Names, legal
from loomc.dialects import loom
from loomc.support.diagnostics import CompileError
from loomc.support.wgsl_words import HEADER, KEYWORDS, RESERVED

#: What wgpu calls the features that a host must ask for.
_REQUESTS = {"f16": "shader-f16", "f64": "shader-f64", "int64": "shader-int64", "subgroup_basic": "subgroups"}


def entry_name(kernel: loom.FuncOp) -> str:
    """Its own, unless WGSL reserves that, or some kernel of the module needs the builtin of that name."""
    name, safe = kernel.exported, legal(kernel.exported)
    if safe == name or legal(name, KEYWORDS | RESERVED) != name:
        return safe
    kernels = [op for op in kernel.block.contents() if isinstance(op, loom.FuncOp) and op.is_kernel]
    text = _parts(kernels, [legal(each.exported) for each in kernels], {})[1]
    return safe if re.search(rf"(?<![\w.@]){name}\b", text) else name


def write(kernels: Sequence[loom.FuncOp], hosted: bool, padding: Padding) -> tuple[str, set[str]]:
    """The text, and the features that it needs."""
    features, text = _parts(kernels, list(map(entry_name, kernels)), padding)
    copied = {name: line for name, line in kernels[0].preamble or () if name}
    for name in copied:
        if legal(name) != name and re.search(rf"(?<![\w.@]){name}[(<]", text):
            problem = f"the output needs WGSL's own '{name}', which the source declares anew"
            raise CompileError(problem, kernels[0].span, "rename it")
    needs = [_REQUESTS[each] for each in sorted(features) if each in _REQUESTS]
    head = [HEADER, *[f"// The device must have {', '.join(needs)}."] * bool(needs)]
    head += _directives(kernels, features, hosted)
    return "\n\n".join(filter(None, ["\n".join(head), "\n".join(copied.values()), text])) + "\n", features


def _parts(kernels: Sequence[loom.FuncOp], entries: Sequence[str], padding: Padding) -> tuple[set[str], str]:
    """The features, and the text of the structs, the variables and the functions."""
    names = Names()
    copied = dict(kernels[0].preamble or ())
    overrides = {op.symbol: op.result.type for kernel in kernels for op in kernel.body.find(loom.OverrideOp)}
    names.shared |= {INFINITY_BITS, *entries, *copied, *overrides}
    module = Declarations(kernels, names)
    # Those that a pass has added have no default, so that a host cannot overlook them.
    module.variables += [f"override {name}: {held};" for name, held in sorted(overrides.items()) if name not in copied]
    for variable in (each for kernel in kernels for each in kernel.args):
        module.variable(variable)
    functions = [KernelWriter(module, each, padding).write(name) for each, name in zip(kernels, entries, strict=True)]
    return module.features, "\n\n".join(filter(None, [*module.structs, "\n".join(module.variables), *functions]))


def _directives(kernels: Sequence[loom.FuncOp], features: set[str], hosted: bool) -> Iterator[str]:
    preamble = kernels[0].preamble
    enabled = {line for name, line in preamble or () if not name}
    enabled |= {"enable f16;"} if "f16" in features else set()
    # Tint demands this directive and naga refuses it, so a source in WGSL decides for itself.
    if "subgroup_basic" in features and preamble is None and not hosted:
        enabled.add("enable subgroups;")
    yield from sorted(enabled)
    if "enable subgroups;" in enabled and any(each.body.find(loom.SubgroupOp) for each in kernels):
        # loomc has made that check on the source, where the source wanted it.
        yield "diagnostic(off, subgroup_uniformity);"
