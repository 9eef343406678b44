"""Published models, by their names on the hub, give the tokens that transformers gives."""

import numpy as np
import pytest
from test_docs import run_page

import ipuc

from support.cli import ipuc as command
from support.language_models import greedy, torch, transformers

SMOLLM, T5, WHISPER = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "openai/whisper-tiny",
)


@pytest.fixture(autouse=True, scope="module")
def _hub():
    try:
        for name in (SMOLLM, T5, WHISPER):
            transformers.AutoConfig.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")


def test_a_chat_is_answered():
    tokenizer, question = transformers.AutoTokenizer.from_pretrained(SMOLLM), "Why is the sky blue?"
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    flags = "--chat", "--prompt", question, "--max-tokens", "32", "--context", "128"
    answer = command("generate", SMOLLM, *flags).stdout.partition("\n\ncontext")[0]
    assert answer == tokenizer.decode(greedy(model, prompt, 32))


def test_t5_translates():
    text = "translate English to German: " + "The children play under the old trees. " * 4
    ids = transformers.AutoTokenizer.from_pretrained(T5)(text).input_ids
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)
    tokens = ipuc.Generator(T5, 64).generate([0], 32, encoder_inputs={"input_ids": ids})
    assert list(tokens) == greedy(model, [0], 32, input_ids=ids)


def test_the_readme_generates_and_reports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page("README", "hub")
    assert (tmp_path / "report.html").exists()


def test_the_manual_runs_and_whisper_transcribes():
    names = run_page("transformers")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER)
    seconds = np.arange(80_000) / 16_000
    sound = np.sin(1400 * seconds * (1 + seconds)) * np.sin(9 * seconds) ** 2
    audio = names["processor"](sound, sampling_rate=16_000, return_tensors="pt")
    # With a stop token that never comes, all 32 steps are compared.
    expected = model.generate(**audio, language="en", max_new_tokens=32, eos_token_id=51_000)
    tokens = names["generator"].generate(names["prompt"], 32, encoder_inputs=audio, stop_tokens=[])
    assert list(tokens) == expected[0, -32:].tolist()
