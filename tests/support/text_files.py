"""Writes simulated MUSE, aECG, Philips and CSV files.

Each writer takes a `Recording` whose leads share one rate, then any fields of `HeaderFacts` by
name, and returns the file's bytes:

    muse_xml(recording, patient_code="123", sex="male", device=DeviceReading(qtc_ms=510))
"""

import base64
import re
import struct
import zlib
from datetime import date, datetime
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from inference import read_recording
from inference.signal.device_reading import DeviceReading
from inference.signal.files import HeaderFacts
from inference.signal.recording import Channel, Recording

STEP_UV = 5
LIMB_LEADS = ["I", "II", "III", "aVR", "aVL", "aVF"]


def _counts(channel):
    return np.round(np.nan_to_num(channel.samples) * 1000 / STEP_UV).astype("<i2")


def _tags(**values):
    """Write an element for each value that is not None."""
    written = {tag: f"{v:g}" if isinstance(v, float) else v for tag, v in values.items()}
    return "".join(f"<{t}>{escape(str(v))}</{t}>\n" for t, v in written.items() if v is not None)


def _formatted(moment, pattern):
    return moment and moment.strftime(pattern)


def _measured(device, *tags):
    values = (device.heart_rate_bpm, device.pr_ms, device.qrs_ms, device.qt_ms, device.qtc_ms)
    return dict(zip(tags, (*values, device.qrs_axis_deg), strict=True))


def muse_xml(recording, **fields):
    """MUSE leaves out III, aVR, aVL and aVF, and puts the median beats first."""
    facts = HeaderFacts(**fields)
    device = facts.device or DeviceReading()

    def waveform(kind, length):
        leads = [c for c in recording.channels if c.name not in LIMB_LEADS[2:]]
        text = _tags(WaveformType=kind, SampleBase=leads[0].sampling_rate_hz, SampleExponent=0)
        for lead in leads:
            content = _counts(lead)[:length].tobytes()
            text += "<LeadData>\n{}</LeadData>\n".format(
                _tags(
                    LeadSampleCountTotal=len(content) // 2,
                    LeadAmplitudeUnitsPerBit=STEP_UV,
                    LeadAmplitudeUnits="MICROVOLTS",
                    LeadID=lead.name,
                    LeadTimeOffset=0,
                    LeadSampleSize=2,
                    LeadOff="FALSE",
                    LeadDataCRC32=zlib.crc32(content),
                    WaveFormData=base64.encodebytes(content).decode(),
                )
            )
        return f"<Waveform>\n{text}</Waveform>\n"

    patient = _tags(
        PatientID=facts.patient_code,
        PatientAge=facts.age_years,
        AgeUnits="YEARS",
        DateofBirth=_formatted(facts.birth_date, "%m-%d-%Y"),
        Gender=facts.sex and facts.sex.upper(),
    )
    test = _tags(
        AcquisitionTime=_formatted(facts.start, "%H:%M:%S"),
        AcquisitionDate=_formatted(facts.start, "%m-%d-%Y"),
    )
    tags = ("VentricularRate", "PRInterval", "QRSDuration", "QTInterval", "QTCorrected", "RAxis")
    diagnosis = "".join(
        f"<DiagnosisStatement>{_tags(StmtFlag='ENDSLINE', StmtText=line)}</DiagnosisStatement>\n"
        for line in device.statements
    )
    return f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<!DOCTYPE RestingECG SYSTEM "restecg.dtd">
<RestingECG>
<PatientDemographics>{patient}</PatientDemographics>
<TestDemographics>{test}</TestDemographics>
<RestingECGMeasurements>{_tags(**_measured(device, *tags))}</RestingECGMeasurements>
<Diagnosis>{diagnosis}</Diagnosis>
{waveform("Median", 600)}{waveform("Rhythm", None)}</RestingECG>
""".encode("latin-1", "xmlcharrefreplace")


def aecg_sequence_set(channels, start_s=0):
    text = f"""<component><sequence><code code="TIME_RELATIVE"/><value xsi:type="GLIST_PQ">
<head value="{start_s}" unit="s"/><increment value="{1 / channels[0].sampling_rate_hz}" unit="s"/>
</value></sequence></component>"""
    for channel in channels:
        text += f"""<component><sequence><code code="MDC_ECG_LEAD_{channel.name.upper()}"/>
<value xsi:type="SLIST_PQ"><origin value="0" unit="uV"/><scale value="{STEP_UV}" unit="uV"/>
<digits>{" ".join(map(str, _counts(channel)))}</digits></value></sequence></component>"""
    return f"<component><sequenceSet>{text}</sequenceSet></component>"


def aecg_annotation(code, value="", inner=""):
    return f'<component><annotation><code code="{code}"/>{value}{inner}</annotation></component>'


def aecg_xml(recording, **fields):
    facts = HeaderFacts(**fields)
    device = facts.device or DeviceReading()
    codes = ("HEART_RATE", "TIME_PD_PR", "TIME_PD_QRS", "TIME_PD_QT", "TIME_PD_QTc")
    measured = _measured(device, *codes, "ANGLE_QRS_FRONT").items()
    annotations = [
        aecg_annotation(f"MDC_ECG_{code}", f'<value xsi:type="PQ" value="{value}" unit="{unit}"/>')
        for (code, value), unit in zip(measured, ("bpm", *["ms"] * 4, "deg"), strict=True)
        if value is not None
    ] + [
        aecg_annotation("MDC_ECG_INTERPRETATION_STATEMENT", _tags(value=line))
        for line in device.statements
    ]
    oid = (facts.patient_authority or "").removeprefix("urn:oid:")
    age = f'<code code="21612-7"/><value value="{facts.age_years or ""}" unit="a"/>'
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<AnnotatedECG xmlns="urn:hl7-org:v3" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">
<effectiveTime><low value="{_formatted(facts.start, "%Y%m%d%H%M%S%z") or ""}"/></effectiveTime>
<componentOf><timepointEvent><componentOf><subjectAssignment><subject><trialSubject>
<id root="{oid}" extension={quoteattr(facts.patient_code or "")}/>
<subjectDemographicPerson><administrativeGenderCode code="{(facts.sex or "UN")[0].upper()}"/>
<birthTime value="{_formatted(facts.birth_date, "%Y%m%d") or ""}"/></subjectDemographicPerson>
</trialSubject></subject></subjectAssignment></componentOf></timepointEvent></componentOf>
<controlVariable><relatedObservation>{age}</relatedObservation></controlVariable>
<component><series><code code="RHYTHM"/>{aecg_sequence_set(recording.channels)}
<derivation><derivedSeries><code code="REPRESENTATIVE_BEAT"/>
{aecg_sequence_set(recording.section(0, 1.2).channels)}
<subjectOf><annotationSet>{"".join(annotations)}</annotationSet></subjectOf>
</derivedSeries></derivation></series></component>
</AnnotatedECG>
""".encode()


def xli_lead(codes, first=0):
    """Pack LZW codes of ten bits, and the code that ends them, as one lead of XLI."""
    bits = np.array([*codes, 1023])[:, None] >> np.arange(9, -1, -1) & 1
    content = np.packbits(bits).tobytes()
    return struct.pack("<Ihh", len(content), 1, first) + content


def _xli(counts):
    bends = -np.diff(counts, 2)
    words = np.r_[counts[:2], bends[1:] + 64, 64].astype(">i2")
    table, codes, run = {bytes([n]): n for n in range(256)}, [], b""
    for value in words.view(np.uint8).reshape(-1, 2).T.tobytes():
        if (longer := run + bytes([value])) in table:
            run = longer
            continue
        codes.append(table[run])
        if len(table) < 1023:
            table[longer] = len(table)
        run = longer[-1:]
    return xli_lead([*codes, table[run]], bends[0])


def philips_xml(recording, encoding="XLI", **fields):
    """Version 1.04, in UTF-16. Ten seconds get the calibration pulse that a cart adds to them.

    `encoding` is "XLI", "Base64", "Plain", or bytes to store as the compressed waveform.
    """
    facts = HeaderFacts(**fields)
    device = facts.device or DeviceReading()
    names, rate_hz = [c.name for c in recording.channels], recording.channels[0].sampling_rate_hz
    counts = np.array([_counts(channel) for channel in recording.channels], int)
    if recording.duration_s == 10:
        pulse = np.where(np.abs(np.arange(rate_hz) / rate_hz - 0.8) < 0.1, 1000 // STEP_UV, 0)
        counts = np.hstack([counts, np.tile(pulse, (len(counts), 1))])
    stored = 'dataencoding="Base64" compression="XLI"'
    if encoding == "Plain":
        stored, waveform = 'dataencoding="Plain"', " ".join(map(str, counts.ravel()))
    elif encoding == "Base64":
        stored, waveform = 'dataencoding="Base64"', base64.b64encode(counts.astype("<i2")).decode()
    else:
        if names[:6] == LIMB_LEADS:
            one, two, three = counts[:3].copy()
            predicted = [two - one, -((one + two) // 2), (one - three) // 2, (two + three) // 2]
            counts[2:6] = predicted - counts[2:6]
        content = b"".join(map(_xli, counts)) if encoding == "XLI" else encoding
        waveform = base64.encodebytes(content).decode()
    measured = _measured(device, "heartrate", "print", "qrsdur", "qtint", "qtcb", "qrsfrontaxis")
    statements = "".join(
        f"<statement>{_tags(leftstatement=line)}</statement>" for line in device.statements
    )
    taken = _formatted(facts.start, 'date="%Y-%m-%d" time="%H:%M:%S"') or ""
    return f"""<?xml version="1.0" encoding="utf-16"?>
<restingecgdata xmlns="http://www3.medical.philips.com">
<documentinfo>{_tags(documenttype="PhilipsECG", documentversion="1.04")}</documentinfo>
<dataacquisition {taken}><signalcharacteristics>
{_tags(samplingrate=rate_hz, resolution=STEP_UV)}</signalcharacteristics></dataacquisition>
<patient><generalpatientdata>{_tags(patientid=facts.patient_code)}
<age defaultage="50">{_tags(dateofbirth=facts.birth_date, years=facts.age_years)}</age>
{_tags(sex=(facts.sex or "unknown").title())}</generalpatientdata></patient>
<interpretations><interpretation><globalmeasurements>{_tags(**measured)}</globalmeasurements>
{statements}</interpretation></interpretations>
<waveforms><parsedwaveforms {stored} numberofleads="{len(names)}" leadlabels="{" ".join(names)}"
durationperchannel="{round(counts.shape[1] / rate_hz * 1000)}">{waveform}</parsedwaveforms>
</waveforms></restingecgdata>
""".encode("utf-16")


def apple_csv(recording, **fields):
    """The first lead, as an English phone exports it. `start` needs a time zone."""
    facts, lead = HeaderFacts(**fields), recording.channels[0]
    return (
        f"""Name,Test
Date of Birth,"{_formatted(facts.birth_date, "%b %d, %Y") or ""}"
Recorded Date,{_formatted(facts.start, "%Y-%m-%d %H:%M:%S %z") or "2026-03-01 09:30:00 +0100"}
Classification,{facts.device.statements[0] if facts.device else ""}
Symptoms,
Software Version,1.90
Device,"Watch5,1"
Sample Rate,{lead.sampling_rate_hz:g} hertz


Lead,Lead I
Unit,µV

""".encode()
        + "".join(f"{1000 * value:.3f}\n" for value in lead.samples).encode()
    )


def plain_csv(recording, *, stated=True, **fields):
    """A column of mV for each lead. Unless `stated`, the file gives no rate and no unit."""
    facts, leads = HeaderFacts(**fields), recording.channels
    header = {
        "sampling rate": stated and f"{leads[0].sampling_rate_hz:g} Hz",
        "unit": stated and "mV",
        "patient id": facts.patient_code,
        "birth date": facts.birth_date,
        "sex": facts.sex,
        "age": facts.age_years,
        "start": facts.start and facts.start.isoformat(),
    }
    lines = [f"# {key}: {value}" for key, value in header.items() if value]
    lines.append(",".join(lead.name for lead in leads))
    rows = np.array([lead.samples for lead in leads]).T.tolist()
    lines += [",".join(f"{value:.3f}" for value in row) for row in rows]
    return "\n".join([*lines, ""]).encode()


def random_leads(names, duration_s, rate_hz=500):
    """Return random walks in whole steps, which every format holds exactly."""
    steps = np.random.default_rng(0).integers(-4, 5, (len(names), round(duration_s * rate_hz)))
    walks_mv = (np.cumsum(steps, axis=1) * STEP_UV / 1000).astype(np.float32)
    return Recording.of(Channel(*lead, rate_hz) for lead in zip(names, walks_mv, strict=True))


def opened(folder, content, **stated):
    (folder / "ecg").write_bytes(content)
    return read_recording(folder / "ecg", **stated)


def assert_same_samples(found, written):
    for ours, theirs in zip(found.channels, written.channels, strict=True):
        assert (ours.name, ours.sampling_rate_hz) == (theirs.name, theirs.sampling_rate_hz)
        assert ours.calibrated
        np.testing.assert_allclose(ours.samples, theirs.samples, atol=1e-5, rtol=1e-6)


WRITERS = (muse_xml, philips_xml, aecg_xml, apple_csv, plain_csv)
FACTS = {
    "start": datetime.fromisoformat("2024-03-04T09:30:05+01:00"),
    "birth_date": date(1960, 11, 2),
    "sex": "female",
    "patient_code": "A12",
    "age_years": 63,
    "device": DeviceReading(72, 160, 94, 400, 438, -30, ("Sinus rhythm",)),
}
# A small file of each format, with every fact.
EXAMPLES = {
    writer.__name__: writer(random_leads(["I", "II"], duration_s=0.2), **FACTS)
    for writer in WRITERS
}
_ODD_VALUES = (
    "",
    "0",
    "-1",
    "1e308",
    "1e-320",
    "nan",
    "inf",
    "9" * 30,
    "0.5",
    "x",
    "٣",
    '"',
    "1:2",
)


def damaged(content, rng):
    """Cut a file short, change a byte, drop or repeat a line, or put odd values for its numbers."""
    at, way = rng.randrange(len(content)), rng.randrange(8)
    if way == 0:
        return content[:at]
    if way == 1:
        return content[:at] + rng.randbytes(1) + content[at + 1 :]
    text = content.decode("utf-16" if content.startswith(b"\xff\xfe") else "utf-8")
    if way == 2:
        lines = text.splitlines(keepends=True)
        lines[at % len(lines)] *= rng.choice([0, 2])
        return "".join(lines).encode()
    # Most numbers are samples, so the first of each line or field is chosen.
    numbers = list(re.finditer(r"(?<=[>\"\n,])-?\d[\d.]*|(?<=: )\d+", text))[:60]
    for number in sorted(rng.sample(numbers, way // 3), key=lambda found: -found.start()):
        text = text[: number.start()] + rng.choice(_ODD_VALUES) + text[number.end() :]
    return text.encode()
