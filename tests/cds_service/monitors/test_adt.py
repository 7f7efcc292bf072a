"""The hospital's ADT feed, written with hl7apy and sent to a real listener by python-hl7."""

import itertools
import random
import uuid
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pytest
from hl7.client import MLLPClient
from hl7apy.core import Segment
from hl7apy.parser import parse_message
from hypothesis import given
from hypothesis import strategies as st

from cds_service.domain import now
from cds_service.domain.errors import RequestError
from cds_service.domain.patients import IN_CONFLICT, NO_AUTHORITY, UNIDENTIFIED, Patient
from cds_service.monitors.adt import AdtReader
from cds_service.monitors.gateway_simulator import GatewaySimulator
from cds_service.monitors.messages import MessageError, parse
from cds_service.settings import Settings
from cds_service.store import assessments, monitors, patients
from cds_service.usecases import adt
from tests.support.deployment import eventually
from tests.support.gateway import listening, soon, streamed
from tests.support.messages import finding
from tests.support.monitor_alarms import (
    ASYSTOLE,
    SECOND,
    STEADY,
    attached,
    command,
    shared_listener,
)
from tests.support.stored import open_database

SYSTEM = "urn:oid:1.2.3"


def segment(name, **fields):
    written = Segment(name, version="2.5")
    for field, value in fields.items():
        if value:
            setattr(written, field, value)
    return written.to_er7()


class Hospital:
    """A unit of its own, whose events are a minute apart and began some hours ago."""

    def __init__(self, service, listener):
        self.service, self.listener = service, listener
        self.unit, self._minutes_ago = uuid.uuid4().hex[:12].upper(), itertools.count(300, -1)
        command(service, "units", "set", self.unit, "--alarm", "asystole", "--seconds", 4)

    def number(self, who):
        return f"{self.unit}-{who}^^^GH&1.2.3&ISO^MR" if who else ""

    def patient(self, who):
        return Patient("default", f"{self.unit}-{who}", SYSTEM)

    def person(self, who, bed="", *, prior="", visit="", **pid):
        return [
            segment("PID", **{"pid_3": self.number(who)} | pid),
            *([segment("MRG", mrg_1=self.number(prior))] if prior else []),
            segment("PV1", pv1_2="I", pv1_3=bed and f"{self.unit}^1^{bed}^GH", pv1_19=visit),
        ]

    def message(self, trigger, *who, at=None, further=(), **details):
        at = at or now() - timedelta(minutes=next(self._minutes_ago))
        time = f"{at:%Y%m%d%H%M%S%z}"
        header = f"MSH|^~\\&|EHR|GH|||{time}||ADT^{trigger}|{uuid.uuid4().hex[:20]}|P|2.5"
        event = segment("EVN", evn_1=trigger, evn_2=time)
        return "\r".join([header, event, *self.person(*who, **details), *further])

    def answer(self, message):
        with MLLPClient("127.0.0.1", self.listener.port) as client:
            ack = parse_message(client.send_message(message).decode().strip("\x0b\x1c\r"))
        return ack.msa.msa_1.value, ack.msa.msa_3.value

    def send(self, *messages):
        for message in messages:
            assert self.answer(message) == ("AA", "")

    def tell(self, *arguments, **details):
        self.send(self.message(*arguments, **details))

    def read(self, query, *arguments):
        with open_database(self.service) as database, database.reading() as db:
            return query(db, *arguments)

    def beds(self):
        found = (bed for bed in self.read(adt.beds_of, "default") if bed.unit == self.unit)
        return {bed.name[-1]: bed.patient.value.partition("-")[2] for bed in found}

    def chart(self, who):
        return self.read(patients.chart_of, self.patient(who))

    def monitor(self, bed, who="", visit=""):
        pv1_3_to_19 = f"{self.unit}^1^{bed}{'|' * 16}{visit}"
        return GatewaySimulator(pv1_3_to_19, self.number(who))

    def tiles(self):
        page = self.service.get("/console/board").text
        tiles = (tile.partition("</li>")[0] for tile in page.split("<li class="))
        return [tile for tile in tiles if f"<strong>{self.unit}" in tile]

    def sound(self, bed, who="", at=None, visit="", signal=STEADY):
        """Send an asystole alarm with its signal attached, and return as `outcome` does."""
        at = at or now()
        told = "asystole", at, uuid.uuid4().hex, "start", *attached(signal.section(20, 60), at)
        self.listener.accepts(self.monitor(bed, who, visit).alarm(*told))
        return self.outcome()

    def outcome(self):
        """Return whom the last alarm is filed under, its verdict and the whole assessment."""
        latest = eventually(
            lambda: [a for a in self.read(monitors.recent_alarms, "default", 1) if a.ecg_id]
        )[0]
        ecg = latest.ecg_id
        (found,) = eventually(lambda: self.read(assessments.versions_of, [ecg]).get(ecg))
        assessment = self.service.get(f"/fhir/RiskAssessment/{found}").json()
        return latest.patient, finding(assessment), str(assessment)


@pytest.fixture
def hospital(embedded, listener):
    return Hospital(embedded, listener)


def test_beds_follow_each_event_and_its_cancellation(service, listeners):
    hospital = Hospital(service, shared_listener(service, listeners))
    for trigger, who, bed, expected in [
        ("A04", "ann", "A", {"A": "ann"}),
        ("A06", "ann", "B", {"B": "ann"}),
        ("A01", "bob", "A", {"A": "bob", "B": "ann"}),
        ("A02", "ann", "C", {"A": "bob", "C": "ann"}),
        ("A12", "ann", "B", {"A": "bob", "B": "ann"}),
        ("A08", "ann", "C", {"A": "bob", "B": "ann"}),
        ("A05", "cy", "A", {"A": "bob", "B": "ann"}),  # A pre-admission is ignored.
        ("A03", "bob", "A", {"B": "ann"}),
        ("A13", "bob", "A", {"A": "bob", "B": "ann"}),
        ("A11", "bob", "A", {"B": "ann"}),
        ("A07", "ann", "D", {"D": "ann"}),
        ("A01", "cy", "E", {"D": "ann", "E": "cy"}),
    ]:
        hospital.tell(trigger, who, bed)
        assert hospital.beds() == expected, trigger
    hospital.tell("A17", "ann", "E", further=hospital.person("cy", "D"))
    assert hospital.beds() == {"D": "cy", "E": "ann"}


@pytest.mark.parametrize("seed", range(3))
def test_messages_may_come_twice_and_in_any_order(hospital, seed):
    messages = [
        hospital.message("A01", "ann", "A", pid_7="19500301"),
        hospital.message("A02", "ann", "B"),
        hospital.message("A01", "bob", "A"),
        hospital.message("A08", "ann", "B", pid_7="19510301"),
        hospital.message("A02", "bob", "C"),
        hospital.message("A12", "bob", "A"),
        hospital.message("A01", "doe", "C"),
        hospital.message("A40", "cy", prior="doe"),
        hospital.message("A03", "ann", "B"),
        hospital.message("A02", "cy", "B"),
    ]
    hospital.send(*random.Random(seed).sample(2 * messages, 2 * len(messages)))
    assert hospital.beds() == {"A": "bob", "B": "cy"}
    assert hospital.chart("ann").context.birth_date == date(1951, 3, 1)


@pytest.mark.parametrize("trigger", ["A08", "A28", "A31"])
def test_an_update_corrects_keeps_or_deletes_each_detail(hospital, trigger):
    hospital.tell("A01", "ann", "A", pid_5="Ash^Ann", pid_7="19500301", pid_8="M")
    hospital.tell(trigger, "ann", pid_7='""', pid_8="F")
    chart = hospital.chart("ann")
    assert (chart.name.family, chart.context.birth_date, chart.context.sex) == (
        ("Ash", None, "female")
    )


@pytest.mark.parametrize("trigger", ["A40", "A18", "A34", "A36", "A47"])
def test_after_a_merge_the_survivor_has_the_bed(hospital, trigger):
    hospital.tell("A01", "doe", "A")
    hospital.tell(trigger, "ann", prior="doe")
    assert hospital.beds() == {"A": "ann"}
    assert hospital.patient("doe") in hospital.chart("ann").aliases


@pytest.mark.parametrize("order", [1, -1])
def test_the_later_of_two_opposite_merges_decides(hospital, order):
    hospital.tell("A01", "doe", "A")
    both = hospital.message("A40", "ann", prior="doe"), hospital.message("A40", "doe", prior="ann")
    hospital.send(*both[::order])
    assert hospital.beds() == {"A": "doe"}


def test_two_patients_who_were_merged_by_mistake_get_their_beds_back(hospital):
    hospital.tell("A01", "ann", "A")
    hospital.tell("A01", "bob", "B")
    hospital.tell("A40", "bob", prior="ann")
    assert hospital.beds() == {"B": "bob"}
    parameters = [
        {
            "name": f"{role}-patient-identifier",
            "valueIdentifier": {"system": SYSTEM, "value": hospital.patient(who).value},
        }
        for role, who in [("source", "ann"), ("target", "bob")]
    ]
    body = {"resourceType": "Parameters", "parameter": parameters}
    assert hospital.service.post("/fhir/Patient/$unmerge", body).status_code == 200
    assert hospital.beds() == {"A": "ann", "B": "bob"}


def test_a_monitor_may_still_name_the_merged_patient(hospital):
    hospital.tell("A01", "doe", "A")
    hospital.tell("A40", "ann", prior="doe")
    assert hospital.sound("A", "doe")[:2] == (hospital.patient("doe"), "false")
    assert hospital.service.search(f"{SYSTEM}|{hospital.patient('ann').value}") != []


def test_a_shared_account_number_joins_nobody(hospital):
    for who in "ann", "bob":
        hospital.send(
            hospital.message("A28", who).replace("PID|||", f"PID|||{hospital.unit}^^^PAY^AN~")
        )
        assert hospital.chart(who).aliases == ()


def test_a_faulty_message_names_its_fault_and_changes_nothing(hospital):
    admit = hospital.message("A01", "ann", "A")
    for message, cause in [
        (hospital.message("A01", "", "A"), "PID-3"),
        (hospital.message("A01", "ann", "A", pid_7="19501301"), "PID-7"),
        (hospital.message("A40", "ann", "A"), "MRG-1"),
        (hospital.message("A01", "ann", "A", at=now() + timedelta(days=2)), "future"),
        (hospital.message("A17", "ann", "A", further=hospital.person("", "B")), "PID-3"),
        (admit.replace("EVN|A01|", "EVN|A01|soon"), "EVN-2"),
        (admit.partition("\rPID")[0], "PID segments"),
    ]:
        code, text = hospital.answer(message)
        assert (code, cause in text) == ("AE", True), text
    assert hospital.beds() == {}


def test_an_unnamed_alarm_goes_to_the_beds_patient_even_after_a_restart(embedded):
    hospital = Hospital(embedded, listening(embedded))
    hospital.tell("A01", "ann", "A")
    hospital.tell("A01", "kid", "B", pid_7=f"{now().year - 5}0101")
    embedded.kill(hospital.listener.process)
    hospital.listener = listening(embedded)
    assert hospital.sound("A")[:2] == (hospital.patient("ann"), "false")
    assert hospital.sound("B")[:2] == (hospital.patient("kid"), "uncertain")
    hospital.tell("A03", "ann", "A")
    assert hospital.sound("A")[0].system == UNIDENTIFIED
    embedded.kill(hospital.listener.process)


def test_an_alarm_is_filed_under_nobody_if_its_monitor_and_the_feed_disagree(hospital):
    hospital.tell("A01", "ann", "A")
    hospital.tell("A01", "bob", "B")
    hospital.tell("A03", "bob", "B")
    hospital.tell("A01", "cy", "C")
    hospital.tell("A01", "dee", "C", at=now() - 30 * SECOND)
    for bed, who, at, cause in [
        ("A", "bob", None, "names another patient"),
        ("B", "bob", None, "has left this bed"),
        ("C", "", now() - 60 * SECOND, "the bed changed patient"),
    ]:
        patient, verdict, text = hospital.sound(bed, who, at)
        assert (patient.system, verdict, cause in text) == (IN_CONFLICT, "uncertain", True), text
    assert hospital.sound("A", "ann")[:2] == (hospital.patient("ann"), "false")
    # The feed often lags a move, so a monitor may name someone in a bed that it has as empty.
    assert hospital.sound("B", "ann")[:2] == (hospital.patient("ann"), "false")


def test_a_monitor_that_gives_only_a_visit_number_must_give_the_right_one(hospital):
    hospital.tell("A01", "ann", "A", visit="1")
    hospital.tell("A01", "bob", "A", visit="2")
    hospital.tell("A01", "cy", "B")
    patient, verdict, text = hospital.sound("A", visit="1")
    assert (patient.system, verdict, "visit number" in text) == (IN_CONFLICT, "uncertain", True)
    assert hospital.sound("A", visit="2")[:2] == (hospital.patient("bob"), "false")
    assert hospital.sound("B", visit="3")[:2] == (hospital.patient("cy"), "false")


@pytest.mark.parametrize(("who", "verdict"), [("ann", "false"), ("bob", "uncertain")])
def test_the_stream_of_a_beds_last_patient_does_not_judge_the_next(hospital, who, verdict):
    hospital.tell("A01", "ann", "A")
    monitor, at = hospital.monitor("A"), soon()
    stream = streamed(monitor, STEADY.section(30, 60), at)
    hospital.listener.accepts(*stream[:-3])
    hospital.tell("A01", who, "A")  # It is dated hours ago, and arrives only now.
    hospital.listener.accepts(*stream[-3:], monitor.alarm("asystole", at, "1"))
    assert hospital.outcome()[:2] == (hospital.patient(who), verdict)


def test_attached_signal_from_the_time_of_the_last_patient_is_left_out(hospital):
    hospital.tell("A01", "ann", "A")
    hospital.tell("A01", "bob", "A", at=(at := now()) - 3 * SECOND)
    patient, verdict, text = hospital.sound("A", "bob", at)
    assert (patient, verdict) == (hospital.patient("bob"), "uncertain")
    assert "previous patient was left out" in text


def test_a_change_of_patient_keeps_an_alarm_that_waits_for_its_waveforms(hospital):
    monitor, at = hospital.monitor("A"), soon()
    hospital.tell("A01", "ann", "A")
    stream = streamed(monitor, STEADY.section(30, 60), at)
    hospital.listener.accepts(*stream[:-1], monitor.alarm("asystole", at, "1"))
    hospital.tell("A01", "bob", "A", at=now())
    hospital.listener.accepts(stream[-1])
    _, verdict, text = hospital.outcome()
    assert (verdict, "changed patient" in text) == ("uncertain", True)


def test_a_purge_forgets_those_who_have_left(deploy):
    service = deploy("embedded")
    hospital = Hospital(service, listening(service))
    hospital.tell("A01", "ann", "A", pid_5="Ash^Ann")
    hospital.tell("A01", "bob", "B", pid_5="Birch^Bob")
    hospital.tell("A03", "bob", "B")
    command(service, "audit", "purge", "--older-than", 0, "--yes")
    assert (service.count("adt_events"), hospital.beds()) == (1, {"A": "ann"})
    assert (hospital.chart("ann").name.family, hospital.chart("bob").name) == ("Ash", None)
    assert "Birch" not in service.log.read_text()
    command(service, "audit", "verify")


ADMIT = (
    "MSH|^~\\&|EHR|GH|||20260301093000+0100||ADT^A01^ADT_A01|1|P|2.5\r"
    "EVN|A01|20260301093000+0100\r"
    "PID|1||123^^^GH^MR||Ash^Ann||19500301|F\r"
    "PV1|1|I|ICU^4^B\r"
)


def read(text):
    arrived = datetime(2026, 3, 1, 9, tzinfo=UTC)
    return AdtReader(Settings(), "s", NO_AUTHORITY).read(parse(text.encode()), arrived)


@pytest.mark.parametrize(
    ("clean", "as_sent"),
    [
        ("\r", "\r\n"),
        ("ADT^A01^ADT_A01|1|P|2.5", "ADT|1|P|2.1"),
        ("EVN|A01|20260301093000+0100\r", ""),
        ("EVN|A01|20260301093000+0100", "EVN||202603010930"),
        ("123^^^GH^MR", "987^^^PAY^AN~123^^^GH^MR~555^^^USSSA^SS"),
        ("19500301", "195003010000"),
        ("\rPV1", "\rPD1|||\rNK1|1|Ash^Al\rZPI|1\rPV1"),
        ("ICU^4^B", "icu^4^b^^^^^^Bed B\rPV2|\rOBX|1|NM|WT||70\rAL1|1\rIN1|1"),
    ],
)
def test_a_message_as_it_is_really_sent_reads_as_a_clean_one(clean, as_sent):
    (expected,), (found,) = read(ADMIT), read(ADMIT.replace(clean, as_sent))
    assert (replace(found.event, id=""), found.update) == (
        (replace(expected.event, id=""), expected.update)
    )


@given(st.integers(0, len(ADMIT)), st.integers(0, 8), st.text('|^~&\\"\r 019AZé', max_size=6))
def test_a_damaged_message_is_read_or_refused_with_a_cause(at, cut, inserted):
    try:
        found = read(ADMIT[:at] + inserted + ADMIT[at + cut :])
    except (MessageError, RequestError) as error:
        assert "Ash" not in str(error)  # noqa: PT017
    else:
        assert all(each.event.patient.value for each in found)


def test_the_board_shows_the_feeds_patient_and_a_dispute(hospital):
    hospital.tell("A01", "ann", "A", pid_5="Ash^Ann")
    (tile,) = hospital.tiles()
    assert "Ann" in tile
    hospital.sound("A", "bob")
    (tile,) = eventually(lambda: [t for t in hospital.tiles() if "ADT has another patient" in t])
    assert "Asystole" in tile


def test_the_board_has_beds_in_the_order_of_their_numbers(hospital):
    for bed in "10", "9":
        hospital.tell("A01", f"in-{bed}", bed)
    assert ["in-9" in tile for tile in hospital.tiles()] == [True, False]


@pytest.mark.parametrize(
    ("named", "trigger", "details"),
    [("", "A01", {}), ("", "A40", {"prior": "doe"}), ("doe", "A40", {"prior": "doe"})],
)
def test_an_arrest_still_counts_when_the_feed_then_names_another_patient(
    hospital, named, trigger, details
):
    hospital.tell("A01", "doe", "A")
    assert hospital.sound("A", named, signal=ASYSTOLE)[:2] == (hospital.patient("doe"), "true")
    hospital.tell(trigger, "ann", "A", **details)  # It is dated hours ago, and arrives only now.
    patient, _, text = hospital.sound("A", named and "ann", at=now() + 1.9 * SECOND)
    assert (patient, "may be having CPR" in text) == (hospital.patient("ann"), True)
    (tile,) = eventually(lambda: [each for each in hospital.tiles() if "False alarm" in each])
    assert "True alarm" in tile


def test_the_board_does_not_give_a_beds_next_patient_the_last_ones_alarms(hospital):
    hospital.tell("A01", "ann", "A")
    hospital.sound("A", signal=ASYSTOLE)
    eventually(lambda: any("True alarm" in tile for tile in hospital.tiles()))
    hospital.tell("A01", "bob", "A", at=now() + SECOND)
    (tile,) = eventually(lambda: [each for each in hospital.tiles() if "-bob" in each])
    assert "True alarm" not in tile
