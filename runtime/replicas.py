"""Runs the replicas of this process, each on a thread, and lets them meet at collectives."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ..dialects import vertex
from ..dialects.module import node_of
from ..errors import Error, ExecutionError
from ..target.dtypes import Array
from .collectives import group_results
from .mpi import Job
from .state import Host, State


class _Arrival(NamedTuple):
    place: int | None
    """The number of a collective, or None for the end of the run."""
    value: Array | None


class Meeting:
    """Serves one run. Its end is a meeting too, so it succeeds on all replicas or on none."""

    def __init__(self, job: Job, local: range, ops: Sequence[vertex.CollectiveOp]) -> None:
        self._job, self._local, self._ops = job, local, ops
        self._places = {op: place for place, op in enumerate(ops)}
        self._barrier = threading.Barrier(len(local), self._exchange)
        self._arrivals: dict[int, _Arrival] = {}
        self._results: dict[int, Array] = {}
        self._errors: dict[int, BaseException] = {}
        self._common_error: ExecutionError | None = None
        """One that every rank knows of."""

    def collect(self, replica: int, op: vertex.CollectiveOp, value: Array) -> Array:
        self._arrive(replica, _Arrival(self._places[op], value))
        return self._results.pop(replica)

    def run(self, work: Callable[[int], None]) -> None:
        """Calls `work` with each local replica, and raises the error of the first that failed."""
        if len(self._local) == 1:
            self._attend(work, self._local[0])
        else:
            self._on_threads(work)
        if self._common_error:
            raise self._common_error
        if self._errors:
            replica, error = min(self._errors.items())
            if isinstance(error, Error) and len(self._local) * self._job.size > 1:
                error.args = (f"replica {replica}: {error}",)
            self._job.share(str(error) or type(error).__name__)
            raise error

    def _on_threads(self, work: Callable[[int], None]) -> None:
        threads = [
            threading.Thread(target=self._attend, args=(work, replica), daemon=True)
            for replica in self._local
        ]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            self._barrier.abort()  # after Ctrl-C, the rest stop at their next meeting

    def _attend(self, work: Callable[[int], None], replica: int) -> None:
        try:
            work(replica)
            self._arrive(replica, _Arrival(None, None))
        except threading.BrokenBarrierError:
            pass  # the replica that broke it has the reason
        except BaseException as error:
            self._errors[replica] = error
            self._barrier.abort()

    def _arrive(self, replica: int, arrival: _Arrival) -> None:
        self._arrivals[replica] = arrival
        self._barrier.wait()

    def _exchange(self) -> None:
        """Runs on one thread, while the others wait."""
        try:
            arrivals = self._all_arrivals()
        except ExecutionError as error:
            self._common_error = error
            raise
        if (place := arrivals[0].place) is None:
            return
        for group in self._ops[place].groups():
            if any(replica in self._local for replica in group):
                given = [cast(Array, arrivals[replica].value) for replica in group]
                self._results.update(
                    zip(group, group_results(self._ops[place], given), strict=True)
                )

    def _all_arrivals(self) -> list[_Arrival]:
        own: list[_Arrival] | str = [self._arrivals[replica] for replica in self._local]
        arrivals: list[_Arrival] = []
        for rank, message in enumerate(cast(list[list[_Arrival] | str], self._job.share(own))):
            if isinstance(message, str):
                raise ExecutionError(f"MPI rank {rank} failed: {message}")
            if not all(isinstance(each, _Arrival) for each in cast(list[object], message)):
                raise ExecutionError(f"MPI rank {rank} is saving the program while others run it")
            arrivals += message
        for replica, arrival in enumerate(arrivals):
            if arrival.place != arrivals[0].place:
                raise ExecutionError(
                    f"the replicas took different paths: replica 0 is at {self._where(arrivals[0])}"
                    f", and replica {replica} is at {self._where(arrival)}"
                )
        return arrivals

    def _where(self, arrival: _Arrival) -> str:
        return "the end" if arrival.place is None else str(node_of(self._ops[arrival.place]))


class ReplicaHost(Host):
    """The host as one replica sees it."""

    def __init__(
        self,
        inputs: Mapping[str, Array],
        state: State,
        buffers: Mapping[str, vertex.RemoteBufferOp],
        meeting: Meeting,
        replica: int,
    ) -> None:
        super().__init__(inputs, state, buffers)
        self.meeting, self.replica = meeting, replica

    def serve(self, op: vertex.TransferOp, *sent: Array) -> Sequence[Array]:  # pyright: ignore[reportIncompatibleVariableOverride]
        if isinstance(op, vertex.CollectiveOp):
            return (self.meeting.collect(self.replica, op, *sent),)
        return super().serve(op, *sent)

    def _draw(self, salt: int) -> np.random.SeedSequence:
        """Replica 0 draws what a program without replicas does."""
        first = super()._draw(salt)
        key = (*first.spawn_key, self.replica)
        return np.random.SeedSequence(first.entropy, spawn_key=key) if self.replica else first


def split(inputs: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """Each replica's inputs: a slice of each array, and an item of each list."""
    return [
        {name: x[index] if type(x) is list else x[index, ...] for name, x in inputs.items()}
        for index in range(count)
    ]


def join(outputs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Stacks each output. One that is no tensor, or whose shapes differ, becomes a list."""
    joined: dict[str, Any] = {}
    for name in outputs[0]:
        values = [each[name] for each in outputs]
        shapes = {getattr(value, "shape", None) for value in values}
        joined[name] = np.stack(values) if len(shapes) == 1 and None not in shapes else values
    return joined
