import pytest

import ipuc
from ipuc.utils.patterns import matching, select

NAMES = ["q.lora_a", "q.weight", "w[0]", "w0", "what?", "two\nlines"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.lora_*", ["q.lora_a"]),
        ("q", []),
        ("w[0]", ["w[0]"]),
        ("w[0]*", ["w[0]"]),
        ("*?", ["what?"]),
        ("*", NAMES),
    ],
)
def test_only_a_star_is_special(pattern, expected):
    assert matching(pattern, NAMES) == expected


def test_a_pattern_that_matches_nothing_is_an_error():
    with pytest.raises(ipuc.InvalidInputError, match=r"no weight 'q.wieght'.*'q.weight'"):
        select(["q.*", "q.wieght"], NAMES, "frozen", "weight")
