"""FHIR dates and times, which may stop at the year, the month or the day."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo

from cds_service.domain import now
from cds_service.domain.errors import RequestError, UnusableError

_DATE = re.compile(r"\d{4}(-\d\d){0,2}", re.ASCII)
_ZONE = re.compile(r"(Z|[+-]((0\d|1[0-3])(:?[0-5]\d)?|14(:?00)?))\Z")

# These limits on possible dates are the project's own choices.
# A clock that writes local time as UTC runs up to 14 hours ahead.
CLOCK_TOLERANCE = timedelta(days=1)
# The oldest verified age is 122. The margin admits 1900-01-01, which records use for "unknown".
MAX_AGE_YEARS = 150
EARLIEST_ECG_YEAR = 1900


@dataclass(frozen=True, slots=True, order=True)
class Moment:
    """`text` is a valid FHIR dateTime, and `instant` the earliest time that it covers."""

    instant: datetime
    text: str

    @property
    def has_time_of_day(self) -> bool:
        return "T" in self.text


def read_moment(text: str, element: str) -> Moment:
    """Parse a FHIR dateTime. `element` names where it came from, for the error."""
    text = text.strip()
    try:
        if _DATE.fullmatch(text):
            return Moment(datetime.fromisoformat(_first_day(text)).replace(tzinfo=UTC), text)
        time = datetime.fromisoformat(text)
        if time.tzinfo and _ZONE.search(text):
            return Moment(time.astimezone(UTC), time.isoformat())
    except (ValueError, OverflowError):
        raise UnusableError("not a dateTime such as 2026-03-01T09:30:00+01:00", element) from None
    raise UnusableError("a time of day needs a time zone, such as Z or +01:00", element)


def read_date(text: str, element: str) -> date:
    """Return the first day that a date covers. A time of day after it is ignored."""
    day = text.strip().partition("T")[0]
    try:
        return date.fromisoformat(_first_day(day) if _DATE.fullmatch(day) else day)
    except ValueError:
        raise UnusableError("not a date such as 1950-03-01", element) from None


def read_ecg_time(text: str, element: str) -> Moment:
    return possible_ecg_time(read_moment(text, element), element)


def read_birth_date(text: str, element: str) -> date:
    return possible_birth_date(read_date(text, element), element)


def day_in(text: str | None) -> date | None:
    """Return the day of a date, or None if it cannot be read. This suits dates that only sort."""
    with suppress(UnusableError):
        return read_date(text or "", "")
    return None


def in_zone(time: datetime, zone: tzinfo | None) -> datetime:
    """Give a time that has no zone this one, or with None that of the machine."""
    if time.tzinfo:
        return time
    return time.replace(tzinfo=zone) if zone else time.astimezone()


def read_day(text: str | None, name: str) -> date | None:
    """Read the day that a user gave as the filter `name`, if they gave one."""
    if not text:
        return None
    with suppress(ValueError):
        if EARLIEST_ECG_YEAR <= (day := date.fromisoformat(text)).year < 3000:
            return day
    raise RequestError("must be a day such as 2026-03-01", name)


def local_time(when: datetime | str, zone: tzinfo | None, *, seconds: bool = False) -> str:
    """Word an instant or a FHIR dateTime in a site's zone, as in "2026-03-01 09:30 CET".

    None stands for the machine's zone. A date with no time of day is given as it is.
    """
    if isinstance(when, str):
        if _DATE.fullmatch(when):
            return when
        when = datetime.fromisoformat(when)
    local = when.astimezone(zone)
    zone_name = local.tzname() or ""
    # A zone that has no abbreviation is named by its offset, such as "+04".
    zone_name = f"UTC{zone_name}" if zone_name.startswith(("+", "-")) else zone_name
    return f"{local:%Y-%m-%d %H:%M}{f':{local:%S}' if seconds else ''} {zone_name}"


def possible_birth_date(born: date, element: str) -> date:
    """Return a birth date, or refuse it if no patient can have it."""
    if born > (now() + CLOCK_TOLERANCE).date():
        raise UnusableError("is in the future", element)
    if born.year < now().year - MAX_AGE_YEARS:
        raise UnusableError(f"is more than {MAX_AGE_YEARS} years ago", element)
    return born


def possible_ecg_time(taken: Moment, element: str) -> Moment:
    """Return the time of an ECG, or refuse it if no ECG can have been taken then."""
    if taken.instant > now() + CLOCK_TOLERANCE:
        raise UnusableError("is in the future. Check the recorder's clock", element)
    if taken.instant.year < EARLIEST_ECG_YEAR:
        raise UnusableError(f"is before {EARLIEST_ECG_YEAR}. Check the recorder's clock", element)
    return taken


def is_born_after(born: date | None, taken: Moment | None) -> bool:
    """Say whether a birth date is after an ECG, comparing at the precision of the ECG's date."""
    day = taken.text[: len("YYYY-MM-DD")] if taken else ""
    return bool(born and day and born.isoformat()[: len(day)] > day)


def _first_day(partial_date: str) -> str:
    return f"{partial_date}-01-01"[: len("YYYY-MM-DD")]
