"""Saves final models in an actor: tracing a model patches torch for its whole process."""

import os
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import ray

from flray import plugins
from flray.actors.cell_runner import near
from flray.actors.client_actor import prepare_worker
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.tracking import model_files


class ExportActor:
    def __init__(self, sources: Sequence[plugins.Source]) -> None:
        prepare_worker(sources)
        os.nice(5)

    def warm_up(self) -> None:
        model_files.import_libraries()

    def export(self, config: Config, dataset: Dataset, weights: np.ndarray) -> dict[str, bytes]:
        return model_files.export(config, dataset, weights)


class Exporter:
    def __init__(self, sources: Sequence[plugins.Source]) -> None:
        self._sources = sources
        self._actor: Any = None

    def start(self) -> None:
        """Its imports take seconds, which are best spent while a cell still runs."""
        if self._actor is None:
            here = near(ray.get_runtime_context().get_node_id())
            options = {"max_restarts": -1, "max_task_retries": 2}
            remote: Any = ray.remote(ExportActor)
            self._actor = remote.options(**options, **here).remote(self._sources)
            self._actor.warm_up.remote()

    def export(self, config: Config, data: Any, weights: np.ndarray) -> Future[dict[str, bytes]]:
        self.start()
        return self._actor.export.remote(config, data, weights).future()

    def close(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)
