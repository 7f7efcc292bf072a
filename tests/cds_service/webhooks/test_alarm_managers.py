"""Verdicts to an alarm manager as ORU^R40, and its confirmations. The signals are simulated."""

import uuid
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from cds_service.cli.examples import alarm
from cds_service.domain import now
from cds_service.hl7v2 import write_time
from cds_service.store import verdicts as stored_verdicts
from tests.support.alarm_manager import alarm_manager, new_message, rows, send
from tests.support.deployment import eventually
from tests.support.gateway import streamed
from tests.support.messages import extensions, issue, triage
from tests.support.monitor_alarms import (
    ASYSTOLE,
    SECOND,
    STEADY,
    attached,
    command,
    shared_listener,
    verdicts,
)
from tests.support.stored import open_database

PHASE, STATE, INACTIVATION, PRIORITY = "68481", "68482", "68483", "68484"
VERDICT, SUPPRESS = "ECG_CDS_VERDICT", "ECG_CDS_SUPPRESS"


@pytest.fixture
def manager(embedded):
    with alarm_manager(embedded, f"m-{uuid.uuid4()}") as manager:
        yield manager


def false_asystole(who, at):
    """Build an asystole alarm with hl7apy, with a steady lead II attached."""
    lead = STEADY.section(45, 60).channels[0]
    facets = [
        {2: "ST", 3: "199684^MDC_EVT_ECG_ASYSTOLE^MDC", 4: "1.2.3.1", 5: "Asystole"},
        {2: "ST", 3: f"{PHASE}^MDC_ATTR_EVENT_PHASE^MDC", 4: "1.2.3.3", 5: "start"},
        {2: "ST", 3: f"{STATE}^MDC_ATTR_ALARM_STATE^MDC", 4: "1.2.3.4", 5: "active"},
        {2: "ST", 3: f"{INACTIVATION}^^MDC", 4: "1.2.3.5", 5: "audio-paused"},
        {2: "ST", 3: f"{PRIORITY}^MDC_ATTR_ALARM_PRIORITY^MDC", 4: "1.2.3.6", 5: "PH"},
    ]
    message = new_message(
        "ORU^R40^ORU_R40",
        "5521",
        msh={7: write_time(at), 15: "AL", 16: "NE"},
        pid={3: who, 5: "Müller\\T\\Co^Zoë", 7: "19500301", 8: "F"},
        pv1={2: "I", 3: f"hl7-icu^1^{who}"},
        obr={3: "17\\F\\a^GW^1.2.3^ISO", 4: "196616^MDC_EVT_ALARM^MDC", 7: write_time(at)},
        obx=facets,
    )
    request, samples = message.add_segment("OBR"), message.add_segment("OBX")
    request.obr_7, request.obr_8 = write_time(at - 15 * SECOND), write_time(at)
    samples.obx_2, samples.obx_3 = "NA", "131330^MDC_ECG_ELEC_POTL_II^MDC"
    samples.obx_5 = "^".join(f"{sample:.3f}" for sample in lead.samples)
    samples.obx_6 = "266418^MDC_DIM_MILLI_VOLT^MDC"
    return message


def status(text="Suppressed", **naming):
    return new_message("ORA^R41^ORA_R41", "9", "2.8", msh={15: "AL"}, **naming, prt={3: text})


def confirmed(service):
    with open_database(service) as database, database.reading() as db:
        return db.scalars(stored_verdicts.confirmed_ids("default")).all()


def outcomes(service, assessment):
    """Return the state and outcome of each delivery about an assessment's ECG, once none waits."""
    query = "SELECT state, outcome FROM deliveries WHERE ecg_id = :id"
    ecg_id = assessment["basis"][0]["reference"].removeprefix("Observation/")
    eventually(lambda: all(state != "pending" for state, _ in service.sql(query, id=ecg_id)))
    return service.sql(query, id=ecg_id)


def test_another_library_completes_the_round_trip(service, listeners, who):
    listener = shared_listener(service, listeners)
    with alarm_manager(service) as manager:
        sent = false_asystole(who, now() + 1.9 * SECOND)
        assert send(listener, sent).msa.to_er7() == "MSA|CA|5521"
        (verdict,) = manager.got(1)
    (assessment,) = verdicts(service, who)

    # It is an update to the same alarm, of the same patient, and changes nothing about it.
    for segment in verdict.msh, verdict.pid, verdict.pv1, verdict.obr, *verdict.obx:
        assert segment.validate()
    assert verdict.obr.obr_29.to_er7() == "^17\\F\\a&GW&1.2.3&ISO"
    assert verdict.obr.obr_3.to_er7() == f"{assessment['id']}^ecg-cds"
    assert (verdict.pid.to_er7(), verdict.pv1.to_er7()) == (sent.pid.to_er7(), sent.pv1.to_er7())
    told = rows(verdict)
    standard = {code: value for code, value in told.items() if code.isdigit()}
    assert standard == {
        "199684": "Asystole",
        PHASE: "update",
        STATE: "active",
        INACTIVATION: "audio-paused",
        PRIORITY: "PH",
    }

    (until,) = extensions(assessment, "suppress-until")
    assert (told[VERDICT], told[SUPPRESS]) == ("false", "Y")
    assert told["ECG_CDS_INDICATION"] == sent.obr.obr_3.to_er7()
    assert told["ECG_CDS_SUPPRESS_UNTIL"] == write_time(
        datetime.fromisoformat(until["valueInstant"])
    )

    # Only the manager's word makes it a suppression, and repeating that changes nothing.
    by_msa = {"msa": {1: "AA", 2: verdict.msh.msh_10.value}}
    assert send(listener, status("Delivered", **by_msa)).msa.msa_1.value == "CA"
    assert assessment["id"] not in confirmed(service)
    for naming in by_msa, {"obr": {3: verdict.obr.obr_3.to_er7()}}:
        assert send(listener, status(**naming)).msa.msa_1.value == "CA"
        assert confirmed(service).count(assessment["id"]) == 1
    assert outcomes(service, assessment) == [("delivered", "accepted")]
    command(service, "audit", "verify")
    command(service, "audit", "replay", assessment["id"])


def test_verdicts_share_a_connection_whatever_else_the_manager_answers(deploy, bed):
    service = deploy("embedded")
    listener = shared_listener(service, {})
    with alarm_manager(service) as manager:
        manager.keeps_connections, manager.codes = True, ["CA AA", "AA"]
        for number, signal in enumerate([STEADY, ASYSTOLE, STEADY]):
            at = now()
            listener.accepts(bed.alarm("asystole", at, str(number), "start", *attached(signal, at)))
            told = manager.got(number + 1)
    assert [rows(each)[VERDICT] for each in told] == ["false", "true", "false"]
    assert [rows(each)[SUPPRESS] for each in told] == ["Y", "N", "N"]  # The last may be CPR.
    assert manager.connections == 1


def test_a_verdict_is_retried_under_one_id_until_it_is_accepted(embedded, listener, manager, bed):
    manager.codes, at = ["AE", "CE"], now()
    listener.accepts(bed.alarm("asystole", at, "1", "start", *attached(ASYSTOLE, at)))
    (assessment,) = verdicts(embedded, bed.patient)
    assert [each.msh.msh_10.value for each in manager.got(3)] == [assessment["id"]] * 3
    assert outcomes(embedded, assessment) == [("delivered", "accepted")]
    assert bed.patient not in embedded.log.read_text()


@pytest.mark.parametrize("alarm_id", ["1", "1^a&b"])
def test_a_false_verdict_is_not_retried_once_a_follow_up_is_true(
    service, listeners, bed, who, alarm_id
):
    listener = shared_listener(service, listeners)
    with alarm_manager(service) as manager:
        manager.codes = ["CE"] * 99
        for count, (phase, signal) in enumerate([("start", STEADY), ("continue", ASYSTOLE)], 1):
            at = now()
            listener.accepts(bed.alarm("asystole", at, alarm_id, phase, *attached(signal, at)))
            judged = verdicts(service, who, count)
        manager.codes = []
        states = [outcomes(service, each)[0][0] for each in judged]
    assert states == ["cancelled", "delivered"]
    assert rows(manager.got(1)[-1])[VERDICT] == "true"


def test_a_verdict_that_expires_is_given_up_and_audited(embedded, listener, manager, bed):
    manager.codes, at = ["AR"] * 99, now()
    listener.accepts(bed.alarm("asystole", at, "1", "start", *attached(ASYSTOLE, at)))
    manager.got(1)
    embedded.sql("UPDATE deliveries SET expires_at = created_at WHERE event = 'verdict'")
    assert outcomes(embedded, *verdicts(embedded, bed.patient)) == [("failed", "expired")]
    assert embedded.sql("SELECT 1 FROM audit_events WHERE entity LIKE '% verdict failed to m-%'")


@pytest.mark.parametrize(
    ("later", "state"),
    [
        ([("asystole", "acknowledged", "active")], None),
        ([("asystole", "end", "inactive")], "inactive"),
        ([("asystole", "end", "latched")], "latched"),
        ([("vt", "end", "inactive")], "active"),
        ([("asystole", "end", "inactive"), ("asystole", "start", "active")], "active"),
    ],
)
def test_a_verdict_has_the_state_that_the_monitor_last_reported(
    embedded, listener, manager, bed, later, state
):
    at = now()
    listener.accepts(bed.alarm("asystole", at, "1"))  # It waits for its waveforms.
    for name, phase, reported in later:
        message = bed.alarm(name, at + SECOND / 10, "1", phase)
        listener.accepts(message.replace("|active|", f"|{reported}|"))
    listener.accepts(*streamed(bed, ASYSTOLE.section(45, 60), at + SECOND / 10))
    for verdict in manager.got(1 + sum(phase == "start" for _, phase, _ in later)):
        assert (rows(verdict)[PHASE], rows(verdict).get(STATE)) == ("update", state)


def test_a_verdict_is_dropped_once_its_id_names_another_type_of_alarm(
    embedded, listener, manager, bed, who
):
    at = now()
    listener.accepts(bed.alarm("vt", at, "1"), bed.alarm("asystole", at, "1", "escalate"))
    listener.accepts(*streamed(bed, ASYSTOLE.section(45, 60), at))
    states = [outcomes(embedded, each)[0][0] for each in verdicts(embedded, who, 2)]
    assert sorted(states) == ["cancelled", "delivered"]
    assert [rows(each).get("199684") for each in manager.got(1)] == ["asystole"]


def test_an_alarm_that_may_be_over_is_not_called_active(embedded, listener, manager, bed, who):
    then = now() - timedelta(hours=11)
    listener.accepts(bed.alarm("asystole", then, "1", "start", *attached(STEADY, then)))
    manager.got(1)
    theirs = {"identifier": [{"system": "urn:oid:1.2.3", "value": "a|1\rOBX"}]}
    triage(embedded, alarm(ASYSTOLE, who, now().isoformat(), "asystole") | theirs)
    backlog, by_http = manager.got(2)
    assert (rows(backlog)[VERDICT], rows(backlog)[SUPPRESS]) == ("false", "N")
    assert by_http.obr.obr_29.to_er7().endswith("OBX&&1.2.3&ISO")
    assert STATE not in rows(backlog) | rows(by_http)


def test_a_verdict_that_comes_back_is_not_judged(embedded, listener, manager, bed, who):
    at = now()
    listener.accepts(bed.alarm("asystole", at, "1", "start", *attached(STEADY, at)))
    manager.got(1)
    (answer,) = listener.send(*manager.received)
    assert "was not judged" in answer[3]
    assert len(embedded.search(who, "Observation")) == 1


def test_only_a_suppression_that_was_allowed_can_be_confirmed(embedded, listener, bed, who):
    def judged(signal, monitor):
        at = now()
        listener.accepts(monitor.alarm("asystole", at, "1", "start", *attached(signal, at)))
        return verdicts(embedded, monitor.patient)[0]["id"]

    def confirm(assessment_id, **options):
        path = f"/fhir/RiskAssessment/{assessment_id}/$confirm-suppression"
        return embedded.post(path, **options)

    allowed, true = judged(STEADY, bed), judged(ASYSTOLE, replace(bed, patient=f"{who}-2"))
    for named, cause in [
        (true, "did not allow"),
        (str(uuid.uuid4()), "no RiskAssessment"),
        ("17", "must name one verdict"),
    ]:
        answer = send(listener, status(msa={1: "AA", 2: named})).msa
        assert answer.msa_1.value == "CE"
        assert cause in answer.msa_3.value
    assert "did not allow" in issue(confirm(true), 422)["diagnostics"]
    issue(confirm(allowed, key=embedded.add_key("--site", "elsewhere")), 404)
    issue(confirm(allowed, key=embedded.add_key("--scope", "read")), 403)
    assert not {allowed, true} & {*confirmed(embedded)}

    assert confirm(allowed, key=embedded.add_key("--scope", "alarms")).status_code == 200
    assert allowed in confirmed(embedded)
