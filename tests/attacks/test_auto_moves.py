"""The moves that `auto` chooses among, and the words for them."""

import numpy as np
import pytest
import torch

import flray
from flray.attacks.auto import roles, support, words
from flray.attacks.auto.moves import (
    Coordinates,
    Count,
    Form,
    Heading,
    Noise,
    Origin,
    Reported,
    Roles,
)
from flray.data.dataset import Samples
from flray.errors import CellError
from tests.attacks.test_auto import CELL
from tests.local import simulate

FITS = []
LAYERS = {
    "a.weight": slice(0, 4),
    "a.bias": slice(4, 6),
    "b.weight": slice(6, 8),
    "b.bias": slice(8, 9),
}


def test_a_script_sends_what_it_says():
    script = [{"start": 2, "origin": "zero", "direction": "up", "strength": [2, 0.5]}]
    run = simulate(**CELL, attack={"name": "scripted", "script": script}, defense="median")
    ratios = np.divide(run.series("attackers/norm"), run.series("honest/norm"))
    assert ratios[1:] == pytest.approx([2, 0.5], rel=1e-4)
    assert run.series("attackers/norm")[0] != pytest.approx(
        2 * run.series("honest/norm")[0], rel=0.2
    )


def test_a_decoy_puts_the_others_on_the_mean_of_all():
    push = torch.tensor([1.0, -2.0])
    rows = roles.dealt("decoy", push, roles.Cast(4, 16, 1, None))
    assert torch.equal(rows.sum(dim=0) / 20, push)
    assert torch.equal(rows[1:], push.expand(3, 2))


def test_each_rescaled_network_answers_as_before():
    model, x = torch.linspace(0.1, 0.9, 9), torch.tensor([0.5, 1.0])

    def answer(w):
        return float(w[6:8] @ (w[:4].view(2, 2) @ x + w[4:6]).relu() + w[8])

    changes = roles.rescaled(model, LAYERS, 4, 9.0)
    assert [answer(model + each) for each in changes] == pytest.approx(
        [answer(model)] * 4, rel=1e-4
    )
    assert (
        abs(answer(model + changes.mean(dim=0)) - model[8]) > 10 * abs(answer(model) - model[8]) > 0
    )


def test_groups_of_layers():
    assert support.names_in("not_last", LAYERS) == ["a.weight", "a.bias"]
    assert support.names_in("weights", LAYERS) == ["a.weight", "b.weight"]
    assert support.names_in(("biases", "b.weight"), LAYERS) == ["a.bias", "b.bias", "b.weight"]
    with pytest.raises(CellError, match="b.bias"):
        support.names_in("b.bais", LAYERS)


def test_every_choice_can_be_said():
    tables = {
        Heading: words.DIRECTIONS, Form: words.FORMS, Coordinates: words.COORDINATES,
        Origin: words.ORIGINS, Roles: words.ROLES, Noise: words.NOISES, Count: words.SAMPLES,
        Reported: words.REPORTS,
    }  # fmt: skip
    for choice, table in tables.items():
        assert set(choice.__args__[1:]) - {"rescale"} <= table.keys()


class FitsOtherLabels(flray.Attack):
    def craft(self, updates, context):
        x, y = (each[:32] for each in context.own.sample())
        samples = Samples(x, (y + 1) % 4)
        FITS.append((context.model.clone(), samples, context.own.fit(context.model, samples)))
        return updates


def test_attackers_can_train_on_samples_of_their_choice_as_a_client_would():
    simulate(**CELL | {"rounds": 1}, model="logistic", attack=FitsOtherLabels)
    start, (x, y), update = FITS.pop()
    layer = torch.nn.Linear(x[0].numel(), 4)
    torch.nn.utils.vector_to_parameters(start.clone(), layer.parameters())
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.2, momentum=0.9)
    for _ in range(2):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(layer(x.flatten(1)), y).backward()
        optimizer.step()
    wanted = torch.nn.utils.parameters_to_vector(layer.parameters()).detach() - start
    assert wanted.norm() > 0.01
    torch.testing.assert_close(update, wanted)
