"""`ipuc generate`, and `ipuc report` on a decoder."""

import json
import sys

import onnx
import pytest
import tokenizers

from support.cli import ipuc, refusal
from support.decoders import VOCABULARY, genai, greedy, optimum

SMALL = ("--context", "24", "--tiles", "16")


def words(tokens):
    return " ".join(f"w{token}" for token in tokens)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "onnx").mkdir()
    onnx.save(genai(), "onnx/model.onnx")
    vocabulary = {f"w{token}": token for token in range(VOCABULARY)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))


def generate(*flags):
    return ipuc("generate", "onnx/model.onnx", "--prompt", "w3 w9 w4", *SMALL, *flags).stdout


def test_it_prints_the_text_and_then_the_figures(tmp_path):
    expected = greedy(genai(), [3, 9, 4], 21)
    text, figures = generate("--max-tokens", "6").split("\n\n")
    assert text == words([3, 9, 4, *expected[:6]])
    for part in ("fits", "to the first token", "on the chip", "simulated; 6 tokens"):
        assert part in figures
    (tmp_path / "genai_config.json").write_text(
        json.dumps({"model": {"eos_token_id": expected[0]}})
    )
    assert "1 tokens, ended by a stop token" in generate()
    unused = min(set(range(VOCABULARY)) - {*expected})
    assert "21 tokens, ended by a full context" in generate("--stop", f"w{unused}")


def edit_tokenizer(folder, **changes):
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_stored_padding_and_truncation_are_ignored(tmp_path):
    truncation = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    padding = {"strategy": {"Fixed": 8}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "w0"}
    edit_tokenizer(tmp_path, truncation=truncation, padding=padding)
    stored = tokenizers.Tokenizer.from_file("tokenizer.json")
    assert stored.padding and stored.truncation
    expected = greedy(genai(), [3, 9, 4], 3)
    unused = min(set(range(VOCABULARY)) - {*expected})
    text = generate("--max-tokens", "3", "--stop", f"w{unused}").split("\n\n")[0]
    assert text == words([3, 9, 4, *expected])


def test_only_what_could_steer_a_terminal_is_left_out(tmp_path):
    # Spaces, joiners, a soft hyphen, a mark of direction, a private and an unassigned character.
    kept, steering = "\xa0\u3000\u200c\u200d\xad\u200f\ue000\U0001faff\t", "\x1b\r\x9b\u202e\u2067"
    decoder = {"type": "Replace", "pattern": {"String": "w"}, "content": steering + kept}
    edit_tokenizer(tmp_path, decoder=decoder)
    arguments = ("generate", "onnx/model.onnx", *SMALL, "--max-tokens", "2", "--prompt")
    text = ipuc(*arguments, "w3 \a").stdout.split("\n\n")[0]
    assert text == "w3 " + "".join(f"{kept}{token}" for token in greedy(genai(), [3, 0], 2))
    assert "not valid text" in refusal(*arguments, "w3 \udcff")


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    arguments = ("generate", "onnx/model.onnx", *SMALL, "--prompt")
    assert "this one has 30" in refusal(*arguments, "w1 " * 30)
    assert "is 2" in refusal(*arguments, "w1", "--stop", "w1 w2")
    (tmp_path / "tokenizer.json").write_text("{}")
    assert "is no tokenizer" in refusal(*arguments, "w1")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "pip install tokenizers" in refusal(*arguments, "w1")
    (tmp_path / "tokenizer.json").unlink()
    assert "give --tokenizer" in refusal(*arguments, "w1")


def test_the_report_of_a_decoder(tmp_path):
    onnx.save(optimum(), "m.onnx")
    assert "give --context" in refusal("report", "m.onnx")
    assert (
        "24 tokens for a batch of 1 fits"
        in ipuc("report", "m.onnx", *SMALL, "--html", "r.html").stdout
    )
    assert "tokens_per_second" in (tmp_path / "r.html").read_text()
    sweep = ("report", "m.onnx", "--tiles", "16", "--sweep")
    small, large, huge = json.loads(ipuc(*sweep, "context=16,64,40000", "--json").stdout)
    assert small["tokens_per_second"] > large["tokens_per_second"] and large["fits"]
    assert (huge["fits"], huge["tokens_per_second"]) == (False, None)
    table = ipuc(*sweep, "batch=1,2", "--context", "16").stdout.splitlines()
    assert [line.split()[:3] for line in table[1:]] == [["16", "1", "yes"], ["16", "2", "yes"]]
