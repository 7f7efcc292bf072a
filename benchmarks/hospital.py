"""What the `hosts` suite cuts: a deployment on nine hosts, and the senders that keep it busy."""

import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count, cycle
from pathlib import Path

import kombu
import requests

from benchmarks.namespaces import SUBNET, Host, Network
from cds_service.cli.examples import alarm
from cds_service.domain import now
from cds_service.domain.jobs import Queue
from cds_service.hl7v2 import exchange, write_time
from cds_service.monitors.gateway_simulator import GatewaySimulator, waveform_rows
from inference.signal.recording import Recording
from tests.support import bedside, servers
from tests.support.deployment import COMMAND, Deployment
from tests.support.feeds import cart_file
from tests.support.gateway import msa
from tests.support.hl7_results import ed, oru
from tests.support.messages import TRIAGE, UPLOAD, ecg, edf_bytes, finding, recording

BEDS, CYCLE_S = 4, 20
MLLP_PORT = 2575

_ROOT = Path(__file__).parents[1]
_ASSESSED = "SELECT value FROM assessments JOIN patients ON patients.id = patient_id"
_VERDICTS = (
    "SELECT result FROM analyses JOIN ecgs ON ecgs.id = ecg_id"
    " JOIN patients ON patients.id = ecgs.patient_id WHERE value LIKE 'bed-%'"
    " ORDER BY analyses.created_at"
)
# An EHR that prints the patient of each report, and then acknowledges it.
_RECEIVER = f"""
import asyncio, hl7.mllp

async def receive(reader, writer):
    message = await reader.readmessage()
    print(message["PID.F3.R1.C1"], flush=True)
    writer.writemessage(message.create_ack())

async def main():
    options = dict(port={MLLP_PORT}, limit=1 << 24, encoding="utf-8")
    await (await hl7.mllp.start_hl7_server(receive, **options)).serve_forever()

asyncio.run(main())
"""


class Hospital:
    """Two web hosts, two workers, a listener, an import, a broker, a database and an EHR."""

    def __init__(self, folder: Path, broker: str) -> None:
        self._network, self.hosts = Network(folder), dict[str, Host]()
        self.database = self._server("database", servers.Postgres)
        self.broker = self._server("broker", servers.BROKERS[broker])
        self.database.wait()
        self.broker.wait()
        self.ehr = self._machine("ehr")
        self.ehr.launch(*self.hosts["ehr"].prefix, sys.executable, "-c", _RECEIVER)
        self.webs = [self._machine("web-1"), self._machine("web-2")]
        self.key = self.webs[0].key
        receiver = f"mllp://{self.hosts['ehr'].address}:{MLLP_PORT}"
        options = "--patient-system=fhir-id", "--preliminary", "--unencrypted"
        self.webs[0].run("destinations", "set-hl7", "ehr", receiver, *options).check_returncode()

        for web in self.webs:
            address = self.hosts[web.folder.name].address
            web.url = f"http://{address}:{web.port}"
            web.spawn("serve", "--host", address, "--port", web.port, "--processes", 1)
        self.importer, listener = self._machine("import"), self._machine("listener")
        (self.importer.folder / "carts").mkdir()
        self.importer.spawn("import", "--watch", "--processes", 1, "carts")
        listener.spawn("monitor", "--host", self.hosts["listener"].address, "--allow", SUBNET)
        workers = [self._machine("worker-1"), self._machine("worker-2")]
        for worker in workers:
            worker.work()
        self.machines = [*self.webs, *workers, self.importer, listener]

    def sql(self, statement: str, **values: object) -> list[str]:
        return [first for first, *_ in self.importer.sql(statement, **values)]

    def assessed(self) -> list[str]:
        """Return the patient of every assessment, superseded or current."""
        return self.sql(_ASSESSED)

    def monitor_verdicts(self) -> list[str]:
        return self.sql(_VERDICTS)

    def send_hl7(self, *messages: str) -> bool:
        """Say whether the listener accepts these messages, on a new connection."""
        address = self.hosts["listener"].address, MLLP_PORT
        with suppress(OSError), socket.create_connection(address, 5) as line:
            return all(msa(exchange(line, each.encode()))[1] in ("AA", "CA") for each in messages)
        return False

    def sessions_of(self, host: Host, condition: str = "true") -> int:
        its_own = f"SELECT 1 FROM pg_stat_activity WHERE host(client_addr) = :host AND {condition}"
        return len(self.sql(its_own, host=host.address))

    def delivered(self) -> set[str]:
        return set(self.ehr.log.read_text().splitlines())

    def takes_wake_ups(self) -> bool:
        """Say whether wake-ups reach the broker and are taken. If not, workers only poll."""

        def failures() -> int:
            return sum(
                each.log.read_text().count("broker is unreachable") for each in self.machines
            )

        before = failures()
        time.sleep(2)
        if failures() > before:
            return False
        with kombu.Connection(self.broker.url) as connection:
            declare = connection.default_channel.queue_declare
            names = (f"ecg-cds.{queue}" for queue in Queue)
            return not any(declare(name, durable=True, auto_delete=False)[1] for name in names)

    def _add_host(self, name: str) -> Host:
        return self.hosts.setdefault(name, self._network.add_host(name))

    def _server(self, name: str, kind: type[servers.Server]) -> servers.Server:
        host = self._add_host(name)
        server = kind(host.folder, host)
        server.start()
        return server

    def _machine(self, name: str) -> Deployment:
        host, urls = self._add_host(name), (self.database.url, self.broker.url)
        settings = dict(zip(("database_url", "broker_url"), urls, strict=True))
        command = *host.prefix, *COMMAND
        machine = Deployment(host.folder, command, assigning_authority="fhir-id", **settings)
        machine.variables["PYTHONPATH"] = str(_ROOT)
        return machine


class Load:
    """Each sender sends one message a second or so, and repeats it until it is acknowledged.

    `ecgs` has the patients of the acknowledged ECGs, by route. Each patient has one ECG.
    """

    def __init__(self, hospital: Hospital) -> None:
        self._hospital, self._over = hospital, threading.Event()
        self.ecgs: dict[str, list[str]] = {"strip": [], "upload": [], "import": [], "result": []}
        self.verdicts, self.monitor_alarms = list[str](), 0
        self._asystole, self._edf = bedside.asystole(), edf_bytes(recording("sinus"))

    @property
    def patients(self) -> set[str]:
        return {who for route in self.ecgs.values() for who in route}

    @contextmanager
    def running(self) -> Iterator[None]:
        senders = (
            self._post_strip,
            self._upload,
            self._drop_file,
            self._send_result,
            self._post_asystole,
        )
        with ThreadPoolExecutor(len(senders) + 1) as pool:
            running = [pool.submit(self._repeat, send) for send in senders]
            running.append(pool.submit(self._stream))
            try:
                yield
            finally:
                self._over.set()
        for each in running:
            each.result()

    def post_ecg(self, who: str) -> None:
        if self._post("/fhir/Observation", json=ecg("af", who, now().isoformat())):
            self.ecgs["strip"].append(who)

    def post_alarm(self, who: str, signals: Recording) -> str | None:
        """Raise an asystole alarm over HTTP, and return its verdict."""
        message = alarm(signals, who, now().isoformat(), "asystole")
        if not (answer := self._post(TRIAGE, json=message)):
            return None
        self.verdicts.append(verdict := finding(answer.json()))
        return verdict

    def _repeat(self, send: Callable[[int], None]) -> None:
        for number in count():
            if self._over.wait(1):
                return
            send(number)

    def _post_strip(self, number: int) -> None:
        self.post_ecg(f"strip-{number}")

    def _upload(self, number: int) -> None:
        query = {"patient": (who := f"upload-{number}"), "date": now().isoformat()}
        if self._post(UPLOAD, params=query, files={"file": ("ecg.edf", self._edf)}):
            self.ecgs["upload"].append(who)

    def _drop_file(self, number: int) -> None:
        path = self._hospital.importer.folder / "carts" / f"{number}.dcm"
        path.write_bytes(cart_file(who := f"import-{number}", days_ago=0))
        self.ecgs["import"].append(who)

    def _send_result(self, number: int) -> None:
        file = cart_file(who := f"result-{number}", days_ago=0)
        message = oru(who, ed(file), taken=write_time(now())).replace("&1.2.3&ISO", "")
        while not self._hospital.send_hl7(message):
            if self._over.wait(0.2):
                return
        self.ecgs["result"].append(who)

    def _post_asystole(self, number: int) -> None:
        self.post_alarm(f"alarm-{number}", self._asystole)

    def _post(self, path: str, **content: object) -> requests.Response | None:
        """Send as through a load balancer: to the other web host if one fails or answers 503."""
        headers = {"Authorization": f"Bearer {self._hospital.key}"}
        with requests.Session() as session:
            session.trust_env = False
            for web in cycle(self._hospital.webs):
                url = web.url + path
                with suppress(requests.ConnectionError, requests.Timeout):
                    answer = session.post(url, headers=headers, timeout=(1, 5), **content)
                    if answer.status_code != 503:
                        assert answer.status_code in (200, 201), answer.text
                        return answer
                if self._over.wait(0.2):
                    break
        return None

    def _stream(self) -> None:
        """Be a gateway whose beds each go into asystole once in every `CYCLE_S`.

        In an outage it drops waveforms but keeps alarms. So an alarm can reach a listener whose
        last waveforms show a beating heart.
        """
        sections = (self._asystole.section(at, at + 1) for at in range(60 - CYCLE_S, 60))
        seconds = list(map(waveform_rows, sections))
        beds = [GatewaySimulator(f"icu^^{bed}", f"bed-{bed}") for bed in range(BEDS)]
        address = self._hospital.hosts["listener"].address, MLLP_PORT
        start, alarms, line = now(), list[str](), None
        for tick in count():
            began, ended = (start + timedelta(seconds=each) for each in (tick, tick + 1))
            if self._over.wait(wait_s := (ended - now()).total_seconds()):
                return
            waveforms = []
            for number, bed in enumerate(beds):
                second = (tick + number * CYCLE_S // BEDS) % CYCLE_S
                waveforms.append(bed.waveforms(seconds[second], began, 1))
                if second == CYCLE_S - 1:
                    alarms.append(bed.alarm("asystole", ended, f"{number}-{tick}"))
            if wait_s < -2:
                continue
            try:
                line = line or socket.create_connection(address, 3)
                while alarms and msa(exchange(line, alarms[0].encode()))[1] in ("AA", "CA"):
                    del alarms[0]
                    self.monitor_alarms += 1
                for message in waveforms:
                    exchange(line, message.encode())
            except OSError:
                line = line and line.close()
