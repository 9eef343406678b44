"""Custom vertices with names of their own, and functions that map them over tiles."""

from itertools import count

from ipuc import tile

NUMBERS = count()


def vertex(body, cycles=0, **options):
    options = {"inputs": ["x"], "outputs": {"y": 0}, "perf_estimate": cycles, **options}
    return tile.create_ipu_tile_primitive(f"mine{next(NUMBERS)}", "Mine<{x}>", body=body, **options)


def mapped(primitive, tiles=(0, 3, 3), **attributes):
    return lambda x: tile.tile_map(primitive, tile.tile_put_sharded(x, tiles), **attributes)
