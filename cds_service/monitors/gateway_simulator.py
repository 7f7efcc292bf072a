"""Simulates a monitors' gateway: a recording as one-second waveform messages, and its alarms."""

import math
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from cds_service.domain import now
from cds_service.fhir.observations import MDC_CODE_BY_ALARM
from cds_service.hl7v2 import escape, write_time
from inference.signal.recording import ARTERIAL, PLETH, Channel, Recording, RecordingSource

_PULSE_CODES = {
    PLETH: "150452^MDC_PULS_OXIM_PLETH^MDC",
    ARTERIAL: "150036^MDC_PRESS_BLD_ART_ABP^MDC",
}
_COUNT_DIGITS = 8
_INVALID_COUNT = -(10**_COUNT_DIGITS) - 1
_READ_AT_ONCE_S = 60


@dataclass(frozen=True, slots=True)
class GatewaySimulator:
    """Writes one bed's messages. `bed` is PV1-3 and `patient` is PID-3, both already escaped."""

    bed: str
    patient: str
    acknowledgements: str = "AL|NE"  # MSH-15 and MSH-16

    def stream(
        self, source: RecordingSource, start: datetime, until_s: float
    ) -> Iterator[tuple[float, str]]:
        """Yield a message for each second, with the time in the recording at which it ends."""
        for minute_s in range(0, math.ceil(until_s), _READ_AT_ONCE_S):
            length_s = min(_READ_AT_ONCE_S, until_s - minute_s)
            minute = source.section(minute_s, minute_s + length_s)
            for second in range(math.ceil(length_s)):
                one_second = minute.section(second, second + 1)
                began = start + timedelta(seconds=minute_s + second)
                message = self.waveforms(waveform_rows(one_second), began, one_second.duration_s)
                yield minute_s + min(second + 1, length_s), message

    def waveforms(self, rows: list[str], start: datetime, duration_s: float) -> str:
        return self._message("R01", [window(start, duration_s), *rows])

    def alarm(
        self, name: str, time: datetime, alarm_id: str, phase: str = "start", *attached: str
    ) -> str:
        """Return a PCD-04 alarm. A phase after `start` names its first indication in OBR-29."""
        at, first = write_time(time), escape(alarm_id)
        number, parent = (first, "") if phase == "start" else (uuid.uuid4().hex, f"^{first}")
        rows = [
            f"OBR|1||{number}|196616^MDC_EVT_ALARM^MDC|||{at}{'|' * 22}{parent}",
            f"OBX|1|ST|{MDC_CODE_BY_ALARM[name]}^^MDC|1.1.1.1|{name}||||||F|||{at}",
            f"OBX|2|ST|68481^MDC_ATTR_EVENT_PHASE^MDC|1.1.1.3|{phase}||||||F",
            "OBX|3|ST|68482^MDC_ATTR_ALARM_STATE^MDC|1.1.1.4|active||||||F",
        ]
        return self._message("R40", [*rows, *attached])

    def _message(self, event: str, segments: list[str]) -> str:
        header = (
            f"MSH|^~\\&|ecg-cds replay||||{write_time(now())}||ORU^{event}^ORU_{event}"
            f"|{uuid.uuid4().hex[:20]}|T|2.6|||{self.acknowledgements}"
        )
        return "\r".join([header, f"PID|||{self.patient}", f"PV1||I|{self.bed}", *segments, ""])


def window(start: datetime, duration_s: float) -> str:
    """Return the OBR that heads the waveforms of a stretch of time."""
    end = start + timedelta(seconds=duration_s)
    return f"OBR|1|||69121^MDC_OBS_WAVE_CTS^MDC|||{write_time(start)}|{write_time(end)}"


def waveform_rows(recording: Recording) -> list[str]:
    """Return the OBX segments for each channel's samples, rate, resolution and invalid value."""
    channels = enumerate((*recording.channels, *recording.pulses), 1)
    rows = (
        row for number, channel in channels for row in _channel_rows(channel, f"1.1.1.{number}")
    )
    return [f"OBX|{number}|{row}|||||R" for number, row in enumerate(rows, 1)]


def _channel_rows(channel: Channel, path: str) -> list[str]:
    samples = channel.samples.astype(float)
    # Counts are far finer than any monitor's, so that a record loses nothing whatever its gain.
    magnitude = math.ceil(math.log10(np.nanmax(np.abs(samples), initial=0) or 1))
    power = max(magnitude - _COUNT_DIGITS, -4 if channel.name == ARTERIAL else -6)
    counts = np.nan_to_num(np.rint(samples / 10.0**power), nan=_INVALID_COUNT).astype(int)
    code = _PULSE_CODES.get(channel.name) or f"131328^ECG {escape(channel.name)}^MDC"
    unit = "266016^MDC_DIM_MMHG" if channel.name == ARTERIAL else "266418^MDC_DIM_MILLI_VOLT"
    if channel.name == PLETH or not channel.calibrated:
        unit = "262656^MDC_DIM_DIMLESS"
    return [
        f"NA|{code}|{path}|{'^'.join(map(str, counts.tolist()))}|",
        f"NM|68320^MDC_ATTR_SAMPLE_RATE^MDC|{path}.1|{channel.sampling_rate_hz}|",
        f"NM|67945^MDC_ATTR_SA_MSMT_RES^MDC|{path}.2|{10.0**power:.{max(-power, 0)}f}|{unit}^MDC",
        f"NM|197376^MDC_EVT_DATA_INVALID^MDC|{path}.3|{_INVALID_COUNT}|",
    ]
