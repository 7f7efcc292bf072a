"""What the pages say once a reader has signed, and of the ECGs that no reader can reach."""

import re
import uuid
from datetime import timedelta

import pytest

from cds_service.app import create_app
from cds_service.cli.examples import bundle, observation, patient
from cds_service.domain import now
from cds_service.domain.destinations import REPORT
from cds_service.domain.patients import Patient
from cds_service.domain.scopes import ROLES, Scope
from cds_service.http.auth import scope_of
from cds_service.settings import Settings
from cds_service.store import jobs, patients, tables, webhooks
from inference.signal.simulate import simulate
from tests.support.messages import APRIL, MARCH, ecg, edf_bytes
from tests.support.reading import LIST, MARKUP, Reader, send, stored_report
from tests.support.stored import new_site, open_database


@pytest.fixture
def site(service):
    return new_site(service)


@pytest.fixture
def ward(embedded):
    return new_site(embedded)


def text_of(answer):
    assert answer.ok, answer.text
    assert MARKUP not in answer.text
    return " ".join(re.sub("<.*?>", " ", answer.text, flags=re.DOTALL).split())


def evidence(site, ecg_id):
    return f"/evidence/{stored_report(site, ecg_id).assessment.id}"


def test_a_signed_page_says_who_changed_what_and_an_earlier_one_who_superseded_it(ward):
    ecg_id, reader = send(ward, "af", "a"), Reader(ward, "doctor")
    automated = evidence(ward, ecg_id)
    reader.act(ecg_id, "sign", add="atrial-flutter", comment=MARKUP)
    signed = evidence(ward, ecg_id)
    page = text_of(reader.open(signed))
    assert re.search(
        "Signed by doctor .* Added Atrial flutter Removed Atrial fibrillation Comment .*"
        " The automated reading was: Atrial fibrillation",
        page,
    )
    assert "These marks are automated" in page
    assert not re.search("probability|A reviewer found|key:doctor", page)
    assert "Atrial flutter Signed by doctor" in text_of(reader.open("/console"))

    page = text_of(reader.open(automated))
    assert re.search("Superseded: doctor read and signed .* It now reads: Atrial flutter", page)
    assert "Read and sign" not in page
    reader.act(ecg_id, "sign", version=2, add="lbbb")
    assert "Superseded: doctor amended the report" in text_of(reader.open(signed))


def test_confirmed_af_has_neither_a_probability_nor_a_proviso(ward):
    ward.assess(bundle(ecg("sinus", "a"), patient("a", "male", "1940-01-01")))
    ecg_id, reader = send(ward, "af", "a", APRIL), Reader(ward, "doctor")
    doubts = "probability that this ECG", "How the probability", "if AF is confirmed"
    assert all(each in text_of(reader.open(evidence(ward, ecg_id))) for each in doubts)
    history = f"/console/patients/{Patient(ward.name, 'a').id}"
    assert reader.open(history).text.count('<circle class="column') == 2
    reader.act(ecg_id, "sign")
    assert "Probability of AF" not in reader.open(history).text
    page = text_of(reader.open(evidence(ward, ecg_id)))
    assert "Stroke risk" in page
    assert not any(each in page for each in doubts)
    assert text_of(reader.open("/console")).count("% AF") == 1


def test_the_reader_is_warned_of_another_name(ward):
    for effective, family in (MARCH, "Example"), (APRIL, "Someone"):
        person = patient("a", "male", "1940-01-01") | {"name": [{"family": family}]}
        ward.assess(bundle(ecg("sinus", "a", effective), person))
    reader = Reader(ward, "doctor")
    earlier, later = (reader.open(f"{LIST}/{key}").text for key in reader.listed())
    assert ('id="other-name"' in earlier, 'id="other-name"' in later) == (True, False)


def test_lists_cut_no_time_short_and_call_no_time_of_receipt_the_ecgs(ward):
    slow = simulate("sinus", heart_rate_bpm=28, duration_s=70)
    ward.assess(observation(slow, "a", MARCH))
    ward.assess({key: value for key, value in ecg("af", "b").items() if key != "effectiveDateTime"})
    reader = Reader(ward, "doctor")
    assert re.search(r">Extreme bradycardia of \d+ bpm</a>", reader.open(LIST).text)
    page = text_of(reader.open(f"{LIST}/{reader.listed()[0]}"))
    assert re.search(r"Extreme bradycardia of \d+ bpm, at \d\d:\d\d:\d\d", page)
    assert text_of(reader.open("/console")).count("undated, received") == 1


def test_the_worklist_tells_of_ecgs_whose_analysis_has_failed_or_waits(site, service):
    ids, tomorrow = (
        {state: str(uuid.uuid4()) for state in ("failed", "pending")},
        now() + timedelta(1),
    )
    with open_database(service) as database, database.writing() as db:
        for state, ecg_id in ids.items():
            patients.add(db, who := Patient(site.name, f"is-{state}"))
            row = {
                "notes": [],
                "observation": "",
                "files": {},
                "taken_at": now(),
                "created_at": now(),
            }
            db.execute(tables.ecgs.insert().values(id=ecg_id, patient_id=who.id, **row))
            jobs.add(db, ecg_id, ecg_id, claimed=False)
            job = tables.jobs.update().filter_by(id=ecg_id)
            db.execute(job.values(state=state, leased_until=tomorrow))
    try:
        page = text_of(Reader(site, "doctor").open(f"{LIST}?severity=critical"))
        assert "Nothing is ready to read" in page
        assert re.search(
            "Analysis failed: 1 ECG .*is-failed.* Waiting for analysis: 1 ECG .*is-pending", page
        )
        assert "Nothing to read" in Reader(new_site(service), "stranger").open(LIST).text
    finally:  # Other tests share this service, and count its unfinished jobs.
        for table in "jobs", "ecgs":
            service.sql(f"DELETE FROM {table} WHERE id IN (:failed, :pending)", **ids)


@pytest.mark.parametrize("form", ["message", "file"])
def test_an_ecg_that_has_no_analysis_can_be_opened_to_its_end(deploy, form):
    service = deploy("redis")
    service.serve(processes=1)  # No worker runs.
    site, signal = new_site(service), simulate("sinus", duration_s=45)
    if form == "file":
        sent = site.post("/fhir/Observation/$upload?patient=a", data=edf_bytes(signal))
    else:
        sent = site.post("/fhir/Observation", observation(signal, "a", MARCH))
    assert sent.ok, sent.text
    service.sql("UPDATE jobs SET state = 'failed'")

    reader = Reader(site, "doctor")
    (path,) = re.findall(f'href="({LIST}/[^"]+/trace)"', reader.open(LIST).text)
    first, last = reader.open(path), reader.open(f"{path}?at=30")
    assert "has not been analysed" in text_of(first)
    assert [page.text.count('class="paper') for page in (first, last)] == [3, 2]
    assert ("at=30" in first.text, "at=60" in last.text) == (True, False)
    assert reader.open(f"{path}?at=99999999999").status_code == 400
    assert Reader(new_site(service), "stranger").open(path).status_code == 404
    assert service.sql("SELECT 1 FROM audit_events WHERE action = 'view' AND entity LIKE 'Obs%'")


def test_the_console_tells_of_a_signed_report_that_has_not_reached_the_ehr(site, service):
    ecg_id, reader = send(site, "af", "a"), Reader(site, "doctor")
    reader.act(ecg_id, "sign")
    about, later = stored_report(site, ecg_id).patient.id, now() + timedelta(1)
    delivery = webhooks.Delivery(ecg_id, site.name, "engine", REPORT, about, ecg_id, b"", later)
    with open_database(service) as database, database.writing() as db:
        webhooks.add_delivery(db, delivery)
        db.execute(tables.deliveries.update().filter_by(id=ecg_id).values(due_at=later))

    for state, outcome, told in (
        ("pending", None, None),
        ("pending", "HTTP 503", "has failed, and will be tried again (HTTP 503)"),
        ("failed", "HTTP 422", "was given up (HTTP 422)"),
        ("delivered", "HTTP 201", None),
    ):
        change = "UPDATE deliveries SET state = :state, outcome = :outcome WHERE id = :id"
        service.sql(change, state=state, outcome=outcome, id=ecg_id)
        assert ("Not delivered to the EHR: 1 ECG" in reader.open(LIST).text) == bool(told)
        for path in f"{LIST}/{ecg_id}", evidence(site, ecg_id):
            page = text_of(reader.open(path))
            assert f"Delivery to engine {told}" in page if told else "Delivery to" not in page


def test_the_scope_correct_lets_a_signed_in_clinician_retract_and_no_more(ward):
    assert Scope.CORRECT in ROLES["clinician"]
    app = create_app(Settings(home=ward.service.home))
    app.extensions["service"].database.close()
    guarded = {name for name, view in app.view_functions.items() if scope_of(view) is Scope.CORRECT}
    assert {name for name in guarded if name.startswith("web.")} == {"web.worklist.retract"}

    ecg_id, signed_in = send(ward, "af", "a"), Reader(ward, "doctor")
    for path in "Patient/$merge", "Patient/$unmerge", f"Observation/{ecg_id}/$reinstate":
        assert signed_in.submit(f"/fhir/{path}", {}).status_code == 401
