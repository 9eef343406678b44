"""ONNX's backend test cases, and how one is run and judged."""

import re
import warnings
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests

import ipuc
from ipuc import backend

EXPECTED_FAILURES = Path(__file__).with_name("backend_expected_failures.txt")
# No other generator can give the values that these cases expect.
DRAWN = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")


class OtherDraw(Exception):
    """The outputs have the expected types, and other random values."""

    def __init__(self, on_host):
        super().__init__("its expected values come from one random generator")
        self.on_host = on_host


@cache
def cases():
    """By name, without the kind "real" and its folder "light".

    Those are ImageNet models with uniform weights. They expect a flat softmax of logits as large
    as 1e19, which one rounding step between two columns of a product upsets.
    """
    kinds = {"node", *(path.name for path in Path(DATA_DIR).iterdir())} - {"real", "light"}
    with warnings.catch_warnings(action="ignore"):
        found = {case.name: case for kind in kinds for case in load_model_tests(kind=kind)}
    return dict(sorted(found.items()))


def expected_failures():
    lines = EXPECTED_FAILURES.read_text().splitlines()
    return {name for line in lines if (name := line.partition("#")[0].strip())}


def model_of(case):
    return case.model or onnx.load(Path(case.model_dir, "model.onnx"))


def run_case(case):
    """Runs a case fast and checked, and returns the types of the ops that ran on the host."""
    model, on_host = model_of(case), set()
    with warnings.catch_warnings(action="ignore", category=ipuc.CompileWarning):
        prepared = backend.prepare(model, "IPU")
        for data_set in case.data_sets or _stored_data_sets(case, model.graph):
            inputs, expected = map(_plain, data_set)
            runs = [prepared.run(inputs, checked=checked) for checked in (False, True)]
            on_host |= {op["op"] for op in prepared.executable(inputs).report()["host_ops"]}
            for outputs in runs:
                _assert_same(list(outputs), expected, case)
                if DRAWN.fullmatch(case.name) and not all(map(np.array_equal, outputs, expected)):
                    raise OtherDraw(on_host)
    return on_host


def _stored_data_sets(case, graph):
    def read(folder, role, infos):
        for index in range(len(list(folder.glob(f"{role}_*.pb")))):
            data = (folder / f"{role}_{index}.pb").read_bytes()
            if infos[index].type.HasField("sequence_type"):
                yield numpy_helper.to_list(onnx.SequenceProto.FromString(data))
            else:
                yield onnx.TensorProto.FromString(data)

    folders = sorted(Path(case.model_dir).glob("test_data_set_*"))
    assert folders, f"{case.name} has no data"
    for folder in folders:
        yield list(read(folder, "input", graph.input)), list(read(folder, "output", graph.output))


def _plain(value):
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _assert_same(actual, expected, case):
    if expected is None:
        assert actual is None
        return
    if isinstance(expected, list):
        assert isinstance(actual, list)
        for ours, theirs in zip(actual, expected, strict=True):
            _assert_same(ours, theirs, case)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if expected.dtype.kind in "OSU":
        np.testing.assert_array_equal(actual.astype(str), expected.astype(str))
        return
    assert actual.dtype == expected.dtype, f"the type is {actual.dtype}, not {expected.dtype}"
    if DRAWN.fullmatch(case.name):
        return
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    wide = expected.astype(np.float64)
    rtol, atol = _tolerances(expected.dtype, wide, case)
    np.testing.assert_allclose(actual.astype(np.float64), wide, rtol, atol)


def _tolerances(dtype, expected, case):
    """The case's own, but no finer than the rounding of a sum that is taken in another order."""
    if dtype.itemsize == 2:
        steps = (4 if dtype == np.float16 else 2) * float(ml_dtypes.finfo(dtype).eps)
        return max(case.rtol, steps), max(case.atol, steps / 8)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return case.rtol, max(case.atol, 1e-6 * min(scale, 1e3))
