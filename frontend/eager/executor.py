"""The queue that runs one thread's ops in async mode."""

import atexit
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from importlib import import_module
from typing import Any, NoReturn, cast
from weakref import WeakSet


class _Failure:
    """The error of a task. If the user never meets it, it is printed when freed or at exit."""

    def __init__(self, error: BaseException) -> None:
        self.error, self.is_known = error, False
        _FAILURES.add(self)

    def throw(self) -> NoReturn:
        self.is_known = True
        raise self.error

    def report(self) -> None:
        if not self.is_known:
            self.is_known = True
            print(
                "ipuc: an asynchronous op failed, and any ops queued behind it did not run: "
                f"{type(self.error).__name__}: {self.error}",
                file=sys.stderr,
            )

    __del__ = report


class _Outcome(Future[Any]):
    """The future result of a task. To read a failed one is to learn of its failure."""

    failure: _Failure | None = None

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result() if self.failure is None else self.failure.throw()


class _Worker(threading.Thread):
    """A thread that empties a queue. The process waits for it at exit."""


_FAILURES = WeakSet[_Failure]()
EXITING = threading.Event()
"""Set once the process has begun to exit. It would not wait for a task that is queued later."""


def _finish_queues() -> None:
    EXITING.set()
    for thread in threading.enumerate():
        if isinstance(thread, _Worker):
            thread.join()


@atexit.register
def _report_failures() -> None:
    for failure in list(_FAILURES):
        failure.report()


# A queued op may yet compile, which uses thread pools. Those stop before `atexit` runs, in a hook
# of this kind. Hooks run in reverse order, so the import comes first.
import_module("concurrent.futures.thread")
cast(Any, threading)._register_atexit(_finish_queues)


class Executor:
    """Runs tasks in order on a worker thread. After a failure, all fail until `clear_error`.

    The worker ends when the queue is empty, so an executor needs no closing.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[tuple[Callable[[], Any], _Outcome]] = deque()
        self._working = False
        self._failure: _Failure | None = None

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        """Queues `task`, and returns its future result. Raises the error of an earlier task."""
        outcome = _Outcome()
        with self._changed:
            self.raise_error()
            if not self._working:
                _Worker(target=self._work, name="ipuc-eager", daemon=True).start()
                self._working = True
            self._queue.append((task, outcome))
        return outcome

    def raise_error(self) -> None:
        """Raises the error of the task that failed, if one has."""
        if (failure := self._failure) is not None:
            failure.throw()

    def wait(self) -> None:
        """Waits until the queue is empty, and raises the error of any task that failed."""
        self.drain()
        self.raise_error()

    def drain(self) -> None:
        """Waits until the queue is empty, and raises nothing."""
        with self._changed:
            self._changed.wait_for(lambda: not self._working)

    def clear_error(self, silently: bool = True) -> None:
        """Forgets a failure. It first waits for the queue, so that no earlier task fails later.

        Unless `silently`, an error that has not been raised is printed.
        """
        self.drain()
        failure, self._failure = self._failure, None
        if failure is not None:
            failure.is_known |= silently
            failure.report()

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._working = False
                    self._changed.notify_all()
                    return
                task, outcome = self._queue.popleft()
            if self._failure is None:
                try:
                    outcome.set_result(task())
                except BaseException as error:
                    self._failure = _Failure(error)
            if self._failure is not None:
                outcome.failure = self._failure
                outcome.set_exception(self._failure.error)
