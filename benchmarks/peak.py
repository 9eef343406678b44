"""Measures the most float32 arithmetic that this machine does, on the threads of the kernels."""

import timeit
from dataclasses import dataclass

from ipuc.runtime.kernels.calls import Call
from ipuc.runtime.kernels.code.builder import Builder, Variable
from ipuc.runtime.kernels.code.machine import Kernel, host_machine
from ipuc.runtime.kernels.segment import Segment, Workspaces
from ipuc.runtime.kernels.tensors import Tensor
from ipuc.target.dtypes import FLOAT32

SUMS, STEPS, TASKS = 12, 20_000, 512


@dataclass(frozen=True)
class MultiplyAdds(Kernel):
    """Independent multiply-adds on registers, which touch no memory."""

    lanes: int

    def emit(self, b: Builder) -> None:
        sums = [Variable(b.constant(n, FLOAT32, self.lanes)) for n in range(SUMS)]
        for _ in b.range(0, b.integer("steps")):
            for total in sums:
                total.value = total.value.fma(0.5, 0.75)
        for n, total in enumerate(sums):
            b.pointer("y", FLOAT32).store((b.task * SUMS + n) * self.lanes, total.value)


def peak_flops() -> float:
    machine = host_machine()
    y = Tensor.empty((TASKS, SUMS, machine.lanes), FLOAT32)
    call = Call(MultiplyAdds(machine.lanes), {"steps": STEPS, "y": y}, TASKS, work=0)
    run = Segment([call], [], [y], machine, Workspaces())
    return 2 * y.size * STEPS / min(timeit.repeat(run, number=1, repeat=20))


if __name__ == "__main__":
    print(f"{peak_flops() / 1e9:.0f} GFLOP/s")
