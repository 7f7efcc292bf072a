"""Use case: store what a message says about its patient, unless it contradicts their identity.

Only the patient's own record and the hospital's ADT feed may change a stored birth date or sex. Any
other message that contradicts them may be about someone else, so it is a conflict.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TypeVar

import sqlalchemy as sa

from cds_service.domain import derive_id, now
from cds_service.domain.adt import Detail
from cds_service.domain.dates import is_born_after
from cds_service.domain.ecgs import Alarm, FileOrigin
from cds_service.domain.errors import ConflictError
from cds_service.domain.patients import (
    IN_CONFLICT,
    NO_AUTHORITY,
    Authority,
    Chart,
    ChartUpdate,
    Patient,
    are_different_people,
    conflicts,
)
from cds_service.store import audit, ecgs, patients
from knowledge.context import PatientContext

T = TypeVar("T")

_REMEDY = (
    "Check who the patient is. If the stored record is wrong, correct it in the EHR and open the"
    " patient's chart there, or send the Patient resource with its id"
)


@dataclass(frozen=True, slots=True)
class Recorded:
    """The chart after an update. `notes` name any correction of the birth date or sex.

    `is_unreferenced` says that the patient is new and linked to nobody, so they have no records.
    """

    chart: Chart
    notes: tuple[str, ...] = ()
    is_unreferenced: bool = False


def record(
    db: sa.Connection, agent: str, patient: Patient, update: ChartUpdate, *, is_locked: bool = False
) -> Recorded:
    """Store a patient and an update of their chart, or raise `ConflictError` and update nothing.

    `is_locked` says that the caller has locked the patient's id in this transaction.
    """
    stored = patients.own_chart(db, patient)
    if stored is None or not (is_locked or stored.updated(update) == stored):
        if not is_locked:
            patients.lock_keys(db, [patient.id])
        # Another transaction may have written since the read.
        stored = None if patients.add(db, patient) else patients.own_chart(db, patient)
    own_chart = stored or Chart()
    # Nothing can refer to a new patient who is known only by a FHIR id, which saves queries.
    is_unreferenced = stored is None and not patient.system

    def with_links(own: Chart) -> Chart:
        return own if is_unreferenced and not own.aliases else patients.chart_of(db, patient, own)

    chart, corrected = None, []
    if update.authority is Authority.SENDER:
        chart = with_links(own_chart)
        _refuse_conflict(patient, chart, update)
        if not is_unreferenced:
            _refuse_birth_after_stored_ecg(db, patient, chart, update)
        # A sender's name for the patient is stored with its ECG, and is withdrawn with it.
        update = replace(_keeping_precise_birth_date(update, chart), name=None)
    elif update.authority is Authority.PATIENT_RESOURCE and are_different_people(
        own_chart.context, update.context
    ):
        raise ConflictError(
            "The birth date and the sex are both not those on record for this patient id, so this"
            " looks like another person. Only a hook call from the EHR can change both at once"
        )
    else:
        corrected = conflicts(own_chart.context, update.context)

    if (updated := own_chart.updated(update)) != own_chart:
        patients.add_chart(db, patient, updated, own_chart)
        chart = with_links(updated)
        # A record number that the patient now lists may have been sent with another birth date.
        newly_linked = set(chart.aliases) & (set(updated.aliases) - set(own_chart.aliases))
        for other in patients.own_charts(db, newly_linked).values():
            corrected = sorted({*corrected, *conflicts(other.context, updated.context)})
    if corrected:
        audit.record(db, agent, audit.Action.CORRECT_PATIENT, patient, " and ".join(corrected))
    chart = chart or with_links(own_chart)
    if chart.context != updated.context:
        # The message is newer than whatever is stored under the patient's other identities.
        chart = replace(chart, context=chart.updated(update).context)
    notes = (f"The Patient resource changed the {what} on record." for what in corrected)
    return Recorded(chart, tuple(notes), is_unreferenced and not chart.aliases)


def record_from_adt(
    db: sa.Connection,
    agent: str,
    patient: Patient,
    update: ChartUpdate,
    details: Collection[Detail],
) -> None:
    """Set some details to those of an ADT message, which may be none. The caller holds the locks.

    They also go into any record that lists the patient's number, since that record's come first.
    """

    def chosen(detail: Detail, stated: T, stored: T) -> T:
        return stated if detail in details else stored

    identities = patients.identities_of(db, patient)
    corrected: set[str] = set()
    for holder, old in patients.own_charts(db, identities).items():
        if holder != patient and patient not in old.aliases:
            continue
        stated, known = update.context, old.context
        born = chosen(Detail.BIRTH_DATE, stated.birth_date, known.birth_date)
        context = replace(known, birth_date=born, sex=chosen(Detail.SEX, stated.sex, known.sex))
        new = replace(old, context=context, name=chosen(Detail.NAME, update.name, old.name))
        if holder == patient:
            new = replace(new, aliases=chosen(Detail.IDENTIFIERS, update.aliases, old.aliases))
        if new != old:
            patients.add_chart(db, holder, new, old)
            corrected.update(conflicts(known, context))
    if corrected:
        what = " and ".join(sorted(corrected))
        audit.record(db, agent, audit.Action.CORRECT_PATIENT, patient, what)


def record_from_file(
    db: sa.Connection, agent: str, patient: Patient, chart: Chart, origin: FileOrigin
) -> Recorded:
    """Add what a file says of its patient to their chart, or raise `ConflictError`.

    The caller has locked the patient's id. The file's record number is never linked to the patient,
    since it was typed at a cart.
    """
    identities, named, notes = chart.identities_of(patient), origin.patient, []
    # Carts pad numbers with zeros. That is too little to link two records, but contradicts nothing.
    numbers = {(identity.system, identity.value.lstrip("0")) for identity in identities}
    if named and (named.system, named.value.lstrip("0")) not in numbers:
        systems = {identity.system for identity in identities}
        others = patients.identities_of(db, named)
        if set(others).isdisjoint(identities) and any(o.system in systems for o in others):
            raise ConflictError(
                "The record number in the file is another patient's",
                remedy="Check that the file is this patient's",
            )
        if named.value.lstrip("0") not in (value for _, value in numbers):
            notes.append("The record number in the file is not known to be this patient's.")
    if origin.person != PatientContext():
        chart = record(db, agent, patient, ChartUpdate(origin.person), is_locked=True).chart
    return Recorded(chart, tuple(notes))


def record_for_alarm(
    db: sa.Connection, agent: str, patient: Patient, alarm: Alarm, update: ChartUpdate
) -> tuple[Patient, Alarm, Chart]:
    """Return the patient to store an alarm under, the alarm, and the chart to judge it by.

    An alarm is never refused for a conflict. It is stored under a placeholder patient, and the
    conflict makes its verdict `uncertain`.
    """
    update = replace(update, authority=Authority.SENDER)
    try:
        return patient, alarm, record(db, agent, patient, update).chart
    except ConflictError as error:
        stated = update.context
        placeholder = Patient(
            patient.site, derive_id(patient.id, stated.birth_date, stated.sex), IN_CONFLICT
        )
        conflict = f"{error.cause}, so the alarm is not filed under {patient.reference}"
        chart = record(db, agent, placeholder, replace(update, aliases=())).chart
        return placeholder, replace(alarm, conflict=conflict), chart


def doubt_about_bare_number(
    db: sa.Connection, patient: Patient, stated: PatientContext
) -> str | None:
    """Say why an alarm must be `uncertain`, if its patient's number has no assigning authority.

    The same number may belong to a stored patient for whom the models are not valid, such as a
    child. The two are not linked on that guess, but the guess is enough to keep the alarm.
    """
    if patient.system != NO_AUTHORITY:
        return None
    same_number = patients.people_with(db, patient.site, patient.value, or_id=True)
    for other in set(same_number) - {patient}:
        other_record = patients.chart_of(db, other).context
        if other_record.evidence_on(now().date()).reason_to_withhold and not conflicts(
            other_record, stated
        ):
            return (
                "The patient's number has no assigning authority, and may be that of a child or of"
                " a patient with circulatory support"
            )
    return None


def _refuse_conflict(patient: Patient, chart: Chart, update: ChartUpdate) -> None:
    if patient.system and chart.disputed:
        raise ConflictError(
            "Two patients with different birth dates and sexes have this identifier",
            remedy="Name the patient by their id, or merge the two if they are one person",
        )
    if differing := conflicts(chart.context, update.context):
        what, verb = " and ".join(differing), "conflict" if differing[1:] else "conflicts"
        raise ConflictError(f"The {what} {verb} with this patient's record", remedy=_REMEDY)


def _refuse_birth_after_stored_ecg(
    db: sa.Connection, patient: Patient, chart: Chart, update: ChartUpdate
) -> None:
    """Refuse a first birth date that is after a stored ECG, whose result it would withhold."""
    born = None if chart.context.birth_date else update.context.birth_date
    if born and is_born_after(born, ecgs.earliest_time(db, chart.identities_of(patient))):
        cause = "The birth date is after an ECG that is on record for this patient"
        raise ConflictError(cause, remedy=_REMEDY)


def _keeping_precise_birth_date(update: ChartUpdate, chart: Chart) -> ChartUpdate:
    """Drop a birth date that is only a year or a month, if the chart has the day."""
    stated, known = update.context.birth_date, chart.context.birth_date
    if stated and known and stated < known:
        return replace(update, context=replace(update.context, birth_date=None))
    return update
