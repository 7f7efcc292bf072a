"""The worklist of unread ECGs, and the page on which a clinician reads and signs one.

Each form answers with a redirect, and leaves its outcome as a flashed message for the next page.
The browser keeps what was typed until that message says that it is stored: see `forms.js`.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast
from uuid import UUID

from flask import Blueprint, Response, flash, g, get_flashed_messages, request
from markupsafe import Markup

from cds_service import narrative
from cds_service.audit import alarm_sample, reviews
from cds_service.domain.assessments import grave_disagreements
from cds_service.domain.errors import ConflictError, RequestError, UnusableError
from cds_service.domain.reports import Report
from cds_service.domain.scopes import Scope
from cds_service.drawing import paper
from cds_service.http.auth import requires
from cds_service.store.ecgs import StoredEcg
from cds_service.store.worklist import COUNTED_UP_TO, Criteria, Reader
from cds_service.usecases import corrections, over_reads, worklist
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.reports import read_report
from cds_service.web import navigation, tracing, units, words
from cds_service.web.rendering import (
    choice_filter,
    day_filter,
    drawing_slot,
    href,
    local_days,
    look_up,
    page,
    refuse_unknown_filters,
    refused_filter,
    see_other,
)
from inference.interpretation import Interpretation, Span
from inference.over_read import CHOICES, MEASUREMENTS
from inference.rhythm.windows import WINDOW_S
from inference.signal.recording import Recording, RecordingError
from inference.statements import Severity, Statement
from inference.twelve_lead.leads import TWELVE_LEADS

FILTERS = ("severity", "statement", "from", "to", "source")
SOURCES = {"archive": "The archive"}
_LATEST_S = 10**8  # past the end of any recording

# What readers type for a statement, besides its name, its initials and its codes.
ABBREVIATIONS = {
    "acute-infarct": "stemi",
    "complete-av-block": "chb",
    "mobitz-1": "wenckebach",
    "premature-atrial-beats": "apc",
    "sinus-rhythm": "nsr",
    "t-wave-inversion": "twi",
    "unreadable": "noise artefact",
    "ventricular-fibrillation": "vf",
    "ventricular-run": "nsvt",
}

blueprint = Blueprint("worklist", __name__, url_prefix="/console/worklist")


@blueprint.get("")
@requires(Scope.READ)
def show(ctx: RequestContext) -> Response:
    try:
        criteria = _criteria()
    except RequestError as error:
        return page("worklist.html", 400, fault=refused_filter(error), sources=SOURCES)
    found = worklist.view_worklist(ctx, _reader_if_any(), criteria)
    look_up(found.patients)
    samples = alarm_sample.waiting(ctx, units.requested_days())
    return page("worklist.html", found=found, samples=samples, sources=SOURCES, **_common(ctx))


@blueprint.post("")
@requires(Scope.REVIEW)
def start(ctx: RequestContext) -> Response:
    return _to_next(worklist.go_on(ctx, _reader(), _criteria(), from_the_top=True))


@blueprint.get("/<uuid:ecg_id>")
@requires(Scope.READ)
def read(ctx: RequestContext, ecg_id: UUID) -> Response:
    case = worklist.open_case(ctx, _reader_if_any(), str(ecg_id), _criteria())
    with drawing_slot():
        drawn = _draw(ctx, case.report, case.stored)
        drawn_before = case.previous and _draw(ctx, *case.previous)
    finding = case.report.finding
    return page(
        "reading.html",
        case=case,
        drawn=drawn,
        drawn_before=drawn_before,
        is_long=tracing.is_long(finding),
        clock=tracing.clock_of(ctx, case.stored, finding),
        statements=_by_code(finding),
        grave_disagreements=grave_disagreements(finding),
        choices=CHOICES,
        abbreviations=ABBREVIATIONS,
        limits=MEASUREMENTS,
        max_comment=reviews.MAX_COMMENT,
        paper=paper,
        **_common(ctx),
    )


@blueprint.get("/<uuid:ecg_id>/trace")
@requires(Scope.READ)
def trace(ctx: RequestContext, ecg_id: UUID) -> Response:
    """Show the bare trace of an ECG that has no report, from the second `at`. No model runs."""
    if not (stored := worklist.open_unanalysed(ctx, str(ecg_id))):
        return see_other(_link("read", ecg_id=ecg_id))
    start_s = min(max(request.args.get("at", 0, type=int), 0), _LATEST_S)
    drawn, has_more = None, False
    with drawing_slot(), tracing.reader_of(ctx, stored) as reader, suppress(RecordingError):
        if not stored.purged:
            # One more second shows whether the recording goes on.
            (longer,) = reader([Span(start_s, start_s + WINDOW_S + 1)])
            shown, has_more = longer.section(0, WINDOW_S), longer.duration_s > WINDOW_S + 0.05
            if not shown.duration_s:
                raise RequestError("is after the end of the recording", "at")
            drawn = _sheets(shown, start_s, start_s, paper.seconds_label, paper.Marks())
    return page(
        "unanalysed.html",
        stored=stored,
        drawn=drawn,
        earlier_s=max(start_s - WINDOW_S, 0) if start_s else None,
        later_s=start_s + WINDOW_S if has_more else None,
        link=_link,
        paper=paper,
    )


@blueprint.post("/<uuid:ecg_id>/preview")
@requires(Scope.READ)
def preview(ctx: RequestContext, ecg_id: UUID) -> Response:
    """Say what else signing the form would change, or why it would be refused."""
    try:
        edits = _edits()
        report, finding = worklist.preview(ctx, _reader_if_any(), str(ecg_id), edits)
    except UnusableError as error:
        return page("reading_preview.html", fault=_in_words(error))
    return page(
        "reading_preview.html",
        report=report,
        is_stale=report.version != _version(),
        consequences=_consequences(report.finding, finding, edits),
    )


@blueprint.post("/<uuid:ecg_id>/sign")
@requires(Scope.REVIEW)
def sign(ctx: RequestContext, ecg_id: UUID) -> Response:
    criteria, report = _criteria(), read_report(ctx, str(ecg_id))
    try:
        edits = _edits()
        asked = reviews.ReviewRequest(
            confirm=True,
            add=edits.add,
            remove=edits.remove,
            measurements=edits.measurements,
            comment=request.form.get("comment", "").replace("\r\n", "\n"),
            reader=edits.reader,
            version=_version(),
        )
        reviews.record(ctx, report.assessment.id, asked)
    except ConflictError:
        return _back_to(report, "conflict", "Not signed.")
    except UnusableError as error:
        return _back_to(report, "fault", f"Not signed. {_in_words(error)}")
    flash(report.id, "done")
    return _to_next(worklist.go_on(ctx, _reader(), criteria))


@blueprint.post("/<uuid:ecg_id>/skip")
@requires(Scope.REVIEW)
def skip(ctx: RequestContext, ecg_id: UUID) -> Response:
    return _to_next(worklist.go_on(ctx, _reader(), _criteria(), skipping=str(ecg_id)))


@blueprint.post("/<uuid:ecg_id>/retract")
@requires(Scope.CORRECT)
def retract(ctx: RequestContext, ecg_id: UUID) -> Response:
    criteria, report = _criteria(), read_report(ctx, str(ecg_id))
    if report.version != _version():
        return _back_to(report, "conflict", "Not retracted.")
    corrections.retract(ctx, report.id)
    flash(report.id, "done")
    return _to_next(worklist.go_on(ctx, _reader(), criteria))


# The user, the filters and the links that carry them


def _reader() -> Reader:
    return Reader(g.user.site, g.user.agent, g.user.name[: reviews.MAX_READER])


def _reader_if_any() -> Reader | None:
    return _reader() if g.signed_in and g.caller.may(Scope.REVIEW) else None


def _criteria() -> Criteria:
    refuse_unknown_filters(*FILTERS)
    severity = choice_filter("severity", words.SEVERITY_NAMES)
    first, last = day_filter("from"), day_filter("to")
    return Criteria(
        Severity(severity) if severity else None,
        choice_filter("statement", words.statement_names()),
        local_days(first, last) if first or last else None,
        archive=bool(choice_filter("source", SOURCES)),
    )


def _link(view: str, **arguments: Any) -> str:
    filters = {name: request.args.get(name) or None for name in FILTERS}
    return href(f"worklist.{view}", **filters | arguments)


def _common(ctx: RequestContext) -> dict[str, Any]:
    """Return what both pages need. `done` is the report that was just signed or retracted."""
    outcome = dict(cast("list[tuple[str, str]]", get_flashed_messages(with_categories=True)))
    return {
        "link": _link,
        "may_sign": bool(_reader_if_any()),
        "outcome": outcome,
        "done": read_report(ctx, outcome["done"]) if "done" in outcome else None,
        "counted_up_to": COUNTED_UP_TO,
    }


def _to_next(ecg_id: str | None) -> Response:
    if ecg_id:
        return see_other(_link("read", ecg_id=ecg_id))
    flash("", "end")
    return see_other(_link("show"))


def _back_to(report: Report, kind: str, message: str) -> Response:
    flash(message, kind)
    return see_other(_link("read", ecg_id=report.id))


# The reader's form


def _version() -> int:
    if (version := request.form.get("version", type=int)) is None:
        raise RequestError("must be the version of the report that was read", "version")
    return version


def _edits() -> over_reads.Edits:
    """Read the form. A measurement counts as an edit only if it differs from the one shown."""
    form, measurements = request.form, dict[str, float | None]()
    for name in MEASUREMENTS:
        shown = form.get(f"shown_{name}", "")
        if (typed := form.get(name, shown).strip()) != shown:
            try:
                measurements[name] = float(typed.replace("−", "-")) if typed else None
            except ValueError:
                raise UnusableError("must be a number", name) from None
    add, remove = form.getlist("add"), form.getlist("remove")
    return over_reads.Edits(
        _reader().name, sign=True, add=add, remove=remove, measurements=measurements
    )


def _consequences(
    before: Interpretation, after: Interpretation, edits: over_reads.Edits
) -> dict[str, list[str]]:
    """Return what some edits change besides what they name, under a label for each kind."""
    texts = {each.text for each in (*before.statements, *(CHOICES[name] for name in edits.add))}
    kept = {*edits.remove, *(each.code for each in after.statements)}
    found = {
        "States": [each.text for each in after.statements if each.text not in texts],
        "Removes": [each.text for each in before.statements if each.code not in kept],
    }
    for name, label in narrative.MEASUREMENT_NAMES.items():
        was, now = (narrative.measurement(name, getattr(ecg, name)) for ecg in (before, after))
        expected = edits.measurements.get(name, getattr(before, name))
        if now != narrative.measurement(name, expected):
            found[label] = [f"{now if getattr(after, name) is not None else 'none'}, was {was}"]
    return found


def _in_words(error: RequestError) -> str:
    """Word a refusal with the form's own labels."""
    subjects = narrative.MEASUREMENT_NAMES | {"remove": "This", "comment": "The comment"}
    text = f"{subjects.get(error.element or '', '')} {error.cause}".strip()
    return f"{text[0].upper()}{text[1:]}."


def _by_code(finding: Interpretation) -> dict[str, list[Statement]]:
    """Group the statements, since a reader removes all of one code together."""
    groups = defaultdict(list)
    for statement in finding.statements:
        groups[statement.code].append(statement)
    return groups


# The traces


@dataclass(frozen=True, slots=True)
class Drawn:
    """Sheets of ECG paper. Heights can be measured on them if they are `in_millivolts`."""

    sheets: list[Markup]
    in_millivolts: bool


def _draw(ctx: RequestContext, report: Report, stored: StoredEcg) -> Drawn | None:
    """Draw every lead of a strip, or of a long recording's gravest stretch, if it can be read."""
    if stored.purged:
        return None
    finding = report.finding
    span = tracing.span_from(finding, navigation.opening_s(finding))
    try:
        with tracing.reader_of(ctx, stored) as reader:
            window = tracing.open_window(
                ctx, reader, report.assessment.analysis.models, finding, span
            )
    except RecordingError:
        return None
    shown, from_s = window.part(span.start_s, span.end_s), tracing.sheet_start_s(window, finding)
    return _sheets(shown, span.start_s, from_s, window.label, window.marks)


def _sheets(
    shown: Recording,
    start_s: float,
    twelve_from_s: float,
    label: paper.TimeLabel,
    marks: paper.Marks,
) -> Drawn:
    """Draw a section that begins at `start_s`, with one sheet of twelve leads if it has them."""
    offset_s = twelve_from_s - start_s
    ten_seconds = shown.section(offset_s, offset_s + paper.SHEET_S)
    twelve = paper.twelve_leads(ten_seconds, twelve_from_s, label, marks)
    # Beside the twelve leads, strips show any other lead, and lead II of a longer recording.
    names = {channel.name for channel in shown.channels}
    if twelve:
        is_longer = shown.duration_s > paper.SHEET_S + 0.05
        names = names - set(TWELVE_LEADS) | ({"II"} if is_longer else set())
    rest = tuple(channel for channel in shown.channels if channel.name in names)
    strips = paper.strips(Recording(rest), start_s, label, marks) if rest else []
    in_millivolts = all(channel.calibrated for channel in shown.channels)
    return Drawn([*filter(None, [twelve]), *strips], in_millivolts)
