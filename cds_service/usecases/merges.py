"""Merges two patients, or undoes that, for the FHIR operations and the ADT feed alike."""

from collections.abc import Iterable

import sqlalchemy as sa

from cds_service.domain.errors import UnusableError
from cds_service.domain.patients import Patient
from cds_service.store import audit, patients
from cds_service.webhooks.reports import queue_after_merge


def lock(db: sa.Connection, site: str, involved: Iterable[Patient]) -> None:
    """Serialise a site's merges: two with no patient in common could still form a cycle."""
    patients.lock_keys(db, [f"merges at {site}", *(patient.id for patient in involved)])


def merge_or_unmerge(
    db: sa.Connection, agent: str, source: Patient, target: Patient, *, merged: bool
) -> bool:
    """Merge `source` into `target` or undo that, after `lock`. Say whether anything changed."""
    if source == target:
        raise UnusableError("The source and the target are the same patient")
    for patient in source, target:
        patients.add(db, patient)
    in_force = patients.merges_in_force(db, [source])
    if source in in_force and in_force[source] != target:
        raise UnusableError("The source is merged into another patient. Unmerge those first")
    if source not in in_force and target in in_force:
        raise UnusableError("The target is merged into the source. Swap the two")
    if (source in in_force) == merged:
        return False
    patients.add_merge(db, source, target, merged=merged)
    queue_after_merge(db, [source, target])
    action = audit.Action.MERGE if merged else audit.Action.UNMERGE
    audit.record(db, agent, action, source, f"target:{target.id}")
    audit.record(db, agent, action, target, f"source:{source.id}")
    return True
