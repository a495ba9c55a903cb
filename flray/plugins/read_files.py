"""Finds the files that plugins read, so that they can travel with a job."""

import ast
import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from flray.component import Component
from flray.plugins.files import resolved
from flray.plugins.inputs import declared_paths
from flray.plugins.loading import opened_by, source_of
from flray.plugins.parameters import named_paths
from flray.plugins.source import Source

FILE_NAME = re.compile(r".*[\w*]\.[A-Za-z]\w{0,11}")
PARENTS_THAT_MOVE_ALONG = 2


class PluginFile(NamedTuple):
    path: Path
    source: Source | None
    """The plugin from whose folder it is found; None if from the current folder."""


def files_of(components: Iterable[Component]) -> set[PluginFile]:
    """What they declare, what they opened as they were imported, and what their code or their
    parameters name by a relative path. A path from the root is the cluster's to provide."""
    own = {repr(each.spec()): each for each in components if source_of(each.reference)}
    found = (file for component in own.values() for file in _files(component))
    return {file for file in found if os.path.exists(file.path)}  # noqa: PTH110


def _files(component: Component) -> Iterator[PluginFile]:
    source = source_of(component.reference)
    assert source
    declared = declared_paths(component).items()
    yield from (PluginFile(path, source) for name, path in declared if _is_relative(name))
    texts = {value for value in named_paths(component).values() if isinstance(value, str)}
    trees = map(ast.parse, source.files.values() if source.outside_access else ())
    in_code = {_text(node, component).removeprefix("*/") for t in trees for node in ast.walk(t)}
    for text in filter(_is_relative, texts | in_code):
        for root, owner in ((source.root, source), (Path.cwd(), None)):
            names = glob.glob(text, root_dir=root) if FILE_NAME.fullmatch(text) else []  # noqa: PTH207
            paths = (resolved(root / name) for name in (text, f"{text}.py", *names))
            # A word in the code that happens to be a folder's name is no reason to send that.
            is_sent = os.path.exists if text in texts else os.path.isfile
            yield from (PluginFile(path, owner) for path in paths if is_sent(path))
    top = [source.root, *source.root.parents[:-1]][: PARENTS_THAT_MOVE_ALONG + 1][-1]
    spelt = [text for text in texts | in_code if text.startswith("/") and text.count("/") > 1]
    spelt += [f"{Path.home()}/{name}" for name in (".cache", ".config")]  # its libraries' own
    for path in map(Path, opened_by(source)):
        if not path.is_absolute():
            yield PluginFile(resolved(path), None)
        elif path.is_relative_to(top) and not any(map(path.is_relative_to, spelt)):
            yield PluginFile(resolved(path), source)


def _text(node: ast.AST, plugin: Component) -> str:
    """The text or the path that this code spells, with `*` for what only running it would tell."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Attribute(value=ast.Name(id="self"), attr=parameter):
            return str(dict(plugin).get(parameter, "*"))
        case ast.FormattedValue(value=value, format_spec=None):
            return _text(value, plugin)
        case ast.JoinedStr(values=parts):
            return "".join(_text(part, plugin) for part in parts)
        case ast.BinOp(op=ast.Div() | ast.Add() as operator, left=left, right=right):
            return _text(left, plugin) + "/" * isinstance(operator, ast.Div) + _text(right, plugin)
        case ast.Call(func=ast.Attribute(attr="join" | "Path") | ast.Name(id="Path"), args=parts):
            return "/".join(_text(part, plugin) for part in parts) or "*"
    return "*"


def _is_relative(text: str) -> bool:
    is_plain = len(text) < 250 and text.isprintable() and any(c.isalnum() for c in text)
    return is_plain and not text.startswith(("/", "~"))
