"""The actors that encrypt or hold secret shares. They stand alone to avoid importing torch."""

import ray

from flray.crypto.share_server import ShareServer
from flray.crypto.worker import CryptoWorker


class CryptoActor(CryptoWorker):
    def load(self) -> str:
        return ray.get_runtime_context().get_node_id()


class ShareServerActor(ShareServer):
    def load(self) -> str:
        super().load()
        return ray.get_runtime_context().get_node_id()
