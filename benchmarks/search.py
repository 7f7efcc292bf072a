"""Times pages of search results, with a million assessments in PostgreSQL."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import numpy as np

from benchmarks.audit_rows import MODEL_SETS, PER_PATIENT, filled
from tests.support.deployment import Deployment

SIZE = 1_000_000
SEARCHES = 40


class _Links(msgspec.Struct):
    link: list[dict[str, str]]


def run(_data: Path) -> Iterator[list[str]]:
    yield ["Search", "Median ms", "p95 ms"]
    with filled(SIZE, chained=False) as service:
        service.serve()
        yield from searches(service, SIZE)


def searches(service: Deployment, size: int) -> Iterator[list[str]]:
    """Time the first two pages of each search, over HTTP, with its audit events stored."""
    headers = {"Authorization": f"Bearer {service.key}"}
    with closing(HTTPConnection("127.0.0.1", service.port)) as connection:

        def pages(path: str) -> Iterator[float]:
            for _ in range(2):
                started = time.perf_counter()
                connection.request("GET", path, headers=headers)
                response = connection.getresponse()
                answer = response.read()
                yield 1000 * (time.perf_counter() - started)
                assert response.status == 200, answer
                _, *following = msgspec.json.decode(answer, type=_Links).link
                if not following:
                    return
                path = "{0.path}?{0.query}".format(urlsplit(following[0]["url"]))

        for name, draw in _kinds_of_search(size).items():
            for _ in range(SEARCHES // 2):  # to warm up
                list(pages(f"/fhir/{draw()}"))
            times = [ms for _ in range(SEARCHES) for ms in pages(f"/fhir/{draw()}")]
            yield [name, *(f"{ms:.1f}" for ms in np.percentile(times, [50, 95]))]


def _kinds_of_search(size: int) -> dict[str, Callable[[], str]]:
    pick, among = random.choice, random.randrange

    def period() -> str:
        year, month = among(2021, 2026), among(1, 13)
        within = f"{year}", f"{year}-{month:02}", f"{year}-{month:02}-{among(1, 29):02}"
        return pick(["", "", "ge", "lt"]) + pick(within)

    parts: dict[str, Callable[[], str]] = {
        "method": lambda: pick(["ecg-rhythm", "alarm-triage"]),
        "finding": lambda: pick(["normal", "af", "unreadable", "true", "false"]),
        "risk": lambda: pick(["negligible", "low", "moderate", "high"]),
        "model-version": lambda: pick(MODEL_SETS).digest,
        "date": period,
        "probability": lambda: pick(["", "ge", "lt"]) + str(among(101)),
        "_sort": lambda: pick(["", "-"]) + pick(["date", "probability", "_lastUpdated"]),
    }

    # These are mixed with the others in searches of their own.
    further: dict[str, Callable[[], str]] = {
        "severity": lambda: pick(["normal", "urgent", "critical", "urgent,critical"]),
        "statement": lambda: pick(["sinus-rhythm", "af", "lbbb"]),
        "_lastUpdated": period,
        "status": lambda: pick(["final", "amended", "entered-in-error"]),
        "superseded": lambda: "false",
    }

    def by(*names: str) -> str:
        values = parts | further
        return "RiskAssessment?" + "&".join(f"{name}={values[name]()}" for name in names)

    def some(least: int, most: int) -> list[str]:
        return random.sample(list(parts), random.randint(least, most))

    def term() -> str:
        return pick(["severity", "statement"])

    def conclusion() -> str:
        return f"DiagnosticReport?conclusion={pick(['164889003', 'sinus-rhythm', 'lbbb'])}"

    def patient() -> str:
        return f"patient=p{among(size // PER_PATIENT)}"

    return {
        "a patient": lambda: f"{by('_sort')}&{patient()}",
        "an encounter": lambda: f"RiskAssessment?encounter=e{among(size // 4)}",
        "the site, in any order": lambda: by("_sort"),
        "one parameter": lambda: by(pick(list(parts))),
        "date, probability and order": lambda: by("date", "probability", "_sort"),
        "the same, the largest page": lambda: by("date", "probability", "_sort") + "&_count=100",
        "any 2 to 7 parameters": lambda: by(*some(2, 7)),
        "a severity or statement, and up to 2 others": lambda: by(term(), *some(0, 2)),
        "a time of issue, and up to 2 others": lambda: by("_lastUpdated", *some(0, 2)),
        "a status, and up to 2 others": lambda: by(pick(["status", "superseded"]), *some(0, 2)),
        "any 2 of those, and up to 2 others": lambda: by(
            *random.sample(list(further), 2), *some(0, 2)
        ),
        "AuditEvent: a patient": lambda: f"AuditEvent?{patient()}",
        "AuditEvent: agent and date": lambda: (
            f"AuditEvent?agent=key:cart-{among(50)}&date={period()}"
        ),
        "Provenance: a date": lambda: f"Provenance?recorded={period()}",
        "DiagnosticReport: a patient": lambda: f"DiagnosticReport?{patient()}",
        "DiagnosticReport: status and date": lambda: (
            f"DiagnosticReport?status={pick(['preliminary', 'final'])}&date={period()}"
        ),
        "DiagnosticReport: a conclusion": conclusion,
        "DiagnosticReport: a poll": lambda: f"DiagnosticReport?_lastUpdated=gt{among(2021, 2026)}",
        "a count alone": lambda: f"{by(*some(1, 3))}&_summary=count",
        "a count by severity or statement": lambda: f"{by(term(), *some(0, 2))}&_summary=count",
        "a count by status": lambda: f"{by('status', *some(0, 2))}&_summary=count",
        "DiagnosticReport: a count by conclusion and date": lambda: (
            f"{conclusion()}&date={period()}&_summary=count"
        ),
        "DiagnosticReport: a count by date": lambda: (
            f"DiagnosticReport?date={period()}&_summary=count"
        ),
        "AuditEvent: a count by date": lambda: f"AuditEvent?date={period()}&_summary=count",
    }
