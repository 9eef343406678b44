"""Architectures from transformers, built from tiny configs, and some others, against PyTorch."""

import copy

import pytest

import ipuc

from support.modules import STRICT, F, assert_close, assert_computes, assert_steps, nn, torch

pytestmark = STRICT
transformers = pytest.importorskip("transformers")

TEXT = {
    **{"vocab_size": 48, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2},
    **{"num_attention_heads": 4, "max_position_embeddings": 32},
    **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 4}
EXPERTS = GROUPED | {"num_experts_per_tok": 2}
SLIDING = GROUPED | {"sliding_window": 3}
PAIR = {
    **{"vocab_size": 48, "d_model": 16, "pad_token_id": 0, "decoder_start_token_id": 1},
    **{"bos_token_id": 1, "eos_token_id": 2},
}
T5 = PAIR | {"d_kv": 4, "d_ff": 32, "num_layers": 2, "num_heads": 4}
BART = PAIR | {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 32))
}
IMAGE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "image_size": 16}
PATCHES = IMAGE | {"patch_size": 4}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
SWIN = {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 2}
SWIN |= {"depths": [2, 2], "num_heads": [2, 2]}
STATE_SPACE = {"vocab_size": 48, "hidden_size": 16, "state_size": 4, "num_hidden_layers": 2}
ARCHITECTURES = {
    "AlbertForMaskedLM": TEXT | {"embedding_size": 8},
    "BertForMaskedLM": TEXT,
    "DebertaV2ForMaskedLM": TEXT,
    "DistilBertForMaskedLM": {
        "vocab_size": 48,
        "dim": 16,
        "hidden_dim": 32,
        "n_layers": 2,
        "n_heads": 4,
    },
    "ElectraForMaskedLM": TEXT | {"embedding_size": 8},
    "ModernBertForMaskedLM": TEXT | {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
    "MPNetForMaskedLM": TEXT,
    "RobertaForMaskedLM": TEXT,
    "BloomForCausalLM": TEXT,
    "FalconForCausalLM": TEXT,
    "Gemma2ForCausalLM": SLIDING,
    "Gemma3ForCausalLM": SLIDING | {"layer_types": ["sliding_attention", "full_attention"]},
    "GPT2LMHeadModel": TEXT,
    "GPTJForCausalLM": TEXT | {"rotary_dim": 2},
    "GPTNeoXForCausalLM": TEXT | {"num_attention_heads": 2},
    "LlamaForCausalLM": GROUPED,
    "MambaForCausalLM": STATE_SPACE,
    "Mamba2ForCausalLM": STATE_SPACE
    | {"num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 4},
    "MistralForCausalLM": SLIDING,
    "MixtralForCausalLM": EXPERTS | {"num_local_experts": 4},
    "OPTForCausalLM": TEXT | {"ffn_dim": 32, "word_embed_proj_dim": 16},
    "Phi3ForCausalLM": GROUPED,
    "Qwen3ForCausalLM": GROUPED,
    "Qwen3MoeForCausalLM": EXPERTS | {"num_experts": 4, "moe_intermediate_size": 8},
    "BartForConditionalGeneration": BART,
    "T5ForConditionalGeneration": T5,
    "WhisperForConditionalGeneration": BART | {"num_mel_bins": 8, "max_source_positions": 6},
    "BeitForImageClassification": PATCHES | {"intermediate_size": 32},
    "ConvNextForImageClassification": STAGES | {"num_stages": 2},
    "Dinov2ForImageClassification": PATCHES | {"image_size": 24},
    "MobileNetV2ForImageClassification": {"depth_multiplier": 0.1, "finegrained_output": False},
    "ResNetForImageClassification": STAGES | {"embedding_size": 8},
    "SwinForImageClassification": SWIN,
    "ViTForImageClassification": PATCHES | {"intermediate_size": 32},
}


def build(name, settings=None):
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**ARCHITECTURES[name] | (settings or {})))
    with torch.no_grad():  # As they start, zeros and ones would hide many a slip.
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def padded_batch(name):
    """Two samples and their labels. A decoder's text is padded on the left."""
    if "Image" in name:
        return {"pixel_values": torch.randn(2, 3, 16, 16), "labels": torch.tensor([0, 1])}
    tokens, labels = torch.randint(3, 48, (2, 2, 7))
    if "Whisper" in name:
        return {"input_features": torch.randn(2, 8, 12), "labels": labels}
    mask = (torch.arange(7) < torch.tensor([[7], [4]])).long()
    mask = mask.flip(1) if "CausalLM" in name or "LMHead" in name else mask
    labels = labels.masked_fill(mask == 0, -100)
    return {"input_ids": tokens * mask, "attention_mask": mask, "labels": labels}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_outputs_and_a_step_agree(name):
    model, batch = build(name), padded_batch(name)
    assert not assert_computes(model, batch).report()["host_ops"]
    assert not assert_steps(model, batch).report()["host_ops"]


@pytest.mark.parametrize(
    "name", ["WhisperForConditionalGeneration", "ResNetForImageClassification"]
)
def test_a_step_in_training_mode_agrees(name):
    assert_steps(build(name).train(), padded_batch(name), steps=2)


@pytest.mark.parametrize("kind", ["dynamic", "static"])
@pytest.mark.parametrize("name", ["LlamaForCausalLM", "Gemma3ForCausalLM"])
def test_a_cache_goes_in_and_comes_out(name, kind):
    model, tokens = build(name), torch.randint(3, 48, (2, 6))
    cache = transformers.StaticCache(model.config, 8) if kind == "static" else None
    with torch.no_grad():
        cache = model(tokens[:, :5], cache=cache).cache
    inputs = {"input_ids": tokens[:, 5:], "cache": cache}
    exe = assert_computes(model, inputs)
    assert "cache_layers_1_keys" in exe.inputs.keys() & exe.outputs.keys()
    assert_close(exe.run(inputs)["logits"], model(tokens).logits[:, 5:])


def test_a_static_cache_stays_on_the_chip_as_state():
    model, tokens = build("LlamaForCausalLM"), torch.randint(3, 48, (1, 5))
    with torch.no_grad():
        cache = model(tokens[:, :1], cache=transformers.StaticCache(model.config, 8))
    inputs = {"input_ids": tokens[:, :1], "cache": cache.cache}
    exe = ipuc.compile(model, example_inputs=inputs, state={"cache*": "cache*"}, tiles=8)
    for step, expected in enumerate(model(tokens).logits[0]):
        assert_close(exe.run({"input_ids": tokens[:, step : step + 1]})["logits"][0, 0], expected)


def test_a_cache_of_another_length_is_refused():
    model, tokens = build("MistralForCausalLM"), torch.randint(3, 48, (1, 7))
    with torch.no_grad():  # The two have one shape, as the window is full.
        short, long = (model(tokens[:, :n]).cache for n in (5, 6))
    inputs = {"input_ids": tokens[:, 6:], "cache": short}
    exe = ipuc.compile(model, example_inputs=inputs, tiles=8)
    with pytest.raises(ipuc.InvalidInputError, match="cumulative_length' was fixed at 5"):
        exe.run(inputs | {"cache": long})


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    "name", ["LlamaForCausalLM", "BertForMaskedLM", "ResNetForImageClassification"]
)
def test_a_model_on_the_meta_device_reports_what_a_real_one_does(name, trains):
    real, batch = build(name).train(trains), padded_batch(name)
    options = {"example_inputs": batch, "tiles": 8, "optimizer": ipuc.Adam() if trains else None}
    exe = ipuc.compile(copy.deepcopy(real).to("meta"), **options)
    expected = ipuc.compile(real, **options).report()["cycles"]["total"]
    assert exe.report()["cycles"]["total"] == pytest.approx(expected, rel=0.05)
    with pytest.raises(ipuc.InvalidInputError, match="can report, but cannot run"):
        exe.run(batch)


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        y, state = self.layer(x)
        return {"loss": y.square().mean() + sum(each.sin().sum() for each in state), "y": y}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        (nn.LSTM, {"bias": False}),
        (nn.LSTM, {"proj_size": 2}),
        (nn.GRU, {"num_layers": 2, "bidirectional": True}),
        (nn.RNN, {"bidirectional": True}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_layer_agrees(kind, settings):
    module, inputs = Recurrent(kind(3, 4, **settings)), {"x": torch.randn(5, 2, 3)}
    exe = assert_computes(module, inputs)
    assert "proj_size" in settings or f"onnx.{kind.__name__}" in exe.ir("onnx")
    assert_steps(module, inputs)


class Graph(nn.Module):
    """Two rounds of messages along edges. One node has no edge that leads to it."""

    def __init__(self, aggregation):
        super().__init__()
        self.aggregation, self.layers = aggregation, nn.ModuleList([nn.Linear(4, 4) for _ in "ab"])

    def gather(self, messages, target, count):
        blank, index = messages.new_zeros(count, 4), target[:, None].expand_as(messages)
        if self.aggregation == "index_add":
            return blank.index_add_(0, target, messages)
        if self.aggregation == "attention":
            most = blank.scatter_reduce(0, index, messages.detach(), "amax", include_self=False)
            weights = (messages - most[target]).exp()
            shares = weights / blank.scatter_add(0, index, weights)[target]
            return blank.index_put((target,), shares * messages, accumulate=True)
        return blank.scatter_reduce_(0, index, messages, self.aggregation, include_self=False)

    def forward(self, x, edges, labels):
        for layer in self.layers:
            x = x + self.gather(layer(x).relu()[edges[0]], edges[1], len(x)).tanh()
        return F.cross_entropy(x, labels)


@pytest.mark.parametrize(
    "aggregation", ["sum", "mean", "amax", "amin", "prod", "index_add", "attention"]
)
def test_a_graph_network_agrees(aggregation):
    inputs = {"x": torch.randn(6, 4), "edges": torch.randint(5, (2, 14))}
    assert_steps(Graph(aggregation), inputs | {"labels": torch.randint(4, (6,))}, steps=2)
