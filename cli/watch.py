"""Shows a compilation while it runs: its progress, the time of each pass, and IR dumps."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import InvalidInputError
from .command import note
from .output_paths import OUTPUT_FOLDER
from .ranks import is_left_to_another_rank

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.passes import ModulePass

    from ..driver.options.declarations import Options
    from ..driver.pipeline.phases import Hook


@dataclass(frozen=True)
class IrPrinting:
    """After which passes to print the IR, on standard error."""

    after_all: bool = False
    only_changes: bool = False

    def __bool__(self) -> bool:
        return self.after_all or self.only_changes

    @contextmanager
    def around(self, name: str, text: Callable[[], str]) -> Generator[None]:
        """Surrounds the pass `name`. `text` formats the module as it is at the time."""
        before = text() if self.only_changes else None
        yield
        if self and (after := text()) != before:
            click.echo(f"// IR after {name}\n{after}", err=True)


@dataclass
class Watch:
    """What the user asked to see of each compilation that a command makes."""

    time_passes: bool = False
    print_ir: IrPrinting = IrPrinting()
    dump_folder: Path | None = None
    _dumps: int = 0

    @contextmanager
    def compiling(self, label: str, options: "Options") -> Generator["Hook"]:
        """Yields the pass hook for one compilation. The times are printed even if it fails."""
        from ..driver.files.ir_text import format_module

        seconds: dict[str, float] = {}
        runs: Counter[str] = Counter()
        announce: Callable[[str], None] | None = None

        @contextmanager
        def hook(configured: "ModulePass", module: "ModuleOp") -> Generator[None]:
            name = configured.name
            if announce is not None:
                announce(name)
            with self.print_ir.around(name, lambda: format_module(module)):
                start = time.perf_counter()
                try:
                    yield
                finally:
                    seconds[name] = seconds.get(name, 0) + time.perf_counter() - start
                    runs[name] += 1
            self._dump(name, module)

        try:
            with ExitStack() as stack:
                if sys.stderr.isatty() and not self.print_ir:
                    from .progress import progress

                    announce = stack.enter_context(progress(label, options))
                yield hook
        finally:
            if self.time_passes and seconds:
                note(_time_table(label, seconds, runs))

    def _dump(self, name: str, module: "ModuleOp") -> None:
        from .ir_output import dump_module

        if self.dump_folder is not None and not is_left_to_another_rank(self.dump_folder):
            try:
                self.dump_folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                message = f"cannot write {self.dump_folder}: {error.strerror}"
                raise InvalidInputError(message) from None
            self._dumps += 1
            stem = f"{self._dumps:03}-{name.replace('/', '-')}"
            dump_module(module, self.dump_folder / f"{stem}.mlir")


def _time_table(label: str, seconds: dict[str, float], runs: Counter[str]) -> str:
    total = sum(seconds.values())
    lines = [f"seconds  share  runs  pass, for {label!r}"]
    lines += [
        f"{spent:7.3f}  {spent / total:5.0%}  {runs[name]:4}  {name}"
        for name, spent in seconds.items()
    ]
    return "\n".join([*lines, f"{total:7.3f}  {1:5.0%}  {runs.total():4}  all passes"])


def print_ir_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command the flags that print the IR after passes, as the one parameter `print_ir`."""

    @click.option("--print-ir-after-all", is_flag=True, help="Print the IR after each pass.")
    @click.option(
        "--print-ir-after-change", is_flag=True, help="Print it only after passes that change it."
    )
    @wraps(command)
    def with_printing(print_ir_after_all: bool, print_ir_after_change: bool, **others: Any) -> Any:
        return command(**others, print_ir=IrPrinting(print_ir_after_all, print_ir_after_change))

    return with_printing


def watch_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command the flags for pass times and IR dumps, as the one parameter `watch`."""

    @click.option("--time-passes", is_flag=True, help="Print how long each pass took.")
    @print_ir_flags
    @click.option(
        "--dump-ir",
        type=OUTPUT_FOLDER,
        metavar="DIR",
        help="Write the IR after each pass to a numbered file in this folder.",
    )
    @wraps(command)
    def with_watch(
        time_passes: bool, print_ir: IrPrinting, dump_ir: Path | None, **others: Any
    ) -> Any:
        return command(**others, watch=Watch(time_passes, print_ir, dump_ir))

    return with_watch
