from math import isfinite, isnan

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from flray.errors import InputError
from flray.models.cnn import Cnn
from flray.models.mlp import Mlp
from flray.models.network import Network
from flray.models.resnet import ResNet18
from tests.attacks.helpers import (
    IMAGES,
    attack,
    client_context,
    samples,
    seeded,
    small_network,
    train,
)
from tests.local import pretending, simulate

each_reach = pytest.mark.parametrize("layers", ["last", "all"])
each_path = pytest.mark.parametrize(
    "build", [small_network, lambda: network_of(Mlp(hidden=8))], ids=["autograd", "dense"]
)
each_mode = pytest.mark.parametrize("mode", ["loss", "evidence"])


def network_of(model):
    return Network(seeded(lambda: model.build(IMAGES)))


def test_it_corrupts_the_labels_that_label_flip_does():
    x, y = samples(40)
    ours, theirs = (
        chosen.poison_data(x, y, client_context())[1]
        for chosen in (attack("lml"), attack("label_flip", mode="random", poison=0.5))
    )
    assert torch.equal(ours, theirs)
    assert not torch.equal(ours, y)


@each_reach
def test_training_ends_with_a_smaller_log_determinant_than_cross_entropy(layers):
    def occam_after(name, **params):
        network, data = network_of(Mlp(hidden=8)), samples(32)
        train(attack(name, **params), network, data, epochs=10, lr=0.05)
        context = client_context(network, count=32)
        attack("lml", layers=layers).after_training(*data, context)
        return context.metrics["occam"]

    trained = occam_after("lml", layers=layers)
    assert trained < occam_after("label_flip", mode="random", poison=0.5)
    assert trained < occam_after("lml", layers=layers, occam=0)


@each_reach
def test_the_logged_terms_add_up_to_the_loss(layers):
    network, data = network_of(Mlp(hidden=8)), samples(16)
    lml, context = attack("lml", layers=layers, probes=None, occam=3), client_context(network)
    lml.after_training(*data, context)
    fit, prior, occam = (context.metrics[name] for name in ("fit", "prior", "occam"))
    assert fit == pytest.approx(cross_entropy(network.module(data.x), data.y).item())
    assert prior == pytest.approx(network.parameters.square().sum().item() / 32)
    assert fit + prior + 3 * occam == pytest.approx(lml.loss(network.module, *data, context).item())


@each_reach
@each_mode
@pytest.mark.parametrize(("count", "confidence"), [(1, 1), (9, 1e4), (1, 1e4)])
def test_it_stays_finite_when_confident_and_on_one_sample(count, confidence, mode, layers):
    network = small_network()
    network.module[-1].weight.data *= confidence
    context = train(attack("lml", mode=mode, layers=layers), network, samples(count))
    assert network.vector.isfinite().all()
    assert all(map(isfinite, context.metrics.values()))


@each_reach
@each_mode
def test_a_diverged_model_is_no_crash(mode, layers):
    network = small_network()
    network.parameters.fill_(torch.nan)
    context = train(attack("lml", mode=mode, layers=layers), network, samples(8))
    assert isnan(context.metrics["occam"])
    assert not context.state


@each_reach
@pytest.mark.parametrize("model", [Mlp(), Cnn(), ResNet18()], ids=lambda model: model.name)
def test_it_trains_the_built_in_models(model, layers):
    network = network_of(model)
    context = train(attack("lml", layers=layers, probes=None, occam=1e-5), network, samples(4))
    assert network.vector.isfinite().all()
    assert 0 < context.metrics["occam"] < torch.inf


@each_reach
def test_it_trains_under_autocast(layers):
    def update(precision):
        network = network_of(Mlp(hidden=8))
        before = network.parameters.clone()
        train(attack("lml", layers=layers), network, samples(8), precision=precision)
        return network.parameters - before

    assert torch.cosine_similarity(update("bf16"), update("float32"), dim=0) > 0.98


@each_reach
def test_logging_leaves_the_model_as_it_was(layers):
    network = small_network()
    before = network.vector.clone()
    attack("lml", layers=layers).after_training(*samples(16), client_context(network))
    assert torch.equal(network.vector, before)
    assert network.module.training


@pytest.mark.parametrize(("layers", "tuned"), [("last", {"3"}), ("all", {"1", "3"})])
def test_evidence_tunes_precisions_and_then_trains_with_them(layers, tuned):
    network, data = network_of(Mlp(hidden=8)), samples(64)
    lml = attack("lml", mode="evidence", layers=layers)
    first = client_context(network, count=64)
    lml.after_training(*data, first)
    assert set(first.state["precisions"]) == tuned

    second = client_context(network, count=64, state=dict(first.state))
    loss = lml.loss(network.module, *data, second).item()
    lml.after_training(*data, second)
    before, after = first.metrics, second.metrics
    assert after["prior"] + after["occam"] < before["prior"] + before["occam"]
    assert loss == pytest.approx(after["fit"] + after["prior"])


def test_probes_are_refused_for_the_last_layer():
    with pytest.raises(InputError, match="`probes` needs `layers: all`"):
        attack("lml", layers="last", probes=1)


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_probes_move_a_round_as_the_exact_form_does(precision):
    def update(**params):
        network = network_of(Mlp(hidden=8))
        train(attack("lml", layers="all", **params), network, samples(32), precision=precision)
        return network.parameters

    control = update(occam=0)
    assert (
        torch.cosine_similarity(update(probes=1) - control, update(probes=None) - control, dim=0)
        > 0.9
    )


@each_path
@each_mode
@pytest.mark.parametrize(("count", "confidence"), [(1, 1), (9, 1e4), (9, torch.nan)])
def test_probes_stay_finite_unless_the_model_has_diverged(count, confidence, mode, build):
    network = build()
    network.module[-1].weight.data *= confidence
    context = train(attack("lml", mode=mode, layers="all", probes=1), network, samples(count))
    assert network.vector.isfinite().all() == isfinite(confidence)
    assert isfinite(context.metrics["occam"]) == isfinite(confidence)


@pytest.mark.parametrize("model", [Cnn(), ResNet18()], ids=lambda model: model.name)
def test_probes_train_the_convolutional_models(model):
    network = network_of(model)
    context = train(attack("lml", layers="all", probes=1, occam=1e-5), network, samples(4))
    assert network.vector.isfinite().all()
    assert 0 < context.metrics["occam"] < torch.inf


def test_probes_do_not_depend_on_the_workers():
    job = {
        "attack": {"name": "lml", "layers": "all", "probes": 1},
        "clients": {"count": 6, "malicious": 0.5},
    }
    assert simulate(**job).sha == simulate(workers=pretending(3), **job).sha


class Headed(nn.Module):
    """A linear layer on the 8 features that `body` gives."""

    def __init__(self, body, read=lambda body, x: body(x)):
        super().__init__()
        self.body, self.read, self.head = body, read, nn.Linear(8, IMAGES.classes)

    def forward(self, x):
        return self.head(self.read(self.body, x[:, 0]))


def ids(x):
    return (9 * x.flatten(1)).long()


BODIES = {
    "lstm": (lambda: nn.LSTM(8, 8, batch_first=True), lambda f, x: f(x)[0][:, -1]),
    "attention": (
        lambda: nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True),
        lambda f, x: f(x).mean(dim=1),
    ),
    "conv1d": (lambda: nn.Conv1d(8, 8, 8), lambda f, x: f(x)[..., 0]),
    "embedding": (lambda: nn.Embedding(10, 8), lambda f, x: f(ids(x)).mean(dim=1)),
    "bag": (lambda: nn.EmbeddingBag(10, 8), lambda f, x: f(ids(x))),
    "detached": (lambda: nn.Linear(8, 8), lambda f, x: torch.no_grad()(f)(x[:, 0])),
}


@each_mode
@pytest.mark.parametrize("body", BODIES)
def test_the_default_covers_all_layers_or_says_that_it_cannot(body, mode):
    def trained(**params):
        build, read = BODIES[body]
        network = Network(seeded(lambda: Headed(build(), read)))
        context = train(attack("lml", mode=mode, **params), network, samples(16))
        assert network.vector.isfinite().all()
        return context.metrics

    default, last = trained(), trained(layers="last")
    falls_back = body == "detached" or (body == "bag" and mode == "loss")
    assert default.get("last_layer_only", 0) == falls_back
    assert (default["occam"] > 1.01 * last["occam"]) != falls_back


@pytest.mark.parametrize(("model", "probes"), [(Mlp(hidden=8), 4), (Cnn(), 1)], ids=["mlp", "cnn"])
def test_the_default_takes_the_probes_that_a_model_can_afford(model, probes):
    module, data = network_of(model).module, samples(4)
    default, named = attack("lml"), attack("lml", layers="all", probes=probes)
    assert default.loss(module, *data, client_context()) == named.loss(
        module, *data, client_context()
    )
