"""Reads the arrhythmia alarms in an IHE PCD-04 (Report Alert) message.

In that profile an *indication* is one message's report on an alarm, and its *facets* are the OBX
rows that give the event, the phase and the state. Codes are from ISO/IEEE 11073-10101 (MDC).
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from cds_service.domain.ecgs import START_PHASES, AlarmEnd, MonitorOrigin, QuotedAlarm
from cds_service.fhir.observations import ALARM_BY_MDC_CODE, MDC_EVT_ALARM, UNKNOWN_ALARM
from cds_service.hl7v2 import escape
from cds_service.monitors.beds import checked_identifier
from cds_service.monitors.messages import Message, MessageError, ObservationGroup, Segment

MAX_ALARMS = 8

_NAME_PREFIX = re.compile(r"^(MDCX?|MNDRY)?_?(EVT_)?(ECG_)?")
# Each pattern must match an event's whole name, once its prefix and all non-letters are removed.
_VT, _VF = "(V|VENT|VENTRICULAR)TAC(H|HY|HYCARDIA)?|VT", "(V|VENT|VENTRICULAR)FIB(RILLATION)?|VF"
_ALARM_BY_NAME = {
    "asystole": "ASYSTOLE|ASY",
    "bradycardia": "(SINUS)?BRADY(CARDIA)?EXTREME|EXTREMEBRADY(CARDIA)?",
    "tachycardia": "(SINUS)?TACHY(CARDIA)?EXTREME|EXTREMETACHY(CARDIA)?",
    "vt": f"({_VT})(SUST(AINED)?)?",
    "vf": _VF,
    "vf-vt": f"({_VF})({_VT}|TACHY?)|({_VT})({_VF}|FIB)",
    "plain-bradycardia": "(SINUS)?BRADY(CARDIA)?",
    "plain-tachycardia": "(SINUS)?TACHY(CARDIA)?",
    "non-sustained-vt": f"({_VT})NONSUST(AINED)?|NONSUST(AINED)?({_VT})|NSVT",
}
_END_PHASES = ("end", "stop", "reset", "inactivate", "acknowledged")
_OVER_STATES = ("inactive", "latched")
# For each facet: its name and its codes in OBX-3, and the last part of its OBX-4. The first code
# is the one in the IHE PCD Technical Framework, and the second is one that some vendors send.
_FACETS = {
    "phase": ("EVENT_PHASE", ("68481", "68165"), "3"),
    "state": ("ALARM_STATE", ("68482", "68166"), "4"),
    "source": ("ALERT_SOURCE", ("68480", "68164"), "2"),
    "inactivation": ("INACTIVATION_STATE", ("68483",), "5"),
    "priority": ("ALARM_PRIORITY", ("68484", "68168"), "6"),
    "type": ("ALERT_TYPE", ("68485",), "7"),
}
_PHASES = (*START_PHASES, *_END_PHASES, "continue", "update", "escalate", "deescalate", "present")
_FACET_VALUES = {
    "phase": _PHASES,
    "state": ("active", *_OVER_STATES),
    "priority": ("pn", "pl", "pm", "ph"),
    "type": ("sp", "st", "sa"),
}
_QUOTED_FACETS = "source", "inactivation", "priority", "type"
_QUOTED_OBX_FIELDS = 2, 3, 4, 5, 6, 7, 8, 14, 18
_ENTITY_ID_PARTS = 1, 2, 3, 4  # an EI: the id, and the three parts of its authority
_LONGEST_QUOTED = 1500  # IHE allows PID-3 six identifiers of 250 characters.
_MAX_SENDING_DELAY = timedelta(seconds=2)  # our choice, from an event to its message


@dataclass(frozen=True, slots=True)
class Indication:
    """One message's report on an alarm. `time` is the moment to assess, by the monitor's clock."""

    name: str
    time: datetime | None
    origin: MonitorOrigin


def read_indications(message: Message, bed: str) -> list[Indication]:
    """Return the alarms that need a verdict: those for an arrhythmia that starts or goes on."""
    is_alarm = message.header.text(9, 2) == "R40"
    if is_alarm and not any(any(_event_rows(group)) for group in message.groups):
        raise MessageError("The alarm has no OBX that names its event, such as 199684")
    found = (
        _read_indication(message, group, bed)
        for group in message.groups
        if is_alarm or group.request.text(4) == MDC_EVT_ALARM
    )
    indications = [indication for indication in found if indication]
    if len(indications) > MAX_ALARMS:
        raise MessageError(f"The message has over {MAX_ALARMS} alarms")
    return indications


def read_ends(message: Message, bed: str) -> list[AlarmEnd]:
    """Return the arrhythmia alarms that an ORU^R40 reports to be over or answered."""
    ends = []
    for group in message.groups:
        if _has_ended(group) and (event := _read_event(group)):
            state = _read_facet(group, "state")
            over = state if state and state in _OVER_STATES else ""
            ends.append(AlarmEnd(event[1], bed, _alarm_id(group.request), over))
    return ends[:MAX_ALARMS]


def _has_ended(group: ObservationGroup) -> bool:
    phase = _read_facet(group, "phase") or "start"
    is_over = phase not in START_PHASES and _read_facet(group, "state") in _OVER_STATES
    return is_over or phase in _END_PHASES


def _read_event(group: ObservationGroup) -> tuple[Segment, str] | None:
    """Return the row that names an arrhythmia, and the type of the alarm."""
    named = ((row, _alarm_type(number, name)) for row, number, name in _event_rows(group))
    if not (events := [(row, name) for row, name in named if name]):
        return None
    event, name = events[0]
    # One verdict answers the whole OBR, and refuting one event would silence the other.
    return event, name if all(other == name for _, other in events) else UNKNOWN_ALARM


def _read_indication(message: Message, group: ObservationGroup, bed: str) -> Indication | None:
    if not (found := _read_event(group)):
        return None
    event, name = found
    phase = _read_facet(group, "phase") or "start"
    starts = phase in START_PHASES
    # Once the event is over, fresh signal would refute an alarm that is latched for it.
    if _has_ended(group):
        return None

    request = group.request
    began, written = message.time(event, 14), message.time(request, 7)
    # A follow-up may repeat the time of the start, and must be assessed on its own signal.
    if not starts and began and written and written - began > _MAX_SENDING_DELAY:
        began = None
    origin = MonitorOrigin(
        bed,
        alarm_id=checked_identifier(_alarm_id(request), "OBR-29"),
        indication=checked_identifier(request.joined(3), "OBR-3"),
        message_id=checked_identifier(message.header.text(10), "MSH-10"),
        phase=phase,
        doubt="The alarm's codes and names disagree" if name == UNKNOWN_ALARM else None,
        quoted=_quoted(message, group, event),
    )
    return Indication(name, began or written, origin)


def _alarm_id(request: Segment, write: Callable[[str], str] = str) -> str:
    """Return the OBR-3 of the alarm's first indication, which a follow-up gives in OBR-29."""
    parent = 2 if any(path[:3] == (29, 1, 2) for path in request.values) else 1
    parts = (write(request.text(29, parent, number)) for number in _ENTITY_ID_PARTS)
    return "^".join(parts).rstrip("^") or request.joined(3, write)


def _quoted(message: Message, group: ObservationGroup, event: Segment) -> QuotedAlarm:
    """Return what the verdict is to repeat. A field that is too long is left out, and never cut."""

    def quote(segment: Segment | None, field: int) -> str:
        text = segment.encoded(field) if segment else ""
        return text if len(text) <= _LONGEST_QUOTED else ""

    rows = {facet: _facet_row(group, facet) for facet in _QUOTED_FACETS}
    return QuotedAlarm(
        processing_id=quote(message.header, 11),
        identifiers=quote(message.patient, 3),
        born=quote(message.patient, 7),
        sex=quote(message.patient, 8),
        patient_class=quote(message.visit, 2),
        location=quote(message.visit, 3),
        visit_number=quote(message.visit, 19),
        parent=_alarm_id(group.request, escape).replace("^", "&"),
        indication=quote(group.request, 3),
        state=_read_facet(group, "state") or "active",
        rows={
            facet: [(number, text) for number in _QUOTED_OBX_FIELDS if (text := quote(row, number))]
            for facet, row in {"event": event, **rows}.items()
            if row and (facet == "event" or row is not event)
        },
    )


def _event_rows(group: ObservationGroup) -> Iterator[tuple[Segment, str, str]]:
    """Yield each row that may name an event, with the number and the name that it gives."""
    for row in group.rows:
        number, name = row.text(3), row.text(3, 2)
        if row.samples is not None or "_ATTR_" in name or "_DEV_" in name or not (number or name):
            continue
        if number == MDC_EVT_ALARM or name == "MDC_EVT_ALARM":
            number, name = row.text(5), row.text(5, 2)
        if number or name:
            yield row, number, name or number


def _alarm_type(number: str, name: str) -> str | None:
    """Return the alarm type of an event's code and name, or `UNKNOWN_ALARM` if they disagree."""
    letters = re.sub("[^A-Z]", "", _NAME_PREFIX.sub("", name[:100].upper()))
    by_name = next((a for a, names in _ALARM_BY_NAME.items() if re.fullmatch(names, letters)), None)
    by_number = ALARM_BY_MDC_CODE.get(number)
    if not by_number or by_number == by_name:
        return by_name
    # Free text contradicts no code if it is unknown, or is "Tachycardia" for the extreme kind.
    is_loose = by_name in (None, f"plain-{by_number}") and not name.upper().startswith("MDC")
    return (
        by_number
        if is_loose or (by_number == "vf-vt" and by_name in ("vf", "vt"))
        else UNKNOWN_ALARM
    )


def _read_facet(group: ObservationGroup, facet: str) -> str | None:
    row = _facet_row(group, facet)
    return _facet_value(row) if row else None


def _facet_value(row: Segment) -> str:
    return row.text(5).lower().replace("-", "").replace(" ", "_")


def _facet_row(group: ObservationGroup, facet: str) -> Segment | None:
    """Find a facet by its name, or else by its code, which vendors mix up, or else by OBX-4."""
    name, numbers, position = _FACETS[facet]
    rows = [
        *(row for row in group.rows if name in row.text(3, 2).upper()),
        *(row for row in group.rows if row.text(3) in numbers),
        *(row for row in group.rows if row.text(4).rpartition(".")[2] == position),
    ]
    known = _FACET_VALUES.get(facet)
    return next(
        (row for row in rows if (_facet_value(row) in known if known else row.text(5))), None
    )
