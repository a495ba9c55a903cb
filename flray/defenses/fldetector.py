"""FLDetector, which expels clients whose updates are inconsistent from round to round."""

from math import log, sqrt
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field, PositiveInt
from torch import Tensor

from flray.arithmetic import kernels, ranks
from flray.arithmetic.blocks import one_blas_thread
from flray.component import Need, Sizes
from flray.defenses.base import Aggregate, Rule
from flray.defenses.context import DefenseContext, once
from flray.validation import canonical

REFERENCES = 10  # uniform samples for the gap statistic
FEWEST_JUDGED = 4


class FlDetector(Rule):
    """Expels the clients whose updates keep straying from what their earlier ones predict.

        error_i = |u_i - (client i's last update + H x the model's change since then)|
        score_i = mean over the last `window` rounds of error_i / the round's mean error

    H is an L-BFGS estimate of the Hessian. If the gap statistic finds more than one cluster of
    scores, the higher of two clusters is expelled. The paper then trains again from the start;
    flray goes on from the model as it is. The prediction is made for one full-batch gradient a
    round from every client. It keeps one vector for every client that it has seen.
    """

    name = "fldetector"
    source = "Zhang et al. 2022"
    stateful = True
    tracks_clients = True
    needs_model = True

    window: int = Field(10, ge=1, le=1000)
    """The paper's N: how many past rounds the Hessian and each score are computed from."""
    start: PositiveInt = 50
    """The first round in which anybody can be expelled. Scores take `window` + 2 rounds."""
    rule: Annotated[Literal["median", "mean"], BeforeValidator(canonical)] = "median"
    """What combines the updates of those who are left."""
    verdict: Annotated[Literal["final", "each_round"], BeforeValidator(canonical)] = "final"
    """`final` stops looking once it has expelled anybody, as the paper does. `each_round` judges
    all clients anew in every round."""

    def memory_needed(self, sizes: Sizes) -> Need:
        kept = (sizes.clients + 2 * self.window + 2) * sizes.vector
        return Need(3 * sizes.matrix + 4 * self.window * sizes.vector, kept)

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        assert context.model is not None
        model, expelled = context.model.cpu(), self.state.get("expelled")
        if expelled is None:
            self._score(updates.cpu(), model, context)
            expelled = self._suspects(context)
        kept = torch.tensor([client not in expelled for client in context.clients])
        if self.rule == "median" and kept.any():
            result = ranks.median(updates if kept.all() else updates[kept.to(updates.device)])
        else:
            result = kernels.weighted_mean(updates, kept)
        if expelled and self.verdict == "final":
            self.state.clear()
            self.state["expelled"] = expelled
        else:
            self._learn(model, result.cpu())
        context.log("expelled", len(expelled))
        return Aggregate(result, kept)

    def _score(self, updates: Tensor, model: Tensor, context: DefenseContext) -> None:
        clients, errors = context.clients, {}
        predicted, stacked = once(
            context, ("predictions", *clients), lambda: self._predictions(model, clients)
        )
        if stacked is not None:
            distances = zip(clients, kernels.norms(updates, stacked).tolist(), strict=True)
            errors = {client: error for client, error in distances if client in predicted}
        self.state["predicted"] = predicted | dict(
            zip(clients, map(torch.clone, updates), strict=True)
        )
        total, scores = sum(sorted(errors.values())), self.state.setdefault("scores", {})
        for client, error in errors.items():  # 1 is the mean, however many take part
            share = len(errors) * error / total if total else 1.0
            scores[client] = [*scores.get(client, ()), share][-self.window :]

    def _predictions(
        self, model: Tensor, clients: list[int]
    ) -> tuple[dict[int, Tensor], Tensor | None]:
        """For every client seen so far; and as these clients' rows, once there is a Hessian."""
        predicted = self.state.get("predicted", {})
        if not (pairs := self.state.get("pairs")):
            return predicted, None
        drift = hessian_times(pairs, (model - self.state["model"]).nan_to_num())
        predicted = {client: (last + drift).nan_to_num_() for client, last in predicted.items()}
        return predicted, torch.stack([predicted.get(client, drift) for client in clients])

    def _suspects(self, context: DefenseContext) -> list[int]:
        histories = {c: self.state["scores"].get(c, ()) for c in sorted(context.clients)}
        scores = {c: sum(h) / len(h) for c, h in histories.items() if len(h) == self.window}
        for client, score in scores.items():
            context.note(client, suspicion=score)
        values = np.array(list(scores.values()))
        if context.round < self.start or not has_clusters(values, context.rng):
            return []
        least = two_means(values)[0]
        return [client for client, score in scores.items() if score >= least]

    def _learn(self, model: Tensor, result: Tensor) -> None:
        state = self.state
        if "model" in state and not torch.equal(model, state["model"]):
            pair = ((model - state["model"]).nan_to_num(), (result - state["result"]).nan_to_num())
            state["pairs"] = [*state.get("pairs", ()), pair][-self.window :]
        state["model"], state["result"] = model.clone(), result.clone()


def hessian_times(pairs: list[tuple[Tensor, Tensor]], vector: Tensor) -> Tensor:
    """H x `vector` by compact L-BFGS (Byrd et al. 1994), from changes of (model, result)."""
    count, (steps, changes) = len(pairs), zip(*pairs, strict=True)
    stacked = torch.stack([*steps, *changes, vector])
    products = kernels.gram(stacked).numpy()
    among_steps, crossed = products[:count, :count], products[:count, count:-1]
    sigma, lower = crossed[-1, -1] / among_steps[-1, -1], np.tril(crossed, -1)
    middle = np.block([[sigma * among_steps, lower], [lower.T, -np.diag(crossed.diagonal())]])
    scales = np.repeat([sigma, 1.0], count)
    with one_blas_thread():  # least squares, since a model that stands still makes it singular
        solved = np.linalg.lstsq(middle, scales * products[:-1, -1])[0]
    coefficients = torch.from_numpy(np.append(-scales * solved, sigma))
    return kernels.combine(stacked, coefficients).nan_to_num()


def two_means(values: np.ndarray) -> tuple[float, float]:
    """2-means on a line: the higher cluster's least value, and the within-cluster squares."""
    ordered = np.sort(values)
    low, high = np.split(ordered, [_between(ordered).argmax() + 1])
    return high[0], low.var() * len(low) + high.var() * len(high)


def _between(ordered: np.ndarray) -> np.ndarray:
    """The between-cluster squares of each split of ascending values, along the last axis."""
    count, centred = ordered.shape[-1], ordered - ordered.mean(axis=-1, keepdims=True)
    below = np.arange(1, count)
    return centred.cumsum(axis=-1)[..., :-1] ** 2 * count / (below * (count - below))


def has_clusters(values: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether the gap statistic (Tibshirani et al. 2001) prefers two clusters to one."""
    if len(values) < FEWEST_JUDGED or np.ptp(values) <= kernels.CANCELLATION:
        return False
    if not (within := two_means(values)[1]):
        return True
    references = rng.random((REFERENCES, len(values)))
    one = references.var(axis=1) * len(values)
    two = one - _between(np.sort(references)).max(axis=1)
    margin = sqrt(1 + 1 / REFERENCES) * np.log(two).std()
    return log(values.var() * len(values) / within) - log(one.mean() / two.mean()) > margin
