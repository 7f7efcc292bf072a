"""FHIR in: waveforms, subjects, times and charts."""

import json
from contextlib import suppress
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds_service.cli.examples import bundle, condition, patient
from cds_service.domain.errors import RequestError
from cds_service.domain.patients import Patient
from cds_service.fhir import wire
from cds_service.fhir.lead_codes import LOINC, MDC, MDC_OID
from cds_service.fhir.observations import read_message
from knowledge.codes import SNOMED
from tests.support.messages import places

ICD = "http://hl7.org/fhir/sid/icd-10-cm"


def coded(system, code):
    return {"coding": [{"system": system, "code": code}]}


def sampled(data="1 2 3 4", unit="mV", **fields):
    return {
        "origin": {"value": 0, "unit": unit},
        "period": 4,
        "dimensions": 1,
        "data": data,
    } | fields


def observation(waveform=None, **fields):
    return {
        "resourceType": "Observation",
        "code": coded(MDC, "131328"),
        "subject": {"reference": "Patient/1"},
        "effectiveDateTime": "2026-03-01T09:30:00Z",
        "valueSampledData": waveform or sampled(),
    } | fields


def in_components(*traces):
    parts = [{"code": code, "valueSampledData": waveform} for code, waveform in traces]
    return observation(valueSampledData=None, component=parts)


def read(message):
    return read_message("default", wire.parse(json.dumps(message).encode()))


def channels(message):
    return read(message)[0].recording.channels


@given(
    counts=st.lists(st.integers(-32768, 32767) | st.just("E"), min_size=1, max_size=40),
    dimensions=st.integers(1, 12),
    origin=st.floats(-3000, 3000),
    factor=st.floats(-10, 10),
    unit=st.sampled_from([("V", 1e3), ("mV", 1), ("uV", 1e-3), ("µV", 1e-3), ("mcV", 1e-3)]),
    gap=st.sampled_from([" ", "  ", "\r\n", "\t", "\xa0"]),
)
def test_a_value_is_origin_plus_factor_times_sample(counts, dimensions, origin, factor, unit, gap):
    rows = [[n if n == "E" else n + row for n in counts] for row in range(dimensions)]
    data = gap.join(str(n) for moment in zip(*rows, strict=True) for n in moment)
    scale = {"origin": {"value": origin, "code": unit[0]}, "factor": factor}
    found = channels(observation(sampled(data, dimensions=dimensions, **scale)))

    expected = [[np.nan if n == "E" else (origin + factor * n) * unit[1] for n in r] for r in rows]
    np.testing.assert_allclose([each.samples for each in found], expected, rtol=1e-6, atol=1e-30)
    assert {(each.sampling_rate_hz, each.calibrated) for each in found} == {(250, True)}


@given(st.lists(st.text('-+.019eE,[]"', min_size=1, max_size=4), min_size=1, max_size=3))
def test_the_spacing_of_samples_changes_neither_them_nor_their_faults(words):
    def outcome(gap):
        try:
            return channels(observation(sampled(gap.join(["7", *words]))))[0].samples.tobytes()
        except RequestError as error:
            return str(error)

    assert outcome(" ") == outcome("  ")


@pytest.mark.parametrize("word", ["+1", "01", "-01", "00"])
@pytest.mark.parametrize("others", ["100 0", "100 0.5"])
def test_a_malformed_whole_sample_is_refused_whatever_the_others_are(word, others):
    for data, place in (f"{word} {others}", 1), (f"{others} {word}", 3):
        with pytest.raises(RequestError, match=f"sample {place} is not"):
            read(observation(sampled(data)))


def test_a_long_waveform_loses_no_sample_and_a_fault_in_it_is_located():
    data = " ".join(map(str, range(300_000)))
    np.testing.assert_array_equal(channels(observation(sampled(data)))[0].samples, range(300_000))
    with pytest.raises(RequestError, match="sample 300001 is not"):
        read(observation(sampled(f"{data} x")))


@pytest.mark.parametrize("data", ["-12 0 7", " -12  0\t7\n", "-12 0\n7", "-12.0 0 7e0"])
def test_whole_samples_are_the_same_however_they_are_written(data):
    np.testing.assert_array_equal(channels(observation(sampled(data)))[0].samples, [-12, 0, 7])


def test_a_clipped_peak_stays_a_peak_and_saturation_is_a_gap():
    (lead,) = channels(observation(sampled("1 5E0 U 2 L -3e-0" + " U" * 30)))
    np.testing.assert_array_equal(lead.samples, [1, 5, 5, 2, -3, -3] + [np.nan] * 30)


def test_without_a_unit_the_lead_is_uncalibrated():
    assert not channels(observation(sampled(origin={"value": 2048})))[0].calibrated


@pytest.mark.parametrize(
    "code",
    [
        coded(MDC, "131390"),
        coded(MDC_OID, 131134),
        coded(MDC, "2:62"),
        coded(SNOMED, "257474006"),
        coded(LOINC, "LP7385-0"),
        coded("urn:local", "AVR"),
        {"coding": [{"display": "MDC_ECG_ELEC_POTL_AVR"}]},
        {"text": "Lead aVR"},
    ],
)
def test_a_lead_is_known_in_every_system(code):
    assert [lead.name for lead in channels(in_components((code, sampled())))] == ["aVR"]


def test_other_waveforms_beside_the_leads_are_passed_over():
    message = in_components(
        (coded(MDC, "150452"), sampled()),
        ({"text": "Pleth"}, sampled(unit=None)),
        ({"text": "PAP"}, sampled(unit=None)),
        ({"text": "Channel 3"}, sampled(unit="mmHg")),
        ({"text": "II"}, sampled()),
    )
    assert [lead.name for lead in channels(message)] == ["II"]


def test_a_split_lead_with_its_period_in_seconds_is_read_whole_and_noted():
    parts = [({"text": "I"}, sampled(data, period=1 / 512)) for data in ("1 2", "3 4")]
    submission, _ = read(in_components(*parts))
    (lead,) = submission.recording.channels
    assert (lead.samples.tolist(), lead.sampling_rate_hz) == ([1, 2, 3, 4], 512)
    assert len(submission.notes) == 2


@pytest.mark.parametrize(
    ("message", "element", "cause"),
    [
        (observation(sampled("1 2,5")), "valueSampledData.data", "sample 2 is not"),
        (observation(sampled(" ")), "valueSampledData.data", "no samples"),
        (observation(sampled(dimensions=3)), "valueSampledData.data", "do not divide"),
        (observation(sampled(dimensions=0)), "valueSampledData.dimensions", "between 1"),
        (observation(sampled(origin=None)), "valueSampledData.origin", "required"),
        (observation(sampled(period=None)), "valueSampledData.period", "missing"),
        (observation(sampled(period=0)), "valueSampledData.period", "above zero"),
        (observation(sampled(period=30000)), "valueSampledData.period", "whole duration"),
        (
            observation(
                sampled("0 " * 5000, period=10),
                effectivePeriod={"start": "2026-03-01T09:30:00Z", "end": "2026-03-01T09:30:10Z"},
            ),
            "valueSampledData.period",
            "whole duration in seconds",
        ),
        (
            in_components(*[({"text": f"ECG {n}"}, sampled()) for n in range(33)]),
            "component",
            "more than 32",
        ),
        (observation(sampled(period="fast")), "valueSampledData.period", "Expected `float"),
        (observation(sampled(factor=1e300)), "valueSampledData", "too large"),
        (observation(valueSampledData=None), "valueSampledData", "no waveform"),
        (observation(code=coded(MDC, "150452")), "code", "not coded as an ECG"),
        (observation(subject=None), "subject", "must name the patient"),
        (observation(subject={"reference": "Device/1"}), "subject", "must name the patient"),
        (observation(subject={"identifier": {"value": "1"}}), "subject", "with its system"),
        (observation(status="entered-in-error"), "status", "withdrawn"),
        (observation(effectiveDateTime="01/03/2026"), "effectiveDateTime", "not a dateTime"),
        (observation(effectiveDateTime="2026-03-01T09:30:00"), "effectiveDateTime", "time zone"),
        (
            in_components(*[(coded(MDC, "131328"), sampled())] * 2),
            "component[1].valueSampledData",
            "same code",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_element(message, element, cause):
    with pytest.raises(RequestError, match=cause) as refusal:
        read(message)
    assert refusal.value.element == f"Observation.{element}"


@pytest.mark.parametrize(
    "reference", ["Patient/1", "https://ehr.example/fhir/Patient/1/_history/7", "urn:uuid:abc"]
)
def test_every_form_of_reference_finds_the_patient(reference):
    subject = {"subject": {"reference": reference}}
    message = bundle(
        patient("1", "male", "1950"), observation(**subject), condition("1", "I10", ICD) | subject
    )
    message["entry"][0]["fullUrl"] = "urn:uuid:abc"
    submission, chart = read(message)

    assert submission.patient == Patient("default", "1")
    evidence = chart.context.evidence_on(date(2026, 3, 1))
    assert (evidence.age_years, evidence.sex, evidence.conditions) == (
        76,
        "male",
        ("hypertension",),
    )


def test_the_id_of_a_contained_patient_names_nobody():
    person = patient("p", "male", "1950")
    message = observation(subject={"reference": "#p"}, contained=[person])
    with pytest.raises(RequestError, match="must name the patient"):
        read(message)
    person["identifier"] = [{"system": "urn:mrn", "value": "7"}]
    assert read(message)[0].patient == Patient("default", "7", "urn:mrn")


def test_a_patient_without_an_id_is_known_by_the_one_current_record_number():
    def numbered(*identifiers):
        person = patient("p", "male", "1950") | {"identifier": list(identifiers)}
        return read(observation(subject={"reference": "#p"}, contained=[person]))[0].patient

    ssn, mrn = {"system": "urn:ssn", "value": "999"}, {"system": "urn:mrn", "value": "7"}
    ours = Patient("default", "7", "urn:mrn")
    assert numbered(ssn, mrn | {"type": coded("urn:v2-0203", "MR")}) == ours
    assert numbered(ssn | {"use": "old"}, mrn) == ours
    assert numbered(ssn | {"period": {"end": "2001-01-01"}}, mrn) == ours
    with pytest.raises(RequestError, match="one record number"):
        numbered(ssn, mrn)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([observation(), patient("2", "male", "1950")], "matches no Patient"),
        ([observation(), observation()], "holds 2"),
        ([patient("1", "male", "1950")], "holds 0"),
    ],
)
def test_an_ambiguous_bundle_is_refused(members, cause):
    with pytest.raises(RequestError, match=cause):
        read(bundle(*members))


@pytest.mark.parametrize(
    ("code", "fields", "concepts"),
    [
        ("I11.0", {}, ["heart_failure", "hypertension"]),
        ("e119", {}, ["diabetes"]),
        ("I48.92", {}, ["flutter"]),
        ("I10", {"verificationStatus": coded("", "refuted")}, []),
        ("I10", {"verificationStatus": "entered-in-error"}, []),
        ("I10", {"clinicalStatus": coded("", "resolved")}, []),
        ("I10", {"abatementDateTime": "2020"}, []),
        (
            "I21.9",
            {"clinicalStatus": coded("", "resolved")},
            ["ischemic_heart_disease", "myocardial_infarction", "vascular_disease"],
        ),
        ("I10", {"subject": {"reference": "Patient/2"}}, []),
    ],
)
def test_which_conditions_count(code, fields, concepts):
    _, chart = read(bundle(observation(), condition("1", code, ICD) | fields))
    assert sorted(each.concept for each in chart.context.conditions) == concepts


@settings(max_examples=600)
@given(st.data())
def test_a_damaged_message_is_read_or_refused_but_never_crashes(data):
    message = bundle(observation(), patient("1", "male", "1950"), condition("1", "I10", ICD))
    container, key = data.draw(st.sampled_from(list(places(message))))
    odd = ["nan", "inf", "0000", "9999-12-31T23:59:59-14:00", "0001-01-01T00:00:00+14:00", "\ud800"]
    container[key] = data.draw(
        st.sampled_from([None, True, [], {}, [None], 10**30, *odd]) | st.floats() | st.text()
    )
    with suppress(RequestError):
        assert not any(np.isinf(lead.samples).any() for lead in channels(message))


@pytest.mark.parametrize(
    ("name", "leads", "rate_hz", "length"),
    [
        ("hl7-r4", ["I", "II", "III"], 100, 116),
        ("hl7-r5", ["I", "II", "III"], 100, 116),
        ("hl7-stu3", ["I", "II", "III"], 100, 116),
        ("phd-rtsa", ["I"], 100, 116),
        ("pocd-samplearray", ["I", "II", "III"], 125, 125),
        ("applewatch-spezi-1", ["I"], 512, 15360),
        ("applewatch-hl7-testcase-r5", ["ECG 1"], 515, 15386),
    ],
)
def test_published_ecgs_are_read_in_full(samples, name, leads, rate_hz, length):
    message = json.loads((samples / f"ecg-{name}.json").read_bytes())
    found = channels(message | {"subject": {"reference": "Patient/1"}})
    shapes = [(lead.name, round(lead.sampling_rate_hz), len(lead.samples)) for lead in found]
    assert shapes == [(lead, rate_hz, length) for lead in leads]


@pytest.mark.parametrize(
    ("name", "cause"), [("ecg-hl7-phr-pghd", "whole duration"), ("pleth-phd-rtsa", "not coded")]
)
def test_published_messages_that_cannot_be_read_say_why(samples, name, cause):
    with pytest.raises(RequestError, match=cause):
        read(json.loads((samples / f"{name}.json").read_bytes()))


def test_a_synthea_chart_gives_its_af(samples):
    chart = json.loads((samples / "synthea-af-1.json").read_bytes())
    chart["entry"].append(
        {"resource": observation(subject={"reference": chart["entry"][0]["fullUrl"]})}
    )
    context = read(chart)[1].context
    assert (context.sex, sorted(context.facts())) == (
        "male",
        ["af", "anticoagulant", "obesity", "smoking"],
    )
