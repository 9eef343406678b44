"""A Clip's omitted bound is the finite limit of its type, on the tiles and on the host."""

import numpy as np
import pytest

from support import check_op

X = np.array([np.inf, -np.inf, np.nan, 1, -1])


@pytest.mark.filterwarnings("ignore::ipuc.CompileWarning")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("bounds", [(), (0,), (None, 0)])
def test_an_omitted_bound_clips_an_infinity(dtype, bounds):
    given = [None if bound is None else dtype(bound) for bound in bounds]
    options = {"tiles": 4, "host_fallback": dtype == np.float64}
    check_op("Clip", X.astype(dtype), *given, tolerance=0, options=options)
