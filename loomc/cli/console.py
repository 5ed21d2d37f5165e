"""Messages, the standard streams and exit statuses."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from loomc.support.diagnostics import CompileError, Diagnostic


def show(diagnostic: Diagnostic) -> None:
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    print(diagnostic._replace(where=diagnostic.where or "loomc").render(colour), file=sys.stderr)


def _prepare_streams() -> None:
    """What is redirected is UTF-8, as files are, and not in a code page that lacks most letters."""
    for name, mode in {"stdin": "r", "stdout": "w", "stderr": "w"}.items():
        stream = getattr(sys, name)
        # Python gives None for a stream that was closed when it started.
        if stream is None:
            setattr(sys, name, Path(os.devnull).open(mode, encoding="utf-8"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            # A stream that has been read from keeps its encoding.
            with suppress(io.UnsupportedOperation):
                stream.reconfigure(encoding="utf-8-sig" if mode == "r" else "utf-8", errors=stream.errors)
        elif isinstance(stream, io.TextIOWrapper) and mode == "w":
            stream.reconfigure(errors="backslashreplace")


def guarded(command: Callable[[], int]) -> int:
    """Run a command, and turn each way that it can fail into a message and an exit status."""
    _prepare_streams()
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
