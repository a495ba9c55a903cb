"""Times `flray.aggregate` beside ByzFL and Flower on one matrix, and measures its extra memory.

Flower pins another Ray, so run this in an environment of its own that has flray, `byzfl` and
`flwr==1.42.0`. It starts no server. Each peer gets its input ready in its own form, ByzFL both as
an array and as a tensor, and the ratio is to the fastest of them.
"""

import argparse
import os
import tracemalloc
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import torch

import flray
from flray.arithmetic.kernels import gram

RULES = ["krum", "median", "trimmed_mean", "geometric_median"]
# A peer this many times slower than the fastest peer is timed only once.
HOPELESS = 2
# The relative error that float32, in which ByzFL iterates, can reach.
PRECISION = 1e-5

Calls = dict[str, Callable[[], Any]]


def contenders(rule: str, updates: np.ndarray, f: int) -> Calls:
    import byzfl
    from flwr.server.strategy import aggregate as flower

    results = [([row], 1) for row in updates]
    calls: Calls = {"flray": partial(flray.aggregate, rule, updates)}
    if rule == "krum":
        peer = byzfl.Krum(f + 1)  # it counts one neighbour more than the paper
        calls["Flower"] = partial(flower.aggregate_krum, results, f, 0)
    elif rule == "median":
        peer = byzfl.Median()
        calls["Flower"] = partial(flower.aggregate_median, results)
    elif rule == "trimmed_mean":
        peer = byzfl.TrMean(f)
        calls["Flower"] = partial(flower.aggregate_trimmed_avg, results, (f + 0.5) / len(updates))
    else:
        peer = byzfl.GeometricMedian(nu=1e-6, T=iterations_needed(updates))
    if rule in ("krum", "trimmed_mean"):
        calls["flray"] = partial(calls["flray"], f=f)
    calls["ByzFL, array"] = partial(peer, updates)
    calls["ByzFL, tensor"] = partial(peer, torch.from_numpy(updates))
    return calls


def iterations_needed(updates: np.ndarray) -> int:
    """The fewest with which ByzFL's geometric median comes within PRECISION of flray's."""
    import byzfl

    converged = flray.aggregate("geometric_median", updates)
    for count in range(1, 31):
        error = byzfl.GeometricMedian(nu=1e-6, T=count)(updates) - converged
        if np.linalg.norm(error) <= PRECISION * np.linalg.norm(converged):
            print(f"ByzFL's geometric median is within {PRECISION:g} after {count} iterations")
            return count
    raise RuntimeError("ByzFL's geometric median does not approach flray's.")


def median_seconds(calls: Calls, repeats: int) -> dict[str, float]:
    """The calls take turns, so that a busy moment slows them all."""
    calls["flray"]()  # loads the registry
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            start = perf_counter()
            call()
            times[name].append(perf_counter() - start)
        limit = HOPELESS * min(min(found) for name, found in times.items() if name != "flray")
        calls = {k: call for k, call in calls.items() if k == "flray" or min(times[k]) < limit}
    return {name: median(found) for name, found in times.items()}


def extra_bytes(call: Callable[[], Any]) -> int:
    """An upper bound: NumPy's peak, plus all that torch allocates as if none of it were freed."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces itself
    on_cpu = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=on_cpu, profile_memory=True) as profile:
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak + sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=100)
    parser.add_argument("--values", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--rules", nargs="+", choices=RULES, default=RULES)
    options = parser.parse_args(arguments)
    shape, f = (options.updates, options.values), options.updates // 5
    updates = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    print(f"{shape[0]} updates of {shape[1]:,} float32 values, f = {f}")
    for rule in options.rules:
        calls = contenders(rule, updates, f)
        seconds, extra = median_seconds(calls, options.repeats), extra_bytes(calls["flray"])
        ours = seconds.pop("flray")
        print(
            f"{rule}: {ours:.3f} s, {min(seconds.values()) / ours:.1f} x the fastest peer; "
            f"extra memory {extra / 1e6:.0f} MB, {extra / updates.nbytes:.0%} of the input"
        )
        for name, taken in seconds.items():
            print(f"    {name:<14}{taken:8.3f} s", flush=True)
    bulyan_growth(options.repeats)


def bulyan_growth(repeats: int) -> None:
    """Ten times the clients, beside what that does to their Gram matrix."""
    for values in (1_000, 100_000):
        seconds = []
        for count in (100, 1000):
            updates = torch.randn(count, values, generator=torch.Generator().manual_seed(0))
            calls = {"flray": partial(flray.aggregate, "bulyan", updates, f=count // 5)}
            calls["gram"] = partial(gram, updates)
            seconds.append(median_seconds(calls, repeats))
        few, many = seconds
        print(
            f"bulyan, {values:,} values: {few['flray']:.3f} s for 100, {many['flray']:.3f} s for "
            f"1,000, {many['flray'] / few['flray']:.0f} x; Gram {many['gram'] / few['gram']:.0f} x"
        )


if __name__ == "__main__":
    main()
