"""Image files of every format, depth and transparency."""

import numpy as np
import pytest
from PIL import Image

from flray.errors import InputError
from tests.data.samples import loaded

RNG = np.random.default_rng(0)
INK = np.eye(8, dtype=np.uint8) * 255
GREY = RNG.integers(256, size=(8, 8), dtype=np.uint8)


def folder_of(top, *images, name="{}.png", **saving):
    """These images are the test set, in their order."""
    for label in "ab":
        (top / "train" / label).mkdir(parents=True, exist_ok=True)
        noise = RNG.integers(256, size=(8, 8), dtype=np.uint8)
        Image.fromarray(noise).save(top / "train" / label / "0.png")
    (top / "test/a").mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        image.save(top / "test/a" / name.format(number), **saving)
    return {"name": "image_folder", "path": top, "grayscale": True}


def drawing(tone, mode="RGBA"):
    """The strokes' colour lies under the transparent pixels too."""
    image = Image.merge("LA", [Image.new("L", (8, 8), tone), Image.fromarray(INK)])
    if mode != "P":
        return image.convert(mode)
    image = Image.frombytes("P", (8, 8), (INK // 255).tobytes())
    image.putpalette([tone] * 6)
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    ("tones", "grounds"),
    [([0, 120], [255, 255]), ([255, 150], [0, 0]), ([0, 0, 255], [255, 255, 0])],
)
def test_strokes_on_a_transparent_ground_stay_visible(tmp_path, mode, tones, grounds):
    spec = folder_of(tmp_path, *(drawing(tone, mode) for tone in tones))
    expected = [np.where(INK, tone, ground) for tone, ground in zip(tones, grounds, strict=True)]
    np.testing.assert_array_equal(loaded(spec).x_test[:, 0], expected)
    assert set(loaded(spec | {"background": "stored"}).x_test.flat) == set(tones)


@pytest.mark.parametrize(
    ("name", "kind", "mode"),
    [
        ("{}.jfif", "JPEG", "L"),
        ("{}.JPE", "JPEG", "CMYK"),
        ("{}", "PNG", "RGB"),
        ("{}.001", "BMP", "P"),
        ("{}.tga", "TGA", "RGBA"),
        ("{}.pcx", "PCX", "L"),
        ("{}.tif", "TIFF", "CMYK"),
    ],
)
def test_every_format_gives_the_same_pixels(tmp_path, name, kind, mode):
    image = Image.fromarray(GREY).convert(mode)
    spec = folder_of(
        tmp_path, image, name=name, format=kind, **{"quality": 100} if kind == "JPEG" else {}
    )
    np.testing.assert_allclose(loaded(spec).x_test[0, 0], GREY, atol=2)


@pytest.mark.parametrize(
    ("dtype", "full", "name"),
    [(np.uint16, 65535, "{}.png"), (np.uint16, 4095, "{}.png"), (np.float32, 1, "{}.tif")],
)
@pytest.mark.parametrize("keys", [{}, {"grayscale": False}])
def test_more_than_eight_bits_are_scaled_as_bytes_are(tmp_path, dtype, full, name, keys):
    image = Image.fromarray((GREY / 255 * full).astype(dtype))
    data = loaded(folder_of(tmp_path, image, name=name) | keys)
    np.testing.assert_allclose(data.x_test[0, -1], GREY / 255, atol=1e-3)
    assert 0.9 < data.x_train.max() <= 1


def test_pixels_of_an_unusual_range_need_their_scale(tmp_path):
    spec = folder_of(tmp_path, Image.fromarray(GREY - np.float32(1000)), name="{}.tif")
    with pytest.raises(InputError, match="scale: the pixels run from -"):
        loaded(spec)
    assert loaded(spec | {"scale": 1000}).x_test.min() == pytest.approx(GREY.min() / 1000 - 1)


def test_whatever_is_left_out_is_named(tmp_path, caplog):
    spec = folder_of(tmp_path, Image.fromarray(GREY))
    for name in ("train/a/Thumbs.db", "train/a/._0.png"):
        (tmp_path / name).write_text("litter")
    loaded(spec)
    assert not caplog.text
    for name in ("train/empty", "train/words"):
        (tmp_path / name).mkdir()
    for name in ("train/words/1.txt", "train/a/0.xml", "train/loose.png"):
        (tmp_path / name).write_text("P1 is no picture")
    assert loaded(spec).class_names == ("a", "b")
    assert "2 folders left out" in caplog.text and ": train/empty, train/words." in caplog.text
    assert "2 files left out" in caplog.text and ": train/a/0.xml, train/loose.png." in caplog.text


@pytest.mark.parametrize("name", ["1.jpg", "1.HEIC"])
def test_an_image_that_cannot_be_read_is_refused(tmp_path, name):
    spec = folder_of(tmp_path, Image.fromarray(GREY))
    (tmp_path / "train/b" / name).write_text("damaged")
    with pytest.raises(InputError, match=f"cannot read the image .*{name}"):
        loaded(spec)
