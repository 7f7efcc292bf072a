"""`Recording` and `Channel`, the form in which every task receives a waveform, and their units."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

MIN_SAMPLING_RATE_HZ = 50.0
MAX_SAMPLING_RATE_HZ = 16_000.0
MIN_PULSE_RATE_HZ = 20.0

# The names of the pulse waves.
PLETH = "pleth"
ARTERIAL = "arterial pressure"

_MILLIVOLTS_PER_UNIT = {
    "v": 1e3, "volt": 1e3, "volts": 1e3,
    "mv": 1.0, "mvolt": 1.0, "millivolt": 1.0, "millivolts": 1.0,
    "uv": 1e-3, "uvolt": 1e-3, "mcv": 1e-3, "microvolt": 1e-3, "microvolts": 1e-3,
    "microv": 1e-3, "microvol": 1e-3, "millivol": 1.0,  # An EDF field has eight characters.
    "nv": 1e-6,
}  # fmt: skip
# Micro is the only prefix outside ASCII, so a garbled prefix is a wrongly decoded µ.
_MICRO = re.compile(r"^([^ -~]+|\?+)(?=v)")


class RecordingError(ValueError):
    """A file or message does not hold a well-formed ECG. The text names the cause."""


def millivolts_per(unit: str) -> float | None:
    """Return the size of a voltage unit in mV, or None for any other unit."""
    return _MILLIVOLTS_PER_UNIT.get(_MICRO.sub("u", unit.strip().strip("[]()").casefold()))


def is_mmhg(unit: str) -> bool:
    """Whether a unit is millimetres of mercury, in any common spelling."""
    return unit.strip().casefold() in ("mmhg", "mm[hg]", "mm hg")


@dataclass(frozen=True, eq=False)
class Channel:
    """One ECG lead, or one pulse wave.

    `name` is the standard name ("II", "aVR", "V1") where the lead is known. Missing samples are
    NaN. Samples are in mV (a pressure in mmHg) when `calibrated`, and in an unknown unit otherwise.
    """

    name: str
    samples: NDArray[np.float32]
    sampling_rate_hz: float
    calibrated: bool = True

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.sampling_rate_hz


@dataclass(frozen=True, eq=False)
class Recording:
    """ECG leads and any pulse waves, which start at the same moment, each at its own rate."""

    channels: tuple[Channel, ...]
    pulses: tuple[Channel, ...] = ()

    @classmethod
    def of(cls, channels: Iterable[Channel]) -> "Recording":
        """Sort channels into leads and pulse waves, by their names."""
        all_channels = tuple(channels)
        pulses = tuple(channel for channel in all_channels if channel.name in (PLETH, ARTERIAL))
        return cls(tuple(channel for channel in all_channels if channel not in pulses), pulses)

    @cached_property
    def duration_s(self) -> float:
        return max((channel.duration_s for channel in (*self.channels, *self.pulses)), default=0.0)

    def section(self, start_s: float, end_s: float) -> "Recording":
        """Return the part between two times, without copying samples."""

        def cut(channel: Channel) -> Channel:
            rate_hz = channel.sampling_rate_hz
            part = channel.samples[round(start_s * rate_hz) : round(end_s * rate_hz)]
            return Channel(channel.name, part, rate_hz, channel.calibrated)

        return Recording(tuple(map(cut, self.channels)), tuple(map(cut, self.pulses)))


class RecordingSource(Protocol):
    """A recording that is read a section at a time: one in memory, or a file of any length."""

    @property
    def duration_s(self) -> float: ...

    def section(self, start_s: float, end_s: float) -> Recording: ...
