"""Who is asked to train, and how a defence steers that."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch

import flray
from flray.cell.cohort import Population
from flray.config.job import load_job
from flray.errors import CellError
from flray.grid.cells import prepare
from flray.tracking.summary import summarize
from tests.local import EXAMPLES, SMALL, pretending, setup_of, simulate, simulation_of

BANS = f"{EXAMPLES}/my_communication.py:BansLongUpdates"
SOME = {"count": 10, "per_round": 6, "attackers": [1, 4]}
LOUD = {"name": "stat_opt", "scale": 30}
LOCAL = {"name": "local", "clip": 1, "noise": 2, "seed": 0, "accountant": "rdp"}


def asked(run):
    return [[row["client"] for row in record["clients"]] for record in run.records]


def flags_of(run):
    return summarize(run.records, run.simulation.setup.config.task.scorecard, True).flags


class Weighs(flray.Selection):
    given: list[float]

    def weights(self, context):
        return self.given


class Steers(flray.Rule):
    steers = True
    given: dict[int, float] = {}

    def aggregate(self, updates, context):
        for client, weight in self.given.items():
            context.steer(client, weight)
        return updates.mean(dim=0)


@pytest.mark.parametrize("values", [{}, {"defense": Steers}, {"selection": "reputation"}], ids=str)
def test_while_all_weigh_alike_cells_meet_the_same_clients(values):
    run = simulate(**values, clients=SOME, seed=3)
    population = Population(run.simulation.setup.config.clients, 3)
    assert asked(run) == [population.sample(round) for round in (1, 2, 3)]


def test_weights_are_those_of_draws_one_by_one():
    own, steering = [4, 2, 1, 1, 0], np.array([1, 1, 2, 0.5, 1])
    weights, rng, exact = own * steering, np.random.default_rng(0), Counter()
    for first, second in permutations(range(5), 2):
        chance = weights[first] / weights.sum() * weights[second] / (weights.sum() - weights[first])
        exact[frozenset((first, second))] += chance
    context = flray.SelectionContext(round=1, rng=rng, wanted=2, samples=None, steering=steering)
    selection = Weighs(given=own)
    found = Counter(frozenset(selection.choose(context).tolist()) for _ in range(4000))
    assert all(found[pair] / 4000 == pytest.approx(p, abs=0.02) for pair, p in exact.items())


def test_the_chances_that_a_fork_goes_by_are_near_the_real_ones():
    selection = Weighs(given=[1, 1, 0.5, 0.5, 0.2, 0.2, 0.05, 0.01, 1e-300, 0])
    simulation = simulation_of(setup_of(selection=selection, clients=SOME))
    roster, state, rng = (
        simulation.federation.server.roster,
        simulation.state,
        np.random.default_rng(0),
    )
    draws = [roster.ask(state, rng)[0] for _ in range(1000)]
    real = np.bincount(np.concatenate(draws), minlength=10) / 1000
    np.testing.assert_allclose(roster.chances(state), real, atol=0.08)


def test_in_turn_goes_round_and_passes_over_the_banned():
    values = {"selection": "in_turn", "clients": {"count": 5, "per_round": 2}}
    assert asked(simulate(**values)) == [[0, 1], [2, 3], [0, 4]]
    assert asked(simulate(**values, defense=Steers(given={2: 0}))) == [[0, 1], [3, 4], [0, 1]]


def test_a_banned_attacker_is_never_asked_again_and_the_run_says_so():
    run = simulate(clients=SOME | {"dropout": 0.2}, attack=LOUD, defense=BANS, rounds=15)
    sent = [row["client"] for each in run.records for row in each["clients"] if "norm" in row]
    assert sent.count(1) == sent.count(4) == 1 and {len(each) for each in asked(run)} == {6}
    assert (run.last("attackers/banned"), run.last("honest/banned")) == (1, 0)
    assert "attackers_not_asked" in flags_of(run)
    assert "attackers_not_asked" not in flags_of(
        simulate(clients=SOME, attack=LOUD, defense=Steers)
    )


def test_an_attacker_that_has_stopped_is_no_banned_honest_client():
    run = simulate(clients={"count": 7, "attackers": 2}, attack=LOUD | {"stop": 1}, defense=BANS)
    assert run.series("attackers/banned") == [1, None, None]
    assert run.series("honest/banned") == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("knowledge", ["all", "own"])
def test_auto_searches_under_a_code_and_a_selection_and_its_script_replays(knowledge):
    values = {"clients": SOME, "defense": BANS, "selection": "reputation", "compression": "sign"}
    run = simulate(**values, attack={"name": "auto", "knowledge": knowledge})
    replay = run.records[-1]["final"]["finding"]["replay"]
    assert simulate(**values, attack=replay).sha == run.sha != simulate(**values).sha


class AsksAll(flray.Selection):
    def choose(self, context):
        context.log("eligible", np.count_nonzero(context.steering))
        return range(context.wanted)


def test_a_ban_binds_any_selection_and_may_leave_nobody():
    run = simulate(selection=AsksAll, defense=Steers(given={0: 0, 3: 0.5}))
    assert asked(run)[1] == [1, 2, 3, 4, 5] and run.series("selection/eligible") == [6, 5, 5]
    nobody = simulate(defense=Steers(given=dict.fromkeys(range(6), 0)))
    assert nobody.series("skipped") == [0, 1, 1] and nobody.series("bytes/down")[1] == 0


def test_reputation_asks_those_less_whom_the_defence_leaves_out():
    clients = {"count": 20, "per_round": 8, "attackers": 3}
    values = {"clients": clients, "attack": LOUD, "defense": "multi_krum", "rounds": 20}
    uniform, run = simulate(**values), simulate(**values, selection="reputation")
    late = [sum(each.series("attackers/present")[10:]) for each in (uniform, run)]
    assert late[1] < late[0] / 2


@pytest.mark.parametrize(
    "values", [{"defense": BANS}, {"defense": "multi_krum", "selection": "reputation"}], ids=str
)
def test_the_bits_depend_on_neither_the_actors_nor_a_restart(values):
    values = values | {"rounds": 5, "clients": SOME | {"per_round": 7}, "attack": LOUD}
    whole = simulate(**values)
    assert simulate(**values, workers=pretending(3)).sha == whole.sha
    *_, paused = simulation_of(setup_of(**values)).run(until=2)
    *_, last = simulation_of(setup_of(**values)).run(paused.checkpoint)
    assert last.record["final"]["model_sha256"] == whole.sha


class LooksAhead(flray.Attack):
    needs_honest = True

    def craft(self, updates, context):
        for name, first in (("quiet", updates), ("loud", 100 * updates)):
            fork = context.fork().step(first)
            context.log(f"{name}_standing", fork.standing)
            context.log(f"{name}_weight", fork.simulate(updates).weights[:2].sum())
            trial = fork.line(updates[0], updates[0])(0)
            context.log(f"{name}_line", trial.weights[:2].sum())
        return updates


def test_a_fork_bans_as_the_server_would_and_the_server_knows_nothing_of_it():
    run = simulate(clients={"count": 7, "attackers": 2}, attack=LooksAhead, defense=BANS)
    for name, expected in (("quiet", [1, 2, 2]), ("loud", [0, 0, 0])):
        assert [
            run.last(f"attack/{name}_{of}") for of in ("standing", "weight", "line")
        ] == expected
    assert not run.simulation.state.steering


class ClipsAndBans(flray.Rule):
    """One blow is clipped and gets its sender banned, but shorter pushes go on for ever."""

    steers = True

    def aggregate(self, updates, context):
        lengths = updates.double().norm(dim=1)
        ratios = lengths / lengths.median()
        for client in torch.tensor(context.clients)[ratios > 4].tolist():
            context.steer(client, 0)
        return (updates * (6 / ratios).clamp(max=1).float()[:, None]).mean(dim=0)


@pytest.mark.slow
def test_auto_stays_under_a_ban_where_that_does_more_harm():
    values = {"clients": {"count": 10, "attackers": 2}, "defense": ClipsAndBans, "rounds": 12}
    loud, searched = (simulate(**values, attack=attack) for attack in (LOUD, "auto"))
    assert loud.series("attackers/banned")[0] == 1 and not any(
        searched.series("attackers/banned")[:8]
    )
    assert searched.last("accuracy") < loud.last("accuracy") - 0.3


def test_local_privacy_counts_every_round_where_who_is_asked_is_not_known_ahead():
    values = {"privacy": LOCAL, "rounds": 4, "clients": {"count": 40, "per_round": 2}}
    always = simulate(**values | {"clients": {"count": 40}}).last("epsilon")
    assert simulate(**values).last("epsilon") < always
    assert simulate(**values, selection=AsksAll).last("epsilon") == always
    assert simulate(**values, defense=Steers).last("epsilon") == always


@pytest.mark.parametrize("steered", [{"selection": "in_turn"}, {"defense": BANS}], ids=str)
@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"privacy": LOCAL | {"name": "central"}}, "voids the bound of central privacy"),
        ({"clients": SOME | {"malicious_per_round": 1}}, "never learns who attacks"),
        ({"protocol": f"{EXAMPLES}/my_protocol.py:TakeTurns"}, "decides for itself"),
        ({"protocol": "gossip"}, "whom a server asks"),
    ],
)
def test_pairs_that_cannot_work_are_refused(steered, values, reason):
    (variant,) = load_job(SMALL | steered | values).variants
    assert reason in variant.config.incompatibility().problem


class Undeclared(Steers):
    steers = False


@pytest.mark.parametrize(
    ("defense", "message"),
    [
        (Undeclared(given={0: 0}), "Set `steers = True`"),
        (Steers(given={-1: 0}), "ids from 0 to 5"),
        (Steers(given={0: -1}), "finite weight of zero or more"),
    ],
)
def test_steering_that_would_be_wrong_fails_the_cell(defense, message):
    with pytest.raises(CellError, match=message):
        simulate(defense=defense)


class Chooses(flray.Selection):
    ids: list[int]

    def choose(self, context):
        if not self.ids:
            self.state["round"] = context.round
        return self.ids


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        (Chooses(ids=[0, 0]), "at most 3 different clients"),
        (Chooses(ids=[0, 1, 2, 3]), "at most 3 different clients"),
        (Chooses(ids=[6]), "ids from 0 to 5"),
        (Chooses(ids=[]), "Write to it in `observe`"),
        (Weighs(given=[1]), "must give 6 finite weights"),
        (Weighs(given=[-1] * 6), "must give 6 finite weights"),
    ],
)
def test_a_faulty_plugin_is_found_before_the_run(selection, message):
    values = {"selection": selection, "clients": {"count": 6, "per_round": 3}}
    with pytest.raises(flray.InputError, match=f"selection: .*{message}"):
        prepare(load_job(SMALL | values))


BUFFERED = {
    "protocol": {"name": "buffered", "size": 5, "concurrency": 9},
    "clients": {"count": 12, "attackers": [1, 4], "speed": "lognormal"},
}


def test_buffered_rounds_ask_by_the_weights_and_never_the_banned():
    assert simulate(**BUFFERED, selection="reputation").sha == simulate(**BUFFERED).sha
    run = simulate(**BUFFERED, attack=LOUD, defense=BANS, rounds=12)
    assert sum(run.series("attackers/present")) == 2 and run.last("attackers/banned") == 1
    few = simulate(**BUFFERED, selection=Weighs(given=[1, 2, 3] + [0] * 9))
    assert asked(few) == [[0, 1, 2]] * 3
    config = setup_of(**BUFFERED, selection="in_turn").config
    assert "asks one client at a time" in config.incompatibility().problem


@pytest.mark.parametrize("encryption", ["she", "two_server"])
def test_a_selectors_verdicts_steer_under_encryption_as_without(encryption):
    values = {"defense": "ppbrfl", "selection": "reputation", "model": "logistic", "clients": SOME}
    hidden = simulate(**values, encryption=encryption, rounds=2)
    assert asked(hidden) == asked(simulate(**values, rounds=2))
    assert min(hidden.simulation.state.selection["weights"].values()) < 1
