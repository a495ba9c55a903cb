import pytest
import torch

from flray.data.dataset import DataShape
from flray.errors import InputError
from tests.attacks.helpers import (
    IMAGES,
    attack,
    client_context,
    craft,
    matrix,
    samples,
    small_network,
    train,
)


def lit(image):
    return [tuple(pixel) for pixel in image[0].nonzero().tolist()]


def test_targeted_label_flip():
    flip = attack("targeted_label_flip", victim=1, target=3)
    x, y = torch.arange(5.0), torch.tensor([0, 1, 3, 1, 2])
    assert flip.poison_data(x, y, client_context())[1].tolist() == [0, 3, 3, 3, 2]
    assert [part.tolist() for part in flip.goal(x, y)] == [[1, 3], [3, 3]]
    half = attack("targeted_label_flip", victim=1, target=3, poison=0.5)
    assert (half.poison_data(x, y, client_context())[1] != y).sum() == 1


def test_a_client_without_the_victim_keeps_its_labels():
    y = torch.tensor([0, 2])
    assert attack("targeted_label_flip").poison_data(y, y, client_context())[1].tolist() == [0, 2]


def test_badnets_stamps_and_relabels_the_same_samples():
    x, y = torch.zeros(64, 3, 5, 6), torch.zeros(64, dtype=torch.int64)
    x, y = attack("badnets", size=2, place="corner", poison=20 / 64).poison_data(
        x, y, client_context()
    )
    assert y.bincount().tolist() == [44, 0, 20]
    assert not x[y == 0].any()
    assert lit(x[y == 2][0]) == [(3, 4), (3, 5), (4, 4), (4, 5)]
    assert x.sum() == 20 * 3 * 4


@pytest.mark.parametrize("name", ["badnets", "dba", "neurotoxin"])
@pytest.mark.parametrize(("dtype", "white"), [(torch.float32, 1), (torch.uint8, 255)])
def test_the_goal_leaves_out_the_target_class(name, dtype, white):
    x = torch.zeros(4, 1, 28, 28, dtype=dtype)
    sizes = {"thickness": 1} if name == "dba" else {"size": 4}
    goal = attack(name, pattern="white", **sizes).goal(x, torch.tensor([0, 2, 1, 2]))
    assert goal.y.tolist() == [2, 2]
    assert goal.x.sum() == 2 * 16 * white
    assert not x.any()


def test_model_replacement_survives_the_mean():
    updates, honest = matrix([1, -2]), torch.zeros(3, 2)
    assert craft(attack("badnets"), updates, honest).tolist() == [[1, -2]]
    assert craft(attack("badnets", scale=3), updates, honest).tolist() == [[3, -6]]
    sent = craft(attack("badnets", replace=True), updates, honest, server_lr=0.5)
    assert (0.5 * torch.cat([sent, honest]).mean(dim=0)).tolist() == [1, -2]


def test_dba_shares_out_four_bars():
    dba, x, y = (
        attack("dba", poison=1, place="corner", thickness=1),
        torch.zeros(1, 1, 28, 28),
        torch.tensor([0]),
    )
    bars = [lit(dba.poison_data(x, y, client_context(rank=rank))[0][0]) for rank in range(5)]
    corners = [(0, 0), (0, 6), (3, 0), (3, 6), (0, 0)]
    assert bars == [[(top, left + step) for step in range(4)] for top, left in corners]
    assert lit(dba.goal(x, y).x[0]) == sum(bars[:4], [])


def test_dba_shortens_its_bars_for_a_narrow_image():
    goal = attack("dba", place="corner").goal(torch.zeros(1, 1, 8, 8), torch.tensor([0]))
    assert goal.x[0, 0, 0].tolist() == [1, 1, 1, 0, 0, 1, 1, 1]


def test_neurotoxin_masks_the_largest_coordinates_of_the_last_real_step():
    neurotoxin, gradient = attack("neurotoxin", mask=0.5, mask_by="step"), torch.ones(4)
    assert neurotoxin.adjust_gradient(gradient, client_context()).tolist() == [1, 1, 1, 1]
    neurotoxin.observe(torch.tensor([1.0, -5, 0, 2]))
    neurotoxin.observe(torch.zeros(4))
    assert neurotoxin.adjust_gradient(gradient, client_context()).tolist() == [1, 0, 1, 0]


def test_neurotoxin_training_leaves_the_masked_weights_alone():
    neurotoxin, network = attack("neurotoxin", mask=0.5, mask_by="step"), small_network()
    before = network.parameters.clone()
    neurotoxin.observe(torch.arange(100.0))
    train(neurotoxin, network, samples(16))
    moved = network.parameters != before
    assert moved[:50].any()
    assert not moved[50:].any()


@pytest.mark.parametrize(
    ("name", "params", "data", "message"),
    [
        ("targeted_label_flip", {}, IMAGES, "target: is 7.*0 to 3"),
        ("targeted_label_flip", {"victim": 4, "target": 0}, IMAGES, "victim: is 4"),
        ("targeted_label_flip", {"victim": 7}, IMAGES, "must differ"),
        ("badnets", {"target": 4}, IMAGES, "target: is 4"),
        ("badnets", {"size": 9}, IMAGES, "does not fit"),
        ("dba", {"size": 4}, IMAGES, "does not fit"),
        ("neurotoxin", {}, DataShape((20,), 4), "needs images"),
    ],
)
def test_what_cannot_work_is_refused(name, params, data, message):
    with pytest.raises(InputError, match=message):
        attack(name, **params).check(data)
