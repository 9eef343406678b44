"""`ipuc generate`: text in, a stream of text out, and then the figures."""

import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from ..errors import InvalidInputError, UnsupportedError
from ..frontend.generation.generator import Generator
from ..report.text import generation_summary, rate
from ..utils.text_files import read_text

_CONFIGURATIONS = ("generation_config.json", "genai_config.json", "config.json")
_ENDINGS = {"stop": "a stop token", "max_tokens": "--max-tokens", "context": "a full context"}
_STEERING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""What could steer a terminal: the controls but for tab and newline, and the bidi overrides."""


def _beside(model: Path, *names: str) -> Iterator[Path]:
    """The files of these names beside a model, or beside the `onnx` folder that hubs put it in."""
    folder = model.absolute().parent
    folders = (folder, folder.parent) if folder.name == "onnx" else (folder,)
    return (path for each in folders for name in names if (path := each / name).is_file())


class Tokenizer:
    """A `tokenizer.json`, which is found beside the model unless it is given."""

    def __init__(self, path: Path | None, model: Path) -> None:
        path = path or next(_beside(model, f"{model.stem}.tokenizer.json", "tokenizer.json"), None)
        if path is None:
            raise InvalidInputError(f"there is no tokenizer.json beside {model}: give --tokenizer")
        try:
            tokenizers = import_module("tokenizers")
        except ImportError:
            raise UnsupportedError(
                "generate needs the package tokenizers: pip install tokenizers"
            ) from None
        text = read_text(path)
        try:
            # A file keeps these from its last use, and transformers too sets them aside.
            stored = json.loads(text) | {"padding": None, "truncation": None}
            loaded = tokenizers.Tokenizer.from_str(json.dumps(stored))
            self._coder = loaded.compile() if hasattr(loaded, "compile") else loaded  # from 1.0 on
        except Exception as error:  # The package raises plain exceptions.
            raise InvalidInputError(f"{path} is no tokenizer: {error}") from None

    def encode(self, text: str, special: bool = True) -> list[int]:
        try:
            text.encode()
        except UnicodeError:
            raise InvalidInputError(f"{text!r} has bytes that are not valid text") from None
        return list(self._coder.encode(text, add_special_tokens=special).ids)

    def pieces(self, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """Yields the text that each token adds. A character may take several."""
        ids = list(prompt)
        shown = text = str(self._coder.decode(ids, skip_special_tokens=True))
        for token in tokens:
            ids.append(token)
            text = self._coder.decode(ids, skip_special_tokens=True)
            if not text.endswith("\N{REPLACEMENT CHARACTER}"):
                yield text[len(shown) :]
                shown = text
        yield text[len(shown) :]


def stop_tokens(model: Path, tokenizer: Tokenizer, given: Sequence[str]) -> list[int]:
    """The tokens that `--stop` names, or else those that the model's configuration does."""
    encoded = [tokenizer.encode(text, special=False) for text in given]
    for text, ids in zip(given, encoded, strict=True):
        if len(ids) != 1:
            raise InvalidInputError(
                f"--stop takes the text of one token, and {text!r} is {len(ids)}"
            )
    for path in () if given else _beside(model, *_CONFIGURATIONS):
        try:
            settings: Any = json.loads(read_text(path))
            if (found := settings.get("model", settings).get("eos_token_id")) is not None:
                return [found] if isinstance(found, int) else found
        except (ValueError, AttributeError) as error:
            raise InvalidInputError(f"cannot read {path}: {error}") from None
    return [ids[0] for ids in encoded]


def _print(text: str) -> None:
    """Prints text that cannot steer the terminal. What its encoding lacks is shown as an escape."""
    encoding = sys.stdout.encoding
    shown = _STEERING.sub("", text).encode(encoding, "backslashreplace").decode(encoding)
    click.echo(shown, nl=False)


def stream(
    generator: Generator, tokenizer: Tokenizer, text: str, prompt: list[int], **settings: Any
) -> None:
    """Prints `text`, whose tokens are `prompt`, what follows it, and then the figures."""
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
