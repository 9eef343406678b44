"""The queue that runs one thread's ops in async mode."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class Executor:
    """Runs tasks in order on a worker thread. After a failure, all fail until `clear_error`.

    The worker is a daemon and ends when the queue is empty, so an executor needs no closing.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._working = False
        self._error: BaseException | None = None

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        """Queues `task`, and returns its future result. Raises the error of an earlier task."""
        result: Future[Any] = Future()
        with self._changed:
            self.raise_error()
            if not self._working:
                threading.Thread(target=self._work, name="ipuc-eager", daemon=True).start()
                self._working = True
            self._queue.append((task, result))
        return result

    def raise_error(self) -> None:
        """Raises the error of the task that failed, if one has."""
        if (error := self._error) is not None:
            raise error

    def wait(self) -> None:
        """Waits until the queue is empty, and raises the error of any task that failed."""
        self.drain()
        self.raise_error()

    def drain(self) -> None:
        """Waits until the queue is empty, and raises nothing."""
        with self._changed:
            self._changed.wait_for(lambda: not self._working)

    def clear_error(self) -> None:
        """Forgets a failure. It first waits for the queue, so that no earlier task fails later."""
        self.drain()
        self._error = None

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._working = False
                    self._changed.notify_all()
                    return
                task, result = self._queue.popleft()
            try:
                self.raise_error()
                result.set_result(task())
            except BaseException as error:
                self._error = error
                result.set_exception(error)
