"""Sets a dimension of a model's inputs through the options, for a sweep or a search."""

from dataclasses import replace

from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp

from ..dialects.onnx import InputOp
from ..dialects.onnx.types import shape_of
from ..errors import InvalidInputError
from ..passes.onnx.fix_shapes import UNNAMED
from ..passes.onnx.support.batch_request import BATCH_DIM, has_fixed_batch
from ..passes.onnx.support.dimensions import extent_of, parts_of, with_solved_parts
from .options.declarations import Options


def input_dimensions(module: ModuleOp) -> dict[str, list[tuple[str, int]]]:
    """The name and the extent of each axis of each input. An open extent is `DYNAMIC_INDEX`."""
    found: dict[str, list[tuple[str, int]]] = {}
    for op in module.ops:
        if isinstance(op, InputOp) and (shape := shape_of(op.result.type)):
            names = op.dims.data if op.dims else ("",) * len(shape)
            found[op.tensor.data] = list(zip(names, shape, strict=True))
    return found


def with_dimension(module: ModuleOp, options: Options, name: str, value: int) -> Options:
    """`options` with the dimension `name` set to `value`.

    If no dimension is called `batch`, that name stands for the inputs' one open first dimension,
    or for a first dimension that is fixed at 1.
    """
    inputs = input_dimensions(module)
    whole = [d for axes in inputs.values() for d, e in axes if _is_named_and_open(d, e)]
    named = list(dict.fromkeys([*whole, *(part for dim in whole for part in parts_of(dim))]))
    swept = {
        input: [axis for axis, (dim, _) in enumerate(axes) if dim == name]
        for input, axes in inputs.items()
    }
    if name == BATCH_DIM and has_fixed_batch(module):
        swept = {input: [0] for input, axes in inputs.items() if axes[0][1] == 1}
        options, named = replace(options, dims={**options.dims, name: value}), [name]
    elif name not in named:
        first = {input: axes[0][0] for input, axes in inputs.items() if axes[0][1] == DYNAMIC_INDEX}
        first_names = set(first.values()).difference(UNNAMED)
        if name != "batch" or not first or len(first_names) > 1:
            raise InvalidInputError(
                f"the model has no open dimension {name!r}; "
                f"it has {', '.join(map(repr, named)) or 'no named ones'}"
            )
        if first_names:
            options = with_dimension(module, options, first_names.pop(), value)
        swept = {input: [0] for input, dim in first.items() if dim in UNNAMED}
    else:
        options = _with_formulas(inputs, options, name, value)

    shapes = dict(options.shapes)
    for input, axes in swept.items():
        if input in shapes or name not in named:
            declared = [options.dims.get(dim, extent) for dim, extent in inputs[input]]
            given = enumerate(shapes.get(input, declared))
            shapes[input] = tuple(value if axis in axes else extent for axis, extent in given)
            if DYNAMIC_INDEX in shapes[input]:
                raise InvalidInputError(
                    f"input {input!r} has other open dimensions: set them with --dim or --shape"
                )
    return replace(options, shapes=shapes)


def _with_formulas(
    inputs: dict[str, list[tuple[str, int]]], options: Options, name: str, value: int
) -> Options:
    """`options` with `name` among its dims, and its formulas in the shapes worked out anew."""
    axes = {
        input: list(zip((dim for dim, _ in inputs[input]), shape, strict=True))
        for input, shape in options.shapes.items()
        if len(inputs.get(input, ())) == len(shape) > 0
    }
    known = with_solved_parts(
        dict(axis for each in axes.values() for axis in each) | {**options.dims}
    )
    known = {dim: e for dim, e in known.items() if name not in parts_of(dim)} | {name: value}

    def anew(dim: str, extent: int) -> int:
        found = extent_of(dim, known) if name in parts_of(dim) else None
        return extent if found is None else found

    shapes = {input: tuple(anew(*axis) for axis in each) for input, each in axes.items()}
    return replace(options, dims={**options.dims, name: value}, shapes={**options.shapes, **shapes})


def _is_named_and_open(dim: str, extent: int) -> bool:
    return extent == DYNAMIC_INDEX and dim not in UNNAMED
