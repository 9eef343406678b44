"""Models of transformers generate the tokens that transformers gives."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import ipuc
from ipuc.frontend.generation.hub_names import is_hub_name

from support.language_models import greedy, random_model, torch, transformers

pytestmark = pytest.mark.filterwarnings("error::ipuc.CompileWarning")
PROMPT, TEXT = [2, 7, 11, 50, 3, 9, 21, 4, 8, 30, 12], [5, 9, 33, 8, 70]


def generator(model, context=32, **options):
    return ipuc.Generator(model, context, **{"tiles": 16} | options)


def for_encoder(model):
    if model.config.model_type == "whisper":
        return {"input_features": torch.randn(8, 20)}
    return {"input_ids": TEXT} if model.config.is_encoder_decoder else {}


@pytest.mark.parametrize(
    "kind", ["llama", "qwen3", "gemma3_text", "mistral", "mixtral", "gpt2", "t5", "whisper"]
)
def test_the_tokens_are_transformers(kind):
    model = random_model(kind)
    each, inputs = generator(model, 48 if kind != "whisper" else 40), for_encoder(model)
    count = min(32, each.context - len(PROMPT))
    expected = greedy(model, PROMPT, count, **inputs)
    assert len(set(expected)) > 2
    for checked in (False, True):
        tokens = each.generate(PROMPT, count, encoder_inputs=inputs or None, checked=checked)
        assert list(tokens) == expected
    assert not each.report()["host_ops"]
    assert each.report()["generation"]["chunk"] > 1


@pytest.mark.parametrize("options", [{}, {"replicas": 2}, {"precision": "float16", "ipus": 2}])
@pytest.mark.parametrize("kind", ["gemma3_text", "t5"])
def test_each_row_of_a_batch_has_its_own_length(kind, options):
    model, prompts, texts = random_model(kind), [PROMPT, [2], PROMPT[:6]], [TEXT, [4], TEXT * 3]
    inputs = [{"input_ids": text} if kind == "t5" else {} for text in texts]
    given = {"input_ids": texts} if kind == "t5" else None
    rows = zip(*generator(model, **options).generate(prompts, 4, encoder_inputs=given), strict=True)
    for row, prompt, own in zip(rows, prompts, inputs, strict=True):
        assert list(row) == greedy(model, prompt, 4, **own)


def test_the_models_own_settings_apply():
    model = random_model("llama")
    plain = greedy(model, PROMPT, 12)
    config = model.generation_config
    config.suppress_tokens, config.repetition_penalty = plain[:1], 1.5
    config.eos_token_id = greedy(model, PROMPT, 12)[5]
    each, expected = generator(model), greedy(model, PROMPT, 12)
    assert list(each.generate(PROMPT, 12)) == expected
    assert (len(expected), each.endings) == (6, ["stop"])
    assert len(list(each.generate(PROMPT, 12, stop_tokens=[]))) == 12


def test_the_model_is_left_as_it_was():
    model = random_model("gpt2").train()
    tokens = list(generator(model).generate(PROMPT, 6))
    assert model.training
    assert tokens == greedy(model.eval(), PROMPT, 6)


def test_a_folder_generates_and_its_config_alone_reports(tmp_path):
    (model := random_model("llama")).save_pretrained(tmp_path)
    loaded = generator(tmp_path, None)
    assert loaded.context == 64
    assert list(loaded.generate(PROMPT, 6)) == greedy(model, PROMPT, 6)
    (tmp_path / "model.safetensors").unlink()
    with torch.device("meta"):
        empty = type(model)(model.config)
    for source, options in (
        (tmp_path, {"weights": False}),
        (tmp_path / "config.json", {"weights": False}),
        (model.config, {"weights": False}),
        (empty, {}),
    ):
        each = generator(source, None, **options)
        for key in ("seconds_per_token", "peak_tile_bytes", "cache_bytes"):
            found, true = (x.report()["generation"][key] for x in (each, loaded))
            assert found == pytest.approx(true, rel=0.03)
        with pytest.raises(ipuc.InvalidInputError, match="can report, but cannot generate"):
            each.generate(PROMPT)


def test_the_report_gives_the_cache_of_each_ipu():
    figures = generator(random_model("llama"), ipus=2, tensor_parallel=3).report()["generation"]
    exact = 2 * 2 * 3 * 32 * 8 * 4  # layers, keys and values, heads, tokens, head size, bytes
    assert exact <= figures["cache_bytes"] <= 1.3 * exact
    assert 3 * sum(ipu["state_bytes"] for ipu in figures["ipus"]) == figures["cache_bytes"]
    assert 0 < figures["cache_share"] < 0.5


class _Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_from_a_models_folder_is_run(tmp_path):
    random_model("llama").save_pretrained(tmp_path)
    ran, file = tmp_path / "ran", tmp_path / "config.json"
    (tmp_path / "model.safetensors").unlink()
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps(_Marker(ran)))
    with pytest.raises(ipuc.InvalidInputError, match="safetensors"):
        generator(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(ran)!r}, 'w')")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    file.write_text(json.dumps(json.loads(file.read_text()) | own))
    with pytest.raises(ipuc.InvalidInputError, match="code of its own, which ipuc never runs"):
        generator(tmp_path)
    assert not ran.exists()


def test_a_missing_weight_is_not_made_up(tmp_path):
    model = random_model("llama")
    model.model.save_pretrained(tmp_path)
    with pytest.raises(ipuc.InvalidInputError, match=r"lacks the weight 'lm_head\.weight'"):
        generator(tmp_path)


def test_only_what_cannot_be_a_file_is_a_name_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    assert all(map(is_hub_name, ["Qwen/Qwen2.5-0.5B", "google-t5/t5-small"]))
    for name in ("gpt2", "models/gpt2", "out/model.onx", "./a/b", "/a/b", "a/b/c", Path("a/b")):
        assert not is_hub_name(name)
        with pytest.raises(ipuc.InvalidInputError, match="cannot read"):
            generator(name)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "takes 'input_ids'"),
        ({"input_ids": TEXT, "other": 1}, "and no 'other'"),
        ({"input_ids": [3] * 33}, "from 1 to 32 tokens"),
        ({"input_ids": [TEXT, TEXT]}, "2 rows, and there are 1 prompts"),
        ({"input_ids": TEXT, "attention_mask": [1]}, "must have the shape"),
    ],
)
def test_wrong_inputs_of_an_encoder_are_refused(given, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        generator(random_model("t5"), chunk=1).generate([2], encoder_inputs=given)


def test_an_encoders_mask_hides_its_padding():
    model, text = random_model("t5"), np.array([[*TEXT, 9, 9]])
    given = {"input_ids": text, "attention_mask": (np.arange(7) < 5)[None].astype(int)}
    tokens = generator(model).generate([2], 8, encoder_inputs=given)
    assert list(tokens) == greedy(model, [2], 8, input_ids=TEXT)


def test_a_model_that_a_static_cache_would_change_is_refused():
    sizes = {"hidden_size": 16, "num_layers": 2, "num_heads": 2, "initializer_range": 0.5}
    layers = {"attention_types": [[["global", "local"], 1]], "window_size": 4}
    model = transformers.GPTNeoForCausalLM(transformers.GPTNeoConfig(**sizes, **layers))
    with pytest.raises(ipuc.UnsupportedError, match="other logits with a static cache"):
        generator(model)
    with pytest.raises(ipuc.UnsupportedError, match="keeps more than keys and values"):
        generator(random_model("mamba"))


def test_a_config_may_be_saved_by_any_editor(tmp_path):
    encoding = "utf-8-sig"
    text, file = random_model("llama").config.to_json_string(), tmp_path / "sizes.json"
    file.write_text(text, encoding, newline="\r\n")
    assert generator(file, None, weights=False, chunk=1).context == 64
    file.write_text(text.rstrip("}\n") + ",}", encoding)
    with pytest.raises(ipuc.InvalidInputError, match=r"sizes\.json: .* line \d+"):
        generator(file, weights=False)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [({"num_hidden_layers": 10**8}, "limit of 4,096"), ({"vocab_size": -5}, "negative dimension")],
)
def test_sizes_that_no_model_has_are_refused(sizes, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        generator(transformers.LlamaConfig(**sizes), weights=False)


def test_a_long_rope_takes_only_contexts_in_which_it_does_not_change():
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 24}
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0}
    model = random_model("llama", rope_parameters=rope | factors)
    assert list(generator(model, None).generate(PROMPT)) == greedy(model, PROMPT, 24 - len(PROMPT))
    with pytest.raises(ipuc.UnsupportedError, match="past 24 tokens"):
        generator(model, 25)
