"""PopART's devices. Each describes a target to compile for, as there is no hardware."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Self

from ...target import TARGETS, Target
from .counts import MAX_DEVICE_IPUS, checked_count
from .enums import DeviceConnectionType, DeviceSelectionCriterion, DeviceType, SyncPattern
from .errors import popart_exception

_CHIPS = {"ipu1": "mk1", "ipu2": "mk2", "ipu21": "c600"}
_MODEL_TILES = 4
_CPU_BYTES = 2**31 - 2**16
"""A CPU device is one tile with as much memory as an address can reach."""


class DeviceInfo:
    """A simulated device: a number of IPUs of one target."""

    def __init__(self, type: DeviceType, target: Target, version: str, ipus: int = 1) -> None:
        self._type, self._target, self._version, self._ipus = type, target, version, ipus
        self._attached = False

    target = property(lambda self: self._target, doc="The `ipuc.Target` of one of its IPUs.")
    type = property(lambda self: self._type)
    id = property(lambda self: 0)
    version = ipuVersion = property(lambda self: self._version)
    numIpus = property(lambda self: self._ipus)
    tilesPerIPU = tilesPerIpu = property(lambda self: self._target.tiles)
    numWorkerContexts = property(lambda self: self._target.workers)
    driverIds = property(lambda self: [0])
    isAttached = property(lambda self: self._attached)

    @property
    def connectionType(self) -> DeviceConnectionType:
        offline = self._type is DeviceType.OfflineIpu
        return DeviceConnectionType.Never if offline else DeviceConnectionType.Always

    def attach(self) -> bool:
        if self._type is DeviceType.OfflineIpu:
            raise popart_exception("Cannot attach to an offline device")
        self._attached = True
        return True

    def tryAttachUntilTimeout(self) -> bool:
        return self.attach()

    def detach(self) -> None:
        self._attached = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()

    def __repr__(self) -> str:
        return f"Device {self._type.name}: {self._ipus} x {self._version}, {self.tilesPerIPU} tiles"


def _count(options: Mapping[str, object], key: str, default: int) -> int:
    """Returns the device option `key` as a number, or `default` if it is absent or 0."""
    text = str(options.get(key, default))
    if not text.isdecimal():
        raise popart_exception(f"The device option {key} must be a whole number, not {text!r}")
    return int(text) or default


def _device(type: DeviceType, options: Mapping[str, object], tiles: int | None) -> DeviceInfo:
    """Returns the device that `options` describe. `tiles` is the default, or None for all tiles."""
    known = ["numIPUs", "tilesPerIPU", "ipuVersion", "compileIPUCode"]
    if type is DeviceType.OfflineIpu:
        known.append("syncPattern")
    for key in options:
        if key not in known:
            raise popart_exception(f"Invalid device option {key!r}; the options are {known}")
    version = str(options.get("ipuVersion", "ipu2"))
    if version not in _CHIPS:
        raise popart_exception(f"Unknown ipuVersion {version!r}; the versions are {list(_CHIPS)}")
    chip = TARGETS[_CHIPS[version]]
    tiles = _count(options, "tilesPerIPU", tiles or chip.tiles)
    if tiles > chip.tiles:
        raise popart_exception(f"An {version} has {chip.tiles} tiles, not {tiles}")
    ipus = checked_count("numIPUs", _count(options, "numIPUs", 1), MAX_DEVICE_IPUS)
    return DeviceInfo(type, replace(chip, tiles=tiles), version, ipus)


class DeviceManager:
    """The singleton that creates devices."""

    _instance: ClassVar["DeviceManager | None"] = None

    def __new__(cls) -> "DeviceManager":
        if cls._instance is None:
            cls._instance = super().__new__(cls)
        return cls._instance

    def createCpuDevice(self) -> DeviceInfo:
        """Returns a device of one tile with 2 GiB of memory."""
        return DeviceInfo(DeviceType.Cpu, Target(tiles=1, tile_bytes=_CPU_BYTES), "cpu")

    def createIpuModelDevice(self, options: Mapping[str, object], /) -> DeviceInfo:
        """Returns a simulated IPU, with four tiles unless `options` sets `tilesPerIPU`."""
        return _device(DeviceType.IpuModel, options, _MODEL_TILES)

    def createSimDevice(self, options: Mapping[str, object], /) -> DeviceInfo:
        """Returns a simulated IPU, with four tiles unless `options` sets `tilesPerIPU`."""
        return _device(DeviceType.Sim, options, _MODEL_TILES)

    def createOfflineIPUDevice(self, opts: Mapping[str, object]) -> DeviceInfo:
        """Returns a device that sessions can compile for, but cannot run on."""
        return _device(DeviceType.OfflineIpu, opts, None)

    def setOnDemandAttachTimeout(self, attachTimeout: int) -> None:
        """Does nothing: a simulated device is never busy, so attaching never waits."""

    def enumerateDevices(
        self,
        pattern: SyncPattern = SyncPattern.Full,
        numIpus: int = 1,
        deviceType: DeviceType = DeviceType.Ipu,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        tilesPerIPU: int = 0,
    ) -> list[DeviceInfo]:
        """Returns the hardware devices, of which there are none."""
        return []

    def acquireAvailableDevice(
        self,
        numIpus: int = 1,
        tilesPerIpu: int = 0,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        selectionCriterion: DeviceSelectionCriterion = DeviceSelectionCriterion.First,
    ) -> DeviceInfo:
        """Returns a simulated mk2, so that a script that was written for hardware runs."""
        options = {"numIPUs": numIpus, "tilesPerIPU": tilesPerIpu}
        return _device(DeviceType.IpuModel, options, None)

    tryAcquireAvailableDevice = acquireAvailableDevice

    def acquireDeviceById(
        self,
        id: int,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
    ) -> DeviceInfo:
        """Returns a simulated mk2, whatever the id."""
        return self.acquireAvailableDevice()

    tryAcquireDeviceById = acquireDeviceById
