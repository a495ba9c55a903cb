"""Carries a store's address to a job, encrypted under Ray's token.

Ray shows a job's environment in its record, in its logs and on its workers' command lines.
"""

import base64
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from flray.tracking.addresses import without_password
from flray.tracking.login import derived, ray_token

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

URI, SEALED = "MLFLOW_TRACKING_URI", "FLRAY_SEALED_TRACKING_URI"


def sealed(uri: str) -> dict[str, str]:
    """The variables for a job. Without a token, the password stays behind."""
    shown = without_password(uri)
    if shown == uri or not ray_token():
        return {URI: shown}
    return {URI: shown, SEALED: _cipher().encrypt(uri.encode()).decode()}


def named_uri() -> str:
    """MLFLOW_TRACKING_URI, with the password that was sealed for it under this machine's token."""
    uri = os.environ.get(URI, "").rstrip("/")
    if text := os.environ.get(SEALED):
        from cryptography.fernet import InvalidToken

        with suppress(InvalidToken):
            whole = _cipher().decrypt(text).decode()
            return whole if without_password(whole).rstrip("/") == uri else uri
    return uri


def _cipher() -> "Fernet":
    from cryptography.fernet import Fernet

    return Fernet(base64.urlsafe_b64encode(derived("address")))
