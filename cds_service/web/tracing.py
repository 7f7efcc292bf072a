"""The trace on an ECG's evidence page: the stretch that is shown, its beats, paper and plots."""

from dataclasses import dataclass, replace

from markupsafe import Markup

from cds_service.domain.errors import RequestError
from cds_service.drawing import charts, fitted, paper
from cds_service.drawing.holter import Clock
from cds_service.drawing.paper import BEAT_MARKS, SHEET_S, Marks, TimeLabel
from cds_service.store import ecgs
from cds_service.usecases import pages
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.waveforms import SectionReader
from inference.interpretation import Interpretation, Rhythm, Span
from inference.intraventricular import reconcile
from inference.models import ModelError
from inference.rhythm.naming import is_strip
from inference.rhythm.windows import WINDOW_S
from inference.serial import has_twelve_leads
from inference.signal.recording import Channel, Recording

CONTEXT_S = 4 * WINDOW_S
"""This much is read on each side, because a beat is labelled by comparison with its neighbours."""


@dataclass(frozen=True, eq=False)
class Window:
    """The `span` that is shown, within the longer `context` whose samples are in `recording`.

    `unmarked` says why no beats are marked, if none are. Only a long recording has a `clock`.
    """

    span: Span
    context: Span
    recording: Recording
    marks: Marks
    clock: Clock | None
    unmarked: str | None = None

    @property
    def label(self) -> TimeLabel:
        return self.clock or paper.seconds_label

    def part(self, start_s: float, end_s: float) -> Recording:
        return self.recording.section(start_s - self.context.start_s, end_s - self.context.start_s)


def is_long(finding: Interpretation) -> bool:
    return not is_strip(finding)


def clock_of(ctx: RequestContext, stored: ecgs.StoredEcg, finding: Interpretation) -> Clock:
    return Clock.of(stored.ecg, finding.duration_s, ctx.app.settings.time_zone_of(ctx.site))


def span_from(finding: Interpretation, at_s: float) -> Span:
    if not is_long(finding):
        return Span(0, finding.duration_s)
    last_s = int(finding.duration_s) - WINDOW_S + (finding.duration_s % 1 > 0.05)
    start_s = min(max(int(at_s), 0), last_s)
    return Span(start_s, min(start_s + WINDOW_S, finding.duration_s))


def reader_of(ctx: RequestContext, stored: ecgs.StoredEcg) -> SectionReader:
    return SectionReader(ctx.app.database, ctx.app.settings, stored)


def open_window(
    ctx: RequestContext, read: SectionReader, models: str, finding: Interpretation, span: Span
) -> Window:
    """Read a span and find its beats again. `models` is the digest of the finding's models."""
    # The context is aligned with the windows of the analysis, so that each gets the same class.
    first_s = max(span.start_s - span.start_s % WINDOW_S - CONTEXT_S, 0)
    last_s = span.end_s + -span.end_s % WINDOW_S + CONTEXT_S
    context = Span(first_s, min(last_s, finding.duration_s))
    (recording,) = read([context])
    clock = clock_of(ctx, read.stored, finding) if is_long(finding) else None
    window = Window(span, context, recording, Marks(), clock)

    if finding.rhythm is Rhythm.UNREADABLE:
        return replace(window, unmarked="No beats are marked, because there is no reading.")
    try:
        found = pages.find_beats(ctx, recording, models)
    except ModelError:
        why = "No beats are marked: this release cannot run the models that read this ECG."
        return replace(window, unmarked=why)
    if not found.beats:
        return replace(window, unmarked="No beats are marked: this stretch could not be read.")
    labelled = found.beats
    if has_twelve_leads(finding) and not is_long(finding):
        # The twelve leads overrule the beat model, as they did in the analysis.
        _, labelled = reconcile(replace(finding, ectopy=found.finding.ectopy), labelled)
    beats = [
        replace(
            beat,
            time_s=beat.time_s + first_s,
            p_wave_s=None if beat.p_wave_s is None else beat.p_wave_s + first_s,
        )
        for beat in labelled
    ]
    lone_p_waves_s = [at_s + first_s for at_s in found.lone_p_waves_s]
    return replace(window, marks=Marks(beats, lone_p_waves_s, finding.pauses))


# Drawing a window


MAX_LEADS_AT_ONCE = 3
PRINTED_HEIGHT_MM = 140  # what the page's heading leaves of a landscape sheet


@dataclass(frozen=True, slots=True)
class Tracing:
    """The drawn part of an ECG. `leads` are offered as a choice if not all fit at once.

    `for_print` takes the place of twelve leads that are too tall for a printed page.
    """

    span: Span
    twelve_leads: Markup | None
    for_print: fitted.Sheet | None
    strips: list[Markup]
    leads: list[str]
    lead: str
    is_standard: bool
    legend: list[tuple[str, str, str]]
    unmarked: str | None
    rr_plot: Markup | None


def trace(window: Window, finding: Interpretation, lead: str | None) -> Tracing:
    span, marks, label = window.span, window.marks, window.label
    shown = window.part(span.start_s, span.end_s)
    from_s = sheet_start_s(window, finding)
    ten_seconds = window.part(from_s, from_s + SHEET_S)
    twelve = paper.twelve_leads(ten_seconds, from_s, label, marks)

    chosen = _leads_to_show(shown.channels, lead)
    is_all_shown = twelve and not lead and span.duration_s <= SHEET_S + 0.05
    strips = [] if is_all_shown else paper.strips(Recording(chosen), span.start_s, label, marks)
    kinds = {beat.label for beat in marks.beats if span.start_s <= beat.time_s < span.end_s}
    legend = [(str(kind), *words) for kind, words in BEAT_MARKS.items() if kind in kinds]
    if any(span.start_s <= time_s < span.end_s for time_s in marks.lone_p_waves_s):
        legend.append(("lone", "▼", "P wave that no beat follows"))
    axis = charts.TimeAxis(window.context, label, window.clock)
    return Tracing(
        span,
        twelve,
        fitted.if_too_tall(ten_seconds, PRINTED_HEIGHT_MM, from_s, label),
        strips,
        [channel.name for channel in shown.channels] if len(chosen) < len(shown.channels) else [],
        chosen[0].name if strips else "",
        all(channel.calibrated for channel in (shown.channels if twelve else chosen)),
        legend,
        window.unmarked,
        charts.rr_plot(marks, axis, span if is_long(finding) else None),
    )


def sheet_start_s(window: Window, finding: Interpretation) -> float:
    """Return where the twelve leads were read if that is in the window, or else its start."""
    span, read_from_s = window.span, finding.twelve_lead.start_s if finding.twelve_lead else None
    if read_from_s is not None and span.start_s <= read_from_s <= span.end_s - SHEET_S:
        return read_from_s
    return span.start_s


def _leads_to_show(channels: tuple[Channel, ...], lead: str | None) -> tuple[Channel, ...]:
    named = tuple(channel for channel in channels if channel.name == (lead or "II"))[:1]
    if lead and not named:
        raise RequestError("is not one of this recording's leads", "lead")
    return channels if len(channels) <= MAX_LEADS_AT_ONCE else named or channels[:1]
