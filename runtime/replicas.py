"""Runs the replicas of this process, each on a thread, and synchronises them at collectives."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..dialects import vertex
from ..dialects.module import node_of
from ..errors import Error, ExecutionError
from ..target.dtypes import Array
from .collectives import results_for_group
from .mpi import Job
from .state import Cancelled, Host, State


class _Arrival(NamedTuple):
    """Where a replica is waiting, and the operands that it brings."""

    collective: int | None
    """The index of the collective op, or None at the end of the run."""
    values: Sequence[Array] = ()


class Rendezvous:
    """Synchronises the replicas during one run, and computes their collectives.

    The replicas also wait for each other at the end, so a run succeeds on all of them or on none.
    """

    def __init__(
        self, job: Job, local: range, ops: Sequence[Sequence[vertex.CollectiveOp]]
    ) -> None:
        """`ops` has the collectives of each slice. Each slice counts as a replica in `local`."""
        self._job, self._local, self._ops, self._slices = job, local, ops[0], len(ops)
        self._numbers = {op: number for own in ops for number, op in enumerate(own)}
        self._barrier = threading.Barrier(len(local), self._compute_results)
        self._arrivals: dict[int, _Arrival] = {}
        self._results: dict[int, Sequence[Array]] = {}
        self._errors: dict[int, BaseException] = {}
        self._shared_error: Error | None = None
        """An error that every rank has seen, and that need not be sent to the others."""

    def collect(self, replica: int, op: vertex.CollectiveOp, *values: Array) -> Sequence[Array]:
        """Waits until all replicas reach the collective `op`, and returns this one's results."""
        self._arrive(replica, _Arrival(self._numbers[op], values))
        return self._results.pop(replica)

    def run(self, work: Callable[[int], None], cancel: Callable[[], None]) -> None:
        """Calls `work` with each local replica, and raises the error of the first that failed.

        On Ctrl-C it calls `cancel`, which must make the work end soon, and waits for that.
        """
        try:
            if len(self._local) == 1:
                self._run_replica(work, self._local[0])
            else:
                self._on_threads(work, cancel)
            if self._errors:
                raise self._shared_error or self._announce_first_error()
        finally:
            # An error's traceback refers to this object. The cycle would keep the program alive.
            self._errors.clear()
            self._shared_error = None

    def _announce_first_error(self) -> BaseException:
        """Tells the other ranks the error of the first replica that failed, and returns it."""
        replica, error = min(self._errors.items())
        if isinstance(error, Error) and len(self._local) * self._job.size > self._slices:
            error.args = (f"replica {replica // self._slices}: {error}",)
        self._job.fail(error)
        return error

    def _on_threads(self, work: Callable[[int], None], cancel: Callable[[], None]) -> None:
        # `Thread.join` cannot be trusted once Ctrl-C has interrupted it, so events stand in.
        ended = {replica: threading.Event() for replica in self._local}

        def run(replica: int) -> None:
            try:
                self._run_replica(work, replica)
            finally:
                ended[replica].set()

        threads = {n: threading.Thread(target=run, args=(n,), daemon=True) for n in self._local}
        try:
            for thread in threads.values():
                thread.start()
            for event in ended.values():
                event.wait()
        except BaseException:
            # The caller will restore the state, so no replica may still be writing to it.
            cancel()
            self._barrier.abort()
            for replica, thread in threads.items():
                while thread.ident is not None and not ended[replica].is_set():
                    with suppress(KeyboardInterrupt):
                        ended[replica].wait()
            raise

    def _run_replica(self, work: Callable[[int], None], replica: int) -> None:
        try:
            work(replica)
            self._arrive(replica, _Arrival(None))
        except (threading.BrokenBarrierError, Cancelled):
            pass  # whoever stopped the run has the reason
        except BaseException as error:
            self._errors[replica] = error
            self._barrier.abort()

    def _arrive(self, replica: int, arrival: _Arrival) -> None:
        self._arrivals[replica] = arrival
        if len(self._local) == 1:
            self._compute_results()
        else:
            self._barrier.wait()

    def _compute_results(self) -> None:
        """Computes the collective that all replicas have reached, while they wait."""
        try:
            arrivals = self._all_arrivals()
        except Error as error:
            self._shared_error = error
            raise
        if (collective := arrivals[0].collective) is None:
            return
        op = self._ops[collective]
        for group in op.groups(self._slices):
            if any(replica in self._local for replica in group):
                operands = zip(*(arrivals[replica].values for replica in group), strict=True)
                results = [results_for_group(op, given) for given in operands]
                self._results.update(zip(group, zip(*results, strict=True), strict=True))

    def _all_arrivals(self) -> list[_Arrival]:
        """Returns the arrivals of all ranks, and raises unless they are at the same point."""
        own = [self._arrivals[replica] for replica in self._local]
        ranks = self._job.all_gather("running the program", own)
        arrivals = [arrival for of_rank in ranks for arrival in of_rank]
        for replica, arrival in enumerate(arrivals):
            if arrival.collective != arrivals[0].collective:
                raise ExecutionError(
                    f"the replicas took different paths: replica 0 is at {self._where(arrivals[0])}"
                    f", and replica {replica // self._slices} is at {self._where(arrival)}"
                )
        return arrivals

    def _where(self, arrival: _Arrival) -> str:
        number = arrival.collective
        return "the end" if number is None else str(node_of(self._ops[number]))


class ReplicaHost(Host):
    """The `Host` of one replica, which adds collectives and a random sequence of its own.

    Each of its slices has one too, and they all draw the same numbers.
    """

    def __init__(
        self,
        inputs: Mapping[str, Array],
        state: State,
        buffers: Mapping[str, vertex.RemoteBufferOp],
        rendezvous: Rendezvous,
        member: int,
        slices: int = 1,
    ) -> None:
        super().__init__(inputs, state, buffers)
        self.rendezvous, self.member, self.replica = rendezvous, member, member // slices

    def serve(self, op: vertex.TransferOp, *sent: Array) -> Sequence[Array]:  # pyright: ignore[reportIncompatibleVariableOverride]
        if isinstance(op, vertex.CollectiveOp):
            return self.rendezvous.collect(self.member, op, *sent)
        return super().serve(op, *sent)

    def _draw_seed(self, salt: int, is_shared: bool = False) -> np.random.SeedSequence:
        """Returns this replica's next seed. Replica 0 draws as a program without replicas does."""
        first = super()._draw_seed(salt)
        if is_shared or not self.replica:
            return first
        return np.random.SeedSequence(first.entropy, spawn_key=(*first.spawn_key, self.replica))


def split(inputs: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """Returns each replica's inputs: a slice of each array, an item of each list."""
    return [
        {name: x[index] if type(x) is list else x[index, ...] for name, x in inputs.items()}
        for index in range(count)
    ]


def join(outputs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Returns the replicas' outputs, each stacked along a new first axis.

    An output that is not a tensor, or whose shape differs between replicas, becomes a list.
    """
    joined: dict[str, Any] = {}
    for name in outputs[0]:
        values = [each[name] for each in outputs]
        shapes = {getattr(value, "shape", None) for value in values}
        joined[name] = np.stack(values) if len(shapes) == 1 and None not in shapes else values
    return joined
