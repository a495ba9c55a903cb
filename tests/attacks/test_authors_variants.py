"""The parameters that give the authors' behaviour, on cases worked by hand."""

import numpy as np
import pytest
import torch
from torch import nn

from flray.data.dataset import DataShape
from flray.defenses.krum import Krum
from flray.errors import InputError
from flray.models.network import CPU, Network
from tests.attacks.helpers import IMAGES, attack, client_context, craft, matrix
from tests.local import pretending, setup_of, simulate

BLANK = torch.zeros(1, 1, 8, 8)


def test_reversed_labels():
    reverse = attack("label_flip", mode="reverse", poison=1)
    _, y = reverse.poison_data(BLANK, torch.tensor([0, 1, 2, 3, 0]), client_context())
    assert y.tolist() == [3, 2, 1, 0, 3]


def test_mimic_keeps_its_client_and_covers_an_absence():
    own, first = matrix([0, 0]), matrix([-9, 0], [0, 0], [9, 0])
    keeping, picking = attack("mimic"), attack("mimic", keep=False)
    sent = craft(keeping, own, first, honest_clients=(3, 5, 7))[0]
    craft(picking, own, first, honest_clients=(3, 5, 7))
    kept, outer = 3 if sent[0] < 0 else 7, float(sent[0])
    later = matrix([outer, 1], [0, 2])
    assert craft(keeping, own, later, honest_clients=(5, kept)).tolist() == [[0, 2]]
    assert craft(picking, own, later, honest_clients=(5, kept)).tolist() == [[outer, 1]]
    assert craft(keeping, own, later, honest_clients=(5, 6)).tolist() == [[outer, 1]]
    assert craft(keeping, own, later, honest_clients=(5, kept)).tolist() == [[0, 2]]


def test_in_a_run_mimic_copies_one_client_throughout():
    def copied(keep):
        run = simulate(
            rounds=8,
            algorithm={"name": "dsgd", "beta": 0},
            clients={"count": 8, "attackers": [2]},
            attack={"name": "mimic", "warmup": 1, "keep": keep},
        )
        norms = [{row["client"]: row["norm"] for row in r["clients"]} for r in run.records]
        return {c for each in norms for c in each if c != 2 and each[c] == each[2]}

    assert len(copied(True)) == 1 < len(copied(False))


@pytest.mark.parametrize(("bound", "wanted"), [("greatest", 0), ("least", 2)])
def test_min_sum_goes_as_far_as_the_farthest_or_the_nearest_honest_update(bound, wanted):
    sent = craft(attack("min_sum", bound=bound), matrix([0]), matrix([1], [2], [6]))
    assert sent.item() == pytest.approx(wanted, abs=1e-6)


def test_fang_can_take_the_signs_of_the_mean():
    own, honest = matrix([1.0]), matrix([1], [1], [1], [-9])
    by_rule, by_mean = (attack("fang", target="krum", signs=signs) for signs in ("rule", "mean"))
    assert craft(by_rule, own, honest) < 0 < craft(by_mean, own, honest)


def test_fang_can_scale_the_extreme_updates():
    chosen = attack("fang", target="median", signs="mean", extremes="updates")
    honest = matrix([2, -2, 8, -8], [4, -4, -1, 1])
    sent = craft(chosen, torch.zeros(500, 4), honest, model=torch.full((4,), 100.0))
    assert sent.amin(dim=0).tolist() == pytest.approx([1, -2, -2, 1], abs=0.02)
    assert sent.amax(dim=0).tolist() == pytest.approx([2, -1, -1, 2], abs=0.02)


def test_alie_with_the_population_deviation():
    chosen = attack("alie", z=1.5, deviation="population")
    assert craft(chosen, matrix([0]), matrix([1], [5])).item() == pytest.approx(6)


@pytest.mark.parametrize(
    ("name", "place", "pixels"),
    [
        ("badnets", [1, 5], [[1, 5], [1, 6], [2, 5], [2, 6]]),
        ("badnets", "Center", [[3, 3], [3, 4], [4, 3], [4, 4]]),
        ("dba", [4, 1], [[row, column] for row in (4, 7) for column in (1, 2, 5, 6)]),
    ],
)
def test_a_trigger_lies_at_its_place(name, place, pixels):
    chosen = attack(
        name, size=2, place=place, poison=1, **{"thickness": 1} if name == "dba" else {}
    )
    shown, _ = chosen.goal(BLANK.clone(), torch.tensor([0]))
    assert shown[0, 0].nonzero().tolist() == pixels
    taught = [
        chosen.poison_data(BLANK, torch.tensor([0]), client_context(rank=rank))[0]
        for rank in range(4)
    ]
    assert torch.equal(torch.stack(taught).amax(dim=0), shown)


def test_a_trigger_placed_over_the_edge_is_refused():
    with pytest.raises(InputError, match="does not fit.*`place`"):
        attack("badnets", place=[5, 0]).check(IMAGES)


def test_neurotoxin_masks_by_the_gradient_on_clean_data():
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 2, bias=False))
    nn.init.zeros_(model[1].weight)
    context = client_context(Network(model, CPU), data=DataShape((1, 2, 2), 2))
    chosen = attack("neurotoxin", mask_by="gradient", mask=0.25, size=1, target=0, poison=1)
    # The gradient is half of the image, with either sign. The trigger would be the last pixel.
    chosen.poison_data(torch.tensor([[[[0.1, 0.9], [0.2, 0]]]]), torch.tensor([1]), context)
    assert chosen.adjust_gradient(torch.ones(8), context).tolist() == [1, 0, 1, 1] * 2


def test_that_mask_is_the_same_on_any_workers_and_is_not_kept():
    values = {
        "model": "cnn2",
        "rounds": 2,
        "clients": {"count": 4, "attackers": 2},
        "attack": {"name": "neurotoxin", "mask_by": "gradient"},
    }
    run = simulate(**values)
    assert run.sha == simulate(workers=pretending(3), **values).sha
    assert not any(run.simulation.state.attackers.values())


@pytest.mark.parametrize("algorithm", ["local_sgd", "fedprox"])
def test_attackers_at_their_own_pace_train_as_clients_with_those_settings(algorithm):
    def model(training, **pace):
        harmless = {"name": "badnets", "poison": 0} | pace
        clients = {"count": 2, "attackers": 2}
        return simulate(algorithm=algorithm, clients=clients, attack=harmless, training=training)

    own = model({"steps": 1, "lr": 0.5, "schedule": "cosine"}, epochs=3, lr=0.02)
    assert own.sha == model({"epochs": 3, "lr": 0.02}).sha


def test_honest_clients_keep_their_pace():
    def norms(**pace):
        clients, backdoor = {"count": 3, "attackers": [0]}, {"name": "badnets"} | pace
        (record,) = simulate(rounds=1, clients=clients, attack=backdoor).records
        return [row["norm"] for row in record["clients"]]

    assert np.equal(norms(), norms(epochs=3, lr=0.2)).tolist() == [False, True, True]


def test_epochs_are_refused_where_a_round_is_one_gradient():
    config = setup_of(algorithm="dsgd", attack={"name": "badnets", "epochs": 3}).config
    assert "attack.epochs" in str(config.incompatibility())


@pytest.mark.parametrize(("power", "wanted"), [(1, (0, 0)), (2, (0, 50)), (4, (0, 100))])
def test_krum_raises_distances_to_its_power(power, wanted):
    # The three middles have their two neighbours at 1 and 12, at 4 and 10, and at 8 and 8.
    lines = {0: (1, 12), 50: (4, 10), 100: (8, 8)}
    points = [(x, y) for y, (left, right) in lines.items() for x in (-left, 0, right)]
    squares = torch.cdist(*[torch.tensor(points, dtype=torch.float64)] * 2) ** 2
    assert points[Krum(f=5, power=power)._scores(squares).argmin()] == wanted
