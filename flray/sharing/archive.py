"""Writes a folder as a zip with its sums, and unpacks a zip that anybody may have written."""

import hashlib
import json
import shutil
import stat
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from flray.errors import InputError
from flray.sharing.study import FILES, REPORT, STUDY, SUMS, Altered, Study, check_format, parsed

GIB = 2**30
MOST_BYTES, MOST_ENTRIES, LONGEST_JSON = 32 * GIB, 500_000, GIB // 4
MOST_RATIO, ANY_RATIO_BELOW = 100, GIB // 16


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_name(name: str) -> None:
    """Refuses a name that could lead out of the folder, or to anything else that it holds."""
    parts = name.split("/")
    is_known = name in (STUDY, SUMS) or (len(parts) > 1 and parts[0] in (FILES, REPORT))
    if not is_known or {"", ".", ".."} & {*parts} or "\\" in name or not name.isprintable():
        raise InputError(f"an exported file cannot have the entry {name!r:.200}.")


def check_size(entries: int, size: int) -> None:
    if entries > MOST_ENTRIES or size > MOST_BYTES:
        raise InputError(
            f"a study may hold {MOST_ENTRIES:,} files and {MOST_BYTES // GIB} GiB, and this one "
            "has more. Export a smaller one."
        )


def pack(folder: Path, names: Collection[str], archive: Path) -> None:
    """The entries have no date, owner or mode of the author's."""
    sums = {name: sha256(folder / name) for name in sorted(names)}
    (folder / SUMS).write_text(json.dumps(sums, indent=1))
    sizes = {name: (folder / name).stat().st_size for name in (*sums, SUMS)}
    _check_entries(sizes)
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
        with zipfile.ZipFile(archive, "w") as packed:
            for name, size in sizes.items():
                entry = zipfile.ZipInfo(name)
                entry.compress_type, entry.file_size = method, size
                entry.external_attr = (stat.S_IFREG | 0o644) << 16
                with (folder / name).open("rb") as source, packed.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)
        if not _looks_like_a_bomb(sum(sizes.values()), archive):  # data of zeros may
            return


def unpack(archive: Path, folder: Path) -> Study:
    """Raises `Altered` if an entry is not the one that the file's sums name."""
    try:
        with zipfile.ZipFile(archive) as packed:
            entries = _checked_entries(packed.infolist(), archive, folder)
            for entry in entries:
                (target := folder / entry.filename).parent.mkdir(parents=True, exist_ok=True)
                # zipfile reads no more than the size that an entry declares.
                with packed.open(entry) as source, target.open("xb") as file:
                    shutil.copyfileobj(source, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise InputError(f"it is no zip file, or is damaged ({error}).") from None
    except OSError as error:
        raise InputError(f"cannot unpack it: {error.strerror}.") from None
    check_format(text := (folder / STUDY).read_bytes())
    _check_sums(folder, {entry.filename for entry in entries} - {SUMS})
    return parsed(text)


def fetch_left_out(study: Study, folder: Path, places: Sequence[Path]) -> None:
    """Copies in the data that the author kept back. Each place is a file or a folder."""
    size = 0
    for name, wanted in study.left_out.items():
        check_name(name)
        if (target := folder / name).exists() or not name.startswith(f"{FILES}/"):
            raise Altered(f"{name} cannot have been left out.")
        copies = [path for path in candidates(Path(name), places) if path.is_file()]
        copies += filter(Path.is_file, places)
        if not (found := next((each for each in copies if sha256(each) == wanted), None)):
            other = f" {copies[0]} has other contents." if copies else ""
            raise InputError(
                f"its author left the data out. Say with --data where your copy of {target.name} "
                f"is, whose SHA-256 is {wanted!r:.66}.{other}"
            )
        check_size(len(study.left_out), size := size + found.stat().st_size)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(found, target)


def candidates(path: Path, folders: Iterable[Path]) -> Iterator[Path]:
    """Where a moved file may be: each end of its path under each folder, the longest first."""
    parts = path.relative_to(path.anchor).parts
    return (folder.joinpath(*parts[cut:]) for folder in folders for cut in range(len(parts)))


def _checked_entries(
    listed: list[zipfile.ZipInfo], archive: Path, folder: Path
) -> list[zipfile.ZipInfo]:
    entries = [each for each in listed if not each.is_dir()]
    sizes = {each.filename: each.file_size for each in entries}
    if STUDY not in sizes:
        raise InputError(f"it has no {STUDY}, so `flray export` did not write it.")
    _check_entries(sizes)
    if len(sizes) < len(entries):
        raise InputError("two of its entries have one name.")
    for entry in entries:
        is_file = stat.S_IFMT(entry.external_attr >> 16) in (0, stat.S_IFREG)
        is_readable = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if not (is_file and is_readable) or entry.flag_bits & 1:
            raise InputError(f"{entry.filename} is a link, encrypted, or not packed by deflate.")
    if _looks_like_a_bomb(size := sum(sizes.values()), archive):
        raise InputError(f"it would unpack to over {MOST_RATIO} times its size, as no export does.")
    if size > shutil.disk_usage(folder).free:
        raise InputError(f"it needs {size / GIB:.1f} GiB. Name a folder with more room in --out.")
    return entries


def _check_entries(sizes: dict[str, int]) -> None:
    check_size(len(sizes), sum(sizes.values()))
    for name in sizes:
        check_name(name)
    if max(sizes[STUDY], sizes.get(SUMS, 0)) > LONGEST_JSON:
        raise InputError(f"{STUDY} and {SUMS} may have {LONGEST_JSON >> 20} MiB each.")


def _looks_like_a_bomb(size: int, archive: Path) -> bool:
    return size > max(ANY_RATIO_BELOW, MOST_RATIO * archive.stat().st_size)


def _check_sums(folder: Path, names: set[str]) -> None:
    try:
        sums = dict(json.loads((folder / SUMS).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        raise Altered(f"{SUMS} is missing or damaged.") from None
    for name in sorted(names):
        if sums.pop(name, None) != sha256(folder / name):
            raise Altered(f"{name} was changed or added after the export.")
    if sums:
        raise Altered(f"{next(iter(sums))} was removed after the export.")
