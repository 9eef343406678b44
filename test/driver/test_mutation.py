"""A damaged file is either accepted or refused with an `ipuc.Error`. Any other exception fails."""

from random import Random

import pytest

from support.mutation import is_accepted, mutant

MUTANTS = 90


@pytest.mark.filterwarnings("ignore::ipuc.CompileWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["bytes", "fields", "onnx", "ipu", "vertex", "ipux"])
def test_mutants_meet_only_our_errors(kind, tmp_path):
    accepted = [is_accepted(mutant(kind, Random(seed), tmp_path)) for seed in range(MUTANTS)]
    assert not all(accepted)
    # Some must get past the parser, or the later stages are not tested.
    assert any(accepted)
