"""`ipuc generate`: text in, a stream of text out, and then the figures."""

import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from ..driver.options.declarations import Options
from ..errors import InvalidInputError
from ..frontend.generation.generator import Generator, check_prompt
from ..frontend.generation.model import CONTEXT, TOKENS
from ..frontend.generation.sources import is_pretrained, load_model
from ..report.text import generation_summary, rate
from ..utils.text_files import read_text
from .tokenizers import Tokenizer, beside, find_tokenizer
from .watch import Watch

_SETTINGS = "max_tokens", "temperature", "top_k", "top_p", "checked", "engine"
_CONFIGURATIONS = ("generation_config.json", "genai_config.json", "config.json")
_ENDINGS = {"stop": "a stop token", "max_tokens": "--max-tokens", "context": "a full context"}
_STEERING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""What could steer a terminal: the controls but for tab and newline, and the bidi overrides."""


def generate(
    source: str | Path,
    text: str,
    tokenizer_file: Path | None,
    chat: bool,
    context: int | None,
    stop: Sequence[str],
    watch: Watch,
    flags: dict[str, Any],
) -> None:
    """Prints what the model makes of `text`, which it continues unless it answers or encodes it."""
    settings = {name: flags.pop(name) for name in _SETTINGS}
    options, tokenizer = Options.of(flags), find_tokenizer(tokenizer_file, source, chat)
    settings |= {"seed": options.seed, "stop_tokens": _stop_tokens(source, tokenizer, stop)}
    check_prompt(prompt := tokenizer.encode(text), context or CONTEXT)
    model = load_model(source, options)
    if (start := model.start_token) is not None:
        settings["encoder_inputs"], prompt = {TOKENS: prompt}, [start]
    model.encoder_inputs(settings.get("encoder_inputs"), 1, context or model.context)
    with watch.compiling(Path(source).name, options) as hook:
        generator = Generator(model, context, hook=hook, **flags)
    _stream(generator, tokenizer, "" if chat or start is not None else text, prompt, **settings)


def _stop_tokens(model: str | Path, tokenizer: Tokenizer, given: Sequence[str]) -> list[int] | None:
    """The tokens that `--stop` names, or else those that the files beside an ONNX model do."""
    encoded = [tokenizer.encode(text, special=False) for text in given]
    for text, ids in zip(given, encoded, strict=True):
        if len(ids) != 1:
            raise InvalidInputError(
                f"--stop takes the text of one token, and {text!r} is {len(ids)}"
            )
    for path in () if given or is_pretrained(model) else beside(Path(model), *_CONFIGURATIONS):
        try:
            settings: Any = json.loads(read_text(path))
            if (found := settings.get("model", settings).get("eos_token_id")) is not None:
                return [found] if isinstance(found, int) else found
        except (ValueError, AttributeError) as error:
            raise InvalidInputError(f"cannot read {path}: {error}") from None
    return [ids[0] for ids in encoded] or None


def _print(text: str) -> None:
    """Prints text that cannot steer the terminal. What its encoding lacks is shown as an escape."""
    encoding = sys.stdout.encoding
    shown = _STEERING.sub("", text).encode(encoding, "backslashreplace").decode(encoding)
    click.echo(shown, nl=False)


def _stream(
    generator: Generator, tokenizer: Tokenizer, text: str, prompt: list[int], **settings: Any
) -> None:
    """Prints `text`, what follows the tokens of `prompt`, and then the figures."""
    tokens, times = generator.generate(prompt, **settings), list[float]()

    def timed() -> Iterator[int]:
        for token in tokens:
            times.append(time.perf_counter())
            yield token

    _print(text)
    for piece in tokenizer.pieces(prompt, timed()):
        _print(piece)
    simulated = (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else None
    click.echo(f"\n\n{generation_summary(generator.report(len(prompt)))}")
    click.echo(
        f"here    {rate(simulated)} tokens per second simulated; {len(times):,} tokens, "
        f"ended by {_ENDINGS[generator.endings[0] or 'max_tokens']}"
    )
