"""A unit's report in sentences, which the command line and the console share."""

from collections.abc import Iterator, Mapping

from cds_service.audit.unit_report import FOLLOW_UP, SampleCounts, UnitReport
from cds_service.narrative import counted
from cds_service.usecases.suppression import Objection

OBJECTIONS = {
    Objection.NO_LIMITS: "The unit had not given its monitors' limits",
    Objection.NOT_ON_TIME: "It had no time of day, or one 10 s or more from the service's clock",
    Objection.NOT_LIVE: "Its timing, or one of the patient's earlier alarms, ruled that out",
    FOLLOW_UP: "It went on, and a later message of it had to sound",
}
"""Why a `false` alarm would have sounded even with suppression on."""


def gain(report: UnitReport) -> Iterator[str]:
    """Say how many alarms there were, and what suppression would have done or did."""
    counts = report.counts
    if not counts.alarms:
        yield "No alarm was judged in this period."
        return
    yield (
        f"{counted(counts.alarms, 'alarm')} in {counted(report.bed_days, 'bed-day')}:"
        f" {report.alarms_per_bed_day:.1f} per bed and day."
    )
    if report.bed_days_from_alarms:
        yield "That rate may be too high, since some beds are known only on days with an alarm."
    yield (
        f"With suppression on, {counts.would_be_held_back} ({report.share_held_back:.0%})"
        " would have been held back."
    )
    if unlimited := report.objections.get(Objection.NO_LIMITS):
        yield (
            f"{counted(unlimited, 'false alarm')} cannot count towards that, because the monitors'"
            " limits were not known. An administrator gives them with: ecg-cds units set"
        )
    if counts.could_be_suppressed:
        yield (
            f"While it was on, {counts.could_be_suppressed} could be suppressed. A receiver has"
            f" confirmed that for {counts.suppressed or 'none'} of them."
        )


def risk(report: UnitReport) -> Iterator[str]:
    """Say what reviewers have found among the `false` verdicts."""
    sample, others = report.sample, report.other_reviews
    if rate := sample.miss_rate:
        yield (
            f"Of a random sample of {counted(sample.drawn, 'false verdict')}, {sample.reviewed}"
            f" had a review and {sample.proved_true} proved to be true: {rate.value:.1%}"
            f" (95% interval {rate.low:.1%} to {rate.high:.1%})."
        )
    elif report.counts.false:
        yield (
            "The risk of losing a true alarm is not known yet. The random sample has"
            f" {counted(sample.drawn, 'false verdict')}, and none has been reviewed."
        )
    if others.reviewed:
        yield (
            f"Outside the sample, reviewers chose {counted(others.reviewed, 'false verdict')},"
            f" and {others.proved_true} proved to be true."
        )


def misses(sample: SampleCounts) -> str:
    """Give a type's reviews with the upper end of their interval, since "0 of 1" proves little."""
    rate = sample.miss_rate
    return f"{sample.proved_true} of {sample.reviewed}, up to {rate.high:.1%}" if rate else ""


def leads(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{lead} ({count})" for lead, count in counts.items())
