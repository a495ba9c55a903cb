"""Every use of Ray's private code. Ray has no public way to do any of these.

pyproject.toml bounds Ray's version to what tests/actors/test_ray_internals.py has passed on.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml


def make_token_if_needed() -> None:
    """Does what `ray get-auth-token --generate` does, if this Ray uses tokens."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    ensure_token_if_auth_enabled(create_token_if_missing=True)


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keeps Ray on loopback even if it was imported before its variable for that was set."""
    from ray._private import ray_constants

    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def keeping_files_in(folder: Path) -> dict[str, Any]:
    """Options for `ray.init`. The public RAY_TMPDIR would reach the user's code too."""
    return {"_temp_dir": str(folder)}


def variables_of_job() -> dict[str, str]:
    """The variables that the Ray job which runs this process gives to its workers."""
    from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR

    job = json.loads(os.environ.get(RAY_JOB_CONFIG_JSON_ENV_VAR, "{}"))
    return (job.get("runtime_env") or {}).get("env_vars") or {}


def logs_folder() -> str:
    """The log folder of the node that this process has joined, which is unique to its cluster."""
    from ray._private.worker import global_worker

    return global_worker.node.get_logs_dir_path()


def autoscaler_config_in(file: Path) -> dict[str, Any]:
    """Reads a cluster file, with the defaults that the autoscaler fills in."""
    from ray.autoscaler._private.util import prepare_config

    return prepare_config(yaml.safe_load(file.read_text()))


def autoscaler_config_of_kuberay(name: str, namespace: str) -> dict[str, Any]:
    """Reads the config as KubeRay's autoscaler does, with the account of the head's pod."""
    from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

    cluster = node_provider.KubernetesHttpApiClient(namespace).get(f"rayclusters/{name}")
    if not cluster["spec"].get("enableInTreeAutoscaling"):
        return {}
    cluster["spec"].setdefault("workerGroupSpecs", [])
    return autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)


def cpus_of_container() -> float:
    """The machine's CPUs, or its control group's quota, as Ray counts them."""
    from ray._private.utils import get_num_cpus

    return get_num_cpus(override_docker_cpu_warning=True)
