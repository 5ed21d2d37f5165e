"""Messages, output files and exit statuses."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

from loomc.diagnostics import CompileError, Diagnostic
from loomc.paths import write_whole


def show(diagnostic: Diagnostic) -> None:
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    print(diagnostic._replace(where=diagnostic.where or "loomc").render(colour), file=sys.stderr)


def write_output(path: str, content: bytes) -> None:
    """Write a file whole or not at all. "-" is standard output."""
    try:
        if path == "-":
            sys.stdout.buffer.write(content)
            sys.stdout.buffer.flush()
        else:
            write_whole(Path(path), content)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CompileError(f"cannot write the output: {error.strerror}", path) from None


def guarded(command: Callable[[], int]) -> int:
    """Run a command, and turn each way that it can fail into a message and an exit status."""
    for name, mode in {"stdin": "r", "stdout": "w", "stderr": "w"}.items():
        # Python gives None for a stream that was closed when it started.
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    try:
        return command()
    except CompileError as error:
        show(error.diagnostic)
    except MemoryError:
        show(Diagnostic("error", "out of memory"))
    except BrokenPipeError:
        # Python would report the closed pipe again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 1
