"""Use case: turn an ECG file into a submission for `ingest`, however the file has arrived.

What the file says of its patient travels with the submission. `ingest.receive` compares it with the
chart, in the transaction that stores the ECG.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from pathlib import Path

from cds_service.domain import dates, derive_id
from cds_service.domain.dates import Moment, read_moment
from cds_service.domain.ecgs import FileOrigin, SenderVersion, Submission, WithdrawalRequest
from cds_service.domain.errors import ConflictError, RequestError, UnusableError
from cds_service.domain.names import PersonName, StatedName
from cds_service.domain.patients import NO_AUTHORITY, Patient, conflicts
from cds_service.fhir import resources
from cds_service.fhir.documents import EcgDocument
from cds_service.fhir.observations import hash_of_samples
from cds_service.fhir.subjects import numbered_patient
from cds_service.store import blobs, ecgs, patients
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.waveforms import scratch_folder
from inference.signal.files import (
    RecordingFile,
    find_recording,
    is_recording,
    open_recording,
    recording_files,
    state_rate_and_unit,
)
from inference.signal.files.in_memory import DecodedFile
from inference.signal.recording import RecordingError
from knowledge.context import PatientContext

_NO_ZONE = "The file's start has no time zone, and was read in that of the site."
_DATED_BY_DOCUMENT = "The ECG has no time of its own, and was given that of its document."
_SAME_DAY = timedelta(days=1)
# Our own choice of how far a report's time may be from the cart's and still mean the same moment.
_SAME_MOMENT = timedelta(minutes=15)


class NoEcgFileError(UnusableError):
    """What was sent is in no format that is read, as opposed to an ECG file that is faulty."""


@dataclass(frozen=True, slots=True)
class Stated:
    """What the sender says about a file. The file fills in whatever is left out.

    `authority` is the identifier system of a record number that the file gives without one. The
    empty string makes that number a FHIR id, and None leaves it to the site's setting.

    `is_time_rounded` says that `taken` is a report's time. The cart's own is then used if it is
    close, so that the ECG is the same one when its file also arrives by another route. It is also
    used if it lies in the period of the `document` that the file is attached to.
    `sampling_rate_hz` and `unit` are for an uploaded CSV file that does not give its own.
    """

    patient: Patient | None = None
    taken: Moment | None = None
    person: PatientContext = field(default_factory=PatientContext)
    authority: str | None = None
    encounter: str | None = None
    version: SenderVersion = field(default_factory=SenderVersion)
    is_time_rounded: bool = False
    document: EcgDocument | None = None
    sampling_rate_hz: float | None = None
    unit: str | None = None
    name: PersonName | None = None


def read_folder(ctx: RequestContext, folder: Path, stated: Stated) -> Submission:
    """Read the one recording in a `cleanup.upload_folder`. It may be of any size.

    Its files are stored now, under the folder's hold. The ECG must be stored before that ends.
    """
    with _as_unusable():
        path = find_recording(folder)
        state_rate_and_unit(path, stated.sampling_rate_hz, stated.unit)
        recording, paths = open_recording(path), recording_files(path)
        described = _describe(ctx, recording, stated)
    files = blobs.put_files(ctx.app.database, paths, holder=folder.name)
    return _submission(recording, stated, described, files, contents=())


def read_content(
    ctx: RequestContext, content: bytes, stated: Stated, name: str = "attachment"
) -> Submission:
    """Read a recording that is one file, in memory. It is stored together with its ECG."""
    with scratch_folder(ctx.app.settings) as folder:
        (path := folder / name).write_bytes(content)
        with _as_unusable(lambda: is_recording(path)):
            recording, kept_as = open_recording(path), recording_files(path)
            described = _describe(ctx, recording, stated)  # Its notes may read the file.
    files = dict.fromkeys(kept_as, hashlib.sha256(content).hexdigest())
    return _submission(recording, stated, described, files, [content])


def read_one_of(
    ctx: RequestContext, attached: Iterable[tuple[str, bytes]], stated: Stated, element: str
) -> Submission | None:
    """Read the one ECG among the files of a report, or return None if that has no files.

    Each file comes with its place in the message, and `element` is the report's. A PDF beside the
    ECG is passed over. Raises `NoEcgFileError` if no file is in a format that is read.
    """
    found, unread = [], []
    for place, content in attached:
        try:
            found.append(read_content(ctx, content, stated, "The attachment"))
        except NoEcgFileError as error:
            unread.append(NoEcgFileError(error.cause, place))
        except UnusableError as error:
            raise UnusableError(error.cause, place) from None
    if unread and not found:
        raise unread[0]
    # One ECG has the same start in any format. If it has none, its content must do.
    if len({(ecg.origin and ecg.origin.start) or ecg.content_hash for ecg in found}) > 1:
        raise UnusableError("has several different ECGs attached. Send each on its own", element)
    return found[0] if found else None


def withdrawal_by_label(
    ctx: RequestContext,
    patient: Patient,
    start: Moment | None,
    source: SenderVersion,
    is_in_period: Callable[[datetime], bool] = lambda _time: False,
) -> WithdrawalRequest | None:
    """Return the withdrawal of a report that comes without its file, if an ECG has its label.

    It names the ECG by the time that it is stored at, which may be its file's and not `start`.
    That time is close to `start`, or else in a period that the report gives.
    """
    with ctx.app.database.reading() as db:
        identities = patients.identities_of(db, patient)
        labelled = ecgs.labelled(db, identities, source.labels)
    if not labelled:
        return None
    times = {read_moment(each.ecg.effective, "") for each in labelled if each.ecg.effective}
    close = [time for time in times if start and _refines(time, start)]
    close = close or [time for time in times if is_in_period(time.instant)]
    return WithdrawalRequest(patient, close[0] if len(close) == 1 else start, None, source)


def read_rate(text: str | None, element: str) -> float | None:
    """Return the sampling rate in Hz that a sender has typed, if any."""
    if text and not re.fullmatch(r"\d{1,5}(\.\d+)?", text):
        raise RequestError("must be a number of samples a second, such as 500", element)
    return float(text) if text else None


def refuse_bare_record_number(ctx: RequestContext, patient: Patient) -> None:
    """Refuse a bare id that no patient has, but that is some patient's record number."""
    with ctx.app.database.reading() as db:
        people = patients.people_with(db, ctx.site, patient.value, or_id=True)
    if patient not in people and any(person.system != NO_AUTHORITY for person in people):
        cause = "is known only as a record number: give system|value, or Patient/ and an id"
        raise UnusableError(cause, "patient")


@contextmanager
def _as_unusable(is_ecg_file: Callable[[], bool] = lambda: True) -> Iterator[None]:
    try:
        yield
    except RecordingError as error:
        raise (UnusableError if is_ecg_file() else NoEcgFileError)(str(error)) from None


@dataclass(frozen=True, slots=True)
class _Description:
    """Whose ECG a file is and when it was taken, by the sender and the file together."""

    patient: Patient
    named_in_file: Patient | None
    person: PatientContext
    effective: Moment | None
    notes: tuple[str, ...]


def _describe(ctx: RequestContext, recording: RecordingFile, stated: Stated) -> _Description:
    facts, given, settings = recording.facts, stated.person, ctx.app.settings
    if facts.birth_date:
        dates.possible_birth_date(facts.birth_date, "The birth date in the file's header")
    if differing := conflicts(given, PatientContext(facts.birth_date, facts.sex)):
        cause = f"The file's header conflicts with the {' and '.join(differing)} given"
        raise ConflictError(cause, remedy="Check that the file is this patient's")
    birth_date = max(filter(None, (given.birth_date, facts.birth_date)), default=None)

    authority = settings.authority_of(ctx.site) if stated.authority is None else stated.authority
    named = numbered_patient(ctx.site, facts.patient_code, facts.patient_authority or authority)
    named = named and settings.as_in_ehr(named)
    if not (patient := stated.patient or named):
        raise UnusableError("The file names no patient. Upload it with the patient's identifier")
    effective, time_notes = _start_of(stated, facts.start, settings.time_zone_of(ctx.site))
    person = PatientContext(birth_date, given.sex or facts.sex)
    return _Description(patient, named, person, effective, (*recording.notes, *time_notes))


def _submission(
    recording: RecordingFile,
    stated: Stated,
    described: _Description,
    files: Mapping[str, str],
    contents: Sequence[bytes],
) -> Submission:
    decoded = recording if isinstance(recording, DecodedFile) else None
    family, *given = recording.facts.name or ("",)
    name = stated.name or PersonName.of(family, given)
    return Submission(
        described.patient,
        described.effective,
        _hash_of_reading(decoded) if decoded else derive_id(*sorted(files.values())),
        resources.upload_observation(described.patient, described.effective),
        encounter=stated.encounter,
        notes=described.notes,
        recording=decoded,
        files=files,
        source=stated.version,
        name=StatedName(name) if name else None,
        origin=FileOrigin(
            described.named_in_file,
            described.person,
            recording.duration_s,
            contents,
            recording.facts.start,
            recording.is_cut_short,
        ),
    )


def _hash_of_reading(recording: DecodedFile) -> str:
    """Hash the samples and the cart's reading, as two exports of an ECG differ in other bytes."""
    return derive_id(hash_of_samples(recording), recording.facts.device)


def _start_of(
    sender: Stated, in_file: datetime | None, zone: tzinfo | None
) -> tuple[Moment | None, tuple[str, ...]]:
    """Return when a recording began, and notes on how that was chosen.

    The sender's date comes first, because it is the only remedy for a recorder's wrong clock.
    """
    stated, document = sender.taken, sender.document
    if in_file is None:
        # With no date, an old ECG would count as the patient's newest.
        issued = document.issued if document and not stated else None
        return (issued, (_DATED_BY_DOCUMENT,)) if issued else (stated, ())
    element, notes = "The start in the file's header", () if in_file.tzinfo else (_NO_ZONE,)
    recorded = read_moment(dates.in_zone(in_file, zone).isoformat(), element)
    day = recorded.text[: len("YYYY-MM-DD")]
    if stated is None or (document and document.period_includes(dates.in_zone(in_file, zone))):
        return dates.possible_ecg_time(recorded, element), notes
    # The file adds its time of day to the sender's date.
    if day.startswith(stated.text) or (sender.is_time_rounded and _refines(recorded, stated)):
        return recorded, notes
    if abs(stated.instant - recorded.instant) < _SAME_DAY:
        return stated, ()
    return stated, (f"The date given conflicts with the file's own, {day}, and was used instead.",)


def _refines(in_file: Moment, stated: Moment) -> bool:
    """Say whether a file's start is a more exact form of the time that a report gives."""
    is_close = abs(in_file.instant - stated.instant) <= _SAME_MOMENT
    return is_close or in_file.text.startswith(stated.text)
