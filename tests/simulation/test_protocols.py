"""A protocol from outside the package, with the other features."""

from dataclasses import replace

import numpy as np
import pytest

import flray
from flray.clients.together import Together
from flray.errors import CellError
from tests.local import EXAMPLES, pretending, setup_of, simulate, simulation_of
from tests.spies import spy

TURNS = f"{EXAMPLES}/my_protocol.py:TakeTurns"


def test_two_groups_take_turns():
    run = simulate(protocol=TURNS, rounds=4)
    trained = [[row["client"] for row in record["clients"]] for record in run.records]
    assert trained == [[0, 2, 4], [1, 3, 5]] * 2
    assert run.series("protocol/group") == [0, 1, 0, 1]
    assert run.sha == simulate(protocol=TURNS, rounds=4, workers=pretending(3)).sha


def test_one_group_is_plain_rounds():
    values = {"clients": {"count": 9, "per_round": 6, "dropout": 0.2}, "attack": "alie"}
    assert simulate(protocol={"name": TURNS, "groups": 1}, **values).sha == simulate(**values).sha


@pytest.mark.parametrize("encryption", ["she", "two_server"])
def test_it_works_under_encryption(encryption):
    plain = simulate(protocol=TURNS, model="logistic", rounds=2)
    hidden = simulate(protocol=TURNS, model="logistic", rounds=2, encryption=encryption)
    np.testing.assert_allclose(hidden.model, plain.model, atol=1e-3)


@pytest.mark.parametrize("privacy", ["central", "local"])
def test_it_gets_no_epsilon_that_assumes_other_rounds(privacy):
    config = setup_of(protocol=TURNS, privacy={"name": privacy, "noise": 1}).config
    assert "TakeTurns decides for itself who trains" in str(config.incompatibility())


class Queue(flray.Protocol):
    def play(self, state, context):
        order = self.state.setdefault("order", context.rng.permutation(context.clients).tolist())
        order.append(order.pop(0))
        return context.aggregate(*context.train(state, np.array(order[:2])))


def test_its_state_is_in_the_checkpoint(checkpoint_every_round):
    setup = setup_of(protocol=Queue, rounds=4)
    whole = list(simulation_of(setup).run())
    resumed = list(simulation_of(setup).run(whole[1].checkpoint))
    assert resumed[-1].checkpoint == whole[-1].checkpoint
    assert len({str(step.record["clients"][0]["client"]) for step in whole}) > 1


class HalfSteps(flray.Protocol):
    def play(self, state, context):
        played = context.aggregate(*context.train(state, context.sample()))
        halfway = np.average([state.model, played.state.model], axis=0, weights=[0.5, 0.5])
        return played._replace(state=replace(played.state, model=halfway))


def test_it_can_go_on_from_a_model_of_its_own():
    run = simulate(protocol=HalfSteps)
    assert run.model.dtype == np.float32
    np.testing.assert_allclose(run.model, simulate(server={"lr": 0.5}).model, atol=1e-6)


@pytest.mark.parametrize("algorithm", ["local_sgd", "dsgd", "fedprox"])
def test_clients_train_from_their_own_models_as_each_would_alone(algorithm, monkeypatch):
    setup = setup_of(algorithm=algorithm, defense="median")
    simulation, ids = simulation_of(setup), list(range(6))
    federation, state = simulation.federation, replace(simulation.state, round=1)
    models = {client: state.model * np.float32(1 + client / 10) for client in ids[1:]}
    passes = spy(monkeypatch, Together, "train")
    _, sent = federation.train(state, ids, models)
    assert len(passes) == (algorithm != "fedprox")
    for client, update in zip(ids, sent.delivery.held.read(ids), strict=True):
        _, alone = federation.train(replace(state, model=sent.start_of(client)), [client])
        assert update.equal(*alone.delivery.held.read([client]))
    assert sent.start_of(0) is state.model and sent.start_of(5) is models[5]


class Misplays(flray.Protocol):
    how: str

    def play(self, state, context):
        ids = {"twins": [1, 1], "stranger": [6], "crowd": range(6)}.get(self.how, [0])
        if self.how == "forgets":
            return context.aggregate(state, context.train(state, ids)[1])
        if self.how == "writes":
            state.model[:] = 0
        played = context.aggregate(*context.train(state, ids))
        if self.how == "cuts":
            return played._replace(state=replace(played.state, model=state.model[:1]))
        if self.how == "twice":
            return context.aggregate(*context.train(played.state, ids))
        return played.state


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("twins", "must train different clients"),
        ("stranger", "ids from 0 to 5"),
        ("crowd", "Raise clients.per_round"),
        ("twice", "one step of the server"),
        ("forgets", "from the state that context.train has returned"),
        ("writes", "read-only"),
        ("cuts", "must keep a model of"),
        ("state", "must return what one call"),
    ],
)
def test_a_protocol_that_would_be_logged_wrongly_is_stopped(how, message):
    with pytest.raises(CellError, match=message):
        simulate(protocol=Misplays(how=how), clients={"count": 6, "per_round": 3})
