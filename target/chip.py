"""What the compiler knows of a chip. docs/design/cost-model.md gives the source of each figure."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from ..errors import InvalidInputError

MAX_TILES = 1 << 16
MAX_REPLICAS = 1024
_MAX_CYCLES, _MAX_WIDTH, _MAX_RATE = 10**9, 1 << 20, 10**15


def _figure(default: int, meaning: str, most: int, least: int = 1) -> Any:
    """Returns the dataclass field for an integer figure, with its description and its bounds."""
    return field(default=default, metadata={"meaning": meaning, "bounds": (least, most)})


def _cycles(default: int, meaning: str) -> Any:
    return _figure(default, meaning, _MAX_CYCLES, least=0)


@dataclass(frozen=True)
class Target:
    """The figures of one IPU. They default to the mk2's, so `Target(tiles=64)` is a small mk2."""

    name: str = "mk2"
    tiles: int = _figure(1472, "tiles on one IPU", MAX_TILES)
    tile_bytes: int = _figure(638_976, "memory of one tile", 1 << 44)
    reserved_bytes: int = _figure(16_384, "allowance on each tile for code and stacks", 1 << 44, 0)
    clock_hz: int = _figure(1_330_000_000, "tile clock", _MAX_RATE)
    workers: int = _figure(6, "worker threads that take turns on a tile", 4096)
    vector_bytes: int = _figure(8, "width of the data path", 4096)
    conv_units: int = _figure(16, "units of the matrix engine, 8 or 16", 16, least=0)
    exchange_bytes_per_cycle: int = _figure(4, "what one tile can send, or receive", _MAX_WIDTH)
    message_cycles: int = _cycles(1, "overhead of each contiguous run that is exchanged")
    sync_cycles: int = _cycles(264, "a sync, and the latency of the exchange after it")
    launch_cycles: int = _cycles(38, "starting one compute set")
    link_bytes_per_cycle: int = _figure(24, "what the link between two IPUs carries", _MAX_WIDTH)
    link_cycles: int = _cycles(840, "the latency of a copy between two IPUs")
    product_cycles: int = _cycles(
        1000, "what a product's two steps take to start on 1,472 tiles; all steps pay in proportion"
    )
    float8_units: int = _figure(0, "units of the matrix engine that take float8", 16, least=0)
    host_bytes_per_second: int = _figure(
        5_500_000_000, "what the link to the host carries", _MAX_RATE
    )
    remote_bytes_per_second: int = _figure(5_500_000_000, "what remote memory delivers", _MAX_RATE)
    host_latency_ns: int = _figure(
        8810, "the latency of a copy to the host or remote memory", 10**12, least=0
    )
    machine_ipus: int = _figure(4, "IPUs that share a host link and remote memory", MAX_TILES)
    machine_host_bytes_per_second: int = _figure(
        12_500_000_000, "what the host link carries for all of those", _MAX_RATE
    )
    machine_remote_bytes_per_second: int = _figure(
        38_400_000_000, "what remote memory delivers to all of those", _MAX_RATE
    )

    def __post_init__(self) -> None:
        for figure in fields(self):
            if getattr(self, figure.name) is None:
                object.__setattr__(self, figure.name, figure.default)
        if type(self.name) is not str:
            raise InvalidInputError(f"a target's name must be a string, not {self.name!r}")
        for figure in fields(self)[1:]:
            value, (least, most) = getattr(self, figure.name), figure.metadata["bounds"]
            if type(value) is not int or value < least:
                self._reject(f"{figure.name} must be an integer >= {least}, not {value!r}")
            if value > most:
                self._reject(f"{figure.name} must be at most {most:,}")
        if self.conv_units not in (8, 16):
            self._reject(f"conv_units must be 8 or 16, not {self.conv_units}")
        if self.float8_units not in (0, 8, 16):
            self._reject(f"float8_units must be 0, 8 or 16, not {self.float8_units}")
        if self.reserved_bytes >= self.tile_bytes:
            self._reject("reserved_bytes must be less than tile_bytes")

    def __hash__(self) -> int:
        return hash((self.name, self.tiles))  # It is in the key of each planner's cache.

    def _reject(self, reason: str) -> None:
        raise InvalidInputError(f"target {self.name!r}: {reason}")

    @property
    def data_bytes(self) -> int:
        """The bytes of a tile that are left for variables."""
        return self.tile_bytes - self.reserved_bytes


_MK2 = Target()
TARGETS = {
    "mk1": replace(
        _MK2,
        name="mk1",
        tiles=1216,
        tile_bytes=262_144,
        clock_hz=1_600_000_000,
        conv_units=8,
        machine_host_bytes_per_second=13_800_000_000,
    ),
    "mk2": _MK2,
    "bow": replace(_MK2, name="bow", clock_hz=1_850_000_000),
    "c600": replace(_MK2, name="c600", clock_hz=1_500_000_000, float8_units=16, machine_ipus=1),
}
