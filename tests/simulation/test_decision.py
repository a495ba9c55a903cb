"""The server decides in one place, and what it gives a defence and an attack."""

import numpy as np
import pytest
import torch

from flray.defenses.context import Report
from flray.errors import CellError, InputError
from flray.models.network import CPU
from flray.server.holdout import ServerHoldout
from flray.transports.plain import PlainUpdates
from tests.local import EXAMPLES, PLUGINS, setup_of, simulate, simulation_of

ATTACKED = {"count": 8, "malicious": 0.25}
SMOOTH = f"{EXAMPLES}/my_step.py:Smooth"


def plugin(folder, base, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    (folder / "mine.py").write_text(f"import flray, torch\nclass Mine(flray.{base}):\n{body}")
    return f"{folder}/mine.py:Mine"


def test_plain_updates_on_a_case_worked_by_hand():
    rows = {5: [1.0, 2, 10], 2: [3.0, 0, 20], 3: [np.nan, 0, 0]}
    reports = [Report(client, 1, 1.0, np.hypot(*row[:2])) for client, row in rows.items()]
    updates = PlainUpdates(reports, lambda ids: [torch.tensor(rows[c]) for c in ids], parameters=2)
    assert (updates.clients, updates.non_finite) == ([2, 5], [3])
    assert (updates.matrix().tolist(), updates.buffers().tolist()) == (
        [[3, 0], [1, 2]],
        [[20], [10]],
    )
    assert updates.rows().gram().tolist() == [[9, 3], [3, 5]]
    assert updates.rows().dots(torch.tensor([1.0, -1.0])).tolist() == [3, -1]
    assert updates.weighted_sum(torch.tensor([0.75, 0.25])).tolist() == [2.5, 0.5, 17.5]


def test_the_workers_sum_is_the_general_paths():
    values = {"partition": "dirichlet", "clients": {"count": 12, "dropout": 0.2}}
    steps = {"steps": {"name": "clipping", "bound": 99}, "trust_counts": True}
    general = simulate(**values, defense={"name": "fedavg", **steps})
    np.testing.assert_allclose(simulate(**values).model, general.model, atol=1e-6)


@pytest.mark.parametrize(
    "defense",
    ["fedavg", "krum", "foolsgold", {"name": "centered_clipping", "steps": [SMOOTH, "nnm"]}],
    ids=range(4),
)
def test_a_simulation_foretells_the_real_decision(defense):
    attack = {"name": f"{PLUGINS}:Foretells", "scale": -3}
    run = simulate(attack=attack, defense=defense, clients=ATTACKED, partition="dirichlet")
    assert run.series("attack/expected") == pytest.approx(run.series("step_norm"), rel=1e-12)


def test_a_simulation_knows_when_the_real_server_discards_the_round(tmp_path):
    lines = ["def select(self, reports, context): return [1] * len(reports)"]
    lines += ["def accept(self, length, selected, context): return context.round != 2"]
    defense = plugin(tmp_path, "Selector", *lines)
    run = simulate(attack=f"{PLUGINS}:Foretells", defense=defense, clients=ATTACKED)
    assert [length == 0 for length in run.series("attack/expected")] == [False, True, False]


def test_adaptive_stays_within_the_audit():
    values = {"clients": {"count": 12, "malicious": 0.25}, "rounds": 12}
    attack = {"name": "adaptive", "lie": True}
    unaudited = simulate(**values, attack=attack, defense="ppbrfl")
    audited = simulate(**values, attack=attack, defense={"name": "ppbrfl", "audit": True})
    assert max(unaudited.series("attack/strength")) == 64
    assert max(audited.series("attack/strength")) < 16


def test_only_an_attack_that_sees_the_honest_updates_can_simulate(tmp_path):
    attack = plugin(
        tmp_path, "Attack", "def craft(self, u, context): return context.simulate(u)[0]"
    )
    with pytest.raises(CellError, match="set `needs_honest = True`"):
        simulate(attack=attack, clients=ATTACKED)


def test_an_attack_observes_every_round_and_a_skipped_one_as_zero():
    values = {"defense": "krum", "clients": {"count": 6, "dropout": 0.2}, "server": {"lr": 0.5}}
    run = simulate(attack=f"{PLUGINS}:Watches", rounds=8, **values)
    seen = torch.stack(run.simulation.state.attack["seen"])
    assert (~seen.any(dim=1)).tolist() == run.series("skipped")
    assert 0 < sum(run.series("skipped")) < 8
    first = run.simulation.federation.first_model
    np.testing.assert_allclose(seen.sum(dim=0), run.model - first, atol=1e-6)


def test_a_goal_sees_the_attacks_state(tmp_path):
    lines = ["def observe(self, step): self.state['label'] = self.state.get('label', -1) + 1"]
    lines += ["def goal(self, x, y): return x[:1].expand_as(x), y * 0 + self.state['label']"]
    run = simulate(attack=plugin(tmp_path, "Attack", *lines), training={"lr": 1e-9}, rounds=4)
    assert sorted(run.series("success_rate")) == [0, 0, 0, 1]


@pytest.mark.parametrize("algorithm", ["local_sgd", "scaffold"])
@pytest.mark.parametrize("training", [{"steps": 2}, {"epochs": 2}], ids=str)
def test_an_attacker_left_without_samples_sends_a_zero_update(algorithm, training):
    run = simulate(
        attack=f"{PLUGINS}:Empties", algorithm=algorithm, training=training, clients=ATTACKED
    )
    assert (run.last("attackers/norm"), run.last("attackers/no_samples")) == (0, 1)


def test_training_on_an_empty_holdout_is_an_error(tmp_path):
    line = "def aggregate(self, updates, context): return context.holdout.train(context.rng)"
    with pytest.raises(CellError, match="Mine uses the holdout, which is empty"):
        simulate(defense=plugin(tmp_path, "Rule", line), **{"data.holdout": 0})


def test_the_server_trains_on_the_holdout_by_the_clients_algorithm():
    run = simulate(algorithm="dsgd", defense="fltrust", training={"lr": 1e-3}, rounds=20)
    lengths = run.series("step_norm")
    assert lengths[-1] / lengths[0] == pytest.approx((1 - 0.9**20) / 0.1, rel=0.2)


@pytest.mark.parametrize("model", ["cnn", f"{PLUGINS}:Normed"])
def test_layers_and_the_holdouts_network_fit_together(model):
    simulation = simulation_of(setup_of(model=model))
    server = simulation.federation.server
    holdout = ServerHoldout(server.aggregator.data, simulation.state)
    zero = torch.zeros(server.layout.parameters)
    before = dict(holdout.network(zero).named_parameters())
    assert list(before) == list(server.layout.layers)
    for name, columns in server.layout.layers.items():
        update = zero.clone()
        update[columns] = 0.01
        for other, after in holdout.network(update).named_parameters():
            torch.testing.assert_close(after, before[other] + 0.01 * (other == name))
    x, y = holdout.samples
    loss = torch.nn.functional.cross_entropy(holdout.network(update)(x), y)
    assert loss.item() == pytest.approx(holdout.loss(update))
    assert x.device == CPU


@pytest.mark.parametrize(
    ("key", "base", "line", "message"),
    [
        ("algorithm", "ClientAlgorithm", "def train(self, c): c.fit()", "Mine.train must return"),
        ("algorithm", "ClientAlgorithm", "def finish_round(self, u, c): u", "finish_round must"),
        (
            "algorithm",
            "ClientAlgorithm",
            "def train(self, c): c.fit(print)",
            "hook on the gradient",
        ),
        (
            "server.optimizer",
            "ServerOptimizer",
            "def direction(self, g, c): return g[1:]",
            "vector",
        ),
        ("training.schedule", "Schedule", "def scale(self, round, of): return 0", "above zero"),
        ("defense.steps", "Step", "def transform(self, u, c): return u[0]", "must return rows"),
        (
            "algorithm",
            "ClientAlgorithm",
            "def train(self, c): return c.state.setdefault(0, c.fit().bfloat16())",
            "bfloat16",
        ),
        ("defense.steps", "Step", "def transform(self, u, c): return u, u", "must be 6 by 6"),
    ],
)
def test_a_plugin_that_returns_the_wrong_thing_is_named(tmp_path, key, base, line, message):
    with pytest.raises(CellError, match=message):
        simulate(**{key: plugin(tmp_path, base, line)})


def test_a_step_that_drops_rows_without_saying_which_gives_no_detection_scores(tmp_path):
    step = plugin(tmp_path, "Step", "def transform(self, updates, context): return updates[1:]")
    metrics = simulate(defense={"name": "krum", "steps": step}).records[-1]["metrics"]
    assert metrics["step_norm"] > 0
    assert "honest/accepted" not in metrics
    with pytest.raises(CellError, match="keeps_senders = False"):
        simulate(defense={"name": "foolsgold", "steps": step})


def test_a_step_that_follows_clients_is_refused_after_one_that_merges_them():
    with pytest.raises(InputError, match="Smooth follows each client, but bucketing merges"):
        setup_of(defense={"name": "median", "steps": ["bucketing", SMOOTH]})


def test_preconditions_see_the_state_too(tmp_path):
    lines = ["def minimum_updates(self): return self.state.get('least', 1)"]
    lines += ["def aggregate(self, updates, context): self.state['least'] = 99; return updates[0]"]
    assert simulate(defense=plugin(tmp_path, "Rule", *lines)).series("skipped") == [0, 1, 1]
    lines = ["def is_active(self, round): return 'seen' in self.state"]
    lines += ["def observe(self, step): self.state['seen'] = True"]
    run = simulate(attack=plugin(tmp_path, "Attack", *lines), clients=ATTACKED)
    assert run.series("attackers/present") == [0, 2, 2]


def test_what_an_algorithm_requires_is_validated(tmp_path):
    algorithm = plugin(tmp_path, "ClientAlgorithm", "requires = {'schedule': 'cosine'}")
    assert setup_of(algorithm=algorithm).config.training.schedule.name == "cosine"
    with pytest.raises(InputError, match="Mine.requires: momentun: .* Did you mean 'momentum'"):
        setup_of(algorithm=plugin(tmp_path, "ClientAlgorithm", "requires = {'momentun': 0}"))
