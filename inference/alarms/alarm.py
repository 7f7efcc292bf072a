"""The types of alarm, their limits, and the result of triage."""

from dataclasses import asdict, astuple, dataclass, field
from enum import StrEnum
from itertools import zip_longest
from typing import NamedTuple

from msgspec import UNSET, UnsetType

from inference import limits

# A limit outside these ranges, which are our own choice, is refused as a mistake.
_PLAUSIBLE_LIMITS = {"rate_bpm": (15, 300), "beats": (2, 200), "seconds": (1, 60)}


class AlarmType(StrEnum):
    ASYSTOLE = "asystole"
    BRADYCARDIA = "bradycardia"
    TACHYCARDIA = "tachycardia"
    VT = "vt"
    VF = "vf"


class Verdict(StrEnum):
    TRUE = "true"
    FALSE = "false"
    UNCERTAIN = "uncertain"


class ReasonCode(StrEnum):
    """A machine-readable reason for a verdict."""

    MISSED_DEADLINE = "missed-deadline"


@dataclass(frozen=True, slots=True)
class Limits:
    """A monitor's alarm limits: a rate that is held for a run of beats, or a duration."""

    rate_bpm: float | None = None
    beats: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _PLAUSIBLE_LIMITS.items():
            if (value := getattr(self, name)) is not None and not lowest <= value <= highest:
                raise ValueError(
                    f"the limit on {name.removesuffix('_bpm')} must be from {lowest} to {highest}"
                )

    def over(self, others: "Limits") -> "Limits":
        """Return these limits, with any that are missing taken from `others`."""
        return Limits(*(a or b for a, b in zip(astuple(self), astuple(others), strict=True)))

    def lacks(self, kind: AlarmType) -> list[str]:
        """Name the limits that this type of alarm needs and that are missing here."""
        wanted = asdict(CHALLENGE_LIMITS[kind])
        return [
            name.removesuffix("_bpm")
            for name, value in asdict(self).items()
            if wanted[name] and not value
        ]

    def of(self, kind: AlarmType) -> "Limits":
        """Return only the limits that an alarm of this type has."""
        pairs = zip(astuple(self), astuple(CHALLENGE_LIMITS[kind]), strict=True)
        return Limits(*(value if wanted else None for value, wanted in pairs))

    @property
    def event_s(self) -> float:
        """The duration of an event that just meets the limits."""
        if self.rate_bpm and self.beats:
            return 60 * (self.beats - 1) / self.rate_bpm
        return self.seconds or 0.0


# The definitions of the 2015 PhysioNet/CinC Challenge (Clifford et al., 2015).
CHALLENGE_LIMITS = {
    AlarmType.ASYSTOLE: Limits(seconds=float(limits.ASYSTOLE_S)),
    AlarmType.BRADYCARDIA: Limits(
        float(limits.EXTREME_BRADYCARDIA_BPM), limits.EXTREME_BRADYCARDIA_BEATS
    ),
    AlarmType.TACHYCARDIA: Limits(
        float(limits.EXTREME_TACHYCARDIA_BPM), limits.EXTREME_TACHYCARDIA_BEATS
    ),
    AlarmType.VT: Limits(float(limits.VT_BPM), limits.VT_BEATS),
    AlarmType.VF: Limits(seconds=float(limits.VF_S)),
}

ALARMS = {
    **{kind.value: (kind,) for kind in AlarmType},
    "vf-vt": (AlarmType.VF, AlarmType.VT),
    "plain-bradycardia": (AlarmType.BRADYCARDIA,),
    "plain-tachycardia": (AlarmType.TACHYCARDIA,),
    "non-sustained-vt": (AlarmType.VT,),
}
"""The alarms that can be judged, each with the types of event that would make it true."""
MILD_ALARMS = ("plain-bradycardia", "plain-tachycardia", "non-sustained-vt")
"""Alarms that need the monitor's own limits, since the challenge's would refute true ones."""


ALL_LEADS = "ECG"


@dataclass(frozen=True, slots=True)
class Stretch:
    """The part of the signal that a reason rests on. Its times count from the alarm, so are ≤ 0.

    `channel` is the name of a lead or a pulse wave, or `ALL_LEADS` for the ECG as a whole.
    """

    start_s: float
    end_s: float
    channel: str = ALL_LEADS

    def __post_init__(self) -> None:
        for name in "start_s", "end_s":
            object.__setattr__(self, name, min(0.0, round(float(getattr(self, name)), 2)))


class Reason(NamedTuple):
    text: str
    stretch: Stretch | None = None


@dataclass(frozen=True, slots=True)
class Triage:
    """A verdict and its reasons. `features` and `thresholds` are kept for replaying it.

    `stretches` has an entry for each reason, which is None if that rests on no part of the signal.
    `noisy_leads` names the ECG leads with artefact or no signal in the stretch under review. Both
    are empty in the results of 0.2.0. An unset `reason_code` is left out of the stored JSON, and so
    of the row's audit hash.
    """

    verdict: Verdict
    reasons: tuple[str, ...]
    true_probability: float | None = None
    features: dict[str, float] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)
    reason_code: ReasonCode | UnsetType = UNSET
    stretches: tuple[Stretch | None, ...] = ()
    noisy_leads: tuple[str, ...] = ()

    @classmethod
    def of(cls, verdict: Verdict, *reasons: Reason, probability: float | None = None) -> "Triage":
        texts, stretches = zip(*reasons, strict=True)
        return cls(verdict, texts, probability, stretches=stretches)

    @property
    def located_reasons(self) -> list[Reason]:
        return [Reason(*pair) for pair in zip_longest(self.reasons, self.stretches)]
