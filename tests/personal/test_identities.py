"""Each method against the one that it comes down to, and against torch's own optimiser."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from flray.algorithms.personal import KEPT
from flray.clients.honest import batch_stream
from flray.errors import CellError
from flray.models.network import CPU
from tests.local import pretending, setup_of, simulate, simulation_of
from tests.personal.support import BACKWARDS, OWN, SKEWED, WAYS, keeping

SOME = {"clients": {"count": 6, "per_round": 3}, "rounds": 4}


def scores_of(run):
    return {k: v for k, v in run.records[-1]["metrics"].items() if not k.startswith("seconds")}


@pytest.mark.parametrize("algorithm", [{"name": "fedper", "layers": 0}, "fedbn"])
def test_with_no_layer_that_stays_it_is_fedavg(algorithm):
    plain, same = simulate(**SOME), simulate(**SOME, algorithm=algorithm)
    assert same.sha == plain.sha
    assert scores_of(same) == scores_of(plain)


@pytest.mark.parametrize(
    "rest", [{}, {"model": BACKWARDS, "training": {"augment": "flip"}, "defense": "fltrust"}]
)
def test_dittos_global_model_is_fedavgs(rest):
    plain, ditto = simulate(**SOME, **rest), simulate(**SOME, **rest, algorithm="ditto")
    assert ditto.sha == plain.sha
    for metric in ("bytes/up", "bytes/down", "honest/loss"):
        assert ditto.series(metric) == plain.series(metric)


def test_at_mu_zero_dittos_clients_train_alone():
    """Whatever an attack does to the global model, and whenever they first take part."""
    alone = {**SOME, "algorithm": {"name": "ditto", "mu": 0}}
    run = simulate(**alone | {"attack": "sign_flip", "clients": SOME["clients"] | {"attackers": 1}})
    setup = run.simulation.setup
    honest = [c for c in run.simulation.state.clients if setup.analysis.is_honest[c]]
    assert len(honest) >= 4
    for client in honest:
        trainer = setup.trainer()
        for record in run.records:
            if client in (row["client"] for row in record["clients"]):
                rng = batch_stream(0, record["round"], client)
                trainer.fit(setup.dataset.train(CPU), setup.split.of(client), rng)
        assert torch.equal(run.simulation.state.clients[client]["model"], trainer.network.vector)


def by_torch(setup, module, client, round, penalty=lambda: 0):
    optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
    rows, rng = setup.split.of(client), batch_stream(0, round, client)
    for x, y in setup.trainer().batches(setup.dataset.train(CPU), rows, rng):
        optimizer.zero_grad()
        (cross_entropy(module.train()(x), y) + penalty()).backward()
        optimizer.step()


def test_ditto_descends_on_the_papers_objective():
    values = {"algorithm": {"name": "ditto", "mu": 0.7}, "clients": {"count": 2}}
    after_one, run = simulate(**values, rounds=1), simulate(**values, rounds=2)
    network = (setup := run.simulation.setup).network()
    for round, model in enumerate([network.vector.clone(), torch.tensor(after_one.model)], 1):

        def penalty(model=model):
            own = torch.cat([each.flatten() for each in network.module.parameters()])
            return 0.7 / 2 * (own - model).square().sum()

        by_torch(setup, network.module, 1, round, penalty)
    torch.testing.assert_close(run.simulation.state.clients[1]["model"], network.vector)


@pytest.mark.parametrize(
    ("values", "staying"),
    [
        ({"algorithm": "fedper"}, ("3.",)),
        ({"algorithm": keeping("1"), "model": {"name": "mlp", "hidden": [8, 8, 8]}}, ("1.",)),
        ({"algorithm": keeping("3"), "model": {"name": "mlp", "hidden": [8, 8, 8]}}, ("3.",)),
        ({"algorithm": "fedper", "model": BACKWARDS}, ("head.",)),
        ({"algorithm": {"name": "fedper", "layers": 2}, "model": BACKWARDS}, ("head.", "norm.")),
        ({"algorithm": "fedbn", "model": BACKWARDS}, ("norm.", "body.2.")),
        ({"algorithm": keeping("body", "head.bias"), "model": BACKWARDS}, ("body.", "head.bias")),
        ({"algorithm": keeping("norm.running_var"), "model": BACKWARDS}, ("norm.running_var",)),
    ],
)
def test_layers_that_stay_are_those_of_a_federation_of_state_dicts(values, staying):
    run = simulate(**values, clients={"count": 2}, rounds=2)
    setup, state = run.simulation.setup, run.simulation.state
    modules = [deepcopy(setup.network().own) for _ in range(2)]
    floats = [n for n, each in modules[0].state_dict().items() if each.is_floating_point()]
    sent, shares = [n for n in floats if not n.startswith(staying)], setup.split.sizes
    for round in (1, 2):
        for client, module in enumerate(modules):
            by_torch(setup, module, client, round)
        for name in sent:
            first, second = (module.state_dict()[name] for module in modules)
            second.copy_(first.lerp_(second, shares[1] / shares.sum()))
    for client, module in enumerate(modules):
        (network := setup.network()).load_as(torch.tensor(run.model), state.clients[client][KEPT])
        for name in floats:
            found, wanted = network.own.state_dict()[name], module.state_dict()[name]
            torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-4)
    size = sum(modules[0].state_dict()[name].numel() for name in sent)
    assert len(run.model) == size
    assert run.last("bytes/up") == run.last("bytes/down") == 2 * 4 * size


@pytest.mark.parametrize("way", WAYS)
def test_neither_the_workers_nor_a_resume_change_a_bit(way, checkpoint_every_round):
    clients = SOME["clients"] | {"attackers": 2, "dropout": 0.2}
    values = SOME | SKEWED | WAYS[way] | {"clients": clients, "attack": "neurotoxin"}
    setup = setup_of(**values)
    whole = list(simulation_of(setup).run())
    resumed = list(simulation_of(setup, workers=pretending(3)).run(whole[1].checkpoint))
    assert resumed[-1].checkpoint == whole[-1].checkpoint
    for name in ("accuracy", "loss", "success_rate", "holdout_accuracy", "client_accuracy/mean"):
        assert resumed[-1].record["metrics"][name] == whole[-1].record["metrics"][name]


def test_a_plugin_chooses_the_model_that_a_client_uses():
    run = simulate(algorithm=f"{OWN}:Mixture", clients={"count": 1})
    # One client's own model is the global one, on the same batches.
    np.testing.assert_allclose(run.simulation.state.clients[0]["own"], run.model, atol=1e-5)
    assert run.last("loss") == pytest.approx(simulate(clients={"count": 1}).last("loss"), 1e-3)


@pytest.mark.parametrize(
    ("algorithm", "error", "words"),
    [
        ({"name": "fedper", "layers": 2}, CellError, "nothing to send"),
        (keeping("haed"), CellError, "no module, parameter or buffer"),
        (f"{OWN}:Forgets", CellError, "no method `own_model`"),
        (f"{OWN}:Misfit", CellError, "own_model must return a vector"),
    ],
)
def test_a_wrong_choice_is_named(algorithm, error, words):
    with pytest.raises(error, match=words):
        simulate(algorithm=algorithm)
