"""Fills PostgreSQL with copies of five real assessments, by SQL.

Each copy has its own ECG, analysis and two events. Its resource is that of its template, byte for
byte. The columns that are searched vary: five years with one model set each, every risk, and
probabilities that cluster near 0% and 100%. Each ECG is a back-load with a preliminary report.
One copy in 100 supersedes the one before it, and one in 1,000 is withdrawn.
"""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from pathlib import Path

import sqlalchemy as sa

from benchmarks.serving import TAKEN
from cds_service.cli.examples import alarm, observation
from cds_service.domain.patients import Patient
from cds_service.store import audit, blobs, counts, tables
from cds_service.store.database import Database
from inference.models import ModelSet
from inference.signal.simulate import simulate
from tests.support import bedside
from tests.support.deployment import Deployment, deployed
from tests.support.messages import TRIAGE, ecg
from tests.support.stored import open_database

PER_PATIENT = 20
ECG_SHARE = 0.7  # The other copies are alarms.
MODEL_SETS = [ModelSet({"year.json": b"%d" % year}) for year in range(2021, 2026)]

_TEMPLATES = 5
_MORE_MEMORY = "SET LOCAL maintenance_work_mem = '512MB'; SET LOCAL work_mem = '256MB'"
_COPIES = """
CREATE UNLOGGED TABLE copy AS
SELECT n, template.number AS template, is_second, n % 1000 = 3 AS is_withdrawn,
    md5('e' || n - is_second::int)::uuid::text AS ecg,
    md5('j' || n - is_second::int)::uuid::text AS job,
    md5('a' || n)::uuid::text AS id, person.id AS patient, 'e' || n / 4 AS encounter,
    timestamptz '2021-01-01Z' + n::float / :size * interval '1826 days' AS moment, year.models,
    CASE WHEN template.probability < 0 THEN -1
        WHEN template.probability < 50 THEN round((50 * random() ^ 12)::numeric, 2)
        ELSE round((100 - 60 * random() ^ 6)::numeric, 2) END AS probability
FROM generate_series(0, :size - 1) n CROSS JOIN LATERAL (SELECT n % 100 = 1) AS flags(is_second)
JOIN assessments template ON template.number = (ARRAY[1, 1, 1, 1, 1, 2, 3, 4, 4, 5])[1 + n % 10]
JOIN patients person ON person.value = 'p' || n / :per_patient
JOIN unnest(CAST(:models AS text[])) WITH ORDINALITY year(models, place)
    ON year.place = 1 + n * 5 / :size
ORDER BY n
"""
_RISK = """CASE WHEN copy.probability >= 50 THEN 'high' WHEN copy.probability >= 20 THEN 'moderate'
    WHEN copy.probability >= 1 THEN 'low' WHEN copy.probability >= 0 THEN 'negligible'
    ELSE '-' END"""
_VALUES_BY_TABLE = {
    "ecgs": {"id": "ecg", "taken_at": "moment", "is_backload": "template.alarm IS NULL"},
    "analyses": {"id": "job", "ecg_id": "ecg", "models": "copy.models"},
    "assessments": {
        "id": "copy.id",
        "analysis_id": "job",
        "kind": f"finding || ' ' || {_RISK} || ' ' || left(copy.models, 12)",
        "occurred_at": "moment",
        "probability": "copy.probability",
    },
    "reports": {
        "ecg_id": "ecg",
        "assessment_id": "copy.id",
        "is_backload": "true",
        "status": "CASE WHEN is_withdrawn THEN 'entered-in-error' ELSE status END",
        "taken_at": "moment",
        "updated_at": "moment",
    },
}
_COMMON_VALUES = {"patient_id": "patient", "created_at": "moment", "encounter": "copy.encounter"}
# These need the numbers that the copies were given.
_INDEXES = {
    "assessment_terms": """
        INSERT INTO assessment_terms
        SELECT term.parameter, term.code, made.number, made.site, made.kind, made.occurred_at,
            made.probability
        FROM copy JOIN assessments made USING (id)
        JOIN assessment_terms term ON term.assessment_number = copy.template
        UNION ALL SELECT 'history', 'reassessed', number, site, kind, occurred_at, made.probability
        FROM copy JOIN assessments made ON made.analysis_id = copy.job WHERE is_second""",
    "unread_statements": """
        INSERT INTO unread_statements (number, code, site, is_backload, priority, taken_at)
        SELECT made.number, term.code, made.site, made.is_backload, made.priority, made.taken_at
        FROM copy JOIN reports made ON made.assessment_id = copy.id AND NOT is_withdrawn
        JOIN unread_statements term ON term.number = copy.template""",
    "withdrawals": """
        INSERT INTO withdrawals (ecg_id, reason, created_at)
        SELECT ecg, 'entered-in-error', moment FROM copy WHERE is_withdrawn""",
}
_SEALS = """
INSERT INTO audit_seals (number, sha256, created_at)
SELECT :sealed + 1 + n, '', now() FROM generate_series(0, (:size - 1) / 500) n
"""
_EVENTS = """
INSERT INTO audit_events (recorded_at, site, agent, action, patient_id, entity, entity_sha256, seal)
SELECT moment, 'default', event.agent, event.action, patient, event.entity, event.sha256,
    {sealed} + 1 + n / 500
FROM copy JOIN (SELECT number, encode(sha256(resource), 'hex') AS sha256 FROM original OFFSET 0)
    template ON template.number = copy.template,
LATERAL (VALUES ('key:cart-' || n % 50, 'receive', 'Observation/' || ecg, NULL, NOT is_second),
    ('service', 'assess', 'RiskAssessment/' || copy.id, template.sha256, true),
    ('key:ehr', 'withdraw', 'Observation/' || ecg || ' entered-in-error', NULL, is_withdrawn)
) event(agent, action, entity, sha256, happens) WHERE event.happens ORDER BY n
"""


def send_templates(service: Deployment) -> None:
    for kind in "sinus", "af":
        service.assess(observation(simulate(kind), "template", TAKEN))
    service.assess(ecg("flat", "template"))
    for history in bedside.lead_off(), bedside.asystole():
        service.post(TRIAGE, alarm(history, "template", TAKEN, "asystole")).raise_for_status()


@contextmanager
def filled(size: int, *, chained: bool) -> Iterator[Deployment]:
    """Yield a deployment that is not running. It verifies only if its events are `chained`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        deployed(Path(folder), "redis", alarm_deadline_s=60) as service,
        open_database(service) as database,
    ):
        send_templates(service.start())
        service.kill()
        fill(database, size, chained=chained)
        yield service


def fill(database: Database, size: int, *, chained: bool) -> None:
    audit.seal_all(database)
    people = [Patient("default", f"p{n}") for n in range(size // PER_PATIENT + 1)]
    with database.writing() as db:
        last = audit.checkpoint(db)
        for each in MODEL_SETS:
            blobs.put_model_set(db, each.digest, each.files)
        rows = [{"id": p.id, "site": p.site, "system": "", "value": p.value} for p in people]
        db.execute(tables.patients.insert(), rows)
        db.exec_driver_sql(f"{_MORE_MEMORY}; ANALYZE")
        given = {"size": size, "per_patient": PER_PATIENT, "models": [m.digest for m in MODEL_SETS]}
        db.execute(sa.text(_COPIES), given)
        db.exec_driver_sql("ANALYZE copy; CREATE TABLE original AS TABLE assessments")
        # The copies are thrown away, so their tables need neither a WAL nor foreign keys.
        for table in tables.metadata.sorted_tables:
            for link in table.foreign_key_constraints:
                if {table.name, link.referred_table.name} & {*_VALUES_BY_TABLE, "jobs"}:
                    db.execute(sa.schema.DropConstraint(link))
        for name in _VALUES_BY_TABLE:
            db.exec_driver_sql(f"ALTER TABLE {name} SET UNLOGGED")
        db.execute(sa.text(_SEALS), {"sealed": last.seal, "size": size})

    statements = {name: _copy_statement(tables.metadata.tables[name]) for name in _VALUES_BY_TABLE}
    statements["audit_events"] = _EVENTS.format(sealed=last.seal)
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(_load, database), statements, statements.values()))
        list(pool.map(partial(_load, database), _INDEXES, _INDEXES.values()))
    with database.writing() as db:
        if chained:
            _chain(db, last)
        else:  # The order of issue is that of the numbers, and the templates have the lowest.
            templates = tables.assessments.update().where(tables.assessments.c.number <= _TEMPLATES)
            db.execute(templates.values(created_at=datetime(2020, 12, 31, tzinfo=UTC)))
        db.execute(tables.counts.delete())
        fresh = counts.fresh_cells(db.dialect.name)
        db.execute(tables.counts.insert().from_select(list(tables.counts.c), fresh))
    with database.reading() as db:
        db.exec_driver_sql("DROP TABLE copy, original")
        db.exec_driver_sql("VACUUM ANALYZE counts, patients")


def _load(database: Database, name: str, statement: str) -> None:
    """Fill a table, and index it afterwards."""
    table = tables.metadata.tables[name]
    with database.writing() as db:
        # Each table must read the copies from the first, so that it numbers them in order of time.
        db.exec_driver_sql(f"{_MORE_MEMORY}; SET LOCAL synchronize_seqscans = off")
        for each in table.constraints:
            db.exec_driver_sql(f"ALTER TABLE {name} DROP CONSTRAINT IF EXISTS {each.name}")
        for index in table.indexes:
            index.drop(db)
        db.execute(sa.text(statement))
        for index in table.indexes:
            index.create(db)
        for each in table.constraints:
            if name == "audit_events" or not isinstance(each, sa.ForeignKeyConstraint):
                db.execute(sa.schema.AddConstraint(each))
    with database.reading() as db:
        db.exec_driver_sql(f"VACUUM ANALYZE {name}")


def _chain(db: sa.Connection, last: audit.Checkpoint) -> None:
    """Hash the copied events into the chain.

    They get no `rows_sha256`. `verify` still hashes their rows, so its time is realistic.
    """
    seal, seals = tables.audit_events.c.seal, tables.audit_seals
    events = sa.select(*audit.CHAINED, seal).where(seal > last.seal).order_by("number")
    stream, sha256 = db.execute(events, execution_options={"yield_per": 1000}), last.sha256
    db.exec_driver_sql("ALTER TABLE audit_seals DISABLE TRIGGER USER")
    for number, rows in groupby(stream, lambda row: row.seal):
        sha256 = audit.chain(sha256, [row[:-1] for row in rows])
        db.execute(seals.update().filter_by(number=number).values(sha256=sha256))


def _copy_statement(table: sa.Table) -> str:
    own = _COMMON_VALUES | _VALUES_BY_TABLE[table.name]
    names = [column.name for column in table.c if column.name != "number"]
    templates = f"(SELECT *, row_number() OVER (ORDER BY number) AS place FROM {table.name})"
    return (
        f"INSERT INTO {table.name} ({', '.join(names)})"
        f" SELECT {', '.join(own.get(name, f'template.{name}') for name in names)}"
        f" FROM copy JOIN {templates} template ON template.place = copy.template"
        + ("" if table is tables.assessments else " WHERE NOT is_second")
    )
