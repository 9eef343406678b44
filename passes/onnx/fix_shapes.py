"""The `onnx-fix-shapes` pass, which gives the open dimensions of a model's inputs their values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.batch import set_batch
from ...dialects.onnx import InputOp
from ...dialects.onnx.types import dtype_of, shape_of, tensor_of
from ...errors import InvalidInputError
from ...target.dtypes import Shape
from .support.batch_request import BATCH_DIM, has_fixed_batch, requested_batches

_Bindings = dict[str, tuple[int, str]]
"""For each named dimension, its value and what set it."""


@dataclass(frozen=True)
class OnnxFixShapes(ModulePass):
    """Makes every tensor input static, from values for named dimensions and whole shapes.

    An input that is fixed at batch 1 and is asked for more is only marked, for `ipu-rebatch`.
    """

    name = "onnx-fix-shapes"
    dims: tuple[str, ...] = ()
    """The values of named dimensions, such as "batch=1"."""
    shapes: tuple[str, ...] = ()
    """The whole shapes of inputs, such as "x=1x3x224x224"."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        inputs = {
            i.tensor.data: i
            for i in op.ops
            if isinstance(i, InputOp) and dtype_of(i.result.type) is not None
        }
        named = list(dict.fromkeys(d for i in inputs.values() for d in _dims(i) if d))
        named += [BATCH_DIM] if has_fixed_batch(op) else []
        bindings: _Bindings = {}
        for name, extents in _parse(self.dims, "--dim", named, "named dimension"):
            if len(extents) != 1:
                raise InvalidInputError(f"--dim {name} takes one number, as in --dim {name}=1")
            _bind(bindings, name, extents[0], "--dim")
        given: dict[str, Shape] = {}
        for name, shape in _parse(self.shapes, "--shape", list(inputs), "input"):
            if given.setdefault(name, shape) != shape:
                raise InvalidInputError(f"--shape gives input {name!r} two different shapes")
        dims = {name: extent for name, (extent, _) in bindings.items()}
        for name, batch in requested_batches(op, dims, given).items():
            set_batch(inputs[name], batch)
            if name in given:
                given[name] = (1, *given[name][1:])
        for name, shape in given.items():
            _check_shape(inputs[name], shape, bindings)

        shapes = {name: given.get(name, _resolve(i, bindings)) for name, i in inputs.items()}
        problems: dict[str, str] = {}
        for name, input in inputs.items():
            for flag, message in _open_dimensions(input, shapes[name]):
                problems.setdefault(flag, message)
        if problems:
            raise InvalidInputError("\n".join(problems.values()))
        for name, input in inputs.items():
            fixed = tensor_of(shapes[name], dtype_of(input.result.type))
            Rewriter.replace_value_with_new_type(input.result, fixed)


def _parse(
    entries: Sequence[str], flag: str, known: Sequence[str], what: str
) -> Iterator[tuple[str, Shape]]:
    for entry in entries:
        name, equals, text = entry.rpartition("=")
        parts = text.split("x") if text else []
        if not equals or not all(part.isdecimal() and len(part) < 19 for part in parts):
            example = "batch=1" if flag == "--dim" else "x=1x3x224x224"
            raise InvalidInputError(f"cannot read {flag} {entry}: write it as {flag} {example}")
        if name not in known:
            choices = ", ".join(map(repr, known)) or "none"
            raise InvalidInputError(f"{flag}: the model has no {what} {name!r}; it has {choices}")
        yield name, tuple(map(int, parts))


def _dims(input: InputOp) -> tuple[str, ...]:
    """The name of each dimension of `input`, or "" for one that has none."""
    return input.dims.data if input.dims else ("",) * len(shape_of(input.result.type) or ())


def _bind(bindings: _Bindings, name: str, extent: int, source: str) -> None:
    earlier, earlier_source = bindings.setdefault(name, (extent, source))
    if earlier != extent:
        raise InvalidInputError(
            f"dimension {name!r} is {earlier} by {earlier_source}, but {extent} by {source}"
        )


def _check_shape(input: InputOp, shape: Shape, bindings: _Bindings) -> None:
    """Checks `shape` against the input's declared one, and binds the dimensions that it names."""
    if (declared := shape_of(input.result.type)) is None:
        return
    name = input.tensor.data
    conflict = f"the shape {'x'.join(map(str, shape)) or '()'} contradicts input {name!r}"
    if len(shape) != len(declared):
        raise InvalidInputError(f"{conflict}, which has rank {len(declared)}")
    for axis, (extent, fixed, dim) in enumerate(zip(shape, declared, _dims(input), strict=True)):
        if fixed not in (DYNAMIC_INDEX, extent):
            raise InvalidInputError(f"{conflict}, whose axis {axis} is fixed at {fixed}")
        # Some exporters write "?" for every open dimension, related or not.
        if dim not in ("", "?"):
            _bind(bindings, dim, extent, f"the shape of {name!r}")


def _resolve(input: InputOp, bindings: _Bindings) -> Shape | None:
    """The input's declared shape, with the values of the bound dimensions filled in."""
    if (declared := shape_of(input.result.type)) is None:
        return None
    for extent, dim in zip(declared, _dims(input), strict=True):
        if extent != DYNAMIC_INDEX and dim in bindings:
            _bind(bindings, dim, extent, f"the fixed shape of {input.tensor.data!r}")
    pairs = zip(declared, _dims(input), strict=True)
    return tuple(bindings[dim][0] if dim in bindings else extent for extent, dim in pairs)


def _open_dimensions(input: InputOp, shape: Shape | None) -> Iterator[tuple[str, str]]:
    """For each dimension that is still open, the flag that would set it, and a message."""
    name = input.tensor.data
    if shape is None:
        flag = f"--shape {name}=AxBx..."
        yield flag, f"input {name!r} has no shape: set it with {flag}"
        return
    for axis, (extent, dim) in enumerate(zip(shape, _dims(input), strict=False)):
        if extent == DYNAMIC_INDEX:
            pattern = "x".join("N" if e == DYNAMIC_INDEX else str(e) for e in shape)
            flag = f"--dim {dim}=N" if dim else f"--shape {name}={pattern}"
            which = f"dimension {dim!r}" if dim else f"axis {axis}"
            yield flag, f"{which} of input {name!r} is open: set it with {flag}"
