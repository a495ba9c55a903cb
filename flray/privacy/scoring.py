"""Scores recovered images against the true ones, and against decoys that nobody trained on.

The best of many candidates resembles any image a little. Only what exceeds the decoys has leaked.
"""

import io
from typing import NamedTuple

import numpy as np

SSIM_WINDOW = 7
PICTURED, TILE, MARGIN, GAP = 10, 56, 64, 2


class Leak(NamedTuple):
    """How well the recovered images match the true ones and the decoys, by their mean SSIM."""

    ssim: float
    decoy_ssim: float
    examples: np.ndarray
    """The best matches: for each its true image, the recovered one and the nearest decoy."""


def score(recovered: np.ndarray, true: np.ndarray, decoys: np.ndarray) -> Leak:
    """Scores the recovered images. All three arrays are NCHW, with pixels from 0 to 1."""
    if not len(recovered):
        recovered = np.zeros_like(true[:1])
    chosen, matches, scores = _matched(recovered, true)
    best = np.argsort(-scores, kind="stable")[:PICTURED]
    shown = recovered[chosen[best]]
    nearest = decoys[_distances(shown, decoys).argmin(axis=1)]
    examples = np.stack([true[matches[best]], shown, nearest], axis=1)
    return Leak(float(scores.mean()), float(_matched(recovered, decoys)[2].mean()), examples)


def decoys_for(labels: np.ndarray, others: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The positions in `others` of as many decoys as there are `labels`.

    They have the same classes where possible, so that guessing a label does not count as a leak.
    """
    order = rng.permutation(len(others))
    wanted = zip(*np.unique(labels, return_counts=True), strict=True)
    alike = np.concatenate([order[others[order] == label][:count] for label, count in wanted])
    return np.concatenate([alike, order[~np.isin(order, alike)]])[: len(labels)]


def _matched(recovered: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, ...]:
    """Pairs the images one to one by distance. Returns both sides' indices and the SSIMs."""
    from scipy.optimize import linear_sum_assignment
    from skimage.metrics import structural_similarity

    chosen, matches = linear_sum_assignment(_distances(recovered, images))
    window = min(SSIM_WINDOW, *(side - 1 + side % 2 for side in images.shape[2:]))
    scores = [
        structural_similarity(one, other, win_size=window, data_range=1, channel_axis=0)
        for one, other in zip(recovered[chosen], images[matches], strict=True)
    ]
    return chosen, matches, np.array(scores, np.float64)


def _distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    a, b = (each.reshape(len(each), -1).astype(np.float64) for each in (some, others))
    return np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * a @ b.T


def picture(leaks: list[Leak]) -> bytes:
    """A PNG of the best matches, taken from each of the leaks in turn."""
    from PIL import Image, ImageDraw

    columns = [e for rank in range(PICTURED) for x in leaks for e in x.examples[rank : rank + 1]]
    columns, step = columns[:PICTURED], TILE + GAP
    page = Image.new("RGB", (MARGIN + len(columns) * step, 3 * step + GAP), "white")
    for row, title in enumerate(("true", "recovered", "decoy")):
        ImageDraw.Draw(page).text((4, row * step + TILE // 2 - 4), title, "black")
        for column, example in enumerate(columns):
            image = example[row]
            pixels = image.transpose(1, 2, 0) if len(image) == 3 else image.mean(axis=0)
            tile = Image.fromarray(np.rint(255 * pixels.clip(0, 1)).astype(np.uint8))
            tile = tile.resize((TILE, TILE), Image.Resampling.NEAREST)
            page.paste(tile, (MARGIN + column * step, GAP + row * step))
    page.save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()
