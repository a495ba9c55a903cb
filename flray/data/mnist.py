"""MNIST and the data sets that share its file format."""

import gzip
import logging
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from flray.data.base import Arrays
from flray.data.dataset import Dataset
from flray.data.natural import clients_from_names
from flray.data.published import Published, md5_of
from flray.data.targets import LabelKind
from flray.errors import InputError
from flray.randomness import stream

log = logging.getLogger(__name__)

# The two sets' files have the same names. These are the MD5 sums of their images, packed as they
# are published and, for MNIST, unpacked.
IMAGE_SUMS = {
    "mnist": {
        *("f68b3c2dcbeaaa9fbdd348bbdeb94873", "9fb629c4189551a2d022fa330f9573f3"),
        *("6bbc9ace898e44ae57da46a324031adb", "2646ac647ad5339dbf082846283269ea"),
    },
    "fashion_mnist": {"8d4fb7e6c68d591d4c3dfef9ec88bf0d", "bef4ecab320f06d8554ea6380940ec79"},
}
FOLDERS = {"MNIST": "mnist", "FashionMNIST": "fashion_mnist"}
IDX_TYPES = {b"\0\0\x08": "u1", b"\0\0\x0c": ">i4"}
CLASS_COLUMN, WRITER_COLUMN, QMNIST_COLUMNS = 0, 2, 8


class Mnist(Published):
    """70,000 28x28 handwritten digits."""

    name = "mnist"
    source = "LeCun, Cortes and Burges"
    subfolder = "MNIST/raw"
    prefixes: ClassVar[tuple[str, str]] = ("train", "t10k")

    def file_names(self) -> list[str]:
        kinds = ("images-idx3", "labels-idx1")
        return [f"{prefix}-{kind}-ubyte.gz" for prefix in self.prefixes for kind in kinds]

    def downloads(self) -> tuple[str, dict[str, str]]:
        from torchvision import datasets

        publisher = getattr(datasets, Path(self.subfolder).parts[0])
        return publisher.mirrors[0], dict(publisher.resources)

    def needs_download(self) -> bool:
        return None in self._files()

    def load(self, rng: np.random.Generator) -> Arrays:
        if self.needs_download():
            self.download()
        paths = list(filter(None, self._files()))
        arrays = tuple(map(read_idx, paths))
        if self.name in IMAGE_SUMS:
            for path in paths[::2]:
                self._check_origin(path)
        return arrays

    def _check_origin(self, path: Path) -> None:
        found = md5_of(path)
        if path.suffix == ".gz" and not any(found in sums for sums in IMAGE_SUMS.values()):
            found = md5_of(path, gzip.open)
        by_sum = next((name for name, sums in IMAGE_SUMS.items() if found in sums), None)
        origin = by_sum or FOLDERS.get(path.parent.parent.name)
        if origin not in (None, self.name):
            raise InputError(
                f"{path} is {origin}'s file, not {self.name}'s. Put {self.name}'s files in "
                f"{self.folder}, or set data.root to an empty folder to download them.",
                "root",
            )
        if not origin:
            log.warning("%s is taken for %s, but its sum is not the publisher's.", path, self.name)

    def _files(self) -> list[Path | None]:
        folders = (self.folder, self.root or self.folder)
        return [
            next((path for path in places if path.is_file()), None)
            for packed in self.file_names()
            for places in [[f / name for f in folders for name in (packed[:-3], packed)]]
        ]


class FashionMnist(Mnist):
    """70,000 28x28 pictures of clothing, in ten classes."""

    name = "fashion_mnist"
    source = "Xiao, Rasul and Vollgraf 2017"
    subfolder = "FashionMNIST/raw"


class EmnistLetters(Mnist):
    """28x28 handwritten letters, upright, with labels 0 to 25."""

    name = "emnist_letters"
    source = "Cohen et al. 2017"
    subfolder = "EMNIST/raw"
    prefixes = ("emnist-letters-train", "emnist-letters-test")

    def downloads(self) -> tuple[str, dict[str, str]]:
        from torchvision.datasets import EMNIST

        address, _, name = EMNIST.url.rpartition("/")
        return address, {name: EMNIST.md5}

    def download(self) -> None:
        super().download()
        (name,) = self.downloads()[1]
        with zipfile.ZipFile(self.folder / name) as archive:
            for wanted in self.file_names():
                (self.folder / wanted).write_bytes(archive.read(f"gzip/{wanted}"))
        (self.folder / name).unlink()

    def load(self, rng: np.random.Generator) -> Arrays:
        # The publisher's images are transposed, and its labels count from 1.
        x_train, y_train, x_test, y_test = super().load(rng)
        return x_train.swapaxes(1, 2), y_train - 1, x_test.swapaxes(1, 2), y_test - 1


class Qmnist(Mnist):
    """MNIST's digits, rebuilt with their writers, who are the clients of `partition: natural`."""

    name = "qmnist"
    source = "Yadav and Bottou 2019"
    subfolder = "QMNIST/raw"
    prefixes = ("qmnist-train", "qmnist-test")

    test_images: Literal[10000, 60000] = 60000
    """The first 10,000 are those of MNIST's test set."""
    images: Literal["qmnist", "mnist"] = "qmnist"
    """`mnist` takes MNIST's own images and test set, and from QMNIST only who wrote them."""

    def file_names(self) -> list[str]:
        kinds = ("images-idx3-ubyte", "labels-idx2-int")
        names = [f"{prefix}-{kind}.gz" for prefix in self.prefixes for kind in kinds]
        return names if self.images == "qmnist" else names[1:2]

    def downloads(self) -> tuple[str, dict[str, str]]:
        from torchvision.datasets import QMNIST

        files = dict(QMNIST.resources["train"] + QMNIST.resources["test"])
        address = next(iter(files)).rpartition("/")[0]
        sums = {url.rpartition("/")[2]: md5 for url, md5 in files.items()}
        return address, {name: sums[name] for name in self.file_names()}

    def needs_download(self) -> bool:
        return super().needs_download() or (self.images == "mnist" and self._mnist.needs_download())

    def load(self, rng: np.random.Generator) -> Arrays:
        if self.images == "mnist":
            return self._with_mnists_images(rng)
        x_train, y_train, x_test, y_test = super().load(rng)
        y_train, y_test = (self._column(y, CLASS_COLUMN) for y in (y_train, y_test))
        return x_train, y_train, x_test[: self.test_images], y_test[: self.test_images]

    def dataset(self, labels: LabelKind | None = "classes") -> Dataset:
        data, is_kept = self._kept_apart(self._as_dataset(self.load(stream(0, "data")), labels))
        writers = self._of_training_images(WRITER_COLUMN)
        if len(writers) != len(is_kept):  # a subclass has loaded other rows
            return data
        # Other people wrote the test images, so those belong to no client.
        return replace(data, clients=clients_from_names(writers[is_kept].astype(str), None))

    @property
    def _mnist(self) -> Mnist:
        return Mnist(root=self.root, mirror=self.mirror)

    def _with_mnists_images(self, rng: np.random.Generator) -> Arrays:
        if super().needs_download():
            self.download()
        arrays = self._mnist.load(rng)
        if not np.array_equal(arrays[1], self._of_training_images(CLASS_COLUMN)):
            raise InputError(
                f"the labels in {self.folder} are not those of the MNIST in {self._mnist.folder}, "
                "so its writers are unknown. Replace the files with the publishers'."
            )
        return arrays

    def _of_training_images(self, column: int) -> np.ndarray:
        (path,) = (each for each in self._files() if each and "train-labels" in each.name)
        return self._column(read_idx(path), column)

    def _column(self, labels: np.ndarray, column: int) -> np.ndarray:
        if labels.shape[1:] != (QMNIST_COLUMNS,):
            raise InputError(
                f"a file of labels in {self.folder} is not QMNIST's, which has {QMNIST_COLUMNS} "
                "numbers for each image. Replace it."
            )
        return labels[:, column].astype(np.int64)


def read_idx(path: Path) -> np.ndarray:
    """An array of bytes or of 32-bit integers in the MNIST family's format."""
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        if content[:3] not in IDX_TYPES:
            raise ValueError("no idx header")
        shape = np.frombuffer(content, ">u4", content[3], offset=4)
        return np.frombuffer(content, IDX_TYPES[content[:3]], offset=4 + shape.nbytes).reshape(
            shape
        )
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Replace it.") from None
