"""Everything that programs and configs may rely on, one fact a line.

`python -m tests.promises.surface` prints it. Add its new lines to surface.txt; remove none.
"""

import dataclasses
import inspect

import typer
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import flray
from flray import cli, registry
from flray.component import Component
from flray.config.schema import Config


def signature(function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = place if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else parameter.kind.name
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{where}: {parameter.name}{default}"


def python_names():
    for name in flray.__all__:
        member = getattr(flray, name)
        yield f"flray.{name}"
        if inspect.isfunction(member):
            yield from (f"flray.{name}({each})" for each in signature(member))
            continue
        fields = dataclasses.fields(member) if dataclasses.is_dataclass(member) else ()
        yield from (f"flray.{name}.{field.name}" for field in fields if field.name[0] != "_")
        for base in member.__mro__:
            own = vars(base) if base.__module__.startswith("flray") else {}
            for key, value in own.items():
                if not key.startswith(("_", "model_")):
                    yield f"flray.{name}.{key}"
                    if inspect.isfunction(value):
                        yield from (f"flray.{name}.{key}({each})" for each in signature(value))


def flags():
    for name, command in typer.main.get_command(cli.app).commands.items():
        yield from (f"flray {name} {flag}" for each in command.params for flag in each.opts)


def keys_of(settings, prefix):
    for key, field in settings.model_fields.items():
        if isinstance(field.default, BaseModel) and not isinstance(field.default, Component):
            yield from keys_of(type(field.default), f"{prefix}{key}.")
        else:
            default = "" if field.is_required() else f" = {to_jsonable_python(field.default)}"
            yield f"{prefix}{key}{default}"


def surface():
    lines = {*python_names(), *flags(), *keys_of(Config, "config: ")}
    for kind in registry.KINDS:
        for name, component in registry.built_ins(kind).items():
            lines.update(keys_of(component, f"{kind} {name}: "))
    return lines


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
