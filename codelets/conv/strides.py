"""The packed strides and worklists that the matrix engine's vertices read."""

from ...target.dtypes import Shape


def _threshold(units: int, float_partials: bool) -> int:
    """Returns how far the engine's output pointer has run ahead when it takes a stride."""
    return -(6 if float_partials else 4) - (8 if units > 8 else 0)


def transformed_out_stride(
    stride: int, channels: int, units: int, float_partials: bool, flip: bool = False
) -> int:
    """Returns Poplar's `transformedOutStride`, which packs the output's stride and `flip`."""
    return _threshold(units, float_partials) + (-stride if flip else stride) * channels


def plain_out_stride(
    transformed: int, channels: int, units: int, float_partials: bool
) -> tuple[bool, int]:
    """Returns the flip and the stride that `transformed_out_stride` packed."""
    distance = transformed - _threshold(units, float_partials)
    return distance < 0, abs(distance) // channels


def transformed_in_stride(
    stride: int, channels: int, load_elements: int, height: int = 1, row_stride: int = 0
) -> int:
    """Returns Poplar's `transformedInStride`, the input's stride in loads.

    The engine sums `height` kernel rows, `row_stride` apart, before it takes the stride.
    """
    return (stride - 1 - (height - 1) * row_stride) * channels // load_elements + 1


def worklists(rows: int, out_row_bytes: int, in_row_bytes: int, workers: int) -> Shape:
    """Returns the worklists that divide `rows` among the workers.

    Each worker has three entries: its output offset, its rows less 3, and its input offset. Offsets
    are in units of 8 bytes.
    """
    entries: list[int] = []
    start = 0
    for worker in range(workers):
        count = rows // workers + (worker < rows % workers)
        entries += (start * out_row_bytes // 8, count - 3, start * in_row_bytes // 8)
        start += count
    return tuple(entries)
