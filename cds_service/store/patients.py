"""Patients, their charts, and the links and merges between one person's identities."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict, astuple, replace
from functools import lru_cache

import msgspec
import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.errors import RequestError
from cds_service.domain.patients import (
    NO_AUTHORITY,
    Chart,
    Patient,
    are_different_people,
)
from cds_service.store import prepared
from cds_service.store.database import insert_new
from cds_service.store.tables import chart_aliases, charts, identifiers, merges, patients

_LATEST = (
    sa.select(charts.c.chart)
    .where(charts.c.patient_id == patients.c.id)
    .order_by(charts.c.number.desc())
    .limit(1)
)
_OWN_CHARTS = sa.select(patients.c.id, _LATEST.scalar_subquery().label("chart")).where(
    patients.c.id.in_(sa.bindparam("ids", expanding=True))
)
_ADD_CHART = charts.insert().returning(charts.c.number)
_LATER = charts.alias("later")
_CLAIMS = (
    sa.select(chart_aliases.c.alias_id, *patients.c["site", "system", "value"])
    .select_from(chart_aliases.join(charts).join(patients))
    .where(chart_aliases.c.alias_id.in_(sa.bindparam("alias_ids", expanding=True)))
    .where(
        ~sa.exists().where(_LATER.c.patient_id == patients.c.id, _LATER.c.number > charts.c.number)
    )
)

_SOURCE, _TARGET, _LATER_MERGE = (
    patients.alias("source"),
    patients.alias("target"),
    merges.alias("later"),
)
_IDS: sa.BindParameter[list[str]] = sa.bindparam("ids", expanding=True)
_MERGES_OF_PATIENTS = (
    sa.select(*_SOURCE.c["site", "value", "system"], *_TARGET.c["site", "value", "system"])
    .join_from(merges, _SOURCE, merges.c.source_id == _SOURCE.c.id)
    .join(_TARGET, merges.c.target_id == _TARGET.c.id)
    .where(merges.c.source_id.in_(_IDS) | merges.c.target_id.in_(_IDS), merges.c.merged)
    .where(
        ~sa.exists().where(
            _LATER_MERGE.c.source_id == merges.c.source_id, _LATER_MERGE.c.number > merges.c.number
        )
    )
    .order_by(merges.c.number)
)
MAX_SYSTEMS = 20
ANY_SYSTEM = "any system"  # No sender can use this system, since it contains a space.
_LOCK = (
    sa.select(patients.c.id)
    .where(patients.c.id.in_(_IDS))
    .order_by(patients.c.id.collate("C"))
    .with_for_update(key_share=True)
)
_KEYS = sa.func.unnest(sa.bindparam("keys", type_=sa.ARRAY(sa.BigInteger))).column_valued("key")
_LOCK_EACH = sa.select(sa.func.pg_advisory_xact_lock(_KEYS))


class SeveralPatientsError(RequestError):
    """An identifier without a system fits several people. `choices` has an identity of each."""

    def __init__(self, choices: Collection[Patient]) -> None:
        cause = "several patients have this identifier: give system|value, or Patient/ and an id"
        super().__init__(cause, "patient")
        self.choices = choices


def chart_of(db: sa.Connection, patient: Patient, own: Chart | None = None) -> Chart:
    """Return the chart as it stands, joined to those of the patients merged with this one.

    A caller that has read the patient's `own` chart passes it, to save a query.
    """
    chart = _linked_chart(db, patient, own)
    merged = merges_in_force(db, chart.identities_of(patient))
    if not merged:
        return chart
    joined, identities = Chart(), list(chart.identities_of(patient))
    # Where the charts disagree, that of the patient who survived the merge wins, by coming last.
    survivors = [target for target in merged.values() if target not in merged]
    for member in (patient, *merged, *dict.fromkeys(survivors)):
        member_chart = chart if member == patient else _linked_chart(db, member)
        joined = joined.joined_to(member_chart, member)
        identities += member_chart.identities_of(member)
    disputed = tuple(name for name in chart.disputed if name not in identities)
    return replace(joined, aliases=tuple(dict.fromkeys(identities))[1:], disputed=disputed)


def identities_of(db: sa.Connection, patient: Patient) -> tuple[Patient, ...]:
    """Return every identity under which this patient is known."""
    return chart_of(db, patient).identities_of(patient)


def charts_of(db: sa.Connection, listed: Collection[Patient]) -> dict[Patient, Chart]:
    """Return `chart_of` each patient. Only those who were merged take queries of their own."""
    own = own_charts(db, listed)
    linked = _linked_charts(db, {patient: own.get(patient) or Chart() for patient in listed})
    identities = {patient: chart.identities_of(patient) for patient, chart in linked.items()}
    merged = merges_in_force(db, {each for names in identities.values() for each in names})
    members = {*merged, *merged.values()}
    return {
        patient: chart if members.isdisjoint(identities[patient]) else chart_of(db, patient)
        for patient, chart in linked.items()
    }


def _linked_chart(db: sa.Connection, patient: Patient, own: Chart | None = None) -> Chart:
    return _linked_charts(db, {patient: own or own_chart(db, patient) or Chart()})[patient]


def _linked_charts(db: sa.Connection, own: Mapping[Patient, Chart]) -> dict[Patient, Chart]:
    """Return each patient's chart, joined to that of whoever lists this identity as an alias.

    An identifier links nobody if two patients claim it, as with a dummy number, or if it was sent
    with another person's birth date and sex. A merge settles both cases.
    """
    found = dict(own)
    linkable = {each: chart for each, chart in own.items() if each.system or chart.aliases}
    ids = [name.id for patient, chart in linkable.items() for name in chart.identities_of(patient)]
    claimants = defaultdict(list)
    for row in prepared.rows(db, _CLAIMS, {"alias_ids": ids}) if ids else ():
        claimants[row.alias_id].append(from_row(row))
    links = {
        patient: (
            claimants[patient.id] if _are_one_person(db, claimants[patient.id]) else [],
            [name for name in chart.aliases if _are_one_person(db, claimants[name.id])],
        )
        for patient, chart in linkable.items()
    }
    stored = own_charts(db, [name for pair in links.values() for names in pair for name in names])

    for patient, (owners, aliases) in links.items():
        chart, names = own[patient], dict.fromkeys((*owners, *aliases))
        disputed = tuple(
            name
            for name in names
            if name in stored and are_different_people(chart.context, stored[name].context)
        )
        linked = [name for name in names if name not in disputed]
        if owners and owners[0] in linked:
            chart = chart.joined_to(stored[owners[0]], owners[0])
        found[patient] = replace(chart, aliases=tuple(linked), disputed=disputed)
    return found


def identities_by_rank(db: sa.Connection, patient: Patient) -> dict[Patient, int]:
    """Return all of a person's identities, each with a rank for naming them to an EHR.

    Those of the survivor of a merge have 0, the given patient's own have 1, and the rest 2.
    """
    identities = identities_of(db, patient)
    merged = merges_in_force(db, identities)
    survivors = [target for target in merged.values() if target not in merged]
    ranks: dict[Patient, int] = {}
    for rank, members in enumerate((survivors, [patient], identities)):
        # A record number is linked to a Patient resource, and through that to its other numbers.
        for member in dict.fromkeys(members):
            for linked in _linked_chart(db, member).identities_of(member):
                for identity in _linked_chart(db, linked).identities_of(linked):
                    ranks.setdefault(identity, rank)
    return ranks


def own_chart(db: sa.Connection, patient: Patient) -> Chart | None:
    """Return the chart under this one identity, or None if the patient is not stored."""
    return own_charts(db, [patient]).get(patient)


def own_charts(db: sa.Connection, identities: Collection[Patient]) -> dict[Patient, Chart]:
    """Return the chart under each of these identities that is stored."""
    by_id = {identity.id: identity for identity in identities}
    rows = prepared.rows(db, _OWN_CHARTS, {"ids": list(by_id)}) if identities else ()
    return {by_id[row.id]: msgspec.convert(row.chart or {}, Chart) for row in rows}


def add(db: sa.Connection, patient: Patient) -> bool:
    """Store a patient, and say whether they are new."""
    return insert_new(db, patients, id=patient.id, **asdict(patient))


def add_chart(db: sa.Connection, patient: Patient, chart: Chart, previous: Chart) -> None:
    row = {"patient_id": patient.id, "chart": chart, "created_at": now()}
    (number,) = prepared.first(db, _ADD_CHART, row)
    for alias in chart.aliases:
        insert_new(db, chart_aliases, alias_id=alias.id, chart=number)
    for alias in sorted(set(chart.aliases) - set(previous.aliases), key=astuple):
        insert_new(db, identifiers, **asdict(alias))


def with_id(db: sa.Connection, patient_id: str) -> Patient:
    return from_row(db.execute(patients.select().filter_by(id=patient_id)).one())


def lock(db: sa.Connection, *stored: Patient) -> None:
    """Make other transactions that lock any of these stored patients wait until this one ends.

    They are locked in the order of their ids, so two batches cannot deadlock.
    """
    if stored and db.dialect.name == "postgresql":  # SQLite has one writer.
        prepared.rows(db, _LOCK, {"ids": [patient.id for patient in stored]})


def lock_keys(db: sa.Connection, keys: Iterable[str]) -> None:
    """Make other transactions that lock any of these keys wait until this one ends.

    A key is a patient's id or an ECG's label, and need not be stored yet. A transaction takes all
    of its locks in one call, before it writes. They are taken in a fixed order, so two transactions
    cannot deadlock. SQLite has one writer and needs none.
    """
    if db.dialect.name == "postgresql":
        digests = (hashlib.sha256(key.encode()).digest() for key in keys)
        numbers = {int.from_bytes(digest[:8], signed=True) for digest in digests}
        prepared.rows(db, _LOCK_EACH, {"keys": sorted(numbers)})


def from_row(row: sa.Row[*tuple[object, ...]]) -> Patient:
    return Patient(row.site, row.value, row.system)


def patient_at(db: sa.Connection, site: str, patient_id: str) -> Patient | None:
    """Return the patient with this id, if they are at this site."""
    row = db.execute(patients.select().filter_by(site=site, id=patient_id)).first()
    return from_row(row) if row else None


def add_merge(db: sa.Connection, source: Patient, target: Patient, *, merged: bool) -> None:
    """Record a merge, or its undoing. The last row about a source is the one in force."""
    row = {"source_id": source.id, "target_id": target.id, "merged": merged, "created_at": now()}
    db.execute(merges.insert(), row)


def merges_in_force(db: sa.Connection, identities: Collection[Patient]) -> dict[Patient, Patient]:
    """Return the merges in force, as source: target, that reach these patients by any chain."""
    found: dict[Patient, Patient] = {}
    asked: set[Patient] = set()
    while fresh := {*identities, *found, *found.values()} - asked:
        asked |= fresh
        for row in prepared.rows(db, _MERGES_OF_PATIENTS, {"ids": [each.id for each in fresh]}):
            found[Patient(*row[:3])] = Patient(*row[3:])
    return found


def ids_of(db: sa.Connection, patient: Patient | None) -> Collection[str] | None:
    """Return the ids of a patient, of their aliases and of those merged with them."""
    if patient is None:
        return None
    return [identity.id for identity in identities_of(db, patient)]


def with_identifier(db: sa.Connection, site: str, value: str) -> Patient:
    """Return the one person who has this identifier in any system.

    If there is none, return an identity that has no records. If there are several, refuse: two
    hospitals can give one number to two people. A monitor's number with no assigning authority
    counts only if no other identifier matches.
    """
    people = people_with(db, site, value, or_id=False)
    people = [person for person in people if person.system != NO_AUTHORITY] or people
    if len(people) > 1:
        raise SeveralPatientsError(people)
    return people[0] if people else Patient(site, value, ANY_SYSTEM)


def people_with(db: sa.Connection, site: str, value: str, *, or_id: bool) -> list[Patient]:
    """Return an identity of each person who has this identifier in any system, or this FHIR id."""
    own, listed = (
        sa.select(table.c.system).filter_by(site=site, value=value).limit(MAX_SYSTEMS + 1)
        for table in (patients, identifiers)
    )
    stored = {system for system in db.scalars(own) if system or or_id}
    systems = sorted(stored.union(db.scalars(listed)))
    if len(systems) > MAX_SYSTEMS:
        return [Patient(site, value, system) for system in systems]
    people: dict[str, Patient] = {}
    for system in systems:
        ids = ids_of(db, name := Patient(site, value, system)) or ()
        if system in stored or len(ids) > 1:  # A chart may have dropped the alias since.
            people.setdefault(min(ids), name)
    return list(people.values())


def person_id_lookup(db: sa.Connection) -> Callable[[Patient], str]:
    """Return a function that gives all of one person's identities the same pseudonymous id."""
    return lru_cache(10_000)(lambda patient: min(ids_of(db, patient) or ()))


def _are_one_person(db: sa.Connection, identities: list[Patient]) -> bool:
    """Say whether the identities are all merged into one person. An empty list gives False."""
    if len(identities) < 2:
        return bool(identities)
    merged = merges_in_force(db, identities[:1])
    return set(identities) <= {*merged, *merged.values()}
