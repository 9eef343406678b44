"""Text to tokens and back, by a `tokenizer.json` or by transformers."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from ..errors import InvalidInputError, UnsupportedError
from ..frontend.generation.sources import is_pretrained, require_transformers
from ..utils.text_files import read_text


def beside(model: Path, *names: str) -> Iterator[Path]:
    """The files of these names beside a model, or beside the `onnx` folder that hubs put it in."""
    folder = model.absolute().parent
    folders = (folder, folder.parent) if folder.name == "onnx" else (folder,)
    return (path for each in folders for name in names if (path := each / name).is_file())


def _check_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeError:
        raise InvalidInputError(f"{text!r} has bytes that are not valid text") from None
    return text


class Tokenizer(ABC):
    _coder: Any

    @abstractmethod
    def encode(self, text: str, special: bool = True) -> list[int]: ...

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


class FileTokenizer(Tokenizer):
    """A `tokenizer.json`."""

    def __init__(self, path: Path) -> None:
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
        return list(self._coder.encode(_check_text(text), add_special_tokens=special).ids)


class PretrainedTokenizer(Tokenizer):
    """The tokenizer in a folder or on the hub. For a `chat`, a prompt is a user's message."""

    def __init__(self, source: str | Path, chat: bool) -> None:
        require_transformers("--chat" if chat else "a model's folder or name")
        from ..frontend.generation.pretrained.loading import load_tokenizer

        self._coder, self._chat = load_tokenizer(source), chat
        self._coder.clean_up_tokenization_spaces = False  # which would change text that is shown
        if chat and not self._coder.chat_template:
            raise InvalidInputError(f"--chat: {source} has no chat template")

    def encode(self, text: str, special: bool = True) -> list[int]:
        if not (self._chat and special):
            return list(self._coder.encode(_check_text(text), add_special_tokens=special))
        messages = [{"role": "user", "content": _check_text(text)}]
        try:
            return list(
                self._coder.apply_chat_template(
                    messages, add_generation_prompt=True, return_dict=False
                )
            )
        except Exception as error:  # A template may raise what it likes, in its sandbox.
            raise InvalidInputError(f"--chat: the model's template fails: {error}") from None


def find_tokenizer(given: Path | None, model: str | Path, chat: bool) -> Tokenizer:
    """Returns the tokenizer that is `given`, or else the one that comes with the model."""
    if given is None and is_pretrained(model):
        return PretrainedTokenizer(model, chat)
    model = Path(model)
    path = given or next(beside(model, f"{model.stem}.tokenizer.json", "tokenizer.json"), None)
    if path is None:
        if not model.exists():
            raise InvalidInputError(f"cannot read {model}: there is no such file or folder")
        raise InvalidInputError(f"there is no tokenizer.json beside {model}: give --tokenizer")
    return PretrainedTokenizer(path.absolute().parent, chat) if chat else FileTokenizer(path)
