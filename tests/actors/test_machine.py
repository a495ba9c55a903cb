"""What flray makes of a machine's limits and GPUs. No GPU is needed."""

import subprocess
import sys
import warnings
from math import inf
from types import SimpleNamespace

import psutil
import pytest
import torch

import flray
from flray.actors import cluster, machine
from flray.actors.scaling import local_plan
from flray.cell.failures import blame
from flray.clients.numerics import as_in_a_worker
from flray.config.job import load_job
from flray.config.sections import Resources
from flray.errors import CellError, DeviceFault
from flray.grid.cells import prepare
from flray.memory import memory_limit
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


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": 2**28}, 2**28),
        ("0::/", {"memory.max": "max"}, inf),
        ("0::/user/job", {"user/memory.max": 2**27, "user/job/memory.max": "max"}, 2**27),
        ("0::/user/job", {"user/job/memory.max": 2**28, "other/memory.max": 2**20}, 2**28),
        ("5:cpu:/\n4:memory:/docker/1f", {"memory/memory.limit_in_bytes": 2**28}, 2**28),
        ("4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": 2**28}, 2**28),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, inf),
        (None, {}, inf),
    ],
)
def test_the_least_limit_of_a_control_group_counts(groups, files, limit, tmp_path):
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert memory_limit(tmp_path) == min(limit, psutil.virtual_memory().total)


def test_the_plan_and_rays_store_keep_to_a_container(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=500e9))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=2**26))  # Docker's
    monkeypatch.setattr(machine, "memory_limit", lambda: 10e9)
    assert cluster.this_machine().memory == pytest.approx(7e9)
    assert machine.ray_resources()["object_store_memory"] == 3e9
    monkeypatch.setattr(machine, "memory_limit", lambda: 100e9)
    assert machine.ray_resources()["object_store_memory"] == 10e9


@pytest.mark.slow
def test_an_embedded_ray_keeps_to_taskset_and_to_the_callers_priority():
    program = "import os, ray; from flray.actors.startup import connect\n"
    program += "with connect(None): niceness = ray.get(ray.remote(lambda: os.nice(0)).remote()); "
    program += "print(ray.cluster_resources()['CPU'], niceness - os.nice(0))"
    command = ["nice", "-n", "2", "taskset", "-c", "0", sys.executable, "-c", program]
    assert subprocess.check_output(command).split() == [b"1.0", b"0"]


@pytest.mark.parametrize(
    ("built_for", "runs", "fails"),
    [
        ("sm_75 sm_80 sm_90 sm_120", [75, 86, 89, 90, 121], [61, 70, 100, 130]),
        ("sm_86 compute_86", [86, 90, 120], [75, 80]),
        ("sm_90a compute_90a sm_100f compute_100f", [90, 100, 103], [91, 120]),
    ],
)
def test_kernels_run_on_later_cards_as_cuda_promises(built_for, runs, fails):
    found = [cc for cc in runs + fails if machine.has_kernels(built_for.split(), *divmod(cc, 10))]
    assert found == runs


def test_cards_that_torch_has_no_kernels_for_are_left_out(monkeypatch):
    old = SimpleNamespace(name="Tesla V100", major=7, minor=0, total_memory=16e9)
    new = SimpleNamespace(name="A100", major=8, minor=0, total_memory=40e9)
    cards, demand = [old, old], prepare(load_job(SMALL)).demand
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80"])
    plan = local_plan(Resources(), demand)
    assert "0 GPUs" in plan and "machine's Tesla V100 (sm_70), only for sm_75, sm_80" in plan
    with pytest.raises(flray.InputError, match="no kernels .* install a torch"):
        local_plan(Resources(gpus_per_actor=0.5), demand)
    assert machine.ray_resources()["num_gpus"] == 0

    cards[1] = new
    assert (cluster.this_machine().gpus, cluster.this_machine().gpu_memory) == (1, 40e9)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert machine.only_usable_gpus() == {"CUDA_VISIBLE_DEVICES": "1"}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert machine.only_usable_gpus() == {"CUDA_VISIBLE_DEVICES": "3"}
    cards[0] = new
    assert (machine.only_usable_gpus(), machine.gpus().problem) == ({}, "")


@pytest.mark.parametrize(
    ("card", "built_for", "gpus"), [("V100", "sm_75", 0), ("V100", "sm_70", 4), ("T4", "sm_75", 4)]
)
def test_another_nodes_card_is_left_out_by_its_name(card, built_for, gpus, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: [built_for])
    worker = {"resources": {"CPU": 8, "GPU": 4, f"accelerator_type:{card}": 1}, "max_workers": 1}
    types = {"head": {"max_workers": 0}, "worker": worker}
    _, node = cluster.launchable_nodes({"available_node_types": types, "head_node_type": "head"})
    assert (node.gpus, "no kernels for the cluster's V100" in node.gpu_problem) == (gpus, not gpus)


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
    assert extra == [30 * update, 330 * update]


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
        with torch.autocast("cpu"), torch.inference_mode():
            with as_in_a_worker():
                assert simulate(**values).sha == wanted
            assert (torch.is_autocast_enabled("cpu"), torch.is_grad_enabled()) == (True, False)
        assert torch.get_float32_matmul_precision() == "medium"
        assert (torch.get_default_dtype(), torch.backends.mkldnn.enabled) == (torch.float64, False)
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
        torch.backends.mkldnn.enabled = True
