"""The Ray actor that holds some columns of a round's updates."""

import ray

from flray.actors.client_actor import prepare_worker
from flray.transports.shard_worker import ShardWorker


class ShardActor(ShardWorker):
    def __init__(self) -> None:
        prepare_worker(())
        super().__init__()

    def load(self) -> str:
        super().load()
        return ray.get_runtime_context().get_node_id()
