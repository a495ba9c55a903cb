"""Each fast path of the rules is taken where it should be, and agrees with the general one."""

from contextvars import ContextVar

import numpy as np
import pytest
import torch

from flray import registry
from flray.arithmetic import blocks, float32_distances, kernels, ranks, span
from flray.arithmetic.basis import StoredBasis
from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.sorting_network import CompiledNetwork, comparisons
from flray.arithmetic.span import Span
from flray.defenses import bulyan
from flray.defenses.bulyan_incremental import pick_incrementally
from tests.defenses.helpers import apply, context, exact_squared_distances, normal, rule
from tests.spies import spy

RULES = sorted(set(registry.built_ins("defense")) - {"ppbrfl", "foolsgold", "fldetector"})
CHAINS = [
    ["clipping", "nnm"],
    ["nnm", "bucketing"],
    [{"name": "clipping", "noise": 0.1}, "bucketing"],
]


def awkward(kind, count=15, width=200):
    updates = normal(count, width).float()
    if kind == "copies":
        updates[[2, 7, 11]] = 2 * updates[5]
    elif kind == "huge":
        updates[3], updates[4] = 1e30 * updates[3], -1e30 * updates[3]
    elif kind == "close":
        updates = 1e-6 * updates + normal(width, seed=1).float()
    elif kind == "nearly copies":
        updates[1] = updates[0]
        updates[1, 1] += 5
    return updates


@pytest.mark.parametrize("kind", ["plain", "copies", "huge", "nearly copies"])
@pytest.mark.parametrize("name", RULES)
def test_composed_steps_give_what_steps_one_after_another_give(name, kind, monkeypatch):
    situation = {"root": normal(200, seed=2).float(), "model": normal(200, seed=3).float()}
    # These two sort rows into groups, and after NNM many rows differ by rounding alone.
    chains = CHAINS[2:] if name in ("flame", "signguard", "dnc") else CHAINS
    if (name, kind) == ("fedequal", "huge"):  # it would scale up what rounding leaves of a bucket
        chains = CHAINS[::2]
    monkeypatch.setattr(span, "LEAST_VALUES", 0)
    bases = spy(monkeypatch, StoredBasis, "__init__")
    fast = [apply(rule(name, steps=steps), awkward(kind), **situation) for steps in chains]
    assert len(bases) >= len(chains)
    monkeypatch.setattr(span, "suits_a_span", lambda matrix: False)
    for steps, found in zip(chains, fast, strict=True):
        wanted = apply(rule(name, steps=steps), awkward(kind), **situation)
        scale = float(wanted.update.abs().max())
        torch.testing.assert_close(found.update, wanted.update, rtol=0, atol=2e-5 * scale)


@pytest.mark.parametrize("kind", ["plain", "copies", "huge", "close", "nearly copies"])
def test_a_span_measures_its_rows_however_they_cancel(kind):
    updates, centre = awkward(kind), awkward(kind)[0] * (1 + 1e-6)
    mixing = torch.eye(15).double()
    mixing[3, 3:6], mixing[8] = 1 / 3, 1 / 15
    spanned, rows = Span.of(updates).mixed(mixing), UpdateMatrix(updates).mixed(mixing)
    for measure in (
        lambda each: each.matrix(),
        lambda each: each.norms(),
        lambda each: each.norms(centre),
        lambda each: each.squared_distances(),
        lambda each: each.gram_around(0).diagonal(),
    ):
        torch.testing.assert_close(measure(spanned), measure(rows), rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", ["multi_krum", "geometric_median", "trimmed_mean"])
def test_a_chain_of_steps_on_a_large_matrix_forms_no_row_but_the_result(name, monkeypatch):
    updates = UpdateMatrix(normal(16, 1 << 14).float())
    formed = spy(monkeypatch, StoredBasis, "form")
    products = spy(monkeypatch, kernels, "combine"), spy(monkeypatch, kernels, "scale_rows")
    result, _ = rule(name, steps=["clipping", "nnm"]).apply_to_matrix(updates, context(16))
    assert not formed and not any(products)
    assert result.vector().any()


def test_the_median_of_mostly_copies_is_that_row_and_needs_no_sorting(monkeypatch):
    updates = awkward("plain")
    updates[:8] = updates[0].clone()
    sorts = spy(monkeypatch, ranks, "trimmed_mean")
    assert torch.equal(Span.of(updates).trimmed_mean(7).vector(), updates.median(dim=0).values)
    assert not sorts


@pytest.mark.parametrize("count", range(1, 14))
def test_a_network_sorts_every_column_of_zeros_and_ones(count):
    """One that does sorts anything."""
    columns = np.arange(2**count) >> np.arange(count)[:, None] & 1
    for low, high in comparisons(count):
        columns[[low, high]] = np.sort(columns[[low, high]], axis=0)
    assert (np.diff(columns, axis=0) >= 0).all()


@pytest.mark.parametrize(("count", "cut"), [(1, 0), (2, 0), (7, 3), (12, 2), (33, 5), (70, 34)])
def test_the_compiled_trimmed_mean_has_the_bits_of_the_sorted_one(count, cut, monkeypatch):
    updates = normal(count, 4003).float().round(decimals=1)[:, 2:]
    wanted = ranks.trimmed_mean(updates, cut)
    monkeypatch.setattr(ranks, "WORTH_COMPILING", 0)
    runs = spy(monkeypatch, CompiledNetwork, "__call__")
    assert torch.equal(ranks.trimmed_mean(updates, cut), wanted)
    assert len(runs) == 1


@pytest.mark.parametrize(("count", "mixes"), [(9, 5), (9, 1), (30, 26)])
def test_the_compiled_trimmed_mean_mixes_its_rows(count, mixes, monkeypatch):
    monkeypatch.setattr(ranks, "WORTH_COMPILING", 0)
    monkeypatch.setattr(blocks, "CPU_BLOCK_VALUES", 1000 * (count - 2))  # it leaves 3 columns
    updates, mixing = normal(count - 2, 1003).float(), normal(count, count - 2, seed=1).float()
    copies = count - mixes - 1
    mixing[:copies], mixing[-1] = torch.eye(copies, count - 2), mixing[-2]
    wanted = (mixing @ updates).sort(dim=0).values[2:-2].mean(dim=0)
    runs = spy(monkeypatch, CompiledNetwork, "__call__")
    torch.testing.assert_close(ranks.trimmed_mean(updates, 2, mixing.numpy()), wanted)
    ((_, _, _, *mixed_in_registers),) = runs
    assert bool(mixed_in_registers) == (mixes == 5)


def test_a_large_median_is_compiled(monkeypatch):
    updates = normal(8, 1 << 16).float()
    sorts = spy(monkeypatch, ranks, "_sorted_columns")
    torch.testing.assert_close(apply(rule("median"), updates).update, updates.quantile(0.5, dim=0))
    assert not sorts


@pytest.mark.parametrize("kind", ["plain", "copies", "close", "constant", "tiny"])
def test_float32_bounds_hold_the_true_distances(kind):
    updates = awkward(kind, 12, 30_000)
    if kind == "constant":  # every addition then rounds the same way
        updates = normal(12, 1).float().expand(12, 30_000).contiguous()
    updates *= 1e-22 if kind == "tiny" else 1
    lower, upper = float32_distances.distance_bounds(updates)
    exact = exact_squared_distances(updates)
    assert ((lower <= exact) & (exact <= upper)).all()
    assert kind not in ("plain", "close") or (upper - lower <= 1e-3 * exact).all()


@pytest.mark.parametrize("kind", ["plain", "copies", "huge", "close", "tied", "chosen copies"])
@pytest.mark.parametrize("keep", [1, 2, 12, 15])
def test_krum_chooses_in_float32_what_it_chooses_in_float64(keep, kind, monkeypatch):
    updates = awkward(kind)
    if kind == "tied":
        updates = torch.eye(15) * (1 - 1e-7 * torch.arange(15))
    elif kind == "chosen copies":
        updates[[2, 7, 11]] = 0.1 * updates[5]
    wanted = apply(rule("multi_krum", f=2, keep=keep), updates)
    monkeypatch.setattr(float32_distances, "LEAST_ROWS", 0)
    monkeypatch.setattr(float32_distances, "LEAST_VALUES", 0)
    in_float64 = spy(monkeypatch, kernels, "squared_distances")
    assert torch.equal(apply(rule("multi_krum", f=2, keep=keep), updates).weights, wanted.weights)
    # Products of huge values overflow, and no bound can order scores that are all but tied.
    assert bool(in_float64) == (kind == "huge" or (kind == "tied" and keep < 15))


def test_krum_on_a_large_matrix_needs_no_float64(monkeypatch):
    updates = torch.from_numpy(np.random.default_rng(0).standard_normal((32, 1 << 17), np.float32))
    updates[5] /= 2
    in_float64 = spy(monkeypatch, kernels, "squared_distances")
    assert torch.equal(apply(rule("krum"), updates).update, updates[5])
    assert not in_float64


@pytest.mark.parametrize("seed", range(30))
def test_bulyan_picks_as_if_it_ran_krum_anew_each_time(seed):
    rng = np.random.default_rng(seed)
    f = int(rng.integers(0, 6))
    points = normal(4 * f + 3 + int(rng.integers(0, 12)), 3, seed=seed)
    points = points.round() if seed % 3 == 0 else points
    points[:f] *= (1, 1e15, 1e200)[seed // 10]
    distances = exact_squared_distances(points)
    assert pick_incrementally(distances, f) == bulyan.pick_in_turn(distances, f)


def test_bulyan_on_many_updates_scores_them_only_once(monkeypatch):
    updates = normal(40, 5)
    scorings = spy(monkeypatch, bulyan, "krum_scores")
    found = apply(rule("bulyan", f=4), updates)
    assert len(scorings) == 1
    monkeypatch.setattr(bulyan, "INCREMENTAL_FROM", 41)
    torch.testing.assert_close(apply(rule("bulyan", f=4), updates), found, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(32, 1 << 16), (160, 1 << 13)], ids=["stripes", "blocks"])
def test_a_large_matrix_is_shared_among_threads_with_the_same_bits(shape, monkeypatch):
    updates = torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32))
    pools, results = spy(monkeypatch, blocks, "ThreadPoolExecutor"), []
    for threads in (1, 3):
        monkeypatch.setattr(blocks, "threads", ContextVar("threads", default=threads))
        results.append(kernels.norms(updates))
    assert torch.equal(*results)
    assert pools == [(3,)]


def test_three_weiszfeld_steps_from_zero():
    updates, point = normal(9, 5) + 1, torch.zeros(5).double()
    for _ in range(3):
        pull = 1 / (updates - point).norm(dim=1).clamp(min=0.1)
        point = pull @ updates / pull.sum()
    short = rule("geometric_median", start="zero", max_iterations=3, smoothing=0.1)
    torch.testing.assert_close(apply(short, updates).update, point)
