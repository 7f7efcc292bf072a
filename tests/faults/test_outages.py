"""A database that is frozen, locked, read-only or full leaves no request without an answer.

The faults last until the answers have come, so a wait without a limit fails by the client's
timeout. `benchmarks/outages.py` measures how promptly they come.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psycopg
import pytest
import requests
import sqlalchemy as sa

from cds_service.cli.examples import alarm
from cds_service.domain.patients import Patient
from cds_service.store import blobs, deadlines
from cds_service.store.database import StorageFailure, storage_failure
from tests.support import bedside, servers
from tests.support.deployment import Deployment, ServerMissingError, eventually
from tests.support.messages import MARCH, TRIAGE, finding, issue
from tests.support.outages import (
    crowd,
    file_size_limit,
    sqlite_locked,
    table_locked,
    write_lock_kept,
)
from tests.support.stalling import SOCKETS, unread_bytes
from tests.support.stored import open_database

DEADLINE_S = 1
# Well above the deadline, and below the time for which the pages ahead of it wait for the database.
PATIENCE_S = 8


def ask(service, path, message=None, timeout=PATIENCE_S):
    with requests.Session() as session:
        session.trust_env = False
        session.headers["Authorization"] = f"Bearer {service.key}"
        method = "POST" if message else "GET"
        return session.request(method, service.url + path, json=message, timeout=timeout)


def sound(service):
    return ask(service, TRIAGE, alarm(bedside.asystole(), f"p{time.time_ns()}", MARCH, "asystole"))


def verdict(service):
    return eventually(lambda: (answer := sound(service)).ok and finding(answer.json()))


def recovers(service):
    eventually(lambda: ask(service, "/health/ready").ok)
    eventually(lambda: verdict(service) == "true")


def fails_in_time(service, cause="cannot be reached"):
    if SOCKETS.exists():  # On a busy machine, taking in a crowd would use up the patience.
        eventually(lambda: not any(unread_bytes(service.port).values()))
    with ThreadPoolExecutor() as pool:
        probes = [pool.submit(ask, service, f"/health/{probe}") for probe in ("live", "ready")]
        said = issue(sound(service), 503)["diagnostics"]
    assert (cause in said, said.endswith("Sound the alarm")) == (True, True), said
    assert [probe.result().status_code for probe in probes] == [200, 503]


@contextmanager
def running(folder, **settings):
    service = Deployment(folder, alarm_deadline_s=DEADLINE_S, **settings)
    try:
        assert service.key
        service.serve(processes=1 if settings else 2)
        yield service
    finally:
        service.kill()


@pytest.fixture(scope="module")
def own_servers():
    with ExitStack() as stack:
        try:
            started = stack.enter_context(servers.started(servers.Postgres, servers.Redis))
        except ServerMissingError as missing:
            pytest.skip(str(missing))
        yield started


@pytest.fixture(scope="module")
def postgres(own_servers):
    return own_servers[0]


@pytest.fixture(scope="module")
def on_postgres(tmp_path_factory, postgres):
    with running(tmp_path_factory.mktemp("postgres"), database_url=postgres.url) as service:
        yield service


@pytest.fixture(scope="module")
def on_sqlite(tmp_path_factory):
    with running(tmp_path_factory.mktemp("sqlite")) as service:
        yield service


def test_frozen_postgres_fails_alarms_first_and_hooks_too_however_many_wait(on_postgres, postgres):
    recovers(on_postgres)
    with postgres.frozen(), crowd(on_postgres) as hooks:
        fails_in_time(on_postgres)
        assert {hook.getresponse().status for hook in hooks} == {503}
    recovers(on_postgres)


def test_with_a_broker_an_alarm_that_awaits_its_worker_is_answered(tmp_path, own_servers):
    postgres, redis = own_servers
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE with_broker")
    url = postgres.url.removesuffix("postgres") + "with_broker"
    with running(tmp_path, database_url=url, broker_url=redis.url) as service:
        assert verdict(service) == "uncertain"
        jobs = service.count("jobs")
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(sound, service)
            eventually(lambda: service.count("jobs") > jobs)
            with postgres.frozen():
                answer = waiting.result()
                assert answer.status_code == 503 or finding(answer.json()) == "uncertain"
                fails_in_time(service)
        assert verdict(service) == "uncertain"


def test_a_locked_table_fails_an_alarm_and_keeps_no_query_waiting(on_postgres):
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with table_locked(on_postgres):
        fails_in_time(on_postgres)
        eventually(lambda: not on_postgres.sql(f"{waiting} AND query ~ 'INTO blobs'"), 10)
    recovers(on_postgres)


def test_hooks_that_wait_for_a_row_leave_connections_for_alarms(on_postgres, postgres):
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with psycopg.connect(postgres.url) as holder:
        row = Patient("default", "locked").id, "default", "", "locked"
        holder.execute("INSERT INTO patients VALUES (%s, %s, %s, %s)", row)
        with crowd(on_postgres, patient="locked"):
            eventually(lambda: len(on_postgres.sql(waiting)) >= 10)
            assert eventually(lambda: sound(on_postgres).ok, 3)
        holder.rollback()


def test_read_only_postgres_is_not_ready(on_postgres, postgres):
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        for read_only in "on", "off":
            admin.execute(f"ALTER SYSTEM SET default_transaction_read_only = {read_only}")
            admin.execute("SELECT pg_reload_conf()")
            if read_only == "on":
                eventually(lambda: not ask(on_postgres, "/health/ready").ok)
                fails_in_time(on_postgres, "read-only")
    recovers(on_postgres)


def test_a_process_that_keeps_the_write_lock_fails_alarms_however_many_wait(on_sqlite):
    with write_lock_kept(on_sqlite), crowd(on_sqlite):
        fails_in_time(on_sqlite)
    recovers(on_sqlite)


def test_another_program_that_keeps_sqlite_locked_fails_alarms(on_sqlite):
    with sqlite_locked(on_sqlite):
        fails_in_time(on_sqlite)
    recovers(on_sqlite)


def test_no_process_is_ready_while_only_a_few_bytes_fit(on_sqlite):
    with open_database(on_sqlite) as database:
        eventually(database.empty_log)
    with file_size_limit(on_sqlite, 64 * 1024):
        assert "full" in issue(sound(on_sqlite), 503)["diagnostics"]
        assert {ask(on_sqlite, "/health/ready").status_code for _ in range(10)} == {503}
    recovers(on_sqlite)


def test_a_commit_that_the_disk_holds_up_is_not_waited_for(tmp_path):
    with open_database(Deployment(tmp_path)) as database:
        database.migrate()
        disk_is_back = threading.Event()
        sa.event.listen(database.engine, "commit", lambda _: disk_is_back.wait(30))
        with (
            pytest.raises(deadlines.DatabaseTimeoutError),
            deadlines.until(time.monotonic()),
            database.writing() as db,
        ):
            sha256 = blobs.put(db, b"late")
        disk_is_back.set()
        with database.writing() as db:
            assert blobs.get(db, sha256) == b"late"


def test_a_statement_that_starts_past_the_deadline_counts_as_an_outage(tmp_path, postgres):
    with open_database(Deployment(tmp_path, database_url=postgres.url)) as database:

        def store_late():
            with database.writing() as db:
                db.exec_driver_sql("SELECT 1")
                with deadlines.until(time.monotonic()):
                    deadlines.expire()
                    db.exec_driver_sql("SELECT 1")

        with pytest.raises(sa.exc.SQLAlchemyError) as raised:
            store_late()
        assert storage_failure(raised.value) is StorageFailure.UNREACHABLE


def test_a_database_that_answers_slowly_is_given_up_too(tmp_path, postgres, monkeypatch):
    monkeypatch.setattr(deadlines, "OVERRUN_S", 0.1)
    with open_database(Deployment(tmp_path, database_url=postgres.url)) as database:

        def store_slowly():
            with deadlines.until(time.monotonic()), database.writing() as db:
                db.exec_driver_sql("CREATE TABLE late ()")
                for _ in range(20):
                    db.exec_driver_sql("SELECT pg_sleep(0.05)")

        with pytest.raises((deadlines.DatabaseTimeoutError, sa.exc.OperationalError)):
            store_slowly()
        with database.writing() as db:
            assert not sa.inspect(db).has_table("late")


def test_postgresql_gives_up_a_host_that_has_vanished(deploy):
    """Otherwise it keeps the host's locks for hours. The `hosts` benchmark cuts real links."""
    with open_database(deploy("redis")) as database, database.reading() as db:
        idle_s, interval_s, probes, unacknowledged_ms = (
            int(db.exec_driver_sql(f"SHOW tcp_{name}").scalar_one())
            for name in (
                "keepalives_idle",
                "keepalives_interval",
                "keepalives_count",
                "user_timeout",
            )
        )
    assert 0 < idle_s + probes * interval_s <= 30
    assert 0 < unacknowledged_ms <= 30_000
