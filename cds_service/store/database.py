"""Connections, transactions, migrations and storage failures, on SQLite and PostgreSQL."""

import errno
import fcntl
import mmap
import select
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from cds_service.domain.errors import SetupError
from cds_service.settings import Settings
from cds_service.store import deadlines, prepared
from cds_service.store.tables import metadata

T = TypeVar("T")

MIGRATIONS = Path(__file__).parents[2] / "migrations"
MAX_CONNECTIONS = 18
RESERVED_CONNECTIONS = 4  # for callers with a deadline: alarms and the readiness probe
_MIGRATION_LOCK = 0xEC6CD5
_TRANSACTION = "transaction"

# One byte of shared memory. It is mapped before `serve` forks, so all its processes see it.
_write_failed = mmap.mmap(-1, 1)


@dataclass(slots=True)
class _Transaction:
    """What `after_commit`, `read_once` and `batched` keep while a transaction is open."""

    callbacks: set[Callable[[], None]] = field(default_factory=set)
    results: dict[object, Any] = field(default_factory=dict)
    unsent: dict[sa.Insert, list[Mapping[str, Any]]] | None = None


class Database:
    """The connections of one process. Every wait obeys the caller's limit: see `deadlines`."""

    def __init__(self, settings: Settings) -> None:
        self.engine = create_engine(settings)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        # SQLite's driver starts no transaction for a query, whereas PostgreSQL's must be told.
        autocommit = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self._reader = self.engine if self.is_sqlite else autocommit
        self._connections = threading.Semaphore(MAX_CONNECTIONS)
        self._unreserved = threading.Semaphore(MAX_CONNECTIONS - RESERVED_CONNECTIONS)
        self._write_lock = settings.home / "write.lock"
        self._next_writer = threading.Lock()

    @property
    def write_failed(self) -> bool:
        """Whether storage has refused a write of this server since this was last reset."""
        return bool(_write_failed[0])

    @write_failed.setter
    def write_failed(self, failed: bool) -> None:
        _write_failed[0] = failed

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Yield a connection on which each query sees all that is committed by then."""
        with self._connection_slot(), self._reader.connect() as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """Run a transaction, which is on disk when the block ends without an exception."""
        state = _Transaction()
        try:
            with ExitStack() as transaction:
                db = self._begin(transaction)
                db.execution_options(**{_TRANSACTION: state})
                yield db
                if self.is_sqlite and deadlines.has_deadline():
                    # The commit waits for the disk, and nothing can interrupt that.
                    allowed_s = deadlines.allowed_s()
                    deadlines.in_thread(transaction.pop_all().close, allowed_s)
        except sa.exc.DBAPIError as error:
            if is_refused_write(error):
                self.write_failed = True
            raise
        deadlines.note_commit()
        for action in state.callbacks:
            action()

    def empty_log(self) -> bool:
        """Empty SQLite's write-ahead log, which keeps deleted bytes, and say whether that worked.

        It does not while another connection is in the middle of a read.
        """
        if not self.is_sqlite:
            return True
        with self._sqlite_write_lock(), self.reading() as db:
            return not db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()

    @contextmanager
    def _connection_slot(self) -> Iterator[None]:
        queue = nullcontext() if deadlines.has_deadline() else deadlines.holding(self._unreserved)
        with queue, deadlines.holding(self._connections):
            yield

    def _begin(self, transaction: ExitStack) -> sa.Connection:
        if self.is_sqlite:
            transaction.enter_context(self._sqlite_write_lock())
        transaction.enter_context(self._connection_slot())
        db = transaction.enter_context(self.engine.begin())
        if self.is_sqlite:
            _begin_immediate(db)
        return db

    def _sqlite_write_lock(self) -> AbstractContextManager[object]:
        """Take the file lock that SQLite's writers share, and return what releases it.

        SQLite has one writer, and waits by sleeping and trying again, whereas a file lock is handed
        over at once. One thread of a process waits for the lock, and the others wait for that
        thread.
        """
        with ExitStack() as waiting:
            waiting.enter_context(deadlines.holding(self._next_writer))
            allowed_s = deadlines.allowed_s()
            lock = self._write_lock.open("ab", buffering=0)
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return lock
            still_waiting = waiting.pop_all()

        def wait_for_lock() -> Any:
            with still_waiting:
                fcntl.flock(lock, fcntl.LOCK_EX)
            return lock

        deadlines.in_thread(wait_for_lock, allowed_s, lambda late: late.close())
        return lock

    def limit_idle_transactions(self, limit: timedelta) -> None:
        """Have PostgreSQL free this process's locks if it hangs, or its machine vanishes."""
        setting = f"SET idle_in_transaction_session_timeout = {limit // timedelta(milliseconds=1)}"

        def configure(connection: Any, _record: object) -> None:
            connection.execute(setting)
            connection.commit()

        if not self.is_sqlite:
            sa.event.listen(self.engine, "connect", configure)

    def notifications(self, channel: str, until: Callable[[], bool]) -> Iterator[str]:
        """Yield what is sent on a PostgreSQL channel. `until` is asked once a second."""
        with self.reading() as db:
            db.exec_driver_sql(f"LISTEN {channel}")
            try:
                driver: Any = db.connection.driver_connection
                while not until():
                    yield from (message.payload for message in driver.notifies(timeout=1))
            finally:
                db.invalidate()

    def migrate(self) -> None:
        """Bring the schema up to date. Any number of processes may try at once."""
        try:
            with self.writing() as db:
                if not self.is_sqlite:
                    db.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                if not _is_up_to_date(db):
                    _upgrade(db)
        except sa.exc.DBAPIError as error:
            raise SetupError(f"Cannot open the database {self.engine.url}: {error.orig}") from None

    def close(self) -> None:
        self.engine.dispose()


def _is_up_to_date(db: sa.Connection) -> bool:
    """Compare the revision with the newest migration's file name. That saves importing Alembic."""
    newest = max(MIGRATIONS.glob("versions/[0-9]*.py")).name.partition("_")[0]
    is_migrated = sa.inspect(db).has_table("alembic_version")
    return is_migrated and db.scalar(sa.text("SELECT version_num FROM alembic_version")) == newest


def _upgrade(db: sa.Connection) -> None:
    from alembic import command, config, util

    options = config.Config()
    options.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    options.attributes["connection"] = db
    try:
        command.upgrade(options, "head")
    except util.CommandError as error:
        raise SetupError(f"The database is from a newer release or program: {error}") from None


def after_commit(db: sa.Connection, action: Callable[[], None]) -> None:
    """Call something, once, when this transaction has been committed."""
    db.get_execution_options()[_TRANSACTION].callbacks.add(action)


def read_once(db: sa.Connection, key: object, read: Callable[[], T]) -> T:
    """Return what `read` does, calling it at most once for each key in a transaction.

    It is for settings, which each ECG of a batch consults. Whoever changes one calls `read_again`.
    """
    results = _state_of(db).results
    if key not in results:
        results[key] = read()
    result: T = results[key]
    return result


def read_again(db: sa.Connection) -> None:
    """Discard what `read_once` has read in this transaction."""
    _state_of(db).results.clear()


def _state_of(db: sa.Connection) -> _Transaction:
    """Return a transaction's state. A connection that only reads keeps none."""
    return db.get_execution_options().get(_TRANSACTION) or _Transaction()


@contextmanager
def batched(db: sa.Connection) -> Iterator[None]:
    """Collect the rows of `insert` and `insert_rows`, and send each statement once for all of them.

    They are sent before any other statement runs, so a query sees what it would without this.
    """
    state = _state_of(db)

    def send(*_event: object) -> None:
        if unsent := state.unsent:
            state.unsent = defaultdict(list)
            for statement in sorted(unsent, key=lambda each: _insertion_order()[each.table]):
                prepared.execute(db, statement, unsent[statement])

    state.unsent = defaultdict(list)
    sa.event.listen(db, "before_cursor_execute", send)
    try:
        yield
        send()
    finally:
        state.unsent = None


@cache
def _insertion_order() -> dict[object, int]:
    """Number the tables so that each comes after those that it depends on."""
    return {table: place for place, table in enumerate(metadata.sorted_tables)}


def insert_rows(db: sa.Connection, statement: sa.Insert, rows: list[dict[str, Any]]) -> None:
    """Run an INSERT for each row. If it selects from a table, its own must depend on that one."""
    if rows and (unsent := _state_of(db).unsent) is not None:
        unsent[statement] += rows
    elif rows:
        prepared.execute(db, statement, rows)


def insert(db: sa.Connection, table: sa.Table, **values: Any) -> None:
    insert_rows(db, _insert(table), [values])


@cache
def _insert(table: sa.Table) -> sa.Insert:
    return table.insert().inline()  # An inline INSERT does not fetch the new row's key.


def insert_new(db: sa.Connection, table: sa.Table, **values: Any) -> bool:
    """Add a row unless one with the same key exists, and say whether it was added."""
    return prepared.execute(db, _insert_new(db.dialect.name, table), [values]) > 0


@cache
def _insert_new(dialect: str, table: sa.Table) -> sa.Insert:
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    return statement.on_conflict_do_nothing().inline()


def _begin_immediate(db: sa.Connection) -> None:
    """Take SQLite's own write lock, which another program may hold, such as `sqlite3`."""
    end = time.monotonic() + (deadlines.allowed_s() or SQLITE_BUSY_S)
    while True:
        try:
            db.exec_driver_sql("BEGIN IMMEDIATE")
            return
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            if time.monotonic() >= end:
                raise


class StorageFailure(StrEnum):
    """A way in which the database or its disk is out of service. The caller is shown the text."""

    UNREACHABLE = "The database cannot be reached"
    FULL = "The service's disk is full"
    UNWRITABLE = "The service's storage is read-only, full or failing"


_BY_ERRNO = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), StorageFailure.FULL),
    **dict.fromkeys((errno.EROFS, errno.EACCES, errno.EIO), StorageFailure.UNWRITABLE),
}
_BY_SQLITE_CODE = {
    sqlite3.SQLITE_FULL: StorageFailure.FULL,
    sqlite3.SQLITE_READONLY: StorageFailure.UNWRITABLE,
    sqlite3.SQLITE_IOERR: StorageFailure.UNWRITABLE,
}
_BY_SQLSTATE = {
    "53100": StorageFailure.FULL,  # disk_full
    "53000": StorageFailure.UNWRITABLE,  # insufficient_resources
    "25006": StorageFailure.UNWRITABLE,  # read_only_sql_transaction
    "58030": StorageFailure.UNWRITABLE,  # io_error
}


def storage_failure(error: BaseException) -> StorageFailure | None:
    """Return the failure of storage that an exception stands for, if it stands for one."""
    if isinstance(error, OSError):
        return _BY_ERRNO.get(error.errno or 0)
    if isinstance(error, sa.exc.DBAPIError):
        primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
        sqlstate = getattr(error.orig, "sqlstate", "")
        if known := _BY_SQLITE_CODE.get(primary_code) or _BY_SQLSTATE.get(sqlstate):
            return known
    if isinstance(error, sa.exc.OperationalError | sa.exc.TimeoutError):
        return StorageFailure.UNREACHABLE
    return None


def is_refused_write(error: BaseException) -> bool:
    return storage_failure(error) in (StorageFailure.FULL, StorageFailure.UNWRITABLE)


# The SQLAlchemy engine, whose connections obey `deadlines`


SQLITE_BUSY_S = 30
_CHECK_EVERY_S = 0.02
_PING_IF_IDLE_S = 1.0
# Either end gives up a connection to a vanished host after about 25 s. That frees our background
# work, and on the server it frees the locks of a transaction that was under way.
_KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
_USER_TIMEOUT_MS = 25_000
_POSTGRES_DEFAULTS = {"connect_timeout": 5, "tcp_user_timeout": _USER_TIMEOUT_MS, **_KEEPALIVES}
_SERVER_KEEPALIVES = "; ".join(
    f"SET tcp_{name} = {value}"
    for name, value in {"user_timeout": _USER_TIMEOUT_MS, **_KEEPALIVES}.items()
)
# Servers before version 14 refuse both, those on Windows the first, and some builds the second.
_OPTIONAL_SETTINGS = (
    # Otherwise a query that was given up keeps its server process while it waits for a lock.
    "client_connection_check_interval = 250",
    # It compresses an ECG four times as fast as the default method, to a somewhat larger size.
    "default_toast_compression = lz4",
)


def create_engine(settings: Settings) -> sa.Engine:
    url = _database_url(settings)
    on_sqlite = url.get_backend_name() == "sqlite"
    engine = sa.create_engine(
        url,
        hide_parameters=True,
        pool_size=8,
        max_overflow=-1,  # `Database` counts the connections, since it must time out per request.
        pool_use_lifo=True,  # The last one used has its pages and prepared statements at hand.
        json_serializer=lambda value: msgspec.json.encode(value).decode(),
        json_deserializer=msgspec.json.decode,
    )
    connect = _connect_sqlite if on_sqlite else _connect_postgres

    @sa.event.listens_for(engine, "do_connect")
    def connect_in_time(_dialect: object, _record: object, arguments: Any, options: Any) -> Any:
        return deadlines.in_thread(
            lambda: connect(*arguments, **options), deadlines.allowed_s(), lambda new: new.close()
        )

    if not on_sqlite:
        _replace_broken_connections(engine)
    return engine


def _replace_broken_connections(engine: sa.Engine) -> None:
    """Test a pooled connection before it is used, if it may have broken since it was returned.

    This is `pool_pre_ping` without a round trip for each use. A server that ends a connection makes
    its socket readable. One that has vanished is found out by the ping after an idle second.
    """

    @sa.event.listens_for(engine, "checkin")
    def note_time(_connection: object, record: Any) -> None:
        record.info["returned_at"] = time.monotonic()

    @sa.event.listens_for(engine, "checkout")
    def ping_if_in_doubt(connection: Any, record: Any, _proxy: object) -> None:
        idle_s = time.monotonic() - record.info.get("returned_at", time.monotonic())
        try:
            poller = select.poll()
            poller.register(connection, select.POLLIN)
            if idle_s > _PING_IF_IDLE_S or poller.poll(0):
                engine.dialect.do_ping(connection)
        except engine.dialect.loaded_dbapi.OperationalError as error:
            raise sa.exc.InvalidatePoolError from error


def _database_url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.home / "ecg-cds.sqlite3"))
    expected = "ECG_CDS_DATABASE_URL must be postgresql://… or sqlite:///FILE"
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
    except (sa.exc.ArgumentError, ValueError):
        raise SetupError(expected) from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise SetupError(expected)


def _connect_sqlite(*arguments: Any, **options: Any) -> Any:
    options["timeout"] = SQLITE_BUSY_S
    connection = sqlite3.connect(*arguments, **options)
    # secure_delete overwrites deleted bytes, which may name a patient. The busy timeout is short
    # from here on, so that `Database` can check the deadline between its tries.
    for pragma in (
        "journal_mode=WAL",
        "synchronous=FULL",
        "foreign_keys=ON",
        "secure_delete=ON",
        "busy_timeout=50",
    ):
        connection.execute(f"PRAGMA {pragma}")
    return connection


def _connect_postgres(*arguments: Any, **options: Any) -> Any:
    import psycopg

    connection = _postgres_class().connect(*arguments, **(_POSTGRES_DEFAULTS | options))
    with connection.transaction():
        connection.execute(_SERVER_KEEPALIVES)
    for setting in _OPTIONAL_SETTINGS:
        with (
            suppress(psycopg.errors.UndefinedObject, psycopg.errors.InvalidParameterValue),
            connection.transaction(),
        ):
            connection.execute(f"SET {setting}")
    return connection


@cache
def _postgres_class() -> Any:
    """Return psycopg's connection class with timeouts added. SQLite needs no such import."""
    import psycopg

    class TimedConnection(psycopg.Connection[Any]):
        """The server's own timeouts cannot help when it is frozen, so the client times out."""

        def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
            """psycopg sends every exchange with the server through this method."""
            try:
                seconds = deadlines.allowed_s()
            except deadlines.DatabaseTimeoutError as timeout:
                self._give_up(timeout)
            if seconds is None:
                return super().wait(gen, *arguments, **options)
            return super().wait(self._timed(gen, time.monotonic() + seconds), _CHECK_EVERY_S)

        def _timed(self, exchange: Any, end: float) -> Generator[Any, Any, Any]:
            try:
                awaited = next(exchange)
                while True:
                    ready = yield awaited
                    if not ready and time.monotonic() >= end:
                        self._give_up(deadlines.expire())
                    awaited = exchange.send(ready)
            except StopIteration as finished:
                return finished.value

        def _give_up(self, timeout: Exception) -> NoReturn:
            """Raise psycopg's own error, which makes SQLAlchemy discard the connection."""
            self.pgconn.finish()
            raise psycopg.OperationalError(str(timeout))

    return TimedConnection
