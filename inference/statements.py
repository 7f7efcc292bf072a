"""Coded statements, and the catalogue that gives each its wording, severity and codings.

The catalogue is `statements.toml`. Its header explains the fields of an entry.
"""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from enum import StrEnum
from functools import cache
from numbers import Integral
from pathlib import Path
from string import Formatter
from typing import Any, Literal

import msgspec


class Severity(StrEnum):
    """How severe a trace is, without regard to the chart. The most severe member comes first."""

    CRITICAL = "critical"
    URGENT = "urgent"
    ABNORMAL = "abnormal"
    UNREADABLE = "unreadable"
    BORDERLINE = "borderline"
    NORMAL = "normal"


REASSURING = (Severity.NORMAL, Severity.BORDERLINE)
"""The severities that a reader may take for an all-clear."""

_DEFAULT_INDICATORS = {Severity.CRITICAL: "critical", Severity.URGENT: "warning"}
# Without these words, a time such as 5:20:00 would be read as a time of day.
_FROM_START = " from the start"
_DOUBT = re.compile(r"\b(possible|probabl[ey]|suspected|may be|not excluded)\b", re.IGNORECASE)
_HYPHEN_AS_SIGN = re.compile(r"(?<= )-(?=\d)")


class CatalogueEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of `statements.toml`, with its defaults filled in."""

    severity: Severity
    text: str | tuple[str, ...]
    criteria: str
    source: str
    topic: str
    indicator: Literal["info", "warning", "critical"]
    label: str | None = None
    scp: str | None = None
    snomed: str | None = None
    from_scp: tuple[str, ...] = ()
    threshold: float = 0.5
    action: str | None = None
    confirmed_action: str | None = None
    overrides: tuple[str, ...] = ()
    only_if_normal: bool = False
    headline: str = "{text}"
    mention: str | None = None
    listed: bool = True
    time: str = " at {time}"
    unassessed: str = " ({checks} not assessed)"
    variants: dict[str, "CatalogueEntry"] = {}

    @property
    def wordings(self) -> tuple[str, ...]:
        return (self.text,) if isinstance(self.text, str) else self.text

    @property
    def name(self) -> str:
        """The statement's name in a list of choices: its `label`, or else its text."""
        return self.label or self.wordings[-1]

    def probability(self, scp_probabilities: Mapping[str, float]) -> float:
        """Sum the twelve-lead model's probabilities of the codes in `from_scp`, up to 1."""
        return min(1.0, sum(scp_probabilities.get(scp, 0) for scp in self.from_scp))


def read_catalogue(toml: str) -> dict[str, CatalogueEntry]:
    """Return the entries of a catalogue by their codes. Raises `ValueError` for a faulty one."""
    catalogue = {}
    for code, fields in tomllib.loads(toml).items():
        changes = fields.pop("variants", {})
        for each in fields, *changes.values():
            # A variant with an action of its own must not inherit the confirmed form of another.
            if "action" in each:
                each.setdefault("confirmed_action", each["action"])
        variants = {name: _with_defaults(code, fields | changes[name]) for name in changes}
        try:
            entry = _with_defaults(code, fields) | {"variants": variants}
            catalogue[code] = msgspec.convert(entry, CatalogueEntry)
        except msgspec.ValidationError as error:
            raise ValueError(f"The catalogue's entry {code} is faulty: {error}") from error
    return catalogue


def _with_defaults(code: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {
        "topic": "ecg" + code.title().replace("-", ""),
        "indicator": _DEFAULT_INDICATORS.get(fields.get("severity", ""), "info"),
    } | fields


CATALOGUE = read_catalogue(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@dataclass(frozen=True, slots=True)
class Statement:
    """One thing that an ECG shows. Make one with `Statement.of`.

    Attributes
    ----------
    code : str
        The statement's entry in the catalogue, such as ``"pause"``.
    text : str
        The catalogue's wording with the measured values, such as ``"Pause of 4.2 s"``.
    values : dict
        The measured values, whose names end in their units.
    start_s, end_s : float or None
        When it was seen, in seconds from the start of the recording.
    probability : float or None
        The model's probability, if a model made the statement.
    variant : str or None
        The variant of the entry that applies, if any. It can have another severity and wording.
    """

    code: str
    text: str
    values: dict[str, int | float] = field(default_factory=dict)
    start_s: float | None = None
    end_s: float | None = None
    probability: float | None = None
    variant: str | None = None

    @classmethod
    def of(
        cls,
        code: str,
        /,
        *,
        start_s: float | None = None,
        end_s: float | None = None,
        probability: float | None = None,
        variant: str | None = None,
        **values: float | str | None,
    ) -> "Statement":
        """Make a statement in the first of its wordings for which no value is missing or None.

        A value that is a string, such as the names of leads, goes into the text alone.
        """
        words = {name: value for name, value in values.items() if isinstance(value, str)}
        measured = {
            name: int(value) if isinstance(value, Integral) else float(value)
            for name, value in values.items()
            if value is not None and name not in words
        }
        known = words | measured
        for wording in entry_of(code, variant).wordings:
            if all(name in known for _, name, _, _ in Formatter().parse(wording) if name):
                start_s, end_s = (None if at is None else float(at) for at in (start_s, end_s))
                text = _HYPHEN_AS_SIGN.sub("−", wording.format_map(known))
                return cls(code, text, measured, start_s, end_s, probability, variant)
        raise ValueError(f"No wording of {code} fits the values {sorted(known)}")

    @property
    def entry(self) -> CatalogueEntry:
        return entry_of(self.code, self.variant)

    @property
    def severity(self) -> Severity:
        return self.entry.severity

    @property
    def scp(self) -> str | None:
        """The SCP-ECG code as PTB-XL spells it, if the statement has one."""
        return self.entry.scp

    @property
    def snomed(self) -> str | None:
        """The SNOMED CT code. A wording in doubt has none, as the code would state a diagnosis."""
        return None if _DOUBT.search(self.text) else self.entry.snomed

    def with_time_in_text(self) -> "Statement":
        """Add the time to the text, so that a reader can find the place in a long recording."""
        if self.start_s is None:
            return self
        return replace(self, text=self.text + self._time_in_text + _FROM_START)

    @property
    def text_without_time(self) -> str:
        """The text before `with_time_in_text`. Release 0.2.0 did not write "from the start"."""
        return self.text.removesuffix(_FROM_START).removesuffix(self._time_in_text)

    @property
    def _time_in_text(self) -> str:
        return self.entry.time.format(time=timedelta(seconds=int(self.start_s or 0)))

    def with_unassessed(self, checks: str) -> "Statement":
        """Add to the text what the leads could not show, such as "ST segment"."""
        return replace(self, text=self.text + self.entry.unassessed.format(checks=checks))


def count_if_several(count: int) -> int | None:
    """Leave out a count of one, so that a statement takes its singular wording."""
    return count if count > 1 else None


@cache
def rank(code: str, variant: str | None = None) -> tuple[int, bool, int]:
    """Return a key that sorts the gravest first: by severity, indicator and place in the catalogue.

    A normal variant of an abnormal entry comes last, so that it is never a normal ECG's headline.
    """
    entry, place = entry_of(code, variant), list(CATALOGUE).index(code)
    if entry.severity is Severity.NORMAL and CATALOGUE[code].severity is not Severity.NORMAL:
        place += len(CATALOGUE)
    return list(Severity).index(entry.severity), entry.indicator == "info", place


def resolve(detected: Iterable[Statement]) -> tuple[Statement, ...]:
    """Drop the statements that another one overrides, and put the gravest first."""
    ranked = sorted(detected, key=lambda statement: rank(statement.code, statement.variant))
    overridden = {code for statement in ranked for code in statement.entry.overrides}
    if any(statement.severity is not Severity.NORMAL for statement in ranked):
        overridden |= {statement.code for statement in ranked if statement.entry.only_if_normal}
    return tuple(statement for statement in ranked if statement.code not in overridden)


def entry_of(code: str, variant: str | None = None) -> CatalogueEntry:
    return CATALOGUE[code].variants[variant] if variant else CATALOGUE[code]
