import numpy as np
import pytest
from PIL import Image

from flray import registry
from flray.errors import InputError
from flray.models.network import CPU
from tests.local import setup_of

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(30, 3, 6, 5), dtype=np.uint8)
LABELS = np.arange(30) % 3


def load(folder, x=IMAGES, y=LABELS, parameters=(), **arrays):
    parts = {"x_train": x[:20], "y_train": y[:20], "x_test": x[20:], "y_test": y[20:]}
    np.savez(folder / "data.npz", **parts | arrays)
    return read(folder, **dict(parameters))


def read(folder, name="npz", path="data.npz", **parameters):
    return registry.build("data", {"name": name, "path": path, **parameters}, folder).dataset()


def seen_by_a_model(dataset):
    return dataset.train(CPU).take(slice(None))


@pytest.mark.parametrize(
    "images",
    [
        IMAGES,
        IMAGES.transpose(0, 2, 3, 1),
        IMAGES.astype(np.int64),
        IMAGES.astype(np.float32),
        IMAGES / 255,
        np.asfortranarray(IMAGES.transpose(0, 2, 3, 1) / 255).astype(">f4"),
    ],
)
def test_images_load_the_same_in_any_usual_form(tmp_path, images):
    x = seen_by_a_model(load(tmp_path, images)).x
    np.testing.assert_allclose(x, IMAGES[:20] / 255, atol=1e-7)


def test_images_need_no_channel_axis(tmp_path):
    assert load(tmp_path, IMAGES[:, 0]).shape.sample == (1, 6, 5)


def test_black_and_white_images_are_not_dimmed(tmp_path):
    assert seen_by_a_model(load(tmp_path, IMAGES % 2)).x.max() == 1


@pytest.mark.parametrize(
    "labels",
    [
        LABELS + 1,
        LABELS[:, None],
        LABELS.astype(float),
        np.eye(3)[LABELS],
        np.array(["ant", "bee", "cat"])[LABELS],
        np.array([b"ant", b"bee", b"cat"])[LABELS],
        np.array(["2", "10", "11"])[LABELS],
    ],
)
def test_labels_load_the_same_in_any_usual_form(tmp_path, labels):
    dataset = load(tmp_path, y=labels)
    assert [*dataset.y_train, *dataset.y_test] == LABELS.tolist()
    plain = load(tmp_path)
    assert np.array_equal(dataset.x_train, plain.x_train)
    assert (dataset.fingerprint == plain.fingerprint) == (dataset.class_names == ("0", "1", "2"))


def test_data_in_one_piece_gives_each_class_its_share_of_the_test_set(tmp_path):
    np.savez(tmp_path / "data.npz", X=np.arange(30.0), Y=LABELS)
    dataset = read(tmp_path)
    assert np.bincount(dataset.y_test).tolist() == [2, 2, 2]
    assert sorted([*dataset.x_train.flat, *dataset.x_test.flat]) == list(range(30))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.where(np.arange(30)[:, None] == 4, np.nan, 1.0)}, "x_train holds NaN .* row 4"),
        ({"y_test": LABELS[:9]}, "x_test has 10 samples but y_test has 9"),
        ({"y": LABELS.astype(object)}, "y_train in data.npz is an object array"),
        ({"y": LABELS / 2}, "y_train holds fractions"),
        ({"y_train": LABELS[:20] + 1}, r"y_test holds labels that y_train lacks: \[0\]"),
        ({"x": IMAGES[..., :3]}, "Set data.layout"),
        ({"x": IMAGES * 16.5}, "Set data.scale"),
        ({"x_test": IMAGES[20:, :1]}, "a sample has shape"),
        ({"y": LABELS * 0}, "1 classes"),
    ],
)
def test_what_would_be_a_guess_is_refused_by_name(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, **arrays)


def test_layout_and_scale_settle_it(tmp_path):
    images = IMAGES[..., :3] * 16.5
    dataset = load(tmp_path, images, parameters={"layout": "nchw", "scale": 16.5 * 255})
    np.testing.assert_allclose(dataset.x_train, IMAGES[:20, ..., :3] / 255, atol=1e-6)


def test_a_truncated_file_is_refused(tmp_path):
    load(tmp_path)
    path = tmp_path / "data.npz"
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="data.npz is truncated"):
        read(tmp_path)


def test_a_missing_array_is_named(tmp_path):
    np.savez(tmp_path / "data.npz", x_train=IMAGES, y_train=LABELS)
    with pytest.raises(InputError, match="lacks x_test, y_test"):
        read(tmp_path)


@pytest.mark.parametrize(
    "spell",
    [
        lambda role, split: f"{role.upper()}_{split}",
        lambda role, split: f"{split}_{'images' if role == 'x' else 'labels'}",
        lambda role, split: split.replace("val", "valid") + role.upper(),
        lambda role, split: (
            f"{split.replace('train', 'Training')}-{'data' if role == 'x' else 'targets'}"
        ),
    ],
)
def test_the_usual_names_load_and_a_validation_set_becomes_the_holdout(tmp_path, spell):
    parts = {"train": slice(18), "val": slice(18, 24), "test": slice(24, 30)}
    arrays = {"x": IMAGES, "y": LABELS}
    np.savez(
        tmp_path / "data.npz", **{spell(r, s): arrays[r][parts[s]] for r in arrays for s in parts}
    )
    for holdout, size in ((None, 6), (2, 2), (0, 0)):
        setup = setup_of(data={"name": "npz", "path": tmp_path / "data.npz", "holdout": holdout})
        x, shards = setup.dataset.x_train, setup.split
        np.testing.assert_array_equal(x[np.sort(shards.rows)], IMAGES[:18])
        np.testing.assert_array_equal(x[shards.holdout], IMAGES[shards.holdout])
        assert (len(shards.holdout), set(shards.holdout) <= {*range(18, 24)}) == (size, True)
    np.testing.assert_array_equal(setup.dataset.x_test, IMAGES[24:])


def test_arrays_that_are_not_used_are_named(tmp_path, caplog):
    np.savez(tmp_path / "data.npz", x=IMAGES, y=LABELS, x_test=IMAGES, test_idx=LABELS)
    assert len(read(tmp_path).y_test) == 6
    assert "x_test, test_idx are not used" in caplog.text


def test_values_that_float32_would_change_are_refused(tmp_path):
    with pytest.raises(InputError, match="column 0 holds whole numbers that float32 cannot hold"):
        load(tmp_path, np.c_[2e7 + np.arange(30), RNG.random(30)], parameters={"read_as": "values"})


def test_two_arrays_with_one_meaning_need_the_key_that_settles_it(tmp_path):
    np.savez(tmp_path / "data.npz", images=IMAGES, features=np.eye(30), labels=LABELS)
    with pytest.raises(InputError, match=r"images and features could each be x.* \{x: images\}"):
        read(tmp_path)
    assert read(tmp_path, arrays={"x": "features"}).shape.sample == (30,)


@pytest.mark.parametrize(
    "column",
    [
        1.7e12 + np.arange(30.0),
        17 * 10**11 + np.arange(30),
        1e60 * np.arange(30),
        1e-60 * np.arange(30),
    ],
)
def test_a_column_that_float32_cannot_hold_is_standardised_first(tmp_path, column):
    dataset = load(tmp_path, np.c_[column, np.arange(30) * 3])
    expected = (np.arange(30) - 9.5) / np.arange(20).std()
    np.testing.assert_allclose(np.r_[dataset.x_train, dataset.x_test][:, 0], expected, atol=1e-3)
    assert dataset.x_train[:, 1].tolist() == [*range(0, 60, 3)]


def test_a_table_that_float32_holds_is_left_alone(tmp_path):
    table = RNG.normal(100, 10, (30, 3))
    np.testing.assert_array_equal(load(tmp_path, table).x_train, table[:20].astype(np.float32))


def photos(top, *folders):
    """Each folder gets five pictures, of a shade that tells which folder it is."""
    for shade, folder in enumerate(folders):
        (top / folder).mkdir(parents=True)
        for number in range(5):
            Image.new("L", (5, 5), 10 + shade).save(top / folder / f"{number}.png")
    return read(top, "image_folder", ".", grayscale=True)


@pytest.mark.parametrize(
    "splits",
    [
        ("Training/{}", "Testing/{}", "Validation/{}"),
        ("seg_train/{}", "test_set/{}", "valid/{}"),
        ("zip/Final_Training/{}", "zip/asl_test/{}", "zip/val2017/{}"),
        ("train/train/{}", "test/test/{}", "val/val/{}"),
        ("{}/train", "{}/test", "{}/val"),
    ],
)
def test_folders_named_as_splits_are_never_classes(tmp_path, splits):
    dataset = photos(tmp_path, *(split.format(label) for split in splits for label in "ab"))
    assert (dataset.class_names, dataset.validation) == (("a", "b"), 10)
    assert dataset.x_train[:, 0, 0, 0].tolist() == np.repeat([10, 11, 14, 15], 5).tolist()
    assert set(dataset.x_test.flat) == {12, 13}


def test_a_class_may_be_called_train(tmp_path):
    assert photos(tmp_path, "bus", "train").class_names == ("bus", "train")


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["Training", "Testing"], "named as splits, but hold no folder for each class"),
        (["train/a", "training/a"], "train and training could each be the train set"),
        (["learn/a", "test/a"], "no training set"),
    ],
)
def test_splits_that_leave_a_doubt_are_refused(tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        photos(tmp_path, *folders)


@pytest.mark.parametrize(
    ("orientation", "stored"), [(3, lambda x: x[::-1, ::-1]), (6, np.rot90), (2, np.fliplr)]
)
def test_a_photo_is_turned_as_its_exif_says(tmp_path, orientation, stored):
    upright, exif = IMAGES[0, 0], Image.Exif()
    exif[0x0112] = orientation
    for name in (f"{split}/{label}" for split in ("train", "test") for label in "ab"):
        (tmp_path / name).mkdir(parents=True)
        Image.fromarray(stored(upright).copy()).save(tmp_path / name / "0.png", exif=exif)
    np.testing.assert_array_equal(
        read(tmp_path, "image_folder", ".", grayscale=True).x_test[0, 0], upright
    )


def test_an_image_folder_loads(tmp_path):
    for row, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        folder = tmp_path / ("train" if row < 20 else "Test") / ["ant", "bee", "cat"][label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{row:02}.PNG")
        (folder / "._junk.png").write_text("a Mac leaves these")
    dataset = read(tmp_path, "image_folder", ".")
    assert dataset.class_names == ("ant", "bee", "cat")
    np.testing.assert_array_equal(dataset.x_train[dataset.y_train == 1], IMAGES[1:20:3])
    Image.new("RGB", (9, 9)).save(tmp_path / "train/ant/large.png")
    with pytest.raises(InputError, match="Set data.size"):
        read(tmp_path, "image_folder", ".")
    assert read(tmp_path, "image_folder", ".", size=8, grayscale=True).shape.sample == (1, 8, 8)
