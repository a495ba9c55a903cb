"""A round in numbers. The one place that knows both the server's decision and who attacked."""

from collections import defaultdict
from math import isfinite
from statistics import fmean

import numpy as np

from flray.arithmetic.kernels import shares
from flray.cell.setup import Setup
from flray.config.schema import Config
from flray.server.decision import Decision
from flray.server.step import ServerResult
from flray.simulation.dispatch import Sent
from flray.simulation.record import ClientRow, RoundRecord
from flray.transports.updates import Updates


def record_round(
    setup: Setup, sent: Sent, updates: Updates, result: ServerResult, stepped_from: np.ndarray
) -> RoundRecord:
    rows = _client_rows(setup, sent, updates, result.decision)
    metrics = _round_metrics(setup.config, rows, sent, result.decision) | result.metrics
    nothing_finite = bool(updates.non_finite) and not updates.reports
    return RoundRecord(metrics, rows, nothing_finite, stepped_from)


def _client_rows(setup: Setup, sent: Sent, updates: Updates, decision: Decision) -> list[ClientRow]:
    sizes, counted, cohort = setup.split.sizes, setup.counted, sent.cohort
    present, non_finite = set(cohort.present), set(updates.non_finite)
    weights = {}
    if decision.weights is not None:
        weights = dict(zip(updates.clients, shares(decision.weights).tolist(), strict=True))
    rows = []
    for client in cohort.sampled:
        row: ClientRow = {"client": client, "malicious": client in cohort.attackers}
        outcome = sent.outcomes.get(client)
        if client in cohort.late:
            row["status"] = "late"
        elif outcome is None:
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
    config: Config, rows: list[ClientRow], sent: Sent, decision: Decision
) -> dict[str, float]:
    statuses = [row["status"] for row in rows]
    metrics: dict[str, float] = {
        "clients/dropped": sum(map(statuses.count, ("dropped", "timed_out", "late"))),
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
    if config.is_timed:
        metrics["clients/late"] = statuses.count("late")
        metrics["attackers/share"] = metrics["attackers/present"] / (len(sent.outcomes) or 1)
    if (f := config.defense.f_if_any) is not None:
        metrics["attackers/outnumber_f"] = metrics["attackers/present"] > f
    metrics |= {f"attack/{name}": value for name, value in sent.attack_metrics.items()}
    metrics |= {f"defense/{name}": value for name, value in decision.context.metrics.items()}
    return metrics


def _means(side: str, rows: list[ClientRow], sent: Sent) -> dict[str, float]:
    columns = defaultdict(list)
    for row in rows:
        for name in ("norm", "cosine", "loss", *sent.outcomes[row["client"]].metrics):
            if row.get(name) is not None and isfinite(row[name]):
                columns[name].append(row[name])
    return {f"{side}/{name}": fmean(values) for name, values in columns.items()}
