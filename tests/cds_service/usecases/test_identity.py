"""Two people are never joined on a guess, and no impossible date is stored."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date, time, timedelta

import edfio
import pytest
import requests

from cds_service.cli.examples import alarm, bundle, hook_call, patient
from cds_service.domain import now
from cds_service.domain.patients import NO_AUTHORITY, Patient
from cds_service.monitors.gateway_simulator import GatewaySimulator, waveform_rows, window
from cds_service.store import patients
from tests.support import bedside
from tests.support.browser import Visitor
from tests.support.deployment import eventually
from tests.support.gateway import listening
from tests.support.hooks import evidence_of
from tests.support.messages import (
    APRIL,
    ASSESS,
    TRIAGE,
    ecg,
    edf_bytes,
    finding,
    issue,
    pair,
    reasons,
    recording,
    requests_bundle,
)
from tests.support.stored import open_database

GIRL, MAN = ("female", "2020-05-04"), ("male", "1940-02-03")
UPLOAD = "/fhir/Observation/$upload"
NEXT_YEAR = f"{now().year + 1}-06-01"


def register(service, who, person, *numbers):
    """Have the EHR open a patient's chart, and return the cards."""
    identifiers = {"identifier": [{"system": "urn:mrn", "value": each} for each in numbers]}
    return service.cards(hook_call(who, patient=patient(who, *person) | identifiers))


def on_record(service, value, system=""):
    with open_database(service) as database, database.reading() as db:
        context = patients.chart_of(db, Patient("default", value, system)).context
    return context.sex, str(context.birth_date)


def by_number(number, person, kind="af", effective=APRIL):
    """Return an ECG whose sender knows the patient by record number alone."""
    contained = patient("p", *person) | {"identifier": [{"system": "urn:mrn", "value": number}]}
    return ecg(kind, "", effective) | {"contained": [contained], "subject": {"reference": "#p"}}


def edf(*, start=None, born=None, sex="X"):
    file = edfio.read_edf(edf_bytes(recording("af")))
    file.patient = edfio.Patient(sex=sex, birthdate=born)
    if start:
        file.recording, file.starttime = edfio.Recording(startdate=start), time(9, 30)
    return file.to_bytes()


def console_upload(service, content=None, **fields):
    files = {"files": ("a.edf", content or edf())}
    return Visitor(service, service.key).submit("/console/upload", fields, files=files)


def false_alarm(pid):
    """Return a monitor's asystole alarm over a steady rhythm. `pid` is PID-3 and what follows."""
    steady, end = bedside.steady(), now()
    attached = window(end - timedelta(seconds=steady.duration_s), steady.duration_s)
    monitor = GatewaySimulator(f"icu^1^{uuid.uuid4()}", pid)
    return monitor.alarm("asystole", end, "1", "start", attached, *waveform_rows(steady))


@pytest.fixture(scope="module")
def listener(running):
    started = listening(running("embedded"), authority=None)
    yield started
    running("embedded").kill(started.process)


def verdict_on(service, listener, pid):
    def newest():
        found = service.get("/fhir/RiskAssessment?_count=1").json()
        return [entry["resource"] for entry in found.get("entry", [])]

    before = newest()
    listener.accepts(false_alarm(pid))
    eventually(lambda: newest() != before)
    return newest()[0]


def test_a_monitors_bare_number_is_no_fhir_id(embedded, listener, who):
    register(embedded, who, girl := ("female", f"{now().year - 6}-05-04"))
    his = verdict_on(embedded, listener, f"{who}||||19400203|M")

    assert finding(his) == "false"
    assert his["subject"]["identifier"] == {"system": NO_AUTHORITY, "value": who}
    assert (embedded.search(who), on_record(embedded, who)) == ([], girl)
    might_be_hers = verdict_on(embedded, listener, who)
    assert finding(might_be_hers) == "uncertain"
    assert "may be that of a child" in reasons(might_be_hers)


@pytest.mark.parametrize("told", ["19400203|M", "20200504|M", "19400203|F"])
def test_an_alarm_that_contradicts_its_patient_is_kept_and_filed_apart(
    embedded, listener, who, told
):
    register(embedded, who, GIRL, who)
    verdict = verdict_on(embedded, listener, f"{who}^^^&urn:mrn&URI^MR||||{told}")

    assert finding(verdict) == "uncertain"
    assert f"record, so the alarm is not filed under urn:mrn|{who}" in reasons(verdict)
    assert (embedded.search(who), on_record(embedded, who, "urn:mrn")) == ([], GIRL)
    assert embedded.run("audit", "replay", verdict["id"]).returncode == 0


@pytest.mark.parametrize("told", ["19400203|M", "1940|U", "19000101|", "|M"])
def test_an_alarm_that_says_less_than_the_record_is_no_conflict(embedded, listener, who, told):
    register(embedded, who, MAN, who)
    verdict = verdict_on(embedded, listener, f"{who}^^^&urn:mrn&URI^MR||||{told}")

    assert (finding(verdict), embedded.search(who)) == ("false", [verdict])
    assert on_record(embedded, who, "urn:mrn") == MAN


def test_a_fhir_alarm_changes_nobodys_record(service, who):
    register(service, who, GIRL)
    message = alarm(bedside.steady(), who, now().isoformat(), "asystole")
    verdict = service.post(TRIAGE, bundle(message, patient(who, "female", "1940-02-03"))).json()

    assert (finding(verdict), on_record(service, who)) == ("uncertain", GIRL)
    assert "birth date conflicts" in reasons(verdict)
    assert not service.search(who)


def test_only_the_patients_own_record_changes_their_birth_date_or_sex(service, who):
    register(service, who, GIRL, who)
    for message, cause in [
        (by_number(who, ("female", "1940-02-03")), "birth date conflicts"),
        (by_number(who, ("male", "2020-05-04")), "sex conflicts"),
        (bundle(ecg("af", who), patient(who, *MAN)), "looks like another person"),
    ]:
        assert cause in issue(service.post(ASSESS, message), 409)["diagnostics"]
    assert (service.search(who, "Observation"), on_record(service, who)) == ([], GIRL)

    corrected = service.assess(bundle(ecg("af", who), patient(who, "female", "1920-05-04")))
    assert finding(corrected) == "af"
    assert "changed the birth date" in json.dumps(corrected["note"])
    register(service, who, MAN)
    assert on_record(service, who) == MAN
    events = service.get("/fhir/AuditEvent", params={"patient": who, "subtype": "correct-patient"})
    assert len(events.json()["entry"]) == 2


def test_a_conflict_fails_a_transaction_but_only_that_patients_entries_of_a_batch(embedded, who):
    register(embedded, who, GIRL)
    other = f"{who}-other"
    entries = patient(who, *MAN), ecg("af", who), patient(other, *MAN), ecg("af", other)

    assert issue(embedded.post("/fhir", requests_bundle("transaction", *entries)), 409)
    assert not embedded.search(other, "Observation")
    answers = embedded.post("/fhir", requests_bundle("batch", *entries)).json()["entry"]
    assert [each["response"]["status"][:3] for each in answers] == ["409", "409", "200", "201"]


def test_a_record_number_sent_for_someone_else_links_nobody_until_they_are_merged(embedded, who):
    his = embedded.assess(by_number(who, MAN))
    (card,) = register(embedded, who, GIRL, who)

    assert card["source"]["topic"]["code"] == "ecgIdentityConflict"
    assert not embedded.search(who)
    assert "Two patients" in issue(embedded.post(ASSESS, by_number(who, GIRL)), 409)["diagnostics"]
    merge = pair("", who)
    number = {"system": "urn:mrn", "value": who}
    merge["parameter"][0] = {"name": "source-patient-identifier", "valueIdentifier": number}
    assert embedded.post("/fhir/Patient/$merge", merge).ok
    assert his["id"] in [each["id"] for each in embedded.search(who)]
    assert card["summary"] not in [each["summary"] for each in register(embedded, who, GIRL, who)]


def test_a_birth_date_after_a_stored_ecg_is_a_conflict(embedded, who):
    embedded.assess(ecg("slow", who, "2022-01-01"))
    answer = console_upload(embedded, patient=who, born="2025-01-01")

    assert (answer.status_code, "is after an ECG" in answer.text) == (409, True)
    assert [card["indicator"] for card in embedded.cards(hook_call(who))] == ["critical"]
    assert console_upload(embedded, patient=who, born="1950-01-01").ok


def test_joining_records_that_conflict_is_never_silent(embedded, who):
    embedded.assess(by_number(who, MAN))
    register(embedded, who, ("male", "1904-02-03"), who)
    events = embedded.get("/fhir/AuditEvent", params={"patient": who, "subtype": "correct-patient"})
    assert len(events.json()["entry"]) == 1

    register(embedded, f"{who}-girl", GIRL)
    _, warning = embedded.post("/fhir/Patient/$merge", pair(f"{who}-girl", who)).json()["issue"]
    assert "conflict in birth date and sex" in warning["diagnostics"]


def test_a_monitors_bare_number_does_not_break_a_search_by_record_number(embedded, listener, who):
    his = embedded.assess(by_number(who, MAN))
    verdict_on(embedded, listener, who)
    found = embedded.get("/fhir/RiskAssessment", params={"patient.identifier": who}).json()
    assert [entry["resource"]["id"] for entry in found["entry"]] == [his["id"]]


def test_the_console_files_an_upload_under_the_patient_who_has_that_record_number(embedded, who):
    number = str(uuid.uuid4().int)
    assert "nobody is known by this number" in console_upload(embedded, patient=number).text
    register(embedded, who, MAN, number)

    assert "<h1>Atrial fibrillation" in console_upload(embedded, patient=number).text
    assert (len(embedded.search(who)), embedded.search(number)) == (1, [])
    refusal = embedded.post(UPLOAD, params={"patient": number}, data=edf())
    assert "only as a record number" in issue(refusal, 422)["diagnostics"]

    register(embedded, number, GIRL)
    choosing = console_upload(embedded, patient=number)
    listing = embedded.get("/console", params={"patient": number})
    assert choosing.status_code == 422
    for name in f"Patient/{number}", f"urn:mrn|{number}":
        assert f"<option>{name}</option>" in choosing.text
        assert f">{name}</a>" in listing.text


@pytest.mark.parametrize(
    ("fields", "header", "cause"),
    [
        ({"born": NEXT_YEAR}, {}, "Date of birth: is in the future"),
        ({"born": "0058-03-01"}, {}, "Date of birth: is more than 150 years ago"),
        ({"born": "2001-03-01", "date": "2000-03-01"}, {}, "dated before its patient"),
        ({"date": NEXT_YEAR}, {}, "Date of the ECG: is in the future"),
        ({"date": "0026-03-01"}, {}, "Date of the ECG: is before 1900"),
        ({}, {"start": date.fromisoformat(NEXT_YEAR)}, "header: is in the future"),
        ({}, {"start": date(2019, 1, 1), "born": date(2020, 1, 1)}, "dated before its patient"),
        ({"born": "1950-03-02"}, {"born": date(2015, 6, 7)}, "conflicts with the birth date"),
        ({"sex": "male"}, {"sex": "F"}, "conflicts with the sex"),
    ],
)
def test_an_upload_with_impossible_or_conflicting_dates_is_refused(
    embedded, who, fields, header, cause
):
    answer = console_upload(embedded, edf(**header), patient=who, **fields)
    assert (answer.status_code in (409, 422), cause in answer.text) == (True, True)
    assert (embedded.search(who, "Observation"), on_record(embedded, who)) == ([], (None, "None"))


def test_impossible_dates_are_refused_in_fhir_and_hl7_and_named_on_a_card(embedded, listener, who):
    register(embedded, who, MAN)
    future, unborn = ecg("af", who, NEXT_YEAR), ecg("af", who, "1939-12")
    for route, message, cause in [
        (ASSESS, future, "effectiveDateTime: is in the future"),
        ("/fhir/Observation", unborn, "before its patient's birth date"),
        (ASSESS, bundle(ecg("af", who), patient(who, "male", NEXT_YEAR)), "birthDate: is in the"),
        (TRIAGE, alarm(bedside.steady(), who, NEXT_YEAR, "vt"), "is in the future"),
    ]:
        assert cause in issue(embedded.post(route, message), 422)["diagnostics"]
    assert listener.send(false_alarm(f"{who}||||00580301"))[0][1] == "CE"

    (card,) = embedded.cards(hook_call(who, ecgs=bundle(future, unborn)))
    assert "its date cannot be right" in card["detail"]
    assert "is in the future" in evidence_of(card)
    assert "before its patient" in card["detail"]
    assert not embedded.search(who, "Observation")


def test_a_files_own_dates_are_used_and_checked_against_the_record(embedded, who):
    childs = edf(start=date(2019, 4, 5), born=date(2015, 6, 7), sex="F")
    stored = embedded.post(UPLOAD, params={"patient": who}, data=childs).json()
    (assessment,) = eventually(lambda: embedded.search(who))
    assert stored["effectiveDateTime"].startswith("2019-04-05T09:30:00")
    assert finding(assessment) == "unreadable"
    assert "under 18" in json.dumps(assessment)

    adult = f"{who}-adult"
    register(embedded, adult, MAN)
    assert issue(embedded.post(UPLOAD, params={"patient": adult}, data=childs), 409)
    stated = {"patient": adult, "date": APRIL}
    stored = embedded.post(UPLOAD, params=stated, data=edf(start=date(2019, 4, 5))).json()
    assert stored["effectiveDateTime"] == APRIL
    assert "the file's own, 2019-04-05" in json.dumps(eventually(lambda: embedded.search(adult)))


def at_once(service, path, messages):
    headers = {"Authorization": f"Bearer {service.key}"}

    def post(message):
        with requests.Session() as session:
            session.trust_env = False
            return session.post(service.url + path, json=message, headers=headers, timeout=120)

    with ThreadPoolExecutor(len(messages)) as threads:
        return sorted(answer.status_code for answer in threads.map(post, messages))


def test_concurrent_merges_never_close_a_ring(service, who):
    for attempt in range(8):
        ring = [f"{who}-{attempt}-{name}" for name in "abcda"]
        merges = [pair(*ring[index : index + 2]) for index in range(4)]
        assert at_once(service, "/fhir/Patient/$merge", merges) == [200, 200, 200, 422]


def test_transactions_with_the_same_patients_in_opposite_order_both_succeed(service, who):
    for attempt in range(3):
        people = [patient(f"{who}-{attempt}-{number}", *MAN) for number in range(20)]
        both = [requests_bundle("transaction", *order) for order in (people, people[::-1])]
        assert at_once(service, "/fhir", both) == [200, 200]


def test_an_original_and_its_amendment_sent_at_once_leave_the_amendment(service, who):
    for attempt in range(4):
        name, order = f"{who}-{attempt}", {"identifier": [{"system": who, "value": attempt + 1}]}
        versions = ecg("flat", name) | order, ecg("sinus", name) | order | {"status": "amended"}
        assert at_once(service, "/fhir/Observation", versions) == [201, 201]
        statuses = sorted(each["status"] for each in service.search(name, "Observation"))
        assert statuses == ["amended", "entered-in-error"]
