"""Writes the values of a config or a grid as short text."""

from typing import Any


def value_label(value: Any) -> str:
    """A grid value in a few words: `lml(poison=0.5)`."""
    if isinstance(value, dict):
        rest = ", ".join(f"{k}={value_label(v)}" for k, v in value.items() if k != "name")
        return f"{value.get('name', '')}({rest})" if rest else str(value.get("name", "default"))
    if isinstance(value, list):
        return f"[{', '.join(map(value_label, value))}]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
