"""Reads a request for a larger batch out of the options `dims` and `shapes`."""

from collections.abc import Mapping

from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp

from ....dialects.batch import EXPORT_ADVICE
from ....dialects.onnx import InputOp
from ....dialects.onnx.types import shape_of
from ....errors import InvalidInputError
from ....target.dtypes import Shape

BATCH_DIM = "batch"
"""The name that stands for the first axis of a model that has no dimension of that name."""


def _declared_shapes(module: ModuleOp) -> dict[str, Shape]:
    """The shape of each input that has an axis."""
    inputs = (op for op in module.ops if isinstance(op, InputOp))
    return {op.tensor.data: shape for op in inputs if (shape := shape_of(op.result.type))}


def has_fixed_batch(module: ModuleOp) -> bool:
    """Whether the inputs have first axes, none of them open, and no dimension is called `batch`."""
    firsts = [shape[0] for shape in _declared_shapes(module).values()]
    named = (op.dims.data for op in module.ops if isinstance(op, InputOp) and op.dims)
    return bool(firsts) and DYNAMIC_INDEX not in firsts and all(BATCH_DIM not in n for n in named)


def requested_batches(
    module: ModuleOp, dims: Mapping[str, int], shapes: Mapping[str, Shape]
) -> dict[str, int]:
    """The number of samples for each input that is fixed at one sample, and is asked for more.

    `batch` in `dims` applies to each such input that `shapes` leaves out.
    """
    if not has_fixed_batch(module):
        return {}
    declared = _declared_shapes(module)
    for name, shape in shapes.items():
        if (fixed := declared.get(name)) and fixed[0] > 1 and shape[:1] not in ((), fixed[:1]):
            raise InvalidInputError(
                f"the shape {'x'.join(map(str, shape))} contradicts input {name!r}, whose axis 0 "
                f"is fixed at {fixed[0]}. Only a batch of 1 can be changed. {EXPORT_ADVICE}"
            )
    single = [name for name, shape in declared.items() if shape[0] == 1]
    batches = {name: shapes[name][0] for name in single if shapes.get(name)}
    if (batch := dims.get(BATCH_DIM)) is not None:
        _check_batch_dim(batch, declared, shapes)
        batches = dict.fromkeys(single, batch) | batches
        if single and batch not in batches.values():
            raise InvalidInputError(f"--dim {BATCH_DIM}={batch} contradicts the inputs' shapes")
    if 0 in batches.values():
        raise InvalidInputError("a model that is fixed at batch 1 cannot take a batch of 0")
    batches = {name: count for name, count in batches.items() if count > 1}
    if len(set(batches.values())) > 1:
        listed = ", ".join(f"{count} for {name!r}" for name, count in batches.items())
        raise InvalidInputError(f"the inputs must have one batch, not {listed}")
    return batches


def _check_batch_dim(batch: int, declared: Mapping[str, Shape], given: Mapping[str, Shape]) -> None:
    """Raises unless it is plain which inputs `--dim batch` is about."""
    others = {name: shape for name, shape in declared.items() if shape[0] != 1}
    if len(others) == len(declared):
        for name, shape in others.items():
            if shape[0] != batch:
                raise InvalidInputError(
                    f"the model has no open dimension {BATCH_DIM!r}: the first axis of input "
                    f"{name!r} is fixed at {shape[0]}, and only 1 can be changed. {EXPORT_ADVICE}"
                )
    for name, shape in others.items():
        if 1 in shape and name not in given and batch > 1:
            raise InvalidInputError(
                f"--dim {BATCH_DIM}={batch}: input {name!r} may have its batch on axis "
                f"{shape.index(1)}, and only a first axis can be rebatched. If all samples share "
                f"it, give its shape with --shape. {EXPORT_ADVICE}"
            )
