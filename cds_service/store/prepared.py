"""Runs the statements that every ECG needs directly on the driver's cursor.

SQLAlchemy still compiles them, converts their values and manages the transaction. What is saved is
the execution context and the result object that it builds for each call, which take twice as long
as the driver does. A statement must be built once, as a constant, since it is cached by identity.
A column's `default` in Python is not applied, and no table has one.
"""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

Statement = sa.Select[*tuple[Any, ...]] | sa.CompoundSelect[*tuple[Any, ...]] | sa.UpdateBase
Values = Mapping[str, Any]


def rows(db: sa.Connection, statement: Statement, values: Values) -> list[Any]:
    """Run a statement, and return its rows as named tuples."""
    compiled = _compiled(db.dialect, statement, tuple(values))
    sql, parameters = compiled.bound_to(values)
    with _cursor(db, sql) as cursor:
        cursor.execute(sql, parameters)
        return compiled.rows_in(cursor)


def first(db: sa.Connection, statement: Statement, values: Values) -> Any:
    """Return the first row of a statement that has one at most, or None."""
    return next(iter(rows(db, statement, values)), None)


def scalars(db: sa.Connection, statement: Statement, values: Values) -> list[Any]:
    """Return the first column of a statement's rows."""
    return [row[0] for row in rows(db, statement, values)]


def execute(db: sa.Connection, statement: Statement, each: Sequence[Values]) -> int:
    """Run a statement with each set of values, and return the number of rows that it changed.

    The sets must have the same names, and lists of the same lengths.
    """
    compiled = _compiled(db.dialect, statement, tuple(each[0]))
    sql, parameters = compiled.bound_to(each[0])
    with _cursor(db, sql) as cursor:
        if others := [compiled.bound_to(values)[1] for values in each[1:]]:
            cursor.executemany(sql, [parameters, *others])
        else:
            cursor.execute(sql, parameters)
        return int(cursor.rowcount)


@contextmanager
def _cursor(db: sa.Connection, sql: str) -> Iterator[Any]:
    """Yield a cursor. Listeners are told of the statement, and errors are SQLAlchemy's own."""
    db.dispatch.before_cursor_execute(db, None, sql, None, None, False)
    connection, dialect = db.connection, db.dialect
    try:
        cursor = connection.cursor()
        yield cursor
        cursor.close()
    except dialect.loaded_dbapi.Error as error:
        if is_lost := dialect.is_disconnect(error, connection, None):
            db.invalidate(error)
        raise sa.exc.DBAPIError.instance(
            sql, None, error, dialect.loaded_dbapi.Error, True, is_lost, dialect
        ) from error


class _Compiled:
    """A statement's SQL in one dialect, and the conversions of its parameters and its columns."""

    def __init__(self, dialect: sa.Dialect, statement: Statement, names: tuple[str, ...]) -> None:
        self._dialect, self._columns = dialect, statement.exported_columns
        self._sql: Any = statement.compile(dialect=dialect, column_keys=list(names))
        self._lists = {name for bind, name in self._sql.bind_names.items() if bind.expanding}
        self._expanded = lru_cache(32)(self._expand)
        self._make_row: Callable[[Sequence[Any]], Any] | None = None

    def bound_to(self, values: Values) -> tuple[str, Values | list[Any]]:
        """Return the SQL and the parameters for the driver."""
        parameters = self._sql.construct_params(values)
        expanded = self._expanded(*[len(parameters[name]) for name in self._lists])
        for name, item_names in expanded.parameter_expansion.items():
            parameters.update(zip(item_names, parameters.pop(name), strict=True))
        for name, convert in expanded.processors.items():
            parameters[name] = convert(parameters[name])
        if self._dialect.positional:
            return expanded.statement, [parameters[name] for name in expanded.positiontup]
        return expanded.statement, parameters

    def rows_in(self, cursor: Any) -> list[Any]:
        self._make_row = self._make_row or self._row_maker(cursor.description)
        return list(map(self._make_row, cursor.fetchall()))

    def _expand(self, *lengths: int) -> Any:
        """Give each item of an IN a parameter of its own, for lists of these lengths."""
        blanks = dict.fromkeys(self._sql.bind_names.values())
        lists = {name: [None] * length for name, length in zip(self._lists, lengths, strict=True)}
        expanded = self._sql.construct_expanded_state(blanks | lists)
        converters = {
            name: convert
            for bind, name in self._sql.bind_names.items()
            if not bind.expanding
            and (convert := bind.type.dialect_impl(self._dialect).bind_processor(self._dialect))
        }
        return expanded._replace(processors=converters | expanded.processors)

    def _row_maker(self, description: Sequence[Any]) -> Callable[[Sequence[Any]], Any]:
        row_type: Any = namedtuple("Row", [name for name, *_ in description], rename=True)  # type: ignore[misc]
        converters = [
            column.type.dialect_impl(self._dialect).result_processor(self._dialect, driver_type)
            for column, (_, driver_type, *_) in zip(self._columns, description, strict=True)
        ]
        return lambda row: row_type._make(
            [to(value) if to else value for to, value in zip(converters, row, strict=True)]
        )


_compiled = lru_cache(512)(_Compiled)
