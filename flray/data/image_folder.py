"""The user's own images, in a folder for each class."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import PositiveInt, field_validator

from flray.data.base import ArraysWithClients, Subset
from flray.data.names import split_of, split_within
from flray.data.pictures import Background, PictureReader, is_picture
from flray.errors import InputError

log = logging.getLogger(__name__)

LITTER = re.compile(
    r"\._.*|\.DS_Store|\.git.*|\.ipynb_checkpoints|__MACOSX|Thumbs\.db|desktop\.ini"
)
MOST_NAMED = 5

Labelled = list[tuple[Path, str]]


class ImageFolder(ArraysWithClients):
    """A folder of images for each class, directly in `path` or under `train`, `test` and `val`."""

    name = "image_folder"

    size: PositiveInt | None = None
    """Resize every image to this square. Without it all must have one size."""
    grayscale: bool = False
    client: Literal[1, 2] | None = None
    """The level of folders that names the clients, for `partition: natural`: 1 for
    `site/class`, 2 for `class/site`. Folders of splits do not count."""
    group: str | None = None
    """Which images belong together, such as one patient's, and stay on one side of every split:
    `folder` for those in folders of one name, or a regular expression that finds the group's name
    in an image's path, such as `patient\\d+`."""
    background: Background = "auto"
    """What transparent images are laid on. `auto` is white, or black for light drawings. `stored`
    ignores transparency, and shows the colours that the file keeps under it."""

    @field_validator("group")
    @classmethod
    def _a_pattern(cls, given: str | None) -> str | None:
        try:
            re.compile(given or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}.") from None
        return given

    def parts(self) -> list[Subset]:
        if not self.path.is_dir():
            raise InputError(f"there is no folder {self.path} on this machine.", "path")
        splits, clients = self._by_client() if self.client else (self._splits(), {})
        # With no test set, the validation set is that.
        names = [name for name in ("train", "test", "val") if name in splits]
        files = [file for name in names for file, _ in splits[name]]
        _report_left_out(self.path, set(files))
        groups = {name: self._groups(splits[name]) for name in names}
        reader = PictureReader(self.size, self.grayscale, self.background, self.scale is not None)
        ends = np.cumsum([len(splits[name]) for name in names])
        return [
            Subset(
                x,
                np.array([label for _, label in splits[name]]),
                np.array(clients[name]) if clients else None,
                groups[name],
            )
            for name, x in zip(names, np.split(reader.read(files), ends[:-1]), strict=True)
        ]

    def _groups(self, labelled: Labelled) -> np.ndarray | None:
        if self.group is None or self.group == "none":
            return None
        pattern = re.compile(r"([^/]+)/[^/]+$" if self.group == "folder" else self.group)
        names = []
        for file, _ in labelled:
            if not (found := pattern.search(path := file.relative_to(self.path).as_posix())):
                raise InputError(
                    f"finds no group in {path}. Give `folder`, or a regular expression that "
                    "matches a part of every image's path.",
                    "group",
                )
            names.append("/".join(found.groups("")) or found[0])
        return np.array(names)

    def _by_client(self) -> tuple[dict[str, Labelled], dict[str, list[str]]]:
        """Lists each split's images, and the client of each."""
        assert self.client
        splits: dict[str, Labelled] = defaultdict(list)
        clients: dict[str, list[str]] = defaultdict(list)
        unsplit = []
        top = self._top_folder()
        for file, _ in _images_in_subfolders(top):
            folders = file.relative_to(top).parts[:-1]
            split = next(filter(None, map(split_of, folders[:3])), None)
            names = [folder for folder in folders if not split_of(folder)]
            if len(names) < 2:
                order = " and then ".join(("a client", "a class")[:: 1 if self.client == 1 else -1])
                raise InputError(f"{file} must lie in the folders of {order}. Move it.", "client")
            unsplit += [] if split else [file]
            splits[split or "train"].append((file, names[2 - self.client]))
            clients[split or "train"].append(names[self.client - 1])
        if not splits:
            raise InputError(f"{self.path} has no class folders with images in them.", "path")
        if unsplit and len(splits) > 1:
            raise InputError(f"{unsplit[0]} lies in no split's folder, but others do.", "path")
        return self._with_training(dict(splits)), clients

    def _top_folder(self) -> Path:
        top_folder = self.path
        while (
            len(tops := _subfolders(top_folder)) == 1
            and not split_of(tops[0].name)
            and _subfolders(tops[0])
        ):
            top_folder = tops[0]  # as an archive unpacks
        return top_folder

    def _splits(self) -> dict[str, Labelled]:
        tops = _subfolders(top_folder := self._top_folder())
        # Among other words a split's name may be a class's, unless there are two such folders.
        name_of = (
            split_within if len({split_within(top.name) for top in tops} - {None}) > 1 else split_of
        )
        by_split = {
            top: found for top in tops if name_of(top.name) and (found := _images_in_split(top))
        }
        if by_split:
            return self._by_name(list(by_split.items()))
        labelled = _images_in_subfolders(top_folder)
        if not labelled:
            raise InputError(f"{self.path} has no class folders with images in them.", "path")
        named = {name_of(label) for _, label in labelled}
        if None not in named or {"train", "test"} <= named:
            raise InputError(
                f"the folders of {self.path} are named as splits, but hold no folder for each "
                "class. Sort their images into such folders.",
                "path",
            )
        inner = [split_of(file.relative_to(top_folder).parts[1]) for file, _ in labelled]
        if not all(inner):
            inside = {frozenset(each.name for each in _subfolders(top)) for top in tops}
            if len(inside) == 1 and len(min(inside)) > 1:
                log.warning(
                    "The classes are %s, though all hold the same folders. If they are splits, "
                    "name them `train` and `test`.",
                    ", ".join(top.name for top in tops[:5]),
                )
            return {"train": labelled}
        splits = defaultdict(list)  # as in cat/train and cat/test
        for split, item in zip(inner, labelled, strict=True):
            splits[str(split)].append(item)
        return self._with_training(dict(splits))

    def _by_name(self, folders: list[tuple[Path, Labelled]]) -> dict[str, Labelled]:
        splits: dict[str, Labelled] = {}
        for folder, labelled in folders:
            if splits.setdefault(split := str(split_within(folder.name)), labelled) is not labelled:
                twins = " and ".join(f.name for f, _ in folders if split_within(f.name) == split)
                raise InputError(f"{twins} could each be the {split} set. Rename one.", "path")
        return self._with_training(splits)

    def _with_training(self, splits: dict[str, Labelled]) -> dict[str, Labelled]:
        if "train" not in splits:
            raise InputError(
                f"{self.path} has a {' and a '.join(splits)} set, but no training set. Name its "
                "folder `train`.",
                "path",
            )
        return splits


def _subfolders(folder: Path) -> list[Path]:
    return sorted(
        p for p in folder.iterdir() if p.is_dir() and not p.name.startswith((".", "__MACOSX"))
    )


def _images_in_split(folder: Path) -> Labelled:
    is_doubled = _subfolders(folder) == [folder / folder.name]
    return _images_in_subfolders(folder / folder.name if is_doubled else folder)


def _images_in_subfolders(folder: Path) -> Labelled:
    """Lists the images, each with the name of its subfolder."""
    return [
        (file, top.name)
        for top in _subfolders(folder)
        for file in _contents(top)
        if not file.name.startswith(".") and not file.is_dir() and is_picture(file)
    ]


def _contents(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Lists all files in order, and any empty or hidden folder. It follows links."""
    if (real := folder.resolve()) in above:
        return
    if not (entries := sorted(p for p in folder.iterdir() if not LITTER.fullmatch(p.name))):
        yield folder
    for entry in entries:
        if entry.is_dir() and not entry.name.startswith("."):
            yield from _contents(entry, (*above, real))
        else:
            yield entry


def _report_left_out(top: Path, used: set[Path]) -> None:
    """Warns of what was not read. An unread folder is named whole: it may be a class."""
    in_use = {
        parent for folder in {file.parent for file in used} for parent in (folder / "_").parents
    }
    unused = dict.fromkeys(
        next(place for place in reversed((path, *path.parents)) if place not in in_use)
        for path in _contents(top)
        if path not in used
    )
    for kind, reason in (
        ("folder", "no class folders with images, in a split where there are splits"),
        ("file", "no images, hidden, or in no class's folder"),
    ):
        if names := [str(p.relative_to(top)) for p in unused if p.is_dir() == (kind == "folder")]:
            shown = ", ".join(names[:MOST_NAMED]) + ", ..." * (len(names) > MOST_NAMED)
            count = f"{len(names):,} {kind}{'s' * (len(names) > 1)}"
            log.warning("%s left out of %s (%s): %s.", count, top, reason, shown)
