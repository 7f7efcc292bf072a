"""A service that runs an earlier version of the rules, for the tests of reanalysis."""

import sys

# The real command under an earlier version of the rules. These rules take an ECG that lasts
# exactly 11 s for unreadable, and so miss what today's rules find in it. In one of 12 s they find
# only a ventricular run.
SCRIPT = """
import inference.analysis
inference.analysis.RULES_VERSION -= 1
from cds_service.usecases import work
from inference import Statement

def analyze_for_chart(*arguments, analyze=work.analyze_for_chart):
    found = analyze(*arguments)
    if found.duration_s == 11:
        return type(found)(type(found.rhythm)("unreadable"), 11.0, "Missed")
    if found.duration_s == 12:
        run = Statement("ventricular-run", "A ventricular run")
        return type(found)(type(found.rhythm)("other"), 12.0, statements=(run,))
    return found

work.analyze_for_chart = analyze_for_chart
from cds_service.cli import main
main()
"""
EARLIER_RULES = sys.executable, "-c", SCRIPT


def before_the_upgrade(deploy, mode, **settings):
    service = deploy(mode, alarm_deadline_s=60, **settings)
    service.serve(processes=1, command=EARLIER_RULES)
    return service


def reanalyze(service, *options):
    done = service.run("reanalyze", *options)
    assert done.returncode == 0, done.stderr
    return done.stdout
