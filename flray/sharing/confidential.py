"""Keeps the author's secrets, and the paths of their machine, out of an exported file."""

import ast
import mmap
import os
import re
import tokenize
from collections.abc import Iterable, Iterator
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from flray.errors import InputError
from flray.home import flray_home
from flray.plugins.files import is_users
from flray.tracking.login import ray_token
from flray.tracking.sealing import named_uri

SHORTEST_SECRET = 8  # a shorter one would be found in honest text
BINARY_WITHIN = 8000  # bytes, as git decides it
SECRET_NAME = re.compile(r"PASS(WORD|WD)|SECRET|CREDENTIAL|(TOKEN|KEY|PIN)(_ID)?$", re.IGNORECASE)
SECRET_FILE = re.compile(
    r"/\.(git|ssh|aws)/|/(\.(netrc|pgpass|env(\.\w+)?)|id_(rsa|ed25519)|[^/]*\.pem"
    r"|(\w*_)?(token|password|credentials|secrets?)(\.(txt|json|ya?ml|toml))?)$"
)
LIKE_A_SECRET = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY|\w://[\w.%-]{1,99}:[^/\s@{]{1,99}@"
    rb"|\b(hf_|gh[pos]_|AKIA)[A-Za-z0-9]{16}"
    rb"""|(?i:passw(or)?d["']?\s*[:=]\s*["'][^"'\s{]{4,99}["'])"""
    rb"""|(?i:(secret|token|(api|access|secret)_?key)["']?\s*[:=]\s*["'][\w+/=.-]{8,999}["'])"""
)
QUOTED_PATH = re.compile(rb"""(?<=["'])(/[^"'\n\0/]{1,255}){2,40}(?=/?["'])""")
PATH_IN_PROSE = re.compile(r"""(?<![\w.:/~])~?(/[^\s/'"]+)+/""")
SMALL_NUMBER = re.compile(r"[-+]?\d{0,5}\.?\d(\d{0,9}e[-+]?\d+)?|[-+]?\d{0,5}\.\d{1,17}")
FOR_DATA = "Remove that. Data can also be left out, with --no-data."
FOR_CODE = (
    "Name a file by a parameter or from the plugin's own folder, read a secret from a variable in "
    "`depends_on`, and run the job again."
)


class Confidential:
    """What must not leave this machine."""

    def __init__(self, folders: Iterable[Path]) -> None:
        deep = {str(each) for each in (*folders, Path.cwd(), flray_home()) if len(each.parts) > 2}
        self._folders = sorted(deep | {str(Path.home())} - {"/"}, key=len, reverse=True)
        either = "|".join(map(re.escape, self._folders)) or "(?!)"
        self._folder = re.compile(rf"(?<![\w.-])({either})(?![\w.-])".encode())
        secrets = [value for name, value in os.environ.items() if SECRET_NAME.search(name)]
        secrets += re.findall(r"://[^/:]*:(.*)@", named_uri()) + [ray_token()]
        self._secrets = {
            form
            for secret in secrets
            for form in (secret, unquote(secret))
            if len(form) >= SHORTEST_SECRET and not form.startswith("/")
        }

    def prose(self, text: str) -> str:
        """An error's message, with only the names of the files in it."""
        for secret in self._secrets:
            text = text.replace(secret, "...")
        hidden = self._folder.sub(b"/...", LIKE_A_SECRET.sub(b"...", text.encode()))
        return PATH_IN_PROSE.sub("", hidden.decode())

    def source(self, code: bytes) -> bytes:
        """A plugin's code without the paths in its comments. Any other change would be an edit."""
        hidden = code
        for token in tokenize.tokenize(BytesIO(code).readline):
            if (
                token.type == tokenize.COMMENT
                and (told := self.prose(token.string)) != token.string
            ):
                hidden = hidden.replace(token.string.encode(), told.encode())
        return hidden if ast.dump(ast.parse(hidden)) == ast.dump(ast.parse(code)) else code

    def check(self, path: Path, shown: str, is_data: bool = False) -> None:
        """Data is searched only for this machine's own secrets and folders: it may be any text."""
        if problem := next(self._findings(path, is_data), None):
            advice = FOR_DATA if is_data else FOR_CODE
            raise InputError(
                f"{shown} {problem}, and an exported file is for other people. {advice}"
            )

    def _findings(self, path: Path, is_data: bool) -> Iterator[str]:
        if not path.stat().st_size:
            return
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            if any(content.find(secret.encode()) >= 0 for secret in self._secrets):
                yield "holds a password or token of yours"
            is_named = any(content.find(folder.encode()) >= 0 for folder in self._folders)
            if found := is_named and _first(self._folder, content):
                yield f"holds the path {found}"
            if is_data or b"\0" in content[:BINARY_WITHIN]:
                return
            if _first(LIKE_A_SECRET, content):
                yield "seems to hold a password, token or key"
            quoted = [os.fsdecode(each[0]) for each in QUOTED_PATH.finditer(content)]
        yield from (f"holds the path {p}" for p in filter(os.path.exists, quoted) if is_users(p))


def check_file_name(name: str, shown: str) -> None:
    if SECRET_FILE.search(f"/{name}"):
        raise InputError(
            f"a plugin may read {shown}, and such a file holds secrets. Have it read them from a "
            "variable in `depends_on`, and run the job again."
        )


def public_value(variable: str) -> str | None:
    """A variable's value if that is a plain number, such as a scale. Any other may be a secret."""
    value = os.environ[variable]
    return value if SMALL_NUMBER.fullmatch(value) and not SECRET_NAME.search(variable) else None


def with_short_paths(labels: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The cells' values on the axes, with each path cut to the end that tells it from the rest."""
    paths = {PurePosixPath(text).parts for text in _texts(labels) if text.startswith(("/", "~/"))}

    def short(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: short(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(short, value))
        if not isinstance(value, str) or (own := PurePosixPath(value).parts) not in paths:
            return value
        ends = (own[-length:] for length in range(1, len(own)))
        unique = (e for e in ends if sum(other[-len(e) :] == e for other in paths) == 1)
        return "/".join(next(unique, own[1:])) or value

    return list(map(short, labels))


def folders_in(values: Any) -> set[Path]:
    """The folders of the paths in plain values."""
    return {Path(text).parent for text in _texts(values) if text.startswith("/")}


def _first(pattern: re.Pattern[bytes], content: mmap.mmap) -> str | None:
    found = pattern.search(content)
    return os.fsdecode(found[0]) if found else None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
