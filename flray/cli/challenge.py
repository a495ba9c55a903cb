"""`flray challenge`: ranks a defence among the leaderboard's, and says what breaks it."""

import json
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import typer
import yaml

from flray import registry
from flray.api import open_runner
from flray.config.exclusions import entries_of
from flray.config.job import Job
from flray.config.reader import read_text
from flray.config.tuning import filled
from flray.errors import InputError
from flray.escaping import slug
from flray.grid.identity import short_hash
from flray.grid.runner import Runner
from flray.home import flray_home, make_private
from flray.leaderboard import verdict
from flray.leaderboard.challenge import CHALLENGER, chosen, compete, prepared
from flray.leaderboard.measuring import Measurer, identity, job_of
from flray.leaderboard.record import CellKey
from flray.leaderboard.setting import QUICK, STANDARD, job_values, load_settings
from flray.tracking.reports import add_recorded
from flray.tracking.store import open_store

STEPS = "defense.steps"


def challenge(
    defense: str, overrides: Sequence[str], quick: bool, address: str | None, names: Sequence[str]
) -> bool:
    """Run the challenge, and return whether no cell failed."""
    file = QUICK if quick else STANDARD
    with open_runner(address) as runner:
        adding = _overrides_adding(defense.strip(), job_values(file, overrides))
        settings = load_settings(file, [*overrides, *adding])
        job = settings[0].job
        measurers = [prepared(each, runner) for each in chosen(settings, names)]
        for measurer in measurers:
            compete(measurer)
        _store_as_one_grid(job, measurers, runner)
    for board in (each.board for each in measurers):
        typer.echo("\n".join([*verdict.table_lines(board), *verdict.rank_lines(board), ""]))
    typer.echo(f"All tables and figures: flray report {job.name} --compare {CHALLENGER}\n")
    for each in measurers:
        typer.echo("\n".join(verdict.verdict_lines(each.board, partial(_save_replay, each))))
    typer.echo(verdict.NO_PROOF)
    cells = (cell for each in measurers for cell in each.board.record.cells.values())
    return all(cell.status != "failed" for cell in cells)


def _overrides_adding(defense: str, values: dict[str, Any]) -> list[str]:
    """A case that sets `defense.steps` is left out for a defence that cannot take them."""
    given: Any = read_text(defense, defense).values if defense.startswith("{") else defense
    entry = (given if isinstance(given, dict) else {"name": given}) | {"as": CHALLENGER}
    grid = values["grid"]
    if not entry.get("name"):
        raise InputError("the defence needs a name, as in '{name: my.py:Mine, bound: 1}'.")
    kind = registry.find("defense", str(entry["name"]), Path.cwd())[0]
    changes = {"grid.defense": [*grid["defense"], entry]}
    if "steps" in entry or "steps" not in kind.model_fields:
        stepped = (case["as"] for case in grid.get("case", ()) if STEPS in case)
        left_out = [{"case": name, "defense": CHALLENGER} for name in stepped]
        changes["exclude"] = [*entries_of(values.get("exclude")), *left_out]
    return [f"{key}={json.dumps(value)}" for key, value in changes.items()]


def _store_as_one_grid(job: Job, measurers: list[Measurer], runner: Runner) -> None:
    """Gathers the finished cells for `flray report`, with the recorded rivals beside them."""
    ranked = [(each, key) for each in measurers for key in each.board.ranked_keys()]
    ran = {identity(each.ran[key]): each.ran[key] for each, key in ranked if key in each.ran}
    in_grid = set(map(id, ran.values()))
    runner.run_job(job_of(job, ran.values()))
    rest = [e.board.cell_record(key) for e, key in ranked if id(e.ran.get(key)) not in in_grid]
    add_recorded(open_store(flray_home()), job.name, rest, measurers[0].board.setting.looks)


def _save_replay(measurer: Measurer, key: CellKey) -> str:
    variant = measurer.variant(key)
    values = filled(variant.values, variant.tuned)
    values["attack"] = measurer.board.record.cells[key].replay or values["attack"]
    name = slug(f"{variant.config.defense.title}-{measurer.board.setting.name}-{key.attack}")
    folder = make_private(flray_home()) / "replays"
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}-{short_hash(values)[:6]}.yaml"
    path.write_text(yaml.safe_dump(values, sort_keys=False), "utf-8")
    return shlex.quote(str(path))
