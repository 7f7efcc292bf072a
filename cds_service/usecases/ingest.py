"""Use case: accept an ECG or an alarm, and return its result at once or asynchronously.

The input and its job are committed together, or not at all.
"""

import time
from dataclasses import dataclass, replace
from functools import partial

import sqlalchemy as sa

from cds_service.domain import dates, now
from cds_service.domain.ecgs import Ecg, Submission
from cds_service.domain.errors import (
    AnalysisFailedError,
    NotFoundError,
    UnavailableError,
    UnusableError,
)
from cds_service.domain.jobs import Lane
from cds_service.domain.names import StatedName
from cds_service.domain.patients import Chart, ChartUpdate, Patient
from cds_service.fhir.risk_assessment import as_served
from cds_service.store import analyses, assessments, audit, blobs, ecgs, jobs, monitors, patients
from cds_service.usecases import corrections, identity, work
from cds_service.usecases.assessing import (
    alarm_assessment_id_of,
    assess,
    assess_alarm,
    assessment_id_of,
)
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.reanalysis import up_to_date_job_id
from inference.alarms.alarm import Triage
from inference.alarms.triage import missed_deadline
from inference.interpretation import Interpretation
from knowledge.context import Setting

# This much of an alarm's deadline is reserved for storing `uncertain`, or for reporting a failure.
_TIME_TO_ANSWER_S = 0.35
# A longer file waits in a lane of its own, so that it holds up no resting ECG.
_LONGEST_STRIP_S = 120


@dataclass(frozen=True, slots=True)
class IntakeResult:
    """A stored ECG and its job, with the patient and the chart to assess it for."""

    stored: ecgs.StoredEcg
    patient: Patient
    chart: Chart
    job_id: str
    job_is_new: bool
    lane: Lane
    ecg_is_new: bool
    is_claimed: bool = False

    @property
    def ecg_id(self) -> str:
        return self.stored.ecg.id


def assess_later(
    ctx: RequestContext,
    submission: Submission,
    update: ChartUpdate,
    *,
    retry_failed: bool = True,
    unattended: bool = False,
) -> IntakeResult:
    """Store an ECG, and have it assessed in the background."""
    with ctx.app.database.writing() as db:
        intake = receive(
            db, ctx, submission, update, retry_failed=retry_failed, unattended=unattended
        )
    if intake.job_is_new:
        ctx.dispatcher.wake(intake.job_id, intake.lane)
    return intake


def assess_now(ctx: RequestContext, submission: Submission, update: ChartUpdate) -> bytes:
    """Store an ECG, wait for its analysis, and return the RiskAssessment."""
    app, recording = ctx.app, submission.recording
    deadline = time.monotonic() + app.settings.wait_s

    def store(claim: bool) -> tuple[IntakeResult, list[work.Job]]:
        finding = None
        if claim and recording and recording.duration_s <= _LONGEST_STRIP_S:
            # A strip is analysed first, so that one commit stores it together with its result.
            finding = work.try_analysis(recording, ctx.active)
        with app.database.writing() as db:
            intake = receive(db, ctx, submission, update, claim=claim)
            job = work.Job(intake.job_id, ctx.active, intake.stored, recording)
            if finding and intake.job_is_new:
                work.store_results(db, [(job, finding)])
        return intake, [job] if intake.job_is_new and not finding else []

    intake = ctx.dispatcher.run_awaited(store, deadline)
    patient = submission.patient
    assessment_id = assessment_id_of(
        ctx.active.network, intake.job_id, intake.stored.ecg, patient, intake.chart
    )
    if assessment := _await_assessment(ctx, intake.job_id, assessment_id, deadline):
        return as_served(assessment)
    if not ctx.dispatcher.wait([intake.job_id], deadline):
        raise UnavailableError(
            f"The ECG is stored as Observation/{intake.ecg_id}, and its analysis has not finished."
            " Send the request again to get the result"
        )
    with app.database.writing() as db:
        return as_served(assessment_of(db, ctx, intake.job_id, patient, intake.chart))


def _await_assessment(
    ctx: RequestContext, job_id: str, assessment_id: str, deadline: float
) -> assessments.StoredAssessment | None:
    """Wait for a job, and return this assessment if it is then stored and not superseded.

    A job makes the assessment that its request needs, unless the chart has changed in between. So
    most requests find theirs here, and need no further transaction.
    """
    find = partial(assessments.find_stored, assessment_id=assessment_id)
    assessment = ctx.dispatcher.wait_for_result(job_id, find, deadline)
    return assessment if assessment and not assessment.superseded_by else None


def assessment_of(
    db: sa.Connection, ctx: RequestContext, job_id: str, patient: Patient, chart: Chart
) -> assessments.StoredAssessment:
    """Assess the analysis of a job that has ended against a chart, and return the result."""
    analysis = analyses.find(db, job_id, Interpretation)
    if analysis is None:
        (ecg_id,) = jobs.ecgs_of(db, [job_id])
        raise AnalysisFailedError(
            f"The ECG is stored as Observation/{ecg_id}, but its analysis failed."
            " Sending it again starts another try"
        )
    analysis = analyses.over_read_of(db, analysis.ecg.id, ctx.active.models.digest) or analysis
    assessment = assess(db, ctx.active.network, ctx.agent, analysis, patient, chart)
    stored_assessment = assessments.find_stored(db, assessment.id)
    assert stored_assessment
    return stored_assessment


def start_request(ctx: RequestContext, submission: Submission, update: ChartUpdate) -> str:
    """Store an ECG, start its analysis, and return the id of FHIR's asynchronous request."""
    intake = assess_later(ctx, submission, update, unattended=True)
    with ctx.app.database.writing() as db:
        return jobs.add_request(db, ctx.agent, intake.job_id, submission.patient)


def collect_result(ctx: RequestContext, request_id: str) -> assessments.StoredAssessment | None:
    """Return an asynchronous request's assessment, or None while the analysis runs."""
    with ctx.app.database.reading() as db:
        job_id, patient = _request_of(db, ctx, request_id)
        if jobs.any_pending(db, [job_id]):
            return None
    with ctx.app.database.writing() as db:
        assessment = assessment_of(db, ctx, job_id, patient, patients.chart_of(db, patient))
        audit.record(db, ctx.agent, audit.Action.READ, patient, f"RiskAssessment/{assessment.id}")
    return assessment


def forget_request(ctx: RequestContext, request_id: str) -> None:
    with ctx.app.database.writing() as db:
        _request_of(db, ctx, request_id)
        jobs.remove_request(db, request_id)


def _request_of(db: sa.Connection, ctx: RequestContext, request_id: str) -> tuple[str, Patient]:
    if found := jobs.find_request(db, ctx.site, ctx.agent, request_id):
        return found
    raise NotFoundError("This key has no request with this id")


def triage_now(
    ctx: RequestContext,
    submission: Submission,
    update: ChartUpdate,
    unit: str | None,
    started: float,
) -> bytes:
    """Store an alarm and return its RiskAssessment, which is `uncertain` if the deadline passes."""
    with ctx.app.database.writing() as db:
        submission, chart = identify_alarm(db, ctx.agent, submission, update)
        intake = receive_alarm(db, ctx, submission, chart, unit)
    allowed_s = ctx.app.settings.alarm_deadline_s
    deadline = started + max(allowed_s - _TIME_TO_ANSWER_S, allowed_s / 2)
    return as_served(await_verdict(deadline, ctx, intake, submission))


def identify_alarm(
    db: sa.Connection, agent: str, submission: Submission, update: ChartUpdate
) -> tuple[Submission, Chart]:
    """Record an alarm's patient. Return the alarm as it is to be stored, and their chart."""
    assert submission.alarm
    patient, alarm, chart = identity.record_for_alarm(
        db, agent, submission.patient, submission.alarm, update
    )
    name = StatedName(update.name) if update.name else submission.name
    return replace(submission, patient=patient, alarm=alarm, name=name), chart


def receive_alarm(
    db: sa.Connection,
    ctx: RequestContext,
    submission: Submission,
    chart: Chart,
    unit: str | None,
    *,
    claim: bool = False,
) -> IntakeResult:
    """Store an alarm and its job, after `identify_alarm`. Missing limits come from its unit.

    With `claim`, `await_verdict` runs a new job in this process, which saves a transaction.
    """
    alarm = submission.alarm
    assert alarm
    setting = monitors.unit_setting(db, ctx.site, unit, alarm.name)
    limits = alarm.limits.over(setting.limits) if setting else alarm.limits
    notes = ["The unit has no settings for this alarm."] if unit and not setting else []
    alarm = replace(alarm, limits=limits, unit=unit)
    submission = replace(submission, alarm=alarm, notes=(*submission.notes, *notes))
    earlier = _stored_already(db, submission, chart)
    stored = earlier or _store(db, ctx, submission)
    return _with_job(db, ctx, stored, submission, chart, is_new=not earlier, claim=claim)


def await_verdict(
    deadline: float, ctx: RequestContext, intake: IntakeResult, submission: Submission
) -> assessments.StoredAssessment:
    """Return a stored alarm's assessment, which is `uncertain` if the deadline passes first.

    `deadline` is a value of `time.monotonic()`.
    """
    job = work.Job(intake.job_id, ctx.active, intake.stored, submission.recording)
    if intake.is_claimed:
        ctx.dispatcher.start_claimed(job)
    elif intake.job_is_new:
        ctx.dispatcher.wake(job.id, intake.lane, job.recording)
    expected = alarm_assessment_id_of(
        intake.job_id, intake.stored.ecg, intake.patient, intake.chart
    )
    if assessment := _await_assessment(ctx, intake.job_id, expected, deadline):
        return assessment

    with ctx.app.database.writing() as db:
        analysis = analyses.find(db, intake.job_id, Triage)
        if analysis is None:
            work.store_results(db, [(job, missed_deadline())])
            analysis = analyses.find(db, intake.job_id, Triage)
        assert analysis
        return assess_alarm(db, ctx.agent, analysis, intake.patient, intake.chart)


def receive(
    db: sa.Connection,
    ctx: RequestContext,
    submission: Submission,
    update: ChartUpdate,
    *,
    claim: bool = False,
    retry_failed: bool = True,
    unattended: bool = False,
    is_locked: bool = False,
) -> IntakeResult:
    """Store an ECG and its job, within the caller's transaction.

    With `claim`, the caller runs a new job itself. With `retry_failed`, a resend reopens a job that
    has failed. `unattended` says that nobody waits for the result, so an urgent one goes to the
    webhooks. `is_locked` says that the caller holds `corrections.keys_to_lock`.
    """
    if not is_locked:
        patients.lock_keys(db, corrections.keys_to_lock(submission))
    patient = submission.patient
    recorded = identity.record(db, ctx.agent, patient, replace(update, name=None), is_locked=True)
    chart, notes = recorded.chart, recorded.notes
    if submission.origin:
        checked = identity.record_from_file(db, ctx.agent, patient, chart, submission.origin)
        chart, notes = checked.chart, (*notes, *checked.notes)
    if dates.is_born_after(chart.context.birth_date, submission.effective):
        raise UnusableError(
            "The ECG is dated before its patient's birth date. Check both dates, and the patient"
        )
    name = update.stated_name or submission.name
    submission = replace(submission, notes=(*submission.notes, *notes), name=name)
    earlier = None if recorded.is_unreferenced else _stored_already(db, submission, chart)
    stored = earlier or _store(db, ctx, submission)
    # A worker locks its jobs before their patients. The same order here avoids a deadlock.
    intake = _with_job(
        db, ctx, stored, submission, chart, is_new=not earlier, claim=claim, unattended=unattended
    )
    if retry_failed and not intake.job_is_new:
        jobs.reopen(db, intake.job_id)
    identities = chart.identities_of(patient)
    stored = corrections.apply_ecg_message(
        db, ctx.agent, identities, submission, stored, is_new=not earlier
    )
    return replace(intake, stored=stored)


def _with_job(
    db: sa.Connection,
    ctx: RequestContext,
    stored: ecgs.StoredEcg,
    submission: Submission,
    chart: Chart,
    *,
    is_new: bool,
    claim: bool = False,
    unattended: bool = False,
) -> IntakeResult:
    """Add the job that analyses an ECG by today's models and rules, unless there is one."""
    ecg = stored.ecg
    its_jobs = [] if is_new else jobs.of_ecgs(db, [ecg.id])[ecg.id]
    job_id = stored.final_job or up_to_date_job_id(ecg, ctx.active.models.digest, its_jobs)
    lane = _lane_of(submission, unattended)
    job_is_new = jobs.add(
        db, job_id, stored.ecg.id, claimed=claim, unattended=unattended, lane=lane
    )
    if unattended and not job_is_new:
        jobs.leave_unattended(db, job_id)
    if not job_is_new:
        jobs.promote(db, job_id, lane)
    patient, is_claimed = submission.patient, claim and job_is_new
    return IntakeResult(stored, patient, chart, job_id, job_is_new, lane, is_new, is_claimed)


def is_long(submission: Submission) -> bool:
    return bool(submission.origin and submission.origin.duration_s > _LONGEST_STRIP_S)


def _lane_of(submission: Submission, unattended: bool) -> Lane:
    if submission.alarm:
        return Lane.ALARM
    if is_long(submission) or submission.is_backload:
        return Lane.FILE
    return Lane.STRIP if unattended else Lane.AWAITED


def _stored_already(
    db: sa.Connection, submission: Submission, chart: Chart
) -> ecgs.StoredEcg | None:
    """Return the same ECG if it is stored under any of the patient's identities."""
    found = (
        ecgs.find(db, submission.id_under(alias))
        for alias in chart.identities_of(submission.patient)
    )
    return next(filter(None, found), None)


def _store(db: sa.Connection, ctx: RequestContext, submission: Submission) -> ecgs.StoredEcg:
    patient, observation = submission.patient, blobs.put(db, submission.observation)
    for content in submission.origin.contents if submission.origin else ():
        blobs.put(db, content)
    ecg = _as_ecg(submission, ctx.app.settings.care_setting)
    stored = ecgs.StoredEcg(
        ecg,
        patient,
        observation,
        submission.files,
        is_backload=submission.is_backload,
        name=submission.name,
        order=submission.order,
    )
    if ecgs.add(db, stored):
        audit.record(db, ctx.agent, audit.Action.RECEIVE, patient, f"Observation/{stored.ecg.id}")
    return stored


def _as_ecg(submission: Submission, default_setting: Setting) -> Ecg:
    effective = submission.effective
    return Ecg(
        id=submission.id_under(submission.patient),
        effective=effective.text if effective else None,
        taken_at=min(effective.instant, now()) if effective else now(),
        encounter=submission.encounter,
        notes=submission.notes,
        alarm=submission.alarm,
        setting=submission.setting or default_setting,
    )
