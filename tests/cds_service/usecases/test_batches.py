"""Results that are stored in a batch, or in the commit that receives their ECG."""

import sys

import pytest

from tests.support.deployment import eventually
from tests.support.messages import APRIL, ASSESS, MARCH, ecg, issue, requests_bundle
from tests.support.stored import audit_command

# The real command, with an analysis that always fails.
FAILING = """
from cds_service.usecases import work
work.analyze_for_chart = lambda *_: 1 / 0
from cds_service.cli import main
main()
"""
# The real command, in which one patient's result fails after its rows have joined the batch.
UNSTORABLE = """
from cds_service.usecases import work
store = work._store
def store_or_fail(db, job, *others):
    store(db, job, *others)
    assert job.stored.patient.value != "faulty"
work._store = store_or_fail
from cds_service.cli import main
main()
"""
ASSESSED = "JOIN assessments ON {} JOIN patients ON patients.id = assessments.patient_id"
INDEXES = (
    "SELECT parameter, code, assessment_terms.occurred_at FROM assessment_terms "
    + ASSESSED.format("assessments.number = assessment_number"),
    "SELECT code, status, version, reports.taken_at FROM unread_statements JOIN reports"
    " ON reports.number = unread_statements.number "
    + ASSESSED.format("assessments.id = assessment_id"),
    "SELECT urgent_findings.finding, taken_at FROM urgent_findings "
    + ASSESSED.format("assessments.analysis_id = urgent_findings.analysis_id"),
)


@pytest.mark.parametrize("mode", ["embedded", "redis"])
def test_a_batch_stores_what_its_ecgs_would_one_at_a_time(deploy, mode):
    service = deploy(mode).start()
    kinds = {"af": MARCH, "slow": APRIL, "sinus": "2026-05-01T09:30:00Z"}
    for kind, taken in kinds.items():
        service.assess(ecg(kind, "alone", taken))
    together = (ecg(kind, "together", taken) for kind, taken in kinds.items())
    assert service.post("/fhir", requests_bundle("transaction", *together)).ok
    eventually(lambda: service.count("reports") == 2 * len(kinds))

    for query in INDEXES:
        alone, batched = (
            sorted(service.sql(f"{query} WHERE value = :who", who=who))
            for who in ("alone", "together")
        )
        assert alone
        assert batched == alone
    assert audit_command(service, "verify").exit_code == 0


def test_a_result_that_cannot_be_stored_costs_the_rest_of_its_batch_one_attempt(deploy):
    service = deploy("embedded")
    service.serve(processes=1, command=(sys.executable, "-c", UNSTORABLE))
    patients = "before", "faulty", "after"
    together = (ecg("af", who) for who in patients)
    assert service.post("/fhir", requests_bundle("transaction", *together)).ok
    eventually(lambda: service.count("reports") == 2)

    assert [len(service.search(who)) for who in patients] == [1, 0, 1]
    assert service.sql("SELECT attempts FROM jobs WHERE state = 'done'") == [(2,), (2,)]
    assert service.count("analyses") == 2
    assert audit_command(service, "verify").exit_code == 0


def test_an_ecg_whose_analysis_fails_before_it_is_stored_is_still_kept(deploy, who):
    service = deploy("embedded")
    service.serve(processes=1, command=(sys.executable, "-c", FAILING))
    response = service.post(ASSESS, ecg("af", who))

    assert "its analysis failed" in issue(response, 500)["diagnostics"]
    assert service.sql("SELECT state FROM jobs") == [("failed",)]
    assert "ZeroDivisionError" in service.log.read_text()
