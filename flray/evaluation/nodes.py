"""Scores a federation whose nodes each have a whole model: every one on the whole test set."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from flray.cell.setup import Setup
from flray.evaluation.scoring import Scorer, Scores, evaluate


class NodeScores(NamedTuple):
    scores: dict[str, float]
    as_client: float
    """The headline score for this node's own test rows or mix of labels; NaN if it has none."""


def score_node(
    setup: Setup, scorer: Scorer, node: int, model: Tensor, holdout_was_read: bool
) -> NodeScores:
    """Scores one node's model. It runs on a worker."""
    scores, details = evaluate(setup, partial(scorer.tally, model), holdout_was_read)
    by_client = setup.analysis.by_client(details)
    return NodeScores(scores, np.nan if by_client is None else float(by_client[node]))


def mean_over_nodes(
    setup: Setup, nodes: Mapping[int, NodeScores], details: dict[str, np.ndarray]
) -> Scores:
    """Each score's mean. `details` gain each node's headline score, which is NaN for the others."""
    ids, headline = sorted(nodes), setup.config.task.scorecard.headline.name
    names = dict.fromkeys(name for node in ids for name in nodes[node].scores)
    with np.errstate(all="ignore"):
        scores = {
            name: float(np.mean([nodes[n].scores[name] for n in ids if name in nodes[n].scores]))
            for name in names
        }
    by_node, by_client = np.full((2, len(setup.split.sizes)), np.nan)
    by_node[ids] = [nodes[node].scores[headline] for node in ids]
    by_client[ids] = [nodes[node].as_client for node in ids]
    if setup.analysis.by_client(details) is not None:
        details = details | {"by_client": by_client}
    return scores | setup.analysis.over_clients(by_client), details | {"by_node": by_node}
