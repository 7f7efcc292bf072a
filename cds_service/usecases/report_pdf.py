"""Use case: print an ECG's report as a PDF."""

from collections.abc import Sequence

from cds_service.domain.reports import Report
from cds_service.store import demographics, ecgs
from cds_service.usecases.context import AppContext
from cds_service.usecases.waveforms import SectionReader
from inference.interpretation import Span
from inference.signal.recording import Recording, RecordingError


def pdf_of(app: AppContext, report: Report) -> bytes:
    """Return a report's PDF. The caller checks the access, and audits it.

    One version of a report gives the same bytes for as long as the patient's details, the settings
    and the release stay the same, and the waveform is kept.
    """
    # ReportLab is slow to import, and most processes never print.
    from cds_service.drawing.report import compose
    from cds_service.drawing.report_traces import NoWaveformError

    settings, site = app.settings, report.patient.site
    with app.database.reading() as db:
        who = demographics.of(db, settings, report.patient)
        stored = ecgs.find(db, report.id)
    assert stored
    reader = SectionReader(app.database, settings, stored)

    def read(spans: Sequence[Span]) -> Sequence[Recording]:
        if stored.purged:
            raise NoWaveformError("The waveform has been purged. The reading is kept.")
        try:
            return reader(spans)
        except RecordingError:
            raise NoWaveformError("The recording's file is damaged, and cannot be drawn.") from None

    with reader:
        return compose(report, who, settings.time_zone_of(site), settings.paper_size, read)
