"""A prepared statement behaves as it does when SQLAlchemy runs it, on both databases."""

from datetime import datetime, timedelta, timezone

import pytest
import sqlalchemy as sa

from cds_service.store import prepared
from cds_service.store.database import StorageFailure, storage_failure
from cds_service.store.tables import api_keys
from tests.support.stored import open_database

ADD = api_keys.insert().inline()
NAMED = (
    sa.select(api_keys, api_keys.c.revoked_at.is_(None).label("is_in_force"))
    .where(api_keys.c.name.in_(sa.bindparam("names", expanding=True)))
    .where(api_keys.c.created_at.in_(sa.bindparam("times", expanding=True)))
    .order_by(api_keys.c.name)
)
NOON = datetime(2026, 3, 1, 12, tzinfo=timezone(timedelta(hours=9)))


def key(name, scopes=None):
    return {"sha256": name, "site": "default", "name": name, "scopes": scopes, "created_at": NOON}


def test_values_are_converted_both_ways_for_lists_of_any_length(database):
    with database.writing() as db:
        assert prepared.execute(db, ADD, [key("a", ["read"]), key("b")]) == 2
    with database.reading() as db:
        for names in ["b", "a"], [], ["a"], ["c", "b"]:
            values = {"names": names, "times": [NOON]}
            rows = prepared.rows(db, NAMED, values)
            assert [row.name for row in rows] == sorted(set(names) - {"c"})
            assert [row._asdict() for row in rows] == db.execute(NAMED, values).mappings().all()


def test_an_error_is_that_of_sqlalchemy_and_undoes_the_transaction(database):
    with pytest.raises(sa.exc.IntegrityError), database.writing() as db:
        prepared.execute(db, ADD, [key("a"), key("a")])
    with database.reading() as db:
        assert prepared.first(db, NAMED, {"names": ["a"], "times": [NOON]}) is None


def test_a_connection_that_is_lost_in_a_transaction_is_discarded(deploy):
    service = deploy("redis")

    def lose_connection(db):
        process = db.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        service.sql("SELECT pg_terminate_backend(:id, 10000)", id=process)
        prepared.execute(db, ADD, [key("a")])

    with open_database(service) as database:
        database.migrate()
        with pytest.raises(sa.exc.OperationalError) as lost, database.writing() as db:
            lose_connection(db)
        assert lost.value.connection_invalidated
        assert storage_failure(lost.value) is StorageFailure.UNREACHABLE
        with database.writing() as db:
            assert prepared.execute(db, ADD, [key("a")]) == 1
