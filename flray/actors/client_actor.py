"""The Ray actor that trains clients."""

import ctypes
import platform
from collections.abc import Sequence

import ray
import torch
from threadpoolctl import threadpool_limits

from flray import plugins
from flray.actors import machine
from flray.actors.startup import collect_garbage_rarely, restore_home
from flray.simulation.worker import ClientWorker

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def prepare_worker(sources: Sequence[plugins.Source]) -> None:
    """Sets up an actor's process. It gets one thread, so that every sum has a fixed order."""
    restore_home()
    collect_garbage_rarely()
    torch.set_num_threads(1)
    threadpool_limits(1)
    plugins.install(sources)


def keep_freed_memory() -> None:
    """Stops glibc from giving each step's activations back to the kernel, which is slow."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)


class ClientActor(ClientWorker):
    def __init__(self, sources: Sequence[plugins.Source]) -> None:
        prepare_worker(sources)
        keep_freed_memory()
        # An actor that asked for no GPU still sees them all; a cluster's may be only logical.
        on_gpu = ray.get_gpu_ids() and machine.gpus().usable
        super().__init__(torch.device("cuda" if on_gpu else "cpu"))
