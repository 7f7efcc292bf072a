"""`$triage-alarm`, suppression, and the `triage` and `units` commands."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from cds_service.cli.examples import alarm, bundle, condition, hook_call, patient
from cds_service.domain import now
from cds_service.http.middleware import MAX_SLOW_REQUESTS, MAX_WORKING
from inference.signal.recording import Recording
from tests.support import bedside
from tests.support.deployment import eventually
from tests.support.messages import (
    ASSESS,
    MARCH,
    TRIAGE,
    ecg,
    edf_bytes,
    extensions,
    finding,
    groups,
    issue,
    probability,
    reasons,
    suppresses,
    triage,
)
from tests.support.stored import audit_command


def with_component(message, code, **value):
    message["component"].append({"code": {"coding": [{"code": code}]}, **value})
    return message


def test_an_alarm_replays_when_its_channels_round_to_different_lengths(embedded, who):
    steady = bedside.steady()
    (lead,), (pleth,) = steady.channels, steady.pulses
    uneven = [replace(lead, samples=lead.samples[1:]), replace(pleth, samples=pleth.samples[5:])]
    assessment = triage(embedded, alarm(Recording.of(uneven), who, now().isoformat(), "asystole"))
    assert (
        "From the waveform: identical" in audit_command(embedded, "replay", assessment["id"]).output
    )


def test_a_false_alarm_is_stored_with_its_waveforms_once_and_raises_no_card(service, who):
    message = alarm(bedside.lead_off(), who, now().isoformat(), "asystole")
    breathing = {"origin": {"value": 0}, "period": 500, "dimensions": 1, "data": "1 2"}
    assessment = triage(service, with_component(message, "RESP", valueSampledData=breathing))

    assert (finding(assessment), suppresses(assessment)) == ("false", False)
    assert probability(assessment) < 30
    assert "The pleth shows a rate of 78" in reasons(assessment)
    assert triage(service, message) == assessment
    (stretch,) = groups(assessment, "stretch")
    assert reasons(assessment).startswith(stretch["reason"])
    assert stretch["channel"] == "pleth"
    assert [stretch["time"][end]["value"] for end in ("low", "high")] == [-14, 0]
    assert service.search(who) == [assessment]
    stored = service.get(f"/fhir/{assessment['basis'][0]['reference']}").json()
    assert stored["component"] == message["component"]
    assert service.cards(hook_call(who)) == []


def test_one_waveform_under_two_alarms_gets_two_verdicts(service, who):
    pair = [
        triage(service, alarm(bedside.asystole(), who, MARCH, name)) for name in ("asystole", "vt")
    ]
    assert [finding(each) for each in pair] == ["true", "uncertain"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m, who: m | {"code": {"text": "SpO2 low"}}, "not judged"),
        (lambda m, who: m | {"component": None}, "no ECG lead"),
        (lambda m, who: bundle(m, patient(who, "male", "2020-01-01")), "under 18"),
        (lambda m, who: bundle(m, condition(who, "723438005")), "circulatory support"),
        (lambda m, who: with_component(m, "cpr", valueBoolean=True), "CPR"),
    ],
    ids=["unknown type", "no waveform", "child", "assist device", "cpr"],
)
def test_what_the_models_do_not_know_is_uncertain(embedded, who, change, reason):
    assessment = triage(embedded, change(alarm(bedside.steady(), who, MARCH, "asystole"), who))
    assert finding(assessment) == "uncertain"
    assert reason in reasons(assessment)
    assert "prediction" not in assessment


def test_a_child_stays_known_under_a_stub_and_under_a_record_number(service, who):
    number = {"system": "urn:mrn", "value": who}
    child = patient(who, "male", f"{now().year - 6}") | {"identifier": [number]}
    assert service.cards(hook_call(who, patient=child)) == []
    message = alarm(bedside.steady(), who, now().isoformat(), "asystole")
    stub = {"resourceType": "Patient", "id": who}
    for each in bundle(message, stub), message | {"subject": {"identifier": number}}:
        assert "under 18" in reasons(triage(service, each))


def test_the_earlier_parts_of_a_split_lead_do_not_speak_for_the_alarm(embedded, who):
    parts = [bedside.asystole().section(start_s, start_s + 20) for start_s in (0, 20, 40)]
    messages = [alarm(part, who, MARCH, "asystole") for part in parts]
    split = messages[0] | {"component": [c for each in messages for c in each["component"]]}
    assert finding(triage(embedded, split)) == "true"


def test_channels_that_cannot_be_used_change_nothing(embedded, who):
    plain = triage(embedded, alarm(bedside.steady(), who, MARCH, "vt"))
    message = alarm(bedside.steady(), f"{who}-2", MARCH, "vt")
    slow = {"origin": {"value": 0}, "period": 100, "dimensions": 1, "data": "1 2 3"}
    for name, waveform in {"CO2": slow, "Aux": slow, "ABP": slow, "Resp": {"data": "1"}}.items():
        with_component(message, name, valueSampledData=waveform)
    cluttered = triage(embedded, message)
    assert cluttered["prediction"] == plain["prediction"]
    assert any("pressure was not used" in note["text"] for note in cluttered["note"])


def test_waiting_ecgs_leave_threads_for_alarms(deploy, who):
    service = deploy("redis", wait_s=60, alarm_deadline_s=60)
    service.serve(processes=1)
    service.spawn("worker", "--processes", 0)
    assert service.key
    with ThreadPoolExecutor(MAX_WORKING) as pool:
        waiting = [
            pool.submit(service.post, ASSESS, ecg("flat", f"{who}-{number}"))
            for number in range(MAX_WORKING)
        ]
        refused = MAX_WORKING - MAX_SLOW_REQUESTS
        eventually(lambda: sum(each.done() for each in waiting) == refused)
        assert finding(triage(service, alarm(bedside.steady(), who, MARCH, "vf"))) == "false"
        assert [each.result().status_code for each in waiting if each.done()] == [503] * refused
        service.kill()


def test_limits_come_from_the_alarm_and_else_from_the_unit(embedded, who):
    def slow():
        return alarm(bedside.steady(55), who, MARCH, "plain-bradycardia")

    assert (
        embedded.run("units", "set", who, "--alarm", "plain-bradycardia", "--rate", 60).returncode
        == 0
    )
    own = with_component(slow(), "rate-limit", valueQuantity={"value": 40, "code": "/min"})
    verdicts = (
        triage(embedded, slow()),
        triage(embedded, slow(), unit=who),
        triage(embedded, own, unit=who),
    )
    assert [finding(each) for each in verdicts] == ["uncertain", "true", "false"]


@pytest.mark.parametrize(
    "quantity", [{"value": 4, "code": "min"}, {"value": 0}, {"value": "nan"}, {}]
)
def test_a_limit_that_makes_no_sense_is_refused(embedded, who, quantity):
    message = alarm(bedside.steady(), who, MARCH, "asystole")
    response = embedded.post(
        TRIAGE, with_component(message, "duration-limit", valueQuantity=quantity)
    )
    assert issue(response, 422)["expression"] == ["Observation.component[2]"]


def test_suppression_needs_the_unit_its_limits_a_false_verdict_and_a_fresh_alarm(service, who):
    def sounded(history=bedside.lead_off, name="asystole", ago_s=0, unit=who):
        time = now() - timedelta(seconds=ago_s)
        return triage(service, alarm(history(), who, time.isoformat(), name), unit=unit)

    turn_on = ("units", "set", who, "--alarm", "asystole", "--suppress")
    assert "add --seconds" in service.run(*turn_on).stderr
    assert not suppresses(sounded())
    assert service.run(*turn_on, "--seconds", 4).returncode == 0

    assert re.search(r"asystole +4 +on", service.run("units", "list").stdout)
    silenced = sounded()
    assert suppresses(silenced)
    until = datetime.fromisoformat(extensions(silenced, "suppress-until")[0]["valueInstant"])
    assert until - datetime.fromisoformat(silenced["occurrenceDateTime"]) == timedelta(seconds=10)
    others = [
        sounded(bedside.asystole),
        sounded(name="vf"),
        sounded(unit="elsewhere"),
        sounded(ago_s=11),
        sounded(ago_s=-60),
    ]
    assert [suppresses(each) for each in others] == [False] * 5

    assert service.run(*turn_on[:-1], "--seconds", 4).returncode == 0
    assert not suppresses(sounded())
    changes = "SELECT 1 FROM audit_events WHERE action = 'set-unit' AND entity LIKE :unit"
    assert len(service.sql(changes, unit=f"unit:{who} %")) == 2


def test_a_missed_deadline_is_uncertain_for_good_and_alarms_have_their_own_workers(deploy, who):
    service = deploy("redis", alarm_deadline_s=0.2)
    service.serve(processes=1)
    message = alarm(bedside.lead_off(), who, MARCH, "asystole")
    late = triage(service, message)
    assert (finding(late), reasons(late)) == (
        "uncertain",
        "No verdict was ready within the deadline",
    )

    service.kill()
    service.settings["alarm_deadline_s"] = 60
    service.serve(processes=1)
    service.post("/fhir/Observation", ecg("af", who))
    service.spawn("worker", "--processes", 0)
    assert finding(triage(service, alarm(bedside.steady(), who, MARCH, "asystole"))) == "false"
    assert triage(service, message) == late
    assert len(service.search(who)) == 2, "the ECG still waits"


def test_the_alarm_worker_stops_when_its_parent_is_killed(deploy):
    service = deploy("redis")
    worker = service.work()
    worker.kill()
    worker.wait()
    running = ["pgrep", "--runstates", "R,S,D", "--pgroup", str(worker.pid)]
    eventually(lambda: subprocess.run(running, capture_output=True).returncode == 1)


def test_the_command_judges_files_at_a_given_time(deploy, tmp_path):
    (tmp_path / "alarm.json").write_text(
        json.dumps(alarm(bedside.lead_off(), "1", MARCH, "asystole"))
    )
    (tmp_path / "bed.edf").write_bytes(edf_bytes(bedside.asystole()))
    shell = deploy("embedded")

    def judged(*arguments):
        done = shell.run("triage", "--alarm", "asystole", "--json", *arguments)
        return done.returncode, list(map(json.loads, done.stdout.splitlines()))

    status, (off, missing, real) = judged("alarm.json", "missing.hea", "bed.edf")
    assert (status, off["verdict"], set(missing), real["verdict"]) == (
        1,
        "false",
        {"file", "error"},
        "true",
    )
    assert set(real) == {"file", "verdict", "true_probability", "reasons", "stretches"}
    assert judged("bed.edf", "--at", 50)[1][0]["verdict"] == "false"
    assert list(map(type, off["reasons"])) == [str, str]
    assert off["stretches"] == [{"start_s": -14.0, "end_s": 0.0, "channel": "pleth"}, None]
    assert "no beat for 6." in shell.run("triage", "bed.edf", "--alarm", "asystole").stdout
    assert not shell.home.exists()
