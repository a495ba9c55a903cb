"""Fetches a finished run's final weights, for `init`."""

import json
import tempfile
from pathlib import Path

from flray import migrations
from flray.errors import InputError
from flray.home import flray_home
from flray.tracking import schema
from flray.tracking.addresses import without_password
from flray.tracking.spool import write_atomically, writing
from flray.tracking.store import Store, existing_store, quiet_mlflow


def weights_of_run(run_id: str) -> Path:
    """Downloads the weights once, as a safetensors file with the run's params beside it."""
    path = flray_home() / "models" / f"{run_id}.safetensors"
    if not (params := path.with_suffix(".json")).exists() or not path.exists():
        with quiet_mlflow(), tempfile.TemporaryDirectory() as scratch:
            content = _download(store := existing_store(flray_home()), run_id, scratch)
            logged = migrations.upgraded_params(store.client.get_run(run_id).data.params)
        with writing(path.parent):
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, content)
            write_atomically(params, json.dumps(logged).encode())
    return path


def _download(store: Store, run_id: str, scratch: str) -> bytes:
    from mlflow.exceptions import MlflowException

    try:
        tags = store.client.get_run(run_id).data.tags
    except MlflowException as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"cannot find the run in {without_password(store.uri)} ({cause}). Take a `run_id` "
            "from `flray run --json` or from a report's runs.csv."
        ) from None
    if schema.GRID_ID in tags:
        raise InputError(f"{run_id} is a whole grid. Name the run of one of its cells.")
    if schema.LINK in tags:
        raise InputError(
            f"{run_id} only links to a shared cell. Name its run, {tags[schema.LINK]}."
        )
    if tags.get(schema.STATUS) != "finished" or schema.COMPLETE not in tags:
        raise InputError(
            f"{run_id} is not a cell that flray has finished, so it has no final model."
        )
    kept = set().union(*(store.artifacts(run_id, path) for path in (None, "model", "model/data")))

    def download(name: str) -> Path:
        return Path(store.files(run_id).download_artifacts(name, scratch))

    if schema.WEIGHTS in kept:
        return download(schema.WEIGHTS).read_bytes()
    if weights := migrations.final_weights(kept, download):
        return weights
    raise InputError(
        f"{run_id} kept no model. Run its cell with tracking.save_model=true and --fresh."
    )
