"""An ECG beside its previous one and beside the cart's own reading, and a patient's trends."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from cds_service.domain.assessments import Assessment
from cds_service.drawing import charts, paper
from cds_service.drawing.paper import COLUMN_S, SHEET_S
from cds_service.narrative import MEASUREMENT_NAMES, measurement
from cds_service.store.assessments import StoredAssessment
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.pages import PreviousEcg
from cds_service.web import navigation, tracing, words
from cds_service.web.rendering import href
from inference.interpretation import Interpretation
from inference.intervals.qt import DANGEROUS_QTC_MS
from inference.limits import BRADYCARDIA_BPM, LONG_PR_MS, TACHYCARDIA_BPM, WIDE_QRS_MS
from inference.serial import NOISE, Comparison, has_twelve_leads, measured
from inference.signal.recording import Recording, RecordingError

# A column of leads starts this long before a beat, which leaves room for a long PR.
_BEFORE_BEAT_S = 0.45


# Both ECGs on paper


@dataclass(frozen=True, slots=True)
class PairedTraces:
    """Sheets in pairs, the previous ECG first: columns of leads, and ten seconds of one lead."""

    columns: list[tuple[Markup, Markup]]
    strips: list[Markup]


def paired_traces(
    ctx: RequestContext, previous: PreviousEcg, finding: Interpretation, window: tracing.Window
) -> PairedTraces | None:
    """Draw the previous ECG beside the stretch on the page. Without its samples, return None."""
    if previous.stored.purged:
        return None
    reading = previous.serial.previous
    read_from_s = reading.finding.twelve_lead.start_s if reading.finding.twelve_lead else None
    span = tracing.span_from(reading.finding, read_from_s or navigation.opening_s(reading.finding))
    try:
        with tracing.reader_of(ctx, previous.stored) as read:
            before = tracing.open_window(ctx, read, reading.models, reading.finding, span)
    except RecordingError:
        return None
    both = (before, reading.finding), (window, finding)
    starts_s = [tracing.sheet_start_s(*each) for each in both]
    sections = [w.part(at_s, at_s + SHEET_S) for (w, _), at_s in zip(both, starts_s, strict=True)]
    strips = [
        paper.strips(Recording((lead,)), at_s, shown.label, shown.marks)[0]
        for (shown, _), at_s, lead in zip(both, starts_s, paper.like_leads(*sections), strict=True)
    ]
    return PairedTraces(
        paper.paired_columns(*map(_usual_beats, (before, window), starts_s)), strips
    )


def _usual_beats(window: tracing.Window, start_s: float) -> Recording:
    """Return a column's length of a sheet that opens on a beat and has the fewest unusual ones."""
    end_s = min(start_s + SHEET_S, window.span.end_s)
    beats = [beat for beat in window.marks.beats if start_s <= beat.time_s < end_s]
    counts = Counter(beat.label for beat in beats)
    unusual_s = [beat.time_s for beat in beats if counts[beat.label] < max(counts.values())]
    openings_s = (beat.time_s - _BEFORE_BEAT_S for beat in beats if beat.time_s not in unusual_s)
    at_s = min(
        (at_s for at_s in openings_s if start_s <= at_s <= end_s - COLUMN_S),
        key=lambda at_s: sum(at_s <= time_s < at_s + COLUMN_S for time_s in unusual_s),
        default=start_s,
    )
    return window.part(at_s, at_s + COLUMN_S)


# Tables of measurements


@dataclass(frozen=True, slots=True)
class Row:
    """One measurement of two readings, as text. `is_notable` if the difference is beyond noise."""

    name: str
    other: str
    own: str
    change: str = ""
    is_notable: bool = False


def rows_since(previous: Interpretation, ecg: Interpretation, changes: Comparison) -> list[Row]:
    rows = []
    for name in "heart_rate_bpm", *NOISE:
        values, change = (getattr(previous, name), getattr(ecg, name)), "not compared"
        if difference := changes.difference(name):
            values = difference.before, difference.after
            change = measurement(name, difference.amount, signed=True)
        elif name not in NOISE and None not in values:
            change = measurement(name, round(values[1]) - round(values[0]), signed=True)
        if values != (None, None):
            before, after = (measurement(name, value) for value in values)
            is_change = bool(difference and difference.is_change)
            rows.append(Row(MEASUREMENT_NAMES[name], before, after, change, is_change))
    return rows


def rows_beside_device(ecg: Interpretation) -> list[Row]:
    """Return what the device measured. Its QTc formula is unknown, so both of ours are given."""
    rows = []
    for name, label in MEASUREMENT_NAMES.items():
        if (theirs := getattr(ecg.device, name)) is None:
            continue
        ours = measurement(name, getattr(ecg, name))
        if name == "qtc_ms" and ecg.qtc_bazett_ms and ecg.qtc_fridericia_ms:
            ours = (
                f"{ecg.qtc_bazett_ms:.0f} ms (Bazett)\n{ecg.qtc_fridericia_ms:.0f} ms (Fridericia)"
            )
        rows.append(Row(label, measurement(name, theirs), ours))
    return rows


# A patient's trends

_TREND_LIMITS = {
    "heart_rate_bpm": (BRADYCARDIA_BPM, TACHYCARDIA_BPM),
    "pr_ms": (None, LONG_PR_MS),
    "qrs_ms": (None, WIDE_QRS_MS),
    "qtc_ms": (None, DANGEROUS_QTC_MS),
}


@dataclass(frozen=True, slots=True)
class Trend:
    """`latest` is the value in the last ECG, which is of `day`. It is a dash if there is none."""

    name: str
    day: str
    latest: str
    chart: Markup


def trends(found: Sequence[StoredAssessment], ecgs: Mapping[str, Assessment]) -> list[Trend]:
    """Plot the rate and the intervals of those ECGs that are dated, readable and not withdrawn."""
    dated = (each for each in found if each.id in ecgs and each.facets.effective)
    standing = [
        (each, ecgs[each.id].finding)
        for each in sorted(dated, key=lambda each: each.facets.occurred_at)
        if not each.withdrawn and ecgs[each.id].finding.heart_rate_bpm
    ]
    plotted = []
    for name, limits in _TREND_LIMITS.items():
        points = [_point(name, *each) for each in standing]
        if len(points) > 1 and any(point.value is not None for point in points):
            label, latest = MEASUREMENT_NAMES[name], measurement(name, points[-1].value)
            chart = charts.trend(label, points, *limits)
            plotted.append(Trend(label, points[-1].day, latest, chart))
    return plotted


def _point(name: str, issued: StoredAssessment, ecg: Interpretation) -> charts.TrendPoint:
    value = measured(ecg, name)
    return charts.TrendPoint(
        value,
        day=words.day(issued.facets.effective or issued.facets.occurred_at),
        title=f"{words.occurrence(issued)}: {measurement(name, value)}",
        url=href("evidence.show", assessment_id=issued.id),
        is_hollow=not has_twelve_leads(ecg),
    )
