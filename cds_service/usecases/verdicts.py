"""Use cases that follow a verdict: confirm a suppression, note an alarm's end, and rehearse."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from cds_service import narrative
from cds_service.domain.destinations import VERDICT
from cds_service.domain.ecgs import AlarmEnd
from cds_service.domain.errors import UnusableError
from cds_service.domain.patients import Patient
from cds_service.store import assessments, ecgs, verdicts
from cds_service.store.database import Database
from cds_service.usecases.assessing import verdict_on
from cds_service.usecases.records import assessment_at
from cds_service.webhooks.notifications import has_subscriber
from inference.alarms.alarm import Triage


def confirm_suppression(database: Database, agent: str, site: str, assessment_id: str) -> None:
    """Record that a receiver held an alarm back on this verdict. A repeat changes nothing."""
    with database.writing() as db:
        assessment = assessment_at(db, site, assessment_id)
        if not assessment.facets.suppressed:
            raise UnusableError("This verdict did not allow its alarm to be held back")
        if not verdicts.is_confirmed(db, assessment):
            verdicts.add_confirmation(db, agent, assessment)


def note_ends(database: Database, site: str, ends: Sequence[AlarmEnd], arrived: datetime) -> None:
    """Note that alarms are over, so that no later verdict tells an alarm manager otherwise."""
    with database.reading() as db:
        if not has_subscriber(db, site, VERDICT):
            return
    with database.writing() as db:
        for end in ends:
            verdicts.add_end(db, site, end, arrived)


def latest_in_words(database: Database, patient: Patient) -> list[str]:
    """Return the newest verdict on a monitor's alarm for this patient, as lines. It may be none."""
    with database.reading() as db:
        if not (assessment_id := verdicts.latest_assessment_id(db, patient)):
            return []
        facets = assessment_at(db, patient.site, assessment_id).facets
        inputs, stored = assessments.inputs_of(db, assessment_id), ecgs.find(db, facets.ecg_id)
    assert stored
    assert stored.ecg.alarm
    triage = verdict_on(stored.ecg.alarm, msgspec.convert(inputs.finding, Triage), inputs.evidence)
    return [
        narrative.verdict(triage.verdict, triage.true_probability),
        *narrative.located_reasons(triage),
        *stored.ecg.notes,
        "The alarm may be held back." if facets.suppressed else "The alarm must sound.",
        narrative.DISCLAIMER,
    ]
