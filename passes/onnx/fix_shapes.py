"""The `onnx-fix-shapes` pass, which gives the open dimensions of a model's inputs their values."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.batch import set_batch
from ...dialects.onnx import InputOp
from ...dialects.onnx.types import dtype_of, shape_of, tensor_of
from ...dialects.presets import presets_of
from ...errors import InvalidInputError, OpenShapeError
from ...target.dtypes import Shape
from .support.batch_request import BATCH_DIM, has_fixed_batch, requested_batches
from .support.dimensions import extent_of, parts_of, with_solved_parts

_Seen = dict[str, dict[int, str]]
"""For each named dimension, the extents that it has in shapes, each with an input that shows it."""
UNNAMED = ("", "?")
"""What exporters write for open dimensions that they do not name."""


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
        # A fixed input is gone, but its value still sets the dimensions that it names.
        fixed_inputs = {name: preset for name, preset in presets_of(op).items() if preset.is_fixed}
        dims = {name: _dims(i) for name, i in inputs.items()}
        dims |= {name: preset.dims for name, preset in fixed_inputs.items()}
        whole = [dim for names in dims.values() for dim in names if dim]
        named = list(dict.fromkeys([*whole, *(part for dim in whole for part in parts_of(dim))]))
        named += [BATCH_DIM] if has_fixed_batch(op) else []
        stated: dict[str, int] = {}
        for name, extents in _parse(self.dims, "--dim", named, "named dimension"):
            if len(extents) != 1:
                raise InvalidInputError(f"--dim {name} takes one number, as in --dim {name}=1")
            if stated.setdefault(name, extents[0]) != extents[0]:
                raise InvalidInputError(f"--dim gives dimension {name!r} two different values")
        given = {name: p.value.shape for name, p in fixed_inputs.items() if p.value is not None}
        for name, shape in _parse(self.shapes, "--shape", list(dims), "input"):
            if given.setdefault(name, shape) != shape:
                other = "--value and --shape give" if name in fixed_inputs else "--shape gives"
                raise InvalidInputError(f"{other} input {name!r} two different shapes")
        for name, batch in requested_batches(op, stated, given).items():
            set_batch(inputs[name], batch)
            if name in given:
                given[name] = (1, *given[name][1:])
        for name, input in inputs.items():
            if name in given:
                _check_shape(input, given[name])

        declared = {name: shape_of(i.result.type) or () for name, i in inputs.items()}
        seen = _extents_seen(dims, declared | given)
        known = _known_extents(stated, seen)
        shapes = {name: given.get(name, _resolve(i, known)) for name, i in inputs.items()}
        problems, open_inputs = dict[str, str](), dict[str, None]()
        for name, input in inputs.items():
            for flag, message in _open_dimensions(input, shapes[name], known, seen, whole):
                problems.setdefault(flag, message)
                open_inputs[name] = None
        if problems:
            error = OpenShapeError("\n".join(problems.values()))
            error.inputs = tuple(open_inputs)
            raise error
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


def _extents_seen(dims: Mapping[str, Sequence[str]], shapes: Mapping[str, Shape]) -> _Seen:
    seen: _Seen = {}
    for input, shape in shapes.items():
        for dim, extent in zip(dims[input], shape, strict=False):
            if dim not in UNNAMED and extent != DYNAMIC_INDEX:
                seen.setdefault(dim, {}).setdefault(extent, input)
    return seen


def _known_extents(stated: Mapping[str, int], seen: _Seen) -> dict[str, int]:
    """The extents of the named dimensions, from those that the user `stated` and from shapes.

    A name that is seen with several extents is a placeholder, such as `None`, and sets nothing.
    """
    for dim, extent in stated.items():
        if dim in seen and extent not in seen[dim]:
            other, input = next(iter(seen[dim].items()))
            raise InvalidInputError(
                f"dimension {dim!r} is {extent} by --dim, but {other} by the shape of {input!r}"
            )
    agreed = {dim: min(extents) for dim, extents in seen.items() if len(extents) == 1}
    return with_solved_parts(agreed | dict(stated))


def _check_shape(input: InputOp, shape: Shape) -> None:
    """Checks `shape` against the input's declared one."""
    if (declared := shape_of(input.result.type)) is None:
        return
    name = input.tensor.data
    conflict = f"the shape {'x'.join(map(str, shape)) or '()'} contradicts input {name!r}"
    if len(shape) != len(declared):
        raise InvalidInputError(f"{conflict}, which has rank {len(declared)}")
    for axis, (extent, fixed) in enumerate(zip(shape, declared, strict=True)):
        if fixed not in (DYNAMIC_INDEX, extent):
            raise InvalidInputError(f"{conflict}, whose axis {axis} is fixed at {fixed}")


def _resolve(input: InputOp, known: Mapping[str, int]) -> Shape | None:
    """The input's declared shape, with the extents that follow from the `known` ones filled in."""
    if (declared := shape_of(input.result.type)) is None:
        return None
    pairs = zip(declared, (extent_of(dim, known) for dim in _dims(input)), strict=True)
    return tuple(found if e == DYNAMIC_INDEX and found is not None else e for e, found in pairs)


def _open_dimensions(
    input: InputOp, shape: Shape | None, known: Mapping[str, int], seen: _Seen, whole: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """For each dimension that is still open, the flag that would set it, and a message.

    `whole` holds the names that some axis has.
    """
    name = input.tensor.data
    if shape is None:
        flag = f"--shape {name}=AxBx..."
        yield flag, f"input {name!r} has no shape: set it with {flag}"
        return
    for axis, (extent, dim) in enumerate(zip(shape, _dims(input), strict=False)):
        if extent != DYNAMIC_INDEX:
            continue
        if not dim or dim in seen:
            pattern = "x".join("N" if e == DYNAMIC_INDEX else str(e) for e in shape)
            flag = f"--shape {name}={pattern}"
            why = f", as {dim!r} stands for several sizes" if dim else ""
            yield flag, f"axis {axis} of input {name!r} is open{why}: set it with {flag}"
            continue
        # A name such as "batch-size" only looks like a formula.
        is_formula = any(part in known or part in whole for part in parts_of(dim))
        missing = [part for part in parts_of(dim) if is_formula and part not in known]
        for each in missing or [dim]:
            flag = f"--dim {shlex.quote(each) if ' ' in each else each}=N"
            yield flag, f"dimension {each!r} of input {name!r} is open: set it with {flag}"
