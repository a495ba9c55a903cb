"""Runs a newcomer, and of its rivals only what the record lacks or cannot vouch for."""

import logging
from collections.abc import Sequence
from pathlib import Path

from flray.errors import InputError, suggestion
from flray.grid.runner import Runner
from flray.leaderboard.board import Board
from flray.leaderboard.checking import disagreements
from flray.leaderboard.measuring import Measurer, blank_record
from flray.leaderboard.record import RESULTS, SettingRecord, path_of
from flray.leaderboard.setting import Setting

log = logging.getLogger(__name__)

CHALLENGER = "challenger"


def chosen(settings: list[Setting], names: Sequence[str]) -> list[Setting]:
    """The settings that are named, or else all that the challenger has entered."""
    cases = {each.name: each.name.partition(" ")[0] for each in settings}
    if unknown := [name for name in names if name not in (*cases, *cases.values())]:
        advice = suggestion(unknown[0], set(cases.values()))
        raise InputError(f"there is no setting '{unknown[0]}'. {advice}", "--setting")
    entered = [each for each in settings if CHALLENGER in each.variants]
    if names:
        entered = [each for each in entered if {each.name, cases[each.name]} & set(names)]
    if not entered:
        raise InputError("your defence is left out of every setting. See `exclude`.")
    return entered


def prepared(setting: Setting, runner: Runner) -> Measurer:
    """Checks the challenger against the setting's data, and runs nothing."""
    return Measurer(Board(setting, blank_record(setting, CHALLENGER, runner)), runner)


def compete(measurer: Measurer, folder: Path = RESULTS) -> None:
    board, setting = measurer.board, measurer.board.setting
    _take_the_record(measurer, folder)
    lacking = board.missing(board.first_keys(setting.variants))
    run_here = list(dict.fromkeys([*(key.defense for key in lacking), CHALLENGER]))
    if rivals := [key for key in lacking if key.defense != CHALLENGER]:
        log.warning("%s: the rivals run too, in %d cells or more.", setting.name, len(rivals))
    measurer.tune(run_here)
    measurer.run_first_seeds(run_here)
    measurer.add_seeds(run_here)
    measurer.find_breaking_points([CHALLENGER])


def _take_the_record(measurer: Measurer, folder: Path) -> None:
    board, setting, blank = measurer.board, measurer.board.setting, measurer.board.record
    if not (shipped := SettingRecord.read(path_of(setting, folder))):
        log.info("%s has not been recorded.", setting.name)
        return
    valid, changes = shipped.still_valid(setting, blank.data)
    for change in changes:
        if not change.startswith(f"{CHALLENGER}:"):
            log.info("%s is not as it was recorded: %s.", setting.name, change)
    if not valid.cells:
        return
    board.record = valid
    checked, differences = disagreements(measurer)
    if differences:
        log.warning(
            "The record of %s does not hold here: %s.", setting.name, "; ".join(differences)
        )
    if differences or not checked:
        board.record = blank
    else:
        log.info("The record of %s holds here in %d cells that ran again.", setting.name, checked)
