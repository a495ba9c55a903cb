"""A round of gossip in numbers. It alone knows both the nodes' decisions and who attacked."""

from collections import defaultdict
from math import isfinite
from statistics import fmean

import numpy as np

from flray.cell.setup import Setup
from flray.graphs.topology import Topology
from flray.server.decision import Decision
from flray.simulation.dispatch import Sent
from flray.simulation.record import ClientRow, RoundRecord
from flray.simulation.round_metrics import absences, client_means, status_counts


class Exchange:
    """Who sends to whom in one round, and what the honest nodes make of it."""

    def __init__(
        self, topology: Topology, sent: Sent, not_finite: set[int], diverged: set[int]
    ) -> None:
        """Some have trained a model that is `not_finite`, and the `diverged` had one before."""
        self._topology, self._sent, attacking = topology, sent, sent.cohort.attackers
        self.attackers = [node for node in sent.attackers if node in sent.outcomes]
        honest = sorted(node for node in sent.outcomes if node not in attacking)
        self._not_finite = not_finite - attacking.keys()
        senders = sent.outcomes.keys() - self._not_finite
        self.weights = {node: topology.weights(node, senders) for node in honest}
        """For each honest node that takes part: the weight of each model that it is to get."""
        for node in self._not_finite:
            del self.weights[node][node]
            if node in diverged:  # no difference from its model is finite
                self.weights[node].clear()
        met = ((n, [c for c in held if c in attacking]) for n, held in self.weights.items())
        self.victims = {node: own for node, own in met if own} if attacking else {}
        """The attackers that send to each honest node that has any."""
        self._absent = absences(sent)
        self.decisions: dict[int, Decision] = {}
        self._lengths: dict[int, list[float]] = defaultdict(list)

    def not_finite_among(self, attackers: list[int], lengths: list[float]) -> list[int]:
        """By the lengths of what these have sent to one victim, which are kept for the log."""
        for attacker, length in zip(attackers, lengths, strict=True):
            self._lengths[attacker] += [length] * isfinite(length)
        return [
            each for each, length in zip(attackers, lengths, strict=True) if not isfinite(length)
        ]

    def record(self, setup: Setup, f: list[int], stepped_from: np.ndarray) -> RoundRecord:
        """`f` has the attackers that each node's defence assumes, if it assumes any."""
        sent, decisions, neighbors = self._sent, self.decisions.values(), self._topology.neighbors
        shares, held = self._shares()
        rows = [self._row(setup, node, shares.get(node)) for node in sent.cohort.sampled]
        metrics: dict[str, float] = {
            **status_counts(rows, setup.config.is_timed),
            "skipped": fmean([bool(each.skipped) for each in decisions] or [True]),
            "bytes/up": stepped_from.nbytes * sum(len(neighbors[node]) for node in sent.outcomes),
            "bytes/down": 0,
        }
        for side, senders in (("honest", self.weights), ("attackers", self._lengths)):
            metrics[f"{side}/present"] = len(senders)
            if held:
                given = [share > 0 for node in senders for share in shares.get(node, ())]
                metrics[f"{side}/accepted"] = len(senders) * fmean(given or [0])
                metrics[f"{side}/weight"] = fmean(held) if side == "attackers" else 1 - fmean(held)
            metrics |= client_means(side, [r for r in rows if r["client"] in senders], sent)
        if f:
            metrics["attackers/outnumber_f"] = any(len(c) > f[n] for n, c in self.victims.items())
        metrics |= {f"attack/{name}": value for name, value in sent.attack_metrics.items()}
        logged = _means([each.context.metrics for each in decisions])
        metrics |= {f"defense/{name}": value for name, value in logged.items()}
        self._add_notes(rows)
        nothing_finite = bool(self._not_finite) and self._not_finite == self.weights.keys()
        return RoundRecord(metrics, rows, nothing_finite, stepped_from)

    def _shares(self) -> tuple[dict[int, list[float]], list[float]]:
        """Each sender's share in its neighbours' results, and all attackers' in each result."""
        shares, held, attacking = defaultdict(list), [], self._sent.cohort.attackers
        for node, decision in self.decisions.items():
            if decision.weights is not None:
                total, theirs = sum(weights := decision.weights.tolist()) or 1.0, 0.0
                for sender, weight in zip(decision.context.clients, weights, strict=True):
                    if sender != node:
                        shares[sender].append(weight / total)
                        theirs += weight / total * (sender in attacking)
                held.append(theirs)
        return shares, held

    def _row(self, setup: Setup, node: int, shares: list[float] | None) -> ClientRow:
        cohort, outcome = self._sent.cohort, self._sent.outcomes.get(node)
        row: ClientRow = {"client": node, "malicious": node in cohort.attackers}
        if outcome is None:
            return row | {"status": self._absent[node]}
        lengths = self._lengths.get(node, [outcome.report.norm])
        if node in self._not_finite or not lengths:
            return row | {"status": "non_finite"}
        row["status"] = "mixed" if not shares else "used" if any(shares) else "rejected"
        row |= {"weight": shares and fmean(shares), "samples": int(setup.split.sizes[node])}
        return row | outcome.metrics | {"loss": outcome.loss, "norm": fmean(lengths)}

    def _add_notes(self, rows: list[ClientRow]) -> None:
        notes = defaultdict(list)
        for decision in self.decisions.values():
            for client, noted in decision.context.notes.items():
                notes[client].append(noted)
        for row in rows if notes else ():
            row |= _means(notes[row["client"]]) | row


def _means(numbers: list[dict[str, float]]) -> dict[str, float]:
    columns = defaultdict(list)
    for each in numbers:
        for name, value in each.items():
            columns[name].append(value)
    return {name: sum(values) / len(values) for name, values in columns.items()}
