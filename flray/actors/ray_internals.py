"""Every use of Ray's private code. Ray has no public way to do any of these.

pyproject.toml bounds Ray's version to what tests/actors/test_ray_internals.py has passed on.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def make_token_if_needed() -> None:
    """As `ray get-auth-token --generate`, if this Ray uses tokens, and held for this process."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    ensure_token_if_auth_enabled(create_token_if_missing=True)


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray reads the public switch when it is imported, which the caller may have done already."""
    from ray._private import ray_constants

    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def keeping_files_in(folder: Path) -> dict[str, Any]:
    """For `ray.init`. The public RAY_TMPDIR would also be inherited by the user's code."""
    return {"_temp_dir": str(folder)}


def autoscaler_node_types() -> list[tuple[Mapping[str, float], int]] | None:
    """Each type's resources and greatest count, if the autoscaler has reported its config."""
    from ray._private.state import state

    config = state.get_cluster_config()
    return [(g.resources, g.max_count) for g in config.node_group_configs] if config else None


def has_autoscaler() -> bool:
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    return is_autoscaler_v2(fetch_from_server=True)  # else Ray recalls an earlier cluster's


def cpus_of_container() -> float:
    """The machine's, or its cgroup's quota, as Ray counts them."""
    from ray._private.utils import get_num_cpus

    return get_num_cpus(override_docker_cpu_warning=True)
