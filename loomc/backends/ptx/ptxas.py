"""Runs NVIDIA's assembler, which only `--validate` needs."""

from __future__ import annotations

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from loomc.support.diagnostics import CompileError


def validate(code: bytes) -> None:
    with TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(code)
        command = ["ptxas", "--gpu-name", "sm_80", "--warning-as-error", "kernel.ptx"]
        try:
            outcome = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        except OSError:
            raise CompileError("cannot run ptxas", None, "it comes with the CUDA toolkit") from None
    if outcome.returncode:
        raise CompileError("ptxas refuses the PTX", None, outcome.stderr.decode(errors="replace").strip())
