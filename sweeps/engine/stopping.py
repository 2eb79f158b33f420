"""SIGINT, SIGTERM and SIGHUP as a count of requests, so that none lands within a commit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class StopRequests:
    def __init__(self) -> None:
        self.count = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        previous = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                    previous[number] = signal.signal(number, self._hear)
        try:
            yield
        except Exception:
            if not self.count:  # a signal to every process ends Ray's too
                raise
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _hear(self, *_: object) -> None:
        self.count += 1
