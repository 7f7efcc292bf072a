"""What `fuzzing` sends to each parser, and how: simulated files and messages, to be mutated."""

import json
import re
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from io import BytesIO
from pathlib import Path
from random import Random

from pydicom import uid

from benchmarks.mutation import mutated, mutated_json
from cds_service.app import create_app
from cds_service.cli import examples
from cds_service.domain import now
from cds_service.domain.jobs import Queue
from cds_service.domain.scopes import DEFAULT_SITE
from cds_service.hl7v2 import framed, write_time
from cds_service.monitors.gateway_simulator import GatewaySimulator
from cds_service.settings import Settings
from cds_service.usecases import administration, work
from cds_service.usecases.context import prepare
from inference.signal.files import file_layouts, open_recording
from inference.signal.files.formats import READ, format_of
from inference.signal.lead_names import STANDARD_LEADS
from inference.signal.recording import RecordingError
from tests.support import bedside, charts, hooks, text_files
from tests.support import binary_files as binary
from tests.support.deployment import Deployment
from tests.support.documents import document
from tests.support.gateway import listening
from tests.support.hl7_results import ed, obx, oru
from tests.support.malformed import sound_requests
from tests.support.messages import ASSESS, TRIAGE, UPLOAD, edf_bytes, wfdb_files
from tests.support.monitor_alarms import attached

MAX_SAMPLE_BYTES = 150_000
STORED_SHARE = 0.3  # of the files that can be read, since an analysis costs far more than a read

Case = tuple[bytes, Callable[[], bool]]
"""An input, and a function that tries it and says whether it was accepted."""


class Service:
    """The app on SQLite, in this process. `commands` runs others on the same database."""

    def __init__(self, folder: Path, samples: Path) -> None:
        self.folder, self._samples = folder, samples
        self.commands = Deployment(folder)
        home = self.commands.home
        settings = Settings(home=home, database_url=None, broker_url=None, alarm_deadline_s=60)
        settings.scratch.mkdir(parents=True)
        prepare(settings)
        app = create_app(settings)
        self.context, self._client = app.extensions["service"], app.test_client()
        self.context.warm_up()
        key = administration.add_key(self.context.database, "fuzzing", DEFAULT_SITE, "key", None)
        self._client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {key}"

    def samples(self, pattern: str) -> list[Path]:
        """Return the small ones among other people's published files, if there are any."""
        found = sorted(self._samples.glob(pattern))
        return [path for path in found if path.stat().st_size < MAX_SAMPLE_BYTES]

    def post(self, path: str, body: object, media_type: str = "application/json") -> bool:
        answer = self._client.post(path, data=body, content_type=media_type)
        assert answer.status_code < 500, answer.text
        while work.run_next(self.context, Queue.ECG.lanes):
            pass
        if answer.status_code == 201:
            report = answer.location.replace("/Observation/", "/DiagnosticReport/")
            pdf = [f"{report}/report.pdf"] if report[-1] in "0123" else []  # A PDF is slow.
            for url in answer.location, report, *pdf:
                assert self._client.get(url).status_code < 500
        return answer.status_code < 300


# Files

_ECG = binary.simulated_ecg()
_FACTS = text_files.FACTS
_LEAD = text_files.random_leads(["I", "II"], duration_s=0.2)
(_, (_, _HEADER)), (_, (_, _SAMPLES)) = wfdb_files(_ECG.channels[0])
_BESIDE_HEADER = {"holter.dat": _SAMPLES, "part.hea": _HEADER.replace("holter ", "part ").encode()}


def _whole(*seeds: bytes) -> Callable[[Random], bytes]:
    def mutate(rng: Random) -> bytes:
        if (seed := rng.choice(seeds)).startswith(b"\xff\xfe") and rng.random() < 0.9:
            text = mutated(seed.decode("utf-16").encode(), rng)
            return text.decode(errors="replace").encode("utf-16")
        return mutated(seed, rng)

    return mutate


def _scp(*seeds: dict[int, bytes]) -> Callable[[Random], bytes]:
    """Most changes are made inside a section, and get the right checksums."""

    def mutate(rng: Random) -> bytes:
        sections = rng.choice(seeds)
        if rng.random() < 0.2:
            return mutated(binary.scp_bytes(sections), rng)
        number = rng.choice(list(sections))
        return binary.scp_bytes(sections | {number: mutated(sections[number], rng)})

    return mutate


def _ishne(rng: Random) -> bytes:
    content = mutated(binary.ishne_bytes(_ECG), rng)
    return content[:8] + binary.with_crc(content[10:522]) + content[522:]


def _file_writers() -> dict[str, Callable[[Random], bytes]]:
    reading = {"measurements": {"2:16770": 72}, "statements": ["Sinus rhythm"]}
    reading |= {"PatientName": "Example^A", "PatientBirthDate": "19530508", "SOPInstanceUID": "1.2"}
    syntaxes = (
        uid.ExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
    )
    fields = {0: b"Example\0", 2: b"7\0", 4: b"?\0\1", 5: b"\xa1\7\5\10", 8: b"\2"}
    fields |= {25: b"\xe8\7\3\5", 26: b"\11\36\0", 34: b"<\0\0\0\0"}
    text = {
        writer.__name__: [writer(_LEAD, **_FACTS), writer(_ECG, **_FACTS)]
        for writer in text_files.WRITERS
    }
    plain = (text_files.philips_xml(_LEAD, each, **_FACTS) for each in ("Plain", "Base64"))
    return {
        "WFDB": _whole(
            *(_HEADER.replace(" 16 1", f" {each} 1").encode() for each in (16, "212x2:1+4", 80)),
            _HEADER.replace("\n", " 09:30:00 05/03/2024\n", 1).encode() + b"# Age: 63\n# Sex: F\n",
            b"holter/3 1 250 5100\npart 2500\n~ 100\npart 2500\n",
        ),
        "EDF, BDF": _whole(edf_bytes(_ECG)),
        "DICOM waveform": _whole(
            *(binary.dicom_bytes(_ECG, syntax=each, **reading) for each in syntaxes)
        ),
        "SCP-ECG": _scp(
            *(binary.scp_sections(_ECG, each, fields=fields) for each in ("custom", None)),
            binary.scp_sections(_ECG, subtract_at=[300, 600]),
        ),
        "MFER": _whole(
            binary.mfer_bytes(_ECG), binary.mfer_bytes(_LEAD, order="<", dtype="f4", block=10)
        ),
        "ISHNE": _ishne,
        "GE MUSE XML": _whole(*text["muse_xml"]),
        "Philips Sierra XML": _whole(*text["philips_xml"], *plain),
        "HL7 aECG": _whole(*text["aecg_xml"]),
        "Apple Health CSV": _whole(*text["apple_csv"]),
        "CSV of samples": _whole(*text["plain_csv"]),
    }


def _format_name(path: Path) -> str | None:
    return (known := format_of(path)) and known.name


def _files(name: str, service: Service) -> Callable[[Random], Case]:
    published = [each for each in service.samples("files/*") if _format_name(each) == name]
    writers = [_file_writers()[name]] * 3 + [_whole(each.read_bytes()) for each in published]
    path, beside = service.folder / "ecg", {}
    if name == "WFDB":
        path, beside = path.with_name("holter.hea"), _BESIDE_HEADER
    for other, content in beside.items():
        path.with_name(other).write_bytes(content)

    def read(content: bytes, rng: Random) -> bool:
        path.write_bytes(content)
        try:
            opened = open_recording(path, with_pulses=rng.random() < 0.5)
            _ = opened.facts, opened.notes, file_layouts(path)
            for start_s in 0, max(opened.duration_s - 60, 0):
                opened.section(start_s, start_s + 60)
        except RecordingError as error:
            if isinstance(error.__cause__, MemoryError):
                raise error.__cause__ from None
            return False
        if rng.random() < STORED_SHARE:
            files = {path.name: content, **beside}.items()
            form = {"file": [(BytesIO(each), file_name) for file_name, each in files]}
            service.post(f"{UPLOAD}?patient={rng.getrandbits(64):x}", form, "multipart/form-data")
        return True

    return lambda rng: (content := rng.choice(writers)(rng), partial(read, content, rng))


# FHIR and CDS Hooks

WHO = "PATIENT"


def _chart() -> list[dict]:
    entries = (
        examples.condition(WHO, hooks.AF) | {"onsetDateTime": "2020-01", "id": "c"},
        examples.medication(WHO, "apixaban 5 mg twice daily", "active"),
        charts.bmi(31),
        charts.observed("8636-3", 510, "ms", now().isoformat()),
        charts.observed("2823-3", 3.1, "mmol/L", now().isoformat()),
        charts.observed("2160-0", 140, "umol/L", now().isoformat()),
    )
    return [each | {"subject": {"reference": f"Patient/{WHO}"}} for each in entries]


def fhir_requests() -> list[tuple[str, dict]]:
    taken, person = now().isoformat(), examples.patient(WHO, "female", "1950-03-04")
    person |= {"name": [{"family": "Example", "given": ["A"]}]}
    strip = examples.observation(_ECG, WHO, taken)
    period = {"start": (now() - timedelta(seconds=_ECG.duration_s)).isoformat(), "end": taken}
    alarm = examples.alarm(bedside.asystole().section(45, 60), WHO, taken, "asystole")
    file = binary.dicom_bytes(_ECG, PatientID="", SOPInstanceUID="1.2")
    kinds = "DocumentReference", "DiagnosticReport", "Media"
    return [
        *sound_requests(WHO),
        (ASSESS, examples.bundle(strip, person, *_chart())),
        (ASSESS, strip | {"effectiveDateTime": None, "effectivePeriod": period}),
        (ASSESS, examples.observation(binary.simulated_ecg(STANDARD_LEADS[:12]), WHO, taken)),
        (TRIAGE, alarm),
        *((f"/fhir/{kind}", document(kind, WHO, file)) for kind in kinds),
    ]


def hook_calls() -> list[tuple[str, dict]]:
    condition, drug, *numbers = _chart()
    call = examples.hook_call(
        WHO,
        patient=examples.patient(WHO, "female", "1950-03-04"),
        conditions=examples.bundle(condition),
        medications=examples.bundle(drug),
        labs=examples.bundle(*numbers),
        ecgs=examples.bundle(examples.observation(_ECG, WHO, now().isoformat()), numbers[1]),
    )
    draft = examples.medication(WHO, "sotalol 80 mg tablet", "draft") | {"id": "order"}
    feedback = hooks.overridden({"uuid": call["hookInstance"]})
    return [
        ("/cds-services/ecg-review", call),
        ("/cds-services/stroke-prevention", call),
        ("/cds-services/medication-safety", examples.ordering(call, draft)),
        ("/cds-services/ecg-review/feedback", {"feedback": [feedback]}),
    ]


def _fhir(service: Service) -> Callable[[Random], Case]:
    ecgs = [json.loads(path.read_bytes()) for path in service.samples("ecg-*.json")]
    subject = {"subject": {"reference": f"Patient/{WHO}"}}
    return _json(service, [*fhir_requests(), *((ASSESS, each | subject) for each in ecgs)])


def _hooks(service: Service) -> Callable[[Random], Case]:
    seeds = hook_calls() * 3
    for path in service.samples("cds-*.json"):
        call = json.loads(path.read_bytes()) | {"fhirServer": None, "fhirAuthorization": None}
        name = "medication-safety" if "order" in call.get("hook", "") else "ecg-review"
        seeds.append((f"/cds-services/{name}", call))
    return _json(service, seeds)


def _json(service: Service, seeds: list[tuple[str, dict]]) -> Callable[[Random], Case]:
    def case(rng: Random) -> Case:
        path, message = rng.choice(seeds)
        who = f"p{rng.getrandbits(64):x}"
        body = mutated_json(json.loads(json.dumps(message).replace(WHO, who)), rng)
        return f"{path}\n".encode() + body, partial(service.post, path, body)

    return case


# HL7 v2

_LAST = framed(b"MSH|^~\\&|||||||ZZZ|the-last|P|2.6")  # Its refusal shows that all is answered.


class ListenerError(Exception):
    pass


def _monitor_messages(who: str) -> list[str]:
    bed, end = (
        GatewaySimulator(f"icu^1^{who}", f"{who}^^^&1.2.3&ISO^MR||Example^A||19500304|F"),
        now(),
    )
    signals = attached(bedside.asystole().section(48, 60), end)
    second = bedside.steady().section(0, 1)
    return [
        *(message for _, message in bed.stream(second, end - timedelta(seconds=1), 1)),
        bed.alarm("asystole", end, who, "start", *signals),
        bed.alarm("vt", end, who),
        bed.alarm("vt", end, who, "end"),
    ]


def _adt_messages(who: str) -> list[str]:
    at = write_time(now())
    segments = (
        f"EVN||{at}||||{at}",
        f"PID|1||{who}^^^&1.2.3&ISO^MR~9{who}^^^WARD^PI||Example^A^B||19500304|F",
        f"MRG|old{who}^^^&1.2.3&ISO^MR",
        f"PV1|1|I|icu^1^{who}|||icu^1^2{'|' * 13}visit-{who}",
    )
    header = "MSH|^~\\&|EHR||||{}||ADT^{}|{}|P|2.5.1||||||8859/1"
    events = "A01", "A02", "A03", "A08", "A11", "A12", "A13", "A17", "A40", "A47"
    return ["\r".join([header.format(at, event, who), *segments]) for event in events]


def _results(who: str) -> list[str]:
    rows = ed(edf_bytes(_ECG)), ed(b"%PDF-1.7\n%%EOF", "application^pdf"), obx("AF", "TX")
    return [oru(who, *rows[::-1], status=status) for status in "FCX"]


def _hl7(write: Callable[[str], list[str]], service: Service) -> Callable[[Random], Case]:
    """Send to a real listener. A few patients recur, so that messages build on earlier ones."""
    listener = listening(service.commands)
    published = [path.read_bytes() for path in service.samples("*.hl7")]

    def send(content: bytes) -> bool:
        answers, log = b"", service.commands.log
        with listener.connect() as line:
            line.sendall(framed(content) + _LAST)
            while b"|the-last" not in answers and (part := line.recv(1 << 16)):
                answers += part
        entries = log.read_text()
        log.write_text("")
        if error := re.search(r'.*"level": "ERROR".*', entries):
            raise ListenerError(error[0][-300:])
        assert b"|the-last" in answers, "The listener hung up"
        return bool(re.search(rb"MSA\|[AC]A", answers))

    def case(rng: Random) -> Case:
        seeds = [each.encode() for each in write(f"p{rng.randrange(50)}")] * 5 + published
        return (content := mutated(rng.choice(seeds), rng)), partial(send, content)

    listener.send(write("first")[0])  # The first result starts a process, which is slow.
    return case


TARGETS = {
    **{known.name: partial(_files, known.name) for known in READ},
    "FHIR": _fhir,
    "CDS Hooks": _hooks,
    "HL7 v2 waveforms and alarms": partial(_hl7, _monitor_messages),
    "HL7 v2 ADT": partial(_hl7, _adt_messages),
    "HL7 v2 results": partial(_hl7, _results),
}
