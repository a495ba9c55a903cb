"""Checks flray on a real GPU, with no Ray and no MLflow. Each result is a line of JSON."""

import argparse
import faulthandler
import json
import os
import sys
import time
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent


class Recorder:
    """A test is written down when it starts too, so that the file names one that hangs."""

    def __init__(self, file):
        self.file = file

    def write(self, **line):
        print(json.dumps(line), file=self.file, flush=True)

    def pytest_collectreport(self, report):
        if report.failed:
            self.pytest_runtest_logreport(report)

    def pytest_collection_finish(self, session):
        self.write(tests=len(session.items))

    def pytest_runtest_logstart(self, nodeid):
        self.write(started=nodeid)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            seconds, detail = round(getattr(report, "duration", 0), 2), report.longreprtext
            self.write(test=report.nodeid, outcome=report.outcome, seconds=seconds, detail=detail)


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.gpu", description=__doc__, epilog="Other options go to pytest."
    )
    parser.add_argument("out", type=Path, help="the file to write")
    parser.add_argument("--pretend", action="store_true", help="run on the pretend device")
    parser.add_argument("--limit", type=float, default=285, help="seconds until it gives up")
    options, for_pytest = parser.parse_known_args()
    start = time.monotonic()
    faulthandler.enable()
    # Its thread also ends a process that is stuck inside a kernel.
    faulthandler.dump_traceback_later(options.limit, exit=True)

    import torch

    if not (options.pretend or torch.cuda.is_available()):
        sys.exit("torch finds no GPU. To run without one, add --pretend.")
    torch.set_num_threads(1)
    with options.out.open("w") as file:
        recorder = Recorder(file)
        device = "pretend" if options.pretend else torch.cuda.get_device_name()
        recorder.write(device=device, torch=torch.__version__)
        # The suite's own conftest.py, and the machine's plugins, need further packages.
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        arguments = [f"--confcutdir={FOLDER}", "-p", "no:cacheprovider", "--tb=short", "-q"]
        arguments += ["-p", "no:faulthandler", "-m", "not gpu" if options.pretend else "gpu"]
        status = pytest.main([str(FOLDER), *arguments, *for_pytest], [recorder])
        recorder.write(passed=not status, seconds=round(time.monotonic() - start))
    sys.exit(status)


if __name__ == "__main__":
    main()
