"""ONNX's own backend suite, fast and checked."""

import pytest

import ipuc

from support.backend_suite import EXPECTED_FAILURES, OtherDraw, cases, expected_failures, run_case

LISTED = expected_failures()
# A wrong number or a crash fails even if it is listed, and so does a listed case that passes.
FAILS = pytest.mark.xfail(
    raises=(ipuc.Error, OtherDraw), strict=True, reason=f"listed in {EXPECTED_FAILURES.name}"
)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[FAILS] if name in LISTED else []) for name in cases()]
)
def test_case(name):
    run_case(cases()[name])


def test_every_expected_failure_is_a_case():
    assert not LISTED - cases().keys()
