from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from flray.attacks import laplace, laplace_dense, laplace_probes
from flray.errors import InputError
from tests.attacks.helpers import attack, client_context, samples, seeded
from tests.spies import spy


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 5), nn.Tanh(), nn.Linear(5, 4))


def convolutional():
    layers = [nn.Conv2d(1, 2, 3, stride=2, padding=1), nn.Tanh(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(32, 4))


def normalised():
    layers = [nn.Conv2d(1, 2, 3, stride=3), nn.BatchNorm2d(2), nn.Tanh(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(8, 4))


def in_float64(build, count):
    x, y = samples(count)
    return seeded(build).double(), x.double(), y


def stack(*widths):
    layers = [nn.Flatten()]
    for inputs, outputs in pairwise((64, *widths, 4)):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def spectra_of(model, x, probes, rng):
    if probes:
        return laplace_probes.spectra(model, x, probes, rng)[1]
    return laplace.all_layer_spectra(model, x, rng)[1]


def flat_gradient(value, model):
    parts = torch.autograd.grad(value, list(model.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layers", ["last", "all"])
@pytest.mark.parametrize("build", [dense, convolutional])
def test_the_marginal_likelihood_agrees_with_laplace_torch(build, layers):
    oracle = pytest.importorskip("laplace")
    model, x, y = in_float64(build, 12)
    precision = 2.5
    lml = attack("lml", layers=layers, probes=None, prior_precision=precision)
    ours = -12 * lml.loss(model, x, y, client_context(count=12)).item()
    if layers == "last":  # laplace-torch then puts no prior on the other weights
        ours += precision / 2 * sum(w.square().sum().item() for w in model[:-1].parameters())

    subset = {"last": "last_layer", "all": "all"}[layers]
    fitted = oracle.Laplace(model, "classification", subset, "kron", prior_precision=precision)
    fitted.fit(DataLoader(TensorDataset(x, y), batch_size=12))
    assert ours == pytest.approx(fitted.log_marginal_likelihood().item(), rel=1e-6)


def test_the_last_layer_by_hand():
    # Zero weights give p = (1/2, 1/2), so s = (0, 1/2); the features give a = (1/2, 2).
    model = nn.Linear(2, 2)
    for weights in model.parameters():
        nn.init.zeros_(weights)
    _, spectra = laplace.last_layer_spectra(model, torch.tensor([[1.0, 0], [0, 2]]))
    log_det = laplace.log_determinant(spectra, 8, dict.fromkeys(spectra, 2.0))
    assert log_det.item() == pytest.approx(np.log((1 + 1) * (1 + 4) * (1 + 2)))


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize(("layers", "probes"), [("last", None), ("all", None), ("all", 2)])
@pytest.mark.parametrize("build", [dense, convolutional, normalised])
def test_the_gradient_passes_a_numerical_check(build, layers, probes, count):
    model, x, y = in_float64(build, count)

    def loss(occam=1.0):
        lml = attack("lml", layers=layers, probes=probes, occam=occam)
        return lml.loss(model, x, y, client_context())

    rng, step, occam_slopes = np.random.default_rng(0), 1e-6, []
    for weights in model.parameters():
        direction = torch.from_numpy(rng.normal(size=weights.shape))
        slope, plain = (
            (torch.autograd.grad(loss(occam), weights)[0] * direction).sum().item()
            for occam in (1.0, 0.0)
        )
        weights.data += step * direction
        above = loss().item()
        weights.data -= 2 * step * direction
        assert slope == pytest.approx((above - loss().item()) / (2 * step), rel=1e-4, abs=1e-6)
        weights.data += step * direction
        occam_slopes.append(abs(slope - plain))
    assert occam_slopes[0] > 1e-3, "the log-determinant must reach the first layer"


def test_the_diagonal_estimate_is_unbiased():
    model, x, _ = in_float64(lambda: nn.Sequential(dense(), nn.LayerNorm(4)), 6)
    scale, exact = model[1].weight, 0
    for logits in model(x):
        jacobian = torch.stack(
            [torch.autograd.grad(z, scale, retain_graph=True)[0] for z in logits]
        )
        p = logits.softmax(dim=0).detach()
        exact += (jacobian.T @ (p.diag() - p.outer(p)) @ jacobian).diagonal() / len(x)
    rng = np.random.default_rng(0)
    draws = [laplace.all_layer_spectra(model, x, rng, False)[1][scale] for _ in range(150)]
    torch.testing.assert_close(torch.stack(draws).mean(dim=0), exact, rtol=0.25, atol=0)


def test_an_activation_in_place_changes_nothing():
    def spectrum(inplace):
        model, x, _ = in_float64(dense, 6)
        model[2] = nn.ReLU(inplace)
        return laplace.all_layer_spectra(model, x, np.random.default_rng(0))[1][model[1].weight]

    assert torch.equal(spectrum(True), spectrum(False))


@pytest.mark.parametrize("probes", [None, 1])
def test_every_trainable_weight_has_a_block(probes):
    def build():
        twice = nn.Linear(4, 4)
        convolutions = [nn.Conv2d(1, 2, 3, padding="same"), nn.Conv2d(2, 2, 8, groups=2)]
        frozen = nn.Linear(2, 4).requires_grad_(False)
        return nn.Sequential(*convolutions, nn.Flatten(), frozen, twice, twice)

    model, x, _ = in_float64(build, 6)
    spectra = spectra_of(model, x, probes, np.random.default_rng(0))
    assert set(spectra) == {w for w in model.parameters() if w.requires_grad}


@pytest.mark.parametrize("tail", [nn.ReLU(), nn.ReLU(inplace=True), nn.LogSoftmax(dim=1)])
def test_the_last_layer_must_be_linear(tail):
    with pytest.raises(InputError, match=r"nn\.Linear.*layers: all"):
        laplace.last_layer_spectra(nn.Sequential(dense(), tail), samples(4).x)


def test_the_best_precision_by_hand():
    # |w|^2 = 1/2 and two eigenvalues of 2: d / 2 = 2 x 2 / (2 + d) at d = 2.
    weights = torch.tensor([0.5, 0.5])
    spectra = {weights: torch.tensor([0.2, 0.2], dtype=torch.float64)}
    assert laplace.best_precision(spectra, [weights], 10, 1, 1e-6, 10) == pytest.approx(2, 1e-3)
    assert laplace.best_precision(spectra, [weights], 10, 1, 1e-6, 1) == pytest.approx(1, 1e-3)


@pytest.mark.parametrize("build", [dense, convolutional, normalised])
def test_probes_leave_the_trace_of_each_block_unbiased(build, monkeypatch):
    monkeypatch.setattr(laplace_probes, "PATCHES_PER_PROBE", 8)
    model, x, _ = in_float64(build, 6)
    rng = np.random.default_rng(0)

    def traces(probes, draws):
        found = [spectra_of(model, x, probes, rng) for _ in range(draws)]
        return torch.tensor([[one[w].sum().item() for w in model.parameters()] for one in found])

    # For BatchNorm the exact form draws signs too.
    exact = traces(None, 150 if build is normalised else 1)
    gaps = traces(2, 150) - exact
    assert (gaps.mean(dim=0).abs() <= 4 * gaps.std(dim=0) / 150**0.5 + 1e-6).all()


@pytest.mark.parametrize("build", [dense, convolutional, lambda: stack(9, 7)])
def test_more_probes_come_nearer_to_the_exact_gradient(build):
    model, x, _ = in_float64(build, 6)

    def gradient(probes):
        spectra = spectra_of(model, x, probes, np.random.default_rng(0))
        log_det = laplace.log_determinant(spectra, 50, dict.fromkeys(spectra, 1.0))
        return flat_gradient(log_det, model)

    exact = gradient(None)
    few, many = ((gradient(probes) - exact).norm() / exact.norm() for probes in (1, 200))
    assert many < min(0.05, few / 3)


def test_with_room_for_all_patches_the_input_factor_is_exact():
    def build():
        layer = nn.Conv2d(2, 3, (2, 3), stride=(2, 1), padding=(1, 2), dilation=(1, 2))
        return nn.Sequential(nn.Conv2d(1, 2, 1), layer, nn.Flatten(), nn.Linear(120, 4))

    def input_eigenvalues(probes):
        spectra = spectra_of(model, x, probes, np.random.default_rng(0))
        return spectra[model[1].weight].view(-1, 3) / spectra[model[1].bias]

    model, x, _ = in_float64(build, 6)
    torch.testing.assert_close(input_eigenvalues(1), input_eigenvalues(None))


@pytest.mark.parametrize(("count", "probes"), [(1, 1), (6, 1), (12, 3)])
@pytest.mark.parametrize("widths", [(), (9,), (20, 5, 7)], ids=str)
def test_a_dense_stack_gets_the_loss_and_gradient_of_autograd(widths, count, probes, monkeypatch):
    model, x, y = in_float64(lambda: stack(*widths), count)
    wrapped = nn.Sequential(model)
    by_hand = spy(monkeypatch, laplace_dense, "loss")
    lml = attack("lml", layers="all", probes=probes, occam=3, prior_precision=0.5)
    ours = lml.loss(model, x, y, client_context())
    assert len(by_hand) == 1
    theirs = lml.loss(wrapped, x, y, client_context())
    assert len(by_hand) == 1
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(flat_gradient(2 * ours, model), flat_gradient(2 * theirs, model))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[1].bias.requires_grad_(False),
        lambda model: setattr(model[1], "bias", None),
        lambda model: setattr(model[5], "weight", model[3].weight),
        lambda model: model[2].register_forward_hook(lambda *call: 2 * call[-1]),
        lambda model: setattr(model[0], "start_dim", 2),
        lambda model: model.append(nn.ReLU()),
    ],
    ids=["frozen", "no-bias", "tied", "hooked", "half-flat", "tail"],
)
def test_any_other_stack_is_left_to_autograd(change):
    model = seeded(lambda: stack(4, 4))
    change(model)
    assert laplace_dense.parameters_of(model, samples(2).x) is None


def test_a_layer_of_mostly_dead_units_has_the_curvature_of_its_living_ones():
    # MKL's solver fails on a few in a hundred of these, and which ones depends on the processor.
    for seed in range(50):
        rng = np.random.default_rng(seed)
        living = rng.permutation(288)[:12]
        rows = torch.zeros(300, 288, dtype=torch.float64)
        rows[:, living] = torch.from_numpy(rng.normal(-1, 1, (300, 12))).relu()
        small = rows.requires_grad_()[:, living]
        found = laplace.eigenvalues(rows.T @ rows).log1p().sum()
        expected = (torch.eye(12) + small.T @ small).logdet()
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(each, rows) for each in (found, expected)))
