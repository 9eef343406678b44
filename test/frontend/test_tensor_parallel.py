"""A tensor-parallel program computes what the plain one does, with whatever it is combined."""

import random
import re

import numpy as np
import pytest

import ipuc

from support.language_models import random_model, torch

nn = torch.nn
SLICES = [2, 3, 4]
PROMPT = [2, 7, 11, 50, 3, 9, 21, 4, 8, 30, 12]


def assert_alike(found, expected, tolerance=2e-4):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (found[name].shape, found[name].dtype) == (wanted.shape, wanted.dtype), name
        scale = np.abs(wanted).max(initial=1e-3)
        np.testing.assert_allclose(found[name], wanted, 0, tolerance * scale, err_msg=name)


def drawn(seed, slices):
    """Returns a model whose sizes may or may not divide, and the options to cross with."""
    draw = random.Random(seed * 10 + slices)
    kind, groups = draw.choice(["llama", "gpt2", "qwen3", "mixtral"]), draw.randint(1, 5)
    heads = groups * draw.randint(1, 2)
    sizes = {"vocab_size": draw.randint(51, 70), "tie_word_embeddings": draw.random() < 0.5}
    if kind == "gpt2":
        sizes |= {"n_head": heads, "n_embd": 4 * heads}
        sizes |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.1)
    else:
        sizes |= {"num_attention_heads": heads, "num_key_value_heads": groups}
        sizes |= {"hidden_size": 8 * heads, "intermediate_size": 4 * draw.randint(3, 11)}
    machine = {"ipus": 1 + seed % 2, "replicas": 1 + seed // 2 % 2, "tiles": 8}
    return random_model(kind, **sizes), machine


def batch_for(exe):
    tokens = np.random.default_rng(0).integers(50, size=exe.inputs["input_ids"].shape)
    return dict.fromkeys(exe.inputs, tokens)


def trainers(model, slices, **options):
    tokens = torch.zeros(2, 6, dtype=torch.int64)
    example = {"input_ids": tokens, "labels": tokens, "use_cache": False}
    options.setdefault("optimizer", ipuc.SGD(0.5, momentum=0.9, clip_norm=0.5))
    return [
        ipuc.compile(model.train(), example_inputs=example, tensor_parallel=count, **options)
        for count in (1, slices)
    ]


@pytest.mark.parametrize("slices", SLICES)
@pytest.mark.parametrize("seed", range(4))
def test_outputs_and_caches_are_the_plain_programs(seed, slices):
    model, machine = drawn(seed, slices)
    plain, split = (ipuc.Generator(model, 24, tensor_parallel=n, **machine) for n in (1, slices))
    prompts = [PROMPT, PROMPT[:4]][: machine["replicas"]]
    expected = list(plain.generate(prompts, 5))
    for checked in (False, True):
        assert list(split.generate(prompts, 5, checked=checked)) == expected
        assert_alike(split.executable.state(), plain.executable.state())
    step = {name: np.ones(x.shape, x.dtype) for name, x in plain.executable.inputs.items()}
    assert_alike(split.executable.run(step), plain.executable.run(step))


@pytest.mark.parametrize("slices", SLICES)
@pytest.mark.parametrize("seed", range(4, 8))
def test_clipped_steps_are_the_plain_programs(seed, slices):
    model, machine = drawn(seed, slices)
    plain, split = trainers(model, slices, **machine)
    for checked in (False, True):
        assert_alike(split.run(batch_for(split), checked), plain.run(batch_for(plain)))
    assert_alike(split.weights(), plain.weights())
    assert_alike(split.optimizer_state(), plain.optimizer_state())


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"ipus": 2, "micro_batches": 3}, 2e-4),
        ({"accumulation": 2, "recompute": True}, 2e-4),
        ({"optimizer": ipuc.Lamb(0.01, epsilon=1e-3)}, 2e-4),
        ({"precision": "float16"}, 2e-2),
        ({"trained": ["*.mlp.*"], "gradients": ["*.0.mlp.up_proj.weight"]}, 2e-4),
    ],
)
def test_it_trains_with_other_features(options, tolerance):
    plain, split = trainers(random_model("llama"), 2, tiles=8, **options)
    for checked in (False, True):
        assert_alike(split.run(batch_for(split), checked), plain.run(batch_for(plain)), tolerance)
    assert_alike(split.weights(), plain.weights(), tolerance)
    batch = batch_for(plain)
    assert_alike(split.evaluate(batch), plain.evaluate(batch), tolerance)


def test_weights_are_whole_when_they_are_set_and_saved(tmp_path):
    plain, split = trainers(random_model("gpt2"), 4, tiles=8, replicas=2)
    halved = {name: value / 2 for name, value in plain.weights().items()}
    for exe in (plain, split):
        exe.set_weights(halved)
        exe.run(batch_for(exe))
    split.save(tmp_path / "split.ipux")
    loaded = ipuc.load(tmp_path / "split.ipux")
    assert_alike(loaded.run(batch_for(plain)), plain.run(batch_for(plain)))
    assert_alike(loaded.weights(), plain.weights())


@pytest.mark.parametrize("options", [{}, {"remote_weights": True}, {"precision": "float16"}])
def test_a_slice_holds_its_share_and_pays_for_two_sums_a_layer(options, tmp_path):
    model = random_model("llama", num_key_value_heads=6, hidden_size=96, vocab_size=96)
    example = {"input_ids": torch.tensor([PROMPT]), "use_cache": False}
    plain, split = (
        ipuc.compile(model, example_inputs=example, tensor_parallel=n, tiles=4, **options)
        for n in (1, 2)
    )
    split.save(tmp_path / "split.ipux")
    tolerance = 2e-2 if "precision" in options else 2e-4
    for exe in (split, ipuc.load(tmp_path / "split.ipux")):
        assert_alike(exe.run(batch_for(exe), exe is split), plain.run(batch_for(exe)), tolerance)
    text = split.ir("ipu")
    assert text.count("ipu.replicated_all_reduce") == 2 * 2 + 1  # and one for the embedding
    assert text.count("ipu.replicated_all_gather") == 1
    reports = [exe.report() for exe in (plain, split)]
    if "remote_weights" in options:
        whole, part = (x["host_transfers"]["remote_loads"]["bytes"] for x in reports)
    else:
        whole, part = (x["memory"]["always_live_bytes"] for x in reports)
    assert part < 0.55 * whole
    assert "replicated_all_reduce" in str(reports[1]["timeline"])


def test_an_index_past_the_table_is_still_an_error():
    exe = ipuc.compile(
        nn.Embedding(7, 1),
        example_inputs=torch.tensor([0]),
        tensor_parallel=2,
        constant_weights=False,
    )
    assert "replicated_all_reduce" in exe.ir("ipu")
    with pytest.raises(ipuc.ExecutionError, match="out of range"):
        exe.run({"input": [7]})


def test_a_term_may_exceed_float16_where_the_sum_does_not():
    layer = nn.Linear(4, 1, bias=False).half()
    layer.weight.data = torch.tensor([[300.0, 301, -300, -300]]).half()
    x = torch.full((1, 4), 200.0).half()
    exe = ipuc.compile(layer, example_inputs=x, tensor_parallel=2, tiles=4, constant_weights=False)
    assert "replicated_all_reduce" in exe.ir("ipu")
    assert exe.run({"input": x})["output"].item() == 200


@pytest.mark.parametrize("slices", SLICES)
def test_convolutions_and_recurrent_layers_are_split_too(slices):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            layers = nn.Conv1d(3, 10, 3), nn.BatchNorm1d(10), nn.ReLU(), nn.Conv1d(10, 7, 1)
            self.front, self.lstm = nn.Sequential(*layers), nn.LSTM(7, 6)

        def forward(self, x):
            return self.lstm(self.front(x).permute(2, 0, 1))[0].square().mean()

    module, x = Network(), torch.randn(2, 3, 9)
    plain, split = (
        ipuc.compile(module, example_inputs=x, optimizer=ipuc.SGD(1), tensor_parallel=n, tiles=8)
        for n in (1, slices)
    )
    for checked in (False, True):
        assert_alike(split.run({"x": x}, checked), plain.run({"x": x}))
    assert_alike(split.weights(), plain.weights())


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_are_split_as_they_are_packed(bits):
    sizes = {"hidden_size": 96, "intermediate_size": 160, "tie_word_embeddings": True}
    model = random_model("llama", **sizes)
    plain, split = (
        ipuc.Generator(model, 24, tensor_parallel=n, weight_bits=bits, tiles=8) for n in (1, 2)
    )
    expected = list(plain.generate(PROMPT, 6))
    for checked in (False, True):
        assert list(split.generate(PROMPT, 6, checked=checked)) == expected
    assert (
        split.executable.ir("ipu").count("ipu.unpack") <= 2
    )  # of the embedding's rows, in each entry point
    whole, part = (x.report()["memory"]["always_live_bytes"] for x in (plain, split))
    assert part < 0.75 * whole


def test_the_advice_for_a_weight_larger_than_an_ipu_is_a_split_that_fits():
    with torch.device("meta"):
        module = nn.Sequential(nn.Embedding(9000, 64), nn.Linear(64, 9000))
    options = {"example_inputs": torch.tensor([0]), "tiles": 2}
    with pytest.raises(ipuc.OutOfMemoryError, match="more than one IPU has") as raised:
        ipuc.compile(module, ipus=8, **options)
    text = str(raised.value)
    assert "uneven" not in text
    slices, ipus = re.search(r"tensor_parallel=(\d+) .* ipus=(\d+)", text).groups()
    report = ipuc.compile(module, tensor_parallel=int(slices), ipus=int(ipus), **options).report()
    assert report["memory"]["fits"]
    assert raised.value.report["ipus_needed"] == int(slices) * int(ipus)


def test_entry_points_split_a_weight_alike():
    """A step gathers its experts and a chunk runs them all, which alone would split them apart."""
    model = random_model("mixtral", intermediate_size=256)
    alone, both = (
        ipuc.Generator(model, 32, chunk=chunk, tensor_parallel=2, tiles=8).report()["memory"]
        for chunk in (1, 8)
    )
    assert both["always_live_bytes"] < 1.05 * alone["always_live_bytes"]
