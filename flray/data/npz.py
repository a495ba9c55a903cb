"""The user's own arrays, in a NumPy file."""

import logging
import zipfile
import zlib
from pathlib import Path
from typing import Literal

import numpy as np

from flray.data.arrays import NAMES, VALIDATION, check_fits_in_memory
from flray.data.base import Arrays, UserFiles, split_off_test
from flray.data.names import array_of
from flray.errors import InputError, suggestion

log = logging.getLogger(__name__)

Array = Literal["x", "y", "x_train", "y_train", "x_test", "y_test", "x_val", "y_val"]


class Npz(UserFiles):
    """A NumPy file with x_train, y_train, x_test, y_test and perhaps x_val, y_val; or just x and y.

    Other usual names, such as train_images and val_labels, are understood.
    """

    name = "npz"

    arrays: dict[Array, str] = {}
    """The name in the file of each array whose name is unusual, as in {x_train: signals}."""

    def load(self, rng: np.random.Generator) -> Arrays:
        if not self.path.is_file():
            raise InputError(f"there is no file {self.path} on this machine.", "path")
        try:
            with zipfile.ZipFile(self.path) as archive:
                members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
                wanted = [members[name] for name in self._wanted(list(members))]
                check_fits_in_memory(sum(member.file_size for member in wanted), self.path.name)
                arrays = [self._read(archive, member) for member in wanted]
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise InputError(
                f"{self.path} is truncated or no npz file ({error}). Save it again with "
                "numpy.savez.",
                "path",
            ) from None
        if len(arrays) == 2:
            return split_off_test(arrays[0], arrays[1], self.test_fraction, rng)
        return tuple(arrays)

    def _wanted(self, stored: list[str]) -> list[str]:
        """The names to read, in the order that `load` returns them."""
        meanings: dict[str, list[str]] = {}
        for name in stored:
            meanings.setdefault(array_of(Path(name).name) or "", []).append(name)
        for meaning, names in meanings.items():
            meanings[meaning] = [name for name in names if name.lower() == meaning] or names
        for meaning, name in self.arrays.items():
            if name not in stored:
                raise InputError(f"{self.path.name} has no '{name}'. {suggestion(name, stored)}")
            meanings[meaning] = [name]
        order = self._order(meanings.keys() - {""})
        if missing := [meaning for meaning in order if meaning not in meanings]:
            raise InputError(
                f"{self.path.name} lacks {', '.join(missing)}; it holds "
                f"{', '.join(stored[:10]) or 'nothing'}. Say which is which in data.arrays, as in "
                f"{{{missing[0]}: NAME}}.",
                "path",
            )
        for meaning in order:
            if len(meanings[meaning]) > 1:
                raise InputError(
                    f"{' and '.join(meanings[meaning])} could each be {meaning}. Choose one, as in "
                    f"{{{meaning}: {meanings[meaning][0]}}}.",
                    "arrays",
                )
        wanted = [meanings[meaning][0] for meaning in order]
        if unused := [name for name in stored if name not in wanted]:
            log.warning(
                "%s: %s not used. data.arrays can name a test or validation set with its labels.",
                self.path.name,
                f"{', '.join(unused[:10])} {'is' if len(unused) == 1 else 'are'}",
            )
        return wanted

    def _order(self, present: set[str]) -> tuple[str, ...]:
        has_test, has_val = (present >= {*part} for part in (NAMES[2:], VALIDATION))
        is_one_piece = "x" in self.arrays or not (has_test or has_val or "x_train" in present)
        if "x" in present and is_one_piece:
            return "x", "y"
        training = ("x", "y") if "x" in present and "x_train" not in present else NAMES[:2]
        if has_val and not has_test:
            return *training, *VALIDATION  # with no test set, it is that
        return *training, *NAMES[2:], *(VALIDATION if has_val else ())

    def _read(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
        try:
            return np.lib.format.read_array(archive.open(member), allow_pickle=False)
        except (ValueError, MemoryError) as error:
            cause = (
                "is an object array, which flray never unpickles. Save it as numbers or as str"
                if "allow_pickle" in str(error)
                else f"is truncated or damaged ({error})"
            )
            name = Path(member.filename).stem
            raise InputError(f"{name} in {self.path.name} {cause}.", "path") from None
