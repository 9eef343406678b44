"""Knows which submodule, and which line of the user's code, is running."""

# pyright: basic, reportMissingImports=false

import inspect
import itertools
import linecache
import os
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from ...errors import Error, UnsupportedError
from ...utils.device_scope import current_device
from .. import internals
from ..graph import Origin

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_NOT_THE_USERS = (
    os.path.join(os.path.dirname(torch.__file__), ""),
    *(os.path.join(_PACKAGE, folder, "") for folder in ("torch_io", "poptorch")),
)
_MOST_CHARACTERS = 300
"""How much of the first line of PyTorch's own message an error repeats."""


@cache
def is_the_users(file: str) -> bool:
    is_library = os.path.dirname(file) == os.path.dirname(os.__file__)
    return not is_library and not file.startswith((*_NOT_THE_USERS, "<eval_with_key>", "<frozen"))


def _frames_until(outermost: FrameType | None) -> Iterator[FrameType]:
    """Yields the caller's frame and those around it, without `outermost` and what is beyond."""
    frame = inspect.currentframe()
    while (frame := frame and frame.f_back) and frame is not outermost:
        yield frame


class Origins:
    """The submodules of `root` that this thread is in, and the line of the user's that it is at."""

    def __init__(self, root: torch.nn.Module) -> None:
        self._root = root
        self._paths = {id(module): path for path, module in root.named_modules() if path}
        self._open: list[str] = []
        self._outermost = next(itertools.islice(_frames_until(None), 1, None))
        """The frame of the capture itself. Those around it are not the model's."""
        self._segment: int | None = None
        self._segments = itertools.count()
        self._given: Origin | None = None

    @contextmanager
    def following(self, on_return: Callable[[str, Any], None]) -> Generator[None]:
        """A context that follows the calls of submodules, and passes on what each one returns.

        A call is named by the submodule's path, and from the second on by "path#2" and so on.
        """
        thread, counts = threading.get_ident(), Counter[str]()

        def path_of(module: torch.nn.Module) -> str | None:
            return self._paths.get(id(module)) if threading.get_ident() == thread else None

        def enter(module: torch.nn.Module, args: Any) -> None:
            if path := path_of(module):
                self._open.append(path)

        def leave(module: torch.nn.Module, args: Any, returned: Any) -> None:
            if path := path_of(module):
                counts[path] += 1
                on_return(path if counts[path] == 1 else f"{path}#{counts[path]}", returned)
                while self._open.pop() != path:  # a call whose exception was caught never left
                    pass

        with register_module_forward_pre_hook(enter), register_module_forward_hook(leave):
            yield

    @contextmanager
    def scope(self, name: str) -> Generator[None]:
        """A context whose calls count as those of a submodule `name` of the present one."""
        self._open.append(path := ".".join([*self._open[-1:], name]))
        yield  # An exception leaves it open, for its message.
        while self._open.pop() != path:
            pass

    def new_segment(self) -> int:
        return next(self._segments)

    @contextmanager
    def checkpointed(self) -> Generator[None]:
        """A context whose calls form one segment, unless they are in one already."""
        around = self._segment
        self._segment = self.new_segment() if around is None else around
        try:
            yield
        finally:
            self._segment = around

    @contextmanager
    def within(self, origin: Origin) -> Generator[None]:
        """A context whose calls have the submodules of `origin`, and by default its line."""
        around, self._given = self._given, origin
        yield  # An exception leaves the origin in place, for its message.
        self._given = around

    def here(self) -> Origin:
        given = self._given or Origin(tuple(self._open), ipu=current_device.get())
        frames = _frames_until(self._outermost)
        frame = next((x for x in frames if is_the_users(x.f_code.co_filename)), None)
        line = frame and f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        return Origin(given.modules, line or given.line, self._segment, given.ipu)

    def function_frame(self) -> FrameType | None:
        """Returns the frame of the outermost `torch.autograd.Function` that is running."""
        return [None, *filter(internals.runs_function, _frames_until(self._outermost))][-1]

    def explain(self, error: Exception) -> UnsupportedError:
        """Returns the error that says where a capture has failed, and what to change."""
        modules = self._given.modules if self._given else self._open
        where = f"module {modules[-1]!r} of " if modules else ""
        lines = [f"cannot capture {where}{type(self._root).__name__}: {_cause(error)}"]
        steps = traceback.walk_tb(error.__traceback__)
        places = [(frame.f_code.co_filename, number) for frame, number in steps]
        for file, number in [place for place in places if is_the_users(place[0])][-1:]:
            lines += f"at {file}:{number}", linecache.getline(file, number).strip()
        return UnsupportedError("\n  ".join(filter(None, lines)))


def _cause(error: Exception) -> str:
    if isinstance(error, internals.NEEDS_DATA):
        return (
            "Python needs a value or an extent that only the data decide. In place of a branch, "
            "use torch.where or torch.cond. In place of a selection, use a mask"
        )
    if isinstance(error, Error):
        return str(error)
    first = str(error).strip().partition("\n")[0][:_MOST_CHARACTERS].rstrip(".")
    return f"{type(error).__name__}: {first}. Check that it runs in PyTorch on example_inputs"
