"""ECG files that are attached to a DocumentReference, a DiagnosticReport or a Media."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds_service.cli.examples import bundle, condition, hook_call, patient
from tests.support.binary_files import dicom_bytes
from tests.support.deployment import eventually
from tests.support.documents import attachment, document
from tests.support.hooks import HYPERTENSION, settled, topics
from tests.support.messages import (
    UPLOAD,
    extensions,
    finding,
    issue,
    places,
    recording,
    requests_bundle,
)

TYPES = ("DocumentReference", "DiagnosticReport", "Media")
PDF = b"%PDF-1.7\n1 0 obj"
RECORD_NUMBERS = "urn:oid:1.2.3"
ASSESS = "/fhir/RiskAssessment/$assess-ecg"
# The tests' servers are in Adelaide, and so is the cart, whose clock says 09:30:23.
ON_CART = "2024-03-05T09:30:23+10:30"


def file_of(kind="af", **attributes):
    return dicom_bytes(recording(kind), **{"AcquisitionDateTime": "20240305093023"} | attributes)


def send(service, resource):
    return service.post(f"/fhir/{resource['resourceType']}", resource)


def statuses(response):
    assert response.status_code == 200, response.text
    return [entry["response"]["status"][:3] for entry in response.json()["entry"]]


def test_a_file_is_one_ecg_by_every_route(service, who):
    content = file_of()
    answers = [send(service, document(each, who, PDF, content)) for each in TYPES]
    answers.append(service.post(UPLOAD, params={"patient": who}, data=content))
    assert [answer.status_code for answer in answers] == [201] * 4, answers[0].text
    assert len({answer.headers["Location"] for answer in answers}) == 1

    (assessment,) = eventually(lambda: service.search(who))
    assert (finding(assessment), assessment["occurrenceDateTime"]) == ("af", ON_CART)
    assert assessment["encounter"]["reference"] == "Encounter/7"


@pytest.mark.parametrize("resource_type", TYPES)
def test_assess_ecg_takes_a_document_with_its_chart(embedded, who, resource_type):
    note = document("DocumentReference", who, b"Seen today.", type={"text": "Progress note"})
    chart = patient(who, "female", "1950-01-01"), condition(who, HYPERTENSION), note
    response = embedded.post(ASSESS, bundle(*chart, document(resource_type, who, file_of())))
    assert response.status_code == 200, response.text
    assert finding(response.json()) == "af"
    assert "ypertension" in response.text


@pytest.mark.parametrize(
    ("end", "taken"),
    [(None, ON_CART), ("2024-03-05", ON_CART), ("2024-02-21", "2024-02-20T08:00:00+01:00")],
)
def test_an_ecg_keeps_its_time_within_a_documents_period(embedded, who, end, taken):
    context = {"period": {"start": "2024-02-20T08:00:00+01:00", "end": end}}
    sent = document("DocumentReference", who, file_of(), id="d1", context=context)
    assert send(embedded, sent).json()["effectiveDateTime"] == taken
    cancelled = send(embedded, sent | {"status": "entered-in-error", "content": []})
    assert cancelled.json()["status"] == "entered-in-error", cancelled.text


def test_an_undated_file_has_the_date_of_its_document(embedded, who):
    undated = file_of(AcquisitionDateTime="")
    sent = document("DocumentReference", who, undated, context={}, date=ON_CART)
    assert send(embedded, sent).json()["effectiveDateTime"] == ON_CART
    assert "that of its document" in embedded.post(ASSESS, sent).text


def test_the_carts_reading_is_given_beside_ours(embedded, who):
    stated = ["<b>Acute MI</b>", "Abnormal ECG"]
    content = dicom_bytes(recording("sinus"), statements=stated, measurements={"2:15876": 560})
    assessment = embedded.post(ASSESS, document("Media", who, content)).json()
    (reading,) = extensions(assessment, "device-reading")
    parts = [(part["url"], part.get("valueString")) for part in reading["extension"]]
    assert parts[:3] == [("qtc", None), *(("statement", text) for text in stated)]
    notes = [note["text"] for note in assessment["note"]]
    assert [text in notes for name, text in parts if name == "disagreement"] == [True, True]


def test_no_card_reassures_beside_an_export_that_says_acute_infarct(embedded, who):
    for said in "Acute MI", "Normal ECG":
        assert embedded.post(ASSESS, document("Media", who, file_of("sinus", statements=[said]))).ok
    assert topics(settled(embedded, hook_call(who))) == [("ecgMachineDisagrees", "warning")]


def test_the_file_may_be_in_a_binary_or_a_contained_media(embedded, who):
    binary = {"resourceType": "Binary", "id": "b1"} | attachment(file_of())
    linked = document("DocumentReference", who, "urn:uuid:1")
    message = requests_bundle("transaction", linked, binary)
    message["entry"][1]["fullUrl"] = "urn:uuid:1"
    assert statuses(embedded.post("/fhir", message)) == ["201", "200"]

    media = document("Media", who, file_of(), id="m")
    others = [
        document("Media", who, "#b1", contained=[binary]),
        document("DiagnosticReport", who, contained=[media], media=[{"link": {"reference": "#m"}}]),
    ]
    assert [send(embedded, other).status_code for other in others] == [201, 201]
    assert len(embedded.search(who, "Observation")) == 1


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ([PDF], "PDF"),
        (["https://ehr.example/Binary/1"], "a URL is not fetched"),
        ([], "has no ECG file"),
        ([PDF, file_of()[:900]], "content[1].attachment"),
        ([file_of(), file_of("sinus", AcquisitionDateTime="20240305093100")], "several different"),
    ],
    ids=["pdf", "link", "nothing", "damaged", "two"],
)
def test_a_document_that_cannot_be_used_is_refused(embedded, who, contents, cause):
    unusable = document("DocumentReference", who, *contents)
    assert cause in issue(send(embedded, unusable), 422)["diagnostics"]
    assert cause in issue(embedded.post(ASSESS, unusable), 422)["diagnostics"]
    if contents:
        message = requests_bundle("transaction", patient(who, "male", "1950-01-01"), unusable)
        assert cause in issue(embedded.post("/fhir", message), 422)["diagnostics"]
    assert not embedded.search(who, "Observation")


def test_a_pdf_report_does_not_fail_a_bundle_with_a_chart(embedded, who):
    report = document("DiagnosticReport", who, PDF)
    in_error = report | {"status": "entered-in-error", "id": "old"}
    message = requests_bundle("transaction", condition(who, HYPERTENSION), report, in_error)
    response = embedded.post("/fhir", message)
    assert statuses(response) == ["200"] * 3
    warning = response.json()["entry"][1]["response"]["outcome"]["issue"][1]
    assert (warning["severity"], "PDF" in warning["diagnostics"]) == ("warning", True)


def test_a_file_of_another_patient_is_refused(embedded, who):
    numbers = [{"system": RECORD_NUMBERS, "value": who}]
    person = patient(who, "male", "1950-01-01") | {"identifier": numbers}
    assert statuses(embedded.post("/fhir", requests_bundle("batch", person))) == ["200"]

    born_later = document("Media", who, file_of(PatientBirthDate="19600101"))
    assert "birth date" in issue(send(embedded, born_later), 409)["diagnostics"]
    assert statuses(embedded.post("/fhir", requests_bundle("batch", born_later))) == ["409"]

    def upload(number, authority=RECORD_NUMBERS):
        query = {"patient": who, "authority": authority}
        return embedded.post(UPLOAD, params=query, data=file_of(PatientID=number))

    assert "another patient's" in issue(upload("someone-else"), 409)["diagnostics"]
    assert issue(upload(who, "two words"), 400)["expression"] == ["authority"]
    assert not embedded.search(who, "Observation")
    assert [upload(number).status_code for number in (who, f"000{who}")] == [201, 201]
    # A number of another authority contradicts nothing.
    assert upload("someone-else", "urn:oid:9.9").status_code == 201


@pytest.mark.parametrize("with_file", [True, False])
def test_a_document_can_be_amended_and_withdrawn(embedded, who, with_file):
    def status_of(created):
        return embedded.get(f"/fhir/Observation/{created.json()['id']}").json()["status"]

    label = {"masterIdentifier": {"system": "urn:ietf:rfc:3986", "value": f"urn:x:{who}"}}
    first = send(embedded, document("DocumentReference", who, file_of(), **label))
    edited = file_of(statements=["Confirmed"])
    second = send(
        embedded, document("DocumentReference", who, edited, docStatus="amended", **label)
    )
    assert (status_of(first), status_of(second)) == ("entered-in-error", "final")

    contents = [edited] if with_file else []
    in_error = document("DocumentReference", who, *contents, status="entered-in-error", **label)
    assert send(embedded, in_error).status_code == 200
    assert status_of(second) == "entered-in-error"


@pytest.mark.parametrize(
    ("resource_type", "key"),
    [("DocumentReference", "documents"), ("DiagnosticReport", "reports"), ("Media", "ecgs")],
)
def test_a_hook_reads_the_files_in_its_prefetch(embedded, who, resource_type, key):
    def cards(*resources):
        return topics(
            settled(embedded, hook_call(who, **{"ecgs": bundle(), key: bundle(*resources)}))
        )

    ecg = document(resource_type, who, PDF, file_of(), id="1")
    note = document("DocumentReference", who, PDF, type={"text": "Letter"})
    assert cards(ecg, note, document(resource_type, "another", file_of("slow"))) == [
        ("ecgAf", "warning")
    ]
    assert cards(document(resource_type, who, id="1", status="entered-in-error")) == []


def test_a_hook_says_when_an_attached_ecg_cannot_be_used(embedded, who):
    born = {"patient": patient(who, "male", "1950-01-01"), "ecgs": bundle()}
    for content in PDF, file_of()[:900], file_of(PatientBirthDate="19600101"):
        reports = bundle(document("DiagnosticReport", who, content))
        cards = settled(embedded, hook_call(who, reports=reports, **born))
        assert topics(cards) == [("ecgRefused", "info")]


def test_no_altered_document_gives_a_server_error(embedded, who):
    @settings(max_examples=60)
    @given(st.sampled_from(TYPES), st.data())
    def check(resource_type, data):
        altered = copy.deepcopy(document(resource_type, who, PDF, "#b", id="1"))
        parent, key = data.draw(st.sampled_from(list(places(altered))))
        parent[key] = data.draw(st.sampled_from([None, [], {}, [None], [[]], 7, "", "é\x00", "="]))
        assert embedded.post(f"/fhir/{resource_type}", altered).status_code < 500
        assert embedded.post(ASSESS, bundle(altered)).status_code < 500
        call = hook_call(who, ecgs=bundle(), reports=bundle(altered))
        assert embedded.post("/cds-services/ecg-review", call).status_code < 500

    check()
