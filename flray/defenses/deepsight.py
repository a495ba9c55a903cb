"""DeepSight, a defence against backdoors that inspects each model's output layer."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from flray.arithmetic import kernels
from flray.arithmetic.kernels import PAIRWISE
from flray.component import Need, Sizes
from flray.defenses.base import Aggregate, Rule
from flray.defenses.context import DefenseContext, Holdout
from flray.errors import CellError

DRAWS = 3
BATCH = 250
NEIGHBOURS = 4  # HDBSCAN's min_samples
LEAST_THRESHOLD = 0.01
LARGEST_LOG_RATIO = 100.0


class DeepSight(Rule):
    """Leaves out clusters of models that look trained on few classes, and clips the rest.

        e_ic = (sum of |u_i| over class c's output weights and bias)^2, scaled to sum to 1 over c
        count_i = how many e_ic exceed max(0.01, 1 / classes) x the largest of them
        u_i is suspect if count_i <= median(count) / 2

    Models are clustered by HDBSCAN in three ways: by e, by the cosines of the output biases'
    changes, and by the ratio of their outputs on random inputs to the global model's.
    A cluster of that ensemble is left out if `tolerance` of it or more is suspect, and an update in
    no cluster if it is suspect itself. The rest are clipped to the median norm of all and averaged.
    The holdout gives only the inputs' shape and range. The paper's last round, which makes a model
    for each cluster, is left out.
    """

    name = "deepsight"
    source = "Rieger et al. 2022"
    needs_classes = True
    needs_holdout = True
    reads_output_layer = True

    tolerance: float = Field(1 / 3, gt=0, le=1)
    """The paper's tau."""
    cluster_size: int = Field(5, ge=2)
    """The fewest members of a cluster. Fewer attackers than this hide among the honest."""
    samples: int = Field(250, ge=1, le=1_000_000)
    """The random inputs in each of three draws, which every model scores. The paper has 20,000."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(2 * PAIRWISE * sizes.pairs + sizes.matrix + 4 * sizes.vector)

    def minimum_updates(self) -> int:
        return max(self.cluster_size, NEIGHBOURS)

    def aggregate(self, updates: Tensor, context: DefenseContext) -> Aggregate:
        assert context.holdout
        ratios = self._output_ratios(updates, context.holdout, context.rng)
        matrices, biases = self._output_layer(updates, context, classes=ratios.shape[2])
        energies, counts = class_energies(matrices, biases)
        if not biases.any():  # then the weights' changes stand for them
            biases = matrices.sum(dim=2, dtype=torch.float64).cpu()
        distances = 1 - kernels.cosines(biases).fill_diagonal_(1).numpy()
        clusters = self._ensemble(energies, ratios, distances)
        is_suspect = counts <= np.median(counts) / 2
        kept = ~is_suspect
        for cluster in np.unique(clusters[clusters >= 0]):
            kept[clusters == cluster] = is_suspect[clusters == cluster].mean() < self.tolerance
        for client, count, cluster in zip(context.clients, counts, clusters, strict=True):
            context.note(client, classes_changed=count, cluster=cluster)
        lengths = kernels.norms(updates)
        factors = kernels.clip_factors(lengths, lengths.quantile(0.5))
        weights = kernels.shares(torch.from_numpy(kept)) * factors
        return Aggregate(kernels.combine(updates, weights), weights)

    def _output_ratios(
        self, updates: Tensor, holdout: Holdout, rng: np.random.Generator
    ) -> np.ndarray:
        """The paper's DDifs: each model's outputs over the global one's, by draw, update, class."""
        inputs = [_random_inputs(holdout.samples.x, self.samples, rng) for _ in range(DRAWS)]

        @torch.no_grad()
        def log_outputs(update: Tensor) -> Tensor:
            module = holdout.network(update)
            logits = [torch.cat([module(x) for x in draw.split(BATCH)]) for draw in inputs]
            return torch.stack(logits).double().log_softmax(dim=2)

        before = log_outputs(torch.zeros_like(updates[0]))
        ratios = [
            (log_outputs(update) - before).nan_to_num().clamp(max=LARGEST_LOG_RATIO).exp().mean(1)
            for update in updates
        ]
        return torch.stack(ratios, dim=1).numpy()

    def _output_layer(
        self, updates: Tensor, context: DefenseContext, classes: int
    ) -> tuple[Tensor, Tensor]:
        """The output layer's changes: weights by (update, class, input), and biases."""
        shapes = context.shapes.items()
        names = [name for name, shape in shapes if len(shape) > 1 and shape[0] == classes]
        if not names:
            raise CellError(
                f"{self.title} needs a model whose trainable output layer has a row of weights for "
                f"each of the {classes} classes, as nn.Linear has."
            )
        matrices = updates[:, context.layers[names[-1]]].reshape(len(updates), classes, -1)
        columns = context.layers.get(names[-1].removesuffix("weight") + "bias")
        biases = updates[:, columns] if columns else torch.zeros(len(updates), classes)
        return matrices, biases.cpu().double()

    def _ensemble(
        self, energies: np.ndarray, ratios: np.ndarray, distances: np.ndarray
    ) -> np.ndarray:
        """Each update's cluster in the ensemble of the three clusterings, or -1 for none."""
        from sklearn.cluster import HDBSCAN

        def labels(points: np.ndarray, **options: object) -> np.ndarray:
            return HDBSCAN(self.cluster_size, NEIGHBOURS, copy=True, **options).fit_predict(points)

        def apart(points: np.ndarray, **options: object) -> np.ndarray:
            found = labels(points, **options)
            return found[:, None] != found

        by_outputs = np.mean([apart(draw) for draw in ratios], axis=0)
        merged = (by_outputs + apart(energies) + apart(distances, metric="precomputed")) / 3
        return labels(merged, metric="precomputed", allow_single_cluster=True)


def class_energies(matrices: Tensor, biases: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Each update's e and count, which the paper calls NEUPs and threshold exceedings."""
    squares = (matrices.abs().sum(dim=2, dtype=torch.float64).cpu() + biases.abs()).numpy() ** 2
    totals = squares.sum(axis=1, keepdims=True)
    energies = squares / np.where(totals > 0, totals, 1)
    threshold = max(LEAST_THRESHOLD, 1 / energies.shape[1]) * energies.max(axis=1, keepdims=True)
    return energies, (energies > threshold).sum(axis=1)


def _random_inputs(like: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Inputs drawn uniformly from the range of these samples; for a table, of each column."""
    shape = (count, *like.shape[1:])
    if not like.is_floating_point():
        return torch.from_numpy(rng.integers(int(like.min()), int(like.max()) + 1, shape))
    low, high = like.aminmax(dim=0) if like.dim() == 2 else like.aminmax()
    return low + (high - low) * torch.from_numpy(rng.random(shape, dtype=np.float32))
