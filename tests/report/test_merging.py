"""Grids merge by their settings, as real configs have them."""

import json
from dataclasses import replace
from types import SimpleNamespace

from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.report.layout import arrange
from flray.report.lifespan import window
from flray.report.merging import merge
from flray.report.readings import clean_rate
from flray.report.records import History
from flray.tracking import description, schema, settings
from flray.tracking.cell_records import record_of
from flray.tracking.lines import LegendEntry
from tests.data.samples import patients, table
from tests.local import SMALL
from tests.tuning.test_tuning import tuned

DEFENSE = "import flray\nclass Mine(flray.Rule):\n  def aggregate(self, u, c): return u[{}]"


def grid_of(forget=(), score=None, **values):
    """As if every cell had finished, in a flray that did not store what is to be forgotten."""
    grid, runs = prepare(tuned(score, **values)[0] if score else load_job(SMALL | values)), []
    manifest = json.loads(json.dumps(description.manifest(grid)))
    for cell, entry in zip(grid.cells, manifest["cells"], strict=True):
        tags = description.tags(cell, "", LegendEntry("", "")) | {schema.STATUS: "finished"}
        params, tags = (
            {key: value for key, value in each.items() if not key.startswith(forget)}
            for each in (description.params(cell), tags)
        )
        metrics = {f"summary/{name}": 0.5 for name in entry["goals"]}
        data = SimpleNamespace(params=params, tags=tags, metrics=metrics)
        stored = SimpleNamespace(data=data, info=SimpleNamespace(run_id=cell.id))
        runs.append(record_of("x", entry, stored))
    fields = {"axes": manifest["axes"], "case_keys": manifest["case_keys"]}
    return History(name="x", runs=runs, started=0, run_id="", **fields)


def merged(*grids):
    return merge(settings.comparable([replace(g, started=n) for n, g in enumerate(grids)]))


def tiles(*grids):
    return [
        f"{facet.title}|{name}|{column}|{len(group.runs)}"
        for facet in arrange(merged(*grids))
        for name, row in facet.rows.items()
        for column, group in row.items()
    ]


def test_a_second_grid_adds_its_defences_and_seeds_under_the_newest_names():
    first = grid_of(grid={"defense": ["fedavg", "median"], "seed": [0, 1]})
    second = grid_of(defense={"name": "median", "as": "Med"}, grid={"seed": [1, 2]})
    third = grid_of(defense="krum", seed=1)
    assert tiles(first, second, third) == ["|none|fedavg|2", "|none|Med|3", "|none|krum|1"]


def test_a_setting_that_differs_keeps_the_grids_apart():
    axes = {"attack": ["none"], "defense": ["fedavg"]}
    first, second = grid_of(grid=axes), grid_of(rounds=5, grid=axes | {"defense": ["median"]})
    assert tiles(first, second) == ["rounds=3|none|fedavg|1", "rounds=5|none|median|1"]
    assert [run.cell["rounds"] for run in merged(first, second).runs] == [3, 5]
    more = grid_of(data=SMALL["data"] | {"samples": 500}, grid=axes)
    assert [tile.partition("|")[0] for tile in tiles(first, more)] == [
        "data=synthetic(samples=400)",
        "data=synthetic(samples=500)",
    ]


def test_what_follows_from_an_axis_adds_none():
    sweep = {"clients.count": [8, 10], "clients.malicious": [0.25]}
    found = merged(
        grid_of(grid=sweep | {"defense": ["krum"]}), grid_of(defense="median", grid=sweep)
    )
    assert found.axes == ["clients.count", "clients.malicious", "defense", "seed"]
    assert {run.labels["defense"] for run in found.runs} == {"krum", "median"}


def test_one_name_for_two_things_is_never_averaged():
    first = grid_of(grid={"defense": [{"name": "trimmed_mean", "f": 1, "as": "T"}]})
    second = grid_of(seed=1, grid={"defense": [{"name": "trimmed_mean", "f": 2, "as": "T"}]})
    assert tiles(first, second) == ["|none|T(f=1)|1", "|none|T(f=2)|1"]


def test_an_edited_plugin_is_another_defence_and_a_comment_is_no_edit(tmp_path):
    grids = []
    for seed, text in enumerate([DEFENSE.format(0), DEFENSE.format(1), DEFENSE.format(1) + " # x"]):
        (tmp_path / "mine.py").write_text(text)
        grids.append(grid_of(seed=seed, defense=f"{tmp_path}/mine.py:Mine"))
    earlier, newest = tiles(*grids)
    assert earlier.startswith("|none|Mine(code=")
    assert newest == "|none|Mine|2"


def test_cases_stay_if_all_grids_have_them():
    small = {"as": "small", "rounds": 2, "model.hidden": 4}
    first = grid_of(grid={"case": [small, {"as": "large"}]})
    second = grid_of(defense="median", grid={"case": [small]})
    assert tiles(first, second) == ["|small|fedavg|1", "|small|median|1", "|large|fedavg|1"]
    assert set(merged(first, grid_of(seed=1)).axes) == {"rounds", "model", "seed"}


def test_what_an_earlier_version_did_not_store_had_its_default():
    later_keys = ("algorithm", "privacy", "clients.weights", "defense.power", schema.CODE)
    old = grid_of(later_keys, defense="krum")
    assert tiles(old, grid_of(defense="krum", seed=1)) == ["|none|krum|2"]
    assert merged(old, grid_of(defense="krum", algorithm="fedprox")).axes == ["algorithm", "seed"]


def test_one_clean_cell_keeps_the_rates_of_both_grids_backdoors():
    grids = (grid_of(grid={"attack": ["none", {"name": "badnets", "size": n}]}) for n in (1, 2))
    clean, *attacked = arrange(merged(*grids))[0].groups
    assert len(clean.runs) == 1
    assert [clean_rate(group).estimate.mean for group in attacked] == [0.5, 0.5]


def test_grids_merge_by_the_range_of_what_each_rival_had_tuned():
    def score(config):
        alie, sign = config.attack.of[0], 1 if config.defense.title == "median" else -1
        return 0.5 + sign * (alie.z / 100 + config.training.lr)

    values = {
        "attack": {"name": "mix", "of": [{"name": "alie", "z": {"tune": [1, 5]}}]},
        "training": {"lr": {"tune": [0.01, 0.1]}},
        "tuning": {"trials": 3},
    }
    grids = ({"defense": ["median", "fedavg"], "seed": [seed]} for seed in (0, 1))
    found = merged(*(grid_of(score=score, grid=grid, **values) for grid in grids))
    assert len({each["value"] for run in found.runs for each in run.tuned}) == 4
    assert found.axes == ["defense", "seed"]
    assert [len(group.runs) for group in arrange(found)[0].groups] == [2, 2]


def test_different_choices_for_one_rival_stay_apart():
    def grid(sign, seed):
        defense = {"name": "norm_clip", "bound": {"tune": [1, 5]}}
        values = {"grid": {"defense": [defense], "seed": [seed]}, "tuning": {"trials": 3}}
        return grid_of(score=lambda config: 0.5 + sign * config.defense.bound / 10, **values)

    assert len(arrange(merged(grid(1, 0), grid(-1, 1)))[0].columns) == 2


def values_on(axis, *grids):
    return [run.cell[axis] for run in merged(*grids).runs]


def test_merged_runs_keep_their_values_where_settings_are_stored_in_short(tmp_path):
    deep = {"training.schedule.every": [1, 5], "training.schedule.factor": [0.1]}
    grids = [grid_of(grid=deep, seed=seed, training={"schedule": "step"}) for seed in (0, 1)]
    assert values_on("training.schedule.every", *grids) == [1, 5, 1, 5]
    assert values_on("training.schedule.factor", *grids) == [0.1] * 4

    sampled = grid_of(grid={"clients.per_round": [3, 6]}, clients={"count": 6})
    assert values_on("clients.per_round", sampled, grid_of(clients={"count": 8})) == [3, 6, "all"]

    for seed, folder in enumerate([tmp_path / "a", tmp_path / "b"]):
        folder.mkdir()
        data = table(folder, patients(seed=seed), client=None)
    files = {"data.path": [str(tmp_path / name / "table.csv") for name in "ab"]}
    grids = [grid_of(data=data, grid=files, seed=seed) for seed in (0, 1)]
    assert [path[-11] for path in values_on("data.path", *grids)] == list("abab")
    assert merged(*grids).axes == ["data.path", "seed"]


def test_a_case_loses_accuracy_against_the_clean_case_of_its_own_settings():
    cases = [
        {"as": f"{attack} {rounds}", "attack": attack, "rounds": rounds}
        for attack, rounds in (("none", 2), ("none", 3), ("ipm", 3), ("ipm", 4))
    ]
    *_, paired, alone = arrange(grid_of(grid={"case": cases}))[0].groups
    assert (paired.baseline.labels["case"], alone.baseline) == ("none 3", None)


def test_a_backdoor_in_a_mix_has_its_own_window():
    parts = ["fang", {"name": "badnets", "size": 2, "start": 2, "stop": 3}]
    (run,) = grid_of(rounds=5, attack={"name": "mix", "of": parts}).runs
    assert window(run) == (2, 3)


def test_a_display_name_does_not_outlive_its_component():
    (variant,) = load_job(
        {"defense": {"name": "krum", "as": "K"}}, ["defense.name=median"]
    ).variants
    assert variant.shown("defense") == "median"


def test_cells_that_start_from_others_merge_whatever_runs_those_had():
    def staged(seeds, rounds=2):
        cases = [{"as": "first", "rounds": rounds}, {"as": "then", "init": {"cell": "first"}}]
        grid = grid_of(grid={"case": cases, "defense": ["fedavg", "median"], "seed": seeds})
        firsts, later = grid.runs[: 2 * len(seeds)], grid.runs[2 * len(seeds) :]
        for source, run in zip(firsts, later, strict=True):
            del run.settings["init.cell"]
            run.settings.update({"init.run": source.run_id, "init.code": source.run_id})
        return grid

    pairs = [
        f"|{case}|{defense}|3" for case in ("first", "then") for defense in ("fedavg", "median")
    ]
    assert tiles(staged([0, 1]), staged([2])) == pairs
    assert [tile[-1] for tile in tiles(staged([0]), staged([1], rounds=1))] == ["1"] * 8
