"""Times the worklist and its next ECG, with a million unread ECGs in PostgreSQL.

The million are an archive of simulated strips. The current ECGs are twelve leads of PTB-XL's repeat
patients, and each that is opened has a previous one. A time runs from the request to the last byte
of the page that it leads to.
"""

import csv
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.audit_rows import ECG_SHARE, filled
from tests.support.browser import Visitor
from tests.support.deployment import Deployment
from tests.support.serial import real_ecg_on

UNREAD = 1_000_000
OPENED = 30
WARM_UP = 10
LIST = "/console/worklist"
FILTERS = {
    "twelve leads, by date": "from=2026-03-02",
    "twelve leads, by date and statement": "from=2026-03-02&statement=sinus-rhythm",
    "the archive": "source=archive",
    "the archive, by statement": "source=archive&statement=sinus-rhythm",
    "the archive, by all filters": (
        "source=archive&severity=urgent&statement=af&from=2024-06-01&to=2025-01-31"
    ),
}
PATIENTS = 4 * (OPENED + WARM_UP)


def run(data: Path) -> Iterator[list[str]]:
    with filled(round(UNREAD / ECG_SHARE), chained=False) as service:
        send_repeat_patients(service.start(), data)
        yield from timings(service)


def send_repeat_patients(service: Deployment, data: Path) -> None:
    by_patient = defaultdict(list)
    with (data / "ptbxl/ptbxl_database.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            by_patient[row["patient_id"]].append(int(row["ecg_id"]))
    pairs = [numbers[:2] for numbers in by_patient.values() if len(numbers) > 1]
    for pair in random.sample(pairs, PATIENTS):
        for day, number in enumerate(pair, 1):
            service.assess(real_ecg_on(data, number, f"repeat-{pair[0]}", day))


def timings(service: Deployment) -> Iterator[list[str]]:
    steps = "List", "Skip and next", "Sign and next"
    yield ["Worklist", *(f"{step}, {figure} ms" for step in steps for figure in ("median", "p95"))]
    reader = Visitor(service, service.key)
    form = {"form_token": reader.token(), "version": 1}

    def timed(url: str, times_ms: list[float], *, is_form: bool = True) -> str:
        started = time.perf_counter()
        answer = reader.post(url, form) if is_form else reader.open(url)
        times_ms.append(1000 * (time.perf_counter() - started))
        answer.raise_for_status()
        is_next = answer.url.partition("?")[0] not in url and 'class="paper"' in answer.text
        assert is_next or not is_form, "no other ECG was opened"
        return answer.url

    for name, query in FILTERS.items():
        listing = f"{service.url}{LIST}?{query}"
        times_ms: dict[str, list[float]] = {action: [] for action in ("list", "skip", "sign")}
        for _ in range(WARM_UP + OPENED):
            timed(listing, times_ms["list"], is_form=False)
        for action in "skip", "sign":
            opened = timed(listing, [])
            for _ in range(WARM_UP + OPENED):
                opened = timed(opened.replace("?", f"/{action}?"), times_ms[action])
        figures = (np.percentile(each[WARM_UP:], [50, 95]) for each in times_ms.values())
        yield [name, *(f"{ms:.0f}" for pair in figures for ms in pair)]
