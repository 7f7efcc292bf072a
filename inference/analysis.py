"""The library's two analyses: `analyze` interprets an ECG, and `triage` judges an alarm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec
from numpy.typing import ArrayLike

from inference.alarms import triage as alarm_step
from inference.alarms.alarm import Limits, Triage
from inference.alarms.evidence import history_until
from inference.alarms.triage import uncertain
from inference.detectors import with_statements
from inference.inputs import as_recording
from inference.interpretation import (
    Beat,
    Interpretation,
    Rhythm,
    RhythmAnalysis,
    Sex,
    TwelveLeadReading,
    WithholdReason,
)
from inference.intervals.analysis import NamedBeat, with_intervals
from inference.intraventricular import reconcile
from inference.limits import ADULT_YEARS
from inference.models import ModelSet, shipped
from inference.rhythm import analysis as rhythm_step
from inference.signal.files import HeaderFacts
from inference.signal.recording import RecordingError, RecordingSource
from inference.twelve_lead.analysis import find_segment, read_twelve_lead
from inference.twelve_lead.leads import INDEPENDENT_LEADS
from inference.twelve_lead.segment import Segment

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RULES_VERSION: int = 4
"""Raise this with any change to a detector or to the catalogue that can change a result."""

# An alarm may be this much later than the last sample, since clocks and sample counts are rounded.
_ALARM_TIME_TOLERANCE_S = 0.2
_OLDEST_YEARS = 130
# These fields are kept for the service and its replay, and are not part of the published JSON.
_INTERNAL_FIELDS = (
    "features",
    "thresholds",
    "af_likelihood_ratio",
    "statements_by_group",
    "over_read",
)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class InterpretedEcg(Interpretation):
    """An interpretation together with its beats and its recording, as `analyze` returns it.

    Attributes
    ----------
    severity : Severity
        ``"normal"``, ``"borderline"``, ``"abnormal"``, ``"urgent"``, ``"critical"`` or
        ``"unreadable"``. It is that of the gravest statement.
    statements : tuple of Statement
        What the ECG shows, the gravest first.
    heart_rate_bpm, pr_ms, qrs_ms, qt_ms : float or None
        The mean rate and the median intervals, or None where they could not be measured.
    beats : tuple of Beat
        The time, the P wave and the label of each beat.
    lone_p_waves_s : tuple of float
        The times of the P waves that no beat follows.
    notes : tuple of str
        Whatever in the file was read other than as it was written.
    """

    beats: tuple[Beat, ...]
    lone_p_waves_s: tuple[float, ...]
    recording: RecordingSource
    notes: tuple[str, ...]

    @property
    def finding(self) -> Interpretation:
        """The interpretation without the beats and the recording, which is what gets stored."""
        return Interpretation(**_fields_of(self))

    def to_dict(self) -> dict[str, Any]:
        """Return what ``ecg-cds analyze --json`` prints for this ECG, except the file's name."""
        result: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self.finding))
        reading = self.twelve_lead
        for name in _INTERNAL_FIELDS:
            del result[name]
            if reading:
                result["twelve_lead"].pop(name, None)
        scp_probabilities = result["twelve_lead"].pop("scp_probabilities") if reading else None
        if self.holter:
            result["holter"]["hours"] = msgspec.to_builtins(self.holter.hours())
            result["holter"]["events_omitted"] = self.holter.events_omitted
        return result | {
            "scp_probabilities": scp_probabilities or None,
            "remarks": [{"sign": sign.code, "text": sign.text} for sign in self.remarks],
            "twelve_lead": result["twelve_lead"] if reading and reading.attempted else None,
            "severity": self.severity.value,
            "statements": [
                {"code": s.code, "scp": s.scp, "text": s.text, "severity": s.severity.value}
                for s in self.statements
            ],
            "notes": list(self.notes),
            "lone_p_waves_s": list(self.lone_p_waves_s),
            "twelve_lead_reason": reading.reason if reading else None,
            "beats": msgspec.to_builtins(list(self.beats)),
        }

    def plot(self, start_s: float | None = None, duration_s: float = 10.0) -> "Figure":
        """Draw the leads with their beats and P waves, under the statements.

        Parameters
        ----------
        start_s : float, optional
            Where to begin. By default the plot shows where the gravest statement was seen.
        duration_s : float, default 10
            How many seconds to draw.

        Returns
        -------
        matplotlib.figure.Figure
            Show it with ``matplotlib.pyplot.show()``, or save it with its ``savefig``.
        """
        from inference.plotting import plot_ecg

        return plot_ecg(self.recording, self, self.beats, start_s, duration_s)

    def __repr__(self) -> str:
        texts = "; ".join(statement.text for statement in self.statements)
        rate = f"{self.heart_rate_bpm:.0f} bpm, " if self.heart_rate_bpm else ""
        details = self.unreadable_reason or f"{rate}{len(self.beats):,} beats"
        return f"<Interpretation of {self.duration_s:,.0f} s, {self.severity}: {texts} ({details})>"


def analyze(
    ecg: ArrayLike | RecordingSource,
    sampling_rate_hz: float | None = None,
    *,
    leads: Sequence[str] | None = None,
    age_years: float | None = None,
    sex: Sex | None = None,
    models: ModelSet | None = None,
    progress: Callable[[float], None] | None = None,
) -> InterpretedEcg:
    """Interpret an adult's ECG of 8 s to 31 days: its rhythm, its beats and its twelve leads.

    Parameters
    ----------
    ecg : array_like or recording
        Samples in millivolts, of shape ``(samples,)`` or ``(samples, leads)``, with NaN for a
        missing sample. Or a recording from `read_recording`.
    sampling_rate_hz : float, optional
        The sampling rate of an array, from 50 to 16,000 Hz.
    leads : sequence of str, optional
        The name of each column of an array, such as ``["I", "II"]``. One lead needs no name. The
        twelve-lead reading needs I, II and V1 to V6.
    age_years : float, optional
        The patient's age, by default what the recording's file says. Under 18 the reading is
        withheld, since the models know only adults.
    sex : {"male", "female"}, optional
        By default what the file says. With the age, it sets the limits of ST elevation. Without
        them the highest limits apply.
    models : ModelSet, optional
        The models to use in place of the shipped ones.
    progress : callable, optional
        Called with the fraction done after each ten minutes of signal.

    Returns
    -------
    InterpretedEcg
        The measurements, the statements and the severity. A signal that is flat, noisy or too
        short is no error: its severity is ``"unreadable"``, and `unreadable_reason` says why.

    Raises
    ------
    RecordingError
        If the samples do not form an ECG, or a file turns out to be damaged.
    ValueError
        If `age_years` or `sex` is not one.
    TypeError
        If an array comes without `sampling_rate_hz`, or a recording with it.

    Examples
    --------
    >>> from inference.signal.simulate import simulate
    >>> print(analyze(simulate("af")).severity)
    urgent
    """
    if age_years is not None and not 0 <= age_years <= _OLDEST_YEARS:
        raise ValueError(f"age_years must be from 0 to {_OLDEST_YEARS}; got {age_years}.")
    if sex not in ("male", "female", None):
        raise ValueError(f'sex must be "male", "female" or None; got {sex!r}.')
    recording = as_recording(ecg, sampling_rate_hz, leads)
    found = _interpret(recording, models or shipped(), progress)
    interpretation, beats, lone_p_waves_s = found.finding, found.beats, found.lone_p_waves_s
    facts = _facts_of(recording)
    age_years, sex = _age_in(facts) if age_years is None else age_years, sex or facts.sex
    if age_years is not None and age_years < ADULT_YEARS:
        interpretation, beats, lone_p_waves_s = _withheld_from_child(interpretation), (), ()
    elif age_years is not None or sex:
        interpretation = interpretation.for_patient(age_years, sex)
    return InterpretedEcg(
        **_fields_of(interpretation),
        beats=beats,
        lone_p_waves_s=lone_p_waves_s,
        recording=recording,
        notes=getattr(recording, "notes", ()),
    )


def analyze_for_chart(
    recording: RecordingSource, models: ModelSet, progress: Callable[[float], None] | None = None
) -> Interpretation:
    """Interpret an ECG whose patient's birth date and sex are applied later, from their chart.

    A chart has no place for an age that a file gives in place of a birth date, so that applies now.
    """
    ecg, facts = _interpret(recording, models, progress).finding, _facts_of(recording)
    if facts.birth_date or facts.age_years is None:
        return ecg
    if facts.age_years < ADULT_YEARS:
        return _withheld_from_child(ecg)
    for_age = ecg.for_patient(facts.age_years, None)
    return replace(for_age, statements_by_group=ecg.statements_by_group)


def _interpret(
    recording: RecordingSource, models: ModelSet, progress: Callable[[float], None] | None
) -> RhythmAnalysis:
    if _has_only_pulses(recording):
        raise RecordingError("The recording has no ECG lead, only pulse waves.")
    rhythm = rhythm_step.analyze(recording, models, progress)
    segment = find_segment(recording, rhythm)
    twelve_lead = read_twelve_lead(recording, rhythm, models, segment)
    rhythm = rhythm_step.join_twelve_leads(recording, rhythm, twelve_lead, models)
    rhythm = replace(rhythm, finding=replace(rhythm.finding, twelve_lead=twelve_lead))
    measured = with_intervals(recording, rhythm, models, _whole_beat(recording, segment))
    measured, beats = reconcile(measured, rhythm.beats)
    interpretation = replace(with_statements(measured), device=_facts_of(recording).device)
    return RhythmAnalysis(interpretation, beats, rhythm.lone_p_waves_s)


def triage(
    ecg: ArrayLike | RecordingSource,
    alarm: str,
    *,
    at_s: float | None = None,
    sampling_rate_hz: float | None = None,
    leads: Sequence[str] | None = None,
    limits: Limits | None = None,
    models: ModelSet | None = None,
) -> Triage:
    """Judge whether a bedside monitor's alarm is true, from the signals that precede it.

    Parameters
    ----------
    ecg : array_like or recording
        As for `analyze`. A column named ``"PLETH"``, or ``"ABP"`` in mmHg, is used as a pulse wave.
    alarm : str
        The alarm's type, such as ``"asystole"``, ``"bradycardia"``, ``"tachycardia"``, ``"vt"`` or
        ``"vf"``.
    at_s : float, optional
        When the alarm sounded, by default at the end. Nothing after it is read.
    sampling_rate_hz, leads, models : optional
        As for `analyze`.
    limits : Limits, optional
        The monitor's own limits. By default those of the 2015 PhysioNet/CinC Challenge apply.

    Returns
    -------
    Triage
        Its `verdict` is ``"true"``, ``"false"`` or ``"uncertain"``, with `true_probability` and
        `reasons`. `stretches` has the time and channel of each reason. Any doubt gives
        ``"uncertain"``, and so does an unknown type of alarm.

    Raises
    ------
    ValueError
        If `at_s` is negative, or the samples do not form a recording.
    """
    if at_s is not None and not at_s >= 0:
        raise ValueError(f"at_s must be seconds from the start of the recording; got {at_s}.")
    recording = as_recording(ecg, sampling_rate_hz, leads)
    if at_s is None and getattr(recording, "is_cut_short", False):
        return uncertain("The file is truncated, so the signal at the alarm is missing")
    if at_s is not None and at_s > recording.duration_s + _ALARM_TIME_TOLERANCE_S:
        return uncertain(f"The recording ends at {recording.duration_s:g} s, before the alarm")
    return alarm_step.triage(history_until(recording, at_s), alarm, limits, models)


def _whole_beat(recording: RecordingSource, segment: Segment | None) -> NamedBeat | None:
    """Return the twelve-lead step's median beat, if it is that of the whole recording."""
    if segment and segment.beat and segment.end_s - segment.start_s >= recording.duration_s:
        return NamedBeat(segment.beat, INDEPENDENT_LEADS)
    return None


def _facts_of(recording: RecordingSource) -> HeaderFacts:
    return getattr(recording, "facts", HeaderFacts())


def _age_in(facts: HeaderFacts) -> float | None:
    """Return the age in years on the day of the ECG, which is today if the file has no date."""
    day, born = (facts.start or datetime.now(UTC)).date(), facts.birth_date
    if born is None or born > day:
        return facts.age_years
    return day.year - born.year - ((day.month, day.day) < (born.month, born.day))


def _withheld_from_child(ecg: Interpretation) -> Interpretation:
    """Keep only the device's reading and the twelve-lead model's raw probabilities."""
    reason = "The patient is under 18, and the models know only adults"
    reading = ecg.twelve_lead
    if reading and reading.attempted:
        reading = TwelveLeadReading(
            obstacle=WithholdReason.UNREADABLE,
            reason=f"{reason}.",
            scp_probabilities=reading.scp_probabilities,
        )
    return Interpretation(
        Rhythm.UNREADABLE, ecg.duration_s, reason, twelve_lead=reading, device=ecg.device
    )


def _has_only_pulses(recording: RecordingSource) -> bool:
    opening = recording.section(0, min(1.0, recording.duration_s))
    return bool(opening.pulses) and not opening.channels


def _fields_of(interpretation: Interpretation) -> dict[str, Any]:
    return {field.name: getattr(interpretation, field.name) for field in fields(Interpretation)}
