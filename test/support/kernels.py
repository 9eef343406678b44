"""Runs codelets on their numpy bodies, and on compiled kernels with odd layouts and guards."""

from dataclasses import replace

import numpy as np
from xdsl.ir import Block

from ipuc.codelets.base import Site
from ipuc.dialects import vertex
from ipuc.dialects.vertex import layout_of
from ipuc.dialects.vertex.attributes import CodeletAttr
from ipuc.dialects.vertex.layout import Axis, Layout
from ipuc.dialects.vertex.signatures import result_layouts
from ipuc.runtime.common import as_results
from ipuc.runtime.kernels.code.machine import host_machine
from ipuc.runtime.kernels.lowering import Lowering
from ipuc.runtime.kernels.rules import Translator, has_kernel
from ipuc.runtime.kernels.segment import Segment, Workspaces
from ipuc.runtime.kernels.tensors import Buffer, Tensor
from ipuc.target.dtypes import widen

from support import RANDOM

GUARD = 256
POISON = 0xFF
"""A NaN in every float type, so a read beyond a tensor shows in the result."""
HOST = host_machine()
MACHINES = [HOST._replace(lanes=n, registers=r) for n, r in ((16, 32), (8, 16), (4, 32))]
"""The vectors of AVX-512, AVX2 and NEON. LLVM splits those that this CPU lacks.

The last machine is this one, with the code of kernels that have little to do.
"""
if HOST.architecture == "x86":
    MACHINES[1] = MACHINES[1]._replace(cpu="haswell", features="")
MACHINES.append(HOST._replace(optimises=False))


def pick(*choices):
    return choices[RANDOM.integers(len(choices))]


def extent():
    """A size that is often next to a whole number of vectors."""
    return pick(1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 48, 67)


def values(shape, dtype, special=False):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(RANDOM.random(shape) < 0.5)
    if dtype.kind != "f":
        info = np.iinfo(dtype)
        wide = RANDOM.integers(info.min, info.max, shape, dtype, endpoint=True)
        return np.where(RANDOM.random(shape) < 0.5, wide, wide % 9).astype(dtype)
    x = np.asarray(RANDOM.standard_normal(shape) * 2)
    if special:
        odd = RANDOM.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 0.5, 6e4, -1e-7], shape)
        x = np.where(RANDOM.random(shape) < special, odd, x)
    return x.astype(dtype)


def scattered(x):
    """Returns a tensor of `x`, with its axes in any order, flipped or with gaps, and its data."""
    order = RANDOM.permutation(x.ndim) if RANDOM.random() < 0.4 else np.arange(x.ndim)
    steps = [pick(1, 1, 1, 1, 1, 2, -1) for _ in x.shape]
    whole = Tensor.empty(
        tuple(n * abs(s) for n, s in zip(x.shape, steps, strict=True)), x.dtype, order
    )
    tensor = whole.take([range(n)[::s] for n, s in zip(whole.shape, steps, strict=True)])
    data = np.full(whole.size * x.itemsize, POISON, np.uint8).view(x.dtype)
    tensor.within(data)[...] = x
    return tensor, data


def run_guarded(plan, inputs, outputs, machine):
    """Returns the `outputs` and the calls, having run with guard bytes around every buffer."""
    lowering, arenas, moved = Lowering(machine), [], {}
    lowering.lower_plan(plan, [y.buffer for y in outputs])
    lowering.make_constants()

    def guarded(x):
        if not isinstance(x, Tensor):
            return x
        if (buffer := x.buffer) not in moved:
            arenas.append(np.full(buffer.size * x.dtype.itemsize + 2 * GUARD, POISON, np.uint8))
            moved[buffer] = Buffer(x.dtype, buffer.size, arenas[-1][GUARD:-GUARD].view(x.dtype))
            if (data := inputs.get(buffer, buffer.data)) is not None:
                moved[buffer].data[...] = data
        return replace(x, buffer=moved[buffer])

    calls = [
        call._replace(
            arguments={name: guarded(x) for name, x in call.arguments.items()},
            condition=guarded(call.condition),
        )
        for call in lowering.calls
    ]
    Segment(calls, [], [], machine, Workspaces())()
    for arena in arenas:
        assert (arena[:GUARD] == POISON).all() and (arena[-GUARD:] == POISON).all()
    for buffer in inputs.keys() & moved.keys():
        assert moved[buffer].data.tobytes() == inputs[buffer].tobytes()
    return [y.within(moved[y.buffer].data) for y in outputs], calls


class Vertices:
    """A program of codelets on one tile, which is computed on numpy while it is translated."""

    def __init__(self):
        self.translator, self.block = Translator({}), Block()
        self.data, self.arrays, self.calls = {}, {}, []

    def operand(self, x, constant=False, layout=None):
        layout = layout or Layout(x.shape, x.dtype, tuple(map(Axis.whole, x.shape)))
        value = self.block.insert_arg(vertex.VariableType(layout), len(self.block.args))
        tensor, data = scattered(x if constant else widen(x))
        if constant:
            tensor.buffer.data = data
        else:
            self.data[tensor.buffer] = data
        self.translator.tensors[value], self.arrays[value] = tensor, x
        return value

    def run(self, codelet, *operands):
        values = [self.operand(x) if isinstance(x, np.ndarray) else x for x in operands]
        layouts = list(map(layout_of, values))
        results = result_layouts(codelet, layouts)
        op = vertex.RunOp.create(
            operands=values,
            result_types=list(map(vertex.VariableType, results)),
            properties={"codelet": CodeletAttr(codelet)},
        )
        assert has_kernel(op)
        self.translator.translate(op)
        site = Site(
            tuple(y.whole_shape for y in results),
            tuple(x.block for x in layouts),
            lambda field, axis: np.zeros((), np.int64),
        )
        with np.errstate(all="ignore"):
            arrays = as_results(codelet.run(site, *(self.arrays[x] for x in values)))
        self.arrays.update(zip(op.results, arrays, strict=True))
        return op.results[0] if len(op.results) == 1 else op.results

    def compute(self, *results, machine=None):
        """Returns each result from the kernels, with numpy's."""
        plan, outputs = self.translator.plan, []
        for value in results:
            x = self.translator.tensors[value]
            outputs.append(Tensor.empty(x.shape, x.dtype, x.order))
            plan.store(outputs[-1], x)
        found, self.calls = run_guarded(plan, self.data, outputs, machine or pick(*MACHINES))
        return [(y, widen(self.arrays[value])) for y, value in zip(found, results, strict=True)]

    def check(self, *results, rtol=0.0, share=0.0, machine=None):
        """Compares within `rtol` of each element, and `share` of the largest finite one."""
        for found, wanted in self.compute(*results, machine=machine):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            if rtol == share == 0:
                np.testing.assert_array_equal(found, wanted)
            else:
                largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(found, wanted, rtol, share * largest)

    def kernels(self):
        return [type(call.kernel).__name__ for call in self.calls]
