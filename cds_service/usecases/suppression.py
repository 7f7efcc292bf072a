"""The suppression policy: when the service tells a client that it may silence an alarm.

A verdict is only advice. An alarm is suppressed if, and only if, all of these hold:

1. Its verdict is `false`. Any doubt about the signal, the patient or the clocks makes the verdict
   `uncertain`: see `inference.alarms` and `assessing.reason_to_withhold`.
2. Its unit has turned suppression on for that type of alarm.
3. It was judged by the monitor's own limits, and not by a default definition.
4. It has a time of day, which is within `SUPPRESSION` of the service's clock.

An alarm from a bedside monitor, over HL7 v2, must meet two more conditions:

5. Its time agrees with that of its waveforms and with the service's clock: `objection_to_timing`.
6. None of the patient's recent alarms rules that out: `objection_from_earlier_alarms`.

An objection clears `MonitorOrigin.is_live`, which is stored with the alarm, and becomes a note on
its assessment. `objection_to` applies all but the unit's switch, so that a unit's report can say
what would have been held back. `suppress_until` makes the decision. Every limit here is the
project's own choice.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum

import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.ecgs import START_PHASES, Ecg, Submission
from cds_service.domain.patients import UNIDENTIFIED, Chart
from cds_service.store import monitors
from inference.alarms.alarm import ALARMS, Verdict

# A suppression ends this long after the alarm's time, so an alarm that goes on is judged again.
SUPPRESSION = timedelta(seconds=10)
MAX_CLOCK_DIFFERENCE_S = 2.0
LOOK_BACK = timedelta(hours=1)

# HL7 v2 alarms do not say whether CPR is under way, and chest compressions look like a pulse.
_ARREST_ALARMS = ("asystole", "vf", "vf-vt", "vt")
_AFTER_ARREST = (
    "The patient had a true asystole, VF or VT alarm in the last hour and may be having CPR, so"
    " this alarm is not suppressed."
)
_UNREFUTED = "This alarm has not been found false from its start on, so it is not suppressed."


class Objection(StrEnum):
    """Why an alarm must sound even in a unit that has turned suppression on. It is stored."""

    NOT_FALSE = "not-false"
    NOT_ON_TIME = "not-on-time"
    NOT_LIVE = "not-live"
    NO_LIMITS = "no-limits"


def objection_to(ecg: Ecg, verdict: Verdict, judged_at: datetime) -> Objection | None:
    """Say why an alarm must sound whatever its unit's switch, if it must."""
    alarm = ecg.alarm
    assert alarm
    if verdict is not Verdict.FALSE:
        return Objection.NOT_FALSE
    # A verdict holds only at the alarm's time, so a replayed or undated alarm is never suppressed.
    if not (ecg.effective and ecg.has_time_of_day):
        return Objection.NOT_ON_TIME
    if abs(judged_at - datetime.fromisoformat(ecg.effective)) >= SUPPRESSION:
        return Objection.NOT_ON_TIME
    if alarm.origin and not alarm.origin.is_live:
        return Objection.NOT_LIVE
    # This comes last, so that it marks the alarms to which nothing else objects.
    if any(alarm.limits.lacks(kind) for kind in ALARMS[alarm.name]):
        return Objection.NO_LIMITS
    return None


def suppress_until(db: sa.Connection, site: str, ecg: Ecg, verdict: Verdict) -> datetime | None:
    """Return the time until which an alarm may be silenced, or None if it must sound."""
    alarm = ecg.alarm
    assert alarm
    if objection_to(ecg, verdict, now()):
        return None
    setting = monitors.unit_setting(db, site, alarm.unit, alarm.name)
    return ecg.taken_at + SUPPRESSION if setting and setting.suppress else None


@dataclass(frozen=True, slots=True)
class Timing:
    """How the stated time of a monitor's alarm compares with the other clocks."""

    is_stated: bool  # whether the alarm and all of its waveforms carry their own timestamps
    age_s: float  # from that time to the alarm's arrival; negative if the monitor's clock is fast
    waveforms_ahead_s: float  # how far the waveforms go on after that time
    unread_s: float  # from the last streamed sample that was assessed to the alarm's arrival


def objection_to_timing(timing: Timing) -> str | None:
    """Say why the clocks forbid suppressing a monitor's alarm, if they do.

    A `false` verdict on the wrong stretch of waveform could silence a true alarm.
    """
    age_s = timing.age_s
    if not timing.is_stated:
        return "The alarm or its waveforms have no time of their own"
    if age_s >= SUPPRESSION.total_seconds():
        return f"The alarm arrived {age_s:.0f} s after its time, and is taken for backlog"
    if max(-age_s, timing.waveforms_ahead_s) > MAX_CLOCK_DIFFERENCE_S:
        return "The alarm's time differs from that of the waveforms or of the service"
    if timing.unread_s > MAX_CLOCK_DIFFERENCE_S:
        return f"The alarm arrived {age_s:.0f} s after its time, and its clock may be slow"
    return None


def objection_from_earlier_alarms(
    db: sa.Connection, received: monitors.MonitorAlarm, chart: Chart
) -> str | None:
    """Say why the patient's earlier alarms forbid suppressing this one, if they do.

    Every earlier message of this alarm must have been judged false, its start included: a run of
    VT can be over while its alarm, which nobody has answered yet, goes on. Alarms in the same bed
    count as the patient's unless they are known to be someone else's, since a patient may be named
    only after their arrest. The ADT feed's word is not enough, since it may report a move late.
    """
    origin, since = received.alarm.origin, received.received_at - LOOK_BACK
    assert origin
    phases = {origin.phase}
    identities = chart.identities_of(received.patient)
    for earlier, verdict in monitors.alarms_with_verdicts(db, identities, origin.bed, since):
        if (
            earlier.patient not in identities
            and _is_identified(earlier)
            and _is_identified(received)
        ):
            continue
        earlier_origin = earlier.alarm.origin
        assert earlier_origin
        if earlier.id != received.id and earlier_origin.alarm_id == origin.alarm_id:
            if verdict is not Verdict.FALSE:
                return _UNREFUTED
            phases.add(earlier_origin.phase)
        elif verdict is Verdict.TRUE and earlier.alarm.name in _ARREST_ALARMS:
            return _AFTER_ARREST
    return _UNREFUTED if phases.isdisjoint(START_PHASES) else None


def _is_identified(received: monitors.MonitorAlarm) -> bool:
    alarm = received.alarm
    assert alarm.origin
    is_unnamed = received.patient.system == UNIDENTIFIED or alarm.origin.names_nobody
    return not (is_unnamed or alarm.conflict)


def checked_against_earlier_alarms(
    db: sa.Connection, received: monitors.MonitorAlarm, chart: Chart, submission: Submission
) -> Submission:
    """Return a monitor's alarm, marked as never to be suppressed if earlier alarms object."""
    alarm = submission.alarm
    assert alarm
    if not (alarm.origin and alarm.origin.is_live):
        return submission
    if not (objection := objection_from_earlier_alarms(db, received, chart)):
        return submission
    alarm = replace(alarm, origin=replace(alarm.origin, is_live=False))
    return replace(submission, alarm=alarm, notes=(*submission.notes, objection))
