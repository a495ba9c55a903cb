import numpy as np
import pytest

from flray.defenses.context import DefenseContext, Report
from flray.defenses.ppbrfl import Ppbrfl
from tests.local import setup_of, simulate, simulation_of


def reports_with(distances, norms=None):
    norms = norms or [1.0] * len(distances)
    return [Report(c, 10, 1 - d, n) for c, (d, n) in enumerate(zip(distances, norms, strict=True))]


def select(defense, reports, seed=0):
    context = DefenseContext.about(reports, 1, np.random.default_rng(seed))
    return defense.select(reports, context), context


def test_thirty_clients_give_ranks_2_3_then_4_5_then_6():
    reports = reports_with(np.linspace(0.001, 0.002, 30))
    weights, context = select(Ppbrfl(credit=False), reports)
    groups = [[c for c in range(30) if context.notes[c]["group"] == g] for g in (1, 2, 3)]
    assert list(map(len, groups)) == [10, 10, 10]
    assert set(np.flatnonzero(weights)) == {*groups[0][1:3], *groups[1][3:5], groups[2][5]}


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (2, 1), (3, 2), (4, 2)])
def test_an_empty_band_gives_the_middle_rank(size, rank):
    assert list(range(1, size + 1))[Ppbrfl().band(0, size)] == [rank]


def test_groups_change_from_round_to_round():
    reports = reports_with(np.linspace(0.001, 0.002, 30))
    assert select(Ppbrfl(), reports, 0)[0] != select(Ppbrfl(), reports, 1)[0]


def test_credit_is_lost_fast_and_earned_back_slowly():
    defense, history = Ppbrfl(), []
    for distance in [0.01, 0.01, 2, 2, 0, 2, 0.01, 0.01, 0.01, 0.01, 0.01]:
        _, context = select(defense, reports_with([distance, 0.01, 0.02, 0.03, 0.01]))
        history.append((context.notes[0]["credit"], "group" in context.notes[0]))
    assert [credit for credit, _ in history] == [2, 2, 0, -2, -4, -4, -3, -2, -1, 0, 1]
    assert [entered for _, entered in history] == [True] * 2 + [False] * 8 + [True]


def test_the_audit_strikes_the_senders_of_too_long_a_step_until_a_round_clears_them():
    defense, reports = Ppbrfl(audit=True), reports_with([0.01] * 4, [1.0, 2.0, 1.5, 9.0])
    _, context = select(defense, reports)
    assert context.notes[3]["plausible"] == 0
    assert not defense.accept(1.51, reports[:2], context)
    assert defense.state["strikes"] == {0: 1, 1: 1}
    assert defense.accept(1.0, reports[:1], context)
    assert defense.state["strikes"] == {0: 0, 1: 1}


def test_one_strike_above_the_median_lets_a_client_in_with_chance_exp_minus_2():
    defense, reports = Ppbrfl(audit=True), reports_with([0.01] * 3)
    defense.state["strikes"] = {0: 3, 1: 2, 2: 2}
    entered = np.mean([select(defense, reports, seed)[0] for seed in range(1500)], axis=0)
    assert entered == pytest.approx([np.exp(-2), 1, 1], abs=0.025)


@pytest.mark.parametrize("attack", ["model_flip", "random_model", "free_rider"])
def test_with_credit_none_of_the_papers_attackers_gets_through(attack):
    clients = {"count": 15, "malicious": 0.4}
    run = simulate(defense="ppbrfl", encryption="she", attack=attack, clients=clients)
    assert run.series("attackers/accepted") == [0, 0, 0]
    assert min(run.series("honest/accepted")) == 3


@pytest.mark.parametrize(
    "clients", [{"count": 9, "per_round": 3}, {"count": 12, "dropout": 0.3}], ids=str
)
def test_it_learns_with_three_clients_a_round_or_dropouts(clients):
    run = simulate(defense="ppbrfl", encryption="she", clients=clients, rounds=12, data="digits")
    assert run.last("accuracy") > 0.7
    assert (sum(run.series("clients/dropped")) > 0) == ("dropout" in clients)


def test_with_nobody_eligible_the_model_stays_and_that_is_logged():
    simulation = simulation_of(setup_of(defense="ppbrfl", encryption="she", rounds=1))
    simulation.state.defense["credit"] = dict.fromkeys(range(6), -4)
    before = simulation.state.model.copy()
    ((record, _),) = simulation.run()
    assert record["metrics"]["skipped_because/nobody_selected"] == 1
    np.testing.assert_array_equal(simulation.state.model, before)


def test_the_audit_discards_no_honest_round_and_stops_a_liar_that_credit_lets_through():
    common = {"encryption": "she", "rounds": 20, "clients": {"count": 15, "malicious": 0.2}}
    audited, liar = {"name": "ppbrfl", "audit": True}, {"name": "model_flip", "lie": True}
    assert not any(simulate(defense=audited, **common).series("skipped"))
    assert any(simulate(defense="ppbrfl", attack=liar, **common).series("attackers/accepted"))
    run = simulate(defense=audited, attack=liar, **common)
    assert any(run.series("skipped_because/discarded"))
    assert not any(run.series("attackers/accepted"))


def test_a_liar_that_fakes_only_its_cosine_is_caught_by_its_norm():
    run = simulate(
        defense={"name": "ppbrfl", "audit": True},
        attack={"name": "model_flip", "lie": "cosine"},
        clients={"count": 15, "malicious": 0.2},
    )
    assert run.series("defense/eligible") == [12] * 3
    assert run.last("attackers/claimed_cosine") > 0.99 > -0.99 > run.last("attackers/cosine")
