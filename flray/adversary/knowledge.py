"""What an attack may see of a round: all of it, or only what its own attackers could work out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import isfinite, sqrt

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic.kernels import combine
from flray.cell.setup import Setup, first_state
from flray.clients.reports import Reporter
from flray.data.client_split import ClientSplit
from flray.defenses.context import Report
from flray.randomness import stream
from flray.server.holdout import ServerData
from flray.server.step import Server
from flray.state.base import State


@dataclass(frozen=True)
class AttackerView:
    honest: Tensor
    clients: tuple[int, ...]
    """The senders of the rows of `honest`."""
    reports: list[Report]
    """The reports that a liar imitates."""
    participants: int
    samples: float
    """The samples of all participants together."""
    server: Server
    state: State
    """What a simulation runs on."""
    bystanders: Sequence[tuple[Report, Tensor]] = ()
    """What the attackers of a mix's other parts send."""
    imagine: Callable[[], tuple[Tensor, list[Report]]] | None = None

    @cached_property
    def others(self) -> tuple[Tensor, list[Report]]:
        """All that a simulated server gets besides the attack's own updates."""
        if self.imagine:
            return self.imagine()
        if not self.bystanders:
            return self.honest, self.reports
        reports, rows = zip(*self.bystanders, strict=True)
        return torch.stack([*self.honest, *rows]), [*self.reports, *reports]


def own_view(
    setup: Setup, server: Server, state: State, clients: list[int], own: Tensor, reporter: Reporter
) -> AttackerView:
    """For `knowledge: own`. It is built from the config and these attackers' data alone.

    `own` holds their honest updates, or no rows if the attack reads none. They take the round to
    be full, and the other clients to be like themselves. Their copies of the defence and the
    optimiser have no memory, which stems from honest updates, and their samples are the holdout.
    """
    config, sizes = setup.config, setup.counted[clients]
    senders = zip(clients, sizes.tolist(), own, strict=False)
    reports = [reporter.report(client, size, row) for client, size, row in senders]
    finite = [row for row, report in enumerate(reports) if isfinite(report.norm)]
    own, reports = own[finite], [reports[row] for row in finite]
    participants = max(config.clients.sampled, len(clients))
    ids = np.setdiff1d(np.arange(participants), clients).tolist()[: participants - len(clients)]
    rng, size = stream(config.seed, "imagination", state.round), round(sizes.mean())
    return AttackerView(
        honest=own,
        clients=tuple(report.client for report in reports),
        reports=reports,
        participants=participants,
        samples=float(sizes.mean()) * participants,
        server=Server(
            config,
            replace(server.aggregator, data=_own_holdout(setup, clients)),
            np.broadcast_to(round(setup.split.sizes[clients].mean()), config.clients.count),
            np.broadcast_to(size, config.clients.count),
        ),
        state=replace(
            first_state(config, state.model),
            round=state.round,
            algorithm=state.algorithm,
            staleness={c: state.staleness[c] for c in clients if c in state.staleness},
        ),
        imagine=partial(_imagined, own, ids, size, rng, reporter),
    )


def _own_holdout(setup: Setup, clients: list[int]) -> ServerData:
    split = setup.split
    rows = np.concatenate([split.of(client) for client in clients])
    drawn = stream(setup.config.seed, "own holdout").permutation(rows)[: len(split.server)]
    theirs = ClientSplit(rows, np.r_[0, split.sizes[clients].cumsum()], drawn)
    return ServerData(replace(setup, split=theirs))


def _imagined(
    own: Tensor, ids: list[int], samples: int, rng: np.random.Generator, reporter: Reporter
) -> tuple[Tensor, list[Report]]:
    """The attackers' honest updates, and then normal draws with their mean and covariance."""
    if not (len(own) and ids):
        return own[:0], []
    draws = rng.standard_normal((len(ids), len(own))) / sqrt(max(len(own) - 1, 1))
    mixing = draws - draws.mean(axis=1, keepdims=True) + 1 / len(own)
    mixing[: len(own)] = np.eye(len(own))[: len(ids)]
    rows = combine(own, torch.from_numpy(mixing))
    reports = [reporter.report(client, samples, row) for client, row in zip(ids, rows, strict=True)]
    finite = [row for row, report in enumerate(reports) if isfinite(report.norm)]
    return rows[finite], [reports[row] for row in finite]
