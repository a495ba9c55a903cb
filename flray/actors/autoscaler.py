"""Finds the config that a cluster's autoscaler works from.

Ray tells no driver which nodes it could start, so flray reads what the autoscaler reads.
"""

import logging
import os
from pathlib import Path
from typing import Any

import psutil

from flray.actors import ray_internals

log = logging.getLogger(__name__)

KUBERAY_CLUSTER = "RAY_CLUSTER_NAME"
PODS_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def config() -> dict[str, Any]:
    """The config in the form of a cluster file, or {} if this node runs no autoscaler."""
    try:
        if (options := _monitors_options()) is not None:
            file = options.get("--autoscaling-config")  # without one, it only watches
            return ray_internals.autoscaler_config_in(Path(file).expanduser()) if file else {}
        # KubeRay turns the monitor off, and runs the autoscaler in another container.
        if name := os.environ.get(KUBERAY_CLUSTER):
            namespace = PODS_NAMESPACE.read_text().strip()
            return ray_internals.autoscaler_config_of_kuberay(name, namespace)
    except (OSError, ValueError) as error:
        log.warning(
            "Cannot read which nodes the autoscaler may start (%s), so only those that are up "
            "count. Run the job on the head, with the right to read that.",
            error,
        )
    return {}


def _monitors_options() -> dict[str, str] | None:
    """The options of the process in which `ray start --head` runs this cluster's autoscaler."""
    logs = ray_internals.logs_folder()
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or ()
        if f"--logs-dir={logs}" in words and any(word.endswith("/monitor.py") for word in words):
            return dict(word.split("=", 1) for word in words if "=" in word)
    return None
