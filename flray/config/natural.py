"""The `clients` section, whose count may follow from the protocol, or come with natural clients."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, StrictStr, ValidationInfo, field_validator

from flray.config.clients import MAX_CLIENTS, Clients
from flray.data.names import nearest, spelling
from flray.data.partitions import Partition
from flray.errors import InputError
from flray.validation import canonical, validate


class AwaitedClients(Clients):
    """The section before the data is loaded. `with_names` checks what needs the count."""

    attackers: NonNegativeInt | tuple[StrictStr | NonNegativeInt, ...] | None = None  # type: ignore[assignment]

    @field_validator("attackers", mode="before")
    @classmethod
    def _a_count_or_ids(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and any(e is None or isinstance(e, bool) for e in value):
            raise ValueError("has a name that YAML reads as true, false or null. Put it in quotes.")
        if isinstance(value, float):
            return Clients._a_count_or_ids(value)
        return (value,) if isinstance(value, str) else value

    def check_counts(self) -> None:
        if self.attacker_data == "borrowed":
            raise InputError(
                "cannot be `borrowed` under `partition: natural`, where each client holds its own "
                "rows. Remove it.",
                "attacker_data",
            )


def clients_section(values: Any, info: ValidationInfo) -> Clients:
    is_natural = "partition" in info.data and info.data["partition"].is_natural
    kind = AwaitedClients if is_natural and not isinstance(values, Clients) else Clients
    values, folder = {} if values is None else values, info.context or Path()
    if is_natural or "protocol" not in info.data or not _lacks_count(values):
        return validate(kind, values, folder)
    given = values if isinstance(values, Mapping) else {}
    count = min(info.data["protocol"].default_clients(Clients().count), MAX_CLIENTS)
    clients = validate(Clients, {**given, "count": count}, folder)
    clients.model_fields_set.remove("count")
    return clients


def _lacks_count(values: Any) -> bool:
    if isinstance(values, Clients):
        return not values.model_fields_set
    return isinstance(values, Mapping) and "count" not in map(canonical, values)


def awaits_names(partition: Partition, clients: Clients) -> bool:
    return partition.is_natural and not clients._names


def with_names(clients: Clients, names: tuple[str, ...]) -> Clients:
    given = {key: value for key, value in clients if key in clients.model_fields_set}
    if len(names) > MAX_CLIENTS:
        raise InputError(
            f"has {len(names):,} values, over the limit of {MAX_CLIENTS:,} clients.", "data.client"
        )
    try:
        if given.setdefault("count", len(names)) != len(names):
            raise InputError(
                f"is {clients.count}, but the data has {len(names):,} clients. Remove it.", "count"
            )
        if isinstance(clients.attackers, tuple):
            ids = {name: client for client, name in enumerate(names)}
            given["attackers"] = [_id_of(each, ids) for each in clients.attackers]
        settled = validate(Clients, given, Path())
    except InputError as error:
        raise error.under("clients") from None
    settled._names = names
    return settled


def _id_of(given: int | str, ids: dict[str, int]) -> int:
    if isinstance(given, int):
        padded = (name for name in ids if name.lstrip("0") == str(given))  # YAML reads 01 as 1
        name = str(given) if str(given) in ids else next(padded, "")
        named = ids.get(name, given)
        if named != given and given < len(ids):
            raise InputError(
                f"has {given}, which is one client's name and the id of '{list(ids)[given]}'. "
                f'Give names in quotes, as in "{name}".',
                "attackers",
            )
        return named
    if given in ids:
        return ids[given]
    if len(alike := [name for name in ids if spelling(name) == spelling(given)]) == 1:
        return ids[alike[0]]
    raise InputError(f"there is no client '{given}'. {nearest(given, list(ids))}", "attackers")
