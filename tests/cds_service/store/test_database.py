"""The schema, the jobs' leases and the audit trail, on both databases."""

import hashlib
import itertools
from datetime import timedelta

import pyagrum
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from cds_service.cli.examples import hook_call
from cds_service.domain import now
from cds_service.domain.ecgs import Ecg
from cds_service.domain.errors import SetupError
from cds_service.domain.jobs import JobState, Lane, Queue
from cds_service.domain.patients import Patient
from cds_service.store import blobs, ecgs, jobs, patients, tables
from cds_service.store.database import MIGRATIONS, batched, insert, read_again, read_once
from inference.models import ModelSet
from tests.support.messages import ecg, extensions
from tests.support.stored import audit_command, open_database


def test_migrations_build_the_declared_schema(database):
    database.migrate()
    with database.reading() as db:
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []


def test_each_migration_is_named_for_its_revision_in_order():
    """`migrate` takes the last name for the newest revision."""
    newest_first = ScriptDirectory(str(MIGRATIONS)).walk_revisions()
    names = sorted((path.name for path in MIGRATIONS.glob("versions/*.py")), reverse=True)
    assert [each.revision for each in newest_first] == [name.split("_")[0] for name in names]


def test_a_database_from_a_later_release_is_refused(database):
    with database.writing() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match="newer release"):
        database.migrate()


def test_a_transaction_that_fails_stores_nothing(database):
    with pytest.raises(ZeroDivisionError), database.writing() as db:  # noqa: PT012
        sha256 = blobs.put(db, b"half")
        raise ZeroDivisionError
    with database.reading() as db:
        assert blobs.get(db, sha256) == b""


def test_a_setting_is_read_once_in_a_transaction_and_afresh_outside_it(database):
    reads = itertools.count()

    def twice(db):
        return [read_once(db, "setting", reads.__next__) for _ in range(2)]

    with database.writing() as db:
        assert twice(db) == [0, 0]
        read_again(db)
        assert twice(db) == [1, 1]
    with database.writing() as db:
        assert twice(db) == [2, 2]
    with database.reading() as db:
        assert twice(db) == [3, 4]


def test_batched_rows_go_in_one_statement_parents_first_and_before_any_query(database):
    sent = []

    def add(db, who):  # The chart comes first, although it refers to the patient.
        insert(db, tables.charts, patient_id=who, chart={}, created_at=now())
        insert(db, tables.patients, id=who, site="default", system="", value=who)

    def count(db):
        return db.scalar(sa.select(sa.func.count()).select_from(tables.charts))

    with database.writing() as db, batched(db):
        sa.event.listen(db, "before_cursor_execute", lambda *event: sent.append(event[2]))
        add(db, "1")
        add(db, "2")
        assert sent == []
        assert count(db) == 2
        add(db, "3")
    assert [each.split()[2] for each in sent if "INSERT" in each] == ["patients", "charts"] * 2
    with database.reading() as db:
        assert count(db) == 3


def test_a_connection_that_the_server_has_just_ended_is_replaced(deploy):
    service = deploy("redis")
    with open_database(service) as database:
        for connect in database.reading, database.writing, database.reading:
            with connect() as db:
                process = db.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            assert service.sql("SELECT pg_terminate_backend(:id, 10000)", id=process) == [(True,)]


@pytest.mark.parametrize("size", [1, blobs.PART_BYTES, 2 * blobs.PART_BYTES + 1])
def test_blobs_come_back_whole(database, tmp_path, size):
    content = hashlib.shake_128().digest(size)
    (tmp_path / "file").write_bytes(content)
    sha256 = blobs.put_files(database, {"file": tmp_path / "file"}, "upload")["file"]
    with database.writing() as db:
        assert blobs.put(db, content) == sha256
        assert blobs.get(db, sha256) == content


def test_a_job_has_one_holder_and_fails_after_its_attempts(database):
    patient = Patient("default", "1")
    with database.writing() as db:
        patients.add(db, patient)
        ecgs.add(db, ecgs.StoredEcg(Ecg("ecg", None, now(), None, ()), patient, "blob", {}))
        jobs.add(db, "job", "ecg", claimed=False)
        for _ in range(jobs.MAX_ATTEMPTS):
            assert jobs.next_up(db, Queue.ECG.lanes) == ["job"]
            assert [jobs.claim(db, ["job"]), jobs.claim(db, ["job"])] == [{"job": "ecg"}, {}]
            assert jobs.next_up(db, Queue.ECG.lanes) == []
            jobs.lease(db, ["job"], timedelta(0))  # the holder died, and its lease ran out
        assert jobs.claim(db, ["job"]) == {}
        assert jobs.unfinished(db, [patient]) == {"ecg": JobState.FAILED}


def test_those_who_wait_come_first_and_only_untried_strips_share_a_claim(database):
    patient, strips = Patient("default", "1"), [f"strip-{n:02}" for n in range(jobs.BATCH + 2)]
    lanes = {"file": Lane.FILE, "other file": Lane.FILE, "retry": Lane.STRIP, "alarm": Lane.ALARM}
    with database.writing() as db:
        patients.add(db, patient)
        ecgs.add(db, ecgs.StoredEcg(Ecg("ecg", None, now(), None, ()), patient, "blob", {}))
        for name, lane in (lanes | dict.fromkeys(strips, Lane.STRIP)).items():
            jobs.add(db, name, "ecg", claimed=name == "retry", lane=lane)
        jobs.lease(db, ["retry"], timedelta(0))
        jobs.promote(db, strips[-1], Lane.AWAITED)
        claims = []
        while claimed := jobs.claim(db, jobs.next_up(db, Queue.ECG.lanes)):
            claims.append(sorted(claimed))
    assert claims == [strips[-1:], strips[:-2], strips[-2:-1], ["retry"], ["file"], ["other file"]]


def test_each_step_is_audited_and_an_edited_assessment_shows(service, who):
    assessment = service.assess(ecg("af", who))
    service.cards(hook_call(who))
    service.get(f"/fhir/RiskAssessment/{assessment['id']}")
    service.search(who)

    events = service.sql(
        "SELECT action, agent FROM audit_events WHERE patient_id = :id ORDER BY number",
        id=Patient("default", who).id,
    )
    assert events == [
        ("receive", "key:tests"),
        ("assess", "service"),
        *((action, "key:tests") for action in ("hook", "card", "read", "search")),
    ]
    assert audit_command(service, "verify").exit_code == 0
    edit = "UPDATE assessments SET resource = :resource WHERE id = :id"
    issued = service.get(f"/fhir/RiskAssessment/{assessment['id']}").content
    service.sql(edit, resource=b"{}", id=assessment["id"])
    done = audit_command(service, "verify")
    service.sql(edit, resource=issued, id=assessment["id"])
    assert done.exit_code == 1
    assert assessment["id"] in done.stdout


def test_an_assessment_keeps_its_models_network_and_features(service, who):
    assessment = service.assess(ecg("af", who))
    models, network = (
        extensions(assessment, f"{name}-version")[0]["valueString"] for name in ("model", "network")
    )
    with open_database(service) as database, database.reading() as db:
        files = db.execute(tables.model_sets.select().filter_by(digest=models)).one().files
        restored = ModelSet({name: blobs.get(db, sha256) for name, sha256 in files.items()})
        reasoner = pyagrum.BayesNet()
        reasoner.loadGUMstring(blobs.get(db, network).decode())
        ecg_id = assessment["basis"][0]["reference"].removeprefix("Observation/")
        stored = db.execute(tables.analyses.select().filter_by(ecg_id=ecg_id)).one().finding

    assert restored.digest == models
    assert "af" in reasoner.names()
    assert stored["features"]
    assert stored["thresholds"]
