"""What becomes of a record that raises an exception."""

from . import _host, _report
from ._effects import handled
from ._errors import Misconfigured
from ._services import sendable

# Marks an exception that came of the values of many records.
SHARED_NOTE = "while merging or sending the values that a `Combiner` holds"


def describe(error: BaseException) -> str:
    """Gives the host the traceback, and returns the message."""
    _host.failures.traceback(sendable(_report.trace(error)))
    return sendable(_report.summary(error))


def _is_blameless(error: BaseException | None) -> bool:
    """Plugin code may have raised an exception of its own while it handled the SDK's."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, Misconfigured) or SHARED_NOTE in getattr(error, "__notes__", ()):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def set_aside(index: int, error: BaseException) -> bool:
    """Whether the record has gone to the dead-letter output, so that the next may follow.

    One that has had effects cannot go at once: the host starts again without it.
    """
    if _is_blameless(error):
        _host.failures.absolve()
    elif not handled.has_effects and _host.failures.reject(index, describe(error)):
        return True
    if SHARED_NOTE not in getattr(error, "__notes__", ()):
        _host.failures.blame(index)
    return False
