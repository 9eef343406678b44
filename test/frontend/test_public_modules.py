"""The modules that re-export the frontends: `ipuc.ops`, `ipuc.tile` and the others."""

import subprocess
import sys

import pytest

from ipuc import popart, tile
from ipuc.frontend.popart import prefixes
from ipuc.frontend.tile import catalogue


@pytest.mark.parametrize(
    "script",
    [
        "from ipuc import ops; y = ops.add(x, x).numpy()",
        "from ipuc import eager; y = (eager.constant(x) * 2).numpy()",
        "from ipuc import jit; y = jit(lambda x: x + x)(x)",
    ],
)
def test_a_frontend_works_when_it_is_the_only_import(script):
    lines = ["import numpy", "x = numpy.float32([1, 2])", script, "assert y.tolist() == [2, 4]"]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True, cwd=sys.prefix)


def test_every_primitive_is_exported_under_its_own_name():
    primitives = {k: v for k, v in vars(catalogue).items() if isinstance(v, tile.Primitive)}
    assert primitives.keys() <= set(tile.__all__)
    assert [f"{primitive.name}_p" for primitive in primitives.values()] == list(primitives)


def test_popart_exports_its_prefixes_and_its_version():
    assert {name for name in vars(prefixes) if name.startswith("reserved")} <= set(popart.__all__)
    assert popart.__version__ == popart.versionString()
