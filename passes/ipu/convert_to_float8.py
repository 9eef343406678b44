"""The `ipu-convert-to-float8` pass."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import OpResult, SSAValue
from xdsl.passes import ModulePass

from ...codelets.functions import FLOAT8_MAX, FUNCTIONS
from ...dialects import ipu
from ...dialects.blobs import Blob
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import blob_of
from ...dialects.module import node_of, target_of
from ...dialects.narrowing import MAY_OVERFLOW, NEEDS_SAMPLES
from ...dialects.types import spec_of
from ...errors import CompileWarning, InvalidInputError, UnsupportedError
from ...target.dtypes import FLOAT16
from ..rewriting import erase_dead_ops, replace_op

_LEAST_INPUTS = 32
"""The matrix engine takes so many channels of float8 at once. With fewer it gains nothing."""
_EARLY_SHARE = 0.1
"""The products within this first share of the multiply-adds stay in float16. All later layers
amplify their errors, which in the smooth parts of an image do not average out."""
_HEADROOM = 2
"""An activation may be this many times the largest in the samples before it saturates."""
_EXPONENTS = -15, 14
"""The scales whose reciprocal is a normal float16."""


@dataclass(frozen=True)
class IpuConvertToFloat8(ModulePass):
    """Gives float16 products operands of float8, each scaled by a power of two of its own.

    Partials and results stay in float16. So do a deep model's first products, those in loops and
    branches, those with few input channels, and the heads of attention.
    """

    name = "ipu-convert-to-float8"

    precision: Literal["float32", "float16", "float8"] = "float32"
    loss: str | None = None
    largest: tuple[float, ...] = ()
    """The largest finite magnitude of each of `measured_values`. Without, nothing can run."""

    def measured_values(self, module: ModuleOp) -> Sequence[OpResult]:
        """Returns the tensors that the pass narrows while the program runs."""
        if self.precision != "float8":
            return []
        _check_float8(module, self.loss)
        sources = (_source(x) for op in _products_of(module) for x in op.operands)
        results = (x for x in dict.fromkeys(sources) if isinstance(x, OpResult))
        return [x for x in results if blob_of(x) is None]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.precision != "float8":
            return
        activations = self.measured_values(op)
        if not (products := _products_of(op)):
            warnings.warn(
                f"precision float8: no product suits it, as that takes {_LEAST_INPUTS} input "
                "channels or more, so the model runs as in float16",
                CompileWarning,
                stacklevel=2,
            )
        elif activations and not self.largest:
            op.attributes[NEEDS_SAMPLES] = UnitAttr()
        exponents: dict[SSAValue, int] = dict.fromkeys(activations, 0)
        if self.largest:
            if len(self.largest) != len(activations):
                raise InvalidInputError(f"largest needs {len(activations)} magnitudes")
            exponents = dict(
                zip(activations, map(_activation_exponent, activations, self.largest), strict=True)
            )
        narrowing = _Narrowing(exponents)
        narrowed: list[SSAValue] = []
        for product in products:
            product.attributes.pop(MAY_OVERFLOW, None)  # it is no longer the model's own
            graph = GraphBuilder.before(product)
            (lhs, a), (rhs, b) = (narrowing.operand(x, graph) for x in product.operands)
            settings = product.settings() | {"log2_scale": a + b, "partials": None, "plan": None}
            narrowed.append(graph.op(type(product), lhs, rhs, **settings).value)
        for product, result in zip(products, narrowed, strict=True):  # one may feed another
            replace_op(product, [result])
        erase_dead_ops(op)


def _check_float8(module: ModuleOp, loss: str | None) -> None:
    """Raises unless the module can be compiled with the precision float8."""
    if not (target := target_of(module)).float8_units:
        raise UnsupportedError(
            f"precision float8 needs a matrix engine that takes it, and {target.name} has none: "
            'use target="c600" (--target), or the precision float16'
        )
    if loss is not None:
        raise UnsupportedError("precision float8 is for inference: train in float16")


def _products_of(module: ModuleOp) -> list[ipu.ProductOp]:
    products = [op for op in module.ops if isinstance(op, ipu.ProductOp)]
    done = list(accumulate(math.prod(op.product.extents) * op.product.taps for op in products))
    pairs = zip(products, done, strict=True)
    return [op for op, work in pairs if work > _EARLY_SHARE * done[-1] and _suits(op)]


def _suits(op: ipu.ProductOp) -> bool:
    product, constants = op.product, [blob_of(x) for x in op.operands]
    return (
        product.dtype == product.result_dtype == FLOAT16
        and product.inputs >= _LEAST_INPUTS
        and min(product.extents) > 0
        and "serialise" not in op.properties
        and (product.groups == 1 or any(x is not None for x in constants))
        and all(x.statistics.is_finite for x in constants if x is not None)
    )


def _source(value: SSAValue) -> SSAValue:
    """Returns the tensor that `value` rearranges or pads with zeros, which is the one to narrow."""
    op = value.owner
    if isinstance(op, ipu.PadOp) and not op.fill.array.any():
        return _source(op.input)
    if isinstance(op, ipu.ViewOp):
        whole, part = (math.prod(spec_of(x).shape) for x in (op.input, value))
        return _source(op.input) if part >= whole else value
    return value


def _exponent(largest: float) -> int:
    """Returns the least scale at which float8 holds `largest`, as a power of two."""
    exponent = math.ceil(math.log2(largest / FLOAT8_MAX)) if largest else 0
    return min(max(exponent, _EXPONENTS[0]), _EXPONENTS[1])


def _activation_exponent(activation: OpResult, largest: float) -> int:
    if largest < 0:
        raise InvalidInputError(
            f"sample_inputs (--sample-inputs): {node_of(activation.op)} is not finite in float16, "
            "so it cannot be scaled"
        )
    return _exponent(_HEADROOM * largest)


class _Narrowing:
    """Makes the float8 copy of each tensor once, and rearranges it as each operand was."""

    def __init__(self, exponents: dict[SSAValue, int]) -> None:
        self._exponents = exponents
        self._copies: dict[SSAValue, SSAValue] = {}

    def operand(self, value: SSAValue, graph: GraphBuilder) -> tuple[Tensor, int]:
        """Returns `value` in float8, and the exponent of its scale."""
        if (op := value.owner) is _source(value).owner:
            if value not in self._copies:
                self._copies[value] = self._narrowed(graph.tensor(value)).value
            return graph.tensor(self._copies[value]), self._exponents[value]
        assert isinstance(op, ipu.ViewOp | ipu.PadOp)
        x, exponent = self.operand(op.input, graph)
        fill = {"fill": np.zeros((), x.dtype)} if isinstance(op, ipu.PadOp) else {}
        return graph.op(type(op), x, **op.settings() | fill), exponent

    def _narrowed(self, x: Tensor) -> Tensor:
        if (weights := blob_of(x.value)) is None:
            return x.map("to_float8", 2.0 ** -self._exponents[x.value])
        exponent = self._exponents[x.value] = _exponent(weights.statistics.magnitude)
        narrow, scale = FUNCTIONS["to_float8"], Blob.of(np.array(2.0**-exponent, FLOAT16))
        dtype = narrow.result_dtype(FLOAT16)
        return x.builder.constant(Blob.map(narrow.evaluate, dtype, weights, scale))
