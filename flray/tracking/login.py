"""How MLflow's client logs in: to flray's own server, and where an address holds a password.

The server's secret is derived from Ray's token, which a user's machine and cluster already share,
from the port, and from a nonce that the server draws at each start and tells to anybody. So no
secret is stored, and whoever takes the port next learns nothing that opens a running server.
"""

import hmac
import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.utils import get_auth_from_url, get_environ_proxies, get_netrc_auth, rewind_body

from flray.tracking.addresses import is_server, without_password

LOOPBACK = "127.0.0.1"
NONCE = "flray-nonce"
AUTH, PROVIDER = "MLFLOW_TRACKING_AUTH", "flray"

_secrets: dict[int, str] = {}
_passwords: dict[str, tuple[str, str]] = {}


def ray_token() -> str:
    """Where Ray looks for it. Empty if there is none."""
    path = os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token"
    with suppress(OSError):
        return (os.environ.get("RAY_AUTH_TOKEN") or Path(path).read_text()).strip()
    return ""


def derived(purpose: str) -> bytes:
    """It tells nothing of Ray's token, with which one could run any command."""
    return hmac.digest(ray_token().encode(), f"flray {purpose}".encode(), "sha256")


def secret_of(port: int, nonce: str) -> str:
    return derived(f"server {port} {nonce}").hex()


def with_secret(link: str) -> str:
    """A link that logs a browser in, if it leads to a server of flray's that is up."""
    if port := _local_port(link):
        with suppress(requests.RequestException), requests.Session() as session:
            session.trust_env = False  # a proxy cannot reach this machine's loopback
            reply = session.get(f"http://{LOOPBACK}:{port}/health", timeout=30)
            if nonce := reply.headers.get(NONCE):
                return login_link(port, secret_of(port, nonce), link)
    return link


def login_link(port: int, secret: str, link: str = "") -> str:
    _, mark, page = link.partition("#")
    return f"http://{LOOPBACK}:{port}/?token={secret}{mark}{page}"


def for_client(uri: str) -> str:
    """The address to give to MLflow, whose errors quote it. Its client then logs in by `Login`."""
    if not is_server(uri):
        return uri
    shown = without_password(uri)
    if shown != uri:
        _passwords[f"{shown}/"] = get_auth_from_url(uri)
    if shown != uri or _local_port(uri):
        # A job brings flray along without installing it, so the entry point may be missing.
        from mlflow.tracking.request_auth.registry import _request_auth_provider_registry as known

        if PROVIDER not in (provider.get_name() for provider in known):
            known.register(Login)
        os.environ[AUTH] = os.environ.get(AUTH) or PROVIDER
    return shown


class Login:
    """MLflow's request auth provider for MLFLOW_TRACKING_AUTH=flray."""

    def get_name(self) -> str:
        return PROVIDER

    def get_auth(self) -> "Login":
        """A proxy cannot reach this machine's loopback, and must not see the secret."""
        if get_environ_proxies(f"http://{LOOPBACK}").keys() & {"http", "all"}:
            others = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
            os.environ["no_proxy"] = f"{LOOPBACK},localhost,{others}"
        return self

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        url = str(request.url)
        given = (pair for start, pair in _passwords.items() if _is_under(url, start))
        # As requests would by itself, if it had no provider.
        if any(pair := get_netrc_auth(url) or next(given, get_auth_from_url(url))):
            request.prepare_auth(pair)
        if port := _local_port(url):
            if port in _secrets and "Authorization" not in request.headers:
                _sign(request, port)
            request.register_hook("response", _answer_challenge)
        return request


def _is_under(url: str, start: str) -> bool:
    return url.startswith(str(requests.Request("GET", start).prepare().url))


def _answer_challenge(reply: requests.Response, **options: Any) -> requests.Response:
    """At the first request, and after the server was restarted."""
    port, nonce = _local_port(reply.url), reply.headers.get(NONCE)
    if reply.status_code != 401 or not (port and nonce):
        return reply
    _secrets[port] = secret_of(port, nonce)
    _sign(again := reply.request.copy(), port)
    if hasattr(again.body, "seek"):
        rewind_body(again)
    reply.close()
    return reply.connection.send(again, **options)


def _sign(request: requests.PreparedRequest, port: int) -> None:
    # `localhost` may mean ::1, where another user can listen on the same port.
    request.url = f"http://{LOOPBACK}:{port}{request.path_url}"
    request.headers["Authorization"] = f"Bearer {_secrets[port]}"


def _local_port(url: str) -> int | None:
    parts = urlsplit(url)
    with suppress(ValueError):
        if parts.scheme == "http" and parts.hostname in (LOOPBACK, "localhost"):
            return parts.port
    return None
