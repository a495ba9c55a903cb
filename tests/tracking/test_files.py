import io
from itertools import groupby
from unittest.mock import patch

import matplotlib
import numpy as np
import pandas
import pytest
import torch
import yaml
from PIL import Image

from flray import drawing
from flray.tasks import pictures as task_pictures
from flray.tasks.scores import CLASSIFICATION
from flray.tracking import model_files, pictures
from flray.tracking.store import quiet_mlflow
from tests.local import setup_of

ACCURACY = CLASSIFICATION.headline


def pixels_of(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def test_a_confusion_matrix_has_the_true_classes_as_rows():
    pixels = pixels_of(task_pictures.confusion(np.array([[0, 8], [0, 4]]), ["a", "ж"]))
    corners = [pixels[y, x] for y in (60, 300) for x in (100, 500)]
    middle = (drawing.PALEST + drawing.DARKEST) // 2
    assert corners == [drawing.PALEST, drawing.DARKEST, drawing.PALEST, middle]


@pytest.mark.parametrize("families", [["STIXGeneral"], ["DejaVu Sans", "STIXGeneral"]])
def test_a_name_that_the_usual_font_lacks_is_drawn_in_the_font_that_the_user_has_set(families):
    def picture(name, families):
        with matplotlib.rc_context({"font.family": families}):
            return task_pictures.confusion(np.eye(2, dtype=int), ["a", name])

    usual = ["DejaVu Sans"]
    assert picture("の", usual) == picture("は", usual) != picture("の", families)
    assert picture("ж", usual) == picture("ж", families)


@pytest.mark.parametrize("count", [2, 40, 5000])
def test_the_worst_served_client_is_drawn_at_the_top_left(count):
    accuracies = np.linspace(1, 0, count)
    pixels = pixels_of(task_pictures.by_client(ACCURACY, accuracies, accuracies > 0, (), False))
    top, left = np.argwhere(pixels == drawing.RED)[0]
    assert top <= np.argwhere(pixels == drawing.BLUE)[0, 0]
    assert left < 100 < drawing.WIDTH - 60 < np.argwhere(pixels == drawing.BLUE)[:, 1].max()


def test_the_selection_picture_has_the_attackers_on_top():
    table = pandas.DataFrame(
        [(n, c) for n in (1, 2) for c in (0, 4, 7)], columns=["round", "client"]
    )
    status = ["used", "used", "rejected", "rejected", "rejected", "dropped"]
    table = table.assign(status=status, malicious=table.client == 4, group=1)
    pixels = pixels_of(pictures.selection(table.assign(cosine=[0.5] * 5 + [None])))
    tiles = [[pixels[drawing.HEIGHT + y, x] for x in (150, 400)] for y in (100, 240, 380)]
    assert tiles == [[drawing.RED, drawing.SALMON], [drawing.BLUE, drawing.GREY], [drawing.GREY, 0]]


@pytest.mark.parametrize(
    ("count", "attackers"), [(25, 5), (26, 25), (60, 18), (3000, 100), (40, 0)]
)
def test_the_selection_picture_names_and_shows_every_attacker(count, attackers):
    table = pandas.DataFrame({"client": range(count), "round": 1, "cosine": 0.5, "group": 1})
    # The attackers are the last clients, and every other one was used.
    status = np.where(table.client % 2, "used", "rejected")
    table = table.assign(malicious=table.client >= count - attackers, status=status)
    with patch.object(pictures, "Plot", side_effect=drawing.Plot) as plot:
        pixels = pixels_of(pictures.selection(table))
    ticks, height = plot.call_args.args[2].ticks, len(pixels) // 2
    assert [int(name) for _, name in ticks[:attackers]] == list(range(count - attackers, count))
    assert count > 25 or len(ticks) == count
    colours = [colour for colour, _ in groupby(pixels[height:, 300])]
    shown = [colour for colour in colours if colour in (drawing.RED, drawing.SALMON)]
    assert shown == [
        drawing.RED if c % 2 else drawing.SALMON for c in range(count - attackers, count)
    ]


def test_clients_without_a_score_leave_the_picture_empty():
    png = task_pictures.by_client(ACCURACY, np.full(2, np.nan), np.ones(2, bool), ["a", "b"], True)
    assert drawing.BLUE not in pixels_of(png)


@pytest.mark.parametrize("model", ["mlp", pytest.param("resnet18", marks=pytest.mark.slow)])
def test_a_second_model_is_saved_without_tracing_and_has_its_own_weights(tmp_path, model):
    import mlflow.pytorch

    first, second = (setup_of(data="digits", model=model, seed=seed) for seed in (0, 1))
    before = model_files.export(first.config, first.dataset, first.network().vector.numpy())
    network = second.network()
    network.vector.mul_(1.1).add_(0.01)  # BatchNorm's buffers too
    with patch("mlflow.pytorch.save_model", side_effect=AssertionError):
        files = model_files.export(second.config, second.dataset, network.vector.numpy())
    assert files.keys() == before.keys()
    assert (
        len({yaml.safe_load(each["model/MLmodel"])["model_uuid"] for each in (before, files)}) == 2
    )
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    with quiet_mlflow():
        loaded = mlflow.pytorch.load_model(str(tmp_path / "model"))
    x = second.dataset.test(torch.device("cpu")).take(slice(5)).x
    torch.testing.assert_close(loaded(x), network.module.eval()(x), rtol=1e-3, atol=1e-4)
