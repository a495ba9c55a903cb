"""Names what decides the last bits of a computation on this machine's CPU."""

import hashlib
import os
import platform
from functools import cache

import llvmlite.binding as llvm
import torch

# These make a numerical library use other instructions than it would choose.
CHOOSING = ("MKL_", "ONEDNN_", "DNNL_", "NPY_", "OPENBLAS_CORETYPE", "GLIBC_TUNABLES")


@cache
def processor() -> str:
    """Two machines with the same text and the same libraries give a cell the same bits."""
    chosen = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith(CHOOSING) and not name.endswith("THREADS")
    )
    details = [llvm.get_host_cpu_features().flatten(), platform.libc_ver(), chosen]
    digest = hashlib.sha256(repr(details).encode()).hexdigest()[:8]
    return f"{llvm.get_host_cpu_name()} {torch.backends.cpu.get_cpu_capability()} {digest}"
