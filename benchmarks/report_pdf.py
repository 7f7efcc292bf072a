"""Times the PDFs of 200 random ptbxl ECGs and of a day's Holter, and counts their pages."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from pypdf import PdfReader

from benchmarks.holter import write_holter
from benchmarks.records import draw
from benchmarks.timing import read, times_ms
from cds_service.cli.examples import observation
from tests.support.deployment import Deployment, deployed, eventually
from tests.support.messages import MARCH, UPLOAD

ECGS = 200
HOLTER_REPEATS = 5


def run(data: Path) -> Iterator[list[str]]:
    yield [
        "Report",
        "PDFs",
        "Pages",
        "At half gain",
        "Cut off",
        "Median ms",
        "Most ms",
        "Median kB",
    ]
    headers = draw(data / "ptbxl", ECGS)
    with tempfile.TemporaryDirectory() as name, deployed(Path(name), "embedded") as service:
        service.serve(processes=1)
        ids = [service.assess(observation(read(each), each.stem, MARCH))["id"] for each in headers]
        yield ["Twelve leads", *_figures(service, ids)]

        header = write_holter(Path(name), sorted((data / "mitdb").glob("*.hea")), days=1)
        files = [("file", (p.name, p.read_bytes())) for p in (header, header.with_suffix(".dat"))]
        service.post(UPLOAD, params={"patient": "1", "date": MARCH}, files=files).raise_for_status()
        [assessment] = eventually(lambda: service.search("1"), timeout_s=600)
        yield ["24 h, 2 leads", *_figures(service, [assessment["id"]] * HOLTER_REPEATS)]


def _figures(service: Deployment, ids: Sequence[str]) -> list[str]:
    contents: list[bytes] = []

    def fetch(assessment_id: str) -> None:
        answer = service.get(f"/evidence/{assessment_id}/report.pdf")
        answer.raise_for_status()
        contents.append(answer.content)

    times = times_ms(fetch, [ids[0], *ids])
    files = [PdfReader(BytesIO(content)).pages for content in contents[1:]]
    texts = ["".join(page.extract_text() for page in pages) for pages in files]
    lengths = Counter(map(len, files))
    return [
        str(len(files)),
        ", ".join(f"{pages} in {count}" for pages, count in sorted(lengths.items())),
        *(str(sum(words in text for text in texts)) for words in ("HALF GAIN", "cut off")),
        f"{np.median(times):.0f}",
        f"{max(times):.0f}",
        f"{np.median(list(map(len, contents))) / 1000:.0f}",
    ]
