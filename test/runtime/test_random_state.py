"""Random ops draw from the program's state, on the host as on the tiles."""

import numpy as np
import pytest

import ipuc

from support.replicas import model_of

pytestmark = pytest.mark.filterwarnings("ignore::ipuc.CompileWarning")


def compile_draw(type, attribute, **options):
    """Draws `y`, and then fails if `index` is out of range. float64 puts both on the host."""
    model = model_of(
        f"""g ({type}[6] x, int64 index) => ({type}[6] y, {type} picked) {{
            y = RandomUniformLike{attribute}(x)  picked = Gather(y, index) }}"""
    )
    executable = ipuc.compile(model, tiles=4, **options)
    assert bool(executable.report()["host_ops"]) == (type == "double")
    return executable


def draw(executable, index=0, **how):
    leading = (executable.replicas,) if executable.replicas > 1 else ()
    inputs = {"x": np.zeros((*leading, 6), np.float32), "index": np.full(leading, index)}
    return executable.run(inputs, **how)["y"].tolist()


@pytest.fixture(params=["float", "double"])
def type(request):
    return request.param


@pytest.fixture(params=["", "<seed=1.0>"])
def build(request, type):
    return lambda **options: compile_draw(type, request.param, **options)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_loaded_program_resumes_its_draws(build, replicas, tmp_path):
    executable = build(replicas=replicas)
    first = draw(executable)
    executable.save(tmp_path / "draw.ipux")
    later = [draw(executable), draw(executable)]
    loaded = ipuc.load(tmp_path / "draw.ipux")
    assert [draw(loaded), draw(loaded)] == later
    assert first != later[0] != later[1]


def test_set_seed_restarts_the_draws(build):
    executable = build()
    first = draw(executable)
    executable.set_seed(0)
    assert draw(executable) == first
    executable.set_seed(5)
    assert draw(executable) == draw(build(seed=5)) != first


def test_a_failed_run_draws_nothing(build):
    executable = build()
    with pytest.raises(ipuc.ExecutionError, match="out of range"):
        draw(executable, index=6)
    assert draw(executable) == draw(build())


def test_every_kind_of_run_draws_the_same(build):
    expected = draw(build())
    assert draw(build(), checked=True) == expected
    assert draw(build(), checked=True, check_overflow=True) == expected


def test_replica_0_draws_as_a_lone_program_and_the_others_differ(build):
    drawn = draw(build(replicas=3))
    assert drawn[0] == draw(build())
    assert len(np.unique(drawn)) == 18


def test_the_seed_of_a_node_changes_its_draws(type):
    drawn = [draw(compile_draw(type, seed)) for seed in ("", "<seed=0.0>", "<seed=1.0>")]
    assert len(np.unique(drawn)) == 18
