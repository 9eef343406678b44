"""An integer divided by zero is an error, which a layout's padding does not set off."""

import numpy as np
import pytest

import ipuc

from support import check_model, make_model, node


@pytest.mark.parametrize(("op", "attributes"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})])
def test_a_zero_divisor_names_the_node(op, attributes):
    x = np.arange(-5000, 5007, dtype=np.int32)
    y = np.abs(x) % 7 + 1
    nodes = [node("Sub", "y one", "d"), node(op, "x d", "z", name="culprit", **attributes)]
    model = make_model(nodes, {"x": x, "y": y}, one=np.int32(1))
    executable = check_model(model, {"x": x, "y": y + 1})
    for checked in (False, True):
        with pytest.raises(ipuc.Error, match=r"culprit.*divided by zero"):
            executable.run({"x": x, "y": y}, checked=checked)
