"""A head and two workers that share a network and nothing else."""

import subprocess
import sys
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.slow
def test_a_job_on_three_hosts_of_which_one_joins_late_and_one_is_cut_off(tmp_path):
    trial = "ip link add br0 type bridge && ip link add v0 type veth peer name v1"
    allowed = subprocess.run([*ISOLATED, "sh", "-c", trial], capture_output=True, text=True)
    if allowed.returncode:
        pytest.skip(f"network namespaces are not allowed here: {allowed.stderr.strip()}")
    command = [*ISOLATED, sys.executable, "-m", "tests.actors.hosts", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    logs = "".join(f"\n== {p}\n{p.read_text()[-3000:]}" for p in sorted(tmp_path.glob("*.log")))
    assert done.stdout.endswith("all is well\n"), done.stderr[-3000:] + logs
