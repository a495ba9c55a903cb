"""What every rule in the registry promises, alone and behind each step."""

import copy
from contextvars import ContextVar

import pytest
import torch
from threadpoolctl import threadpool_limits

from flray import registry
from flray.arithmetic import blocks
from flray.defenses.base import Rule
from tests.defenses.helpers import apply, normal, rule

N, F, D = 11, 2, 300
RULES = [name for name, found in registry.built_ins("defense").items() if issubclass(found, Rule)]
CASES = RULES + [f"{step}+trimmed_mean" for step in registry.built_ins("step")]

# A new rule is held to every promise until it is listed here.
SHUFFLES = {"bucketing+trimmed_mean"}
UNBOUNDED = {"fedavg", "robust_lr"}
BOUNDS_ONLY_ALIKE_ATTACKERS = {"foolsgold", "dnc"}

every_case = pytest.mark.parametrize("case", CASES)


def build(case):
    def spec(kind, name):
        return {"name": name} | (
            {"f": F} if "f" in registry.built_ins(kind)[name].model_fields else {}
        )

    *steps, name = case.split("+")
    return rule(**spec("defense", name), steps=[spec("step", step) for step in steps])


def honest(seed=0, count=N, length=D):
    return (normal(length, seed=99) + normal(count, length, seed=seed)).float()


def run(defense, updates, clients=None):
    clients = range(len(updates)) if clients is None else clients
    root = normal(updates.shape[1], seed=99).to(updates)
    samples = [20 + client for client in clients]
    return apply(defense, updates, clients=clients, samples=samples, root=root, model=root + 1)


def two_rounds(case, device="cpu", length=D):
    """The second has fewer clients, two of them colluding and one idle."""
    defense, later = build(case), honest(1, length=length)
    later[3], later[5] = later[4], 0
    run(defense, honest(0, N + 2, length).to(device))
    return run(defense, later.to(device), range(2, N + 2))


def assert_close(found, wanted):
    torch.testing.assert_close(found.update.cpu(), wanted.update)
    torch.testing.assert_close(found.weights, wanted.weights)


@every_case
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_inputs_stay_unchanged_and_apart_from_the_result(case, dtype):
    updates, defense = honest().to(dtype), build(case)
    for _ in range(2):
        update = run(defense, updates).update
        assert update.dtype == dtype
        update.zero_()
    assert torch.equal(updates, honest().to(dtype))


@pytest.mark.parametrize("case", [case for case in CASES if case not in SHUFFLES])
def test_the_order_of_clients_does_not_matter(case):
    plain, shuffled = build(case), build(case)
    for seed in range(3):
        order = normal(N, seed=seed).argsort()
        update, weights = run(plain, honest(seed))
        found = run(shuffled, honest(seed)[order], order.tolist())
        torch.testing.assert_close(found.update, update)
        torch.testing.assert_close(found.weights, None if weights is None else weights[order])


@pytest.mark.parametrize("case", [case for case in CASES if case not in UNBOUNDED])
def test_huge_rows_do_not_carry_the_result_away(case):
    attacks = [torch.full((F, D), 1e30), torch.full((F, D), -1e30)]
    if case not in BOUNDS_ONLY_ALIKE_ATTACKERS:
        attacks += [1e30 * normal(F, D).float(), torch.tensor([[3e38], [-1e20]]).expand(F, D)]
    for first in range(N):
        updates = honest(first)
        longest = updates.norm(dim=1).max()
        updates[[first, (first + 4) % N]] = attacks[first % len(attacks)]
        assert 0 < run(build(case), updates).update.norm() < 1.1 * longest


@pytest.mark.parametrize("case", sorted({*CASES} - UNBOUNDED - BOUNDS_ONLY_ALIKE_ATTACKERS))
def test_a_row_on_the_mean_behind_a_decoy_does_not_carry_the_result_away(case):
    for power in range(2, 36, 3):
        updates = honest(power)
        longest = updates.norm(dim=1).max()
        updates[0] *= 10.0**power
        updates[1] = torch.cat([updates[:1], updates[2:]]).double().mean(dim=0)
        assert run(build(case), updates).update.norm() < 1.1 * longest


@every_case
@pytest.mark.parametrize("copies", [F, N - F, N])
def test_zero_and_identical_rows_give_a_bounded_result(case, copies):
    for row in (torch.zeros(D), honest(5)[0]):
        updates = honest()
        updates[:copies] = row
        assert run(build(case), updates).update.norm() <= 1.1 * updates.norm(dim=1).max()


@every_case
def test_the_fewest_updates_allowed_are_enough(case):
    defense = build(case)
    updates = honest(count=defense.required_updates())
    assert 0 < run(defense, updates).update.norm() <= 1.1 * updates.norm(dim=1).max()


@every_case
def test_all_memory_is_in_the_state(case):
    defense, resumed = build(case), build(case)
    run(defense, honest(0)).update.zero_()
    assert bool(defense.state) == defense.stateful
    resumed.state.update(copy.deepcopy(defense.state))
    assert torch.equal(run(resumed, honest(1)).update, run(defense, honest(1)).update)


@every_case
def test_the_thread_count_changes_no_bit(case, monkeypatch):
    monkeypatch.setattr(blocks, "CPU_BLOCK_VALUES", 1 << 15)
    results, before = [], torch.get_num_threads()
    for threads in (1, 3):
        monkeypatch.setattr(blocks, "threads", ContextVar("threads", default=threads))
        torch.set_num_threads(threads)
        try:
            with threadpool_limits(threads, "blas"):
                results.append(run(build(case), honest(length=40_000).double() / 3))
        finally:
            torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@every_case
def test_the_code_for_gpus_gives_the_same_on_the_cpu(case, monkeypatch):
    wanted = two_rounds(case)
    for module in ("blocks", "ranks", "span", "float32_distances"):
        monkeypatch.setattr(f"flray.arithmetic.{module}.uses_numpy", lambda updates: False)
    monkeypatch.setattr(blocks, "GPU_BLOCK_VALUES", 1)
    assert_close(two_rounds(case), wanted)


@pytest.mark.parametrize("kind", ["defense", "step"])
def test_the_reference_has_what_it_prints(kind):
    for name, found in registry.built_ins(kind).items():
        assert found.source, name
        assert found.__doc__.splitlines()[0].endswith("."), name
        assert all(field.description for field in found.model_fields.values()), name


@pytest.mark.parametrize(
    ("spec", "minimum"),
    [
        ({"name": "krum", "f": 3}, 9),
        ({"name": "multi_krum", "f": 3}, 9),
        ({"name": "multi_krum", "f": 3, "keep": 12}, 12),
        ({"name": "bulyan", "f": 3}, 15),
        ({"name": "trimmed_mean", "f": 3}, 7),
        ({"name": "dnc", "f": 3}, 7),
        ({"name": "dnc", "f": 3, "filtering": 3}, 10),
        ({"name": "robust_lr", "f": 3}, 4),
        ({"name": "robust_lr", "threshold": 8}, 8),
    ],
)
def test_preconditions(spec, minimum):
    assert rule(**spec).required_updates() == minimum
