"""What a compilation makes. Nothing here needs the compiler, so a cached build never imports it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from loomc.support.diagnostics import CompileError

if TYPE_CHECKING:
    from loomc.ir import ModuleOp


class Artifact(NamedTuple):
    #: SPIR-V, or the text of PTX.
    code: bytes
    reflection: dict[str, Any]


class Build(NamedTuple):
    source_name: str
    #: Each kernel in a binary of its own, which needs only that kernel's device features.
    kernels: dict[str, Artifact]
    #: All of them in one. There is none if two have one entry point name, as every emitter's is "main".
    combined: Artifact | None
    #: Whether building again would read nothing new and say nothing.
    reusable: bool = True
    #: The front end's result, where running it again might give another.
    snapshot: ModuleOp | None = None

    def whole(self, advice: str) -> Artifact:
        if self.combined is None:
            raise CompileError(f"this makes several kernels: {', '.join(self.kernels)}", self.source_name, advice)
        return self.combined
