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
    non_finite, absent = set(updates.non_finite), absences(sent)
    weights = {}
    if decision.weights is not None:
        weights = dict(zip(updates.clients, shares(decision.weights).tolist(), strict=True))
    rows = []
    for client in cohort.sampled:
        row: ClientRow = {"client": client, "malicious": client in cohort.attackers}
        if (outcome := sent.outcomes.get(client)) is None:
            row["status"] = absent[client]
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


def absences(sent: Sent) -> dict[int, str]:
    """The status of each sampled client that has sent nothing."""
    cohort = sent.cohort
    if len(sent.outcomes) == len(cohort.sampled):
        return {}
    found = dict.fromkeys(cohort.sampled, "dropped") | dict.fromkeys(cohort.present, "timed_out")
    found |= dict.fromkeys(cohort.late, "late")
    return {client: status for client, status in found.items() if client not in sent.outcomes}


def status_counts(rows: list[ClientRow], is_timed: bool) -> dict[str, float]:
    statuses = [row["status"] for row in rows]
    return {
        "clients/dropped": sum(map(statuses.count, ("dropped", "timed_out", "late"))),
        "clients/timed_out": statuses.count("timed_out"),
        "clients/non_finite": statuses.count("non_finite"),
        **({"clients/late": statuses.count("late")} if is_timed else {}),
    }


def _status(weight: float | None, skipped: str) -> str:
    if weight == 0:
        return "rejected"
    return "skipped" if skipped else "mixed" if weight is None else "used"


def _round_metrics(
    config: Config, rows: list[ClientRow], sent: Sent, decision: Decision
) -> dict[str, float]:
    metrics: dict[str, float] = {
        **status_counts(rows, config.is_timed),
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
        metrics |= client_means(side, senders, sent)
    if config.is_timed:
        metrics["attackers/share"] = metrics["attackers/present"] / (len(sent.outcomes) or 1)
    if (f := config.defense.f_if_any) is not None:
        metrics["attackers/outnumber_f"] = metrics["attackers/present"] > f
    metrics |= {f"attack/{name}": value for name, value in sent.attack_metrics.items()}
    metrics |= {f"defense/{name}": value for name, value in decision.context.metrics.items()}
    return metrics


def client_means(side: str, rows: list[ClientRow], sent: Sent) -> dict[str, float]:
    columns = defaultdict(list)
    for row in rows:
        for name in ("norm", "cosine", "loss", *sent.outcomes[row["client"]].metrics):
            if row.get(name) is not None and isfinite(row[name]):
                columns[name].append(row[name])
    return {f"{side}/{name}": fmean(values) for name, values in columns.items()}
