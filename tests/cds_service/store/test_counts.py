"""A site's totals and pages rest on its counts, and must be those of the rows themselves."""

import random
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice, product

import pytest

from cds_service.domain.patients import Patient
from cds_service.rest import parameters
from cds_service.rest.search import SearchQuery
from cds_service.store import assessment_search, audit, cards, counts, tables
from cds_service.store.paging import Paging
from cds_service.store.tables import assessment_terms, assessments, audit_events
from tests.support.messages import APRIL, MARCH, ecg
from tests.support.stored import (
    audit_command,
    fill_as_first_release,
    new_site,
    open_database,
    resources,
)

FIRST, TICK = datetime(2026, 3, 1, tzinfo=UTC), timedelta(microseconds=1)
MOMENTS = [FIRST - TICK, FIRST, *(FIRST + timedelta(days) for days in (-70, -9, 14, 31, 45))]
PERCENTS = [-1, 0, 0.01, 0.3, 0.5, 1, 7, 49.99, 50, 72.5, 100]
DATES = ["", "2026-03", "ne2026-03-15", "lt2026-03", "ge2026-02-20", "2025,2026-04", "ge9999-12-02"]
PERCENTAGES = ["", "0", "gt0", "le0.3", "ne50", "ge50", "lt72.5", "7,100", "le100", "gt100", "lt-5"]
ORDERS = {"_lastUpdated": "number", "date": "occurred_at", "probability": "probability"}
SITES = ["default"] * 4 + ["b"]
FURTHER = [
    {},
    {"severity": "urgent"},
    {"severity": "normal,urgent"},
    {"statement": "af"},
    {"statement": "af,lbbb"},
    {"statement": "lbbb", "severity": "normal"},
    {"_lastUpdated": "ge2026-02-20"},
    {"_lastUpdated": "ne2026-03-15", "date": "", "probability": ""},
    {"_lastUpdated": "2026-03", "statement": "af"},
]


@pytest.fixture(params=["embedded", "redis"], ids=["sqlite", "postgresql"])
def database(request, deploy):
    """A database with the first release's rows, whose counts must be consistent at the end."""
    with open_database(deploy(request.param)) as database:
        fill_as_first_release(database)
        database.migrate()
        yield database
        with database.reading() as db:
            assert counts.are_consistent(db)


def parsed(parse, **given):
    return parse(SearchQuery([pair for pair in given.items() if pair[1]], given), "default")


def lies_in(value, intervals):
    return intervals is None or any(
        (each.start is None or each.start <= value) and (each.end is None or value < each.end)
        for each in intervals
    )


def add_assessments(database, count, draw):
    with database.writing() as db:
        models = db.execute(assessments.select().limit(4)).mappings().all()
        for _ in range(count):
            row = {name: value for name, value in draw.choice(models).items() if name != "number"}
            row |= {"occurred_at": draw.choice(MOMENTS), "probability": draw.choice(PERCENTS)}
            row |= {"id": f"{draw.getrandbits(64):x}", "site": draw.choice(SITES)}
            row |= {"created_at": draw.choice(MOMENTS)}
            (number,) = db.execute(assessments.insert(), row).inserted_primary_key
            repeated = {name: row[name] for name in ("site", "kind", "occurred_at", "probability")}
            codes = draw.sample(["af", "lbbb", "pause"], draw.randrange(3))
            terms = [
                ("severity", draw.choice(["normal", "urgent"])),
                *product(["statement"], codes),
            ]
            for parameter, code in terms:
                term = {"parameter": parameter, "code": code, "assessment_number": number}
                db.execute(assessment_terms.insert(), term | repeated)
            entity = f"RiskAssessment/{row['id']}"
            audit.record(db, "service", audit.Action.ASSESS, Patient(row["site"], "1"), entity)


def matching_assessments(db, criteria, sort):
    terms = {tuple(row[:3]) for row in db.execute(assessment_terms.select())}
    rows = db.execute(
        assessments.select().filter_by(site="default").order_by(ORDERS[sort], "number")
    )
    return [
        row.id
        for row in rows
        if lies_in(row.occurred_at, criteria.dates)
        and lies_in(row.created_at, criteria.issued)
        and lies_in(row.probability, criteria.probabilities)
        and (row.probability >= 0 or criteria.probabilities is None)
        and row.finding in (criteria.findings or [row.finding])
        and all(
            terms & set(product([parameter], codes, [row.number]))
            for parameter, codes in criteria.terms.items()
        )
    ]


def test_assessments_are_found_and_counted_whatever_is_sealed_or_added(database, monkeypatch):
    monkeypatch.setattr(assessment_search, "MAX_SORTED_MATCHES", 10)
    draw, paged = random.Random(9), set()
    add_assessments(database, 120, draw)
    searches = zip(cycle(DATES), cycle(PERCENTAGES), cycle(FURTHER))
    with database.reading() as db:
        for date, percent, further in islice(searches, 120):
            given = {"date": date, "probability": percent, "finding": draw.choice(["", "af,false"])}
            given |= further
            criteria, sort = parsed(parameters.assessments, **given), draw.choice(list(ORDERS))
            expected = matching_assessments(db, criteria, sort)

            pages = [assessment_search.search(db, "default", criteria, Paging(3, sort))]
            if pages[0].next:
                paged.add(str(further))
                add_assessments(database, 1, draw)
                if draw.random() < 0.2:
                    audit.seal_all(database)
                rest = Paging(1000, sort, pages[0].next)
                pages.append(assessment_search.search(db, "default", criteria, rest))
            assert [each.id for page in pages for each in page.items] == expected, given
            assert {page.total for page in pages} == {len(expected)}, given
    assert len(paged) == len(FURTHER)


def add_cards(database, count, draw):
    with database.writing() as db:
        model = db.execute(tables.cards.select().limit(1)).mappings().one()
        for _ in range(count):
            row = {"id": f"{draw.getrandbits(64):x}", "created_at": draw.choice(MOMENTS)}
            row |= {
                "topic": draw.choice(["ecgAf", None]),
                "indicator": draw.choice(["info", "warning"]),
            }
            db.execute(tables.cards.insert(), {**model, **row})
            event = {"recorded_at": draw.choice(MOMENTS), "agent": draw.choice(["key:a", "key:b"])}
            event |= {"site": draw.choice(SITES), "action": "card", "entity": f"Card/{row['id']}"}
            db.execute(audit_events.insert(), event)


def test_events_and_cards_are_counted_whatever_is_sealed(database):
    draw = random.Random(3)
    with database.reading() as db:
        for date, agent in product(DATES, ["", "key:a"]):
            if draw.random() < 0.4:
                audit.seal_all(database)
            add_cards(database, 8, draw)
            events = parsed(parameters.events, date=date, agent=agent)
            sent = parsed(parameters.cards, date=date, topic=agent and "ecgAf")
            for module, criteria in (audit, events), (cards, sent):
                expected = sum(map(len, module.every(db, "default", criteria)))
                assert module.search(db, "default", criteria, Paging(0)).total == expected


def test_a_later_page_of_events_counts_none_that_came_after_the_first(database):
    draw, criteria = random.Random(4), audit.EventCriteria()
    with database.reading() as db:
        first = audit.search(db, "default", criteria, Paging(1, exact_total=True))
        add_cards(database, 5, draw)
        audit.seal_all(database)
        add_cards(database, 5, draw)
        second = audit.search(db, "default", criteria, Paging(1, None, first.next, True))
        assert second.total == first.total < audit.search(db, "default", criteria, Paging(0)).total


def test_reports_and_statuses_are_counted_as_reports_change(service):
    site, draw = new_site(service), random.Random(5)
    kinds = product(["af", "sinus"], [MARCH, APRIL], "ab")
    made = [site.assess(ecg(kind, f"{kind}-{name}", taken)) for kind, taken, name in kinds]
    reports = ["", "status=final,corrected", "date=lt2026-03-20", "_lastUpdated=gt2026"]
    reports += ["conclusion=af", "conclusion=164889003&date=ge2026-04", "conclusion=57054005"]
    searches = [
        *(f"DiagnosticReport?{query}" for query in reports),
        *(f"RiskAssessment?status={status}" for status in ("final", "amended", "entered-in-error")),
        "RiskAssessment?superseded=false&statement=af",
    ]
    edits = [
        {},
        {"add": ["possible-acute-infarct"]},
        {"add": ["acute-infarct"]},
        {"truth": "normal"},
    ]
    for assessment, edit in zip(made, cycle(edits)):
        answer = site.post(f"/audit/reviews/{assessment['id']}", {"confirm": True, **edit})
        assert answer.ok, answer.text
    for assessment in draw.sample(made, 2):
        assert site.post(f"/fhir/{assessment['basis'][0]['reference']}/$retract").ok

    everything = resources(site, "/fhir/RiskAssessment")
    for search in searches:
        found = resources(site, f"/fhir/{search}")
        assert 0 < len(found) == site.get(f"/fhir/{search}&_summary=count").json()["total"], search
        if (status := search.removeprefix("RiskAssessment?status=")) != search:
            assert found == [each for each in everything if each["status"] == status]
    assert audit_command(service, "verify").exit_code == 0
