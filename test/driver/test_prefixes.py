"""Retries and series of compilations skip the passes that their options leave alone."""

from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest

import ipuc
from ipuc.driver.compiler import compile, report_module
from ipuc.driver.options.declarations import Options
from ipuc.driver.prefixes import Prefixes
from ipuc.driver.source import Loader

from support import DEMO, make_model, node


def counting(runs):
    return lambda configured, _: nullcontext(runs.update([configured.name]))


def test_a_retry_plans_neither_the_cut_nor_the_pipeline_again():
    given, runs = {"dims": {"batch": 4}, "ipus": 2, "micro_batches": 4}, Counter()
    with pytest.raises(ipuc.OutOfMemoryError):
        compile(DEMO, counting(runs), target=ipuc.Target(tiles=8, tile_bytes=66_000), **given)
    assert runs["ipu-to-vertex"] == 3
    assert runs["ipu-shard"] == runs["ipu-pipeline"] == runs["onnx-to-ipu"] == 1


def test_a_series_reuses_only_what_its_options_leave_alone():
    codes = np.arange(64 * 512).reshape(64, 512).astype(np.int8)
    nodes = [node("DequantizeLinear", "codes scale", "w"), node("Conv", "x k", "y")]
    nodes.insert(1, node("Reshape", "w shape", "k"))
    weights = {"codes": codes, "scale": np.float32(0.1), "shape": np.array([64, 512, 1])}
    model = make_model(nodes, {"x": (1, 512, 2)}, **weights)
    loader, series, runs = Loader(model, Options()), Prefixes(), Counter()
    for given in {}, {"memory_share": 0.59}, {"memory_share": 0.05}, {"precision": "float16"}, {}:
        options = Options(tiles=4, **given)
        report = report_module(loader(options), options, counting(runs), series)
        assert report == ipuc.compile(model, tiles=4, **given).report()
    assert (runs["onnx-to-ipu"], runs["ipu-shard"], runs["ipu-to-vertex"]) == (2, 3, 5)
