"""Checks attributes against where they stand."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.frontends.wgsl import nodes
from loomc.frontends.wgsl.words import GRAPHICS_STAGES
from loomc.support.diagnostics import CompileError, Report, plural, suggest

_INTERFACE = ("builtin", "location", "interpolate", "invariant", "blend_src")

#: The attributes that each kind of thing may have.
_PLACES = {
    "a variable": ("group", "binding"),
    "an override": ("id",),
    "a constant": (),
    "a member": ("align", "size", *_INTERFACE),
    "a parameter": _INTERFACE,
    "a result": _INTERFACE,
    "a function": ("compute", "workgroup_size", "must_use", "diagnostic", *GRAPHICS_STAGES),
    "a statement": ("diagnostic",),
}
_KNOWN = {name for names in _PLACES.values() for name in names}
#: The least and the most arguments of those that do not take exactly one.
_COUNTS = {"workgroup_size": (1, 3), "interpolate": (1, 2), "diagnostic": (2, 2)}
_COUNTS |= dict.fromkeys(("compute", "must_use", "invariant", *GRAPHICS_STAGES), (0, 0))

_SEVERITIES = {"error": "error", "warning": "warning", "info": "warning", "off": "off"}
_RULES = ("subgroup_uniformity", "derivative_uniformity")


def read_attributes(attributes: Sequence[nodes.Attribute], place: str) -> dict[str, nodes.Attribute]:
    found: dict[str, nodes.Attribute] = {}
    for attribute in attributes:
        span, name, args = attribute
        if name not in _KNOWN:
            raise CompileError(f"unknown attribute @{name}", span, suggest(name, _KNOWN))
        if name not in _PLACES[place]:
            raise CompileError(f"{place} cannot have @{name}", span)
        if name in found and name != "diagnostic":
            raise CompileError(f"@{name} is given twice", span)
        least, most = _COUNTS.get(name, (1, 1))
        if not least <= len(args) <= most:
            count = f"{least} to " * (least < most) + plural(most, "argument")
            raise CompileError(f"@{name} takes {count}", span)
        found[name] = attribute
    return found


def word(expression: nodes.Expression, choices: Sequence[str], what: str) -> str:
    """An argument that is one of some fixed words."""
    text = expression.text if isinstance(expression, nodes.Name) and not expression.template else expression.span.text
    if text not in choices:
        hint = suggest(text, choices) or f"it can be {', '.join(choices)}"
        raise CompileError(f"'{text}' is not {what}", expression.span, hint)
    return text


def subgroup_severity(filters: Sequence[nodes.Attribute | nodes.Directive], outer: str, report: Report) -> str:
    """How to report non-uniform subgroup operations under these diagnostic filters."""
    chosen: dict[str, str] = {}
    for each in filters:
        if each[1] != "diagnostic":
            continue
        if len(each.args) != 2:
            raise CompileError("a diagnostic filter has a severity and a rule", each.span)
        severity, rule = word(each.args[0], list(_SEVERITIES), "a severity"), each.args[1]
        if chosen.setdefault(rule.span.text, severity) != severity:
            raise CompileError(f"{rule.span.text} already has another severity here", each.span)
        if isinstance(rule, nodes.Name) and rule.text not in _RULES:
            report.warn(f"unknown diagnostic rule '{rule.text}'", rule.span, suggest(rule.text, _RULES))
    own = chosen.get("subgroup_uniformity") or chosen.get("chromium.subgroup_matrix_uniformity", "")
    return _SEVERITIES.get(own, outer)
