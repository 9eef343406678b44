"""Finds a target by its name, and reads and writes targets as TOML files."""

import json
import os
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import cast

from ...errors import InvalidInputError
from ...target import TARGETS, Target
from ...utils.text_files import read_text


def find_target(wanted: object) -> Target:
    """The target that a name, the path of a TOML file or a `Target` stands for."""
    if isinstance(wanted, Target):
        return wanted
    if isinstance(wanted, str) and wanted in TARGETS:
        return TARGETS[wanted]
    if isinstance(wanted, str | os.PathLike) and os.path.exists(path := cast(str, wanted)):
        return _read(Path(path))
    raise InvalidInputError(
        f"the target {wanted!r} is neither one of {', '.join(TARGETS)} nor a TOML file that exists"
    )


def _read(path: Path) -> Target:
    text = read_text(path)
    try:
        figures = tomllib.loads(text)
    except ValueError as error:
        raise InvalidInputError(f"{path} is not a TOML file: {error}") from None
    except RecursionError:
        raise InvalidInputError(f"{path} is nested too deeply for a target") from None
    if not figures:
        raise InvalidInputError(f"{path} is empty: start from what `ipuc target mk2` prints")
    known = [figure.name for figure in fields(Target)]
    if unknown := figures.keys() - known:
        raise InvalidInputError(
            f"{path}: a target has no field {min(unknown)!r}; the fields are {', '.join(known)}"
        )
    figures.setdefault("name", path.stem)
    return Target(**figures)


def format_target(target: Target) -> str:
    """The target as a TOML file, with the meaning of each field in a comment."""
    lines = [
        "# Edit this file and pass it to --target. A field that is left out is the mk2's.",
        f"name = {json.dumps(target.name, ensure_ascii=False)}",
    ]
    for figure in fields(Target):
        if meaning := figure.metadata.get("meaning"):
            setting = f"{figure.name} = {getattr(target, figure.name):_}"
            lines.append(f"{setting:<40} # {meaning}; at most {figure.metadata['bounds'][1]:_}")
    return "\n".join(lines) + "\n"
