"""Turns what a user of the library has, an array or the path of a file, into a recording."""

from collections.abc import Sequence
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from inference.signal.files import RecordingFile, is_recording, open_recording
from inference.signal.files.common import MAX_LEADS, choose_leads, to_channel
from inference.signal.files.formats import JSON, format_of
from inference.signal.lead_names import pulse_name
from inference.signal.recording import Recording, RecordingError, RecordingSource

# Readers of further formats register under this entry-point group, each named by its file suffix.
# The service adds FHIR JSON in this way, since this package cannot import it.
READERS_GROUP = "ecg_cds.readers"


def read_recording(
    path: str | PathLike[str], *, sampling_rate_hz: float | None = None, unit: str | None = None
) -> RecordingSource:
    """Open an ECG file, for `analyze` or `triage`.

    Parameters
    ----------
    path : str or Path
        A DICOM, GE MUSE, Philips Sierra, HL7 aECG, SCP-ECG, MFER, ISHNE, EDF, BDF, Apple Health or
        CSV file, or JSON with a FHIR Observation. The format is told by the content. A WFDB record
        is named by its ``.hea`` file, its signal file, or its name without a suffix.
    sampling_rate_hz : float, optional
        The rate of a plain CSV of samples that states none.
    unit : {"mV", "uV", "V", "nV"}, optional
        The unit of a plain CSV of samples that states none.

    Returns
    -------
    RecordingSource
        The ECG leads, and any pleth and arterial pressure. A Holter format is read a section at a
        time, so it may last for weeks. ``section(start_s, end_s)`` gives the samples.

    Raises
    ------
    RecordingError
        If the file is missing, damaged or in another format. The message names the cause.
    """
    file = Path(path)
    if file.is_file() and not is_recording(_header_or_file(file)):
        from importlib.metadata import entry_points  # Slow to import, and seldom needed.

        kind = "json" if format_of(file) is JSON else file.suffix.lower().lstrip(".")
        for reader in entry_points(group=READERS_GROUP, name=kind):
            return cast(RecordingSource, reader.load()(file))
    return open_recording(
        _header_or_file(file), with_pulses=True, sampling_rate_hz=sampling_rate_hz, unit=unit
    )


def open_signal_file(
    path: Path,
    *,
    with_pulses: bool = False,
    sampling_rate_hz: float | None = None,
    unit: str | None = None,
) -> RecordingFile | None:
    """Open an ECG file as a user names it. Return None for JSON, which only the service reads."""
    file = _header_or_file(path)
    if file.is_file() and format_of(file) is JSON:
        return None
    return open_recording(
        file, with_pulses=with_pulses, sampling_rate_hz=sampling_rate_hz, unit=unit
    )


def _header_or_file(path: Path) -> Path:
    """Return the WFDB header for a record's name or signal file, and any other path as it is."""
    record = path.with_suffix("") if path.suffix.lower() in (".dat", ".mat") else path
    return next(filter(Path.is_file, (Path(f"{record}.hea"), Path(f"{record}.HEA"))), path)


def as_recording(
    ecg: ArrayLike | RecordingSource, sampling_rate_hz: float | None, leads: Sequence[str] | None
) -> RecordingSource:
    """Return a recording as it is, and make one from an array of samples in mV."""
    if isinstance(ecg, str | PathLike):
        raise TypeError(f"Expected samples or a recording. Use read_recording({str(ecg)!r}).")
    if hasattr(ecg, "section") and hasattr(ecg, "duration_s"):
        if sampling_rate_hz is not None or leads is not None:
            raise TypeError("A recording has its own sampling rate and leads. Leave them out.")
        return cast(RecordingSource, ecg)
    if not isinstance(sampling_rate_hz, Real):
        raise TypeError("An array of samples needs a number as sampling_rate_hz, such as 360.")
    return _from_array(ecg, float(sampling_rate_hz), [leads] if isinstance(leads, str) else leads)


def _from_array(samples: object, rate_hz: float, leads: Sequence[str] | None) -> Recording:
    try:
        # A masked sample is a missing one, which a recording holds as NaN.
        array = np.ma.array(samples, dtype=np.float64).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise RecordingError("The samples must be numbers, and as many for each lead.") from error
    if array.ndim not in (1, 2) or not array.size:
        raise RecordingError(
            f"Expected one lead, or samples by leads; got an array of shape {array.shape}."
        )
    array = array.reshape(len(array), -1)
    sample_count, lead_count = array.shape
    if lead_count > MAX_LEADS and sample_count < lead_count:
        raise RecordingError(
            f"The array has shape {array.shape}, and needs one column for each lead. Transpose it."
        )
    if leads is None and lead_count > 1:
        raise RecordingError(f'Name the {lead_count} columns with leads=["I", "II", …].')
    names = ["ECG"] if leads is None else [str(name) for name in leads]
    if len(names) != lead_count:
        raise RecordingError(f"The array has {lead_count} columns, but leads names {len(names)}.")
    if not rate_hz > 0:
        raise RecordingError(f"sampling_rate_hz must be positive; got {rate_hz:g}.")
    units = ["mmHg" if pulse_name(name) else "mV" for name in names]
    described = [(name, unit, rate_hz) for name, unit in zip(names, units, strict=True)]
    columns = choose_leads(described, sample_count / rate_hz, with_pulses=True)
    return Recording.of(to_channel(names[i], units[i], array[:, i], rate_hz) for i in columns)
