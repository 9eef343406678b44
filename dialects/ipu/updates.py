"""The steps of optimizers, as pure functions from old values to new ones.

`ipu.assign` stores a result. Factors are scalar operands of any number type, and the arithmetic is
in float32. The variable is the first operand of each step that it goes through, so that the update
of a float32 variable can be in place.
"""

from collections.abc import Callable

from xdsl.ir import SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
)

from ...target.dtypes import FLOAT32, kind
from ..attributes import Int, Text
from ..base import require
from ..types import Spec, spec_of
from .base import require_axis
from .builder import GraphBuilder, Tensor
from .expansion import CompositeOp, float_spec, require_choice, require_scalars, scaled
from .indexing import ScatterOp
from .reducers import REDUCERS


def _require_floats_of_one_shape(first: SSAValue, *others: SSAValue) -> Spec:
    """Verifies that all the values are floats of one shape, and returns the type of `first`."""
    spec = float_spec(first)
    for other in map(float_spec, others):
        require(other.shape == spec.shape, f"{spec} and {other} must have one shape")
    return spec


class VarUpdateOp(CompositeOp):
    """An op whose result is the next value of its first operand, `variable`, and has its type."""

    result = result_def()


@irdl_op_definition
class CopyVarUpdateOp(VarUpdateOp):
    """`source`, as the next value of `variable`."""

    name = "ipu.copy_var_update"
    variable = operand_def()
    source = operand_def()

    def infer(self) -> list[Spec]:
        variable, source = spec_of(self.variable), spec_of(self.source)
        require(variable == source, f"cannot copy {source} to a variable of {variable}")
        return [variable]

    def expand(self, graph: GraphBuilder, variable: Tensor, source: Tensor) -> Tensor:
        return source


ACCUMULATIONS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "add": lambda a, g, f: a + g,
    "dampened_add": lambda a, g, f: a + scaled(g, f),
    "dampened_add_square": lambda a, g, f: a + scaled(g, f) * g,
    "decay_add": lambda a, g, f: scaled(a, f) + g,
    "decay_add_square": lambda a, g, f: scaled(a, f) + g.map("square"),
    "moving_average": lambda a, g, f: a * f + g * (1 - f),
    "moving_average_square": lambda a, g, f: a * f + g * (1 - f) * g,
    "infinity": lambda a, g, f: scaled(a, f).maximum(g.map("abs")),
    "mean": lambda a, g, f: a * (f / (f + 1)) + g / (f + 1),
}
"""For each mode, the next accumulator as a function of accumulator, update and factor."""


@irdl_op_definition
class AccumulateOp(VarUpdateOp):
    """Combines `update` into an accumulator by the formula `mode`. All but `add` take a factor."""

    name = "ipu.accumulate"
    variable = operand_def()
    update = operand_def()
    factor = opt_operand_def()
    mode = prop_def(Text, default_value=Text("add"))

    def infer(self) -> list[Spec]:
        require_choice("mode", self.mode, ACCUMULATIONS)
        if self.mode.data == "add":
            require(self.factor is None, "add takes no factor; dampened_add does")
        else:
            require(self.factor is not None, f"{self.mode.data} needs a factor")
        require_scalars(factor=self.factor)
        return [_require_floats_of_one_shape(self.variable, self.update)]

    def expand(
        self, graph: GraphBuilder, variable: Tensor, update: Tensor, factor: Tensor | None = None
    ) -> Tensor:
        if factor is None and variable.dtype == update.dtype:
            return variable + update  # rounds once without the casts, and so can be in place
        factor = graph.constant(1, FLOAT32) if factor is None else factor.astype(FLOAT32)
        formula = ACCUMULATIONS[self.mode.data]
        return formula(variable.widen(), update.widen(), factor).astype(variable.dtype)


@irdl_op_definition
class SparseAccumulateOp(VarUpdateOp):
    """Adds `factor * update` to the slices that a gather by `indices` would read."""

    name = "ipu.sparse_accumulate"
    variable = operand_def()
    update = operand_def()
    indices = operand_def()
    factor = opt_operand_def()
    axis = prop_def(Int)

    def infer(self) -> list[Spec]:
        spec, update = float_spec(self.variable), float_spec(self.update)
        indices, axis = spec_of(self.indices), self.axis.data
        require_axis(axis, len(spec.shape))
        require(kind(indices.dtype) in "iu", f"indices must be integers, not {indices}")
        slices = (*spec.shape[:axis], *indices.shape, *spec.shape[axis + 1 :])
        require(update.shape == slices, f"the update must be {list(slices)}, not {update}")
        require_scalars(factor=self.factor)
        return [spec]

    def expand(
        self,
        graph: GraphBuilder,
        variable: Tensor,
        update: Tensor,
        indices: Tensor,
        factor: Tensor | None = None,
    ) -> Tensor:
        operands = variable.widen(), indices, scaled(update, factor)
        return graph.op(ScatterOp, *operands, axis=self.axis, combiner="add").astype(variable.dtype)


@irdl_op_definition
class AccumulatorScaleOp(VarUpdateOp):
    """`variable * factor`. A factor of 0 gives zeros, even from NaN and infinity."""

    name = "ipu.accumulator_scale"
    variable = operand_def()
    factor = operand_def()

    def infer(self) -> list[Spec]:
        require_scalars(factor=self.factor)
        return [float_spec(self.variable)]

    def expand(self, graph: GraphBuilder, variable: Tensor, factor: Tensor) -> Tensor:
        if factor.constant == 0:
            return graph.full(variable.shape, 0, variable.dtype)
        product = scaled(variable, factor).astype(variable.dtype)
        return factor.not_equal(0).where(product, 0) if factor.constant is None else product


@irdl_op_definition
class AccumulatorZeroOp(VarUpdateOp):
    """Zeros, as the next value of `variable`."""

    name = "ipu.accumulator_zero"
    variable = operand_def()

    def infer(self) -> list[Spec]:
        return [spec_of(self.variable)]

    def expand(self, graph: GraphBuilder, variable: Tensor) -> Tensor:
        return graph.full(variable.shape, 0, variable.dtype)


ADAM_MODES = ("adam", "adam_no_bias", "adamax", "lamb", "lamb_no_bias")


def _bias_correction(beta: Tensor, step: Tensor) -> Tensor:
    """1 - beta ** step, without the cancellation when beta is near 1."""
    return -(beta.astype(FLOAT32).map("log") * step.astype(FLOAT32)).map("expm1")


@irdl_op_definition
class AdamUpdaterOp(CompositeOp):
    """The direction of an Adam step, from moments that are already updated, and `step + 1`.

    With `weight_decay`, that times `weight` is added. The direction has the type of `weight`, or
    without one, of `first_moment`.
    """

    name = "ipu.adam_updater"
    first_moment = operand_def()
    second_moment = operand_def()
    step = operand_def()
    beta1 = operand_def()
    beta2 = operand_def()
    epsilon = operand_def()
    weight = opt_operand_def()
    weight_decay = opt_operand_def()
    updater = result_def()
    next_step = result_def()
    mode = prop_def(Text, default_value=Text("adam"))
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def infer(self) -> list[Spec]:
        require_choice("mode", self.mode, ADAM_MODES)
        require_scalars(step=self.step, beta1=self.beta1, beta2=self.beta2)
        require_scalars(epsilon=self.epsilon, weight_decay=self.weight_decay)
        step = spec_of(self.step)
        require(step.dtype.itemsize >= 4, f"a step of {step} would soon stop counting")
        require(self.weight_decay is None or self.weight is not None, "a decay needs the weight")
        typed = self.first_moment if self.weight is None else self.weight
        return [_require_floats_of_one_shape(typed, self.first_moment, self.second_moment), step]

    def expand(
        self,
        graph: GraphBuilder,
        first_moment: Tensor,
        second_moment: Tensor,
        step: Tensor,
        beta1: Tensor,
        beta2: Tensor,
        epsilon: Tensor,
        weight: Tensor | None = None,
        weight_decay: Tensor | None = None,
    ) -> list[Tensor]:
        mode, step = self.mode.data, step + 1
        mean, spread = first_moment.widen(), second_moment.widen()
        if not mode.endswith("no_bias"):
            mean = mean / _bias_correction(beta1, step)
        if mode in ("adam", "lamb"):
            spread = spread / _bias_correction(beta2, step)
        if mode != "adamax":
            spread = spread.map("sqrt")
        updater = mean / (spread + epsilon.astype(FLOAT32))
        if weight is not None and weight_decay is not None and weight_decay.constant != 0:
            updater = updater + scaled(weight, weight_decay)
        return [updater.astype(spec_of(self.updater).dtype), step]


@irdl_op_definition
class LambSquareOp(CompositeOp):
    """The sum of squares, as a float32 scalar."""

    name = "ipu.lamb_square"
    input = operand_def()
    result = result_def()

    def infer(self) -> list[Spec]:
        float_spec(self.input)
        return [Spec((), FLOAT32)]

    def expand(self, graph: GraphBuilder, x: Tensor) -> Tensor:
        return REDUCERS["sum_square"](x, x.axes(None)).reshape()


@irdl_op_definition
class AdamVarUpdateOp(VarUpdateOp):
    """`variable - learning_rate * trust * updater`.

    The trust is 1, or given both sums of squares, Lamb's: the norm of the variable, at most
    `max_weight_norm`, over that of the updater. It is 1 again if either of those is 0.
    """

    name = "ipu.adam_var_update"
    variable = operand_def()
    updater = operand_def()
    learning_rate = operand_def()
    weight_squares = opt_operand_def()
    updater_squares = opt_operand_def()
    max_weight_norm = opt_operand_def()
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def infer(self) -> list[Spec]:
        require_scalars(learning_rate=self.learning_rate, max_weight_norm=self.max_weight_norm)
        require_scalars(weight_squares=self.weight_squares, updater_squares=self.updater_squares)
        is_lamb = self.weight_squares is not None
        require(is_lamb == (self.updater_squares is not None), "Lamb needs both sums of squares")
        require(is_lamb or self.max_weight_norm is None, "max_weight_norm needs sums of squares")
        return [_require_floats_of_one_shape(self.variable, self.updater)]

    def expand(
        self,
        graph: GraphBuilder,
        variable: Tensor,
        updater: Tensor,
        learning_rate: Tensor,
        weight_squares: Tensor | None = None,
        updater_squares: Tensor | None = None,
        max_weight_norm: Tensor | None = None,
    ) -> Tensor:
        rate = learning_rate.astype(FLOAT32)
        if weight_squares is not None and updater_squares is not None:
            above, below = (
                s.astype(FLOAT32).map("sqrt") for s in (weight_squares, updater_squares)
            )
            if max_weight_norm is not None:
                above = above.minimum(max_weight_norm.astype(FLOAT32))
            untrusted = above.equal(0) | below.equal(0)
            rate = rate * (untrusted.where(1, above) / untrusted.where(1, below))
        return (variable.widen() - scaled(updater, rate)).astype(variable.dtype)


__all__ = [
    "AccumulateOp",
    "AccumulatorScaleOp",
    "AccumulatorZeroOp",
    "AdamUpdaterOp",
    "AdamVarUpdateOp",
    "CopyVarUpdateOp",
    "LambSquareOp",
    "SparseAccumulateOp",
    "VarUpdateOp",
]
