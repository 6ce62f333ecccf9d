"""Each detector's own post-processing, from its raw outputs for one image to the boxes that score at least `least`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from real_inputs import Array

STRIDES = (8, 16, 32)
MOST_CANDIDATES = 1000


@dataclass
class Boxes:
    corners: Array
    scores: Array
    classes: Array
    rows: Array
    """Which of the model's candidates each box is."""


def overlaps(first: Array, second: Array) -> Array:
    """The intersection over union of every pair."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(0).prod(axis=-1)
    areas = [(corners[:, 2:] - corners[:, :2]).prod(axis=-1) for corners in (first, second)]
    return np.asarray(shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-12))


def suppress(corners: Array, scores: Array, least: float, overlap: float, classes: Array | None = None) -> Boxes:
    """Greedy non-maximum suppression within each class."""
    classes = np.zeros(len(scores), int) if classes is None else classes
    rows = np.flatnonzero(scores >= least)
    rows = rows[np.argsort(-scores[rows], kind="stable")][:MOST_CANDIDATES]
    rivals = (overlaps(corners[rows], corners[rows]) > overlap) & (classes[rows, None] == classes[rows])
    stays = np.ones(len(rows), bool)
    for index in range(len(rows)):
        if stays[index]:
            stays[index + 1 :] &= ~rivals[index, index + 1 :]
    rows = rows[stays]
    return Boxes(corners[rows], scores[rows], classes[rows], rows)


def around(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def cells(side: int) -> Array:
    """The x and y of a square grid's cells, row by row."""
    return np.indices((side, side))[::-1].reshape(2, -1).T


def pyramid(count: int) -> tuple[Array, Array]:
    """The cells of a square image at all STRIDES, which are `count` in all, and the stride of each."""
    side = round((count / sum(stride**-2 for stride in STRIDES)) ** 0.5)
    grids = [cells(side // stride) for stride in STRIDES]
    return np.concatenate(grids), np.repeat(STRIDES, [len(grid) for grid in grids])[:, None]


def from_pyramid(offsets: Array) -> Array:
    grid, strides = pyramid(len(offsets))
    return around((offsets[:, :2] + grid) * strides, np.exp(offsets[:, 2:4]) * strides)


def yolox(outputs: Sequence[Array], least: float) -> Boxes:
    rows = outputs[0][0]
    return suppress(from_pyramid(rows), rows[:, 4] * rows[:, 5:].max(axis=1), least, 0.45, rows[:, 5:].argmax(axis=1))


def fastestdet(outputs: Sequence[Array], least: float) -> Boxes:
    _, channels, side, _ = outputs[0].shape
    rows = outputs[0].reshape(channels, -1).T
    corners = around((np.tanh(rows[:, 1:3]) + cells(side)) / side, 1 / (1 + np.exp(-rows[:, 3:5])))
    scores = rows[:, 0].clip(0) ** 0.6 * rows[:, 5:].max(axis=1) ** 0.4
    return suppress(corners, scores, least, 0.45, rows[:, 5:].argmax(axis=1))


def ultraface(outputs: Sequence[Array], least: float) -> Boxes:
    return suppress(outputs[1][0], outputs[0][0, :, 1], least, 0.3)


def yunet_heads(outputs: Sequence[Array]) -> list[Array]:
    """Class scores, object scores, boxes and landmarks, each over all strides."""
    return [np.concatenate(outputs[first : first + 3], axis=1)[0] for first in range(0, 12, 3)]


def yunet(outputs: Sequence[Array], least: float) -> Boxes:
    faces, objects, offsets, _ = yunet_heads(outputs)
    return suppress(from_pyramid(offsets), np.sqrt((faces * objects).clip(0, 1))[:, 0], least, 0.3)


def yunet_landmarks(outputs: Sequence[Array]) -> Array:
    """The eyes, nose and corners of the mouth of every candidate."""
    offsets = yunet_heads(outputs)[3]
    grid, strides = pyramid(len(offsets))
    return np.asarray((offsets.reshape(-1, 5, 2) + grid[:, None]) * strides[:, None])


def retinaface(outputs: Sequence[Array], least: float) -> Boxes:
    corners, scores = [], []
    for level, (stride, anchors) in enumerate(((32, (512, 256)), (16, (128, 64)), (8, (32, 16)))):
        probabilities, deltas = outputs[3 * level][0], outputs[3 * level + 1][0]
        centres = cells(deltas.shape[-1]) * stride + 7.5
        for index, size in enumerate(anchors):
            offsets = deltas[4 * index : 4 * index + 4].reshape(4, -1).T
            corners.append(around(centres + offsets[:, :2] * size, np.exp(offsets[:, 2:]) * size))
            scores.append(probabilities[len(anchors) + index].ravel())
    return suppress(np.concatenate(corners), np.concatenate(scores), least, 0.4)
