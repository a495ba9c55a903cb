"""Records a setting's results. It goes on from its file, and so needs no earlier MLflow store."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from flray.errors import ServiceError
from flray.grid.runner import Runner
from flray.leaderboard.board import Board
from flray.leaderboard.measuring import Measurer, blank_record
from flray.leaderboard.record import SettingRecord
from flray.leaderboard.setting import Setting

log = logging.getLogger(__name__)

RANKED = "ranks"
STAGES: dict[str, Callable[[Measurer, list[str]], None]] = {
    "tuning": Measurer.tune,
    RANKED: Measurer.run_first_seeds,
    "seeds": Measurer.add_seeds,
    "breaking": Measurer.find_breaking_points,
}
"""In this order, each stage leaves a record that is of more use."""
CELLS_AT_ONCE = 108


def record(setting: Setting, runner: Runner, path: Path, until: str = "breaking") -> Board:
    defenses = list(setting.variants)
    known = blank_record(setting, defenses[0], runner)
    if earlier := SettingRecord.read(path):
        valid, changes = earlier.still_valid(setting, known.data)
        known = valid if valid.cells or valid.tuned else known
        for change in changes:
            log.info("%s is recorded anew where it has changed: %s.", setting.name, change)
    board = Board(setting, known)
    measurer = Measurer(board, runner, partial(known.write, path), CELLS_AT_ONCE)
    for stage, run in STAGES.items():
        log.info("Recording %s: %s.", setting.name, stage)
        run(measurer, defenses)
        for key, outcome in known.cells.items():
            if outcome.status == "failed":
                raise ServiceError(f"{key} failed: {outcome.reason} Record again to go on.")
        known.stages = list(dict.fromkeys([*known.stages, stage]))
        known.write(path)
        if stage == until:
            break
    return board
