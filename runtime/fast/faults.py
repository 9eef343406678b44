"""The overflow check, which finds the first vertex that makes a new infinity or NaN."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...codelets import Codelet
from ...dialects.module import Node
from ...errors import NonFiniteError
from ...target.dtypes import Array, DType, finite_range, kind, widen
from ..common import as_results


def _count(arrays: Iterable[Array], test: np.ufunc) -> int:
    floats = (widen(x) for x in arrays if kind(x.dtype) == "f")
    return sum(int(np.count_nonzero(test(x))) for x in floats)


def with_overflow_check(
    function: Callable[..., Any], codelet: Codelet, dtype: DType, node: Node
) -> Callable[..., Any]:
    """Wraps a kernel to raise an error that names `node` if it makes a new infinity or NaN.

    `function` must not overwrite its operands, as they are examined after it has run.
    """
    scalars: Iterable[Any] = getattr(codelet, "scalars", ())
    constants = [np.array(value, np.float32) for value in scalars if isinstance(value, float)]

    def checked(*operands: Array) -> Any:
        results = function(*operands)
        sources = [*operands, *constants]
        arrays = as_results(results)
        overflows = _count(arrays, np.isinf) and not _count(sources, np.isinf)
        if overflows or (_count(arrays, np.isnan) and not _count(sources, np.isnan)):
            what = f"exceeds {finite_range(dtype)[1]:g}" if overflows else "is NaN"
            raise NonFiniteError(f"{node}: overflow: a {dtype} result {what}")
        return results

    return checked
