"""Turns termination signals into an exception, so that temporary files are removed."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP arrived. `exit_status` is the one that a shell would report."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_status = 128 + signal_number


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Raises `Terminated` in the block, for the signals that have no handler yet."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    handled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, _raise_terminated)
    try:
        yield
    finally:
        for number in handled:
            if signal.getsignal(number) is _raise_terminated:
                signal.signal(number, signal.SIG_DFL)


def _raise_terminated(signal_number: int, _frame: object) -> None:
    if not isinstance(sys.exc_info()[1], KeyboardInterrupt):  # never interrupt the cleanup
        raise Terminated(signal_number)
