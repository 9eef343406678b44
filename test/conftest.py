import zlib
from functools import partialmethod

import numpy as np
import pytest

import ipuc

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _seed_random_data(request):
    """Gives each test the same data, whichever tests ran before it."""
    import support

    seed = zlib.crc32(request.node.name.encode())
    support.RANDOM.bit_generator.state = np.random.PCG64(seed).state


@pytest.fixture
def torch_seed():
    pytest.importorskip("torch").manual_seed(0)


@pytest.fixture
def small_ipu_model(monkeypatch):
    monkeypatch.setenv("POPTORCH_SMALL_IPU_MODEL", "1")


@pytest.fixture(params=[False, True], ids=["fast", "checked"])
def both_runs(request, monkeypatch):
    """Runs a test twice, for a frontend whose calls cannot ask for the checked run."""
    run = partialmethod(ipuc.Executable.run, checked=request.param)
    monkeypatch.setattr(ipuc.Executable, "run", run)
