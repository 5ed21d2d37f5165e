"""Sessions: many threads share one backend through one dispatcher."""

from loomc.runtime.session.backends import Backend
from loomc.runtime.session.comparison import Policy
from loomc.runtime.session.errors import SessionError
from loomc.runtime.session.session import Session

__all__ = ["Backend", "Policy", "Session", "SessionError"]
