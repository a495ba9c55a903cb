"""Runs a command that prints flray's JSON, and watches its time and its processes."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import psutil

from benchmarks.peers import ROOT

WARM_UP_ROUNDS = 2


class Sample(NamedTuple):
    moment: float
    processes: int
    memory: int
    """Of all processes, with shared pages counted once."""
    object_store: int
    checkpoints: int
    spilled: int
    driver: int
    """Resident, as is the largest shard."""
    shard: int


@dataclass
class Timed:
    cells: list[dict[str, Any]] = field(default_factory=list)
    lines: list[tuple[float, str]] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    seconds: float = 0.0

    def moment_of(self, words: str) -> float:
        """Seconds from the command to the first line of its log that holds these words."""
        return next(moment for moment, line in self.lines if words in line)

    def round_seconds(self, cell: int = 0) -> float:
        """The median, without the first rounds and the last, which flray evaluates."""
        rounds = self.cells[cell]["round_seconds"]
        return median(rounds[WARM_UP_ROUNDS:-1] or rounds)


def run(
    command: Sequence[Any],
    environment: Mapping[str, str],
    watch: Path | None = None,
    cwd: Path = ROOT,
) -> Timed:
    """With `watch`, a FLRAY_HOME, it samples memory and disk every second."""
    timed, start = Timed(), perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(
            list(map(str, command)),
            cwd=cwd,
            env=os.environ | dict(environment),
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        )
        ended = threading.Event()

        def sample() -> None:
            while watch and not ended.wait(1):
                with suppress(psutil.Error, OSError, KeyError):
                    timed.samples.append(_sample(process, watch, perf_counter() - start))

        threading.Thread(target=sample, daemon=True).start()
        timed.lines = [(perf_counter() - start, line) for line in process.stderr]
        ended.set()
        if process.wait():
            raise RuntimeError("".join(line for _, line in timed.lines[-30:]))
        timed.seconds = perf_counter() - start
        output.seek(0)
        timed.cells = json.loads(next(line for line in output if line.startswith("[{")))
    return timed


def run_flray(job: Mapping[str, Any], home: Path, watch: bool = False) -> Timed:
    """As a user runs it: the command, with MLflow and checkpoints on."""
    home.mkdir(exist_ok=True)
    (home / "job.json").write_text(json.dumps(job))
    command = [sys.executable, "-m", "flray", "run", home / "job.json", "--json", "--fresh"]
    return run(command, {"FLRAY_HOME": str(home)}, home if watch else None)


def _sample(process: psutil.Process, home: Path, moment: float) -> Sample:
    family = [process, *process.children(recursive=True)]
    memory = shared = spilled = shard = 0
    for member in family:
        lines = Path(f"/proc/{member.pid}/smaps_rollup").read_text().splitlines()[1:]
        sizes = {line.split(":")[0]: int(line.split()[1]) * 1024 for line in lines}
        memory, shared = memory + sizes.get("Pss", 0), shared + sizes.get("Pss_Shmem", 0)
        if "ShardActor" in "".join(member.cmdline()):
            shard = max(shard, member.memory_info().rss)
        if member.name() == "raylet":
            spilled = _size(Path(member.environ()["HOME"]), "**/ray_spilled_objects*/*")
    checkpoints, driver = _size(home, "spool/*/*/**/*.safetensors"), process.memory_info().rss
    return Sample(moment, len(family), memory, shared, checkpoints, spilled, driver, shard)


def _size(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.glob(pattern))
