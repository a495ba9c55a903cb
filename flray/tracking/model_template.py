"""Puts other weights into an exported model's files, since tracing it takes as long as a cell."""

import io
import json
import re
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from torch import Tensor

ML_MODEL = "model/MLmodel"
PROGRAM = "model/data/model.pt2"
WEIGHTS = "model/data/weights/"
INDEX = WEIGHTS + "model_weights_config.json"


@dataclass(frozen=True)
class ModelTemplate:
    files: dict[str, bytes]
    records: dict[str, bytes | str]
    """The program's archive. A tensor of the state dict stands there as its name."""

    @classmethod
    def of(cls, files: dict[str, bytes], state: Mapping[str, Tensor]) -> Self | None:
        """None unless torch has saved each tensor of the module's `state` as its plain bytes."""
        try:
            with zipfile.ZipFile(io.BytesIO(files[PROGRAM])) as archive:
                records = {name: archive.read(name) for name in archive.namelist()}
            index = json.loads(records[INDEX])["config"]
            names = {WEIGHTS + index[name]["path_name"]: name for name in state}
            are_plain = all(records[path] == _bytes(state[name]) for path, name in names.items())
        except KeyError:
            return None
        is_whole = are_plain and len(names) == len(state) == len(index)
        return cls(files | {PROGRAM: b""}, {**records, **names}) if is_whole else None

    def filled(self, state: Mapping[str, Tensor]) -> dict[str, bytes]:
        with zipfile.ZipFile(program := io.BytesIO(), "w") as archive:
            for path, held in self.records.items():
                archive.writestr(path, _bytes(state[held]) if isinstance(held, str) else held)
        told, now = self.files[ML_MODEL].decode(), f"'{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}'"
        for key, value in (("model_uuid", f"'{uuid.uuid4().hex}'"), ("utc_time_created", now)):
            told = re.sub(rf"(?m)^{key}: .*", f"{key}: {value}", told)
        return self.files | {PROGRAM: program.getvalue(), ML_MODEL: told.encode()}


def _bytes(tensor: Tensor) -> bytes:
    return tensor.numpy().tobytes()
