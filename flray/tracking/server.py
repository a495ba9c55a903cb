"""MLflow's server behind a secret. `flray ui` runs this file, and hands it a listening socket.

A browser sends a host's cookies to all of its ports, which other users may hold. So the pages lie
under a path that cannot be guessed, and the cookie is for that path alone. A link that lacks the
path finds it in the browser's local storage, which each port has to itself.
"""

import hmac
import os
import socket
import sys

import uvicorn
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

ENTER = """<!doctype html><script>
localStorage.flray = "{place}/"; location.replace(localStorage.flray + location.hash)
</script>"""
REFUSAL = """<!doctype html><title>flray</title><script>
if (localStorage.flray && location.pathname == "/")
  location.replace(localStorage.flray + location.hash)
</script><p>Open the link that <code>flray ui</code> or <code>flray serve</code> printed at its last
start. <code>flray ui --link</code> prints it again.</p>"""
ADVICE = (
    "This is flray's server, which admits only those who have the Ray token that it was started "
    "with (RAY_AUTH_TOKEN, or ~/.ray/auth_token), at its own port number. MLflow's own client also "
    "needs MLFLOW_TRACKING_AUTH=flray."
)


class Gate:
    def __init__(self, app: ASGIApp, secret: str, nonce: str) -> None:
        self._app, self._secret, self._challenge = app, secret, {"flray-nonce": nonce}
        self._place = f"/{hmac.new(secret.encode(), b'place', 'sha256').hexdigest()[:24]}"
        self._cookie = hmac.new(secret.encode(), b"cookie", "sha256").hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app if scope["type"] == "lifespan" else self._answerer(scope)
        await answer(scope, receive, send)

    def _answerer(self, scope: Scope) -> ASGIApp:
        request, path = Request(scope), scope["path"]
        if path == "/health":
            return PlainTextResponse("OK", headers=self._challenge)
        if path == "/" and _is_same(request.query_params.get("token", ""), self._secret):
            return self._entrance()
        if _is_same(request.headers.get("authorization", ""), f"Bearer {self._secret}"):
            return self._app
        if self._is_logged_in(request):
            scope["path"] = path.removeprefix(self._place)
            scope["raw_path"] = scope["raw_path"].removeprefix(self._place.encode())
            return self._app
        if "text/html" in request.headers.get("accept", ""):
            return HTMLResponse(REFUSAL, 401, self._challenge)
        refusal = {"error_code": "UNAUTHENTICATED", "message": ADVICE}
        return JSONResponse(refusal, 401, self._challenge)

    def _entrance(self) -> Response:
        page = HTMLResponse(ENTER.format(place=self._place), headers={"cache-control": "no-store"})
        page.set_cookie("flray", self._cookie, path=self._place, httponly=True, samesite="lax")
        return page

    def _is_logged_in(self, request: Request) -> bool:
        """To a cookie, and to MLflow, a page from another port is of the same site."""
        own = f"http://{request.headers.get('host')}"
        return (
            _is_same(request.cookies.get("flray", ""), self._cookie)
            and request.scope["path"].startswith(f"{self._place}/")
            and request.headers.get("origin", own) == own
        )


def _is_same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


def main(descriptor: str, nonce: str) -> None:
    """What `mlflow server` does, which has no place for a gate, and cannot take a socket."""
    secret = os.environ.pop("FLRAY_SERVER_SECRET")
    from mlflow.server import constants, handlers

    uri, root = os.environ["MLFLOW_BACKEND_STORE_URI"], os.environ["MLFLOW_DEFAULT_ARTIFACT_ROOT"]
    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = uri
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = root
    if destination := os.environ.get("MLFLOW_ARTIFACTS_DESTINATION"):
        os.environ[constants.SERVE_ARTIFACTS_ENV_VAR] = "true"
        os.environ[constants.ARTIFACTS_DESTINATION_ENV_VAR] = destination
    handlers.initialize_backend_stores(uri, uri, root)
    from mlflow.server.fastapi_app import app

    # An access log would hold the link's secret.
    config = uvicorn.Config(Gate(app, secret, nonce), ws="none", access_log=False)
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
