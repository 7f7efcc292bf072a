"""Use cases: load what each site has in service, and activate and roll back its own models."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec
import sqlalchemy as sa

from cds_service.domain.errors import SetupError
from cds_service.store import activations, audit, blobs
from cds_service.store.activations import Kind
from cds_service.store.database import Database
from inference.alarms.alarm import AlarmType
from inference.alarms.triage import model_name
from inference.models import ModelError, ModelSet, model_of, shipped
from inference.site_models import model_origins, with_site_models
from knowledge.codes import SHIPPED_CODES, CodeSets
from knowledge.network import AfNetwork, open_network

if TYPE_CHECKING:
    from inference.learning import Track

T = TypeVar("T")

log = logging.getLogger(__name__)


class UnmeasuredAlarmModelError(SetupError):
    """An alarm model was offered without the records to measure it on."""


class BelowFloorError(SetupError):
    """An alarm model would call too many of the site's true alarms false."""


@dataclass(frozen=True, slots=True)
class ActiveModels:
    """What a site has in service. `topics` has the choices that it has made for its cards."""

    models: ModelSet
    network: AfNetwork
    codes: CodeSets
    topics: Mapping[str, str] = field(default_factory=dict)


class ModelRegistry:
    """Caches each site's `ActiveModels` in this process.

    It checks the database on every use, so an activation applies to the very next request in every
    process.
    """

    def __init__(self) -> None:
        self.packaged = ActiveModels(shipped(), open_network(), SHIPPED_CODES)
        self._by_site: dict[str, tuple[int | None, ActiveModels]] = {}

    def at(self, db: sa.Connection, site: str) -> ActiveModels:
        return self.after(db, site, activations.last_change(db, site))

    def after(self, db: sa.Connection, site: str, change: int | None) -> ActiveModels:
        """Return what `at` does, for a caller that has just read the site's last change."""

        def load(kind: Kind, read: Callable[[bytes], T], packaged: T) -> T:
            digest = activations.active(db, site, kind)
            return read(blobs.get(db, digest)) if digest else packaged

        loaded_at, active = self._by_site.get(site, (None, self.packaged))
        if loaded_at != change:
            active = ActiveModels(
                models_at(db, site),
                load(Kind.NETWORK, AfNetwork.restored, self.packaged.network),
                load(Kind.CODES, CodeSets, self.packaged.codes),
                topic_choices_at(db, site),
            )
            self._by_site[site] = change, active
        return active


def in_service(database: Database, site: str) -> ModelSet:
    """Return a site's own models, combined with this release's packaged ones."""
    with database.reading() as db:
        return up_to_date(models_at(db, site))[0]


def models_at(db: sa.Connection, site: str) -> ModelSet:
    digest = activations.active(db, site, Kind.MODELS)
    return stored_models(db, digest) if digest else shipped()


def topic_choices_at(db: sa.Connection, site: str) -> dict[str, str]:
    digest = activations.active(db, site, Kind.TOPICS)
    return msgspec.json.decode(blobs.get(db, digest), type=dict[str, str]) if digest else {}


def stored_models(db: sa.Connection, digest: str) -> ModelSet:
    return shipped().changed_to(blobs.get_model_set(db, digest))


@dataclass(frozen=True, slots=True)
class Activated:
    """A site's models after an activation, and the text of any alarm models' measurement."""

    models: ModelSet
    measurement: str


def activate(
    database: Database,
    agent: str,
    site: str,
    files: Mapping[str, bytes],
    records: Path | None = None,
    track: "Track" = lambda items, _description: items,
) -> Activated:
    """Add these models to those that a site has in service.

    An alarm model is first measured on the site's held-out `records`, and nothing is activated
    unless it keeps enough of their true alarms. `track` shows the progress of that.
    """
    proposed = with_site_models(in_service(database, site), files)
    names = sorted(set(map(model_of, files)))
    measurement = ""
    if alarm_types := [kind for kind in AlarmType if model_name(kind) in names]:
        measurement = _enforce_floor(database, agent, site, proposed, alarm_types, records, track)
    with database.writing() as db:
        activations.lock(db)
        models = with_site_models(upgrade_models(db, agent, site), files)
        _store(db, agent, site, models, f"{', '.join(names)}. {measurement}".strip(), undoable=True)
    return Activated(models, measurement)


def _enforce_floor(
    database: Database,
    agent: str,
    site: str,
    proposed: ModelSet,
    alarm_types: list[AlarmType],
    records: Path | None,
    track: "Track",
) -> str:
    """Measure some alarm models and describe the result, or refuse them if one is below the floor.

    A refusal is audited with the hash of the labels, so that trying other labels leaves a trace.
    """
    if records is None:
        raise UnmeasuredAlarmModelError(
            "An alarm model must be measured before it goes into service: add --records."
        )
    # Imported here, since serving must not load the training code.
    from inference.training import sites
    from inference.training.datasets.site import LABELS
    from inference.training.tasks import TrainingJob

    counts = sites.measure_alarms(TrainingJob(records, track=track, models=proposed), alarm_types)
    labels = hashlib.sha256((records / LABELS).read_bytes()).hexdigest()
    measurement = " ".join([*(count.text for count in counts), f"Labels: {labels[:12]}."])
    if all(count.meets_floor for count in counts):
        return measurement
    with database.writing() as db:
        entity = f"models:{proposed.digest} {measurement}"
        audit.record(db, agent, audit.Action.REFUSE, site, entity)
    lines = [c.text + (f" It lost {', '.join(c.lost[:10])}." if c.lost else "") for c in counts]
    if any(count.meets_floor for count in counts):
        lines.append("--only takes a model that meets the floor by itself.")
    raise BelowFloorError("\n  ".join(["Nothing was activated.", *lines]))


def roll_back(database: Database, agent: str, site: str) -> ModelSet:
    with database.writing() as db:
        activations.roll_back(db, agent, site, Kind.MODELS)
        return upgrade_models(db, agent, site)


def upgrade_all_sites(db: sa.Connection) -> None:
    """Apply `upgrade_models` to every site that has activated models of its own."""
    for site in activations.sites(db, Kind.MODELS):
        upgrade_models(db, "upgrade", site)


def upgrade_models(db: sa.Connection, agent: str, site: str) -> ModelSet:
    """Combine a site's own models with this release's, and withdraw any that no longer fit."""
    stored = models_at(db, site)
    models, withdrawn = up_to_date(stored)
    if models.digest != stored.digest:
        for name, reason in withdrawn.items():
            log.warning("Site %s is back on the packaged %s model. %s", site, name, reason)
        note = " ".join(["Moved to this release's models.", *withdrawn.values()])
        _store(db, agent, site, models, note, undoable=False)
    return models


def up_to_date(stored: ModelSet) -> tuple[ModelSet, dict[str, str]]:
    """Return the packaged models plus a stored set's own, and why any of those was left out."""
    own = {
        name: {file: content for file, content in stored.files.items() if model_of(file) == name}
        for name in model_origins(stored.files)
    }
    if (
        shipped().with_models({f: stored.files[f] for n in own for f in own[n]}).files
        == stored.files
    ):
        return stored, {}
    models, withdrawn = shipped(), {}
    for name, files in own.items():
        try:
            models = with_site_models(models, files)
        except ModelError as error:
            withdrawn[name] = str(error)
    return models, withdrawn


def _store(
    db: sa.Connection, agent: str, site: str, models: ModelSet, note: str, *, undoable: bool
) -> None:
    blobs.put_model_set(db, models.digest, models.files)
    digest = None if models.digest == shipped().digest else models.digest
    activations.activate(db, agent, site, Kind.MODELS, digest, note, undoable=undoable)
