"""A twelve-lead DICOM file through each interface, at the usual length and at ten times that.

Each time ends when the result is stored, on SQLite. The long recordings repeat a real ECG.
"""

import base64
import io
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from pydicom import dcmread, uid
from pynetdicom import AE

from benchmarks.records import repeated, twelve_leads
from benchmarks.timing import times_ms
from cds_service.dicom import SUCCESS
from cds_service.hl7v2 import exchange
from cds_service.usecases.dispatch import BATCHING_S
from inference import analyze, read_recording
from inference.signal.recording import Recording
from tests.support.binary_files import dicom_bytes
from tests.support.deployment import Deployment, deployed
from tests.support.gateway import listening, msa
from tests.support.messages import UPLOAD

ECGS = 30
COMMANDS = 6
_POLL_S = 0.002
_YESTERDAY = time.strftime("%Y%m%d%H%M%S", time.gmtime(time.time() - 86_400))


def run(data: Path) -> Iterator[list[str]]:
    yield ["12 leads", "Interface", "Acknowledged, median ms", "Result, median ms", "p95 ms"]
    recordings = twelve_leads(data, ECGS)
    with tempfile.TemporaryDirectory() as name, deployed(Path(name), "embedded") as service:
        for times in 1, 10:
            chosen = [repeated(each, times) for each in recordings]
            for interface, acknowledged, finished in _timed(service, chosen):
                figures = np.median(acknowledged or np.nan), *np.percentile(finished, [50, 95])
                cells = (f"{each:.1f}".replace("nan", "") for each in figures)
                yield [f"{chosen[0].duration_s:.0f} s", interface, *cells]


def _timed(
    service: Deployment, recordings: Sequence[Recording]
) -> Iterator[tuple[str, list[float], list[float]]]:
    """Yield each interface with its times in ms: to the acknowledgement, and to the result."""
    paths = [service.folder / f"{number}.dcm" for number in range(len(recordings))]
    for path, (_, content) in zip(paths, _files(recordings), strict=True):
        path.write_bytes(content)
    yield "library", [], times_ms(lambda path: analyze(read_recording(path)), paths)

    def command(path: Path) -> None:
        service.run("analyze", path).check_returncode()

    yield "analyze, cold start", [], times_ms(command, paths[:COMMANDS])
    for interface, sender in {"$upload": _http, "MLLP": _mllp, "C-STORE": _dicom}.items():
        with ExitStack() as opened:
            opened.callback(service.kill)
            yield interface, *_until_stored(service, sender(service, opened), _files(recordings))


def _files(recordings: Sequence[Recording]) -> list[tuple[str, bytes]]:
    """Return a new patient and a file for each recording."""
    patients = [uuid.uuid4().hex for _ in recordings]
    return [
        (who, dicom_bytes(each, PatientID=who, AcquisitionDateTime=_YESTERDAY))
        for who, each in zip(patients, recordings, strict=True)
    ]


Send = Callable[[str, bytes], None]


def _until_stored(
    service: Deployment, send: Send, files: Sequence[tuple[str, bytes]]
) -> tuple[list[float], list[float]]:
    acknowledged, finished = [], []
    with closing(sqlite3.connect(service.home / "ecg-cds.sqlite3")) as db:
        for who, content in files:
            time.sleep(BATCHING_S)  # Otherwise it would wait to share a batch.
            started = time.perf_counter()
            send(who, content)
            acknowledged.append(1000 * (time.perf_counter() - started))
            while db.execute("SELECT 1 FROM jobs WHERE state = 'pending'").fetchall():
                time.sleep(_POLL_S)
            finished.append(1000 * (time.perf_counter() - started))
        assert not db.execute("SELECT 1 FROM jobs WHERE state = 'failed'").fetchall()
    return acknowledged[1:], finished[1:]


def _http(service: Deployment, _opened: ExitStack) -> Send:
    service.serve(processes=1)

    def send(who: str, content: bytes) -> None:
        service.post(UPLOAD, params={"patient": who}, data=content).raise_for_status()

    return send


def _mllp(service: Deployment, opened: ExitStack) -> Send:
    connection = opened.enter_context(listening(service).connect())

    def send(who: str, content: bytes) -> None:
        segments = [
            f"MSH|^~\\&|CART|WARD|||{_YESTERDAY}||ORU^R01^ORU_R01|{who}|P|2.5.1",
            f"PID|1||{who}",
            f"OBR|1||{who}^CART|93000^12 lead ECG^C4|||{_YESTERDAY}{'|' * 18}F",
            "OBX|1|ED|11524-6^EKG study^LN||^application^dicom^Base64^"
            f"{base64.b64encode(content).decode()}||||||F",
        ]
        answer = msa(exchange(connection, "\r".join(segments).encode()))
        assert answer[1] == "AA", answer

    return send


def _dicom(service: Deployment, opened: ExitStack) -> Send:
    client = AE()
    client.add_requested_context(uid.TwelveLeadECGWaveformStorage, uid.ExplicitVRLittleEndian)
    association = client.associate("127.0.0.1", listening(service, command="dicom").port)
    opened.callback(association.release)

    def send(_who: str, content: bytes) -> None:
        assert association.send_c_store(dcmread(io.BytesIO(content))).Status == SUCCESS

    return send
