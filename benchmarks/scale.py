"""Many clients, many rounds, many cells and a large encrypted model: time, memory and disk."""

from pathlib import Path
from typing import Any

from benchmarks.timing import Timed, run_flray

GB, MB = 1e9, 1e6
NO_MODEL = {"tracking": {"save_model": False}}


def synthetic(clients: int, per_round: int, rounds: int, side: int = 8) -> dict[str, Any]:
    return NO_MODEL | {
        "data": {
            "name": "synthetic",
            "samples": 40 * clients,
            "holdout": 0,
            "shape": [1, side, side],
        },
        "clients": {"count": clients, "per_round": per_round},
        "rounds": rounds,
        "evaluation": {"every": rounds},
    }


def peak(timed: Timed) -> str:
    _, processes, memory, store, *_ = map(max, zip(*timed.samples, strict=True))
    return f"peak {memory / GB:.2f} GB (object store {store / GB:.2f}), {processes} processes"


def many_clients(home: Path) -> None:
    few, many = (
        run_flray(synthetic(count, 100, 40), home, watch=True) for count in (1000, 100_000)
    )
    for name, timed in (("1,000", few), ("100,000", many)):
        ratio = timed.round_seconds() / few.round_seconds()
        print(
            f"{name} clients: {timed.round_seconds():.3f} s a round, {ratio:.2f} x; {peak(timed)}"
        )


def many_clients_with_state(home: Path) -> None:
    timed = run_flray(synthetic(100_000, 100, 40) | {"algorithm": "scaffold"}, home, watch=True)
    print(f"100,000 clients under scaffold: {timed.round_seconds():.3f} s a round; {peak(timed)}")


def large_round(home: Path) -> None:
    timed = run_flray(synthetic(10_000, 10_000, 1, side=28), home, watch=True)
    print(f"10,000 updates (6.4 GB) in a round: {timed.round_seconds():.1f} s; {peak(timed)}")


def many_rounds(home: Path) -> None:
    timed = run_flray(synthetic(100, 10, 1000, side=28) | {"defense": "median"}, home, watch=True)
    first, last = timed.moment_of("round 1/"), timed.moment_of("finished")
    during = [sample for sample in timed.samples if first < sample.moment < last]
    for share in (0.25, 0.5, 0.75, 1):
        sample = during[round(share * len(during)) - 1]
        print(
            f"1,000 rounds, {share:.0%} through: {sample.memory / MB:.0f} MB, object store "
            f"{sample.object_store / MB:.0f} MB, checkpoints {sample.checkpoints / MB:.1f} MB, "
            f"spilled {sample.spilled} bytes"
        )


def many_cells(home: Path) -> None:
    """Everything that is not a round: a cell's set-up, its logging, pictures and saved model."""
    job = {"data": "digits", "rounds": 3}
    one, thirty = (run_flray(job | {"grid": {"seed": [*range(n)]}}, home) for n in (1, 30))
    idle = [t.seconds - sum(sum(cell["round_seconds"]) for cell in t.cells) for t in (one, thirty)]
    print(f"30 short cells: {(idle[1] - idle[0]) / 29:.2f} s of overhead for each further cell")
    print(f"  ({one.seconds:.1f} s for one cell, {thirty.seconds:.1f} s for all)")


def encrypted_resnet(home: Path) -> None:
    job = synthetic(30, 30, 1, side=28) | {"model": "resnet18", "encryption": "she"}
    timed = run_flray(job | {"training": {"steps": 1}}, home, watch=True)
    print(f"ResNet-18, 30 clients under SHE: {timed.round_seconds():.0f} s; {peak(timed)}")


def a_million_clients(home: Path) -> None:
    job = synthetic(1_000_000, 1000, 5) | {"defense": "median", "resources": {"shards": 2}}
    job["data"]["samples"], job["model"] = 4_000_000, {"name": "mlp", "hidden": 1000}
    timed = run_flray(job, home, watch=True)
    print(f"1,000,000 clients, 1,000 a round: {timed.round_seconds():.1f} s; {peak(timed)}")


def sharded_resnet(home: Path) -> None:
    job = synthetic(200, 200, 2) | {"model": "resnet18", "defense": "krum", "tracking": {}}
    timed = run_flray(job | {"training": {"steps": 1, "batch_size": 2}}, home, watch=True)
    server, shard = (
        max(getattr(each, key) for each in timed.samples) for key in ("driver", "shard")
    )
    print(
        f"ResNet-18, 200 updates (9 GB): {timed.round_seconds():.0f} s; the server "
        f"{server / GB:.2f} GB, the largest shard {shard / GB:.2f} GB; {peak(timed)}"
    )


PARTS = (
    a_million_clients,
    sharded_resnet,
    many_clients,
    many_clients_with_state,
    large_round,
    many_rounds,
    many_cells,
    encrypted_resnet,
)


def main(scratch: Path, only: list[str]) -> None:
    for part in [part for part in PARTS if part.__name__ in only] or PARTS:
        part(scratch / "home")
