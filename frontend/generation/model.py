"""What a generator needs of a language model, wherever that came from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

from xdsl.dialects.builtin import ModuleOp

from ...driver.executable.executable import Executable
from ...driver.options.declarations import Options
from ...errors import InvalidInputError, UnsupportedError
from ...target.dtypes import Array

TOKENS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"
CONTEXT = 2048
"""The tokens in a cache by default, unless the model was made for fewer."""


def refuse(reason: str) -> NoReturn:
    raise UnsupportedError(f"cannot generate with this model: {reason}")


class Span(NamedTuple):
    """The tokens that a run adds to one row. Without any, the row is idle."""

    tokens: Sequence[int]
    start: int
    """How many tokens the row's cache holds so far."""
    prompt: int = 0
    """The length of the row's prompt."""


class Reader(Protocol):
    """An entry point that adds a fixed number of tokens to each row's cache."""

    def module(self) -> ModuleOp:
        """Returns a new module. It gives the logits if it takes one token, and else nothing."""
        ...

    def runs(self, spans: Sequence[Span]) -> Iterator[tuple[list[int], dict[str, Array]]]:
        """Yields the rows and the inputs of each run that it takes to add `spans`."""
        ...


class LanguageModel(ABC):
    """A model from which the entry points for any context and batch can be made."""

    context = CONTEXT
    """The context to take if none is asked for."""
    stop_tokens: Sequence[int] = ()
    start_token: int | None = None
    """The token with which a decoder starts after its encoder, if it has one."""
    has_weights: bool

    @abstractmethod
    def options_for(self, batch: int) -> Options:
        """Returns the options with which to compile the entry points."""

    @abstractmethod
    def reader(self, context: int, batch: int, width: int) -> Reader:
        """Returns the entry point that takes `width` tokens for each row."""

    def encoder(self, context: int, batch: int) -> ModuleOp | None:
        """Returns the entry point that runs once before any token, if there is one."""
        return None

    def encoder_inputs(
        self, given: Mapping[str, Any] | None, rows: int, context: int
    ) -> dict[str, Array]:
        """Returns the inputs of that entry point, with a first axis of `rows`."""
        if given is not None:
            raise InvalidInputError("the model has no encoder, so it takes no encoder_inputs")
        return {}

    def shows_causal_mask(self, context: int) -> bool:
        """Whether the model is seen to keep each token of a chunk from those after it."""
        return True

    def fault_of_chunks(
        self, program: Executable, feed: Callable[[list[int]], None], width: int, vocabulary: int
    ) -> str | None:
        """Says why a `program` for chunks is unfit, if it is. `feed` runs it on a first chunk."""
        return None

    def scores(self, logits: Array, tokens: Sequence[int], prompt: int) -> Array:
        """Returns what the next token is chosen by. The first `prompt` tokens were given."""
        return logits
