"""The parts of the evidence page that a long recording has: its links, timeline and report."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

from flask import g, request
from markupsafe import Markup

from cds_service.drawing import charts
from cds_service.drawing.fitted import Sheet
from cds_service.drawing.holter import Clock, rate_trend
from cds_service.drawing.shapes import Drawing
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.pages import AssessmentView
from cds_service.usecases.waveforms import SectionReader
from cds_service.web import navigation, tracing
from cds_service.web.rendering import href
from inference.holter import KINDS
from inference.holter_wording import describe_event, hourly_table, summary_rows
from inference.interpretation import Interpretation, Span
from inference.signal.recording import RecordingError

if TYPE_CHECKING:
    from cds_service.drawing.report_traces import Sample

_WIDE_TREND_MM, _NARROW_TREND_MM = (260, 62), (88, 55)


@dataclass(frozen=True, slots=True)
class HolterReport:
    """Each row of `hours` comes with the time at which its hour begins."""

    summary: list[tuple[str, str]]
    wide_trend: Drawing
    narrow_trend: Drawing
    headings: tuple[str, ...]
    hours: list[tuple[float, list[str]]]
    strips: list[tuple["Sample", Sheet]]


@dataclass(frozen=True, eq=False)
class Place:
    """The `span` of an ECG that a request shows, and the ways to the rest of it.

    `fault` says why a typed time was not used.
    """

    view: AssessmentView
    finding: Interpretation
    clock: Clock
    span: Span
    fault: str | None

    @classmethod
    def requested(
        cls, ctx: RequestContext, view: AssessmentView, finding: Interpretation, headline_code: str
    ) -> Self:
        """Go to the time `at`. Without one, stay `near` the last place or open on the headline.

        Only the Go box sends `near`. In any other address, `at` counts from the start.
        """
        clock, near_s = tracing.clock_of(ctx, view.stored, finding), _whole_number("near")
        at_s = navigation.opening_s(finding, headline_code) if near_s is None else near_s
        fault = None
        if typed := request.args.get("at", "").strip():
            try:
                typed_on = Clock(None, 0) if near_s is None else clock
                at_s = navigation.read_time(typed, typed_on, at_s)
            except navigation.TimeError as error:
                fault = str(error)
        return cls(view, finding, clock, tracing.span_from(finding, at_s), fault)

    @property
    def is_long(self) -> bool:
        return tracing.is_long(self.finding)

    @cached_property
    def link_arguments(self) -> dict[str, str]:
        """The arguments that every link passes on."""
        token = g.get("link_token")
        arguments = {
            "token": token,
            "via": token and request.args.get("via"),
            "lead": request.args.get("lead"),
            "events": self.events.kind,
        }
        return {name: value for name, value in arguments.items() if value}

    def link(self, at_s: float, lead: str | None = None) -> str:
        """Link to the paper that begins at a time."""
        at = max(int(at_s), 0) if self.is_long else None
        return self._href(at=at, lead=lead or self.link_arguments.get("lead"), _anchor="trace")

    def link_to(self, time_s: float) -> str:
        """Link to the paper that shows what happened at a time."""
        return self.link(time_s - navigation.LEAD_IN_S)

    def list_link(self, kind: str | None, page: int = 1) -> str:
        return self._href(at=int(self.span.start_s), events=kind, page=page, _anchor="events")

    def _href(self, **arguments: object) -> str:
        return href(
            "evidence.show", assessment_id=self.view.issued.id, **(self.link_arguments | arguments)
        )

    def dated(self, wording: object) -> str:
        """Give the statements within a text their clock times."""
        text = str(wording)
        for statement in self.finding.statements:
            # The first letter may have been lowered.
            text = text.replace(statement.text[1:], self.clock.dated(statement)[1:])
        return text

    @staticmethod
    def name_of(kind: str) -> str:
        return KINDS[kind].name

    describe = staticmethod(describe_event)

    @property
    def times_note(self) -> str:
        if self.clock.start:
            return "Times are local clock times."
        return "Times count from the start, whose time of day is not known."

    @cached_property
    def events(self) -> navigation.EventList:
        kind = request.args.get("events")
        return navigation.list_events(self.finding, self.span, kind, _whole_number("page"))

    @property
    def timeline(self) -> Markup:
        axis = charts.TimeAxis(Span(0, self.finding.duration_s), self.clock.with_day, self.clock)
        shown = None if self.view.stored.purged else self.span
        return charts.timeline(navigation.events_of(self.finding), axis, shown, self.link_to)

    def report(self, read: SectionReader) -> HolterReport | None:
        finding, clock = self.finding, self.clock
        if not (holter := finding.holter):
            return None
        from cds_service.drawing.report_traces import sample_sheets  # It brings in ReportLab.

        strips = []
        if not self.view.stored.purged:
            # The trace above says so if the file is damaged where the reader looks.
            with suppress(RecordingError):
                strips = sample_sheets(finding, clock, read)
        headings, rows = hourly_table(holter, clock.start, clock.minute)
        return HolterReport(
            summary_rows(finding, clock.with_day),
            rate_trend(finding, clock, *_WIDE_TREND_MM),
            rate_trend(finding, clock, *_NARROW_TREND_MM),
            headings,
            list(zip((hour.start_s for hour in holter.hours(clock.start)), rows, strict=True)),
            strips,
        )


def _whole_number(name: str) -> int | None:
    """Read an argument that only our own links and forms set."""
    text = request.args.get(name, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None
