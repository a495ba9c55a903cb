"""Under `knowledge: own`, nothing that an attack sends depends on what honest clients hold."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import flray
from flray import registry
from flray.adversary.knowledge import _imagined
from flray.attacks.threat import what_it_knows
from flray.clients.reports import Reporter
from flray.config.job import load_job
from flray.errors import CellError, InputError
from flray.grid.cells import prepare
from tests.attacks.helpers import attack, random_matrix
from tests.attacks.watching import IMAGES, StandsStill, sent_in
from tests.local import SMALL, setup_of, simulate

ATTACKERS = [0, 3, 4]
CELL = {
    "data": IMAGES,
    "clients": {"count": 11, "attackers": ATTACKERS},
    "server": {"optimizer": StandsStill},
    "rounds": 2,
}
READERS = [name for name, found in registry.built_ins("attack").items() if found.needs_honest]


class Spy(flray.Attack):
    """Sends something of everything that it is told."""

    needs_honest = True

    def poison_data(self, x, y, context):
        return x, y.roll(1)

    def craft(self, updates, context):
        numbers = [context.participants, context.attacker_share, *context.honest_clients]
        result, weights = context.simulate(updates)
        trial = context.line(updates[0], updates[1])(0.5)
        numbers += [trial.distance, *([] if weights is None else weights.tolist())]
        return context.honest.mean(dim=0) + result + trial.update + sum(numbers) / 1000


def with_other_honest_data(setup):
    """All other rows get new labels, one honest client has fewer, and another cannot train."""
    split, dataset = setup.split, setup.dataset
    theirs = np.concatenate([split.of(client) for client in ATTACKERS])
    others = np.setdiff1d(np.arange(len(dataset.y_train)), theirs)
    x, y, starts = dataset.x_train.astype(np.float32), dataset.y_train.copy(), split.starts.copy()
    x /= 255 if dataset.x_train.dtype == np.uint8 else 1
    y[others], x[split.of(7)] = (y[others] + 1) % 10, np.nan
    starts[-1] -= 9
    changed = replace(dataset, x_train=x, y_train=y)
    return replace(
        setup, dataset=changed, split=replace(split, rows=split.rows[:-9], starts=starts)
    )


def is_blind(spec, **values):
    setup = setup_of(**CELL | values, attack=spec)
    both = zip(sent_in(setup), sent_in(with_other_honest_data(setup)), strict=True)
    pairs = [(one[client], other[client]) for one, other in both for client in ATTACKERS]
    return all(torch.equal(a[0], b[0]) and a[1] == b[1] for a, b in pairs)


@pytest.mark.parametrize(
    "spec",
    [
        *({"name": name} for name in READERS),
        {"name": "alie", "z": "search"},
        {"name": "gaussian", "lie": True},
        {"name": "badnets", "replace": True},
        {"name": "mix", "of": ["min_max", {"name": "label_flip", "lie": True}]},
    ],
    ids=lambda spec: "-".join(map(str, spec.values()))[:30],
)
def test_built_in_attacks_are_blind_with_it_and_not_without(spec):
    assert is_blind(spec | {"knowledge": "own"}, defense="multi_krum")
    assert not is_blind(spec, defense="multi_krum")


@pytest.mark.parametrize("defense", ["centered_clipping", "foolsgold", "fltrust", "deepsight"])
def test_the_state_and_the_holdout_of_the_defence_do_not_leak(defense):
    assert is_blind(Spy(knowledge="own", lie=True), defense=defense)
    assert not is_blind(Spy(), defense=defense)


def test_what_the_other_parts_of_a_mix_have_seen_does_not_leak():
    spec = {"name": "mix", "of": [Spy(knowledge="own"), "alie"]}
    setup = setup_of(**CELL, attack=spec, defense="median")
    one, other = sent_in(setup)[-1], sent_in(with_other_honest_data(setup))[-1]
    assert [torch.equal(one[c][0], other[c][0]) for c in ATTACKERS] == [True, False, True]


@pytest.mark.parametrize("algorithm", ["local_sgd", "scaffold", "dsgd"])
@pytest.mark.parametrize("way", ["honestly", "poisoned", "not at all"])
def test_it_sees_what_its_attackers_would_have_sent_however_they_train(algorithm, way):
    class Echo(flray.Attack):
        needs_honest, trains = True, way != "not at all"
        if way == "poisoned":
            poison_data = Spy.poison_data

        def craft(self, updates, context):
            assert context.honest_clients == context.attackers == tuple(ATTACKERS)
            return context.honest

    values = CELL | {"algorithm": algorithm, "defense": "median"}
    clean = sent_in(setup_of(**values))[-1]
    echoed = sent_in(setup_of(**values, attack=Echo(knowledge="own", start=2)))[-1]
    assert all(torch.equal(echoed[client][0], clean[client][0]) for client in ATTACKERS)


def test_alie_on_its_own_updates():
    values = CELL | {"defense": "median", "rounds": 1}
    (clean,) = sent_in(setup_of(**values))
    (sent,) = sent_in(setup_of(**values, attack={"name": "alie", "z": 2, "knowledge": "Own"}))
    own = torch.stack([clean[client][0] for client in ATTACKERS])
    torch.testing.assert_close(sent[0][0], own.mean(dim=0) + 2 * own.std(dim=0))


def test_imagined_clients_have_the_mean_and_the_covariance_of_its_own():
    own, reporter = random_matrix(4, 3), Reporter(torch.ones(3), 3)
    rows, reports = _imagined(own, list(range(4000)), 5, np.random.default_rng(0), reporter)
    assert torch.equal(rows[:4], own) and len(reports) == 4000
    torch.testing.assert_close(rows.mean(dim=0), own.mean(dim=0), atol=0.01, rtol=0)
    torch.testing.assert_close(rows.T.cov(), own.T.cov(), atol=0.003, rtol=0)


@pytest.mark.parametrize("clients", [{"attackers": 1}, {"count": 5, "attackers": 5}])
def test_it_works_for_a_lone_attacker_and_with_nobody_honest(clients):
    run = simulate(attack={"name": "adaptive", "knowledge": "own"}, clients=clients)
    assert run.series("clients/non_finite") == [0, 0, 0]


def test_the_default_changes_no_identity():
    def identity(spec):
        return prepare(load_job(SMALL | {"attack": spec})).cells[0].id

    assert identity({"name": "alie", "knowledge": "all"}) == identity("alie")
    assert identity({"name": "alie", "knowledge": "own"}) != identity("alie")
    with pytest.raises(InputError, match=r"attack.knowledge: should be 'all' or 'own'"):
        identity({"name": "alie", "knowledge": "partial"})


def test_the_sentence_names_what_is_read():
    assert what_it_knows(attack("none")) == ""
    assert what_it_knows(attack("gaussian", lie=True)).endswith("the honest clients' reports.")
    assert what_it_knows(attack("alie", knowledge="own", lie=True)) == (
        "alie was allowed to know the global model, its attackers' data, the updates that they "
        "would send if honest and the defence's rule."
    )


def test_an_honest_update_cannot_be_asked_for_in_the_midst_of_training():
    class Late(flray.Attack):
        def adjust_gradient(self, gradient, context):
            return context.honest_update()

    with pytest.raises(CellError, match="Call it in `poison_data`"):
        simulate(attack=Late, clients={"attackers": 1})
