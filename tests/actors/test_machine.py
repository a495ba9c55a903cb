"""What flray makes of a machine's limits and GPUs. No GPU is needed."""

import subprocess
import sys
import warnings
from math import inf

import pytest
import torch

import flray
from flray.actors import cluster, machine
from flray.actors.scaling import local_plan
from flray.clients.numerics import as_in_a_worker
from flray.config.job import load_job
from flray.config.schema import Resources
from flray.errors import CellError, DeviceFault
from flray.grid.cells import prepare
from flray.simulation.failures import blame
from tests.local import SMALL, simulate

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update."


@pytest.mark.parametrize(
    ("affinity", "quota", "environment", "cpus"),
    [
        (64, 64, {}, 64),
        (3, 64, {}, 3),
        (64, 2.5, {}, 2),
        (0, 8, {}, 8),
        (64, 64, {"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "16"}, 4),
        (64, 64, {"SLURM_CPUS_ON_NODE": "16"}, 16),
        (2, 64, {"SLURM_CPUS_PER_TASK": "4"}, 2),
    ],
)
def test_the_least_limit_on_cpus_counts(affinity, quota, environment, cpus):
    assert machine.allowed_cpus(affinity, quota, environment) == cpus


def test_slurms_memory_is_for_the_node_or_for_each_cpu():
    limits = [
        {"SLURM_MEM_PER_NODE": "2048"},
        {"SLURM_MEM_PER_CPU": "1024"},
        {"SLURM_MEM_PER_NODE": "0"},
    ]
    assert [machine.slurm_memory(4, each) for each in limits] == [2**31, 2**32, inf]


@pytest.mark.slow
def test_an_embedded_ray_keeps_to_taskset():
    program = "import ray; from flray.actors.startup import connect\n"
    program += "with connect(None): print(ray.cluster_resources()['CPU'])"
    found = subprocess.check_output(["taskset", "-c", "0", sys.executable, "-c", program])
    assert float(found) == 1


@pytest.mark.parametrize("raises", [False, True])
def test_a_driver_that_is_too_old_leaves_the_cpus_and_says_why(raises, monkeypatch):
    def is_available():
        warnings.warn(f"CUDA initialization: {OLD_DRIVER}", stacklevel=1)
        return raises

    def properties(card):
        raise RuntimeError(OLD_DRIVER)

    demand = prepare(load_job(SMALL)).demand
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    for gpus in (0, "auto"):
        assert "too old (found version 11040)" in local_plan(Resources(gpus_per_actor=gpus), demand)
    with pytest.raises(flray.InputError, match="too old .* update the driver"):
        local_plan(Resources(gpus_per_actor=0.5), demand)
    assert machine.ray_resources()["num_gpus"] == 0


@pytest.mark.parametrize(("kind", "gpus"), [("M1", 0), ("M4-Max", 0), ("T4", 1), ("M60", 1)])
def test_apple_silicon_is_no_gpu(kind, gpus):
    assert cluster.cuda_gpus({"GPU": 1, f"accelerator_type:{kind}": 1}) == gpus


def test_a_gpu_has_room_for_the_updates_that_attackers_read():
    def gpu_memory(attack):
        clients = {"count": 100, "attackers": 10}
        values = {"clients": clients, "attack": attack, "model": {"name": "mlp", "hidden": 1000}}
        return prepare(load_job(SMALL | values)).demand.gpu_memory

    update = 4 * (65 * 1000 + 1001 * 4)
    extra = [gpu_memory(attack) - gpu_memory("none") for attack in ("sign_flip", "alie")]
    assert extra == [30 * update, 130 * update]


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (RuntimeError("CUDA error: device-side assert triggered"), DeviceFault),
        (RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"), DeviceFault),
        (torch.OutOfMemoryError("CUDA out of memory"), CellError),
        (RuntimeError("shapes cannot be multiplied"), CellError),
    ],
)
def test_only_a_fault_of_cuda_costs_the_process(error, kind):
    with pytest.raises(CellError) as raised, blame("a client"):
        raise error
    assert raised.type is kind


def test_a_gpus_process_turns_off_what_would_change_its_bits():
    program = (
        "import torch; from flray.clients.numerics import make_gpu_repeatable as f; f();"
        "b = torch.backends; print(b.cudnn.allow_tf32, b.cuda.matmul.allow_tf32,"
        "b.cudnn.benchmark, torch.are_deterministic_algorithms_enabled())"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"False False False True\n"


def test_the_callers_settings_of_torch_change_no_result_and_come_back():
    values = {"model": "cnn", "rounds": 1, "training": {"steps": 1}, "clients": {"count": 2}}
    wanted = simulate(**values).sha
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.float64)
    torch.backends.mkldnn.enabled = False
    try:
        with as_in_a_worker():
            assert simulate(**values).sha == wanted
        assert torch.get_float32_matmul_precision() == "medium"
        assert (torch.get_default_dtype(), torch.backends.mkldnn.enabled) == (torch.float64, False)
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
        torch.backends.mkldnn.enabled = True
