"""Federated-learning simulation on Ray: poisoning, robust aggregation, encrypted aggregation."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that `flray --help` and the crypto workers never import torch.
_PUBLIC = {
    "run": "flray.api",
    "load": "flray.tracking.loading",
    "tracking_uri": "flray.tracking.loading",
    "aggregate": "flray.defenses.standalone",
    "InputError": "flray.errors",
    "Result": "flray.results",
    "Results": "flray.results",
    "Attack": "flray.attacks.base",
    "StagedAttack": "flray.attacks.base",
    "ClientContext": "flray.attacks.base",
    "CraftContext": "flray.attacks.base",
    "DefenseContext": "flray.defenses.context",
    "Report": "flray.defenses.context",
    "DataShape": "flray.data.dataset",
    "Aggregate": "flray.defenses.base",
    "Rule": "flray.defenses.base",
    "Selector": "flray.defenses.base",
    "Step": "flray.defenses.steps.base",
    "Mixed": "flray.defenses.steps.base",
    "Protocol": "flray.protocols.base",
    "ProtocolContext": "flray.protocols.base",
    "Played": "flray.protocols.base",
    "Arrival": "flray.protocols.base",
    "Speed": "flray.protocols.speeds",
    "Graph": "flray.graphs.base",
    "Selection": "flray.selection.base",
    "SelectionContext": "flray.selection.base",
    "Compression": "flray.compression.base",
    "CompressionContext": "flray.compression.base",
    "State": "flray.state.base",
    "ServerFork": "flray.attacks.foresight",
    "Claim": "flray.attacks.foresight",
    "Finding": "flray.attacks.finding",
    "ClientAlgorithm": "flray.algorithms.base",
    "TrainingContext": "flray.algorithms.context",
    "ServerContext": "flray.algorithms.context",
    "ServerOptimizer": "flray.optimizers.base",
    "Schedule": "flray.training.schedules",
    "Need": "flray.component",
    "Sizes": "flray.component",
    "Score": "flray.tasks.scores",
    "Task": "flray.tasks.base",
    "Model": "flray.models.base",
    "DataSource": "flray.data.base",
    "Partition": "flray.data.partitions",
    "Rows": "flray.data.partitions",
    "Unsuited": "flray.data.dataset",
}
__all__ = sorted(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'flray' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)
