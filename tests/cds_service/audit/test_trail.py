"""What the first release stored, after the upgrade; and what tampering with it shows."""

import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from cds_service.audit import reviews
from cds_service.domain import now
from cds_service.domain.patients import Patient
from cds_service.store import (
    assessment_search,
    audit,
    blobs,
    cards,
    ecgs,
    paging,
    patients,
    tables,
    verification,
)
from cds_service.store.assessment_search import AssessmentCriteria
from cds_service.store.paging import Paging
from cds_service.store.tables import UtcDateTime
from cds_service.usecases import cleanup, corrections
from cds_service.usecases.registry import ModelRegistry
from cds_service.version import code_version
from tests.support.deployment import deployment_or_skip
from tests.support.stored import audit_command, fill_as_first_release, open_database

ONE, TWO, CHILD = (Patient("default", name) for name in "123")
ALIAS = Patient("default", "77", "urn:mrn")


def _upgraded(stack, folder, mode):
    deployment = deployment_or_skip(stack, folder, mode)
    deployment.database = stack.enter_context(open_database(deployment))
    fill_as_first_release(deployment.database)
    alias = '"aliases":[{"site":"default","value":"77","system":"urn:mrn"}]'
    chart = "replace(CAST(chart AS text), '\"aliases\":[]', :alias)"
    chart = chart if mode == "embedded" else f"CAST({chart} AS json)"
    deployment.sql(f"UPDATE charts SET chart = {chart} WHERE number = 1", alias=alias)
    deployment.sql("INSERT INTO chart_aliases VALUES (:id, 1)", id=ALIAS.id)
    deployment.database.migrate()
    with deployment.database.reading() as db:
        oldest_first = Paging(sort="_lastUpdated")
        deployment.issued = assessment_search.search(
            db, "default", AssessmentCriteria(), oldest_first
        ).items
    return deployment


@pytest.fixture(scope="module", params=["embedded", "redis"], ids=["sqlite", "postgresql"])
def upgraded(request, tmp_path_factory):
    """The first release's rows, and one of each kind of record that has come since."""
    with ExitStack() as stack:
        deployment = _upgraded(stack, tmp_path_factory.mktemp("upgraded"), request.param)
        database, (af, sinus, *_) = deployment.database, deployment.issued
        active = ModelRegistry().packaged
        with database.writing() as db:
            blobs.put(db, active.network.content)
        call = SimpleNamespace(app=deployment, site="default", agent="key:cart", active=active)
        reviews.record(call, af.id, reviews.ReviewRequest("af", comment="Seen"))
        corrections.retract(call, sinus.facets.ecg_id)
        corrections.reinstate(call, sinus.facets.ecg_id)
        for merged in True, False:
            corrections.set_merged(call, TWO, ONE, merged=merged)
        cleanup.purge(database, "uid:0", cleanup.PurgeCriteria("default", CHILD))
        with database.writing() as db:
            card = cards.find(db, "default", db.scalar(sa.text("SELECT id FROM cards")))
            given = cards.Feedback("overridden", now(), "reviewed", [], now(), b"{}")
            entity = f"Feedback/{cards.add_feedback(db, card, given, None)}"
            audit.record(db, "key:cart", audit.Action.FEEDBACK, ONE, entity, given.sent)
        audit.seal_all(database)
        yield deployment


@pytest.fixture
def own(tmp_path):
    with ExitStack() as stack:
        yield _upgraded(stack, tmp_path, "embedded")


@contextmanager
def as_its_owner(database):
    """Yield a connection without the database's guards, and undo all that it did."""
    with database.engine.connect() as db:
        if database.is_sqlite:
            db.exec_driver_sql("PRAGMA foreign_keys=OFF")
            db.exec_driver_sql("BEGIN")
            listed = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
            for name in db.scalars(sa.text(listed)).all():
                db.exec_driver_sql(f"DROP TRIGGER {name}")
        else:
            db.exec_driver_sql("DROP FUNCTION refuse_edit CASCADE")
            for table in tables.metadata.sorted_tables:
                for link in table.foreign_key_constraints:
                    db.exec_driver_sql(f"ALTER TABLE {table.name} DROP CONSTRAINT {link.name}")
        yield db
        db.invalidate()


def faults_after(db, *statements):
    with db.begin_nested() as undo:
        for statement in statements:
            assert db.execute(
                sa.text(statement) if isinstance(statement, str) else statement
            ).rowcount
        first = next(verification.faults(db), None)
        undo.rollback()
    return first


def test_the_first_releases_rows_are_found(upgraded):
    with upgraded.database.reading() as db:

        def findings(**criteria):
            page = assessment_search.search(db, "default", AssessmentCriteria(**criteria), Paging())
            return [each.facets.finding for each in page.items]

        assert findings() == ["af", "false", "unreadable", "normal", "af"]
        assert findings(encounters=["e1"]) == findings(risks=["high"]) == ["af", "af"]
        assert findings(patient=TWO, methods=["alarm-triage"]) == ["false"]
        assert (
            findings(patient=patients.with_identifier(db, "default", "77"))
            == findings(patient=ONE)
            != []
        )
        assert findings(severities=["urgent"]) == findings(statements=["af"]) == ["af", "af"]
        assert findings(severities=["unreadable"]) == ["unreadable"]
        assert findings(statements=["sinus-rhythm"]) == ["normal"]
        for label in "Observation/ekg", "urn:accession|7":
            (found,) = ecgs.labelled(db, [ONE], [label])
            assert found.ecg.id == upgraded.issued[0].facets.ecg_id


def test_a_sites_events_have_no_total_beyond_the_limit_unless_it_is_asked_for(
    upgraded, monkeypatch
):
    monkeypatch.setattr(paging, "COUNTED_UP_TO", 1)
    made = audit.EventCriteria(actions=["assess"])
    asked = [
        (made, Paging(1)),
        (made, Paging(1).counted()),
        (replace(made, patient=TWO), Paging(1)),
    ]
    with upgraded.database.reading() as db:
        totals = [audit.search(db, "default", *each).total for each in asked]
    assert totals == [None, 5, 2]


def test_the_first_releases_rows_verify_and_replay(upgraded):
    assert audit_command(upgraded, "verify").exit_code == 0
    for issued in upgraded.issued:
        done = audit_command(upgraded, "replay", issued.id)
        features, waveform = done.output.splitlines()
        assert (done.exit_code, features.split()[-1]) == (0, "identical")
        why = "purged" if issued.patient == CHILD else "analysed by the code 0.1.0, and"
        assert why in waveform


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE audit_events SET agent = 'other' WHERE number = 1",
        "UPDATE audit_events SET seal = NULL",
        "DELETE FROM audit_events WHERE number = 1",
        "UPDATE audit_seals SET sha256 = ''",
        "DELETE FROM audit_seals",
    ],
)
def test_the_database_refuses_to_edit_the_trail(upgraded, edit):
    with pytest.raises(sa.exc.IntegrityError, match="append-only"):
        upgraded.sql(edit)


def test_a_change_to_any_column_shows(upgraded):
    names = "audit_events assessments analyses ecgs patients cards feedback reviews purges"
    others = {
        UtcDateTime: now(),
        sa.JSON: {"a": 1},
        sa.Text: "0" * 36,
        sa.Integer: 99,
        sa.Double: 12.5,
        sa.LargeBinary: b"[]",
        sa.Boolean: True,
    }
    with as_its_owner(upgraded.database) as db:
        assert faults_after(db) is None
        for table in map(tables.metadata.tables.get, names.split()):
            (key,) = table.primary_key
            first = key == sa.select(sa.func.min(key)).scalar_subquery()
            # A name is only for showing, and a purge erases it, so no seal covers it.
            for column in (each for each in table.c if each.name != "patient_name"):
                (value,) = (others[kind] for kind in others if isinstance(column.type, kind))
                assert faults_after(db, table.update().where(first).values({column: value})), column


def test_what_is_removed_reordered_or_added_shows(upgraded):
    first = "number = (SELECT min(number) FROM {0})"
    edits = [
        *(
            [f"DELETE FROM {table} WHERE {first.format(table)}"]
            for table in ("audit_events", "audit_seals", "assessments", "analyses", "ecgs")
        ),
        *([f"DELETE FROM {table}"] for table in ("cards", "feedback", "reviews", "purges")),
        ["DELETE FROM audit_seals WHERE number = (SELECT max(number) FROM audit_seals)"],
        ["DELETE FROM audit_events WHERE seal = 1", "DELETE FROM audit_seals WHERE number = 1"],
        ["UPDATE audit_events SET number = 0 WHERE number = 3"],
        ["DELETE FROM withdrawals WHERE reason IS NULL"],
        ["UPDATE withdrawals SET number = 0 WHERE reason IS NULL"],
        ["DELETE FROM merges WHERE NOT merged"],
        ["UPDATE merges SET number = 0 WHERE NOT merged"],
        ["DELETE FROM blobs WHERE sha256 IN (SELECT observation FROM ecgs)"],
        ["DELETE FROM blobs WHERE sha256 IN (SELECT network FROM assessments)"],
        ["UPDATE counts SET first = first + 1"],
        ["DELETE FROM counts WHERE tally = 'report'"],
        ["UPDATE model_sets SET files = '{}'"],
        [
            "INSERT INTO reviews (id, assessment_id, ecg_id, truth, agent, created_at)"
            " SELECT 'forged', assessment_id, ecg_id, 'normal', agent, created_at FROM reviews"
        ],
    ]
    with as_its_owner(upgraded.database) as db:
        for statements in edits:
            assert faults_after(db, *statements), statements


def test_only_a_checkpoint_shows_a_cut_tail(own, tmp_path):
    assert audit_command(own, "report").exit_code == audit_command(own, "verify").exit_code == 0
    audit_command(own, "report")
    kept = audit_command(own, "checkpoint").output
    (tmp_path / "kept").write_text(kept)
    assert audit_command(own, "verify", "--checkpoint", tmp_path / "kept").exit_code == 0

    for table, seal in ("audit_events", "seal"), ("audit_seals", "number"):
        own.sql(f"DROP TRIGGER {table}_not_removed")
        own.sql(f"DELETE FROM {table} WHERE {seal} = {kept.partition(':')[0]}")
    own.sql("UPDATE counts SET total = total - 1 WHERE tally = 'event' AND kind = 'report'")
    assert audit_command(own, "verify").exit_code == 0
    for told in "was cut", "was rewritten":
        done = audit_command(own, "verify", "--checkpoint", kept)
        assert (done.exit_code, told in done.output) == (1, True)
        audit_command(own, "report")
    assert audit_command(own, "verify", "--checkpoint", "12:ab").exit_code == 2


def test_a_replay_names_what_differs(own):
    af, *_, alarm = own.issued
    own.sql("UPDATE assessments SET evidence = replace(evidence, '80', '50')")
    own.sql("UPDATE analyses SET finding = json_set(finding, '$.features.gap', 9.0)")
    for issued, what in (af, "risk.posterior was"), (alarm, "analysis.true_probability was"):
        done = audit_command(own, "replay", f"RiskAssessment/{issued.id}")
        assert (done.exit_code, what in done.output) == (1, True), done.output
    assert "no RiskAssessment" in audit_command(own, "replay", "nothing").output


@pytest.mark.parametrize("name", ["rule.py", "statements.toml"])
def test_the_codes_version_follows_the_source_and_not_its_place(tmp_path, name):
    source = tmp_path / "here" / "inference" / name
    source.parent.mkdir(parents=True)
    source.write_text("LIMIT = 3")
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert code_version(tmp_path / "here") == code_version(tmp_path / "there")
    source.write_text("LIMIT = 4")
    assert code_version(tmp_path / "here") != code_version(tmp_path / "there")
