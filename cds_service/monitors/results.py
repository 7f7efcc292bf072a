"""ECG results: an ORU^R01 that carries an ECG file, or that corrects or deletes such a result.

Decoding a file can keep the interpreter busy for a second, which would delay the listener's alarms.
So results are handled in a child process, which starts when the first one arrives.
"""

import asyncio
import logging
import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import replace
from datetime import tzinfo
from itertools import islice
from urllib.parse import quote

from cds_service.background import spawned_child
from cds_service.domain import dates, derive_id
from cds_service.domain.dates import Moment
from cds_service.domain.ecgs import Hl7Order, SenderVersion, Submission, WithdrawalRequest
from cds_service.domain.errors import RequestError
from cds_service.domain.patients import NO_AUTHORITY
from cds_service.fhir.diagnostic_report import is_order_number
from cds_service.fhir.observations import MDC_EVT_ALARM
from cds_service.hl7v2 import OWN_REPORT, escape
from cds_service.logs import set_up_logging
from cds_service.monitors import beds, messages
from cds_service.monitors.acknowledgements import acknowledgements, fault_for
from cds_service.monitors.attachments import Attachment, read_attachments
from cds_service.monitors.messages import Message, MessageError, ObservationGroup, Segment
from cds_service.settings import Settings
from cds_service.usecases import corrections, feeds, file_ingest
from cds_service.usecases.callers import Caller, RequestContext, context_of
from cds_service.usecases.context import AppContext
from cds_service.usecases.dispatch import UNATTENDED_LANES, Dispatcher
from cds_service.usecases.file_ingest import NoEcgFileError, Stated

AGENT = "hl7"
MAX_ORDERS = 100  # Each takes a transaction, while every other sender's results wait.

# The result statuses of OBX-11 (HL7 table 0085), which OBR-25 (table 0123) mostly shares.
_DELETED = {"D", "W"}
_WITHDRAWN = {*_DELETED, "X"}
_CORRECTED = {"C", "A", "B"}
# A final result replaces the preliminary one, even if that arrives after it.
_VERSION_NUMBERS = {"P": 1, "R": 1, "F": 2}

# OBR-4 of an ECG: by name, by LOINC's study and panel codes, or by CPT's codes for twelve leads.
_NAMES_AN_ECG = re.compile(
    rb"(?i)(?<![a-z_])E[CK]G(?![a-z_])|ele[ck]tro[ck]ardio"
    rb"|\b(11524-6|34534-8|28010-7|930(00|05|10))\b"
)
_LONGEST_QUOTED = 250  # HL7 v2.5.1 allows PV1-19 this much.
_COARSE_TIME = re.compile(r"(\d{8})(\d\d(?:\d\d)?)?([+-]\d{4})?", re.ASCII)

log = logging.getLogger(__name__)


def is_ecg_result(frame: bytes) -> bool:
    """Tell a result from a monitor's message, without parsing a frame that may be large."""
    separator = re.escape(frame.lstrip(b"\xef\xbb\xbf\r\n\t ")[3:4]) or b"|"
    field = rb"[^%b\r\n]*+" % separator

    def has(segment: bytes, number: int, start: bytes) -> bool:
        pattern = rb"%b(?:%b%b){%d}%b%b" % (segment, separator, field, number - 1, separator, start)
        return bool(re.search(pattern, frame))

    obr_4 = rb"OBR(?:%b%b){3}%b(%b)" % (separator, field, separator, field)
    orders = [found[1] for found in islice(re.finditer(obr_4, frame), messages.MAX_SEGMENTS)]
    is_ecg_order = any(_NAMES_AN_ECG.search(order[:500]) for order in orders)
    if any(order.startswith(MDC_EVT_ALARM.encode()) for order in orders):
        return False
    if has(b"OBX", 2, rb" *(ED|RP)\b"):
        is_result = is_ecg_order or not has(b"OBX", 2, rb" *NA\b")
    elif has(b"OBX", 2, rb" *NA\b") or has(b"OBX", 3, rb"[^%b\r\n]{0,200}MDC" % separator):
        return False
    else:
        is_result = is_ecg_order or has(b"OBR", 25, b"[DWX]") or has(b"OBX", 11, b"[DW]")
    header = messages.header_of(frame) if is_result else None
    return bool(header and header.text(9) == "ORU" and header.text(9, 2) != "R40")


class ResultHandler:
    """Has the child process answer each result. `default_system` is as for `MessageHandler`."""

    def __init__(self, settings: Settings, site: str, default_system: str) -> None:
        self._arguments = settings, site, default_system
        self._child: ProcessPoolExecutor | None = None

    async def answer(self, frame: bytes, sender: str) -> list[bytes]:
        """Return the acknowledgements of a result, which are positive only once that is stored."""
        child = self._child = self._child or spawned_child(_start_child, *self._arguments)
        try:
            return await asyncio.wrap_future(child.submit(_answer_in_child, frame, sender))
        except BrokenProcessPool:
            self._child = None if self._child is child else self._child
            raise

    def close(self) -> None:
        if self._child:
            self._child.shutdown(cancel_futures=True)


_reader: "_ResultReader"


def _start_child(settings: Settings, site: str, default_system: str) -> None:
    global _reader
    set_up_logging()
    _reader = _ResultReader(AppContext(settings), site, default_system)


def _answer_in_child(frame: bytes, sender: str) -> list[bytes]:
    fault, note = None, ""
    try:
        note = "" if _reader.store(frame) else OWN_REPORT
    except Exception as error:
        fault = fault_for(error)
        # The cause is not logged, as it may quote the file.
        log.warning("Refused a result from %s", sender)
    return acknowledgements(messages.header_of(frame), fault, note)


class _ResultReader:
    def __init__(self, app: AppContext, site: str, default_system: str) -> None:
        self._app, self._site, self._default_system = app, site, default_system
        self._dispatcher = Dispatcher(app, UNATTENDED_LANES)
        self._dispatcher.start()

    def store(self, frame: bytes) -> bool:
        """Store a message's ECGs and apply its deletions, after all of them have been read.

        Return False if it has only our own reports, which an interface engine may send back. Such a
        copy is no new ECG, and the copy of a retraction must withdraw nothing.
        """
        zone = self._app.settings.time_zone_of(self._site)
        message = _in_site_zone(messages.parse(frame, zone), zone)
        if message.warning:  # Unlike an alarm, a result can wait until its sender is put right.
            raise MessageError(message.warning)
        others = [group for group in message.groups if not _is_own_report(group)]
        if message.groups and not others:
            return False
        message = replace(message, groups=others)
        with feeds.sender_waiting(self._app):
            ctx = context_of(self._app, self._dispatcher, Caller(self._site, AGENT, None))
            for result in _read_results(ctx, message, self._default_system):
                if isinstance(result, Submission):
                    feeds.store_sent(ctx, result)
                elif not corrections.withdraw(ctx, result):
                    raise MessageError(
                        "The deletion matches no one ECG by its patient, OBR-3 and OBR-7, so"
                        " nothing was withdrawn"
                    )
        return True


def _is_own_report(group: ObservationGroup) -> bool:
    return any(is_order_number(group.request.text(field)) for field in (2, 3))


def _read_results(
    ctx: RequestContext, message: Message, default_system: str
) -> list[Submission | WithdrawalRequest]:
    """Read each OBR. One without an ECG is an error, unless it adds to another that has one."""
    if len(message.groups) > MAX_ORDERS:
        raise MessageError(f"The result has over {MAX_ORDERS} OBR segments. Send it in parts")
    if not (patient := beds.read_patient(ctx.site, message, default_system)):
        raise MessageError("An ECG result needs its patient, in PID-3")
    patient = ctx.app.settings.as_in_ehr(patient)
    # The cart's numbers are those of the message, unless the two have systems that are known to
    # differ. A local name, which is no URI, may stand for the site's own.
    are_known = default_system != NO_AUTHORITY and ":" in patient.system
    authority = default_system if are_known else patient.system
    person, name = beds.read_context(message), beds.name_in(beds.read_traits(message))
    stated = Stated(patient, person=person, authority=authority, name=name)

    results, without_file = [], []
    for group in message.groups:
        try:
            if result := _read_group(ctx, message, group, stated):
                results.append(result)
        except NoEcgFileError as error:
            without_file.append((_order_number(group), error))
    known_orders = {(), *(result.source.identifiers for result in results)}
    for order, refusal in without_file:
        if not results or order not in known_orders:
            raise refusal
    if not results:
        raise MessageError("The result has no ECG file. Send one in an OBX of type ED")
    return results


def _read_group(
    ctx: RequestContext, message: Message, group: ObservationGroup, stated: Stated
) -> Submission | WithdrawalRequest | None:
    """Return the ECG of one OBR, or its deletion. Return None if the OBR has only text."""
    patient = stated.patient
    assert patient
    files = read_attachments(message.header, group.rows)
    kept = [file for file in files if _status(file.row) not in _WITHDRAWN]
    stated = replace(stated, taken=_time_taken(message, group.request), is_time_rounded=True)

    def read(chosen: Sequence[Attachment], version: SenderVersion) -> Submission | None:
        attached = (("OBX-5", file.content()) for file in chosen)
        return file_ingest.read_one_of(ctx, attached, replace(stated, version=version), "OBR")

    if _is_deletion(group, files):
        version = _version(message, group, "D")
        with suppress(RequestError, MessageError):  # Its order number will do without a file.
            if ecg := read(files, version):
                return WithdrawalRequest(ecg.patient, ecg.effective, ecg.content_hash, version)
        known = file_ingest.withdrawal_by_label(ctx, patient, stated.taken, version)
        return known or WithdrawalRequest(patient, stated.taken, None, version)

    statuses = {group.request.text(25).upper(), *(_status(file.row) for file in files)}
    # A file that comes beside a deleted one replaces it.
    is_corrected = not statuses.isdisjoint(_CORRECTED | _DELETED)
    status = "C" if is_corrected else group.request.text(25).upper() or max(statuses)
    if ecg := read(kept, _version(message, group, status)):
        return replace(_known_by_any_number(message, ecg), order=_order(message, group))
    if any(row.text(2) == "RP" for row in group.rows):
        cause = "is a reference pointer, which is not fetched. Send the ECG file as type ED"
        raise NoEcgFileError(cause, "OBX-5")
    if any(row.text(2) == "ED" for row in group.rows):
        raise NoEcgFileError("has no data, or its status says that there is no result", "OBX-5")
    return None


def _is_deletion(group: ObservationGroup, files: Sequence[Attachment]) -> bool:
    """Say whether an OBR withdraws its ECG. The deletion of a PDF or a line of text does not."""
    if group.request.text(25).upper() in _WITHDRAWN or set(map(_status, group.rows)) == {"W"}:
        return True
    rows = [file.row for file in files if not file.is_pdf]
    if not files:
        rows = [row for row in group.rows if row.text(2) == "ED"]
        rows = [row for row in rows if "pdf" not in (row.data or "").lower()]
    return bool(rows) and all(_status(row) in _DELETED for row in rows)


def _status(row: Segment) -> str:
    return row.text(11).upper()


def _version(message: Message, group: ObservationGroup, status: str) -> SenderVersion:
    """Describe a result's version. A resend has the same one, even under a new message id."""
    changed = group.request.text(22)
    updated_at = None
    with suppress(ValueError):  # It only orders corrections, so a bad one is not refused.
        updated_at = messages.read_time(changed or message.header.text(7), message.zone)
    return SenderVersion(
        identifiers=_order_number(group),
        revision=derive_id(status, changed),
        amends=status == "C",
        in_error=status == "D",
        number=_VERSION_NUMBERS.get(status),
        updated_at=updated_at,
    )


def _order_number(group: ObservationGroup) -> tuple[str, ...]:
    """Return the filler's order number (OBR-3), or else the placer's, as an identifier."""
    for field in 3, 2:
        if number := beds.checked_identifier(group.request.text(field), f"OBR-{field}"):
            issuer = quote((group.request.text(field, 3) or group.request.text(field, 2))[:200])
            return (f"urn:ecg-cds:obr-{field}:{issuer}|{number}",)
    return ()


def _order(message: Message, group: ObservationGroup) -> Hl7Order | None:
    """Return what the report is to quote. A field that is too long is left out, and never cut."""
    places = (group.request, 2), (message.visit, 19), (message.visit, 2)
    fields = (segment.joined(number, escape) for segment, number in places)
    order = Hl7Order(*(text if len(text) <= _LONGEST_QUOTED else "" for text in fields))
    return order if order.placer_number or order.visit_number else None


def _time_taken(message: Message, request: Segment) -> Moment | None:
    """Read OBR-7. Unlike a monitor's times, it may stop at the minute, the hour or the day."""
    text = request.text(7)
    if coarse := _COARSE_TIME.fullmatch(text):
        day, clock, offset = coarse.groups("")
        if not clock:
            return dates.read_ecg_time(f"{day[:4]}-{day[4:6]}-{day[6:]}", "OBR-7")
        request = Segment(request.name, {(7, 1, 1, 1): f"{day}{clock:0<6}{offset}"})
    time = message.time(request, 7)
    return dates.read_ecg_time(time.isoformat(), "OBR-7") if time else None


def _in_site_zone(message: Message, zone: tzinfo | None) -> Message:
    """Prefer the site's zone to MSH-7's offset if they agree, as an ECG may be from last summer."""
    sent = message.time(message.header, 7) if zone else None
    agrees = sent and sent.utcoffset() == sent.astimezone(zone).utcoffset()
    return replace(message, zone=zone) if agrees else message


def _known_by_any_number(message: Message, ecg: Submission) -> Submission:
    """Accept a file whose record number is any of those in PID-3, and not only the chosen one."""
    assert message.patient
    pid = message.patient
    numbers = {pid.text(3, repetition=at).lstrip("0") for at in pid.repetitions(3)}
    origin, others = ecg.origin, numbers - {ecg.patient.value.lstrip("0")}
    if origin and origin.patient and origin.patient.value.lstrip("0") in others:
        return replace(ecg, origin=replace(origin, patient=None))
    return ecg
