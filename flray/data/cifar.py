"""CIFAR-10 and CIFAR-100."""

import tarfile
import tempfile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from flray.data.base import Arrays
from flray.data.published import Published, check_md5
from flray.errors import InputError


class Cifar10(Published):
    """60,000 32x32 colour pictures, in ten classes."""

    name = "cifar10"
    source = "Krizhevsky 2009"
    packed: ClassVar[str] = "cifar-10-python.tar.gz"
    unpacked: ClassVar[str] = "cifar-10-batches-py"
    in_torchvision: ClassVar[str] = "CIFAR10"

    @property
    def _publisher(self) -> Any:
        from torchvision import datasets

        return getattr(datasets, self.in_torchvision)

    def file_names(self) -> list[str]:
        return [self.packed]

    def downloads(self) -> tuple[str, dict[str, str]]:
        return self._publisher.url.rpartition("/")[0], {self.packed: self._publisher.tgz_md5}

    def needs_download(self) -> bool:
        return not (self._unpacked or (self.folder / self.packed).is_file())

    @property
    def _unpacked(self) -> bool:
        return (self.folder / self.unpacked).is_dir()

    def load(self, rng: np.random.Generator) -> Arrays:
        if self.needs_download():
            self.download()
        if self._unpacked:
            return self._read(self.folder)
        ((name, md5),) = self.downloads()[1].items()
        check_md5(self.folder / name, md5)
        with tempfile.TemporaryDirectory() as scratch, tarfile.open(self.folder / name) as archive:
            # Python has filters only from 3.11.4. The sum above vouches for the archive.
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(scratch)
            return self._read(Path(scratch))

    def _read(self, folder: Path) -> Arrays:
        try:  # The batches are pickles; torchvision opens only those with the publisher's sums.
            train, test = self._publisher(folder, train=True), self._publisher(folder, train=False)
        except RuntimeError:
            raise InputError(
                f"the batches in {folder / self.unpacked} are damaged. Delete them."
            ) from None
        return train.data, train.targets, test.data, test.targets


class Cifar100(Cifar10):
    """60,000 32x32 colour pictures, in a hundred classes."""

    name = "cifar100"
    packed, unpacked = "cifar-100-python.tar.gz", "cifar-100-python"
    in_torchvision = "CIFAR100"
