"""The cross-entropy's gradient by the logits, which is their softmax less the one-hot label."""

import numpy as np
from torch import Tensor
from torch.nn.functional import nll_loss

from flray.tasks.base import LossGradient


class CrossEntropyGradient(LossGradient):
    def of_batch(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        logs = output.log_softmax(dim=1)
        loss = nll_loss(logs, y)
        gradient = logs.exp_()
        gradient.numpy()[np.arange(y.shape[0]), y.numpy()] -= 1
        return loss, gradient

    def of_batches(self, output: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        output -= output.max(axis=2, keepdims=True)
        gradient = np.exp(output)
        totals = gradient.sum(axis=2, keepdims=True)
        right = np.arange(len(y))[:, None], np.arange(y.shape[1]), y
        losses = (np.log(totals[..., 0]) - output[right]).mean(axis=1)
        gradient /= totals
        gradient[right] -= 1
        return losses, gradient
