"""Stores a bedside monitor's alarm, and has it assessed as `$triage-alarm` would.

An alarm is committed as soon as it arrives, so that it can be acknowledged. Its waveforms may lag
by seconds, so they and its job are often committed in a second step, `conclude`.

Everything here blocks. Call it from a thread, and never from the listener's event loop.
"""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import msgspec
import numpy as np
import orjson
import sqlalchemy as sa
from numpy.typing import NDArray

from cds_service.domain import derive_id, now
from cds_service.domain.adt import BedChange, Notification
from cds_service.domain.ecgs import (
    TIME_TOLERANCE_S,
    AlarmWindow,
    AlignedAlarm,
    Submission,
    WaveformSegment,
)
from cds_service.domain.names import PersonName, StatedName
from cds_service.domain.patients import UNIDENTIFIED, Chart, ChartUpdate, Patient
from cds_service.fhir import wire
from cds_service.fhir.lead_codes import MDC
from cds_service.fhir.observations import MDC_CODE_BY_ALARM, MDC_EVT_ALARM, EcgObservation, find_ecg
from cds_service.fhir.subjects import reference_to
from cds_service.fhir.waveforms import ParsedSampledData
from cds_service.store import monitors
from cds_service.store.monitors import MonitorAlarm
from cds_service.usecases import adt, identity, ingest, suppression
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.context import AppContext
from cds_service.usecases.dispatch import ALARM_LANES, Dispatcher
from cds_service.usecases.unit_alarms import BedDays
from cds_service.webhooks.notifications import has_verdict_subscriber
from inference.alarms.alarm import Limits, Triage
from inference.alarms.evidence import HISTORY_S, align_ends
from inference.alarms.triage import triage
from inference.models import ModelSet
from inference.signal.lead_names import standard_name
from knowledge.context import PatientContext

AGENT = "monitor"
# Our choice: it allows for waveforms that lag by 6 s, come once a second, and need analysing.
DEFAULT_DEADLINE_S = 8.0

# This long after its deadline, an alarm that still waits is taken to have lost its listener.
_OVERDUE_AFTER = timedelta(seconds=1)


@dataclass(frozen=True, slots=True)
class PendingAlarm:
    """A stored alarm that has no verdict yet. It has a `job` once its waveforms are stored too.

    `limits` and `models` are those that its job will use. `name` is the patient's, from PID-5.
    Signal from before `since` is left out, as it may be that of the bed's previous patient.
    """

    received: MonitorAlarm
    notes: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)
    models: ModelSet | None = None
    name: PersonName | None = None
    since: datetime | None = None
    job: tuple[RequestContext, ingest.IntakeResult, Submission] | None = None

    @property
    def remaining_s(self) -> float:
        """The time until its verdict is due."""
        return (self.received.due_at - now()).total_seconds()


class AlarmIngestor:
    """Takes in one site's monitor alarms. It must be started before the first."""

    def __init__(self, app: AppContext, site: str) -> None:
        self._app, self.site, self.settings = app, site, app.settings
        self.dispatcher = Dispatcher(app, ALARM_LANES)
        self._bed_days = BedDays(app.database, app.settings, site)
        if not self.dispatcher.embedded:
            app.warm_up()  # `preview_verdict` runs in this process, even if there are workers.

    def start(self) -> None:
        """Start the background threads, and without a broker the process that judges alarms."""
        if self.dispatcher.embedded:
            with self._app.database.reading() as db:
                self._app.triage_process.start(self._app.registry.at(db, self.site).models)
        self.dispatcher.start()

    def stop(self) -> None:
        self.dispatcher.stop()
        if self.dispatcher.embedded:
            self._app.triage_process.stop()

    def has_verdict_webhook(self) -> bool:
        with self._app.database.reading() as db:
            return has_verdict_subscriber(db, self.site)

    def save_beds(self, updated: Sequence[monitors.Bed]) -> None:
        """Store for the live board the state of these beds, and that the listener is running."""
        with self._app.database.writing() as db:
            monitors.note_listener(db, self.site)
            if updated:
                monitors.put_beds(db, self.site, updated)
        self._bed_days.record(updated)

    def receive_adt(self, message: str, notifications: Sequence[Notification]) -> list[BedChange]:
        return adt.receive(self._app.database, message, notifications)

    def store(
        self,
        aligned: AlignedAlarm,
        patient: Patient,
        context: PatientContext,
        window: AlarmWindow | None,
        name: PersonName | None = None,
        visit: str | None = None,
    ) -> PendingAlarm | None:
        """Commit an alarm, with its waveforms if they are there. Return None for a resend."""
        alarm, arrived = aligned.alarm, aligned.arrived
        patient_id = None if patient.system == UNIDENTIFIED else patient.id
        alarm_id = derive_id(self.site, patient_id, aligned.resend_key)
        with self._app.database.reading() as db:
            whose = adt.attribute(db, patient, name, visit, aligned)
        patient, alarm = whose.patient, replace(alarm, conflict=whose.conflict or alarm.conflict)
        received = MonitorAlarm(
            alarm_id, patient, alarm, aligned.time.isoformat(), arrived, arrived
        )
        # Encoding the waveforms is slow, so it is done before the transaction opens.
        pending = PendingAlarm(received, aligned.notes, name=name, since=whose.since)
        submission = window and _as_submission(pending, window)
        with self._app.database.writing() as db:
            setting = monitors.unit_setting(db, self.site, alarm.unit, alarm.name)
            allowed = timedelta(seconds=(setting and setting.deadline_s) or DEFAULT_DEADLINE_S)
            patient, alarm, chart = identity.record_for_alarm(
                db, AGENT, patient, alarm, ChartUpdate(context)
            )
            if doubt := identity.doubt_about_bare_number(db, patient, context):
                alarm = replace(alarm, conflict=doubt)
            received = replace(received, patient=patient, alarm=alarm, due_at=arrived + allowed)
            limits = alarm.limits.over(setting.limits) if setting else alarm.limits
            models = self._app.registry.at(db, self.site).models
            pending = replace(pending, received=received, limits=limits, models=models)
            if submission and alarm.conflict:
                submission = window and _as_submission(pending, window)
            if not monitors.add_alarm(db, pending.received):
                db.rollback()  # Discard the resend's update of the chart too.
                return None
            return self._add_job(db, pending, submission, chart) if submission else pending

    def conclude(self, pending: PendingAlarm, window: AlarmWindow) -> None:
        """Store an alarm's waveforms, unless it has some already, and wait for its verdict."""
        if not pending.job:
            submission = _as_submission(pending, window)
            with self._app.database.writing() as db:
                if monitors.lock_if_waiting(db, pending.received.id):
                    # The patient's identity may have come into dispute while the alarm waited.
                    submission, chart = ingest.identify_alarm(db, AGENT, submission, ChartUpdate())
                    pending = self._add_job(db, pending, submission, chart)
        if pending.job:
            ingest.await_verdict(time.monotonic() + pending.remaining_s, *pending.job)

    def conclude_overdue(self) -> None:
        """Give a verdict to the alarms whose listener died or lost its database as they waited."""
        with self._app.database.reading() as db:
            overdue = monitors.overdue_alarms(db, self.site, now() - _OVERDUE_AFTER)
        doubt = "The listener failed while the alarm waited for its waveforms"
        for received in overdue:
            self.conclude(PendingAlarm(received), AlarmWindow(doubt=doubt))

    def _add_job(
        self, db: sa.Connection, pending: PendingAlarm, submission: Submission, chart: Chart
    ) -> PendingAlarm:
        alarm = submission.alarm
        assert alarm
        submission = suppression.checked_against_earlier_alarms(
            db, pending.received, chart, submission
        )
        active = self._app.registry.at(db, self.site)
        ctx = RequestContext(self._app, self.dispatcher, self.site, AGENT, active)
        claim = self.dispatcher.embedded
        intake = ingest.receive_alarm(db, ctx, submission, chart, alarm.unit, claim=claim)
        monitors.end_wait(db, pending.received.id, intake.ecg_id)
        return replace(pending, job=(ctx, intake, submission))


def preview_verdict(pending: PendingAlarm, window: AlarmWindow) -> Triage:
    """Return the verdict that an alarm's job would give on this window. Nothing is stored."""
    recording = _as_submission(pending, window).recording
    assert recording
    history = align_ends(recording, HISTORY_S)
    return triage(history, pending.received.alarm.name, pending.limits, pending.models)


def _as_submission(pending: PendingAlarm, window: AlarmWindow) -> Submission:
    """Write the alarm as an Observation and parse it, so that a replay reads the same samples."""
    received, alarm = pending.received, pending.received.alarm
    assert alarm.origin
    alarm = replace(alarm, origin=replace(alarm.origin, doubt=alarm.origin.doubt or window.doubt))
    channels = _since(window.channels, pending.since)
    encoded = write_observation(alarm.name, received.patient, received.effective, channels)
    submission = _read_back(encoded, channels).submission(received.patient, as_alarm=True)
    notes = [*submission.notes, *pending.notes]
    alarm_s = datetime.fromisoformat(received.effective).timestamp()
    past_s = (window.channels[0].end_s or alarm_s) - alarm_s if window.channels else 0.0
    if past_s > TIME_TOLERANCE_S:
        notes.append(f"The waveforms were read to {past_s:.1f} s after the alarm's stated time.")
    if _sample_count(channels) < _sample_count(window.channels):
        notes.append("Signal from the time of the bed's previous patient was left out.")
    name = StatedName(pending.name) if pending.name else None
    return replace(submission, alarm=alarm, notes=tuple(notes), name=name)


def _read_back(encoded: bytes, channels: Sequence[WaveformSegment]) -> EcgObservation:
    """Parse the Observation of these channels. Integer samples are reused, to save parsing them."""
    observation = find_ecg(wire.parse(encoded), [])
    for component, channel in zip(observation.fields.component or (), channels, strict=True):
        if component.value_sampled_data and _are_whole(channel.counts):
            fields = msgspec.structs.asdict(component.value_sampled_data)
            component.value_sampled_data = ParsedSampledData(**fields, numbers=channel.counts)
    return observation


def _since(
    channels: tuple[WaveformSegment, ...], start: datetime | None
) -> tuple[WaveformSegment, ...]:
    """Return the channels without their samples from before a time."""
    if start is None:
        return channels
    kept = []
    for channel in channels:
        assert channel.end_s
        count = int((channel.end_s - start.timestamp()) * channel.rate_hz)
        if count >= len(channel.counts):
            kept.append(channel)
        elif count > 0:
            kept.append(replace(channel, counts=channel.counts[-count:]))
    return tuple(kept)


def _sample_count(channels: Iterable[WaveformSegment]) -> int:
    return sum(len(channel.counts) for channel in channels)


def write_observation(
    name: str, patient: Patient, effective: str, channels: Iterable[WaveformSegment]
) -> bytes:
    """Return an alarm as the Observation that a client would have sent to `$triage-alarm`."""
    components = []
    seen: Counter[str] = Counter()
    for channel in channels:
        seen[channel.name] += 1
        label = channel.name
        # Components with one code would be read as parts of one channel.
        if seen[label] > 1:
            label = f"{'ECG ' * bool(standard_name(label))}{label} no. {seen[label]}"
        components.append({"code": {"text": label}, "valueSampledData": _sampled_data(channel)})
    observation = {
        "resourceType": "Observation",
        "status": "final",
        "code": {"coding": [{"system": MDC, "code": MDC_CODE_BY_ALARM.get(name, MDC_EVT_ALARM)}]},
        "subject": reference_to(patient),
        "effectiveDateTime": effective,
    }
    return msgspec.json.encode(observation | ({"component": components} if components else {}))


def _sampled_data(channel: WaveformSegment) -> dict[str, object]:
    return {
        "origin": {"value": 0, "unit": channel.unit},
        "factor": channel.factor,
        "period": 1000 / channel.rate_hz,
        "dimensions": 1,
        "data": _format_samples(channel.counts),
    }


def _format_samples(counts: NDArray[np.float32]) -> str:
    """Return SampledData's `data`, in which E marks an invalid sample."""
    numbers = np.ascontiguousarray(counts, np.int32 if _are_whole(counts) else np.float32)
    listed = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)
    return listed[1:-1].replace(b",", b" ").replace(b"null", b"E").decode()


def _are_whole(counts: NDArray[np.float32]) -> bool:
    """Say whether all samples are integers, which are written and read back exactly."""
    return bool(((counts == counts.round()) & (np.abs(counts) < 2**31)).all())
