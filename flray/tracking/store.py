"""Reads and writes a store: the embedded one, or the one that MLFLOW_TRACKING_URI names."""

import logging
import os
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from filelock import FileLock

from flray.environment import environment
from flray.errors import InputError
from flray.tracking import database, login, long_runs, moving, schema, upgrading
from flray.tracking.addresses import (
    is_database_server,
    is_server,
    without_password,
)
from flray.tracking.connection import (
    ARTIFACT_ROOT,
    EMBEDDED,
    LOCK,
    artifact_root,
    connect,
    embedded_uri,
    file_of,
)
from flray.tracking.sealing import named_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

log = logging.getLogger(__name__)

KIND, TRAINING = "mlflow.experimentKind", "custom_model_development"

# flray retries by itself, and never in a round.
SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """A setting that the user has made stays."""
    with environment({name: os.environ.get(name, value) for name, value in SETTINGS.items()}):
        yield


def tracking_uri(home: Path) -> str:
    return named_uri() or embedded_uri(home)


def has_store(home: Path) -> bool:
    """False only if no run can have been stored."""
    return tracking_uri(home) != embedded_uri(home) or (home / EMBEDDED).exists()


@dataclass(frozen=True)
class Store:
    """A SQLite file is read directly. All else takes `client`, which is slow to open."""

    uri: str
    home: Path

    @cached_property
    def client(self) -> "MlflowClient":
        return connect(self.uri, self.home)

    @cached_property
    def file(self) -> Path | None:
        return file_of(self.uri, self.home)

    @property
    def is_embedded(self) -> bool:
        return self.uri == embedded_uri(self.home)

    @property
    def shares_artifacts(self) -> bool:
        """Otherwise they lie beside the spool, where a copy of that is no use."""
        return is_server(self.uri) or bool(os.environ.get(ARTIFACT_ROOT))

    @contextmanager
    def alone(self) -> Iterator[None]:
        """MLflow takes no lock of its own to create a schema, an experiment or a run."""
        with FileLock(self.home / LOCK):
            yield

    def experiment(self, name: str) -> "Experiment":
        """The experiment of this name, created if need be."""
        # Without a server, artifacts would go to whatever folder flray happens to be run in.
        location = None if is_server(self.uri) else artifact_root(self.home)
        with self.alone():
            found = self.client.get_experiment_by_name(name)
            found = found or self.client.get_experiment(
                self.client.create_experiment(name, location, {KIND: TRAINING})
            )
        if found.lifecycle_stage != "active":
            raise InputError(f"{self.how_to_restore(found)} Or choose another name.", "name")
        if KIND not in found.tags:  # somebody else made it, and MLflow would take it for GenAI's
            self.client.set_experiment_tag(found.experiment_id, KIND, TRAINING)
        if is_database_server(self.uri) and urlsplit(found.artifact_location).scheme in (
            "",
            "file",
        ):
            log.warning(
                "The runs are in a shared database, but their artifacts go to %s, which other "
                "machines may not see. Set %s, as to s3://BUCKET/flray, before an experiment's "
                "first run.",
                found.artifact_location,
                ARTIFACT_ROOT,
            )
        return found

    def experiments(self) -> list[Any]:
        """The deleted ones too."""
        if self.file:
            return database.experiments(self.file)
        return list(self.client.search_experiments(_view("all")))

    def experiment_named(self, name: str) -> Any:
        """None if there is none."""
        if self.file:
            return next((each for each in self.experiments() if each.name == name), None)
        return self.client.get_experiment_by_name(name)

    def how_to_restore(self, experiment: Any) -> str:
        """MLflow's command would otherwise look for the store in the current folder."""
        shown = without_password(self.uri)
        is_set = self.uri == named_uri()
        setting = (
            "" if is_set and shown != self.uri else f"MLFLOW_TRACKING_URI={shlex.quote(shown)} "
        )
        if os.environ.get(login.AUTH) == login.PROVIDER and is_server(self.uri):
            setting += f"{login.AUTH}={login.PROVIDER} "
        return (
            f"the experiment '{experiment.name}' is in MLflow's bin. Restore it with "
            f"`{setting}{upgrading.PYTHON} -m mlflow experiments restore -x "
            f"{experiment.experiment_id}`."
        )

    def newest_experiment(self) -> "Experiment | None":
        """The one that holds the run started last."""
        experiments = {each.experiment_id: each for each in self.client.search_experiments()}
        runs = self.client.search_runs(list(experiments), max_results=1) if experiments else []
        return experiments[runs[0].info.experiment_id] if runs else None

    def runs(self, experiment_id: str, stage: str = "active", **tags: str) -> Iterator["Run"]:
        """Newest first. The tags' values must be flray's own hashes, never a user's text."""
        query = " and ".join(f"tags.`{name}` = '{value}'" for name, value in tags.items())
        token: Any = None
        while True:
            page = self.client.search_runs([experiment_id], query, _view(stage), page_token=token)
            yield from page
            if not (token := page.token):
                return

    def every_run(self, experiment_id: str, stage: str = "active") -> list[Any]:
        """Newest first, with at least what a `database.StoredRun` has."""
        if self.file:
            return database.runs(self.file, experiment_id, stage)
        return list(self.runs(experiment_id, stage))

    def is_deleted(self, run_id: str) -> bool:
        """It is in MLflow's bin, or has been purged from there."""
        from mlflow.exceptions import MlflowException

        try:
            return self.client.get_run(run_id).info.lifecycle_stage != "active"
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return True

    @contextmanager
    def unless_deleted(self, run_id: str) -> Iterator[None]:
        """For writing to a run that nobody will miss, if the user has deleted it meanwhile."""
        try:
            yield
        except Exception:
            if not self.is_deleted(run_id):
                raise

    def files(self, run_id: str) -> "ArtifactRepository":
        """The client's own methods remember a run's folder by its id alone, which a copy shares."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
        from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri as with_profile

        uri = login.for_client(self.uri)
        return get_artifact_repository(with_profile(self._address(run_id), uri), uri)

    def artifacts(self, run_id: str, folder: str | None = None) -> set[str]:
        """The paths of what lies directly in the folder."""
        return {each.path for each in self.files(run_id).list_artifacts(folder)}

    def read(self, run_id: str, name: str) -> bytes:
        if folder := moving.local_folder(self._address(run_id)):
            return (folder / name).read_bytes()
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self.files(run_id).download_artifacts(name, scratch)).read_bytes()

    def write(self, run_id: str, name: str, text: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, name)).write_text(text, "utf-8")
            self.files(run_id).log_artifact(str(path))

    def latest_metrics(self, run_id: str) -> dict[str, float]:
        if self.file:
            return database.latest_metrics(self.file, run_id)
        return self.client.get_run(run_id).data.metrics

    def series(self, run_id: str, metric: str) -> dict[int, float]:
        return self.many_series([(run_id, metric)])[run_id, metric]

    def many_series(
        self, wanted: Iterable[tuple[str, str]]
    ) -> dict[tuple[str, str], dict[int, float]]:
        """By run's id and metric, then by round. A finished run has every round that logged it."""
        keys = list(wanted)
        found = dict(zip(keys, self._logged_series(keys), strict=True))
        with_gaps = defaultdict(list)
        for (run_id, metric), series in found.items():
            if not series or len(series) < max(series):
                with_gaps[run_id].append(metric)
        for run_id in self._sampled(with_gaps):
            whole = long_runs.read_table(self.read(run_id, schema.EVERY_ROUND), with_gaps[run_id])
            found |= {(run_id, metric): series for metric, series in whole.items()}
        return found

    def _logged_series(self, keys: list[tuple[str, str]]) -> list[dict[int, float]]:
        if self.file:
            return database.series(self.file, keys)
        histories = (self.client.get_metric_history(*key) for key in keys)
        return [dict(sorted({p.step: p.value for p in each}.items())) for each in histories]

    def _sampled(self, run_ids: Collection[str]) -> Iterable[str]:
        if self.file:
            return database.tagged(self.file, schema.SAMPLED, run_ids)
        return (id for id in run_ids if schema.SAMPLED in self.client.get_run(id).data.tags)

    def _address(self, run_id: str) -> str:
        if self.file and (address := database.artifact_uri(self.file, run_id)):
            return moving.moved(address, self._moves)
        return self.client.get_run(run_id).info.artifact_uri

    @cached_property
    def _moves(self) -> dict[str, str]:
        return moving.moves(self.file) if self.file else {}


def _view(stage: str) -> int:
    from mlflow.entities import ViewType

    return {"active": ViewType.ACTIVE_ONLY, "deleted": ViewType.DELETED_ONLY}.get(
        stage, ViewType.ALL
    )


def open_store(home: Path, uri: str | None = None) -> Store:
    """For writing. Call it inside `quiet_mlflow`."""
    store = Store(uri or tracking_uri(home), home)
    _ = store.client
    return store


def existing_store(home: Path, uri: str | None = None) -> Store:
    """For reading: asking for results must neither make a store nor change one."""
    store = Store(uri or tracking_uri(home), home)
    if store.file and not store.file.exists():
        place = home if store.is_embedded else store.file
        raise InputError(
            f"nothing has run in {place} yet. Start with `flray run`, or point FLRAY_HOME or "
            "MLFLOW_TRACKING_URI at the results."
        )
    return store
