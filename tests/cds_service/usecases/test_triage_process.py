"""The child process that judges alarms, and what happens without it."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from cds_service.usecases import triage_process
from cds_service.usecases.triage_process import TriageProcess
from inference.alarms.alarm import Limits, Verdict
from inference.alarms.triage import triage
from inference.models import ModelSet, shipped
from tests.support.deployment import eventually
from tests.support.monitor_alarms import STEADY

ALARM = STEADY, "vt", Limits()


@pytest.fixture
def judge(monkeypatch):
    """Gives a function that returns a verdict, and whether the child gave it."""
    process, judged_here = TriageProcess(), []
    monkeypatch.setattr(triage_process, "triage", lambda *a: judged_here.append(a) or triage(*a))

    def verdict(models=None):
        before = len(judged_here)
        return process.triage(*ALARM, models or shipped()), len(judged_here) == before

    others = set(multiprocessing.active_children())
    process.start(shipped())
    eventually(lambda: verdict()[1])
    (verdict.child,) = set(multiprocessing.active_children()) - others
    yield verdict
    for child in set(multiprocessing.active_children()) - others:
        child.kill()


def test_no_alarm_waits_for_a_child_that_is_stuck_or_dead_and_another_replaces_it(judge):
    expected = triage(*ALARM)
    assert judge() == (expected, True)
    os.kill(judge.child.pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        both = [threads.submit(judge), threads.submit(judge)]
        done, stuck = wait(both, 60, "FIRST_COMPLETED")
        judge.child.kill()
        assert (len(done), len(stuck)) == (1, 1)
        assert [each.result() for each in both] == [(expected, False)] * 2
    eventually(lambda: judge() == (expected, True))


def test_the_child_never_judges_with_other_models_than_were_asked_for(judge):
    assert judge()[0].verdict is Verdict.FALSE
    empty = ModelSet({})

    def is_judged_in_child():
        result, in_child = judge(empty)
        assert result.verdict is Verdict.UNCERTAIN
        return in_child

    eventually(is_judged_in_child)
