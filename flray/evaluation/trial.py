"""Scores a plugin's task once before a run, so that a fault in its metrics costs no training."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from flray.algorithms.base import LocalSgd
from flray.attacks.base import NoAttack
from flray.cell.setup import Setup
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.errors import CellError, InputError
from flray.evaluation.scoring import Scorer, evaluate
from flray.models.network import CPU

FEW_ROWS = 64


def try_scores(config: Config, dataset: Dataset) -> None:
    """On a few test rows. Only a failure there is tried on all, since a metric may need more."""
    evaluation = config.evaluation.model_copy(update={"probes": ()})
    plain = {"attack": NoAttack(), "algorithm": LocalSgd(), "init": None}
    calm = config.model_copy(update=plain | {"evaluation": evaluation})
    setup, rows = Setup.of(calm, dataset), slice(None, None, -(-len(dataset.y_test) // FEW_ROWS))
    if (clients := dataset.clients) and clients.test is not None:
        clients = clients._replace(test=clients.test[rows])
    few = replace(
        dataset, x_test=dataset.x_test[rows], y_test=dataset.y_test[rows], clients=clients
    )
    with suppress(Exception):
        _score(
            replace(setup, dataset=few, split=replace(setup.split, holdout=setup.split.holdout[:0]))
        )
        return
    try:
        with suppress(ArithmeticError):  # an untrained model may give a metric nothing to divide by
            _score(setup)
    except CellError as error:
        raise InputError(str(error), "task") from None


def _score(setup: Setup) -> None:
    trainer, data = setup.trainer(), setup.dataset
    scorer = Scorer(setup, trainer, data.train(CPU), data.test(CPU))
    evaluate(setup, partial(scorer.tally, trainer.network.vector.clone()), holdout_was_read=False)
