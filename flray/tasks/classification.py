"""Classification: one class for each sample, learnt by cross-entropy."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from flray.capabilities import keeping
from flray.data.dataset import DataShape
from flray.errors import InputError
from flray.tasks.base import Tally, Task
from flray.tasks.class_analysis import ClassAnalysis
from flray.tasks.logits import final_activation, predicted_classes
from flray.tasks.scores import CLASSIFICATION


class Classification(Task):
    """One class for each sample, learnt by cross-entropy and ranked by accuracy."""

    name = "classification"
    scores = CLASSIFICATION.of_task
    has_classes = True
    takes_soft_labels = static = True
    analysis = ClassAnalysis
    is_cross_entropy: ClassVar[bool] = keeping("loss")

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(output, y)

    def summed_loss(self, output: Tensor, y: Tensor) -> float:
        if not self.is_cross_entropy:
            return super().summed_loss(output, y)
        # In float32 the loss of a poisoned model would overflow while its logits are still finite.
        return float(cross_entropy(output.double(), y, reduction="sum"))

    def tally(self, output: Tensor, y: Tensor) -> Tally:
        """For each class: its samples, its predictions, and the right ones among them."""
        true, predicted = y.cpu().numpy(), predicted_classes(output).cpu().numpy()
        counted = {"true": true, "predicted": predicted[predicted >= 0]}
        counted["hits"] = true[true == predicted]
        return {name: np.bincount(own, minlength=output.shape[1]) for name, own in counted.items()}

    def metrics(self, totals: Tally, samples: int) -> dict[str, float]:
        """As scikit-learn defines them, whose import and checks would slow every cell.

        Precision, recall and F1 are means over the classes that occur or are predicted, in which
        0/0 counts as 0. Balanced accuracy is the mean recall of the classes that occur.
        """
        true, predicted, hits = totals["true"], totals["predicted"], totals["hits"]
        seen, occurs = true + predicted > 0, true > 0
        divisors = {"precision": predicted, "recall": true, "f1": (true + predicted) / 2}
        return {
            "accuracy": hits.sum() / samples,
            **{key: np.mean(hits[seen] / np.maximum(n[seen], 0.5)) for key, n in divisors.items()},
            "balanced_accuracy": np.mean(hits[occurs] / true[occurs]),
        }

    def is_right(self, output: Tensor, y: Tensor) -> Tensor:
        return predicted_classes(output) == y

    def check_output(
        self, output: Any, y: Tensor, data: DataShape, weights: Sequence[Tensor]
    ) -> None:
        shape = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if shape != (wanted := (len(y), data.classes)):
            raise InputError(f"must map {len(y)} samples to {wanted} logits, not {shape}.")
        if activation := final_activation(output, list(weights)):
            raise InputError(
                f"ends in a {activation} that flray cannot undo. Remove it, to return logits."
            )
        super().check_output(output, y, data, weights)
