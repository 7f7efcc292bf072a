"""What the web pages need from the database.

As in `records`, a view of patient data is written to the audit trail before it is returned.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timedelta
from functools import lru_cache

import msgspec
import sqlalchemy as sa

from cds_service.domain import derive_id, now
from cds_service.domain.assessments import Assessment
from cds_service.domain.changes import Changes
from cds_service.domain.demographics import Demographics
from cds_service.domain.errors import NotFoundError
from cds_service.domain.patients import IN_CONFLICT, UNIDENTIFIED, Chart, Patient
from cds_service.domain.reports import Report
from cds_service.fhir.risk_assessment import advice_as_issued, withdrawal_note
from cds_service.store import (
    analyses,
    assessment_search,
    assessments,
    audit,
    cards,
    demographics,
    ecgs,
    jobs,
    monitors,
    patients,
    reports,
    reviews,
    verdicts,
    worklist,
)
from cds_service.store.assessment_search import AssessmentCriteria
from cds_service.store.assessments import StoredAssessment
from cds_service.store.cards import misread_ecg_ids
from cds_service.store.database import Database
from cds_service.store.monitors import MonitorAlarm
from cds_service.store.paging import Paging
from cds_service.usecases import adt, ingest, records
from cds_service.usecases.assessing import verdict_on
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.changes import EcgHistory
from cds_service.usecases.comparison import SerialComparison, compare_with_previous
from cds_service.usecases.context import AppContext
from cds_service.usecases.registry import stored_models
from inference.alarms.alarm import Reason, Triage, Verdict
from inference.interpretation import OverRead, RhythmAnalysis
from inference.models import ModelSet
from inference.rhythm.analysis import analyze
from inference.signal.recording import Recording

# What the live board shows. These are our own choices, and affect no verdict.
_ALARMS_LISTED = 20
_SILENT_AFTER = timedelta(seconds=10)
_ALARM_ON_BED_FOR = timedelta(minutes=10)
_MOST_SEVERE_FIRST: tuple[str, ...] = (Verdict.TRUE, Verdict.UNCERTAIN, Verdict.FALSE)


def demographics_of(app: AppContext, shown: Iterable[Patient]) -> dict[Patient, Demographics]:
    """Return the names and record numbers of the patients on a page, which audits its own view."""
    with app.database.reading() as db:
        return demographics.of_each(db, app.settings, shown)


# The evidence page


@dataclass(frozen=True, slots=True)
class AssessmentView:
    """Everything that the evidence page shows of one assessment.

    An ECG has an `assessment`, and an alarm has `reasons` instead. `withdrawal` says why it was
    withdrawn, if it was. `issued_advice` is a superseded assessment's advice, as it was issued.
    `report` is the ECG's current one, which may rest on a later assessment. An alarm
    `is_suppressed` only if a receiver has confirmed that.
    """

    issued: StoredAssessment
    inputs: assessments.AssessmentInputs
    stored: ecgs.StoredEcg
    assessment: Assessment | None
    reasons: Sequence[Reason]
    withdrawal: str | None
    issued_advice: str | None
    review: reviews.Review | None
    report: Report | None
    delivery_faults: Sequence[worklist.DeliveryFault]
    is_suppressed: bool

    @property
    def later_over_read(self) -> OverRead | None:
        """The over-read that has replaced this assessment's reading, if one has."""
        over_read = self.report.finding.over_read if self.report else None
        shown = self.assessment.finding.over_read if self.assessment else None
        return over_read if over_read and not (shown and shown.time == over_read.time) else None

    @property
    def is_current(self) -> bool:
        return not (self.issued.withdrawn or self.issued.superseded_by)


def view_assessment(ctx: RequestContext, assessment_id: str) -> AssessmentView:
    with ctx.app.database.reading() as db:
        stored_assessment = records.assessment_at(db, ctx.site, assessment_id)
        inputs = assessments.inputs_of(db, assessment_id)
        stored = ecgs.find(db, inputs.ecg_id)
        assert stored
        assessment = analyses.load_assessments(db, [assessment_id]).get(assessment_id)
        review, report = reviews.latest(db, inputs.ecg_id), reports.find(db, inputs.ecg_id)
        faults = worklist.delivery_faults(db, inputs.ecg_id)
        is_suppressed = _is_suppressed(db, stored_assessment)
    records.audit_access(
        ctx, audit.Action.VIEW, f"RiskAssessment/{assessment_id}", stored_assessment.patient
    )

    reasons = _reasons(stored, inputs)
    withdrawal = (
        withdrawal_note(stored_assessment.withdrawn) if stored_assessment.withdrawn else None
    )
    is_superseded = stored_assessment.superseded_by and not withdrawal
    advice = advice_as_issued(stored_assessment.resource) if is_superseded else None
    return AssessmentView(
        stored_assessment,
        inputs,
        stored,
        assessment,
        reasons,
        withdrawal,
        advice,
        review,
        report,
        faults,
        is_suppressed,
    )


def _is_suppressed(db: sa.Connection, issued: StoredAssessment) -> bool:
    return issued.facets.suppressed and verdicts.is_confirmed(db, issued)


def _reasons(stored: ecgs.StoredEcg, inputs: assessments.AssessmentInputs) -> Sequence[Reason]:
    """Return the reasons for an alarm's verdict. An ECG has none."""
    if not (alarm := stored.ecg.alarm):
        return ()
    return verdict_on(
        alarm, msgspec.convert(inputs.finding, Triage), inputs.evidence
    ).located_reasons


@dataclass(frozen=True, slots=True)
class PreviousEcg:
    """The ECG with which another is compared, and the id of its current assessment.

    `changes` is what the chart makes of the comparison, as on a card.
    """

    serial: SerialComparison
    changes: Changes
    stored: ecgs.StoredEcg
    assessment_id: str


def view_previous(ctx: RequestContext, view: AssessmentView) -> PreviousEcg | None:
    """Return the same patient's previous ECG, and audit that view.

    A withdrawn assessment has none, since it may be another patient's. Nor has a superseded one.
    """
    if not (view.assessment and view.is_current):
        return None
    patient, reading = view.issued.patient, view.assessment.analysis
    with ctx.app.database.reading() as db:
        chart = patients.chart_of(db, patient)
        misread = misread_ecg_ids(cards.feedback_in_force(db, chart.identities_of(patient)))
        models = ctx.active.models.digest
        if not (serial := compare_with_previous(db, reading, patient, chart, models, misread)):
            return None
        changes = EcgHistory(db, patient, chart, models, misread).changes_in(reading)
        stored = records.ecg_at(db, ctx.site, serial.previous.ecg.id)
        versions = assessments.versions_of(db, [stored.ecg.id])[stored.ecg.id]
    records.audit_access(ctx, audit.Action.VIEW, f"Observation/{stored.ecg.id}", stored.patient)
    return PreviousEcg(serial, changes, stored, assessments.current_version(versions).id)


def find_beats(ctx: RequestContext, recording: Recording, models_digest: str) -> RhythmAnalysis:
    """Find the beats of a stretch again, with the models that made its assessment."""
    models = ctx.active.models
    if models_digest != models.digest:
        models = _earlier_models(ctx.app.database, models_digest)
    return analyze(recording, models)


@lru_cache(maxsize=2)
def _earlier_models(database: Database, digest: str) -> ModelSet:
    """Load the models that made an older assessment, so that its beats are marked as they were."""
    with database.reading() as db:
        return stored_models(db, digest)


# Search, a patient's history, and uploads


def patient_summary(ctx: RequestContext, patient_id: str) -> tuple[Patient, Chart, Counter[str]]:
    """Return a patient, their chart, and how many of their analyses are pending or have failed.

    The page also searches their assessments, and that search is what audits the view.
    """
    with ctx.app.database.reading() as db:
        if not (patient := patients.patient_at(db, ctx.site, patient_id)):
            raise NotFoundError("There is no such patient")
        chart = patients.chart_of(db, patient)
        unfinished = jobs.unfinished(db, chart.identities_of(patient))
    return patient, chart, Counter(map(str, unfinished.values()))


def ecg_assessments(
    ctx: RequestContext, found: Iterable[StoredAssessment]
) -> dict[str, Assessment]:
    """Return the full assessment of each ECG in a search result, by id. Alarms are left out."""
    with ctx.app.database.reading() as db:
        return analyses.load_assessments(db, [assessment.id for assessment in found])


def withdrawn_among(ctx: RequestContext, assessment_ids: Collection[str]) -> set[str]:
    with ctx.app.database.reading() as db:
        pages = assessment_search.every(db, ctx.site, AssessmentCriteria(ids=assessment_ids))
        return {each.id for found in pages for each in found if each.withdrawn}


def find_patient(ctx: RequestContext, number: str) -> Patient | None:
    """Return the one patient who has this FHIR id or record number, or None if nobody has.

    Raises `SeveralPatientsError` if it fits several people.
    """
    with ctx.app.database.reading() as db:
        people = patients.people_with(db, ctx.site, number, or_id=True)
    if len(people) > 1:
        raise patients.SeveralPatientsError(people)
    return people[0] if people else None


def wait_for_assessment(
    ctx: RequestContext, upload: ingest.IntakeResult, patient: Patient
) -> StoredAssessment | None:
    """Return the assessment of an uploaded ECG, or None if its analysis is taking too long."""
    if not ctx.dispatcher.wait([upload.job_id], time.monotonic() + ctx.app.settings.wait_s):
        return None
    with ctx.app.database.writing() as db:
        return ingest.assessment_of(db, ctx, upload.job_id, patient, upload.chart)


# The live board


@dataclass(frozen=True, slots=True)
class TileAlarm:
    """An alarm on a bed's tile. `issued` is None until it has a verdict."""

    received: MonitorAlarm
    issued: StoredAssessment | None

    @property
    def verdict(self) -> str:
        return self.issued.facets.finding if self.issued else Verdict.UNCERTAIN


@dataclass(frozen=True, slots=True)
class Tile:
    """A bed, and its present patient's recent alarms. `silent_since` is None while it sends."""

    bed: monitors.Bed
    silent_since: datetime | None
    alarms: list[TileAlarm]

    @property
    def verdict(self) -> str | None:
        """The most severe verdict on the tile, which gives it its colour."""
        verdicts = (alarm.verdict for alarm in self.alarms)
        return min(verdicts, key=_MOST_SEVERE_FIRST.index, default=None)


@dataclass(frozen=True, slots=True)
class Board:
    """A site's beds and latest alarms.

    The alarms in `waiting` have no verdict yet. Those in `assessed` have one, and `observations`
    and `reasons` have an entry for each of them. A receiver has confirmed that it suppressed those
    in `suppressed_ids`. `listener_silent_since` is None while the listener runs, and at a site that
    never had one.
    """

    tiles: list[Tile]
    waiting: list[MonitorAlarm]
    assessed: list[StoredAssessment]
    listener_silent_since: datetime | None
    suppressed_ids: set[str]
    observations: list[ecgs.StoredEcg] = field(default_factory=list)
    reasons: list[Sequence[Reason]] = field(default_factory=list)

    @property
    def patients(self) -> list[Patient]:
        in_beds = [p for t in self.tiles for p in (t.bed.patient, t.bed.adt_patient) if p]
        return [*in_beds, *(a.patient for a in self.waiting), *(a.patient for a in self.assessed)]

    @property
    def version(self) -> str:
        """A hash that stays the same for as long as the page would look the same."""
        tiles = [asdict(t.bed) | {"heard_at": t.silent_since} for t in self.tiles]
        alarms = [(a.received, a.issued and a.issued.id) for t in self.tiles for a in t.alarms]
        assessed = [(issued.id, issued.withdrawn) for issued in self.assessed]
        suppressed = sorted(self.suppressed_ids)
        return derive_id(
            tiles, alarms, self.waiting, assessed, suppressed, self.listener_silent_since
        )


def view_board(ctx: RequestContext, seen_version: str | None) -> Board | None:
    """Return the board, or None if the caller has this version. Such a poll is not audited."""
    with ctx.app.database.reading() as db:
        board = _read_board(db, ctx.site)
    if seen_version == board.version:
        return None
    records.audit_access(ctx, audit.Action.VIEW, "Board", None, board.patients)
    with ctx.app.database.reading() as db:
        stored = [records.ecg_at(db, ctx.site, issued.facets.ecg_id) for issued in board.assessed]
        inputs = [assessments.inputs_of(db, issued.id) for issued in board.assessed]
    return replace(board, observations=stored, reasons=list(map(_reasons, stored, inputs)))


def _read_board(db: sa.Connection, site: str) -> Board:
    def search(criteria: AssessmentCriteria, count: int) -> list[StoredAssessment]:
        return assessment_search.search(db, site, criteria, Paging(count)).items

    site_beds, since = adt.beds_of(db, site), now() - _ALARM_ON_BED_FOR
    latest = _latest_alarms(db, site, since)
    listed, recent = latest[:_ALARMS_LISTED], [a for a in latest if a.received_at > since]
    ecg_ids = {alarm.ecg_id for alarm in (*recent, *listed) if alarm.ecg_id}
    versions: dict[str | None, assessments.AssessmentVersion] = {
        ecg_id: assessments.current_version(of_ecg)
        for ecg_id, of_ecg in assessments.versions_of(db, ecg_ids).items()
    }
    on_tiles = [
        _alarms_for_tile([alarm for alarm in recent if _is_of_bed(db, alarm, bed)], versions)
        for bed in site_beds
    ]
    ids = {versions[a.ecg_id].id for alarms in on_tiles for a in alarms if a.ecg_id in versions}
    found = search(AssessmentCriteria(ids=ids), len(ids)) if ids else []
    by_ecg: dict[str | None, StoredAssessment] = {
        assessment.facets.ecg_id: assessment for assessment in found
    }
    tiles = [
        Tile(
            bed,
            _if_silent(bed.heard_at),
            [TileAlarm(alarm, by_ecg.get(alarm.ecg_id)) for alarm in alarms],
        )
        for bed, alarms in zip(site_beds, on_tiles, strict=True)
    ]
    waiting = [alarm for alarm in listed if alarm.ecg_id not in versions]
    assessed = search(
        AssessmentCriteria(methods={"alarm-triage"}, current_only=True), _ALARMS_LISTED
    )
    # A listener of 0.2.0 recorded only its beds.
    heard = [monitors.listener_heard_at(db, site), *(bed.heard_at for bed in site_beds)]
    silent_since = _if_silent(max(filter(None, heard), default=None))
    suppressed_ids = {each.id for each in (*found, *assessed) if _is_suppressed(db, each)}
    return Board(tiles, waiting, assessed, silent_since, suppressed_ids)


def _if_silent(heard_at: datetime | None) -> datetime | None:
    """Return when a bed or the listener was last heard from, if that is too long ago."""
    return heard_at if heard_at and now() - heard_at > _SILENT_AFTER else None


def _latest_alarms(db: sa.Connection, site: str, since: datetime) -> list[MonitorAlarm]:
    """Return every alarm since a time, newest first, and enough older ones to fill the list."""
    limit = 5 * _ALARMS_LISTED
    while True:
        alarms = monitors.recent_alarms(db, site, limit)
        if len(alarms) < limit or alarms[-1].received_at <= since:
            return alarms
        limit *= 4


def _alarms_for_tile(
    newest_first: Sequence[MonitorAlarm],
    versions: Mapping[str | None, assessments.AssessmentVersion],
) -> list[MonitorAlarm]:
    """Return a bed's last alarm, and the last true and the last uncertain one of each type.

    An alarm that has no verdict yet counts as uncertain. One that is withdrawn is left out.
    """
    shown: dict[tuple[str, str], MonitorAlarm] = {}
    for received in newest_first:
        version = versions.get(received.ecg_id)
        verdict = version.finding if version else Verdict.UNCERTAIN
        if not (version and version.is_withdrawn) and (verdict != Verdict.FALSE or not shown):
            shown.setdefault((received.alarm.name, verdict), received)
    return list(shown.values())


def _is_of_bed(db: sa.Connection, received: MonitorAlarm, bed: monitors.Bed) -> bool:
    """Say whether an alarm came from this bed, for someone who may be the patient in it now."""
    origin, patient = received.alarm.origin, received.patient
    if not (origin and origin.bed == bed.name):
        return False
    if patient == bed.patient or patient.system == IN_CONFLICT:
        return True
    if not bed.patient:
        return patient.system == UNIDENTIFIED
    # The ADT feed may have reported this stay, or a merge, only after the alarm was filed.
    if origin.names_nobody and bed.occupied_since and bed.occupied_since <= received.received_at:
        return True
    return patient in patients.chart_of(db, bed.patient).identities_of(bed.patient)
