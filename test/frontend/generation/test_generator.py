"""`ipuc.Generator` against onnxruntime, on small random decoders of each layout."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pytest

import ipuc
from ipuc.dialects import vertex
from ipuc.frontend.generation.exported.lengths import Lengths
from ipuc.frontend.generation.sampling import Sampling
from ipuc.passes.ipu.shard import IpuShard

from support import DEMO, RANDOM
from support.decoders import CACHES, KV_HEADS, SIZE, VOCABULARY, genai, greedy, optimum

pytestmark = pytest.mark.filterwarnings("error::ipuc.CompileWarning")
CONTEXT = 40
MODELS = {
    "optimum": optimum,
    "merged": partial(optimum, merged=True),
    "counted": partial(optimum, "counted"),
    "genai": genai,
    "windowed genai": partial(genai, 5),
}
both_layouts = pytest.mark.parametrize("layout", ["optimum", "genai"])


@cache
def generator(layout, context=CONTEXT, **options):
    return ipuc.Generator(MODELS[layout](), context, **{"tiles": 16, "chunk": 4} | options)


def prompt(length):
    return RANDOM.integers(0, VOCABULARY, length).tolist()


def columns(steps):
    return [[token for token in row if token is not None] for row in zip(*steps, strict=True)]


@pytest.mark.parametrize("layout", MODELS)
@pytest.mark.parametrize("how", [{}, {"checked": True}, {"engine": "native"}], ids=str)
def test_greedy_tokens_for_one_prompt_after_another(layout, how):
    for given in map(prompt, (1, 14, 2, 5)):
        found = list(generator(layout).generate(given, max_tokens=6, **how))
        assert found == greedy(MODELS[layout](), given, 6)
    assert generator(layout).report()["generation"]["chunk"] == 4


@both_layouts
@pytest.mark.parametrize("options", [{"ipus": 2, "batch": 3}, {"replicas": 2}, {}], ids=str)
@pytest.mark.parametrize("how", [{"engine": "native"}, {"checked": True}], ids=str)
def test_an_uneven_batch(layout, options, how):
    prompts, each = [prompt(n) for n in (9, 1, CONTEXT - 2)], generator(layout, seed=1, **options)
    with pytest.warns(UserWarning, match="context of 40 tokens is full"):
        found = columns(each.generate(prompts, 5, **how))
    counts = (5, 5, 2)
    assert found == [greedy(MODELS[layout](), p, n) for p, n in zip(prompts, counts, strict=True)]
    assert each.endings == ["max_tokens", "max_tokens", "context"]
    assert list(each.generate(prompts[0], 5)) == found[0]


@both_layouts
def test_a_run_fills_the_context_and_says_so(layout):
    given = prompt(7)
    assert list(generator(layout).generate(given)) == greedy(MODELS[layout](), given, CONTEXT - 7)
    assert generator(layout).endings == ["context"]
    with pytest.raises(ipuc.InvalidInputError, match="1 to 39 tokens in a context of 40"):
        generator(layout).generate(prompt(CONTEXT))


@both_layouts
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_chip_holds_the_cache_once_and_a_step_does_not_copy_it(layout, precision):
    small, large = (generator(layout, n, precision=precision) for n in (60, 120))
    one = KV_HEADS * 60 * SIZE * np.dtype(precision).itemsize
    live = [each.report()["memory"]["always_live_bytes"] for each in (small, large)]
    assert one * len(CACHES) <= live[1] - live[0] <= 1.15 * one * len(CACHES) + 60 * 16
    assert large.report()["generation"]["bytes_to_device"] < 120 * 8 + 32
    module = large.executable._module
    assign = module.body.block.last_op
    assert len(assign.parameters) == len(CACHES)
    for held, new in zip(assign.parameters, assign.sent, strict=True):
        assert new.owner.addresses == held.addresses and new.owner.operands[0] is held.result
        assert not any(isinstance(use.operation, vertex.ExchangeOp) for use in new.uses)


@both_layouts
@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_the_fast_run_writes_into_the_same_arrays(layout, engine):
    tokens = generator(layout).generate(prompt(3), 4, engine=engine)
    program, arrays = generator(layout).executable._program, set()
    for _ in tokens:
        arrays |= {program._states[0].parameters[name].ctypes.data for name in program.state}
    assert len(arrays) == len(CACHES)


@both_layouts
@pytest.mark.parametrize("options", [{}, {"ipus": 2, "batch": 3}], ids=str)
def test_both_programs_hold_the_same_weights(layout, options):
    programs = generator(layout, seed=1, **options)._programs
    step, prefill = (
        [(op.result.type, op.addresses) for op in each._module.ops if op.is_permanent]
        for each in (programs.step, programs.prefill)
    )
    assert step == prefill
    held = (op.result for op in programs.step._module.ops if op.is_permanent)
    added = sum(x.type.data.tile_bytes * x.type.data.tile_count for x in held if not x.first_use)
    assert added < 0.15 * programs.step.report()["memory"]["always_live_bytes"]


@both_layouts
def test_float16_keeps_the_logits(layout):
    half, single, given = generator(layout, 60, precision="float16"), generator(layout), prompt(11)
    for each in (half, single):
        list(each.generate(given, 1))
    for name, found in half.executable.state().items():
        wanted = single.executable.state()[name][:, :, :11]
        assert found.dtype == np.float32
        np.testing.assert_allclose(found[:, :, :11], wanted, atol=0.02 * abs(wanted).max())


def test_stop_tokens_and_an_abandoned_run():
    each, given = generator("genai"), prompt(4)
    expected = greedy(genai(), given, 8)
    earlier = each.generate(given, 8)
    next(earlier)
    found = list(each.generate(given, 8, stop_tokens=[expected[3]]))
    assert found == expected[: expected.index(expected[3]) + 1] and each.endings == ["stop"]
    with pytest.raises(ipuc.ExecutionError, match="a later call of generate"):
        next(earlier)
    assert list(each.generate(np.array(given), 0)) == []


@pytest.mark.parametrize("length", [1, 9])
def test_a_stale_iterator_leaves_the_cache_alone(length):
    each, given = generator("genai"), prompt(6)
    stale, live = each.generate(prompt(length), 8), each.generate(given, 8)
    first = next(live)
    with pytest.raises(ipuc.ExecutionError, match="a later call of generate"):
        next(stale)
    assert [first, *live] == greedy(genai(), given, 8)


@both_layouts
def test_threads_take_turns_with_the_cache(layout):
    each, prompts, barrier = generator(layout), [prompt(9), prompt(2)], threading.Barrier(2)

    def tokens(given):
        found = []
        for token in each.generate(given, 6):
            found.append(token)
            barrier.wait(60)
        return found, each.endings

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(tokens, prompts))
    assert found == [(greedy(MODELS[layout](), given, 6), ["max_tokens"]) for given in prompts]


def test_a_generator_outlives_an_overflow_which_float32_nodes_mends():
    def spike(g, scores, mask):
        """Passes through a million where the token is 7."""
        table = g.normal(VOCABULARY, 4)
        table[7] = 1000.3
        wide = g("MatMul", g("Gather", table, "input_ids"), g.normal(4, 4) + 300, name=["wide"])
        small = g("MatMul", wide, g.normal(4, 1, scale=1e-4), name=["also_wide"])
        return g("Add", g("Add", scores, g("Unsqueeze", g("Tanh", small), [1])), mask)

    model, given = optimum(edit=spike), [3, 9, 4, 1, 5]
    each = ipuc.Generator(model, 24, tiles=16, precision="float16")
    with pytest.raises(ipuc.ExecutionError, match="MatMul_wide"):
        list(each.generate([*given, 7], 3))
    assert list(each.generate(given, 3)) == greedy(model, given, 3)
    # The program for prompts has none of these nodes.
    names = {"float32_nodes": ["*_wide"], "half_partials": ["MatMul_logits"]}
    each = ipuc.Generator(model, 24, tiles=16, precision="float16", **names)
    assert list(each.generate([*given, 7], 1)) == greedy(model, [*given, 7], 1)


def test_float8_reports_and_does_not_generate():
    each = ipuc.Generator(genai(), 7, tiles=16, precision="float8", target="c600")
    assert each.report()["generation"]["fits"]
    with pytest.raises(ipuc.UnsupportedError, match="generate in float16"):
        each.generate([1])


def test_a_dropped_generator_is_freed_without_the_collector():
    gc.disable()
    try:
        each = ipuc.Generator(genai(length="mask's shape"), 24, tiles=16)
        tokens = each.generate(prompt(9), 4, engine="native")
        next(tokens)
        programs = [x._program for x in (each.executable, each._programs.prefill)]
        arrays = [x for program in programs for x in program._states[0].parameters.values()]
        modules = each._model._module, each.executable._module
        weights = [op.value.data for x in modules for op in x.walk() if "value" in op.properties]
        held = [weakref.ref(x) for x in (each, *programs, *arrays, *(x.array for x in weights))]
        del each, tokens, programs, arrays, modules, weights
        assert not [
            x() for x in held if np.size(x()) > 1000 or not isinstance(x(), np.ndarray | None)
        ]
    finally:
        gc.enable()


def test_sampling_is_seeded():
    sample, given = partial(generator("genai").generate, max_tokens=12), prompt(3)
    draws = [tuple(sample(given, temperature=2.0, seed=seed)) for seed in (1, 2, 1)]
    assert draws[0] == draws[2] != draws[1]
    assert list(sample(given, top_k=1)) == list(sample(given, temperature=0)) == list(sample(given))


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        (Sampling(1), [1, 4, 0, 2, 3]),
        (Sampling(0.5), [1, 16, 0, 4, 9]),
        (Sampling(top_k=3), [0, 4, 0, 2, 3]),
        (Sampling(top_p=0.65), [0, 4, 0, 0, 3]),
        (Sampling(0.5, 3, 0.5), [0, 1, 0, 0, 0]),
    ],
)
def test_sampling_follows_its_distribution(sampling, weights):
    logits = np.array([0, np.log(4), -np.inf, np.log(2), np.log(3)], np.float32)
    counts = np.bincount([sampling.choose(logits, RANDOM) for _ in range(4000)], minlength=5)
    np.testing.assert_allclose(counts / 4000, np.divide(weights, sum(weights)), 0.2)


def test_a_nan_is_an_error_and_no_token():
    with pytest.raises(ipuc.ExecutionError, match="logit of nan"):
        Sampling().choose(np.array([1, np.nan]), RANDOM)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"token_ids": "text"}, "must be a list of token ids"),
        ({"token_ids": []}, "has 0"),
        ({"token_ids": [1, VOCABULARY]}, "has 50 tokens, and no 50"),
        ({"token_ids": [1, -1]}, "at least 0, not -1"),
        ({"max_tokens": 1.5}, "max_tokens must be an integer"),
        ({"top_p": 0}, "top_p must be above 0"),
        ({"temperature": -1}, "temperature must be 0 or more"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        generator("genai").generate(**{"token_ids": [1]} | arguments)


@pytest.mark.parametrize("size", ["context", "batch"])
def test_an_absurd_size_is_refused(size):
    with pytest.raises(ipuc.InvalidInputError, match=f"{size} must be at most"):
        ipuc.Generator(genai(), **{size: 10**12})


def test_what_is_no_decoder_is_refused():
    with pytest.raises(ipuc.UnsupportedError, match="a decoder takes 'input_ids'"):
        ipuc.Generator(DEMO, 24, tiles=16)


def test_head_sizes_and_windowed_caches_as_the_builder_writes_them():
    each = ipuc.Generator(genai(5, normed=True, sliding_window_cache=1), 24, tiles=16)
    assert list(each.generate(given := prompt(9), 6)) == greedy(genai(5, normed=True), given, 6)


@pytest.mark.parametrize("window", [None, 5])
def test_a_model_without_a_causal_mask_takes_its_prompt_token_by_token(window):
    with pytest.warns(ipuc.CompileWarning, match="lets a token see those after it"):
        each = ipuc.Generator(optimum(causal=False, window=window), 24, tiles=16)
    assert each.report()["generation"]["chunk"] == 1
    assert list(each.generate(given := prompt(9), 5)) == greedy(optimum(window=window), given, 5)


def test_a_mask_that_only_looks_causal_is_found_out_before_the_first_prompt(monkeypatch):
    monkeypatch.setattr(Lengths, "marks_later_keys", lambda _: True)
    each = ipuc.Generator(optimum(causal=False), 24, tiles=16)
    with pytest.warns(ipuc.CompileWarning, match="lets a token see those after it"):
        tokens = list(each.generate(given := prompt(9), 5))
    assert tokens == greedy(optimum(), given, 5)
    assert each.report()["generation"]["chunk"] == 1


@both_layouts
def test_a_report_on_a_causal_model_runs_nothing(layout, monkeypatch):
    monkeypatch.delattr(ipuc.Executable, "run")
    assert ipuc.Generator(MODELS[layout](), 24, tiles=16).report()["generation"]["chunk"] == 6


def test_a_users_own_passes_run_on_both_entry_points():
    seen = []

    class Noting(IpuShard):
        def apply(self, ctx, op):
            seen.append(op.sym_name.data)
            super().apply(ctx, op)

    pipeline = ipuc.pipeline().replace("ipu-shard", Noting)
    each = ipuc.Generator(genai(), 24, tiles=16, ipus=2, pipeline=pipeline)
    assert seen == each.executable.entries == ["step", "prompt"]


def test_the_chunk_shrinks_until_both_entry_points_fit():
    make = partial(ipuc.Generator, optimum(), 64, tiles=2)
    peak = make(chunk=4).report()["generation"]["peak_tile_bytes"]
    each = make(chunk=16, target=ipuc.Target(tile_bytes=peak + 4096))
    assert each.report()["generation"]["chunk"] == 4
    assert list(each.generate(given := prompt(9), 3)) == greedy(optimum(), given, 3)
    with pytest.raises(ipuc.OutOfMemoryError, match="the program does not fit"):
        make(target=ipuc.Target(tile_bytes=peak // 16 * 8))


def test_the_report_counts_both_programs():
    each = generator("optimum")
    figures, step = each.report(10)["generation"], each.executable.report()
    chunk, seconds = (x["time"]["latency_seconds"] for x in (each._programs.prefill.report(), step))
    assert figures["first_token_seconds"] == pytest.approx(3 * chunk + seconds)
    assert figures["tokens_per_second"] == pytest.approx(1 / seconds)
    assert step["memory"]["state_bytes"] >= len(CACHES) * KV_HEADS * CONTEXT * SIZE * 4
