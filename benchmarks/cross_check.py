"""Compares flray's rules and training with ByzFL's and Flower's where they define the same.

Flower pins another Ray, so run this in an environment of its own that has flray, `byzfl` and
`flwr==1.42.0`. It starts no server, and exits with 1 if a rule differs.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import byzfl
import numpy as np
import torch
from flwr.server.strategy import aggregate as flower

import flray
from benchmarks import cross_check_training as training
from flray import registry
from flray.defenses.context import DefenseContext

SIZES = [(7, 1), (12, 2), (15, 3), (24, 4), (30, 6)]  # n and f
SEEDS = range(4)
LENGTH = 200
TOLERANCE = 1e-6

Comparison = tuple[str, str, Any, Any]  # the rule, the peer, flray's result, the peer's


def draw(n: int, f: int, rng: np.random.Generator) -> np.ndarray:
    """Honest updates of unequal spread around one mean, with f shifted ones among them."""
    updates = rng.normal(size=LENGTH) + rng.uniform(0.7, 1.3, (n, 1)) * rng.normal(size=(n, LENGTH))
    updates[rng.permutation(n)[:f]] += rng.choice([0.2, 5]) * rng.normal(size=LENGTH)
    return updates


def context_for(updates: np.ndarray) -> DefenseContext:
    samples = torch.ones(len(updates), dtype=torch.float64)
    clients = list(range(len(updates)))
    return DefenseContext(round=1, rng=np.random.default_rng(0), clients=clients, samples=samples)


def with_byzfl(updates: np.ndarray, f: int) -> Iterator[Comparison]:
    def ours(name: str, **parameters: Any) -> np.ndarray:
        return flray.aggregate(name, updates, **parameters)

    def stepped(**spec: Any) -> torch.Tensor:
        step = registry.build("step", spec, Path())
        return step.transform(torch.from_numpy(updates), context_for(updates)).updates

    yield "fedavg", "ByzFL", ours("fedavg"), byzfl.Average()(updates)
    yield "median", "ByzFL", ours("median"), byzfl.Median()(updates)
    yield "trimmed_mean", "ByzFL", ours("trimmed_mean", f=f), byzfl.TrMean(f)(updates)
    converged = byzfl.GeometricMedian(nu=1e-6, T=200)(updates)
    yield "geometric_median", "ByzFL", ours("geometric_median"), converged

    # ByzFL counts n - f - 1 neighbours, one more than the paper, so it is given f + 1.
    yield "krum", "ByzFL, f + 1", ours("krum", f=f), byzfl.Krum(f + 1)(updates)
    best = ours("multi_krum", f=f, keep=len(updates) - f - 1)
    yield "multi_krum", "ByzFL, f + 1", best, byzfl.MultiKrum(f + 1)(updates)

    clipped = byzfl.Clipping(20.0)(updates.copy())
    yield "norm_clip", "ByzFL", ours("norm_clip", bound=20), clipped.mean(axis=0)
    yield "clipping", "ByzFL", stepped(name="clipping", bound=20), clipped
    yield "nnm", "ByzFL", stepped(name="nnm", f=f), byzfl.NNM(f)(updates)

    # ByzFL shuffles with NumPy's global generator: line the rows up so that both draw one order.
    np.random.seed(0)
    lined_up = np.empty_like(updates)
    lined_up[np.random.permutation(len(updates))] = updates[
        context_for(updates).rng.permutation(len(updates))
    ]
    np.random.seed(0)
    yield "bucketing", "ByzFL", stepped(name="bucketing"), byzfl.Bucketing(2)(lined_up)

    spec = {"name": "centered_clipping", "radius": 12, "iterations": 2}
    rule, peer = registry.build("defense", spec, Path()), byzfl.CenteredClipping(L=2, tau=12.0)
    for later in (updates, updates[1:] / 2, -updates):
        update = rule.apply(torch.from_numpy(later), context_for(later)).update
        yield "centered_clipping", "ByzFL", update, peer(later)


def with_flower(updates: np.ndarray, f: int) -> Iterator[Comparison]:
    def compare(name: str, theirs: list[np.ndarray], **parameters: Any) -> Comparison:
        return name, "Flower", flray.aggregate(name, updates, **parameters), theirs[0]

    n = len(updates)
    equal = [([row], 1) for row in updates]
    weighted = [([row], count) for count, row in enumerate(updates, 1)]
    yield compare("fedavg", flower.aggregate(weighted), weights=np.arange(1, n + 1))
    yield compare("median", flower.aggregate_median(equal))
    yield compare("trimmed_mean", flower.aggregate_trimmed_avg(equal, (f + 0.5) / n), f=f)
    yield compare("krum", flower.aggregate_krum(equal, f, 0), f=f)
    yield compare("multi_krum", flower.aggregate_krum(equal, f, n - f), f=f)
    if f >= 3:  # below that the last pick is a tie, which Flower gives to the earlier client
        yield compare(
            "bulyan", flower.aggregate_bulyan(equal, f, flower.aggregate_krum, to_keep=0), f=f
        )


def main() -> int:
    differences: dict[tuple[str, str], list[float]] = {}
    for n, f in SIZES:
        for seed in SEEDS:
            rng = np.random.default_rng([seed, n])
            updates = draw(n, f, rng)
            rules = (*with_byzfl(updates, f), *with_flower(updates, f))
            trained = (*training.with_byzfl(rng), *training.with_flower(rng))
            for rule, peer, ours, theirs in (*rules, *trained):
                difference = np.abs(np.asarray(ours) - theirs).max()
                differences.setdefault((rule, peer), []).append(difference)
    print(f"{'rule':<20}{'peer':<14}{'cases':>6}{'largest difference':>20}")
    for (rule, peer), found in sorted(differences.items()):
        print(f"{rule:<20}{peer:<14}{len(found):>6}{np.max(found):>20.1e}")
    return int(not all(np.max(found) <= TOLERANCE for found in differences.values()))


if __name__ == "__main__":
    sys.exit(main())
