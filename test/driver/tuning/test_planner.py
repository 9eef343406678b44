"""The planner against full grids, with a formula in place of the compiler."""

import math
import random

import pytest

from ipuc.driver.tuning.planner import Planner
from ipuc.driver.tuning.sizes import largest_fitting
from ipuc.driver.tuning.space import Outcome, Point, Space


def fake(space, weights=0.3, sample=0.01, fixed=4e-4, seed=0):
    """A model with `weights` in IPUs, `sample` of an IPU for each sample, and rough plans."""

    def compile(point):
        line, batch, count = point.line, point.batch, point.micro_batches or 1
        rough = random.Random(repr((seed, batch, line.parts))).uniform
        kept = sample * batch * (0.5 if line.recompute else 1) / line.tensor_parallel
        fullness = weights / line.parts + (kept + 0.2 * line.memory_share) * rough(0.97, 1.03)
        work = (fixed + 2e-4 * batch) * rough(0.98, 1.02) * (1.25 if line.recompute else 1)
        work *= (0.6 / line.memory_share) ** 0.03 * line.tensor_parallel**-0.6
        step = 2e-3 * space.trains / line.tensor_parallel  # the optimizer's
        turn, once = (work / line.ipus**0.9, step) if line.is_pipelined else (work + step, 0)
        latency, transfers = (count + space.stages(line) - 1) * turn + once, 1e-5 * batch * count
        rate = batch * count * line.replicas / (latency + transfers)
        memory = fullness, 1.25 * fullness + 0.05, weights / line.parts
        return Outcome(*memory, latency, turn, transfers, rate, line.parts * line.replicas)

    return compile


def search(space, compile, workers=2):
    planner, waiting = Planner(space), []
    while True:
        while len(waiting) < workers and (point := planner.propose()):
            waiting.append(point)
        if not waiting:
            return planner
        planner.record(point := waiting.pop(0), compile(point))
        assert len(planner.outcomes) < 100


def best(space, outcomes, figure):
    met = (x for x in outcomes if x and getattr(x, figure) <= 1 and x.latency <= space.max_latency)
    return max((x.rate for x in met), default=0)


TRAINING = {"trains": True, "recompute": (False, True)}
CASES = {
    "by memory": (Space(), {}),
    "by latency": (Space(max_latency=3e-3), {}),
    "replicas": (Space(4, 5e-3), {}),
    "needs a cut": (Space(4), {"weights": 1.3}),
    "a cut within a latency": (Space(4, 2e-2), {"weights": 2.1}),
    "only slices are quick enough": (Space(4, 4e-4), {}),
    "training": (Space(4, **TRAINING), {"weights": 2.2, "sample": 0.03}),
    "a fixed batch": (Space(2, batch=[40], **TRAINING), {"sample": 0.03}),
    "six IPUs": (Space(6), {"weights": 1.9}),
}


@pytest.mark.parametrize("workers", [2, 8])
@pytest.mark.parametrize("case", CASES)
def test_it_nearly_matches_a_full_grid_with_few_compilations(case, workers):
    space, model = CASES[case]
    compile = fake(space, **model, seed=workers)
    grid = [
        compile(Point(line, batch, count))
        for line in space.lines()
        for batch in space.batch[:64]
        for count in ((4, 16, 256) if line.is_pipelined else [None])
    ]
    found = search(space, compile, workers).outcomes.values()
    assert best(space, grid, "fullness") > 0
    is_outrun = best(space, grid, "fullness") > 2 * best(space, grid, "cautious_fullness")
    for figure in ("cautious_fullness", "fullness")[is_outrun:]:
        assert best(space, found, figure) >= 0.97 * best(space, grid, figure)
    assert len(found) <= len(grid) / 5


def test_what_fits_ranks_above_what_is_tight_and_quicker():
    planner = search(space := Space(), fake(space))
    ranked = [planner.outcomes[point] for point in planner.ranked()]
    keys = [(x.cautious_fullness > 1, -x.rate) for x in ranked]
    assert keys == sorted(keys) and not keys[0][0] and ranked[0].rate < max(x.rate for x in ranked)
    assert all(x.fullness <= 1 for x in ranked)


@pytest.mark.parametrize(("rate", "first"), [(19, 1), (21, 2)])
def test_a_tight_program_leads_only_if_it_is_twice_as_quick(rate, first):
    planner = Planner(space := Space())
    for batch, cautious, its in (1, 0.9, 10), (2, 1.1, rate):
        outcome = Outcome(0.7, cautious, 0, 1, 1, 0, its, 1)
        planner.record(Point(next(space.lines()), batch, None), outcome)
    assert planner.ranked()[0].batch == first


def test_it_looks_past_a_batch_that_overflows():
    def compile(point):
        fullness = {7: 1.02, 8: 0.99}.get(point.batch, point.batch / 7)
        seconds = 1 + point.batch / 10
        return Outcome(fullness, 2, 0, seconds, seconds, 0, point.batch / seconds, 1)

    assert search(Space(memory_share=[0.6]), compile, 1).ranked()[0].batch == 8


def test_it_tries_only_listed_values():
    space = Space(8, batch=[3, 5, 50], ipus=[2], replicas=[1, 3], micro_batches=[6], variants=2)
    points = search(space, fake(space)).outcomes
    assert {point.batch for point in points} <= {3, 5, 50}
    assert {(p.line.ipus, p.micro_batches) for p in points} == {(2, 6)}
    assert {(p.line.replicas, p.line.variant) for p in points} >= {(3, 0), (3, 1)}
    assert all(point.line.parts * point.line.replicas <= 8 for point in points)


def test_refused_batches_and_layouts_are_not_tried_over_and_over():
    model = fake(space := Space(4), weights=1.3)
    planner = search(space, lambda p: None if p.batch > 1 or p.micro_batches else model(p))
    assert planner.ranked()[0].batch == 1 and len(planner.outcomes) < 25
    assert len(search(space, lambda _: None).outcomes) <= 3


@pytest.mark.parametrize(("space", "weights"), [(Space(4, 1e-5), 0.3), (Space(4), 5)])
def test_it_finds_what_comes_nearest(space, weights):
    planner = search(space, fake(space, weights))
    assert not planner.ranked() and planner.nearest().line.parts == 4


@pytest.mark.parametrize(
    ("load", "largest"),
    [
        (lambda n: n / 311.5, 311),
        (lambda n: 0.9 + n / 1e6, 100_000),
        (lambda n: 0.97 if n <= 700 else 1.3, 700),
        (lambda n: 1.2 if n == 1 else n / 6, 6),
        (lambda n: 0.99 if n == 48 else n / 40, 48),
        (lambda n: 0.5 if n < 20 else math.inf, 19),
        (lambda n: 0.5, 2**24),
        (lambda n: 3 * n, None),
    ],
)
def test_the_largest_size(load, largest):
    tried = []
    assert largest_fitting(lambda n: tried.append(n) or load(n)) == largest
    assert len(set(tried)) == len(tried) < 30
