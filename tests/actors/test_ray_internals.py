"""Ray's private code is used in one module, which these tests hold to the installed Ray.

test_autoscaler.py checks those that find the autoscaler's config, on a real cluster.
"""

import inspect
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import ray
from packaging.requirements import Requirement

import flray
from flray.actors import ray_internals

PRIVATE = re.compile(r"\bray\.(_|autoscaler\.(?!sdk)|core|experimental)|\b_temp_dir")


def test_no_other_module_uses_rays_private_code():
    files = Path(flray.__file__).parent.rglob("*.py")
    assert [path.name for path in files if PRIVATE.search(path.read_text())] == ["ray_internals.py"]


def test_only_the_tested_minor_version_is_allowed():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (wanted,) = (r for r in map(Requirement, project["dependencies"]) if r.name == "ray")
    major, minor = map(int, version("ray").split(".")[:2])
    allowed = [wanted.specifier.contains(f"{major}.{minor + step}") for step in (-1, 0, 1)]
    assert allowed == [False, True, False]


def test_the_switch_keeps_a_node_on_loopback():
    with ray_internals.loopback_only():
        assert ray.util.get_node_ip_address() == "127.0.0.1"


def test_a_token_is_made_where_rays_commands_look(tmp_path):
    script = "from flray.actors.ray_internals import *; make_token_if_needed()"
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
    env |= {"HOME": str(tmp_path), "RAY_AUTH_MODE": "token"}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert len((tmp_path / ".ray" / "auth_token").read_text().strip()) >= 32


def test_ray_still_takes_a_folder():
    (option,) = ray_internals.keeping_files_in(Path())
    assert f'"{option}"' in inspect.getsource(ray.init)
