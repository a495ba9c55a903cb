"""`flray challenge`: adds a defence to the leaderboard's grid, and says how it ranks."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

import flray
from flray import registry
from flray.cli.starter import JOBS
from flray.config.job import Job, load_job
from flray.config.reader import read_text
from flray.errors import InputError
from flray.home import flray_home
from flray.report.estimates import SEEDS_FOR_AN_INTERVAL
from flray.report.layout import Facet, arrange
from flray.report.standings import Standing, standings
from flray.tasks.scores import Score
from flray.tracking.history import newest_grid
from flray.tracking.store import existing_store

CHALLENGER = "challenger"
STEPS = "defense.steps"


def challenge(defense: str, overrides: Sequence[str], quick: bool, address: str | None) -> bool:
    """Run the challenge, and return whether no cell failed."""
    file = JOBS / "leaderboard" / ("quick.yaml" if quick else "standard.yaml")
    job = load_job(file, overrides)
    results = flray.run(file, [*overrides, *_overrides_adding(defense, job)], address=address)
    for facet in arrange(newest_grid(existing_store(flray_home()), job.name)):
        if CHALLENGER in facet.columns:
            typer.echo("\n".join(_verdict(facet)) + "\n")
    typer.echo(f"All tables and figures: flray report {job.name} --compare {CHALLENGER}")
    return all(result.status != "failed" for result in results)


def _overrides_adding(defense: str, job: Job) -> list[str]:
    """A case that sets `defense.steps` is left out for a defence that cannot take them."""
    given: Any = read_text(defense, defense).values if defense.startswith("{") else defense
    entry = (given if isinstance(given, dict) else {"name": given}) | {"as": CHALLENGER}
    grid = job.values["grid"]
    if not {"attack", "defense"} <= grid.keys():
        raise InputError("a challenge needs its grid of attacks and rivals. Leave that key out.")
    kind = registry.find("defense", str(entry.get("name")), Path.cwd())[0]
    changes = {"grid.defense": [*grid["defense"], entry]}
    if "steps" in entry or "steps" not in kind.model_fields:
        stepped = (case["as"] for case in grid.get("case", ()) if STEPS in case)
        left_out = [{"case": name, "defense": CHALLENGER} for name in stepped]
        changes["exclude"] = [*job.values.get("exclude", ()), *left_out]
    return [f"{key}={json.dumps(value)}" for key, value in changes.items()]


def _verdict(facet: Facet) -> Iterator[str]:
    table = standings(facet)
    score, (own,) = facet.headline, (each for each in table if each.defense == CHALLENGER)
    yield from filter(None, [facet.title])
    width = max(len(each.defense) for each in table)
    yield f"rank  {'defence':<{width}}  worst case" + f" ({score.name}, lower is better)" * (
        score.sign < 0
    )
    for each in table:
        yield f"{each.rank or '':>4}  {each.defense:<{width}}  {_worst(each, score)}"
    if not own.worst.group:
        yield f"The {CHALLENGER} has no result: {', '.join(own.worst.reading.notes)}."
        return
    if own.worst.lacking:
        attacks = ", ".join(own.worst.lacking)
        yield f"The {CHALLENGER} has no rank: it lacks results under {attacks}."
        return
    if own.rank:
        level = [each.defense for each in table if each.rank == own.rank and each is not own]
        shared = f", level with {', '.join(level)}" * bool(level)
        yield f"The {CHALLENGER} ranks {own.rank} of {sum(bool(e.rank) for e in table)}{shared}."
    else:
        yield f"Ranks take {SEEDS_FOR_AN_INTERVAL} seeds or more."
    yield f"The attack that hurts it most is {own.worst.row}."
    best = next((each for each in table if each is not own and each.is_comparable), None)
    if best and (test := own.beside(best)):
        found = test.difference
        margin = "" if found.margin is None else f" ± {score.factor * found.margin:{score.digits}}"
        p = "too few to test" if test.p is None else f"p = {test.p:.3f}"
        yield (
            f"Beside the best rival, {best.defense}, its worst case is "
            f"{score.factor * found.mean:+{score.digits}}{margin}{' points' * score.is_share}, "
            f"paired over {found.seeds} seeds ({p})."
        )


def _worst(standing: Standing, score: Score) -> str:
    notes, found = ", ".join(standing.worst.reading.notes), standing.worst.reading.estimate
    if not found:
        return notes
    value = f"{score.factor * found.mean:{score.digits}}"
    text = f"{value:>5}{'%' * score.is_share} under {standing.worst.row}"
    return f"{text} ({notes})" if notes else text
