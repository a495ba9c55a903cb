import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tests.attacks.helpers import attack, client_context, craft, matrix, samples


@pytest.mark.parametrize(("poison", "changed"), [(0, 0), (0.07, 7), (0.505, 51), (1, 100)])
def test_label_flip_changes_exactly_its_share(poison, changed):
    x, y = samples(100)
    same_x, flipped = attack("label_flip", poison=poison).poison_data(x, y, client_context())
    assert same_x is x
    assert (flipped != y).sum() == changed


def test_label_flip_draws_every_wrong_class_alike():
    y = torch.ones(3000, dtype=torch.int64)
    _, flipped = attack("label_flip", mode="random").poison_data(y, y, client_context())
    assert flipped.bincount().tolist() == pytest.approx([1000, 0, 1000, 1000], rel=0.1)


def test_fedattack_relabels_half_the_batch_as_the_lowest_class():
    logits, y = matrix([2, 0, 1], [2, 1, 0], [0, 1, 2], [1, 2, 0]), torch.tensor([0, 0, 2, 1])
    loss = attack("fedattack", poison=0.5).loss(nn.Identity(), logits, y, client_context())
    assert loss == cross_entropy(logits, torch.tensor([1, 2, 2, 1]))


def test_sign_flip():
    assert craft(attack("sign_flip"), matrix([1, -2], [0, 3])).tolist() == [[-1, 2], [0, -3]]
    assert craft(attack("sign_flip", scale=4), matrix([1, -2])).tolist() == [[-4, 8]]


def test_model_flip_negates_the_model_not_the_update():
    model = torch.tensor([10.0, 20])
    sent = craft(attack("model_flip"), matrix([1, -2]), model=model)
    assert (model + sent).tolist() == [[-11, -18]]


def test_free_rider_sends_nothing_or_noise():
    assert not craft(attack("free_rider"), torch.ones(2, 3)).any()
    noisy = craft(attack("free_rider", noise=0.01), torch.zeros(2, 5000))
    assert noisy.std(dim=1).tolist() == pytest.approx([0.01, 0.01], rel=0.05)
    assert not torch.equal(*noisy)


def test_random_model_forgets_the_global_one():
    model = torch.full((5000,), 7.0)
    weights = model + craft(attack("random_model", std=0.5), torch.zeros(2, 5000), model=model)
    assert weights.mean().item() == pytest.approx(0, abs=0.02)
    assert weights.std().item() == pytest.approx(0.5, rel=0.05)
    assert not torch.equal(*weights)


def test_stat_opt_opposes_the_honest_signs():
    # The mean has signs (+, -, +, +, 0), and the norms are 5 and 3.
    honest = matrix([3, -4, 0, 0, 0], [-1, 0, 2, 2, 0])
    assert (
        craft(attack("stat_opt", scale=3), torch.ones(2, 5), honest).tolist()
        == [[-6, 6, -6, -6, 0]] * 2
    )


def test_gaussian_is_noise_around_zero():
    sent = craft(attack("gaussian"), torch.ones(2, 5000))
    assert sent.mean().item() == pytest.approx(0, abs=8)
    assert sent.std().item() == pytest.approx(200, rel=0.05)
    assert not torch.equal(*sent)
