"""A round in numbers. The one place that knows both the server's decision and who attacked."""

from collections import defaultdict
from dataclasses import dataclass
from math import isfinite
from statistics import fmean
from typing import Any

import numpy as np

from flray.arithmetic.kernels import shares
from flray.cell.cohort import Cohort
from flray.cell.setup import Setup
from flray.config.schema import Config
from flray.privacy.scoring import Leak, picture
from flray.server.decision import Decision
from flray.server.optimize import Change
from flray.simulation.dispatch import Sent
from flray.simulation.federation import Federation
from flray.state.base import State, bytes_in
from flray.transports.updates import Updates

Row = dict[str, Any]


@dataclass
class Record:
    metrics: dict[str, float]
    clients: list[Row]
    """A row for each sampled client."""
    nothing_finite: bool
    confusion: np.ndarray | None = None
    client_hits: list[int] | None = None
    """Each natural client's right answers on its own test rows."""
    saved_updates: bytes | None = None
    inversion: bytes | None = None
    """A PNG of true, recovered and decoy images."""

    def add_scores(
        self, scores: dict[str, float], confusion: np.ndarray, client_hits: list[int] | None = None
    ) -> None:
        self.metrics |= scores
        self.confusion, self.client_hits = confusion, client_hits

    def add_leaks(self, leaks: list[Leak]) -> None:
        """There are none in a round in which the server was shown nothing of an honest client."""
        if leaks:
            self.metrics["inversion/ssim"] = fmean(leak.ssim for leak in leaks)
            self.metrics["inversion/decoy_ssim"] = fmean(leak.decoy_ssim for leak in leaks)
            self.inversion = picture(leaks)


def record_round(
    federation: Federation,
    state: State,
    cohort: Cohort,
    sent: Sent,
    updates: Updates,
    decision: Decision,
    change: Change,
) -> Record:
    setup, budget = federation.setup, federation.budget
    rows = _client_rows(setup, cohort, sent, updates, decision)
    metrics = _round_metrics(setup.config, rows, sent, decision) | change.metrics
    metrics |= updates.traffic(len(cohort.sampled), state.model.nbytes, bytes_in(state.algorithm))
    metrics |= budget.spent(state.round) if budget else {}
    return Record(metrics, rows, nothing_finite=bool(updates.non_finite) and not updates.reports)


def _client_rows(
    setup: Setup, cohort: Cohort, sent: Sent, updates: Updates, decision: Decision
) -> list[Row]:
    sizes, counted = setup.split.sizes, setup.counted
    present, non_finite = set(cohort.present), set(updates.non_finite)
    weights = {}
    if decision.weights is not None:
        weights = dict(zip(updates.clients, shares(decision.weights).tolist(), strict=True))
    rows = []
    for client in cohort.sampled:
        row: Row = {"client": client, "malicious": client in cohort.attackers}
        outcome = sent.outcomes.get(client)
        if outcome is None:
            row["status"] = "timed_out" if client in present else "dropped"
        elif client in non_finite:
            row["status"] = "non_finite"
        else:
            weight, report = weights.get(client), outcome.report
            row["status"] = _status(weight, decision.skipped)
            row |= {"weight": weight, "samples": int(sizes[client]), "loss": outcome.loss}
            row |= {"norm": report.norm, "cosine": report.cosine}
            if report.samples != counted[client]:
                row["claimed_samples"] = report.samples
            row |= decision.context.notes.get(client, {}) | outcome.metrics | row
        rows.append(row)
    return rows


def _status(weight: float | None, skipped: str) -> str:
    if weight == 0:
        return "rejected"
    return "skipped" if skipped else "mixed" if weight is None else "used"


def _round_metrics(
    config: Config, rows: list[Row], sent: Sent, decision: Decision
) -> dict[str, float]:
    statuses = [row["status"] for row in rows]
    metrics: dict[str, float] = {
        "clients/dropped": statuses.count("dropped") + statuses.count("timed_out"),
        "clients/timed_out": statuses.count("timed_out"),
        "clients/non_finite": statuses.count("non_finite"),
        "skipped": bool(decision.skipped),
        **({f"skipped_because/{decision.skipped}": 1} if decision.skipped else {}),
        **({} if decision.length is None else {"step_norm": decision.length}),
    }
    for side, malicious in (("honest", False), ("attackers", True)):
        senders = [r for r in rows if r["malicious"] == malicious and r["client"] in sent.outcomes]
        metrics[f"{side}/present"] = len(senders)
        if decision.weights is not None:
            used = [row for row in senders if row["status"] == "used"]
            metrics[f"{side}/accepted"] = len(used)
            metrics[f"{side}/weight"] = sum(row["weight"] for row in used)
        metrics |= _means(side, senders, sent)
    if hasattr(config.defense, "f"):
        metrics["attackers/outnumber_f"] = metrics["attackers/present"] > config.defense.f
    metrics |= {f"attack/{name}": value for name, value in sent.attack_metrics.items()}
    metrics |= {f"defense/{name}": value for name, value in decision.context.metrics.items()}
    return metrics


def _means(side: str, rows: list[Row], sent: Sent) -> dict[str, float]:
    columns = defaultdict(list)
    for row in rows:
        for name in ("norm", "cosine", "loss", *sent.outcomes[row["client"]].metrics):
            if row.get(name) is not None and isfinite(row[name]):
                columns[name].append(row[name])
    return {f"{side}/{name}": fmean(values) for name, values in columns.items()}
