"""`ipuc generate` and `ipuc report` on the folder of a model of transformers."""

import json

import pytest
import tokenizers

from support.cli import ipuc, refusal
from support.language_models import greedy, random_model, transformers

SMALL = ("--context", "24", "--tiles", "16")
TEMPLATE = "w1 {{ messages[0].content }}{% if add_generation_prompt %} w2{% endif %}"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(kind, template=None):
    (model := random_model(kind)).save_pretrained("model")
    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(97)}, unk_token="w0")
    (coder := tokenizers.Tokenizer(words)).pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=coder, chat_template=template)
    wrapped.save_pretrained("model")
    return model


def tokens_from(*flags):
    text = ipuc(
        "generate", "model", "--prompt", "w3 w9", "--max-tokens", "6", *SMALL, *flags
    ).stdout
    return [int(word[1:]) for word in text.partition("\n")[0].split()]


def test_a_prompt_is_continued_and_a_chat_is_answered():
    model = saved("llama", TEMPLATE)
    assert tokens_from() == [3, 9, *greedy(model, [3, 9], 6)]
    assert tokens_from("--chat", "--tensor-parallel", "3") == greedy(model, [1, 3, 9, 2], 6)


def test_a_model_with_an_encoder_gets_the_prompt_there():
    model = saved("t5")
    expected = greedy(type(model).from_pretrained("model"), [2], 6, input_ids=[3, 9])
    assert tokens_from() == expected


def test_what_a_model_cannot_do_is_named():
    saved("llama")
    assert "has no chat template" in refusal("generate", "model", "--chat", "--prompt", "w3")
    assert "cannot read out/model.onx" in refusal("generate", "out/model.onx", "--prompt", "w3")
    assert "cannot read modle" in refusal("report", "modle", "--context", "8")
    assert "a config has no weights" in refusal("report", "model/config.json")


def test_a_config_reports_generation_inference_and_training():
    random_model("llama").config.save_pretrained("model")

    def report(*flags):
        text = ipuc("report", "model", "--no-weights", "--tiles", "16", "--json", *flags).stdout
        return json.loads(text)

    assert report("--tensor-parallel", "2")["generation"]["context"] == 64
    shapes = "--shape", "input_ids=2x8", "--shape", "labels=2x8"
    forward, step = report(*shapes[:2]), report(*shapes, "--loss", "loss", "--optimizer", "adam")
    assert (forward["trained"], forward["time"]["batch"]) == ([], 2)
    assert "lm_head.weight" in step["trained"]
    assert 2.5 < step["work"]["macs"] / forward["work"]["macs"] < 3.5
