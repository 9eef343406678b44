"""Finds the first vertex that makes an infinity or a NaN of finite operands."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...dialects.vertex import RunOp, layout_of
from ...target.dtypes import Array, finite_range, kind, widen
from ..common import as_results


def _count(arrays: Iterable[Array], test: np.ufunc) -> int:
    floats = (widen(x) for x in arrays if kind(x.dtype) == "f")
    return sum(int(np.count_nonzero(test(x))) for x in floats)


def watching(op: RunOp, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` must leave its operands as they are."""
    scalars: Iterable[Any] = getattr(op.codelet.data, "scalars", ())
    carried = [np.array(value, np.float32) for value in scalars if isinstance(value, float)]

    def watched(*operands: Array) -> Any:
        results = function(*operands)
        sources = [*operands, *carried]
        made = as_results(results)
        overflows = _count(made, np.isinf) and not _count(sources, np.isinf)
        if overflows or (_count(made, np.isnan) and not _count(sources, np.isnan)):
            dtype = layout_of(op.results[0]).dtype
            what = f"exceeds {finite_range(dtype)[1]:g}" if overflows else "is NaN"
            raise OverflowError(f"overflow: a {dtype} result {what}")
        return results

    return watched
