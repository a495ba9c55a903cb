"""Recording and challenging, on a small setting in this process."""

import shutil
from dataclasses import replace

import pytest

from flray.api import open_runner
from flray.config.job import load_job
from flray.defenses.coordinate_wise import Median
from flray.errors import InputError
from flray.grid.runner import Runner
from flray.leaderboard import verdict
from flray.leaderboard.challenge import CHALLENGER, chosen, compete, prepared
from flray.leaderboard.record import CellOutcome, SettingRecord, path_of
from flray.leaderboard.recording import record
from flray.leaderboard.setting import settings_of
from tests.local import SMALL
from tests.tasks.samples import data

CLIP = {"name": "norm_clip", "bound": {"tune": [0.01, 10]}, "as": "clip"}
FLIP = {"name": "sign_flip", "scale": 30, "as": "flip"}
JOB = SMALL | {
    "rounds": 2,
    "data": {"name": "digits", "normalize": True, "holdout": 200},
    "clients": {"count": 5, "attackers": 1},
    "training": {"lr": 0.1, "steps": 8},
    "tuning": {"trials": 2, "triggered": 0},
}


def setting_of(defenses=("median", CLIP), attacks=("none", FLIP), **changes):
    grid = {"case": [{"as": "small"}], "seed": [0, 1, 2], "attack": attacks, "defense": defenses}
    (setting,) = settings_of(load_job(JOB | changes | {"grid": grid}))
    return setting


def challenged_by(defense):
    return setting_of(("median", CLIP, {"name": defense, "as": CHALLENGER}))


@pytest.fixture
def watched():
    """A runner, and the experiment and config of each cell that it has run."""
    seen = []
    with open_runner(None, debug=True) as real:

        def run(grid):
            seen.extend((grid.job.name, cell.config) for cell in grid.cells)
            return real.run(grid)

        yield Runner(real.prepare, run), seen


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder, setting = tmp_path_factory.mktemp("results"), setting_of()
    with open_runner(None, debug=True) as runner:
        record(setting, runner, path_of(setting, folder))
    return folder


def test_recording_goes_on_from_its_file_alone_to_the_same_file(recorded, watched, tmp_path):
    (runner, seen), setting = watched, setting_of()
    path, whole = path_of(setting, tmp_path), SettingRecord.read(path_of(setting, recorded))
    kept = {key: cell for key, cell in whole.cells.items() if key.attackers == 1}
    replace(whole, stages=whole.stages[:2], cells=kept).write(path)
    record(setting, runner, path)
    assert path.read_text() == path_of(setting, recorded).read_text()
    assert len(seen) == len(whole.cells) - len(kept) > 0
    assert {config.clients.attackers for _, config in seen} == {2}


def test_a_challenge_runs_the_newcomer_and_a_check_and_names_what_broke_it(recorded, watched):
    runner, seen = watched
    compete(measurer := prepared(challenged_by("fedavg"), runner), recorded)
    assert [name for name, config in seen if config.defense.name != "fedavg"] == ["flray-check"] * 2
    told = list(verdict.verdict_lines(measurer.board, lambda key: f"{key.attack}.yaml"))
    assert told[0].startswith(
        "Verdict for small: BROKEN. With 1 of 5 clients attacking, flip takes"
    )
    assert told[1:] == [
        "  Breaking point: it loses 10 points at 20%.",
        "    Replay: flray run flip.yaml",
    ]


def test_a_defence_that_cannot_run_in_a_setting_is_told_so_and_fails_nothing(watched, tmp_path):
    gossip = {"protocol": {"name": "gossip", "graph": "complete"}, "rounds": 1}
    setting = setting_of(["median", {"name": "ppbrfl", "as": CHALLENGER}], **gossip)
    compete(measurer := prepared(setting, watched[0]), tmp_path)
    assert "has no result" in next(verdict.rank_lines(measurer.board))
    assert "Verdict for small: none" in next(verdict.verdict_lines(measurer.board, str))
    assert all(cell.status != "failed" for cell in measurer.board.record.cells.values())


def test_a_record_that_does_not_hold_here_is_set_aside(recorded, watched, tmp_path):
    shutil.copytree(recorded, tmp_path, dirs_exist_ok=True)
    setting = challenged_by("median")
    true, false = (SettingRecord.read(path_of(setting, each)) for each in (recorded, tmp_path))
    false.cells = dict.fromkeys(false.cells, CellOutcome(scores={"accuracy": 0.01}))
    false.write(path_of(setting, tmp_path))
    compete(measurer := prepared(setting, watched[0]), tmp_path)
    board = measurer.board
    assert all(board.record.cells[key] == true.cells[key] for key in board.first_keys(["clip"]))
    assert "level with" in next(verdict.rank_lines(board))


def test_a_task_that_only_the_data_shows_has_its_own_score(watched, tmp_path):
    setting = setting_of([{"name": "median", "as": CHALLENGER}], data=data(tmp_path, "price"))
    measurer = prepared(setting, watched[0])
    key = measurer.board.keys(CHALLENGER, "none")[0]
    (outcome,) = measurer.outcomes({key: measurer.variant(key)}, "").values()
    assert setting.headline.name == "rmse" and "rmse" in outcome.scores


def survivors(recorded, setting, data=None):
    valid, _ = SettingRecord.read(path_of(setting, recorded)).still_valid(setting, data)
    return {(key.defense, key.attack) for key in valid.cells}


def test_only_the_cells_that_a_change_reaches_are_stale(recorded, monkeypatch):
    median, clip = ({(d, "none"), (d, "flip")} for d in ("median", "clip"))
    assert survivors(recorded, setting_of(resources={"actors": 2})) == median | clip
    assert not survivors(recorded, setting_of(rounds=3))
    assert not survivors(recorded, setting_of(), data="other samples")
    assert survivors(recorded, setting_of(tuning={"trials": 3, "triggered": 0})) == median
    assert (
        survivors(recorded, setting_of(["median", CLIP | {"bound": {"tune": [0.1, 1]}}])) == median
    )
    stronger = setting_of(attacks=["none", FLIP | {"scale": 40}])
    assert survivors(recorded, stronger) == {("median", "none")}
    monkeypatch.setattr(Median, "revision", Median.revision + 1)
    assert survivors(recorded, setting_of()) == clip
    monkeypatch.setattr("flray.simulation.loop.REVISION", -1)
    assert not survivors(recorded, setting_of())


def test_a_parameter_that_is_newer_than_the_record_counts_only_where_it_is_given(recorded):
    stored = SettingRecord.read(path_of(setting_of(), recorded))
    del stored.setting["clients.dropout"]
    assert stored.still_valid(setting_of())[1] == []
    given = setting_of(clients=JOB["clients"] | {"dropout": 0.5})
    assert stored.still_valid(given)[1] == ["clients.dropout is 0.5"]


def test_all_settings_are_chosen_unless_some_are_named():
    settings = [small := challenged_by("fedavg"), other := replace(small, name="other")]
    assert chosen(settings, []) == [small, other]
    assert chosen(settings, ["other"]) == [other]
    with pytest.raises(InputError, match="no setting 'smal'"):
        chosen(settings, ["smal"])


def test_a_verdict_says_so_if_the_challenger_fails_without_any_attack(recorded, watched):
    frozen = {"name": "norm_clip", "bound": 1e-9, "as": CHALLENGER}
    compete(measurer := prepared(setting_of(("median", CLIP, frozen)), watched[0]), recorded)
    (told,) = verdict.verdict_lines(measurer.board, str)
    assert told.startswith("Verdict for small: FAILS WITHOUT ANY ATTACK.")
