"""A Ray head with its dashboard and Jobs API, on loopback and behind the user's token."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from flray.actors import machine
from flray.actors.startup import private_environment, users_token
from flray.service.jobs_api import ADDRESS_VARIABLES, JOB_ENVIRONMENT
from flray.service.processes import LOOPBACK, Daemon
from flray.tracking.login import ray_token


class Ports(NamedTuple):
    dashboard: int
    metrics: int
    client: int


def ensure_token() -> dict[str, str]:
    """Whatever the user's shell says: whoever reaches the Jobs API can run any command."""
    os.environ["RAY_AUTH_MODE"] = "token"  # Ray reads it when it is imported
    return users_token()


def ray_head(folder: Path, ports: Ports, settings: Mapping[str, str]) -> Daemon:
    """`folder` is a `private_folder`. Jobs and workers inherit `settings`."""
    python = _python_without_spaces(folder)
    command = [str(python), "-P", "-m", "ray.scripts.scripts", "start", "--head", "--block"]
    command += [f"--temp-dir={folder}", "--include-dashboard=true", "--disable-usage-stats"]
    command += [f"--dashboard-host={LOOPBACK}", f"--dashboard-port={ports.dashboard}"]
    command += [f"--metrics-export-port={ports.metrics}"]
    command += [f"--{key.replace('_', '-')}={n}" for key, n in machine.ray_resources().items()]
    # Fixed ports would collide with another Ray's. 0 takes a free one, except for Ray Client.
    others = ("", "dashboard-agent-listen-", "min-worker-", "max-worker-")
    command += [f"--{name}port=0" for name in others]
    command += [f"--ray-client-server-port={ports.client}"]
    env = {name: value for name, value in os.environ.items() if name not in ADDRESS_VARIABLES}
    # A job's `python` and `flray` must be these, whether or not their environment is activated.
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    env |= machine.only_usable_gpus()
    return Daemon(
        "Ray", command, env | private_environment(folder) | JOB_ENVIRONMENT | {**settings}
    )


def _python_without_spaces(folder: Path) -> Path:
    """This Python by way of a link, since Ray puts its path into shell commands unquoted."""
    python, link = Path(sys.executable), folder / "python"
    link.symlink_to(python.parents[1])
    return link / python.parent.name / python.name


def token_header() -> dict[str, str]:
    """After `ensure_token`."""
    return {"Authorization": f"Bearer {ray_token()}"}
