"""Sends one cell's rounds and files to its MLflow run. Any part can be repeated after a fault."""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from flray.environment import HOME_LOCK
from flray.errors import StorageError
from flray.grid.cells import Cell
from flray.grid.lineage import RoundEntry
from flray.results import Result, Status
from flray.tracking import description, findings, long_runs, moving, schema
from flray.tracking.artifacts import write_artifacts
from flray.tracking.faults import Fault, fault_of, is_outage
from flray.tracking.inputs import inputs_text
from flray.tracking.members import Members
from flray.tracking.mirror import Mirror
from flray.tracking.model_files import NOT_EXPORTED, history_of
from flray.tracking.model_template import ML_MODEL
from flray.tracking.points import log_batch, may_have_run, points_of, send_rounds
from flray.tracking.spool import Spool, writing
from flray.tracking.store import Store
from flray.tracking.summary import Summary, summarize

log = logging.getLogger(__name__)

TOO_LARGE = "too_large"
"""The folder under FLRAY_HOME for artifacts that MLflow refused as too large."""
RUN_STATUS = {"finished": "FINISHED", "not_applicable": "FINISHED", "failed": "FAILED"}


@dataclass(frozen=True)
class Destination:
    store: Store
    experiment_id: str
    experiment_name: str
    members: Members
    job_folder: Path


@dataclass(frozen=True)
class Ending:
    result: Result
    detail: str
    summary: Summary | None
    model: dict[str, bytes] | None


class Upload:
    """The scheduler calls `commit` and `end`; everything else is for the tracker's thread."""

    def __init__(
        self, cell: Cell, spool: Spool, to: Destination, continues: str | None = None
    ) -> None:
        self.cell, self.spool, self.continues = cell, spool, continues
        self.error_file = spool.folder / schema.ERROR
        self._inputs = inputs_text(cell, to.job_folder)
        self.ending: Ending | None = None
        self._to, self._client = to, to.store.client
        self._forget_run()

    def _forget_run(self) -> None:
        self.run_id: str | None = None
        self._opened: str | None = None  # the same, from before it has its params
        self._updates_sent: set[int] = set()
        self._sent = 0
        self._mirror = Mirror(self._to.store, self.spool, self.cell.label)
        self._is_closed = False

    def commit(self, records: list[RoundEntry], checkpoint: bytes) -> None:
        self.spool.commit(records, checkpoint)

    def end(
        self, status: Status, detail: str = "", model: dict[str, bytes] | None = None
    ) -> Result:
        """`detail` is the reason in one line, and then perhaps a traceback."""
        reason = detail.partition("\n")[0] or None
        config, place = self.cell.config, self.cell.coordinates
        scorecard, summary = config.task.scorecard, None
        result = Result(run_id=None, status=status, cell=place, reason=reason, scorecard=scorecard)
        if status == "finished":
            summary = summarize(self.spool.records(), scorecard, config.is_attacked)
            result = summary.added_to(result)
        elif status == "failed":
            with writing(self.spool.folder):
                self.spool.folder.mkdir(parents=True, exist_ok=True)
                self.error_file.write_text(detail, "utf-8")
        self.ending = Ending(result, detail, summary, model)
        return result

    def send_progress(self) -> None:
        """Sends the metrics so far and, if the cell has ended, its status."""
        ending = self.ending  # read first: once it is set, the spool has all its rounds
        with self._anew_if_deleted():
            run_id = self.run_id = self.run_id or self._open_run()
            self._send_metrics(run_id)
            if ending and not self._is_closed:
                self._close_run(run_id, ending)
                self._is_closed = True

    def send_files(self) -> Result | None:
        """Sends the files that are due. Returns the result once nothing is left to send."""
        with self._anew_if_deleted():
            return self._send_files()
        return None

    @contextmanager
    def _anew_if_deleted(self) -> Iterator[None]:
        """Starts over in a new run if the user deletes this one. The spool has every round."""
        store = self._to.store
        try:
            yield
        except Exception as error:
            if is_outage(error, store):
                raise
            experiment = self._client.get_experiment(self._to.experiment_id)
            if experiment.lifecycle_stage != "active":
                raise StorageError(
                    f"{store.how_to_restore(experiment)} The same command then resumes."
                ) from None
            if not (self._opened and store.is_deleted(self._opened)):
                raise
            log.warning("%s: its run was deleted. The cell goes on in a new one.", self.cell.label)
            self._forget_run()

    def _send_files(self) -> Result | None:
        if not self.run_id:
            return None
        self._send_updates(self.run_id)
        if not (self._is_closed and self.ending):
            self._mirror.update(self.run_id)
            return None
        ending = self.ending
        if ending.summary:
            self._send_artifacts(self.run_id, ending.summary, ending.model)
        else:
            self._to.store.write(self.run_id, schema.INPUTS, self._inputs)
        if ending.result.status == "failed":
            self._to.store.write(self.run_id, schema.ERROR, ending.detail)
        else:
            tags = {schema.COMPLETE: "true"}
            if ml_model := (ending.model or {}).get(ML_MODEL):
                tags[schema.LOGGED_MODELS] = history_of(self.run_id, ml_model)
            log_batch(self._to.store, self.run_id, tags=tags)
        return replace(ending.result, run_id=self.run_id)

    def mark_killed(self) -> None:
        if self.run_id and not self._is_closed:
            with self._to.store.unless_deleted(self.run_id):
                self._client.set_terminated(self.run_id, "KILLED")

    def _open_run(self) -> str:
        to, cell, client = self._to, self.cell, self._client
        tags = {schema.CONTINUES: self.continues} if self.continues else {}
        runs = to.store.runs(to.experiment_id, **{schema.CELL_ID: cell.id})
        if run := may_have_run(to.store, cell.id) and next(runs, None):
            self._opened = run.info.run_id
            client.update_run(run.info.run_id, "RUNNING")
            tags |= to.members.tags(cell, run.data.tags)
            self._sent = max(to.store.series(run.info.run_id, schema.ROUND_SECONDS), default=0)
            for stale in {schema.STATUS, schema.REASON, schema.COMPLETE} & run.data.tags.keys():
                client.delete_tag(run.info.run_id, stale)
        else:
            run = client.create_run(to.experiment_id, tags=to.members.tags(cell) | tags)
            self._opened = run.info.run_id
        # A param cannot change, though a path or a library's version may have since the start.
        params = {k: v for k, v in description.params(cell).items() if k not in run.data.params}
        log_batch(to.store, run.info.run_id, params=params, tags=tags)
        config = description.resolved_config(cell, to.experiment_name)
        to.store.write(run.info.run_id, "config.yaml", config)
        return run.info.run_id

    def _send_metrics(self, run_id: str) -> None:
        config, records = self.cell.config, self.spool.records(after=self._sent)
        records = long_runs.sampled(records, config.rounds, config.task.scorecard)
        for arrived in send_rounds(self._to.store, run_id, records):
            self._sent = arrived

    def _send_every_round(self, run_id: str) -> dict[str, str]:
        """Completes a long run's metrics, and returns the tags that say where they are."""
        store, every = self._to.store, long_runs.sample_every(self.cell.config.rounds)
        if every == 1:
            return {}
        path = self.spool.folder / schema.EVERY_ROUND
        store.artifacts(run_id)  # an outage shows here, before each retry would make the table anew
        with writing(self.spool.folder):
            rest = long_runs.write_table(path, self.spool.records())
        self._send_each(run_id, self.spool.folder, [path])
        has_arrived = schema.EVERY_ROUND in store.artifacts(run_id)  # or it was too large
        list(send_rounds(store, run_id, rest if has_arrived else self.spool.records()))
        return {schema.SAMPLED: str(every)} if has_arrived else {}

    def _close_run(self, run_id: str, ending: Ending) -> None:
        result, summary = ending.result, ending.summary
        tags = {schema.STATUS: result.status, schema.REASON: (result.reason or "")[:4000]}
        points = []
        if summary:
            tags[schema.MODEL_SHA256] = summary.final["model_sha256"]
            tags |= self._send_every_round(run_id)
            tags[schema.FLAGS] = ", ".join(summary.flags)
            tags |= {f"flray.{flag}": "true" for flag in summary.flags}
            tags |= {f"flray.{k}": v for k, v in summary.final.get("placement", {}).items()}
            if result.finding:  # the config first, so that a run with the tags has it
                name, attack = f"{self._to.experiment_name}-replay", result.finding.replay
                replay = description.resolved_config(self.cell, name, attack=attack)
                self._to.store.write(run_id, schema.REPLAY, replay)
                tags |= findings.tags_of(result.finding)
            totals = {schema.SUMMARY + name: value for name, value in summary.totals.items()}
            points = points_of(totals, summary.time, self.cell.config.rounds)
        tags = {name: value for name, value in tags.items() if value}
        log_batch(self._to.store, run_id, points, tags=tags, status=RUN_STATUS[result.status])

    def _send_artifacts(
        self, run_id: str, summary: Summary, model: dict[str, bytes] | None
    ) -> None:
        files = model or {}
        if NOT_EXPORTED in files:
            cause = files[NOT_EXPORTED].decode()
            log.warning("%s: the model is saved as a state dict only: %s", self.cell.label, cause)
        with tempfile.TemporaryDirectory(dir=self.spool.folder) as scratch:
            folder = Path(scratch)
            with writing(folder):
                with HOME_LOCK:  # it may call a plugin
                    write_artifacts(folder, self.cell, self.spool, summary)
                (folder / schema.INPUTS).write_text(self._inputs)
                if self.cell.config.tracking.save_state:
                    self.spool.pack(folder / schema.STATE)
                for name, content in files.items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).write_bytes(content)
            self._send_each(run_id, folder, filter(Path.is_file, folder.rglob("*")))
        if self._to.store.shares_artifacts and self._to.store.artifacts(run_id, schema.MIRROR):
            self._to.store.files(run_id).delete_artifacts(schema.MIRROR)

    def _send_updates(self, run_id: str) -> None:
        """Sends saved updates at once, since the cell may fail or resume on another machine."""
        if self.cell.config.tracking.save_updates:
            for round, path in self.spool.saved_updates().items():
                if round not in self._updates_sent:
                    self._send_each(run_id, self.spool.folder, [path])
                    self._updates_sent.add(round)

    def _send_each(self, run_id: str, folder: Path, paths: Iterable[Path]) -> None:
        """Sends these files. One that is too large is kept locally and does not fail the cell."""
        store = self._to.store
        files = store.files(run_id)
        if local := moving.local_folder(files.artifact_uri):  # MLflow takes a millisecond a file
            for path in paths:
                (target := local / path.relative_to(folder)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(path, target)
            return
        for path in sorted(paths):
            name = path.relative_to(folder)
            try:
                files.log_artifact(str(path), name.parent.as_posix().strip(".") or None)
            except Exception as error:
                if fault_of(error, store) is not Fault.TOO_LARGE:
                    raise
                kept = store.home / TOO_LARGE / run_id / name
                with writing(kept.parent):
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, kept)
                log.warning(
                    "%s: MLflow refuses the artifact %s (%.1f MB) as too large. Raise the limit of "
                    "its server or proxy. The file is kept as %s",
                    *(self.cell.label, name, kept.stat().st_size / 1e6, kept),
                )
