"""ECGs that are amended, entered in error or misfiled, and patients who are merged."""

import pytest

from cds_service.cli.examples import bundle, hook_call, patient
from cds_service.domain.patients import Patient
from tests.support.messages import APRIL, ASSESS, MARCH, ecg, finding, issue, numbered, pair

POST, MERGE, UNMERGE = "/fhir/Observation", "/fhir/Patient/$merge", "/fhir/Patient/$unmerge"
EKG, ERROR, AMENDED = {"id": "ekg"}, {"status": "entered-in-error"}, {"status": "amended"}
NO_SAMPLES = {"component": None}
GONE, STANDS = "entered-in-error", "final"


def status(service, assessment):
    return service.get(f"/fhir/RiskAssessment/{assessment['id']}").json()["status"]


def source(assessment):
    return f"/fhir/{assessment['basis'][0]['reference']}"


def warnings(service, who):
    return [card for card in service.cards(hook_call(who)) if card["indicator"] != "info"]


def actions(service, who):
    rows = service.sql(
        "SELECT action FROM audit_events WHERE patient_id = :id AND agent = 'key:tests'"
        " AND action IN ('withdraw', 'reinstate', 'merge', 'unmerge') ORDER BY number",
        id=Patient("default", who).id,
    )
    return [action for (action,) in rows]


def test_an_error_withdraws_the_assessment_and_the_card_and_edits_nothing(service, who):
    assessment = service.assess(ecg("af", who) | EKG)
    assert warnings(service, who)

    for _ in range(2):
        answer = service.post(POST, ecg("af", who) | EKG | ERROR)
        assert (answer.status_code, answer.json()["status"]) == (200, GONE)

    (found,) = service.search(who)
    assert found["status"] == status(service, assessment) == GONE
    assert found["note"][0]["text"] == "Withdrawn: the ECG was entered in error."
    assert service.get(source(assessment)).json()["status"] == GONE
    assert not warnings(service, who)
    assert service.assess(ecg("af", who) | EKG) == found, "a late resend brings nothing back"
    assert actions(service, who) == ["withdraw"]
    ((kept,),) = service.sql("SELECT resource FROM assessments WHERE id = :id", id=found["id"])
    assert b'"status":"final"' in bytes(kept)


def test_an_amendment_replaces_its_original_and_can_be_amended_back(service, who):
    original = service.assess(ecg("af", who) | EKG)
    amended = service.assess(ecg("sinus", who) | EKG | AMENDED)
    assert (status(service, original), status(service, amended)) == (GONE, STANDS)
    assert not warnings(service, who)

    assert service.assess(ecg("af", who) | EKG | AMENDED) == original
    service.assess(ecg("sinus", who) | EKG | AMENDED)  # a late resend
    assert (status(service, original), status(service, amended)) == (STANDS, GONE)


@pytest.mark.parametrize(
    ("kind", "time", "fields", "outcome"),
    [
        ("flat", MARCH, ERROR, GONE),
        ("flat", MARCH, {"status": "cancelled"}, GONE),
        ("flat", MARCH, {"status": "Entered in Error "}, GONE),
        ("flat", MARCH, ERROR | EKG | NO_SAMPLES, GONE),
        ("flat", None, ERROR | numbered("1") | NO_SAMPLES, GONE),
        ("flat", APRIL, AMENDED | EKG, GONE),
        ("sinus", MARCH, {"status": "corrected"} | numbered("1"), GONE),
        ("flat", MARCH, AMENDED | EKG, STANDS),
        ("sinus", MARCH, EKG, STANDS),
        ("sinus", MARCH, AMENDED | {"id": "other"}, STANDS),
        ("sinus", APRIL, AMENDED | EKG | numbered("1"), STANDS),
        ("sinus", MARCH, ERROR | EKG, STANDS),
        ("flat", APRIL, ERROR | EKG, STANDS),
        ("flat", None, ERROR | EKG | NO_SAMPLES, STANDS),
        ("flat", MARCH, ERROR | EKG | {"subject": {"reference": "Patient/other"}}, STANDS),
    ],
)
def test_which_messages_withdraw_an_ecg(embedded, who, kind, time, fields, outcome):
    assessment = embedded.assess(ecg("flat", who) | EKG | numbered("1"))
    answer = embedded.post(POST, ecg(kind, who, time) | fields)

    assert status(embedded, assessment) == outcome
    unmatched = outcome == STANDS and fields.get("status") == GONE
    assert answer.status_code == 422 if unmatched else answer.ok


def test_a_correction_that_could_mean_two_ecgs_withdraws_neither(embedded, who):
    both = [embedded.assess(ecg(kind, who) | EKG) for kind in ("flat", "af")]
    refusal = embedded.post(ASSESS, ecg("af", who) | EKG | ERROR | NO_SAMPLES)
    embedded.assess(ecg("sinus", who) | EKG | AMENDED)

    assert "not exactly one" in issue(refusal, 422)["diagnostics"]
    assert [status(embedded, each) for each in both] == [STANDS, STANDS]
    assert embedded.post(ASSESS, ecg("af", who) | ERROR).status_code == 200
    assert [status(embedded, each) for each in both] == [STANDS, GONE]


def test_a_trace_entered_again_under_a_new_id_stands_though_the_error_is_repeated(embedded, who):
    assessment = embedded.assess(ecg("flat", who) | EKG)
    for fields in EKG | ERROR, {"id": "again"}, EKG | ERROR:
        assert embedded.post(POST, ecg("flat", who) | fields).ok
    assert status(embedded, assessment) == STANDS


def test_put_replaces_the_ecg_that_it_names_but_not_its_patient(embedded, who):
    assessment = embedded.assess(ecg("flat", who))
    assert issue(embedded.request("PUT", source(assessment), json=ecg("flat", "other")), 422)
    assert status(embedded, assessment) == STANDS

    answer = embedded.request("PUT", source(assessment), json=ecg("sinus", who, APRIL))
    assert (answer.status_code, status(embedded, assessment)) == (200, GONE)
    assert embedded.get(answer.headers["Location"]).json()["effectiveDateTime"] == APRIL


def test_a_retracted_ecg_stays_away_until_it_is_reinstated(service, who):
    assessment = service.assess(ecg("af", who))
    assert service.post(f"{source(assessment)}/$retract").status_code == 200

    assert service.assess(ecg("af", who) | EKG | AMENDED)["status"] == GONE
    assert not warnings(service, who)
    assert service.assess(ecg("af", f"{who}-right"))["status"] == STANDS
    assert service.post(f"{source(assessment)}/$reinstate").status_code == 200
    assert service.search(who) == [assessment]
    assert warnings(service, who)
    assert actions(service, who) == ["withdraw", "reinstate"]


def test_another_site_corrects_nothing_here(embedded, who):
    assessment, key = embedded.assess(ecg("flat", who)), embedded.add_key("--site", "elsewhere")
    ours = {"id": source(assessment).rpartition("/")[2]}

    assert issue(embedded.post(f"{source(assessment)}/$retract", key=key), 404)
    assert issue(embedded.post(POST, ecg("flat", who) | ERROR | ours, key=key), 422)
    assert embedded.post(MERGE, pair(who, f"{who}-2"), key=key).ok
    assert (embedded.search(who), embedded.search(f"{who}-2")) == ([assessment], [])


def test_merged_patients_share_their_ecgs_until_they_are_unmerged(service, who):
    unknown, twice = f"{who}-unknown", f"{who}-twice"
    own = service.assess(ecg("af", unknown))
    for merge in pair(unknown, twice), pair(twice, who), pair(twice, who):
        assert service.post(MERGE, merge).status_code == 200
    assert service.search(who) == [own]
    assert warnings(service, who)
    borrowed = service.search(who)[0]

    assert service.post(UNMERGE, pair(twice, who)).status_code == 200
    assert not warnings(service, who)
    assert [(each["id"], each["status"]) for each in service.search(who)] == [
        (borrowed["id"], GONE)
    ]
    assert service.search(twice) == [own]
    assert actions(service, who) == ["merge", "unmerge"]


def test_a_merged_record_takes_the_survivors_age_and_keeps_its_record_number(embedded, who):
    number = {"system": "urn:mrn", "value": who}
    by_number = embedded.assess(ecg("flat", who) | {"subject": {"identifier": number}})
    for name, born in (f"{who}-old", "1900"), (who, "2020"):
        person = patient(name, "male", born) | {"identifier": [number]}
        embedded.assess(bundle(ecg("flat", name, APRIL), person))
    assert by_number not in embedded.search(who)

    embedded.post(MERGE, pair(f"{who}-old", who))
    assert by_number in embedded.search(who)
    assert finding(embedded.assess(ecg("af", f"{who}-old"))) == "unreadable"


def test_a_merge_that_makes_no_sense_is_refused(embedded, who):
    a, b, c = (f"{who}-{name}" for name in "abc")
    embedded.post(MERGE, pair(a, b))
    preview = pair(c, b)
    preview["parameter"].append({"name": "preview", "valueBoolean": True})
    for route, body, code, cause in [
        (MERGE, pair(a, a), 422, "same patient"),
        (MERGE, pair(b, a), 422, "Swap"),
        (MERGE, pair(a, c), 422, "Unmerge those first"),
        (UNMERGE, pair(c, b), 422, "not merged"),
        (MERGE, preview, 400, "once each"),
    ]:
        assert cause in issue(embedded.post(route, body), code)["diagnostics"]
