"""DiagnosticReports: their content, search and polling, and copies that come back from an EHR."""

import io
import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from fhirpy import SyncFHIRClient
from pypdf import PdfReader

from cds_service.cli.examples import bundle, hook_call
from cds_service.domain.errors import UnavailableError
from cds_service.fhir.diagnostic_report import order_number_of, write_diagnostic_report
from cds_service.store import report_search, reports
from cds_service.store.facets import search_terms
from cds_service.store.paging import Paging
from cds_service.store.report_search import ReportCriteria
from inference.statements import Statement
from tests.support.hooks import order, ordering, settled, stroke_call, stroke_cards, topics
from tests.support.messages import APRIL, ASSESS, MARCH, ecg, extensions, requests_bundle
from tests.support.stored import new_site, open_database, resources

REPORTS = "/fhir/DiagnosticReport"
AF = "164889003"


def ecg_id(assessment):
    return assessment["basis"][0]["reference"].partition("/")[2]


def report_on(site, assessment):
    return site.get(f"{REPORTS}/{ecg_id(assessment)}").json()


def review(site, assessment, **edits):
    answer = site.post(f"/audit/reviews/{assessment['id']}", edits)
    assert answer.ok, answer.text


def retract(site, assessment):
    assert site.post(f"/fhir/Observation/{ecg_id(assessment)}/$retract").ok


def codes(concepts):
    return [coding["code"] for concept in concepts for coding in concept["coding"]]


def test_a_report_follows_its_ecg_from_preliminary_to_retracted(service, who):
    assessment = service.assess(ecg("af", who))
    first = report_on(service, assessment)
    assert (first["status"], first["meta"]["versionId"]) == ("preliminary", "1")
    assert (first["subject"], first["effectiveDateTime"]) == (assessment["subject"], MARCH)
    assert AF in codes(first["conclusionCode"])
    assert first["conclusion"].endswith("automated and unconfirmed.")
    assert "resultsInterpreter" not in first
    (link,) = extensions(first, "risk-assessment")
    assert service.get(f"/fhir/{link['valueReference']['reference']}").json() == assessment
    *measured, waveform = (each["reference"] for each in first["result"])
    assert measured == [f"#{each['id']}" for each in first["contained"]]
    assert service.get(f"/fhir/{waveform}").ok

    review(service, assessment, confirm=True, reader="A. Reader", comment="Agreed")
    final = report_on(service, assessment)
    assert (final["status"], final["resultsInterpreter"]) == ("final", [{"display": "A. Reader"}])
    assert final["conclusion"].endswith("Comment: Agreed\nThis reading was confirmed by A. Reader.")

    review(service, assessment, confirm=True, truth="normal", measurements={"qrs_ms": 97})
    corrected = report_on(service, assessment)
    values = {codes([each["code"]])[0]: each["valueQuantity"] for each in corrected["contained"]}
    assert (corrected["status"], values["8633-0"]["value"]) == ("corrected", 97)
    assert AF not in codes(corrected["conclusionCode"])

    retract(service, assessment)
    gone = report_on(service, assessment)
    assert (gone["status"], gone["conclusion"][:10]) == ("entered-in-error", "Withdrawn:")
    assert not gone.keys() & {"contained", "conclusionCode"}
    metas = [each["meta"] for each in (first, final, corrected, gone)]
    assert [meta["versionId"] for meta in metas] == ["1", "2", "3", "4"]
    assert service.get(f"{REPORTS}/{gone['id']}").headers["ETag"] == 'W/"4"'
    assert len({meta["lastUpdated"] for meta in metas}) == 4


def test_a_report_and_its_pdf_need_the_scope_and_the_site_and_are_audited(embedded, who):
    report = report_on(embedded, embedded.assess(ecg("af", who)))
    url, pdf_url = f"{REPORTS}/{report['id']}", report["presentedForm"][0]["url"]
    pdf = embedded.get(pdf_url, headers={"Accept": "application/pdf"})
    assert pdf.headers["Content-Type"] == "application/pdf"
    assert "fibrillation" in PdfReader(io.BytesIO(pdf.content)).pages[0].extract_text()

    other, sender = new_site(embedded), embedded.add_key("--scope", "assess")
    for each in url, pdf_url:
        assert other.get(each).status_code == 404
        assert embedded.get(each, key=sender).status_code == 403
        assert embedded.get(each, key="wrong").status_code == 401
    for query in f"_id={report['id']}", f"patient={who}", "_lastUpdated=gt2020":
        assert resources(other, f"{REPORTS}?{query}") == []
    assert resources(other, f"/fhir/Observation?_id={report['id']}") == []
    assert len(resources(embedded, f"/fhir/AuditEvent?entity=DiagnosticReport/{report['id']}")) == 2
    embedded.get(f"{REPORTS}?_id={report['id']}")
    assert len(resources(embedded, f"/fhir/AuditEvent?patient={who}&subtype=search")) == 2


@pytest.fixture(scope="module", params=["embedded", "redis"])
def site(request, running):
    site = new_site(running(request.param))
    site.made = {
        "af": site.assess(ecg("af", "a")),
        "refuted": site.assess(ecg("af", "b", "2026-02")),
        "sinus": site.assess(ecg("sinus", "a", APRIL)),
        "wrong": site.assess(ecg("af", "c", "2025")),
    }
    retract(site, site.made["wrong"])
    review(site, site.made["refuted"], truth="normal", confirm=True)
    return site


def test_each_parameter_finds_its_reports(site):
    names = {ecg_id(each): name for name, each in site.made.items()}
    af, sinus = (report_on(site, site.made[name]) for name in ("af", "sinus"))
    updated, identifier = (
        sinus["meta"]["lastUpdated"],
        "{system}|{value}".format(**af["identifier"][0]),
    )
    expected = {
        "": "sinus af refuted wrong",
        "_count=1&_sort=date": "wrong refuted af sinus",
        "_count=1&_sort=-_lastUpdated": "refuted wrong sinus af",
        "patient=a": "sinus af",
        "status=final,entered-in-error": "refuted wrong",
        "status=preliminary&patient=b": "",
        "status=partial": "",
        "date=ge2026-02&date=lt2026-04": "af refuted",
        f"_id={af['id']},other": "af",
        f"identifier={identifier}": "af",
        f"conclusion=http://snomed.info/sct|{AF}": "af",
        "conclusion=af,426783006&date=2026": "sinus af refuted",
        f"conclusion=af&conclusion={AF}": "af",
        "conclusion=af&conclusion=sinus-rhythm": "",
        "category=LP29708-2&code=http://loinc.org|11524-6,34534-8&patient=b": "refuted",
        "code=34534-8": "",
        f"_lastUpdated={updated}": "sinus",
        f"_lastUpdated=gt{updated}&_count=1": "wrong refuted",
        f"issued=lt{updated}&patient=a": "af",
    }
    for query, matches in expected.items():
        found = resources(site, f"{REPORTS}?{query}")
        assert " ".join(names[each["id"]] for each in found) == matches, query
        assert site.get(f"{REPORTS}?{query}&_summary=count").json()["total"] == len(found), query
    for query in "status=signed", "conclusion=1", "_sort=status", "_lastUpdated=x", "_cursor=x":
        assert site.get(f"{REPORTS}?{query}").status_code == 400, query


@pytest.mark.parametrize("mode", ["embedded", "redis"])
def test_a_variant_is_found_by_the_snomed_code_that_it_is_written_with(deploy, mode):
    site = deploy(mode).start()  # Its own, since terms that are added by hand go uncounted.
    assessment = site.assess(ecg("sinus", "a"))
    terms = search_terms([Statement("lafb", "", variant="bifascicular")])
    add = "INSERT INTO assessment_terms (parameter, code, assessment_number)"
    add += " SELECT :parameter, :code, number FROM assessments"
    for term in terms:
        site.sql(f"{add} WHERE id = :id", id=assessment["id"], **term)
    found = [resources(site, f"{REPORTS}?conclusion={code}") for code in ("74021003", "445118002")]
    assert [len(each) for each in found] == [1, 0]


def test_a_statement_in_doubt_is_neither_written_nor_found_as_a_diagnosis(service, monkeypatch):
    site, infarct = new_site(service), "57054005"
    possible, certain = (site.assess(ecg("sinus", name)) for name in "ab")
    review(site, possible, confirm=True, add=["possible-acute-infarct"])
    review(site, certain, confirm=True, add=["acute-infarct"])
    written = [codes(report_on(site, each)["conclusionCode"][:1]) for each in (possible, certain)]
    assert written == [["possible-acute-infarct"], [infarct, "possible-acute-infarct"]]

    def found(*conclusions):
        criteria = ReportCriteria(conclusions=conclusions)
        page = report_search.search(database, site.name, criteria, Paging())
        return {report.patient.value for report in page.items}

    with open_database(service) as database:
        for most in report_search.MAX_RARE, 0:  # Common conclusions are searched in another way.
            monkeypatch.setattr(report_search, "MAX_RARE", most)
            assert found([infarct]) == found([infarct, "af"], ["426783006"]) == {"b"}
            assert found(["possible-acute-infarct"]) == found([infarct, "426783006"]) == {"a", "b"}
            assert found([infarct], ["af"]) == set()


def test_a_readers_text_puts_no_control_character_in_a_report(embedded, who):
    assessment = embedded.assess(ecg("af", who))
    review(embedded, assessment, confirm=True, reader="A\x1b\u202eB", comment="C\x07D\nE")
    conclusion = report_on(embedded, assessment)["conclusion"]
    assert conclusion.endswith("Comment: C D\nE\nThis reading was confirmed by A B.")


# Polling


class Poller:
    """A copy of a site's reports, kept with fhirpy as the reference describes."""

    def __init__(self, site):
        client = SyncFHIRClient(f"{site.service.url}/fhir", authorization=f"Bearer {site.key}")
        self.reports, self.since, self.copy = client.resources("DiagnosticReport"), "2020", {}

    def poll(self, sort="_lastUpdated", after_first=lambda: None):
        changed = self.reports.search(_lastUpdated__gt=self.since).sort(sort).limit(2)
        count = 0
        for count, report in enumerate(changed, 1):
            self.copy[report.id] = report.status
            self.since = max(self.since, report.meta.lastUpdated)
            if count == 1:
                after_first()
        return count


@pytest.mark.parametrize("sort", ["_lastUpdated", "-date"])
def test_fhirpy_pages_counts_and_polls_while_reports_change(service, sort):
    site = new_site(service)
    made = [site.assess(ecg("flat", "a", f"2026-03-0{day}")) for day in range(1, 6)]
    poller = Poller(site)
    assert len(poller.reports.limit(2).fetch_all()) == poller.reports.count() == 5

    def change_both_ends():
        """One of them has been read, and the other is on a later page."""
        retract(site, made[4])
        review(site, made[0], confirm=True)

    assert poller.poll(sort, change_both_ends) == 4
    assert poller.poll(sort) == 2
    assert poller.poll(sort) == 0
    statuses = ["final", *["preliminary"] * 3, "entered-in-error"]
    assert poller.copy == dict(zip(map(ecg_id, made), statuses, strict=True))
    assert poller.reports.search(status="preliminary").count() == 3


def test_a_change_that_commits_after_a_later_one_is_not_lost(running, monkeypatch):
    site = new_site(running("redis"))
    slow, quick = (site.assess(ecg("flat", name)) for name in "ab")
    poller = Poller(site)
    assert poller.poll() == 2
    with open_database(site.service) as database, ThreadPoolExecutor(1) as thread:
        with database.writing() as db:
            reports.note_withdrawal(db, ecg_id(slow))
            retract(site, quick)
            polling = thread.submit(poller.poll)
            assert not wait([polling], 0.3).done

            monkeypatch.setattr(report_search, "MAX_WAIT_FOR_WRITERS_S", 0)
            with pytest.raises(UnavailableError, match="Search again"):
                report_search.search(
                    database, site.name, ReportCriteria(), Paging(sort="_lastUpdated")
                )
            assert len(resources(site, REPORTS)) == 2
        assert polling.result() == 2


def test_a_change_between_finding_and_loading_waits_for_the_next_poll(embedded, monkeypatch):
    site = new_site(embedded)
    first, second = (site.assess(ecg("flat", name)) for name in "ab")
    load = reports.find_all
    monkeypatch.setattr(reports, "find_all", lambda *given: retract(site, first) or load(*given))
    with open_database(embedded) as database:
        page = report_search.search(
            database, site.name, ReportCriteria(), Paging(sort="_lastUpdated")
        )
    assert [report.id for report in page.items] == [ecg_id(second)]


# A copy that comes back from the EHR


def copy_in_ehr(service, assessment):
    with open_database(service) as database, database.reading() as db:
        report = reports.find(db, ecg_id(assessment))
    written = write_diagnostic_report(report, service.url, for_ehr=True, pdf=b"%PDF-1.4 x")
    return json.loads(written) | {"id": "ehr-1"}


def test_a_signed_copy_is_no_ecg_and_does_not_outlive_a_retraction(embedded, who):
    assessment = embedded.assess(ecg("af", who))
    review(embedded, assessment, confirm=True)
    copy = copy_in_ehr(embedded, assessment)
    # An interface for HL7 v2 keeps the identifier's value, under a system of its own.
    renamed = copy | {"identifier": [copy["identifier"][0] | {"system": "urn:oid:1.2.3"}]}
    ordered = copy | {"identifier": [{"value": order_number_of(ecg_id(assessment))}]}
    document = {
        "resourceType": "DocumentReference",
        "masterIdentifier": copy["identifier"][0],
        "type": copy["code"],
        "subject": copy["subject"],
        "content": [{"attachment": copy["presentedForm"][0]}],
    }
    call = hook_call(who, reports=bundle(copy, renamed, ordered), documents=bundle(document))
    assert topics(settled(embedded, call)) == topics(settled(embedded, hook_call(who)))

    retract(embedded, assessment)
    for each in copy, ordered, document, copy | {"status": "entered-in-error"}:
        answer = embedded.post(f"/fhir/{each['resourceType']}", each)
        assert (answer.status_code, "own report" in answer.text) == (200, True)
    for kind in "transaction", "batch":
        (entry,) = embedded.post("/fhir", requests_bundle(kind, copy)).json()["entry"]
        assert (entry["response"]["status"], "own report" in str(entry)) == ("200 OK", True)
    assert "own report" in embedded.post(ASSESS, copy).text
    embedded.assess(bundle(ecg("sinus", who, APRIL), copy))
    embedded.assess(ecg("sinus", who, "2026-04-02") | {"contained": [renamed]})
    assert len(embedded.search(who, "Observation")) == 3
    assert stroke_cards(embedded, stroke_call(who, codes=["38341003"], reports=bundle(copy))) == []

    # At another site the same report is someone else's, and it counts.
    elsewhere = new_site(embedded)
    assert stroke_cards(elsewhere, stroke_call(who, codes=["38341003"], reports=bundle(copy)))


def test_the_qt_of_a_retracted_report_raises_no_drug_alert(embedded, who):
    assessment = embedded.assess(ecg("sinus", who, None))
    review(embedded, assessment, confirm=True, measurements={"qt_ms": 600})
    copy = copy_in_ehr(embedded, assessment)
    retract(embedded, assessment)
    today = {"effectiveDateTime": copy["issued"]}
    extracted = [each | today for each in copy.pop("contained")]
    unnamed = [each | {"identifier": None} for each in extracted]
    copy["result"] = [{"reference": f"Observation/{each['id']}"} for each in unnamed]

    def warns_of_qt(**prefetch):
        call = ordering(hook_call(who, **prefetch), order(who, "sotalol", "draft"))
        cards = embedded.post("/cds-services/medication-safety", call).json()["cards"]
        return "drugLongQt" in dict(topics(cards))

    assert warns_of_qt(ecgs=bundle(*unnamed))
    assert not warns_of_qt(ecgs=bundle(*extracted))
    assert not warns_of_qt(ecgs=bundle(*unnamed), reports=bundle(copy))
