"""The fast path for one gradient a client: all start from one model, so one pass serves many.

It gives each client the bits that `ClientStep` would.
"""

from collections import defaultdict
from collections.abc import Iterator

from torch import Tensor

from flray.clients.step import Assignment, ClientResult, ClientStep
from flray.state.base import State

PASS_BYTES = 4 << 20  # of gradients


def can_train_together(step: ClientStep) -> bool:
    return step.config.algorithm.needs_one_gradient and step.trainer.stacks_gradients


def train_together(
    step: ClientStep, model: Tensor, state: State, assignments: list[Assignment]
) -> Iterator[tuple[int, ClientResult]]:
    """Each client's id and result. The assignments are honest ones, on the same data."""
    config, by_batch = step.config, defaultdict(list)
    for each in assignments:
        by_batch[min(len(each.rows), config.training.batch_size)].append(each)
    at_once, lr = max(PASS_BYTES // model.nbytes, 1), config.client_lr(state.round)
    step.network.load(model)
    for alike in by_batch.values():
        for group in (alike[start : start + at_once] for start in range(0, len(alike), at_once)):
            rows, rngs = [each.rows for each in group], [each.rng for each in group]
            losses, gradients = step.trainer.gradients(group[0].data, rows, rngs)
            for each, loss, gradient in zip(group, losses.tolist(), gradients, strict=True):
                own = state.clients.get(each.client, {})
                update, own = config.algorithm.from_gradient(gradient, own, lr)
                yield each.client, ClientResult(update, own, loss, {})
