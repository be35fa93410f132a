"""What becomes of a record that raises an exception."""

from . import _host, _report
from ._errors import Misconfigured
from ._services import sendable


class _Handled:
    __slots__ = ("has_effects",)

    def __init__(self) -> None:
        # The record has emitted something, or may have changed state.
        self.has_effects = False


handled = _Handled()


def describe(error: BaseException) -> str:
    """Gives the host the traceback, and returns the message."""
    _host.failures.traceback(sendable(_report.trace(error)))
    return sendable(_report.summary(error))


def set_aside(index: int, error: BaseException) -> bool:
    """Whether the record has gone to the dead-letter output, so that the next may follow.

    One that has had effects cannot go at once: the host starts again without it.
    """
    if isinstance(error, Misconfigured):
        return False
    if not handled.has_effects and _host.failures.reject(index, describe(error)):
        return True
    _host.failures.blame(index)
    return False
