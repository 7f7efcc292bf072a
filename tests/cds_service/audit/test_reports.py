"""The report, reviews and their cases, replays from the waveform, and purges."""

import csv
import hashlib
import io
import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from cds_service.audit.period_report import ReviewedCase, accuracy
from cds_service.audit.training_cases import write_wfdb
from cds_service.cli.examples import alarm, bundle, condition, hook_call, observation, patient
from cds_service.domain.errors import UnavailableError
from cds_service.store import activations, blobs, ecgs, retention, verification
from inference.alarms.triage import missed_deadline, uncertain
from inference.models import shipped
from inference.signal.files import open_recording
from inference.signal.recording import ARTERIAL, Recording
from inference.signal.simulate import simulate
from inference.training.datasets.site import read_site
from inference.training.tasks import TrainingJob
from inference.training.tasks.alarms.site import SITE_COLUMNS, outcomes
from knowledge.network import open_network
from tests.support import bedside
from tests.support.deployment import eventually
from tests.support.hooks import HYPERTENSION, give, overridden
from tests.support.messages import (
    APRIL,
    MARCH,
    TRIAGE,
    ecg,
    edf_bytes,
    finding,
    issue,
    pair,
    probability,
)
from tests.support.stored import audit_command, new_site, open_database


@pytest.fixture(scope="module", params=["embedded", "redis"])
def site(request, running):
    site = new_site(running(request.param))

    def sound(history, who, name="asystole", when=MARCH):
        return site.post(TRIAGE, alarm(history, who, when, name)).json()

    site.assess(ecg("af", "a"))
    chart = patient("a", "female", "1946"), condition("a", HYPERTENSION)
    site.af = site.assess(bundle(ecg("af", "a"), *chart))  # the same ECG, assessed anew
    site.flat, wrong = site.assess(ecg("flat", "b", APRIL)), site.assess(ecg("sinus", "c"))
    site.true, site.false = sound(bedside.asystole(), "d"), sound(bedside.lead_off(), "e")
    site.copy, site.vt = sound(bedside.lead_off(), "f"), sound(bedside.ventricular_run(), "d", "vt")
    assert list(map(finding, (site.true, site.false, site.copy))) == ["true", "false", "false"]
    give(site, overridden(site.cards(hook_call("a"))[0]))
    for assessment, truth in [
        (site.af, "af"),
        (wrong, "af"),
        (site.true, True),
        (site.false, "false"),
        (site.false, "true"),  # on second thoughts
        (site.copy, "false"),
        (site.vt, "true"),
    ]:
        assert site.post(f"/audit/reviews/{assessment['id']}", {"truth": truth}).ok
    site.post(f"/fhir/{wrong['basis'][0]['reference']}/$retract")
    return site


def test_the_report_counts_each_standing_ecg_once(site):
    report = site.get("/audit/report").json()
    assert report["rhythms"] == {"normal": 0, "af": 1, "other": 0, "unreadable": 1}
    assert (report["unreadable_rate"], report["withdrawn"], report["unfinished"]) == (0.5, 1, 0)
    asystole, _ = report["alarms"]
    verdicts = {"true": 1, "false": 2, "uncertain": 0, "could_be_suppressed": 0, "suppressed": 0}
    assert asystole == {"alarm": "asystole", **verdicts}
    (cards,) = report["cards"]
    assert (cards["shown"], cards["overridden"], cards["reasons"]) == (1, 1, {"reviewed": 1})
    assert [(day["ecgs"], day["alarms"], day["cards"]) for day in report["days"]] == [
        (1, 4, 0),
        (1, 0, 0),
        (0, 0, 1),
    ]
    april = json.loads(
        site.command("report", "--from", "2026-04", "--to", "2026-04", "--json").output
    )
    assert (april["ecgs"], april["alarms"], april["end"]) == (1, [], "2026-05-01T00:00:00Z")
    assert site.get(f"/audit/report?model-version={'0' * 12}").json()["ecgs"] == 0
    assert issue(site.get("/audit/report?from=2026&to=2025"), 400)


def test_the_last_review_of_each_standing_case_gives_the_sensitivity(site):
    measured = {each["subject"]: each for each in site.get("/audit/report").json()["accuracy"]}
    counts = {
        subject: (each["sensitivity"]["hits"], each["sensitivity"]["cases"])
        for subject, each in measured.items()
    }
    assert counts == {"af": (1, 1), "alarms": (2, 3), "asystole": (1, 2), "vt": (1, 1)}
    assert measured["asystole"]["negatives_reviewed"] == measured["asystole"]["negatives"] == 2
    assert "50.0%" in site.command("report").output
    assert "true, false" in site.post(f"/audit/reviews/{site.vt['id']}", {"truth": "af"}).text


def test_the_interval_is_exact_and_one_patients_alarms_count_as_one():
    def sensitivity(*cases):
        return accuracy([ReviewedCase("vt", found, "true", who) for found, who in cases], {})[
            0
        ].sensitivity

    kept = [("uncertain", f"patient {n}") for n in range(19)]
    rate = sensitivity(*kept, ("false", "another"))
    assert (rate.value, rate.low, rate.high) == pytest.approx((0.95, 0.7513, 0.9987), abs=1e-4)
    assert sensitivity(*[("true", "the same")] * 300).low == pytest.approx(0.025)


def test_the_reviewed_cases_are_a_folder_that_training_reads(site, tmp_path):
    done = site.command("cases", "alarms", tmp_path / "icu")
    assert "those of another case: 1" in done.output
    records = read_site(tmp_path / "icu", SITE_COLUMNS)
    assert records[0].patient == records[2].patient != records[1].patient
    judged = list(outcomes(TrainingJob(data=tmp_path, models=shipped()), records))
    assert [(each.alarm.is_true, each.kept) for each in judged] == [
        (True, True),
        (True, False),
        (True, True),
    ]
    site.command("cases", "rhythm", tmp_path / "ward")
    assert [each.fields["rhythm"] for each in read_site(tmp_path / "ward", ["rhythm"])] == ["af"]
    assert "not empty" in site.command("cases", "rhythm", tmp_path / "ward").output


def test_a_written_record_keeps_its_samples_rates_and_gaps(tmp_path):
    beats_s = bedside.every(78)
    lead = bedside.altered(bedside.lead(beats_s), 10, 11, np.nan)
    pulses = bedside.pulse_wave(beats_s, rate_hz=62.5), bedside.pulse_wave(beats_s, ARTERIAL, 120.0)
    silent = replace(lead, name="V2", samples=np.full_like(lead.samples, np.nan))
    written = lead, replace(lead, name="V1", calibrated=False), silent, *pulses, pulses[-1]
    write_wfdb(tmp_path / "bed", Recording.of(written))
    read = open_recording(tmp_path / "bed.hea", with_pulses=True).section(0, 60)
    for was, now in zip(written, (*read.channels, *read.pulses), strict=True):
        assert (now.name, now.calibrated) == (was.name, was.calibrated)
        assert now.sampling_rate_hz == was.sampling_rate_hz
        np.testing.assert_allclose(now.samples, was.samples, atol=1e-6)


def test_this_codes_assessments_replay_from_the_waveform(site):
    for assessment in site.af, site.flat, site.true, site.false, site.vt:
        done = audit_command(site.service, "replay", assessment["id"])
        assert (done.exit_code, done.output.count(": identical")) == (0, 2), done.output


def test_an_alarm_that_missed_its_deadline_is_not_replayed_from_the_waveform(deploy):
    service = deploy("redis", alarm_deadline_s=0.2)  # It has no worker.
    service.serve(processes=1)
    late = new_site(service).post(TRIAGE, alarm(bedside.lead_off(), "a", MARCH, "asystole")).json()
    done = audit_command(service, "replay", late["id"])
    assert (finding(late), done.exit_code) == ("uncertain", 0)
    assert "not replayed, because the alarm was answered at its deadline" in done.output


def test_a_reason_code_is_stored_only_if_there_is_one():
    assert msgspec.to_builtins(missed_deadline())["reason_code"] == "missed-deadline"
    assert "reason_code" not in msgspec.to_builtins(uncertain("A reason"))


def test_a_real_twelve_lead_result_replays_and_is_exported(embedded, data):
    site = new_site(embedded)
    record = open_recording(data / "ptbxl/records100/00000/00270_lr.hea").section(0, 10)
    made = site.assess(observation(record, "a", MARCH))
    done = audit_command(embedded, "replay", made["id"])
    assert (done.exit_code, done.output.count(": identical")) == (0, 2), done.output
    assert json.loads(site.get("/audit/export/assessments.ndjson").text) == made
    (row,) = csv.DictReader(io.StringIO(site.get("/audit/export/assessments.csv").text))
    assert row["twelve_lead"].endswith("_mi")


def test_a_replay_uses_the_network_of_its_day_and_knows_what_was_withheld(embedded, tmp_path):
    site = new_site(embedded)
    own = open_network("wanyana-2022")
    with open_database(embedded) as database:
        with database.writing() as db:
            digest = blobs.put(db, own.content)
            activations.activate(db, "uid:0", site.name, activations.Kind.NETWORK, digest, "")
        made = [site.assess(ecg("af", "a"))]
        with database.writing() as db:
            activations.roll_back(db, "uid:0", site.name, activations.Kind.NETWORK)
    assert probability(made[0]) != probability(site.assess(ecg("af", "a")))

    child = patient("b", "male", "2020")
    made.append(site.assess(bundle(ecg("af", "b"), child)))
    made.append(site.post(TRIAGE, alarm(bedside.lead_off(), "b", MARCH, "asystole")).json())
    assert list(map(finding, made)) == ["af", "unreadable", "uncertain"]
    for assessment in made:
        done = audit_command(embedded, "replay", assessment["id"])
        assert (done.exit_code, done.output.count(": identical")) == (0, 2), done.output

    site.post(f"/audit/reviews/{made[-1]['id']}", {"truth": "false"})
    assert "as to a child" in site.command("cases", "alarms", tmp_path / "icu").output


def test_a_replay_from_the_waveform_shows_an_edited_analysis(embedded):
    made = new_site(embedded).assess(ecg("sinus", "a"))
    edit = "UPDATE analyses SET finding = replace(finding, :was, :now) WHERE ecg_id = :ecg"
    ecg_id = made["basis"][0]["reference"].removeprefix("Observation/")
    audit_command(embedded, "checkpoint")
    embedded.sql(edit, was='"duration_s":30.0', now='"duration_s":31.0', ecg=ecg_id)
    done = audit_command(embedded, "replay", made["id"])
    embedded.sql(edit, was='"duration_s":31.0', now='"duration_s":30.0', ecg=ecg_id)
    assert (done.exit_code, "duration_s was 31.0, and is now 30.0" in done.output) == (1, True)


def test_a_purge_spares_the_bytes_that_another_patient_shares(service, who):
    site = new_site(service)
    file = edf_bytes(simulate("af", duration_s=10, seed=int(who[-8:], 16)))
    sha256 = hashlib.sha256(file).hexdigest()
    for name in "a", "b", "b-again":
        site.post(f"/fhir/Observation/$upload?patient={name}", data=file)
    inline = site.assess(ecg("flat", "a"))
    site.post("/fhir/Patient/$merge", pair("b-again", "b"))
    eventually(lambda: len(site.search("a")) == len(site.search("b")) == 2)
    (uploaded,) = (each for each in site.search("a") if each != inline)

    assert site.command("purge").exit_code == 2
    assert site.command("purge", "--patient", "a", input="n\n").exit_code == 1
    assert "purged: 0" in site.command("purge", "--older-than", 1, "--yes").output
    assert "purged: 2" in site.command("purge", "--patient", "b", "--yes").output
    assert audit_command(service, "replay", uploaded["id"]).output.count(": identical") == 2
    assert "purged: 1" in site.command("purge", "--taken-before", "2026-04", "--yes").output
    assert "component" not in site.get(f"/fhir/{inline['basis'][0]['reference']}").json()
    assert site.assess(ecg("flat", "a")) == inline

    with open_database(service) as database:
        with database.writing() as db:
            retention.delete_some_parts(
                db, [sha256], 0, parts=1
            )  # as if the ECG came during a purge
            assert blobs.get(db, sha256) == file
        assert "purged: 1" in site.command("purge", "--older-than", 0, "--yes").output
        with database.engine.connect() as db:
            assert blobs.get(db, sha256) == b""
            gone = ecgs.find(db, uploaded["basis"][0]["reference"].removeprefix("Observation/"))
            with pytest.raises(UnavailableError):  # as if the purge came during an upload
                ecgs.add(db, gone)
            assert list(verification.faults(db)) == []
    done = audit_command(service, "replay", uploaded["id"])
    assert (done.exit_code, "purged" in done.output) == (0, True)
