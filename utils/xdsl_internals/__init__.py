"""Each use of xDSL's private API, so that an upgrade of xDSL touches this package alone."""

from .block import QuickBlock
from .operation import (
    QuickOperation,
    QuickResult,
    is_used,
    replace_uses,
    set_result_types,
    set_type,
)
from .snapshot import Snapshot, as_restored, copy_of
from .text import defined_values, input_of, name_location, next_character, rewind

__all__ = [
    "QuickBlock",
    "QuickOperation",
    "QuickResult",
    "Snapshot",
    "as_restored",
    "copy_of",
    "defined_values",
    "input_of",
    "is_used",
    "name_location",
    "next_character",
    "replace_uses",
    "rewind",
    "set_result_types",
    "set_type",
]
