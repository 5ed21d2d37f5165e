"""SPIR-V that goes to the driver unchanged, because that was asked for or because loomc cannot compile it."""

from __future__ import annotations

import shutil
from typing import Any

from loomc.backends import spirv_tools
from loomc.driver.artifacts import Artifact, Build
from loomc.frontends import spirv
from loomc.frontends.typed.terms import Unsupported
from loomc.support.diagnostics import CompileError, Note, warn
from loomc.support.sources import binary_source


def unchanged_build(name: str, code: bytes) -> Build:
    reflection = spirv.reflect(binary_source(name, code))
    # A driver may crash on invalid code, so use the validator where there is one.
    if shutil.which("spirv-val") and (complaint := spirv_tools.complaint(code, "vulkan1.3", "--scalar-block-layout")):
        raise CompileError("this SPIR-V is invalid", name, complaint)

    def artifact(entries: list[dict[str, Any]]) -> Artifact:
        return Artifact(code, reflection | {"entry_points": entries})

    entries = reflection["entry_points"]
    return Build(name, {entry["name"]: artifact([entry]) for entry in entries}, artifact(entries))


def fallback_build(name: str, code: bytes, refusal: CompileError) -> Build:
    """For a binary that did not compile. Only the validator can tell that one which seems damaged is not."""
    is_plausible = isinstance(refusal, Unsupported)
    if not is_plausible and not shutil.which("spirv-val"):
        raise refusal
    try:
        build = unchanged_build(name, code)
    except CompileError as error:
        raise (error if is_plausible else refusal) from None
    note = Note("so it goes to the driver unchanged: it needs Vulkan, and its accesses are not checked")
    warn(refusal.diagnostic._replace(severity="warning", notes=(note,)))
    return build


def reads_lengths(code: bytes) -> bool:
    """Whether a binary asks for the length of a buffer's array."""
    return spirv.reads_lengths(binary_source("", code))
