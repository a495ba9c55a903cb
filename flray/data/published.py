"""The base of public data sets: they lie in torchvision's layout, downloaded on first use."""

import hashlib
import logging
import tempfile
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from flray.data.base import DataSource
from flray.data.copies import EqualRows
from flray.errors import InputError
from flray.home import flray_home, make_private

log = logging.getLogger(__name__)


class Published(DataSource):
    has_class_labels = True

    equal_rows: EqualRows = "independent"
    """The published split is kept whole, unless this is `auto` or `together`."""
    root: Path | None = None
    """The folder that holds the files, or will. By default `data` under FLRAY_HOME."""
    mirror: str | None = None
    """An address to download from in place of the publisher's."""

    subfolder: ClassVar[str] = ""

    @property
    def folder(self) -> Path:
        return (self.root or flray_home() / "data") / self.subfolder

    @abstractmethod
    def file_names(self) -> list[str]:
        """The packed files that make up the data set."""

    @abstractmethod
    def downloads(self) -> tuple[str, dict[str, str]]:
        """The publisher's address, and the MD5 sum of each file to fetch from it."""

    def download(self) -> None:
        import requests

        address, files = self.downloads()
        address = (self.mirror or address).rstrip("/")
        log.info("Downloading %s to %s", self.name, self.folder)
        try:
            if not self.root:
                make_private(flray_home())
            self.folder.mkdir(parents=True, exist_ok=True)
            for name, md5 in files.items():
                with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                    partial = Path(scratch, name)
                    with requests.get(f"{address}/{name}", stream=True, timeout=20) as response:
                        response.raise_for_status()
                        with partial.open("wb") as file:
                            file.writelines(response.iter_content(1 << 20))
                    check_md5(partial, md5)
                    partial.replace(self.folder / name)
        except OSError as error:
            raise InputError(
                f"{self.name} is not in {self.folder}, and fetching it from {address} failed "
                f"({type(error).__name__}). Put {', '.join(self.file_names())} in that folder, "
                "packed or unpacked, or set data.root to where they are."
            ) from None


def md5_of(path: Path, opener: Callable[..., Any] = open) -> str:
    with opener(path, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def check_md5(path: Path, expected: str) -> None:
    if md5_of(path) != expected:
        raise InputError(f"{path.name} is not the publisher's file. Download it again.")
