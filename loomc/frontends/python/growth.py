"""Lets a variable that starts as a real number become a complex one, as `total = 0` does in Python."""

from __future__ import annotations

from typing import Any

from loomc.frontends.python.indexing import Indexing
from loomc.frontends.python.iteration import TOTAL
from loomc.frontends.typed.complexes import is_complex
from loomc.frontends.typed.terms import Ref, Term
from loomc.ir import Matrix, Scalar, Vector
from loomc.support.diagnostics import Span


class Growth(Indexing):
    """The sum of a generator may also become a vector or a matrix."""

    def bind(self, name: str, meaning: Term | Ref, span: Span, mutable: bool) -> None:
        b, given = self.b, meaning.type
        hints: dict[Any, Any] = b.hints
        if name not in self.long_lived or isinstance(meaning, Ref):
            return super().bind(name, meaning, span, mutable)
        b.span = span
        if name not in self.homes:
            if (grown := hints.get(("grown", span))) and given is not grown:
                lanes = grown.count * grown.part(0).count if isinstance(grown, Matrix) else 1
                meaning = b.construct(grown, [meaning] * lanes)
        elif given is not (held := (home := self.homes[name])[0].type) and (
            is_complex(held) or isinstance(held, Scalar)
        ):
            spreads = name == TOTAL and isinstance(given, (Vector, Matrix)) and not is_complex(held)
            grows = (is_complex(given) or is_complex(held)) and not b.fits(meaning, held)
            wanted = given if spreads else b.common_type([meaning, b.construct(held, [])]) if grows else None
            if wanted and not b.settled:
                # The next round has the right type, so until then any value of this one will do.
                hints["grown", home[1]], meaning = b.program.concrete(wanted), b.load(home[0])
        super().bind(name, meaning, span, mutable)
