"""Progress and warnings go to the logger `perfsuite`, which prints nothing by itself."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from perfsuite.base.text import printable
from perfsuite.masking import mask


def _mask_message(record: logging.LogRecord) -> bool:
    record.msg, record.args = mask(record.getMessage()), ()
    return True


log = logging.getLogger("perfsuite")
log.addHandler(logging.NullHandler())
log.addFilter(_mask_message)

Listener = Callable[[str], object]


@contextmanager
def listening(progress: Listener, warn: Listener | None = None) -> Iterator[None]:
    """For a front, which shows them in its own way."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            text = printable(record.getMessage())
            if record.levelno < logging.WARNING:
                progress(text)
            elif warn:
                warn(text)
            else:
                progress(f"warning: {text}")

    before = log.level, log.propagate, log.handlers
    log.setLevel(logging.INFO)
    log.propagate, log.handlers = False, [Forward()]
    try:
        yield
    finally:
        level, log.propagate, log.handlers = before
        log.setLevel(level)
