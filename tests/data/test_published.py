import gzip
import hashlib
import pickle
import shutil
import struct
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torchvision

from flray import registry
from flray.data.mnist import IMAGE_SUMS
from flray.errors import InputError

IMAGES = np.random.default_rng(0).integers(256, size=(26, 28, 28), dtype=np.uint8)
LABELS = np.arange(26, dtype=np.uint8)


def source(name, root, **parameters):
    return registry.build("data", {"name": name, "root": str(root), **parameters}, root)


def write_idx_files(folder, names, labels=LABELS, packed=True):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        array = IMAGES if "images" in name else labels
        content = (
            struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
        )
        if packed:
            (folder / name).write_bytes(gzip.compress(content))
        else:
            (folder / name.removesuffix(".gz")).write_bytes(content)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.fixture
def mirror(tmp_path):
    (folder := tmp_path / "mirror").mkdir()
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_packed_or_unpacked_files_load_and_the_folder_is_left_alone(tmp_path, name, packed):
    data = source(name, tmp_path)
    write_idx_files(data.folder, data.file_names(), packed=packed)
    before = sorted(tmp_path.rglob("*"))
    np.testing.assert_array_equal(data.dataset().x_train[:, 0], IMAGES)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("packed", [True, False])
def test_one_sets_files_never_pass_for_the_others(tmp_path, packed, monkeypatch):
    fashion, raw = source("fashion_mnist", tmp_path), tmp_path / "MNIST" / "raw"
    write_idx_files(raw, fashion.file_names(), packed=False)
    with pytest.raises(InputError, match="is mnist's file, not fashion_mnist's"):
        source("fashion_mnist", raw).dataset()
    monkeypatch.setitem(IMAGE_SUMS, "mnist", {md5(raw / "train-images-idx3-ubyte")})
    write_idx_files(fashion.folder, fashion.file_names(), packed=packed)
    with pytest.raises(InputError, match="is mnist's file, not fashion_mnist's"):
        fashion.dataset()


def test_the_sums_of_the_packed_images_are_torchvisions():
    for name in IMAGE_SUMS:
        sums = source(name, Path()).downloads()[1]
        assert {md5 for file, md5 in sums.items() if "images" in file} <= IMAGE_SUMS[name]


def test_a_truncated_file_is_named(tmp_path):
    data = source("mnist", tmp_path)
    write_idx_files(data.folder, data.file_names())
    path = data.folder / data.file_names()[0]
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="train-images-idx3-ubyte.gz is truncated"):
        data.dataset()


def test_a_failed_download_names_the_files_and_the_folder(tmp_path, mirror):
    data = source("mnist", tmp_path, mirror=mirror[1])
    with pytest.raises(InputError) as refusal:
        data.dataset()
    assert all(word in str(refusal.value) for word in [str(data.folder), *data.file_names()])


def test_the_first_use_downloads_and_checks_the_files(tmp_path, mirror, monkeypatch):
    data = source("mnist", tmp_path, mirror=mirror[1])
    write_idx_files(mirror[0], data.file_names())
    with pytest.raises(InputError, match="not the publisher's file"):
        data.dataset()
    sums = [(name, md5(mirror[0] / name)) for name in data.file_names()]
    monkeypatch.setattr("torchvision.datasets.MNIST.resources", sums)
    assert data.dataset().y_test.tolist() == LABELS.tolist()
    assert not data.needs_download()


def test_letters_come_upright_with_labels_from_zero(tmp_path, mirror, monkeypatch):
    data = source("emnist_letters", tmp_path, mirror=mirror[1])
    write_idx_files(tmp_path / "gzip", data.file_names(), LABELS + 1)
    with zipfile.ZipFile(mirror[0] / "gzip.zip", "w") as archive:
        for name in data.file_names():
            archive.write(tmp_path / "gzip" / name, f"gzip/{name}")
    monkeypatch.setattr("torchvision.datasets.EMNIST.md5", md5(mirror[0] / "gzip.zip"))
    dataset = data.dataset()
    np.testing.assert_array_equal(dataset.x_train[3, 0], IMAGES[3].T)
    assert dataset.class_names == tuple(map(str, range(26)))


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_loads_packed_or_unpacked_and_only_the_publishers_pickles(
    classes, tmp_path, monkeypatch
):
    publisher = getattr(torchvision.datasets, f"CIFAR{classes}")
    pixels = np.random.default_rng(0).integers(256, size=(10, 3072), dtype=np.uint8)
    (folder := tmp_path / publisher.base_folder).mkdir()
    batch = folder / "batch"
    key = "labels" if classes == 10 else "fine_labels"
    batch.write_bytes(pickle.dumps({"data": pixels, key: [*range(10)], "names": []}))
    with tarfile.open(packed := tmp_path / publisher.filename, "w:gz") as archive:
        archive.add(folder, folder.name)
    data = source(f"cifar{classes}", tmp_path)
    with pytest.raises(InputError, match="damaged"):
        data.dataset()
    listed, meta = [["batch", md5(batch)]], {"filename": "batch", "key": "names", "md5": md5(batch)}
    known = {"train_list": listed, "test_list": listed, "meta": meta, "tgz_md5": md5(packed)}
    for name, value in known.items():
        monkeypatch.setattr(publisher, name, value)
    unpacked = data.dataset()
    np.testing.assert_array_equal(unpacked.x_train, pixels.reshape(10, 3, 32, 32))
    shutil.rmtree(folder)
    assert data.dataset().fingerprint == unpacked.fingerprint
    # As Python before 3.11.4 has it.
    extract = tarfile.TarFile.extractall
    monkeypatch.delattr(tarfile, "data_filter")
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda self, to: extract(self, to))
    assert data.dataset().fingerprint == unpacked.fingerprint


def write_qmnist(folder, writers):
    """Eight big-endian integers for each image, of which the third is the writer."""
    names = source("qmnist", folder).file_names()
    write_idx_files(folder, names[::2])
    labels = np.full((26, 8), 70_000, ">i4")
    labels[:, 0], labels[:, 2] = LABELS % 10, writers
    for name in names[1::2]:
        header = struct.pack(">3I", 0xC02, 26, 8)
        (folder / name).write_bytes(gzip.compress(header + labels.tobytes()))
    return names


def test_qmnist_is_read_as_torchvision_reads_it_and_names_its_writers(tmp_path):
    from torchvision.datasets import QMNIST

    data = source("qmnist", tmp_path)
    for name in write_qmnist(data.folder, np.resize([2100, 326, 1000], 26)):
        (data.folder / name[:-3]).write_bytes(gzip.decompress((data.folder / name).read_bytes()))
    ours, theirs = data.dataset(), QMNIST(tmp_path, compat=False)
    assert np.array_equal(ours.x_train[:, 0], theirs.data)
    assert np.array_equal(ours.y_train, theirs.targets[:, 0])
    assert ours.clients.names == ("326", "1000", "2100")
    assert [int(ours.clients.names[c]) for c in ours.clients.train] == theirs.targets[:, 2].tolist()


def test_mnists_own_images_take_qmnists_writers_if_the_labels_agree(tmp_path):
    data, mnist = source("qmnist", tmp_path, images="mnist"), source("mnist", tmp_path)
    write_qmnist(tmp_path / "all", np.resize([5, 9], 26))
    data.folder.mkdir(parents=True)
    shutil.copy(tmp_path / "all" / data.file_names()[0], data.folder)
    assert data.needs_download()
    write_idx_files(mnist.folder, mnist.file_names(), LABELS % 10)
    found = data.dataset()
    assert np.array_equal(found.x_train[:, 0], IMAGES) and found.clients.names == ("5", "9")
    assert found.clients.train.tolist() == [0, 1] * 13
    write_idx_files(mnist.folder, mnist.file_names(), LABELS[::-1] % 10)
    with pytest.raises(InputError, match="its writers are unknown"):
        data.dataset()


def test_a_download_of_qmnist_is_checked_by_its_sums(tmp_path, mirror, monkeypatch):
    names, data = write_qmnist(mirror[0], 7), source("qmnist", tmp_path, mirror=mirror[1])
    with pytest.raises(InputError, match="not the publisher's file"):
        data.dataset()
    files = [(f"{mirror[1]}/{name}", md5(mirror[0] / name)) for name in names]
    resources = {"train": files[:2], "test": files[2:]}
    monkeypatch.setattr("torchvision.datasets.QMNIST.resources", resources)
    assert data.dataset().clients.names == ("7",)


def test_mnists_labels_are_refused_as_qmnists(tmp_path):
    data = source("qmnist", tmp_path)
    write_idx_files(data.folder, data.file_names())
    with pytest.raises(InputError, match="is not QMNIST's"):
        data.dataset()
