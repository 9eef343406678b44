"""What the compiler knows of a chip. docs/cost-model.md gives the source of each figure."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from ..errors import InvalidInputError

_MAX_TILES = 1 << 16
MAX_REPLICAS = 1024


def _figure(default: int, meaning: str, minimum: int = 1) -> Any:
    """Returns the dataclass field for an integer figure, with its description and its minimum."""
    return field(default=default, metadata={"meaning": meaning, "minimum": minimum})


@dataclass(frozen=True)
class Target:
    """The figures of one IPU. They default to the mk2's, so `Target(tiles=64)` is a small mk2."""

    name: str = "mk2"
    tiles: int = _figure(1472, "tiles on one IPU")
    tile_bytes: int = _figure(638_976, "memory of one tile")
    reserved_bytes: int = _figure(16_384, "allowance on each tile for code and stacks", 0)
    clock_hz: int = _figure(1_330_000_000, "tile clock")
    workers: int = _figure(6, "worker threads that take turns on a tile")
    vector_bytes: int = _figure(8, "width of the data path")
    conv_units: int = _figure(16, "units of the matrix engine, 8 or 16")
    exchange_bytes_per_cycle: int = _figure(4, "what one tile can send, or receive")
    message_cycles: int = _figure(1, "overhead of each contiguous run that is exchanged", 0)
    sync_cycles: int = _figure(264, "a sync, and the latency of the exchange after it", 0)
    launch_cycles: int = _figure(38, "starting one compute set", 0)
    link_bytes_per_cycle: int = _figure(24, "what the link between two IPUs carries")
    link_cycles: int = _figure(840, "the latency of a copy between two IPUs", 0)
    product_cycles: int = _figure(1000, "the fixed cost of a product, beyond its vertices", 0)
    float8_units: int = _figure(0, "units of the matrix engine that take float8", 0)
    host_bytes_per_second: int = _figure(5_500_000_000, "what the link to the host carries")
    remote_bytes_per_second: int = _figure(5_500_000_000, "what remote memory delivers")
    host_latency_ns: int = _figure(8810, "the latency of a copy to the host or remote memory", 0)

    def __post_init__(self) -> None:
        if type(self.name) is not str:
            raise InvalidInputError(f"a target's name must be a string, not {self.name!r}")
        for figure in fields(self)[1:]:
            value, minimum = getattr(self, figure.name), figure.metadata["minimum"]
            if type(value) is not int or value < minimum:
                self._reject(f"{figure.name} must be an integer >= {minimum}, not {value!r}")
        if self.tiles > _MAX_TILES:
            self._reject(f"tiles must be at most {_MAX_TILES}, not {self.tiles}")
        if self.conv_units not in (8, 16):
            self._reject(f"conv_units must be 8 or 16, not {self.conv_units}")
        if self.float8_units not in (0, 8, 16):
            self._reject(f"float8_units must be 0, 8 or 16, not {self.float8_units}")
        if self.reserved_bytes >= self.tile_bytes:
            self._reject("reserved_bytes must be less than tile_bytes")

    def _reject(self, reason: str) -> None:
        raise InvalidInputError(f"target {self.name!r}: {reason}")

    @property
    def data_bytes(self) -> int:
        """The bytes of a tile that are left for variables."""
        return self.tile_bytes - self.reserved_bytes


_MK2 = Target()
TARGETS = {
    "mk1": replace(
        _MK2, name="mk1", tiles=1216, tile_bytes=262_144, clock_hz=1_600_000_000, conv_units=8
    ),
    "mk2": _MK2,
    "bow": replace(_MK2, name="bow", clock_hz=1_850_000_000),
    "c600": replace(_MK2, name="c600", clock_hz=1_500_000_000, float8_units=16),
}
