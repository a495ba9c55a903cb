"""Rounds that one cell takes from another are those that it would have trained itself."""

import re
from pathlib import Path

import pytest

import flray
from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.grid.lineage import as_if_not_last, why_not_continued
from flray.grid.shared_prefix import shared_prefixes
from tests.local import SMALL, WAYS_TO_TRAIN, simulation_of

BASE = SMALL | {
    "rounds": 4,
    "data": SMALL["data"] | {"samples": 200, "test_samples": 60},
    "clients": {"count": 6, "malicious": 0.3, "per_round": 5},
}
PATCH = {"size": 2, "start": 3}
ATTACKS = [
    "none",
    {"name": "badnets", "size": 2, "start": 2},
    {"name": "neurotoxin", "mask": 0.5} | PATCH,
    {"name": "alie", "start": 3},
    {"name": "mix", "of": [{"name": "neurotoxin"} | PATCH, {"name": "badnets"} | PATCH]},
]


def cells_of(**values):
    return prepare(load_job(BASE | values)).cells


def rounds_of(cell, config=None, checkpoint=None, until=None):
    """The records, and the last checkpoint."""
    config = config or cell.config
    setup = Setup.of(config, cell.dataset)
    steps = list(simulation_of(setup).run(checkpoint, until))
    return [step.record for step in steps], steps[-1].checkpoint


def timeless(records):
    """Of the timings, only which were taken."""
    return [
        {**record, "time": 0}
        | {"metrics": {k: k.startswith("seconds/") or v for k, v in record["metrics"].items()}}
        for record in records
    ]


def without_recording(records):
    """A simulation's first round has no earlier one to have recorded."""
    for record in records:
        record["metrics"].pop("seconds/record", None)
    return timeless(records)


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"defense": "foolsgold", "clients": BASE["clients"] | {"attacker_data": "borrowed"}},
        WAYS_TO_TRAIN["scaffold"] | {"defense": "ppbrfl", "evaluation": {"every": 2}},
        {"defense": "ppbrfl", "selection": "reputation", "compression": "topk"},
    ],
    ids=["summed", "stateful", "scheduled", "steered"],
)
def test_a_cell_that_leaves_a_prefix_is_the_cell_that_ran_alone(values):
    cells = cells_of(**values, grid={"attack": ATTACKS})
    (prefix,) = shared_prefixes(cells)
    assert [prefix.forks[cell.id] for cell in cells] == [2, 1, 2, 2, 2]
    first = rounds_of(cells[0], prefix.config, until=1)
    second = rounds_of(cells[0], prefix.config, first[1], until=2)
    for cell in cells:
        shared, state = first if prefix.forks[cell.id] == 1 else (first[0] + second[0], second[1])
        own, last = rounds_of(cell, checkpoint=prefix.checkpoint_for(cell, state))
        alone, last_alone = rounds_of(cell)
        joined = [prefix.record_for(cell, record) for record in shared] + own
        assert without_recording(joined) == without_recording(alone), cell.label
        assert last == last_alone


def test_only_cells_that_differ_in_nothing_but_the_attack_share():
    attacks = ["none", "ipm", {"name": "ipm", "start": 3}]
    grid = {"attack": attacks, "clients.malicious": [0.2, 0.4], "seed": [0, 1]}
    prefixes = shared_prefixes(cells_of(grid=grid))
    assert [[cell.config.attack.start for cell in each.cells] for each in prefixes] == [[1, 3]] * 4
    assert all(
        len({str(c.config.clients) + str(c.config.seed) for c in t.cells}) == 1 for t in prefixes
    )


class Watches(flray.Attack):
    def observe(self, step):
        self.state["seen"] = step


class OddRounds(flray.Attack):
    def is_active(self, round):
        return round % 2 == 1


class Ramp(flray.Schedule):
    def scale(self, round, rounds):
        return round / rounds


@pytest.mark.parametrize("attack", [Watches(start=3), OddRounds(start=3)], ids=lambda a: a.title)
def test_an_attack_that_may_act_early_trains_alone(attack):
    assert not shared_prefixes(cells_of(grid={"attack": ["none", attack]}))


WAYS = {name: way for name, way in WAYS_TO_TRAIN.items() if name != "scaffold"} | {
    "scaffold": {"algorithm": "scaffold"},
    "backdoor": {"attack": ATTACKS[2], "defense": "ppbrfl"},
    "noise": {"privacy": {"name": "central", "noise": 0.1, "seed": 0}},
    "two-servers": {"encryption": "two_server", "defense": "krum"},
}


@pytest.mark.parametrize("way", WAYS)
def test_a_cell_that_goes_on_is_the_cell_that_ran_from_the_start(way):
    shorter, longer = cells_of(**WAYS[way], evaluation={"every": 2}, grid={"rounds": [3, 4]})
    assert shorter.lineage == longer.lineage
    assert not why_not_continued(longer.config, 3)
    earlier, state = rounds_of(shorter)
    joined = [*as_if_not_last(earlier, longer.config), *rounds_of(longer, checkpoint=state)[0]]
    assert without_recording(joined) == without_recording(rounds_of(longer)[0])


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"training": {"schedule": "cosine"}}, "schedule cosine"),
        ({"training": {"schedule": Ramp}}, "schedule Ramp"),
        ({"privacy": {"name": "local", "epsilon": 8}}, "epsilon"),
    ],
)
def test_what_depends_on_the_rounds_starts_anew(values, reason):
    shorter, longer = cells_of(**values, grid={"rounds": [2, 3]})
    assert reason in why_not_continued(longer.config, 2)
    losses = [rounds_of(cell)[0][1]["metrics"]["loss"] for cell in (shorter, longer)]
    assert losses[0] != losses[1]


def test_all_that_reads_the_number_of_rounds_is_known():
    """A new reader must be one that `why_not_continued` knows, or change no result."""
    package, elsewhere = (
        Path(flray.__file__).parent,
        ("actors", "cli", "grid", "leaderboard", "report", "tracking", "tuning"),
    )
    readers = {
        name
        for path in package.rglob("*.py")
        if not (name := path.relative_to(package).as_posix()).startswith(elsewhere)
        and re.search(r"config\.rounds\b", path.read_text())
    }
    assert readers == {"adversary/role_group.py", "cell/budget.py", "config/privacy.py"} | {
        f"simulation/{name}.py" for name in ("loop", "worker")
    }


def test_an_attack_that_plans_for_the_last_round_starts_anew():
    (cell,) = cells_of(attack={"name": "mix", "of": ["auto"]})
    assert "plans for the last round" in why_not_continued(cell.config, 1)
