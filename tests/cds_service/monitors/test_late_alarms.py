"""What keeps a monitor's alarm when its clock, its bed's patient or the database is in doubt."""

import fcntl
import json
import re
import time

import pytest

from cds_service.domain import now
from cds_service.monitors.gateway_simulator import GatewaySimulator
from cds_service.store import monitors
from inference.signal.files import open_recording
from tests.support import bedside
from tests.support.deployment import eventually
from tests.support.gateway import listening, soon, streamed
from tests.support.messages import finding, reasons, suppresses
from tests.support.monitor_alarms import (
    ASYSTOLE,
    SECOND,
    STEADY,
    attached,
    command,
    outcome,
    verdicts,
)
from tests.support.stored import open_database


def send_late(listener, monitor, recording, slow_s, kind="asystole", after=None):
    """Send a recording that ends now, with its alarm's clock slow and the waveforms as late."""
    end = now()
    stream, lag = streamed(monitor, recording, end), -int(-slow_s // 1)
    if after:
        stream, lag = stream + streamed(monitor, after, end + 10 * SECOND), lag + 10
    sounded = monitor.alarm(kind, end - slow_s * SECOND, "1")
    listener.accepts(*stream[:-lag], sounded, *stream[-lag:])


@pytest.mark.parametrize("slow_s", [0.7, 1, 2.4, 5, 8, 30])
def test_an_asystole_after_the_stated_time_is_never_false(embedded, listener, hasty, who, slow_s):
    send_late(listener, hasty, bedside.bed(bedside.every(78, end_s=56.6)), slow_s)
    assert outcome(embedded, who) in [("true", False), ("uncertain", False)]


@pytest.mark.parametrize(
    ("name", "slow_s"), [("a653l", 1), ("a754s", 1), ("a754s", 5), ("v534s", 2)]
)
def test_real_alarms_with_a_slow_clock_are_kept(embedded, listener, bed, who, data, name, slow_s):
    record = open_recording(data / "challenge2015" / f"{name}.hea", with_pulses=True)
    kind = "vt" if name.startswith("v") else "asystole"
    send_late(listener, bed, record, slow_s, kind, after=record.section(0, 10))
    (assessment,) = verdicts(embedded, who)
    assert finding(assessment) != "false"
    command(embedded, "audit", "replay", assessment["id"])


def test_a_late_alarm_is_false_once_the_waveforms_cover_its_arrival(embedded, listener, bed, who):
    end = now() + 10 * SECOND
    stream = streamed(bed, STEADY, end)
    listener.accepts(*stream[:48], bed.alarm("asystole", end - 13 * SECOND, "1"))
    time.sleep(0.3)
    assert not embedded.search(who)
    listener.accepts(*stream[48:])
    (assessment,) = verdicts(embedded, who)
    assert finding(assessment) == "false"
    assert "after the alarm's stated time" in json.dumps(assessment["note"])
    command(embedded, "audit", "replay", assessment["id"])


def test_a_late_alarm_whose_waveforms_stop_short_is_uncertain(embedded, listener, who):
    command(embedded, "units", "set", "hl7-brief", "--alarm", "asystole", "--deadline", 2)
    monitor, at = GatewaySimulator(f"hl7-brief^1^{who}", who), now() - 3 * SECOND
    listener.accepts(*streamed(monitor, STEADY, at), monitor.alarm("asystole", at, "1"))
    (assessment,) = verdicts(embedded, who)
    assert finding(assessment) == "uncertain"
    assert "came late" in reasons(assessment)
    command(embedded, "audit", "replay", assessment["id"])


def test_a_late_alarm_that_is_true_at_its_stated_time_waits_for_nothing(
    embedded, listener, bed, who
):
    at = now() - 3 * SECOND
    listener.accepts(*streamed(bed, ASYSTOLE, at), bed.alarm("asystole", at, "1"))
    assert outcome(embedded, who) == ("true", False)
    with open_database(embedded) as database, database.reading() as db:
        (received,) = monitors.recent_alarms(db, "default", 1)
    assert now() < received.due_at - SECOND


def test_an_event_that_is_over_when_the_alarm_arrives_is_still_seen(embedded, listener, bed, who):
    """The pause ends 13 s before the alarm arrives, so the last moment alone would be `false`."""
    beats_s = [*bedside.every(78, end_s=42), *bedside.every(78, start_s=47)]
    send_late(listener, bed, bedside.bed(beats_s), 14, after=STEADY.section(0, 10))
    assert outcome(embedded, who)[0] != "false"


def test_a_snapshot_that_goes_on_past_a_slow_alarm_is_read_to_its_end(embedded, listener, bed, who):
    end = now()
    listener.accepts(
        bed.alarm("asystole", end - 6 * SECOND, "1", "start", *attached(ASYSTOLE, end))
    )
    assert outcome(embedded, who) == ("true", False)


def test_after_a_true_arrest_no_alarm_is_suppressed(embedded, listener, bed, who):
    """Chest compressions can pass for a pulse, and the messages do not tell of CPR."""
    for number, signal in enumerate([STEADY, ASYSTOLE, STEADY], 1):
        at = now()
        listener.accepts(bed.alarm("asystole", at, str(number), "start", *attached(signal, at)))
        judged = verdicts(embedded, who, number)
    assert [(finding(each), suppresses(each)) for each in judged] == [
        ("false", True),
        ("true", False),
        ("false", False),
    ]
    assert "CPR" in json.dumps(judged[-1]["note"])


@pytest.mark.parametrize(("change", "patients"), [("none", 1), ("visit", 2), ("empty bed", 2)])
def test_without_a_pid_two_stays_do_not_share_a_placeholder(
    embedded, listener, hasty, change, patients
):
    def send(at, visit, number):
        sent = *streamed(hasty, STEADY.section(45, 60), at), hasty.alarm("asystole", at, number)
        bare = [re.sub("PID[^\r]*\r", "", each) for each in sent]
        listener.accepts(
            *(each.replace(hasty.bed, hasty.bed + "|" * 16 + visit) for each in bare[:-1]), bare[-1]
        )

    send(soon() - (400 if change == "empty bed" else 15) * SECOND, "7", "1")
    send(soon(), "8" if change == "visit" else "7", "2")
    with open_database(embedded) as database, database.reading() as db:
        assert len({each.patient for each in monitors.recent_alarms(db, "default", 2)}) == patients


def test_while_the_database_hangs_alarms_are_refused_and_waveforms_are_taken(deploy, bed):
    service = deploy("embedded")
    alone, at = listening(service), now()
    alarms = [
        bed.alarm("asystole", at, str(number), "start", *attached(ASYSTOLE.section(30, 60), at))
        for number in range(3)
    ]
    with (service.home / "write.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        answers = alone.send(*alarms, *streamed(bed, STEADY.section(0, 1), at))
    assert [each[1] for each in answers] == ["CE", "CE", "CE", "CA"]

    eventually(lambda: [each[1] for each in alone.send(*alarms)] == ["CA"] * 3)
    eventually(lambda: service.sql("SELECT result FROM analyses") == [("true",)] * 3)
