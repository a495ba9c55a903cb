"""The share of the clients that really attack, since attackers come in whole numbers."""

from decimal import ROUND_HALF_UP, Decimal
from typing import Any

KEY = "clients.malicious"
DEFAULT = 0.2
"""The share for a job that names an attack and does not say how many clients run it."""


def count_of(share: float, clients: int) -> int:
    return int((Decimal(str(share)) * clients).to_integral(ROUND_HALF_UP))


def real_share(share: float, clients: int) -> float:
    """The share after rounding to whole clients, so that 0.45 of 10 becomes 0.5.

    It has three digits, or as many as it takes to mean the same count.
    """
    if not (attackers := count_of(share, clients)):
        return share
    spellings = (float(f"{attackers / clients:.{digits}g}") for digits in range(3, 17))
    return next(each for each in spellings if count_of(each, clients) == attackers)


def with_share(coordinates: dict[str, Any], share: float, section: str = "") -> dict[str, Any]:
    """Puts this share into a cell's place in its grid, wherever that names one."""

    def shown(key: str, value: Any) -> Any:
        if key == KEY:
            return value if value == share else share
        if isinstance(value, dict) and key in ("case", "clients"):
            return with_share(value, share, "clients." * (key == "clients"))
        return value

    return {key: shown(section + key, value) for key, value in coordinates.items()}
