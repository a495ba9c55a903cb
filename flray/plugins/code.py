"""Works out which part of a plugin's file one class can depend on."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# With these, code can reach a definition without naming it, or run when one is made.
REFLECTION = "<reflection>"
REFLECTIVE_NAMES = {"globals", "locals", "vars", "eval", "exec", "inspect"}
REFLECTIVE_WORDS = {
    *("__subclasses__", "__init_subclass__", "__pydantic_init_subclass__", "__set_name__"),
    *("__globals__", "_getframe", "metaclass", REFLECTION),
}
# Calls and decorators that leave no trace outside the definition that they are in.
HARMLESS = {
    *("Field", "PrivateAttr", "field_validator", "model_validator", "property", "staticmethod"),
    *("classmethod", "cached_property", "cache", "lru_cache", "dataclass", "no_grad"),
}
SAVING = re.compile(r"\b(save\w*|imwrite|to_(csv|parquet|hdf))$")
Definition = ast.ClassDef | ast.FunctionDef


class Relevant(NamedTuple):
    text: str
    """The code without comments and layout, and without what the class cannot reach."""
    strings: set[str]
    """The texts in it. Those joined by `/` are there as one path too, with `{self.x}` for a
    parameter and `*` for any other value. Those in a call that saves are left out."""
    other_strings: set[str]
    """The texts that occur only in the rest."""


def relevant_code(files: dict[str, bytes], entry: str, name: str) -> Relevant:
    """Of the file `entry`, what `name` may depend on; and all of the other files."""
    trees = {file: ast.parse(content) for file, content in sorted(files.items())}
    statements = [s for s in trees[entry].body if not _is_for_scripts(s)]
    optional = {s: defined for s in statements if (defined := _defines_only(s))}
    helpers = [tree for file, tree in trees.items() if file != entry]
    wanted = {name} | _words([*helpers, *(s for s in statements if s not in optional)])
    while reached := [s for s, defined in optional.items() if defined & wanted]:
        wanted |= _words(reached)
        optional = {s: defined for s, defined in optional.items() if s not in reached}
    imports_itself = "__name__" in wanted and wanted & {"import_module", "__import__"}
    if imports_itself or wanted & REFLECTIVE_WORDS:
        optional = {}
    trees[entry].body = [s for s in statements if s not in optional]
    text = repr({file: ast.unparse(tree) for file, tree in trees.items()})
    strings = set(_strings(trees.values()))
    return Relevant(text, strings, set(_strings(optional)) - strings)


def _is_for_scripts(statement: ast.stmt) -> bool:
    is_plain_if = isinstance(statement, ast.If) and not statement.orelse
    return is_plain_if and ast.unparse(statement).startswith("if __name__ == '__main__':")


def _defines_only(statement: ast.stmt) -> set[str]:
    """The names that it binds, if running it does nothing else."""
    if not _is_inert(statement):
        return set()
    if isinstance(statement, Definition):
        return set() if statement.name.startswith("__") else {statement.name}
    return {n.id for n in _targets(statement) if isinstance(n, ast.Name)}


def _is_inert(statement: ast.stmt) -> bool:
    evaluated: list[ast.AST] = [statement]
    if isinstance(statement, Definition):
        if statement.name in REFLECTIVE_WORDS or not all(
            map(_is_harmless, statement.decorator_list)
        ):
            return False
        evaluated = [*statement.decorator_list]
    if isinstance(statement, ast.FunctionDef):
        evaluated += [statement.args, *filter(None, [statement.returns])]
    elif isinstance(statement, ast.ClassDef):
        if statement.keywords or not all(map(_is_inert, statement.body)):
            return False
        evaluated += statement.bases
    elif not isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr | ast.Pass) or not all(
        isinstance(target, ast.Name) for target in _targets(statement)
    ):
        return False
    nodes = [node for each in evaluated for node in ast.walk(each)]
    return not any(isinstance(node, ast.NamedExpr) for node in nodes) and all(
        _is_harmless(node) for node in nodes if isinstance(node, ast.Call)
    )


def _targets(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.AnnAssign):
        return [statement.target]
    return statement.targets if isinstance(statement, ast.Assign) else []


def _is_harmless(node: ast.expr) -> bool:
    called = node.func if isinstance(node, ast.Call) else node
    return ast.unparse(called).rpartition(".")[2] in HARMLESS


def _words(trees: Iterable[ast.AST]) -> set[str]:
    """All that could name a definition: names, attributes, imports and texts."""
    found: set[str] = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        values = (getattr(node, key, None) for key in ("id", "attr", "name", "arg", "value"))
        found.update(value for value in values if isinstance(value, str))
        is_builtin = isinstance(node, ast.Name) and node.id in REFLECTIVE_NAMES
        is_imported = isinstance(node, ast.alias) and node.name == "modules"
        if is_builtin or is_imported or (isinstance(node, ast.Attribute) and _is_sys_modules(node)):
            found.add(REFLECTION)
    return found


def _is_sys_modules(node: ast.Attribute) -> bool:
    return node.attr == "modules" and ast.unparse(node.value).endswith("sys")


def _strings(trees: Iterable[ast.AST]) -> Iterator[str]:
    pending = list(trees)
    while pending:
        node = pending.pop()
        if not (isinstance(node, ast.Call) and SAVING.search(ast.unparse(node.func))):
            pending += ast.iter_child_nodes(node)
            # What a path starts from is looked for in the usual places.
            if (text := _text(node).removeprefix("*/")) != "*":
                yield text


def _text(node: ast.AST) -> str:
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Attribute(value=ast.Name(id="self"), attr=parameter):
            return f"{{self.{parameter}}}"
        case ast.FormattedValue(value=value, format_spec=None):
            return _text(value)
        case ast.JoinedStr(values=parts):
            return "".join(map(_text, parts))
        case ast.BinOp(op=ast.Div() | ast.Add() as operator, left=left, right=right):
            return _text(left) + "/" * isinstance(operator, ast.Div) + _text(right)
        case ast.Call(func=ast.Attribute(attr="join" | "Path") | ast.Name(id="Path"), args=parts):
            return "/".join(map(_text, parts)) or "*"
    return "*"
