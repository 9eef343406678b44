"""The rings on which replicas reduce and gather, chosen as the last open PopLibs chooses them."""

from typing import NamedTuple

_SMALL_BYTES = ((8, 40e6), (4, 5e6), (0, 1.25e6))
"""For more than so many replicas, the data below which latency counts most in a reduction."""
_MANY_REPLICAS = 16


class Ring(NamedTuple):
    """The course of one reduce-scatter or all-gather."""

    steps: int
    step_bytes: float
    """What a link carries in one step, in each direction that is used."""


def ring(replicas: int, fragment_bytes: int, ipus: int, reduces: bool) -> Ring:
    """Returns the ring for a fragment from each replica, where a replica has so many `ipus`.

    The links of larger replicas are not taken to form a torus, so those go one way round.
    """
    if replicas <= 2 or ipus > 1:
        return Ring(replicas - 1, fragment_bytes)
    small = next(size for least, size in _SMALL_BYTES if replicas > least) / (1 if reduces else 2)
    if replicas * fragment_bytes < small or replicas > _MANY_REPLICAS:
        return Ring(replicas // 2, fragment_bytes)  # both ways, to meet in the middle
    return Ring(replicas - 1, fragment_bytes / 2)  # two opposed rings, with half the data each
