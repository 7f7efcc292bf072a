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
ASSESSED = "JOIN assessments ON {} JOIN patients ON patients.id = assessments.patient_id"
INDEXES = (
    "SELECT parameter, code, occurred_at FROM assessment_terms "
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


def test_an_ecg_whose_analysis_fails_before_it_is_stored_is_still_kept(deploy, who):
    service = deploy("embedded")
    service.serve(processes=1, command=(sys.executable, "-c", FAILING))
    response = service.post(ASSESS, ecg("af", who))

    assert "its analysis failed" in issue(response, 500)["diagnostics"]
    assert service.sql("SELECT state FROM jobs") == [("failed",)]
    assert "ZeroDivisionError" in service.log.read_text()
