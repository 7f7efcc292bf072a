"""`monitor` and `replay`: HL7 v2 over MLLP in, RiskAssessments and webhooks out."""

import json
import random
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from cds_service.cli.examples import alarm
from cds_service.domain import now
from cds_service.domain.patients import Patient
from cds_service.hl7v2 import exchange
from cds_service.monitors.gateway_simulator import GatewaySimulator
from cds_service.monitors.listener import MAX_FRAME_BYTES
from cds_service.store import monitors
from inference.signal.files import open_recording
from tests.support import bedside
from tests.support.deployment import eventually
from tests.support.gateway import listening, msa, soon, streamed
from tests.support.messages import edf_bytes, extensions, finding, reasons, suppresses, triage
from tests.support.monitor_alarms import (
    ASYSTOLE,
    SECOND,
    STEADY,
    attached,
    command,
    outcome,
    shared_listener,
    verdicts,
)
from tests.support.stored import open_database


def test_an_alarm_is_stored_once_and_judged_again_while_it_goes_on(service, listeners, bed, who):
    listener, at = shared_listener(service, listeners), now()
    start = bed.alarm("asystole", at, "7", "start", *attached(STEADY, at))
    listener.accepts(start)
    assert service.search(who, "Observation")  # at once, since it was acknowledged
    (first,) = verdicts(service, who)
    assert (finding(first), suppresses(first)) == ("false", True)

    at = now()
    listener.accepts(
        start,
        start.replace("|T|2.6", "x|T|2.6"),  # under a new message id
        bed.alarm("asystole", at, "7", "continue", *attached(ASYSTOLE, at)),
    )
    assert [finding(each) for each in verdicts(service, who, 2)] == ["false", "true"]

    at = now()
    listener.accepts(
        bed.alarm("asystole", at, "7", "end", *attached(STEADY, at)),
        bed.alarm("asystole", at, "7", "escalate", *attached(STEADY, at)),
    )
    after_a_true_one = verdicts(service, who, 3)[-1]
    assert (finding(after_a_true_one), suppresses(after_a_true_one)) == ("false", False)


@pytest.mark.parametrize(
    ("start", "phase", "is_suppressed"),
    [
        ("false", "continue", True),
        ("unseen", "continue", False),
        ("short", "continue", False),
        ("with a gap", "continue", False),
        ("true", "start", False),
    ],
)
def test_only_an_alarm_that_was_false_from_its_start_is_suppressed(
    embedded, listener, bed, who, start, phase, is_suppressed
):
    at = soon()
    signal = {"true": ASYSTOLE, "short": STEADY.section(55, 60)}.get(start, STEADY.section(30, 60))
    stream = streamed(bed, signal, at)
    if start == "with a gap":
        del stream[-13]
    if start != "unseen":
        listener.accepts(*stream, bed.alarm("asystole", at, "1"))
        (first,) = verdicts(embedded, who)
        assert finding(first) == (start if start in ("true", "false") else "uncertain")
    at = now()
    listener.accepts(bed.alarm("asystole", at, "1", phase, *attached(STEADY, at)))
    latest = verdicts(embedded, who, 1 if start == "unseen" else 2)[-1]
    assert (finding(latest), suppresses(latest)) == ("false", is_suppressed)


@pytest.mark.parametrize("is_attached", [True, False])
def test_an_asystole_that_is_dated_a_little_early_is_not_taken_for_a_pause(
    embedded, listener, bed, who, is_attached
):
    at, just_long_enough = now(), ASYSTOLE.section(28, 58)
    early = at - 1.9 * SECOND
    if is_attached:
        listener.accepts(
            bed.alarm("asystole", early, "1", "start", *attached(just_long_enough, at))
        )
    else:
        listener.accepts(*streamed(bed, just_long_enough, at), bed.alarm("asystole", early, "1"))
    assert outcome(embedded, who) == ("true", False)


def test_what_is_stored_gets_the_same_verdict_over_http(embedded, listener, bed, who):
    at = soon()
    listener.accepts(*streamed(bed, bedside.lead_off(), at), bed.alarm("asystole", at, "1"))
    (assessment,) = verdicts(embedded, who)
    (stored,) = embedded.search(who, "Observation")
    again = triage(embedded, stored, unit="hl7-icu")
    assert reasons(again) == reasons(assessment)
    assert again["prediction"] == assessment["prediction"]
    assert "The pleth shows a rate of 78" in reasons(assessment)
    command(embedded, "audit", "replay", assessment["id"])


def test_an_alarm_waits_for_waveforms_that_lag(embedded, listener, bed, who):
    at = soon()
    stream = streamed(bed, ASYSTOLE, at)
    listener.accepts(*stream[:54], bed.alarm("asystole", at, "1"))
    assert not embedded.search(who, "Observation")
    listener.accepts(*stream[54:])
    assert outcome(embedded, who) == ("true", False)


def test_doubt_keeps_an_alarm(embedded, listener, who):
    at = now()

    def case(name, cause, end=at, time=at, kept=slice(None), lost=None):
        bed = GatewaySimulator(f"hl7-hasty^1^{who}-{name}", f"{who}-{name}")
        stream = streamed(bed, STEADY.section(30, 60), end)[kept]
        if lost:
            del stream[lost]
        listener.accepts(*stream, bed.alarm("asystole", time, "1"))
        return bed.patient, cause

    tomorrow = at + timedelta(days=1)
    for patient, cause in [
        case("silent", "No waveform reached", kept=slice(0)),
        case("short", "No waveform reached", kept=slice(-1)),
        case("gap", "never arrived", lost=-3),
        case("behind", "clocks differ", time=at - 3 * SECOND),
        case("ahead", "No waveform reached", time=at + 30 * SECOND),
        case("both-ahead", "ahead of the service", end=tomorrow, time=tomorrow),
    ]:
        (assessment,) = verdicts(embedded, patient)
        assert (finding(assessment), suppresses(assessment)) == ("uncertain", False), patient
        assert cause in reasons(assessment)
        command(embedded, "audit", "replay", assessment["id"])


def test_backlog_is_judged_never_suppressed_and_leaves_a_live_bed_alone(
    embedded, listener, bed, who
):
    at, earlier = now() + 2 * SECOND, GatewaySimulator(bed.bed, f"{who}-earlier")
    then = at - timedelta(hours=11)
    listener.accepts(
        *streamed(bed, STEADY.section(40, 60), at),
        *streamed(earlier, ASYSTOLE.section(57, 60), then),
        *streamed(bed, ASYSTOLE.section(57, 60), then),
        earlier.alarm("asystole", then, "1", "start", *attached(STEADY, then)),
        bed.alarm("asystole", at, "2"),
    )
    assert outcome(embedded, earlier.patient) == ("false", False)
    assert "backlog" in json.dumps(verdicts(embedded, earlier.patient)[0]["note"])
    assert outcome(embedded, who) == ("false", True)


@pytest.mark.parametrize("next_patient", ["someone-else", ""])
def test_no_signal_carries_over_to_the_next_patient(embedded, listener, bed, who, next_patient):
    at, successor = soon(), GatewaySimulator(bed.bed, next_patient and f"{who}-next")
    before, after = streamed(bed, STEADY, at), streamed(successor, STEADY, at)
    listener.accepts(
        *before[30:55],
        bed.alarm("asystole", at, "1"),
        *after[55:],
        successor.alarm("asystole", at, "2"),
    )
    assert "changed patient" in reasons(verdicts(embedded, who)[0])

    with open_database(embedded) as database, database.reading() as db:
        (latest,) = monitors.recent_alarms(db, "default", 1)
    name = latest.patient
    assert bool(name.system) == (not next_patient)
    (assessment,) = verdicts(embedded, f"{name.system}|{name.value}".lstrip("|"))
    assert "Only 5.0 s precede" in reasons(assessment)


def test_unnamed_patients_are_judged_and_beds_are_shown(embedded, listener, bed):
    at, unnamed = now(), GatewaySimulator(bed.bed, "")
    sounded = unnamed.alarm("asystole", at, "1")
    listener.accepts(*streamed(unnamed, ASYSTOLE, at), sounded, sounded)
    with open_database(embedded) as database, database.reading() as db:
        (received,) = [
            each
            for each in monitors.recent_alarms(db, "default", 9)
            if each.alarm.origin.bed == bed.bed
        ]
        name = received.patient
        assert outcome(embedded, f"{name.system}|{name.value}") == ("true", False)

        def shown():
            return [
                (b.patient, b.channels)
                for b in monitors.list_beds(db, "default")
                if b.name == bed.bed
            ]

        eventually(lambda: shown() == [(None, ("II", "pleth"))])
        listener.accepts(GatewaySimulator(bed.bed, "8^^^H^MR").alarm("vt", now(), "2", "end"))
        eventually(lambda: shown() == [(Patient("default", "8", "H"), ())])


@pytest.mark.parametrize("told_by", ["alarm", "waveforms"])
def test_a_child_is_not_judged(embedded, listener, bed, who, told_by):
    at, child = now(), GatewaySimulator(bed.bed, f"{who}||Doe^Jo||{now().year - 3}0102|F")
    streams, sounds = (bed, child) if told_by == "alarm" else (child, bed)
    listener.accepts(*streamed(streams, STEADY, at)[45:], sounds.alarm("asystole", at, "1"))
    assert "under 18" in reasons(verdicts(embedded, who)[0])


def test_heartbeats_and_other_alarms_are_only_acknowledged(embedded, listener, samples):
    stored = embedded.count("monitor_alarms")
    sent = [(samples / f"pcd04-draeger-{name}.hl7").read_text() for name in ("alarm", "watchdog")]
    assert listener.send(*sent) == [["MSA", "CA", each.split("|")[9]] for each in sent]
    assert embedded.count("monitor_alarms") == stored


def test_a_fault_is_named_and_the_connection_lives_on(embedded, listener, bed, who):
    at = now()
    good = bed.alarm("asystole", at, "1", "start", *attached(STEADY, at))
    its_id = good.split("|")[9]
    with listener.connect() as line:
        for message, code, echoed, cause in [
            ("hello", "AE", "", "does not start with an MSH"),
            (good.replace("ORU^R40", "SIU^S12"), "CR", its_id, "MSH-9"),
            (good.replace("|1.1.1.2|", "|1.1.1.2|x"), "CE", its_id, "samples of pleth"),
            (good + "NTE|" + "x" * MAX_FRAME_BYTES, "CE", its_id, "over the limit"),
        ]:
            answer = msa(exchange(line, message.encode()))
            assert answer[1:3] == [code, echoed]
            assert cause in answer[3]
        assert not embedded.search(who, "Observation")
        line.sendall(b"\r\n\x0bMSH|cut short")
        assert msa(exchange(line, good.encode())) == ["MSA", "CA", its_id]
    assert outcome(embedded, who) == ("false", True)
    assert who not in embedded.log.read_text()

    with listener.connect() as line, pytest.raises(ConnectionError):  # noqa: PT012
        line.sendall(b"POST / HTTP/1.1\r\n\r\n")
        exchange(line, good.encode())


def test_every_verdict_goes_to_the_webhook(embedded, listener, bed, who, receiver):
    command(embedded, "webhooks", "set", "alarms", receiver.url, "--event", "alarm.verdict")
    try:
        at = now()
        message = bed.alarm("asystole", at, "7", "start", *attached(STEADY, at))
        listener.accepts(message, message)
        receiver.got(1)
        posted = alarm(ASYSTOLE, who, now().isoformat(), "asystole") | {"id": "theirs"}
        triage(embedded, posted)
        by_hl7, by_http = (event["data"] for event in receiver.got(2))
    finally:
        command(embedded, "webhooks", "remove", "alarms")

    assert [by_hl7["riskAssessment"], by_http["riskAssessment"]] == verdicts(embedded, who, 2)
    named = by_hl7["alarm"]
    assert (named["id"], named["messageId"], named["bed"]) == ("7", message.split("|")[9], bed.bed)
    assert (by_hl7["verdict"], by_hl7["suppress"]) == ("false", True)
    (until,) = extensions(by_hl7["riskAssessment"], "suppress-until")
    assert by_hl7["suppressUntil"] == until["valueInstant"]
    assert abs(datetime.fromisoformat(until["valueInstant"]) - at - 10 * SECOND) < SECOND / 100
    assert (by_http["alarm"]["id"], by_http["verdict"]) == ("theirs", "true")
    assert (by_http["suppress"], by_http["suppressUntil"]) == (False, None)


def test_an_alarm_outlives_its_listener(embedded, listener, hasty, who):
    doomed = listening(embedded)
    doomed.accepts(hasty.alarm("asystole", now(), "1"))
    embedded.kill(doomed.process)
    assert outcome(embedded, who) == ("uncertain", False)


def test_an_alarm_that_cannot_be_stored_is_refused_and_taken_when_sent_again(deploy, bed):
    service, at = deploy("embedded"), now()
    alone = listening(service)
    message = bed.alarm("asystole", at, "1", "start", *attached(ASYSTOLE, at))
    service.sql("ALTER TABLE jobs RENAME TO away")
    assert alone.send(message)[0][1] == "CE"
    service.sql("ALTER TABLE away RENAME TO jobs")
    alone.accepts(message)
    assert eventually(lambda: service.sql("SELECT result FROM analyses")) == [("true",)]


def test_replay_plays_a_file_and_prints_its_verdict(embedded, listener, tmp_path):
    (file := tmp_path / "pause.edf").write_bytes(edf_bytes(ASYSTOLE))
    options = "--alarm", "asystole", "--fast", "--port", listener.port
    sent, verdict, reason, *rest = command(embedded, "replay", file, *options).splitlines()
    (assessment,) = verdicts(embedded, sent.split()[-1])
    assert (finding(assessment), suppresses(assessment)) == ("true", False)
    assert verdict.startswith("  Verdict: true (probability")
    assert reason.partition(" (")[0].strip() in reasons(assessment)
    assert "  The alarm must sound." in rest


def test_only_a_rehearsal_is_told_its_verdict(listener, bed):
    at, asking = now(), replace(bed, acknowledgements="NE|AL")
    (answer,) = listener.send(asking.alarm("asystole", at, "1", "start", *attached(STEADY, at)))
    assert answer[1:2] + answer[3:] == ["AA"]


def test_real_alarms_over_a_bad_line_get_the_verdicts_of_triage(embedded, listener, data, who):
    folder, dice = data / "challenge2015", random.Random(0)
    rows = [line.split(",") for line in (folder / "ALARMS").read_text().split()]
    kinds = {"a": "asystole", "b": "bradycardia", "t": "tachycardia", "v": "vt", "f": "vf"}
    seen = set()
    for name, _, _ in rows[::50]:
        header, kind, bed = (
            folder / f"{name}.hea",
            kinds[name[0]],
            GatewaySimulator("hl7^^1", who + name),
        )
        recording = open_recording(header, with_pulses=True)
        at = now() + 60 * SECOND  # However long the sending takes, the alarm is not late.
        messages = streamed(bed, recording, at)
        messages.insert(len(messages) - dice.randint(0, 6), bed.alarm(kind, at, name))
        listener.send_roughly(messages, dice)

        expected = json.loads(command(embedded, "triage", header, "--alarm", kind, "--json"))
        (assessment,) = verdicts(embedded, bed.patient)
        assert finding(assessment) == expected["verdict"], name
        seen.add(finding(assessment))
    assert seen >= {"true", "false"}
