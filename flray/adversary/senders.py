"""What the attackers of one role send: their rows, and their reports, true or false."""

from dataclasses import replace
from math import isfinite

import numpy as np
import torch
from torch import Tensor

from flray.adversary.simulated_server import Claims
from flray.attacks.threat import Role
from flray.clients.reports import Reporter
from flray.config.schema import Config
from flray.defenses.context import Report
from flray.errors import CellError


class Senders:
    """The real round and the simulated server both ask it, so it must refer to neither: a cycle
    would keep each round's updates in memory until the garbage is collected."""

    def __init__(
        self, config: Config, role: Role, true: dict[int, int], model: Tensor, reporter: Reporter
    ) -> None:
        self._config, self._role, self._model, self._reporter = config, role, model, reporter
        claim = config.attack.claim_samples or role.attack.claim_samples
        self._is_asked = config.clients.weights == "samples" and not config.gossip
        self.samples = dict.fromkeys(true, claim) if claim and self._is_asked else true

    def as_rows(self, crafted: Tensor) -> Tensor:
        shape = (len(self.samples), len(self._model))
        if tuple(getattr(crafted, "shape", ())) not in (shape, shape[1:], (1, shape[1])):
            raise CellError(
                f"{self._role.attack.title}.craft must return {shape[0]} rows of {shape[1]} "
                "values, or one such vector."
            )
        return torch.as_tensor(crafted).to(self._model).expand(shape)

    def truths(self, updates: Tensor) -> list[Report]:
        return self._reporter.reports(self.samples, updates)

    def claims(
        self, truths: list[Report], honest: list[Report], rng: np.random.Generator, chosen: Claims
    ) -> list[Report]:
        if chosen is None:
            return self._lies(truths, honest, rng)
        if len(chosen) != len(truths):
            raise CellError(
                f"{self._role.attack.title} must give a claim for each of its {len(truths)} "
                f"attackers, not {len(chosen)}."
            )
        pairs = zip(chosen, truths, strict=True)
        return [claim.in_place_of(truth, self._is_asked) for claim, truth in pairs]

    def _lies(
        self, truths: list[Report], honest: list[Report], rng: np.random.Generator
    ) -> list[Report]:
        """A liar claims values between two honest clients', which no test of reports can tell."""
        if not ((lie := self._role.lie) and honest):
            return truths
        ranked = sorted(honest, key=lambda report: report.cosine)
        ranks, cosines = range(len(ranked)), [report.cosine for report in ranked]
        claims = []
        for truth in truths:
            rank = rng.uniform(0, len(ranked) - 1)
            claim = replace(truth, cosine=float(np.interp(rank, ranks, cosines)))
            if lie != "cosine":
                norm = np.interp(rank, ranks, [report.norm for report in ranked])
                claim = replace(claim, norm=float(norm))
            if lie != "cosine" and self._config.cipher:  # any other server measures these itself
                buffers = ranked[round(rank)].buffer_norms or (0.0,) * len(truth.buffer_norms)
                claim = replace(claim, buffer_norms=buffers)
            claims.append(claim if isfinite(truth.norm) else truth)
        return claims
