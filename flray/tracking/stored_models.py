"""Fetches a finished run's final weights, for `init`."""

import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from flray.errors import InputError
from flray.home import flray_home
from flray.migrations import upgraded_params
from flray.tracking import schema
from flray.tracking.addresses import without_password
from flray.tracking.spool import write_atomically, writing
from flray.tracking.store import Store, existing_store, quiet_mlflow

STATE_DICT, EXPORTED = "model/state_dict.safetensors", "model/data/model.pt2"
EXPORTED_FLOAT32 = 7  # in torch's archives


def weights_of_run(run_id: str) -> Path:
    """A safetensors file, with the run's params beside it. A finished run never changes."""
    path = flray_home() / "models" / f"{run_id}.safetensors"
    if not (params := path.with_suffix(".json")).exists() or not path.exists():
        with quiet_mlflow(), tempfile.TemporaryDirectory() as scratch:
            content = _download(store := existing_store(flray_home()), run_id, scratch)
            logged = upgraded_params(store.client.get_run(run_id).data.params)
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
    if tags.get(schema.STATUS) != "finished" or schema.COMPLETE not in tags:
        raise InputError(f"{run_id} is no finished cell of flray's, so it has no final model.")
    kept = set().union(*(store.artifacts(run_id, path) for path in (None, "model", "model/data")))
    for name in (schema.WEIGHTS, STATE_DICT, EXPORTED):
        if name in kept:
            path = Path(store.files(run_id).download_artifacts(name, scratch))
            return _weights_in(path) if name == EXPORTED else path.read_bytes()
    raise InputError(
        f"{run_id} kept no model. Run its cell with tracking.save_model=true and --fresh."
    )


def _weights_in(exported: Path) -> bytes:
    """Of a run that has only torch's archive, which torch itself would unpickle parts of."""
    weights = {}
    with zipfile.ZipFile(exported) as archive:
        index = next(n for n in archive.namelist() if n.endswith("/model_weights_config.json"))
        for name, entry in json.loads(archive.read(index))["config"].items():
            meta = entry["tensor_meta"]
            if meta and meta["dtype"] == EXPORTED_FLOAT32 and not entry["use_pickle"]:
                # flray made each tensor contiguous, and gave it a memory of its own.
                content = archive.read(f"{index.rpartition('/')[0]}/{entry['path_name']}")
                shape = [size["as_int"] for size in meta["sizes"]]
                weights[name] = np.frombuffer(content, np.float32).reshape(shape)
    return safetensors.numpy.save(weights)
