"""Times `import` on real twelve-lead ECGs, until every one is assessed.

The signals are PTB-XL's, resampled from 100 Hz to a cart's 500 Hz and written as MUSE and DICOM.
"""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.records import as_from_a_cart, draw
from benchmarks.serving import STACKS
from benchmarks.timing import measure_command, read
from tests.support.binary_files import dicom_bytes
from tests.support.deployment import COMMAND, ServerMissingError, deployed, eventually
from tests.support.text_files import muse_xml

FILES = 2000


def run(data: Path) -> Iterator[list[str]]:
    yield ["Files", "Stack", "Seconds", "Files a second", "Peak MB of a process"]
    headers = draw(data / "ptbxl", FILES)
    with tempfile.TemporaryDirectory() as name:
        archive = write_archive(Path(name), headers)
        inputs = [
            ("MUSE", archive / "muse", "embedded"),
            ("DICOM", archive / "dicom", "embedded"),
            ("both", archive, "embedded"),
            ("both", archive, "redis"),
        ]
        for kind, folder, mode in inputs:
            with suppress(ServerMissingError):
                yield from _time(kind, folder, mode)


def _time(kind: str, folder: Path, mode: str) -> Iterator[list[str]]:
    count = sum(path.is_file() for path in folder.rglob("*"))
    with tempfile.TemporaryDirectory() as name, deployed(Path(name), mode) as service:
        service.add_key()  # This makes the database.
        if mode != "embedded":
            service.work(processes=2)
        for label in kind, f"{kind}, again":
            started = time.perf_counter()
            _, megabytes = measure_command([*COMMAND, "import", folder], service.environment)
            eventually(lambda: service.count("assessments") == count, timeout_s=600)
            seconds = time.perf_counter() - started
            figures = f"{seconds:.1f}", f"{count / seconds:.0f}", f"{megabytes:.0f}"
            yield [f"{count:,} {label}", STACKS[mode], *figures]


def write_archive(folder: Path, headers: Sequence[Path]) -> Path:
    """Write each record in both formats, for patients who have two ECGs each."""
    for kind in "muse", "dicom":
        (folder / kind).mkdir()
    for number, header in enumerate(headers):
        ecg, taken = as_from_a_cart(read(header)), datetime(2020, 1, 1, tzinfo=UTC)
        taken += timedelta(hours=number)
        muse = muse_xml(ecg, patient_code=f"m{number // 2}", start=taken)
        dicom = dicom_bytes(
            ecg, PatientID=f"d{number // 2}", AcquisitionDateTime=f"{taken:%Y%m%d%H%M%S}"
        )
        (folder / f"muse/{number}.xml").write_bytes(muse)
        (folder / f"dicom/{number}.dcm").write_bytes(dicom)
    return folder
