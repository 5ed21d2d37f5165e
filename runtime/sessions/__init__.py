"""Sessions: many threads share one backend through one dispatcher."""

from loomc.runtime.sessions.backends import Backend
from loomc.runtime.sessions.comparison import Policy
from loomc.runtime.sessions.errors import SessionError
from loomc.runtime.sessions.session import Session

__all__ = ["Backend", "Policy", "Session", "SessionError"]
