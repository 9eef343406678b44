"""The dynamic loss scale: where it starts, and how each step changes it."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ....dialects import ipu
from ....dialects.ipu import Tensor
from ....dialects.ports import ports_with
from ....dialects.types import spec_of
from ....target.dtypes import FLOAT16, INT32
from ...optimizers import LOSS_SCALE, state_name

FIRST_HALF_SCALE = 2.0**10
"""Under this scale, float16 holds gradients from about 1e-10 to 64."""

_DEFAULT_PERIOD = 2000
_LEAST, _GREATEST, _GREATEST_IN_HALF = 2.0**-24, 2.0**40, 2.0**15
_FAINT = 2.0**-4
"""If no scaled gradient reaches this, those a thousand times smaller lose digits in float16."""


def loss_scale_of(module: ModuleOp) -> ipu.ParameterOp | None:
    """Returns the parameter that holds the loss scale, if the module has a dynamic one."""
    if LOSS_SCALE not in ports_with(module, "optimizer_state"):
        return None
    parameters = (op for op in module.ops if isinstance(op, ipu.ParameterOp))
    return next((op for op in parameters if op.tensor.data == LOSS_SCALE), None)


def _becomes_half(value: SSAValue) -> bool:
    """Whether `value` is float16, or casts and views alone make it so."""
    readers = (use.operation for use in value.uses)
    copies = (op.results[0] for op in readers if isinstance(op, ipu.CastOp | ipu.ViewOp))
    return spec_of(value).dtype == FLOAT16 or any(map(_becomes_half, copies))


def adapt_scale(
    scale: Tensor, largest: Tensor, is_due: Tensor, steps_taken: Tensor, period: int | None
) -> None:
    """Assigns `scale` its next value, given the `largest` magnitude of any unscaled gradient.

    A step that `is_due` and overflows halves it, and `period` steps in a row that do not double it.
    Without a period of the user's, each step with faint gradients doubles it too, until the first
    overflow: gradients of 1e-12 then have all their digits after 26 steps, not after 52,000.
    """
    graph = scale.builder
    held = graph.parameter(state_name("finite_steps"), np.zeros((), INT32))
    steps = is_due.map("and", largest < np.inf)
    skips = is_due.map("and", ~steps)
    run = skips.where(0, held + steps.astype(INT32))
    grows = run.equal(period or _DEFAULT_PERIOD)
    graph.assign(held, grows.where(0, run))
    if period is None:
        is_early = steps.map("and", held.equal(steps_taken))
        grows = grows | is_early.map("and", largest * scale < _FAINT)
    greatest = _GREATEST_IN_HALF if _becomes_half(scale.value) else _GREATEST
    doubled = (scale * 2).minimum(scale.maximum(greatest))
    graph.assign(scale, skips.where((scale / 2).maximum(_LEAST), grows.where(doubled, scale)))
