"""Tells the name of a model on the hub from a path, so that no mistyped path is downloaded."""

import os
import re

_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*", re.ASCII)
_FILE_SUFFIX = re.compile(r"\.[A-Za-z][A-Za-z0-9]*$")


def is_hub_name(source: object) -> bool:
    """Returns whether `source` is text that can only be meant as OWNER/NAME on the hub.

    "Qwen/Qwen2.5-0.5B" is. "models/gpt2.onx" is not, for its suffix, and nor is "models/gpt2" if
    there is a folder "models".
    """
    match = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    return bool(match and not _FILE_SUFFIX.search(match[0]) and not os.path.lexists(match[1]))
