"""Runs NVIDIA's assembler, which only `--validate` needs."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from loomc.support.diagnostics import CompileError


def validate(code: bytes) -> None:
    with TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(code)
        target = re.search(rb"^\.target (sm_90a?)$", code, re.MULTILINE)
        command = ["ptxas", "--gpu-name", target[1].decode() if target else "sm_80", "--warning-as-error", "kernel.ptx"]
        try:
            outcome = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        except OSError:
            raise CompileError("cannot run ptxas", None, "it comes with the CUDA toolkit") from None
    if outcome.returncode:
        raise CompileError("ptxas refuses the PTX", None, outcome.stderr.decode(errors="replace").strip())
