"""Runs spirv-tools, which only `--validate` and `--emit spvasm` need."""

from __future__ import annotations

import subprocess

from loomc.support.diagnostics import CompileError


def _run(code: bytes, program: str, *flags: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run([program, *flags, "-"], input=code, capture_output=True, check=False)
    except OSError:
        note = "it comes with spirv-tools: apt-get install spirv-tools, or brew install spirv-tools"
        raise CompileError(f"cannot run {program}", None, note) from None


def complaint(code: bytes, environment: str, *flags: str) -> str | None:
    """What spirv-val finds wrong, if anything."""
    outcome = _run(code, "spirv-val", "--target-env", environment, *flags)
    return (outcome.stderr + outcome.stdout).decode(errors="replace").strip() or "?" if outcome.returncode else None


def validate(code: bytes) -> None:
    if found := complaint(code, "vulkan1.1"):
        raise CompileError("the SPIR-V is invalid, which is a fault in loomc", None, found)


def disassemble(code: bytes) -> str:
    outcome = _run(code, "spirv-dis", "--no-color")
    if outcome.returncode:
        raise CompileError("spirv-dis failed", None, outcome.stderr.decode(errors="replace").strip())
    return outcome.stdout.decode(errors="replace")
