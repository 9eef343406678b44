"""Many small tensors fit, though the tiles where the first one lies could not hold them all."""

import ipuc

from support import check_model, make_model, node, normal

TARGET = ipuc.Target(tiles=32, tile_bytes=6_000, reserved_bytes=0)
COUNT = 100


def test_a_chain_with_many_small_weights():
    weights = {f"w{n}": normal(64) for n in range(COUNT)}
    nodes = [
        each
        for n in range(COUNT)
        for each in (node("Add", f"h{n} w{n}", f"a{n}"), node("Tanh", f"a{n}", f"h{n + 1}"))
    ]
    inputs = {"h0": normal(64)}
    check_model(make_model(nodes, inputs, weights=weights), inputs, target=TARGET)


def test_many_small_results_of_one_tensor():
    weights = {f"w{n}": normal() for n in range(COUNT)}
    nodes = [node("Add", f"x w{n}", f"a{n}") for n in range(COUNT)]
    nodes.append(node("Concat", [f"a{n}" for n in range(COUNT)], "y", axis=0))
    inputs = {"x": normal(64)}
    check_model(make_model(nodes, inputs, weights=weights), inputs, target=TARGET)
