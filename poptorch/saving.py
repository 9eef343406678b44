"""Stores beside a program what a call of it needs, in JSON, and only on request a pickle."""

# pyright: basic, reportMissingImports=false

import inspect
import io
import json
import sys
from collections import namedtuple
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from ..driver.executable.executable import Executable
from ..driver.executable.loading import load
from ..driver.files.ipux.program import blamed_on_file, read_attachments
from ..evaluator.pytorch import to_tensor
from ..torch_io.capture.marks import on_arrays
from ..utils.files import as_path
from ..utils.structures import attributes_of
from .arguments import Slot
from .errors import Error
from .ops import CPU
from .options import Options
from .program import Description, Program
from .settings import Settings, from_data, to_data
from .weights import Weights

_DESCRIPTION, _PICKLE = "poptorch.json", "poptorch.pickle"
_COMPILED_IN = (
    *("device_iterations", "replication_factor", "input_group_size", "input_group_type"),
    *("synthetic_data", "anchored_tensors", "Training.gradient_accumulation"),
    *("Training.accumulation_and_replication_reduction_type", "Training.automatic_loss_scaling"),
    *("Precision.partials_type", "Precision.stochastic_rounding", "Distributed.numProcesses"),
)
"""The options that decide a program's results, and that a loaded one must therefore keep."""
_RESTORED = (
    *_COMPILED_IN,
    *("output_mode", "output_return_period", "updatable_named_buffers", "log_cycle_count"),
    *("Precision.floating_point_exceptions", "connection_type", "ipu_version", "random_seed"),
)


def file_for(filename: Any) -> Path:
    path = as_path(filename)
    return path / "model.poptorch" if path.is_dir() else path


def _encoded(value: Any) -> Any:
    """Returns what `forward` has returned, with its slots, for JSON."""
    if isinstance(value, Slot):
        return {"slot": str(value)}
    if isinstance(value, bool | int | float | str | None):
        return value
    kind = {"class": [type(value).__module__, type(value).__qualname__]}
    if isinstance(value, Mapping):
        return kind | {"pairs": [[_encoded(key), _encoded(x)] for key, x in value.items()]}
    if isinstance(value, list | tuple):
        return kind | {"items": [*map(_encoded, value)], "fields": getattr(value, "_fields", None)}
    if (attributes := attributes_of(value)) is None:
        raise Error(f"the model returns a {type(value).__name__}, which a file cannot hold")
    return {"attributes": {name: _encoded(x) for name, x in attributes.items()}}


def _decoded(record: Any) -> Any:
    """Returns what `_encoded` was given. A container keeps its class if that is imported."""
    if not isinstance(record, dict):
        return record
    if "slot" in record:
        return Slot(record["slot"])
    if "attributes" in record:
        return SimpleNamespace(**{name: _decoded(x) for name, x in record["attributes"].items()})
    module, name = record["class"]
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None

    def own_or(base: type) -> Any:
        return kind if isinstance(kind, type) and issubclass(kind, base) else base

    if "pairs" in record:
        return own_or(dict)({_decoded(key): _decoded(x) for key, x in record["pairs"]})
    items = list(map(_decoded, record["items"]))
    if fields := record["fields"]:
        is_known = getattr(own_or(tuple), "_fields", None) == tuple(fields)
        return (own_or(tuple) if is_known else namedtuple("Output", fields))(*items)
    return items if own_or(list) is kind else own_or(tuple)(items)


class _Default(str):
    """Stands for a default of `forward`, of which a call needs only the `repr`."""

    __repr__ = str.__str__


def save(
    path: Path,
    program: Program,
    module: torch.nn.Module,
    signature: inspect.Signature,
    options: Options,
    exported: Any,
    keeps_seed: bool,
) -> None:
    """Writes an .ipux file, which also holds a pickle of `exported`, unless that is None."""
    description, formals = program.description, signature.parameters.values()
    record = {
        "program": vars(replace(description, returned=_encoded(description.returned))),
        "signature": [
            [x.name, x.kind.name, None if x.default is x.empty else repr(x.default)]
            for x in formals
        ],
        "options": {name: to_data(attrgetter(name)(options)) for name in _RESTORED},
        "learning": {name: x.requires_grad for name, x in module.named_parameters()},
        "trains": program.optimizer is not None,
        "keeps_seed": keeps_seed,
    }
    attachments = {_DESCRIPTION: json.dumps(record).encode()}
    if exported is not None:
        try:
            torch.save(exported, pickled := io.BytesIO())
        except Exception as error:  # It is the user's code.
            raise Error(f"cannot pickle the model, so pass export_model=False: {error}") from error
        attachments[_PICKLE] = pickled.getvalue()
    path.parent.mkdir(parents=True, exist_ok=True)
    program.executable.save(path, attachments)


class SavedModel:
    """A file that `save` has written. Opening it runs no code from it."""

    def __init__(self, path: Path) -> None:
        self._path, self._attachments = path, read_attachments(path)
        if _DESCRIPTION not in self._attachments:
            raise Error(f"{path} was not saved by ipuc.poptorch: open it with ipuc.load")
        with blamed_on_file(path):
            self._record = record = json.loads(self._attachments[_DESCRIPTION])
            plain = Description(**record["program"])
            self.description = replace(plain, returned=_decoded(plain.returned))
            self.trains, self.keeps_seed = bool(record["trains"]), bool(record["keeps_seed"])
            self._options = {name: record["options"][name] for name in _RESTORED}
            self._learning = dict(record["learning"])
            self.signature = inspect.Signature([_formal(*each) for each in record["signature"]])

    def require_exported(self) -> None:
        if _PICKLE not in self._attachments:
            raise Error(f"{self._path} was saved without export_model: use loadExecutable")

    def unpickled(self) -> Any:
        return torch.load(io.BytesIO(self._attachments[_PICKLE]), weights_only=False)

    def options(self) -> Options:
        """Returns those of the saved options that still matter once a program is compiled."""
        groups: dict[str, Settings] = dict(Options()._groups())
        for name, data in self._options.items():
            prefix, dot, own = name.rpartition(".")
            groups[prefix + dot]._set(**{own: from_data(data)})
        return groups[""]  # type: ignore[return-value]

    def require_suits(self, options: Options, trains: bool) -> None:
        if trains != self.trains:
            raise Error(
                f"{self._path} holds a model for {'training' if self.trains else 'inference'}"
            )
        for name in _COMPILED_IN:
            if (own := to_data(attrgetter(name)(options))) != (saved := self._options[name]):
                raise Error(f"{self._path} was compiled with {name} = {saved}, not {own}")

    def executable(self, module: torch.nn.Module | None) -> Executable:
        """Loads the program, whose `CPU` ops are attributes of `module` or its submodules."""
        modules = module.modules() if isinstance(module, torch.nn.Module) else ()
        ops = (x for inner in modules for x in vars(inner).values() if isinstance(x, CPU))
        return load(self._path, callbacks={op.ID: on_arrays(op.layer) for op in ops})

    def stand_in(self, executable: Executable) -> torch.nn.Module:
        """Returns a module that holds the program's weights under their names, and cannot run."""
        root = torch.nn.Module()
        values = Weights(root, executable, (), self.description.groups).with_groups(
            executable.weights()
        )
        for name in self.description.parameters:
            *path, last = name.split(".")
            owner = root
            for step in path:
                if step not in dict(owner.named_children()):
                    owner.add_module(step, torch.nn.Module())
                owner = owner.get_submodule(step)
            tensor = to_tensor(values[name])
            if name in self._learning:
                owner.register_parameter(last, torch.nn.Parameter(tensor, self._learning[name]))
            else:
                owner.register_buffer(last, tensor)
        return root


def _formal(name: str, kind: str, default: str | None) -> inspect.Parameter:
    formal = inspect.Parameter(name, type(inspect.Parameter.VAR_KEYWORD)[kind])
    return formal if default is None else formal.replace(default=_Default(default))
