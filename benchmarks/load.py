"""PostgreSQL, Redis and workers under load, with a simulated 30 s ECG and a simulated alarm.

`LOAD_BACKLOG` sets how many ECGs wait.
"""

import json
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from subprocess import Popen

import numpy as np
import psutil
import psycopg

from cds_service.cli.examples import alarm, hook_call, patient
from tests.support import bedside
from tests.support.deployment import Deployment, deployed, eventually
from tests.support.messages import MARCH, TRIAGE, ecg, finding
from tests.support.sending import WHO, Line, Template

BACKLOG = int(os.environ.get("LOAD_BACKLOG", "5000"))
SENDERS = 4
PROBES = 300
PAUSE_S = 0.01

Rows = Iterator[list[str]]


def run(_data: Path) -> Rows:
    yield ["Measure", "Result"]
    for part in _throughput, _behind_a_backlog:
        with stack() as load:
            yield from part(load)


def true_alarm() -> Template:
    return Template(TRIAGE, alarm(bedside.asystole(), WHO, MARCH, "asystole"))


def verdict_time_ms(line: Line, template: Template) -> float:
    """Time a true alarm about a new patient, and check its verdict."""
    started = time.perf_counter()
    _, body = line.post(template, uuid.uuid4().hex)
    time_ms = 1000 * (time.perf_counter() - started)
    assert finding(json.loads(body)) == "true", body
    return time_ms


class Load:
    def __init__(self, service: Deployment, db: psycopg.Connection) -> None:
        self.service, self._db = service, db
        self.strip = Template("/fhir/Observation", ecg("af", WHO))
        self.alarm = true_alarm()
        call = hook_call(WHO, patient=patient(WHO, "female", "1946"), ecgs=None)
        self.hook = Template("/cds-services/ecg-review", call)
        call = hook_call(WHO, patient=patient(WHO, "female", "1946"), ecgs=ecg("af", WHO))
        self.hook_with_ecg = Template("/cds-services/ecg-review", call)
        assert service.key
        self.web = service.serve()

    def send(self, count: int, *templates: Template) -> None:
        """Post each template in turn about a new patient, until `count` requests are made."""

        def sender(_: int) -> None:
            with closing(Line(self.service)) as line:
                for _round in range(count // SENDERS // len(templates)):
                    who = uuid.uuid4().hex
                    for template in templates:
                        status, body = line.post(template, who)
                        assert status in (200, 201), body

        with ThreadPoolExecutor(SENDERS) as pool:
            list(pool.map(sender, range(SENDERS)))

    def pending(self) -> int:
        return self._db.execute("SELECT count(*) FROM jobs WHERE state = 'pending'").fetchone()[0]

    def wait_until_idle(self) -> None:
        while self.pending():
            time.sleep(0.1)

    def work(self, processes: int) -> Popen[bytes]:
        """Start a worker, and wait until its ECG processes, once warm, lower their priority."""
        worker = self.service.work(processes)
        usual, children = psutil.Process().nice(), psutil.Process(worker.pid).children()
        eventually(lambda: sum(each.nice() > usual for each in children) == processes)
        return worker


@contextmanager
def stack(**options: object) -> Iterator[Load]:
    with (
        tempfile.TemporaryDirectory() as folder,
        deployed(Path(folder), "redis", **options) as service,
        psycopg.connect(service.database_url, autocommit=True) as db,
    ):
        yield Load(service, db)


def _throughput(load: Load) -> Rows:
    count = BACKLOG // 5 // SENDERS * SENDERS

    def per_second(how_many: int, *steps: Callable[[], None]) -> str:
        started = time.perf_counter()
        for step in steps:
            step()
        return f"{how_many / (time.perf_counter() - started):.0f}"

    def send() -> None:
        load.send(count, load.strip)

    load.send(10 * SENDERS, load.strip)
    yield ["ECGs stored a second, no worker", per_second(count, send)]
    for processes in 1, 2, 4:
        worker = load.work(processes)
        load.wait_until_idle()
        parts = {"serve": process_tree(load.web.pid), "workers": process_tree(worker.pid)}
        before = {name: _cpu_s(family) for name, family in parts.items()}
        rate = per_second(count, send, load.wait_until_idle)
        yield [f"ECGs stored and assessed a second, ECG processes: {processes}", rate]
        spent = (f"{k} {1000 * (_cpu_s(parts[k]) - before[k]) / count:.1f}" for k in parts)
        yield ["  CPU ms for each ECG", ", ".join(spent)]
        load.service.kill(worker)


def _behind_a_backlog(load: Load) -> Rows:
    """Time alarms and hooks while at least `BACKLOG` ECGs wait, refilling the queue as needed."""
    known = [uuid.uuid4().hex for _ in range(PROBES)]
    with closing(Line(load.service)) as line:
        for who in known:
            line.post(load.strip, who)
    worker = load.work(2)
    load.send(12 * SENDERS, load.hook_with_ecg, load.hook, load.alarm)
    load.wait_until_idle()

    probes = {
        "Alarm verdict": (load.alarm, lambda body: finding(json.loads(body)) == "true"),
        "Hook on a stored ECG": (load.hook, _has_a_reading),
        "Hook that brings a new ECG": (load.hook_with_ecg, _has_a_reading),
    }
    for name, (template, is_complete) in probes.items():
        times, complete = [], 0
        while len(times) < PROBES:
            if load.pending() < 1.5 * BACKLOG:
                load.service.kill(worker)
                load.send(2 * BACKLOG - load.pending(), load.strip)
                worker = load.work(2)
            with closing(Line(load.service)) as line:
                line.post(load.alarm, uuid.uuid4().hex)  # This warms up the alarm worker.
                while len(times) < PROBES and (len(times) % 10 or load.pending() >= BACKLOG):
                    who = known[len(times)] if template is load.hook else uuid.uuid4().hex
                    started = time.perf_counter()
                    status, body = line.post(template, who)
                    times.append(1000 * (time.perf_counter() - started))
                    complete += status == 200 and is_complete(body)
                    time.sleep(PAUSE_S)
        median, p99 = np.percentile(times, [50, 99])
        result = f"median {median:.0f} ms, p99 {p99:.0f} ms; {complete} of {PROBES} with a result"
        yield [f"{name}, behind at least {BACKLOG} ECGs", result]


def _has_a_reading(body: bytes) -> bool:
    return any(card["indicator"] == "warning" for card in json.loads(body)["cards"])


def process_tree(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def _cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)
