"""A client worker in a copy of this process. It starts at once, and a crash takes only the copy."""

import multiprocessing
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch
from ray import cloudpickle

from flray.actors.children import end_with_parent
from flray.actors.client_actor import keep_freed_memory
from flray.actors.pool import POLL_SECONDS
from flray.data.dataset import Dataset
from flray.errors import CellError, WorkerLost
from flray.models.network import CPU
from flray.simulation.worker import ClientWorker


def can_fork() -> bool:
    """A copy would find another thread's locks held for ever, and could not use CUDA."""
    is_alone = threading.active_count() == 1 and not multiprocessing.current_process().daemon
    return sys.platform == "linux" and is_alone and not torch.cuda.is_available()


class ForkedWorker:
    """It has the methods of a ClientWorker. The copy already holds these data sets."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self._pipe, far_end = multiprocessing.Pipe()
        held = {id(each): each for each in datasets}
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=_serve, args=(far_end, held))
        self._process.start()
        far_end.close()

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def load(self, config: Any, dataset: Dataset, split: Any) -> str:
        return self._call("load", config, id(dataset), split)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            self._pipe.send_bytes(cloudpickle.dumps((method, arguments)))
            while not self._pipe.poll(POLL_SECONDS):
                if not self.is_alive():  # a process that it started may hold the pipe open
                    raise EOFError
            reply = pickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError):
            self.close()
            code = self._process.exitcode
            raise WorkerLost(f"the clients' process ended with code {code}") from None
        if isinstance(reply, CellError):
            raise reply
        return reply


def _serve(pipe: Connection, datasets: dict[int, Dataset]) -> None:
    end_with_parent(signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle
    keep_freed_memory()
    worker = ClientWorker(CPU)
    while True:
        request = pipe.recv_bytes()
        try:
            method, arguments = pickle.loads(request)
            if method == "load":
                arguments = (arguments[0], datasets[arguments[1]], arguments[2])
            reply = cloudpickle.dumps(getattr(worker, method)(*arguments))
        except CellError as error:
            reply = pickle.dumps(error)
        except Exception as error:
            reply = pickle.dumps(CellError(f"a worker failed: {error!r}\n{traceback.format_exc()}"))
        sys.stdout.flush()  # it ends by a kill
        pipe.send_bytes(reply)
