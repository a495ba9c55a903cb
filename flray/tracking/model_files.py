"""Writes a cell's final model as the files that MLflow loads."""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import yaml
from torch import nn

from flray import plugins
from flray.cell import named_weights
from flray.cell.first_network import first_network
from flray.config.schema import Config
from flray.data.dataset import Dataset, as_tensor
from flray.data.targets import Units
from flray.models.network import CPU
from flray.models.scaling import Narrow, ToUnits
from flray.state.base import State
from flray.tracking import schema
from flray.tracking.model_template import ModelTemplate
from flray.tracking.personal_files import personal_files
from flray.tracking.store import quiet_mlflow

NOT_EXPORTED = "model/not_exported.txt"

_templates: dict[tuple[type, str, str], ModelTemplate | None] = {}
"""By model and data. A user's own module may differ from seed to seed, and so gets none."""


def export_all(config: Config, dataset: Dataset, state: State) -> dict[str, bytes]:
    """The files of the global model and of the personal ones."""
    files = export(config, dataset, state.model)
    if config.algorithm.is_personal:
        files |= personal_files(config, first_network(config, dataset), state)
    return files


def export(config: Config, dataset: Dataset, weights: np.ndarray) -> dict[str, bytes]:
    """The files by their paths. A model that torch cannot export is kept as its state dict."""
    network = first_network(config, dataset)
    network.load(as_tensor(weights))
    meaning = named_weights.meaning_of(config.model, dataset)
    files = {schema.WEIGHTS: named_weights.as_file(network, meaning)}
    if network.kept:  # with those layers untrained, it is no model to predict with
        return files | (_units_file(dataset.units) if dataset.units else {})
    if config.model.saves_own_files:
        files |= _folded(network.own, dataset.units) if dataset.units else {}
        saved = config.model.saved_files(network.own, dataset)
        return files | {f"model/{name}": content for name, content in saved.items()}
    module = config.model.for_export(network.module)
    module.eval()
    for tensor in (*module.parameters(), *module.buffers()):
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    example = torch.zeros_like(dataset.train(CPU).take(slice(2)).x).numpy()
    if dataset.shift:
        module, example = nn.Sequential(Narrow(dataset.shift), module), example.astype(np.float64)
    if dataset.units:
        module = nn.Sequential(module, ToUnits(dataset.units))
    key = type(config.model), repr(config.model), dataset.fingerprint
    if template := _templates.get(key):
        return files | template.filled(module.state_dict())
    with tempfile.TemporaryDirectory() as scratch, quiet_mlflow():
        import mlflow.pytorch

        folder = Path(scratch)
        requirements = [f"torch=={torch.__version__.partition('+')[0]}"]
        try:
            with warnings.catch_warnings(action="ignore"):
                mlflow.pytorch.save_model(
                    module, folder / "model", input_example=example, pip_requirements=requirements
                )
        except Exception as error:
            state = {name: tensor.clone() for name, tensor in network.own.state_dict().items()}
            files |= _units_file(dataset.units) if dataset.units else {}
            return files | {
                "model/state_dict.safetensors": safetensors.torch.save(state),
                NOT_EXPORTED: plugins.describe(error).encode(),
            }
        paths = (path for path in folder.rglob("*") if path.is_file())
        saved = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    if type(config.model).__module__.startswith("flray."):
        _templates[key] = ModelTemplate.of(saved, module.state_dict())
    return files | saved


def _folded(module: nn.Module, units: Units) -> dict[str, bytes]:
    """Scales the head to the targets' units, since another library's files take no new layer."""
    heads = [m for m in module.modules() if isinstance(m, nn.Linear) and m.weight.requires_grad]
    if not heads or heads[-1].bias is None or heads[-1].out_features != len(units.mean):
        return _units_file(units)
    mean, spread = torch.tensor(units)
    heads[-1].weight.data.mul_(spread[:, None])
    heads[-1].bias.data.mul_(spread).add_(mean)
    return {}


def _units_file(units: Units) -> dict[str, bytes]:
    """For weights that give standardised amounts: how to convert those."""
    told = {"multiply_by": units.spread, "then_add": units.mean}
    return {"model/units.json": json.dumps(told).encode()}


def history_of(run_id: str, ml_model: bytes) -> str:
    """The tag by which MLflow lists the model on its run's page."""
    told = yaml.safe_load(ml_model)
    entry = {"run_id": run_id, "artifact_path": "model"}
    return json.dumps([entry | {key: told[key] for key in ("utc_time_created", "flavors")}])
