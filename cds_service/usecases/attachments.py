"""Use case: turn the ECG file that is attached to a FHIR resource into a submission."""

from dataclasses import replace
from functools import partial

from cds_service.domain.ecgs import Submission, WithdrawalRequest
from cds_service.domain.errors import ConflictError, RequestError, UnusableError
from cds_service.domain.patients import ChartUpdate, Patient
from cds_service.fhir import waveforms, wire
from cds_service.fhir.documents import DOCUMENT_TYPES, EcgDocument, Neighbours
from cds_service.fhir.observations import (
    EcgObservation,
    WithdrawnError,
    read_message,
    read_sender_version,
    read_subject,
)
from cds_service.usecases import file_ingest
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.file_ingest import NoEcgFileError
from cds_service.usecases.returned_reports import NOTHING_TO_STORE, without_own


def read_ecg(
    ctx: RequestContext, ecg: EcgObservation | EcgDocument, patient: Patient, neighbours: Neighbours
) -> Submission | WithdrawalRequest:
    """Return a resource's ECG, or its withdrawal. A PDF beside a document's ECG is passed over.

    Raises `NoEcgFileError` if nothing that is attached is in a format that is read.
    """
    if isinstance(ecg, EcgObservation):
        return ecg.withdrawal_request(patient) if ecg.withdrawn else ecg.submission(patient)
    if not ecg.withdrawn:
        return _read_attached(ctx, ecg, patient, neighbours)
    try:
        attached = _read_attached(ctx, ecg, patient, neighbours)
    except RequestError:
        return _withdrawal_without_file(ctx, ecg, patient)
    return WithdrawalRequest(patient, attached.effective, attached.content_hash, attached.source)


def is_merely_no_ecg(document: EcgDocument, error: RequestError) -> bool:
    """Say whether an error only means that a document has no waveform, as most in a chart do not.

    It means more if an ECG file is another patient's, or is faulty in a document coded as an ECG.
    """
    is_uncoded = not (document.is_coded_as_ecg or isinstance(error, ConflictError))
    return is_uncoded or isinstance(error, NoEcgFileError)


def read_any_message(ctx: RequestContext, message: wire.Resource) -> tuple[Submission, ChartUpdate]:
    """Return the one ECG of a message and what it says of the patient, or raise `WithdrawnError`.

    The ECG is an Observation's waveform, or else a file that is attached to a document.
    """
    sent, select = list(message.members()), partial(without_own, ctx)
    members = select(sent)
    if sent and not members:
        raise UnusableError(NOTHING_TO_STORE, message.path)
    documents = [EcgDocument.of(member) for member in members if member.type in DOCUMENT_TYPES]
    documents = [each for each in documents if each.may_hold_ecg or each.resource is message]
    if not documents or any(map(_has_waveform, members)):
        return read_message(ctx.site, message, ctx.active.codes, select)

    found, refusals, neighbours = [], [], Neighbours(members)
    for document in sorted(documents, key=lambda each: not each.is_coded_as_ecg):  # For the error.
        try:
            patient, update = read_subject(ctx.site, document, members, ctx.active.codes, select)
            ecg = read_ecg(ctx, document, patient, neighbours)
            found.append((ecg, update, document.resource.path))
        except RequestError as error:
            if not is_merely_no_ecg(document, error):
                raise
            refusals.append(error)
    # An ECG may come beside the withdrawn one that it replaces.
    found = [each for each in found if isinstance(each[0], Submission)] or found
    if not found:
        raise refusals[0]
    if len(found) > 1:
        raise UnusableError(f"must hold one ECG, and holds {len(found)}", message.path)
    ecg, update, path = found[0]
    if isinstance(ecg, WithdrawalRequest):
        raise WithdrawnError(ecg, path)
    return ecg, update


def _has_waveform(resource: wire.Resource) -> bool:
    is_observation = resource.type == "Observation"
    return is_observation and waveforms.has_ecg_waveform(resource.read(wire.Observation))


def _read_attached(
    ctx: RequestContext, document: EcgDocument, patient: Patient, neighbours: Neighbours
) -> Submission:
    stated = file_ingest.Stated(
        patient,
        document.start,
        encounter=document.encounter,
        version=read_sender_version(document),
        is_time_rounded=True,
        document=document,
    )
    attached, path = document.attachments(neighbours), document.resource.path
    if not (found := file_ingest.read_one_of(ctx, attached, stated, path)):
        cause = "has no ECG file in it. Attach one as base64 data, since a URL is not fetched"
        raise NoEcgFileError(cause, path)
    return replace(found, setting=document.setting)


def _withdrawal_without_file(
    ctx: RequestContext, document: EcgDocument, patient: Patient
) -> WithdrawalRequest:
    source, start = read_sender_version(document), document.start
    withdrawal = file_ingest.withdrawal_by_label(
        ctx, patient, start, source, document.period_includes
    )
    if withdrawal is None:
        cause = "the document is withdrawn, and no ECG was stored from it"
        raise NoEcgFileError(cause, f"{document.resource.path}.status")
    return withdrawal
