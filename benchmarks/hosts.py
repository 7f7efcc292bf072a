"""The fault suite across hosts: links are cut and restored while simulated ECGs and alarms arrive.

It needs Linux and root. `FAULT_BROKERS` chooses the brokers.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

import psycopg

from benchmarks.faults import BROKERS
from benchmarks.hospital import Hospital, Load
from benchmarks.isolation import Row, isolated
from benchmarks.namespaces import Host, unplugged
from cds_service.domain import now
from cds_service.monitors.gateway_simulator import GatewaySimulator
from cds_service.webhooks.sender import REPORT_LEASE
from tests.support import bedside
from tests.support.deployment import eventually
from tests.support.monitor_alarms import attached

CUT_S = 30  # longer than every timeout of a connection, and than a job's lease
RECOVERY_S = 60
UNAFFECTED_S = 20  # less than the database takes to free the locks of a host that has vanished
# A report whose sender was cut off waits for its lease to end.
DELIVERY_S = REPORT_LEASE.total_seconds() + RECOVERY_S

Outcome = dict[str, tuple[str, bool]]
"""For each check, what was found and whether it holds."""


def run(_data: Path) -> Iterator[Row]:
    yield ["Broker", "Check", "Found", "Holds"]
    for broker in BROKERS:
        yield from ([broker, *row] for row in isolated(play, broker))


def play(folder: Path, broker: str) -> list[Row]:
    scenario = Scenario(Hospital(folder, broker))
    with scenario.load.running():
        eventually(scenario.new_work_done(), 180)
        scenario.cut_one_of_each()
        scenario.cut_database()
        scenario.cut_broker_and_ehr()
    scenario.check_outcome()
    scenario.check_the_checks()
    return scenario.rows


class Scenario:
    def __init__(self, hospital: Hospital) -> None:
        self.hospital, self.load, self.rows = hospital, Load(hospital), list[Row]()

    def cut_one_of_each(self) -> None:
        """Cut a web host, a worker, the listener and the import, in the middle of transactions."""
        hospital = self.hospital
        hosts = [hospital.hosts[name] for name in ("worker-1", "web-1", "listener", "import")]
        with ExitStack() as cut:
            with self.held_in_transactions(hosts):
                cut.enter_context(unplugged(*hosts))
            began = time.monotonic()
            self.load.post_ecg("bystander")
            names = (f"bystander-alarm-{number}" for number in count())
            for check, holds in {
                "a new alarm is judged": lambda: (
                    self.load.post_alarm(next(names), bedside.asystole()) == "true"
                ),
                "a new ECG is assessed": lambda: "bystander" in hospital.assessed(),
            }.items():
                self.within(UNAFFECTED_S, f"Four hosts cut: {check}", holds, began)
            for check, holds in {
                "the database frees their locks": lambda: not any(map(hospital.sessions_of, hosts)),
                "the senders go on": self.new_work_done("strip", "upload"),
            }.items():
                self.within(RECOVERY_S, f"Four hosts cut: {check}", holds, began)
        self.within(RECOVERY_S, "Four hosts back: new work is done", self.new_work_done())

    def cut_database(self) -> None:
        with unplugged(self.hospital.hosts["database"]):
            time.sleep(CUT_S)
        self.within(RECOVERY_S, "Database back: new work is done", self.new_work_done())

    def cut_broker_and_ehr(self) -> None:
        """The broker's host also restarts, so it never closes the connections that it had."""
        hosts, broker = self.hospital.hosts, self.hospital.broker
        with unplugged(hosts["broker"], hosts["ehr"]):
            broker.kill()
            hosts["broker"].reboot()
            broker.start()
            self.within(RECOVERY_S, "Broker and EHR cut: new work is done", self.new_work_done())
        broker.wait()
        # Work that is done by now has left a wake-up in each queue.
        self.within(RECOVERY_S, "Broker and EHR back: new work is done", self.new_work_done())
        self.within(RECOVERY_S, "Broker back: it wakes workers", self.hospital.takes_wake_ups)

    def check_outcome(self) -> None:
        hospital, load = self.hospital, self.load
        self.within(
            DELIVERY_S,
            "Load ended: all is delivered",
            lambda: (
                load.patients <= hospital.delivered()
                and len(hospital.monitor_verdicts()) >= load.monitor_alarms
            ),
        )
        for check, (found, holds) in self.outcome().items():
            self.note(check, found, holds)

    def check_the_checks(self) -> None:
        """Do the damage that each check of the outcome looks for, and see that it then fails."""
        hospital, load = self.hospital, self.load
        hospital.ehr.kill()
        load.post_ecg("undelivered")
        load.post_ecg("bystander")  # The patient now has two assessments.
        eventually(lambda: hospital.assessed().count("bystander") == 2)

        eventually(lambda: load.post_alarm("beating", bedside.steady()) == "false")
        bed, end = GatewaySimulator("icu^^beating", "bed-beating"), now()
        signals = attached(bedside.steady(), end)
        assert hospital.send_hl7(bed.alarm("asystole", end, "1", "start", *signals))
        eventually(lambda: len(hospital.monitor_verdicts()) > load.monitor_alarms)

        hospital.importer.processes[0].kill()
        hospital.importer.sql(
            "SET session_replication_role = replica;"  # This turns off the triggers against edits.
            " UPDATE audit_events SET agent = 'someone else' WHERE seal = 1"
        )
        for check, (found, holds) in self.outcome().items():
            self.note(f"Fails after deliberate damage: {check}", found, not holds)

    def outcome(self) -> Outcome:
        hospital, load = self.hospital, self.load
        patients, made = load.patients, Counter(hospital.assessed())
        by_monitor, status = hospital.monitor_verdicts(), hospital.importer.run("audit", "verify")
        alive = [machine.processes[0].poll() is None for machine in hospital.machines]
        with_one = sum(made[who] == 1 for who in patients)
        return {
            "ECGs with one assessment": _all_of(with_one, len(patients)),
            "ECGs that reached the EHR": _all_of(
                len(patients & hospital.delivered()), len(patients)
            ),
            "Verdicts for the MLLP alarms": _all_of(len(by_monitor), load.monitor_alarms),
            "HTTP alarms: true / uncertain / false": _none_false(load.verdicts),
            "MLLP alarms: true / uncertain / false": _none_false(by_monitor),
            "Commands that still run": _all_of(sum(alive), len(alive)),
            "audit verify": (f"exits {status.returncode}", status.returncode == 0),
        }

    @contextmanager
    def held_in_transactions(self, hosts: list[Host]) -> Iterator[None]:
        """Have each host wait to write an audit event. It gets its locks when the block ends."""

        def is_waiting(host: Host, within_s: float) -> bool:
            waits = partial(self.hospital.sessions_of, host, "wait_event = 'relation'")
            with suppress(AssertionError):
                return bool(eventually(waits, within_s))
            return False

        with psycopg.connect(self.hospital.database.url) as holder:

            def catch_all() -> bool:
                # The lock stops new work too, so the first host must have had some in hand.
                holder.execute("LOCK TABLE audit_events IN EXCLUSIVE MODE")
                if is_waiting(hosts[0], 0.2) and all(is_waiting(each, 6) for each in hosts[1:]):
                    return True
                holder.rollback()
                return False

            eventually(catch_all)
            yield

    def new_work_done(self, *routes: str) -> Callable[[], bool]:
        """Return a check that a later ECG of each route is assessed, and later alarms judged."""
        hospital, load = self.hospital, self.load
        wanted = {f"{route}-{len(load.ecgs[route]) + 1}" for route in routes or load.ecgs}
        posted, streamed = len(load.verdicts), len(hospital.monitor_verdicts())
        return lambda: (
            "true" in load.verdicts[posted:]
            and wanted <= set(hospital.assessed())
            and (bool(routes) or "true" in hospital.monitor_verdicts()[streamed:])
        )

    def within(
        self, limit_s: float, check: str, holds: Callable[[], object], began: float | None = None
    ) -> None:
        """Note how long a check takes to hold, from now or from an earlier `time.monotonic()`."""
        began = began or time.monotonic()
        while not (held := holds()) and time.monotonic() - began < limit_s:
            time.sleep(0.5)
        taken_s = time.monotonic() - began
        found = f"{'after' if held else 'not after'} {taken_s:.0f} s"
        self.note(check, found, bool(held) and taken_s < limit_s)

    def note(self, check: str, found: str, holds: bool) -> None:
        self.rows.append([check, found, "yes" if holds else "NO"])
        print(*self.rows[-1], sep=": ", file=sys.stderr)


def _all_of(found: int, wanted: int) -> tuple[str, bool]:
    return f"{found} of {wanted}", found == wanted > 0


def _none_false(verdicts: list[str]) -> tuple[str, bool]:
    """Every alarm of the load is a true asystole."""
    tally = " / ".join(str(verdicts.count(each)) for each in ("true", "uncertain", "false"))
    return tally, "true" in verdicts and "false" not in verdicts
