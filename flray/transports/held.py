"""Updates that stay in the workers' store, as rows of matrices, until somebody reads them."""

from typing import NamedTuple

from torch import Tensor

from flray.data.dataset import as_tensor
from flray.workers import Handle, Workers


class Place(NamedTuple):
    """Where an update lies among the matrices that come with a call."""

    matrix: int
    row: int


class HeldUpdates:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self.where: dict[int, tuple[Handle, int]] = {}
        """By client: the matrix, and the row in it."""

    def add(self, sender: int, update: Tensor) -> None:
        self.where[sender] = (self._workers.share(update[None].numpy()), 0)

    def places(self, clients: list[int]) -> tuple[list[Handle], dict[int, Place]]:
        """The matrices that hold these clients' updates, and where in them each one lies."""
        where = {client: self.where[client] for client in clients}
        matrices = {id(matrix): matrix for matrix, _ in where.values()}
        numbers = {key: number for number, key in enumerate(matrices)}
        places = {c: Place(numbers[id(matrix)], row) for c, (matrix, row) in where.items()}
        return list(matrices.values()), places

    def read(self, clients: list[int]) -> list[Tensor]:
        """Read-only views."""
        handles, places = self.places(clients)
        matrices = [as_tensor(self._workers.fetch(handle)) for handle in handles]
        return [matrices[place.matrix][place.row] for place in places.values()]
