"""Whether the record being handled can still be dropped without a trace."""


class _Handled:
    __slots__ = ("has_effects",)

    def __init__(self) -> None:
        # The record has emitted something, or may have changed state or the watermark.
        self.has_effects = False


handled = _Handled()
