"""Forwards `load`, which lives in `driver/loading.py`."""

from ..loading import load as load
