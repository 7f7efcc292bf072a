"""Keyset pagination of search results, whose pages stay stable while rows are added.

A page starts after the last row of the page before, and has no row newer than the first page.
"""

import base64
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

import msgspec
import sqlalchemy as sa

from cds_service.domain.errors import RequestError

T = TypeVar("T")
U = TypeVar("U")
Condition = sa.ColumnElement[bool]

COUNTED_UP_TO = 200
BATCH = 500

_IN_A_CURSOR: dict[type, Any] = {
    int: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)],
    float: float,
    str: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f-]+\Z")],
}


@dataclass(frozen=True, slots=True)
class Interval(Generic[T]):
    """From `start` up to but not including `end`. None is no bound."""

    start: T | None = None
    end: T | None = None


@dataclass(frozen=True, slots=True)
class Paging:
    """`sort` names an order, with `-` to reverse it. `cursor` is the `next` of the page before."""

    count: int = 100
    sort: str | None = None
    cursor: str | None = None
    exact_total: bool = False

    def counted(self) -> "Paging":
        return replace(self, exact_total=True)


@dataclass(frozen=True)
class Page(Generic[T]):
    """`total` is None if there are over `COUNTED_UP_TO` matches and no exact total was asked.

    `newest` is the limit on the listing's `arrival` that holds for all pages, if there is one.
    """

    items: list[T]
    total: int | None
    next: str | None
    newest: Any = None

    def map(self, change: Callable[[T], U]) -> "Page[U]":
        return Page(list(map(change, self.items)), self.total, self.next)


@dataclass(frozen=True, slots=True)
class Listing:
    """The rows that match a search. `key` is unique, and `arrival` grows as rows are added.

    `orders` are the columns to sort by, and the default is the first, descending. `among` is a
    column with the values that it may have, where an index holds each value's rows in order.
    `plan` counts the matches ahead of the query and chooses an index, given the name of the order
    and the limit on `arrival`. That limit is `newest` if it is set, or else the last row's.
    `count` counts the matches from precomputed counts, and leaves out those that fit its argument.
    `source` lists the same matches in another table, which repeats the key and the orders.
    """

    key: sa.Column[Any]
    arrival: sa.Column[Any]
    orders: Mapping[str, sa.Column[Any]]
    where: Sequence[Condition]
    among: tuple[sa.Column[str], Collection[str]] | None = None
    plan: "Callable[[str, Any], SearchPlan] | None" = None
    count: Callable[[Condition | None], int] | None = None
    source: "Listing | None" = None
    newest: Any = None

    def having(self, *more: Condition) -> "Listing":
        return replace(self, where=[*self.where, *more], plan=None, count=None, source=None)

    def up_to(self, newest: Any) -> "Listing":
        return self if newest is None else self.having(self.arrival <= newest)

    def order(self, name: str) -> list[sa.Column[Any]]:
        return list(dict.fromkeys((self.orders[name], self.key)))


@dataclass(frozen=True, slots=True)
class SearchPlan:
    """The number of matches, and the quickest listing from which to read them."""

    total: int
    source: Listing


def within(column: sa.ColumnElement[Any], intervals: Sequence[Interval[Any]] | None) -> Condition:
    """Return SQL that tests whether a column lies in one of some intervals. None is no test."""
    if intervals is None:
        return sa.true()
    tests = (
        sa.and_(
            sa.true() if interval.start is None else column >= interval.start,
            sa.true() if interval.end is None else column < interval.end,
        )
        for interval in intervals
    )
    return sa.or_(sa.false(), *tests)


def one_of(column: sa.ColumnElement[Any], values: Collection[Any] | None) -> Condition:
    return sa.true() if values is None else column.in_(sorted(values))


def one_of_many(
    db: sa.Connection, column: sa.ColumnElement[Any], values: Collection[Any]
) -> Condition:
    """Return SQL for IN. PostgreSQL gets one array, so that it can prepare the statement once."""
    if db.dialect.name != "postgresql":
        return column.in_(values)
    return column == sa.any_(sa.literal(list(values), sa.ARRAY(column.type)))


def unindexed(condition: Condition) -> Condition:
    """Return a condition for which the planner will choose no index."""
    return sa.func.coalesce(condition, sa.false(), type_=sa.Boolean)


def page(
    db: sa.Connection, listing: Listing, paging: Paging, rows: sa.Select[*tuple[Any, ...]]
) -> Page[sa.Row[*tuple[Any, ...]]]:
    """Return a page of a listing, with the columns that `rows` selects."""
    sort = paging.sort or f"-{next(iter(listing.orders))}"
    name, descending = sort.removeprefix("-"), sort.startswith("-")
    if name not in listing.orders:
        known = ", ".join(listing.orders)
        raise RequestError(f"must be one of {known}, with - before it to reverse it", "_sort")

    newest, last, total = listing.newest, [], None
    if paging.cursor:
        in_cursor = listing.arrival, listing.orders[name], listing.key
        newest, *last = _read_cursor(paging.cursor, sort, in_cursor)
    source = (listing.source or listing).up_to(newest)
    if listing.plan:
        if newest is None:
            newest = db.scalar(_last_arrival(listing)) or 0
        plan = listing.plan(name, newest)
        total, source = plan.total, plan.source
    if not paging.count or total == 0:
        return Page([], _count(db, listing, newest) if total is None else total, None, newest)

    order = source.order(name)
    beyond = source.having(_after(order, last, descending)) if last else source
    leading = _leading_matches(db, beyond, order, descending, paging.count + 1)
    leading = leading.order_by(*_directed(list(leading.selected_columns), descending))
    last_arrival = _last_arrival(listing).correlate(None).scalar_subquery()
    leading = leading.add_columns(last_arrival if newest is None else sa.null())
    places = db.execute(leading.limit(paging.count + 1)).all()
    shown, following = [row[:-1] for row in places[: paging.count]], None
    if len(places) > len(shown):
        newest = places[0][-1] if newest is None else newest
        following = _cursor(sort, newest, shown[-1][0], shown[-1][-1])

    if total is None and newest is None:
        total = len(shown)
    elif total is None and paging.exact_total:
        total = _count(db, listing, newest)
    elif total is None:
        total = _count_if_few(db, source.up_to(newest), order, descending)
    chosen = rows.where(one_of_many(db, listing.key, [position[-1] for position in shown]))
    items = list(db.execute(chosen.order_by(*_directed(listing.order(name), descending))))
    return Page(items, total, following, newest)


def walk(
    db: sa.Connection, listing: Listing, rows: sa.Select[*tuple[Any, ...]]
) -> Iterator[Sequence[sa.Row[*tuple[Any, ...]]]]:
    """Yield every match in batches, in the order of arrival. No transaction stays open."""
    if (last_arrival := db.scalar(_last_arrival(listing))) is None:
        return
    order = list(dict.fromkeys((listing.arrival, listing.key)))
    places = sa.select(*order).where(*conditions(listing), listing.arrival <= last_arrival)
    first = following = places.order_by(*order).limit(BATCH)
    while batch := db.execute(following).all():
        chosen = rows.where(one_of_many(db, listing.key, [row[-1] for row in batch]))
        yield db.execute(chosen.order_by(*order)).all()
        following = first.where(_after(order, batch[-1], descending=False))


def conditions(listing: Listing) -> list[Condition]:
    return [*listing.where, *([one_of(*listing.among)] if listing.among else [])]


def _last_arrival(listing: Listing) -> sa.Select[Any]:
    return sa.select(sa.func.max(listing.arrival))


def _count(db: sa.Connection, listing: Listing, newest: Any) -> int:
    if listing.count:
        return listing.count(None if newest is None else listing.arrival > newest)
    counting = sa.select(sa.func.count()).select_from(listing.key.table)
    return db.execute(counting.where(*conditions(listing.up_to(newest)))).scalar_one()


def _count_if_few(
    db: sa.Connection, listing: Listing, order: list[sa.Column[Any]], descending: bool
) -> int | None:
    """Count the matches, or return None if there are over `COUNTED_UP_TO`."""
    few = _leading_matches(db, listing, order, descending, COUNTED_UP_TO + 1).limit(
        COUNTED_UP_TO + 1
    )
    total = db.execute(sa.select(sa.func.count()).select_from(few.subquery())).scalar_one()
    return total if total <= COUNTED_UP_TO else None


def _leading_matches(
    db: sa.Connection, listing: Listing, order: list[sa.Column[Any]], descending: bool, most: int
) -> sa.Select[*tuple[Any, ...]]:
    """Select, in no order, a set of matches that includes the first `most`.

    On PostgreSQL they are taken from the start of each value's range of the index, so a rare
    combination of values costs no more than a common one.
    """
    if listing.among is None or db.dialect.name != "postgresql":
        return sa.select(*order).where(*conditions(listing))
    column, values = listing.among
    listed = sa.func.unnest(sa.literal(sorted(values), sa.ARRAY(sa.Text)))
    per_value = listed.table_valued("value").render_derived()
    head = sa.select(*order).where(*listing.where, column == per_value.c.value)
    first = head.order_by(*_directed(order, descending)).limit(most).lateral()
    return sa.select(first).select_from(per_value.join(first, sa.true()))


def _after(order: list[sa.Column[Any]], last: Sequence[Any], descending: bool) -> Condition:
    here = sa.tuple_(*order)
    there = sa.tuple_(*(sa.literal(v, c.type) for c, v in zip(order, last, strict=False)))
    return here < there if descending else here > there


def _directed(order: Sequence[sa.ColumnElement[Any]], descending: bool) -> list[Any]:
    return [column.desc() if descending else column for column in order]


def _cursor(*parts: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(parts)).decode().rstrip("=")


def _read_cursor(cursor: str, sort: str, columns: Sequence[sa.Column[Any]]) -> list[Any]:
    instant = Annotated[datetime, msgspec.Meta(tz=True)]
    kinds = [
        instant
        if isinstance(column.type, sa.TypeDecorator)
        else _IN_A_CURSOR[column.type.python_type]
        for column in columns
    ]
    try:
        made_for, *parts = msgspec.json.decode(base64.urlsafe_b64decode(f"{cursor}=="), type=list)
        values = [msgspec.convert(*pair) for pair in zip(parts, kinds, strict=True)]
        if made_for == sort and not any(isinstance(v, datetime) and v.utcoffset() for v in values):
            return values
    except (ValueError, RecursionError):
        pass
    raise RequestError("is not from a `next` link of this search", "_cursor")
