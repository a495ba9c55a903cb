"""Who gets into flray's MLflow server, and where secrets and passwords go."""

import base64
import os
import re
import shlex
import sqlite3
import subprocess
import threading
import traceback
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

import pytest
import requests
import uvicorn
import yaml
from alembic.script import ScriptDirectory
from starlette.requests import Request
from starlette.responses import PlainTextResponse

import flray
from flray.errors import InputError
from flray.service.mlflow_server import mlflow_server
from flray.service.processes import Daemon, answers, listening, reserved_port
from flray.service.ui import show_link
from flray.tracking import login, sealing, views
from flray.tracking.addresses import without_password
from flray.tracking.server import Gate
from flray.tracking.store import open_store, quiet_mlflow, tracking_uri
from tests.browser import chromium, needs_chromium
from tests.local import SMALL
from tests.service.test_serve import BIN, ROOT


@pytest.fixture(autouse=True)
def _own_token(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "the user's")
    monkeypatch.setenv("FLRAY_HOME", str(tmp_path))
    monkeypatch.setenv(login.AUTH, "")
    monkeypatch.setattr(login, "_secrets", {})
    monkeypatch.setattr(login, "_passwords", {})


async def echo(scope, receive, send):
    body = await Request(scope, receive).body()
    await PlainTextResponse(scope["path"] + body.decode())(scope, receive, send)


@contextmanager
def gate(port=0, nonce="first"):
    """The real gate, before an app that repeats the path and the body."""
    with listening(port) as listener:
        port = listener.getsockname()[1]
        app = Gate(echo, login.secret_of(port, nonce), nonce)
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            assert requests.get(f"http://127.0.0.1:{port}/health").ok
            yield f"http://127.0.0.1:{port}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def other_server(**headers):
    """It refuses everybody. Yields its address, and the headers that it got."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def refuse(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append(self.headers)
            self.send_response(401)
            for name, value in (headers | {"Content-Length": "0"}).items():
                self.send_header(name, value)
            self.end_headers()

        do_GET = do_POST = refuse

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def test_only_health_is_open(monkeypatch):
    with gate() as url:
        for path in ("/", "/api/x", "/health/", "/static-files/a.js", "/?token=", "/?token=é"):
            for headers in ({}, {"Authorization": "Bearer é"}, {"Cookie": "flray="}):
                assert requests.post(url + path, headers=headers).status_code == 401
        assert requests.get(f"{url}/api/x", auth=login.Login()).text == "/api/x"
        monkeypatch.setenv("RAY_AUTH_TOKEN", "another user's")
        login._secrets.clear()
        assert requests.get(f"{url}/api/x", auth=login.Login()).status_code == 401


def test_the_link_sets_a_cookie_that_serves_its_own_pages_alone(capsys):
    with gate() as url, requests.Session() as browser:
        show_link(int(url.rpartition(":")[2]))
        link = capsys.readouterr().out.strip()
        assert login.with_secret(f"{url}/#/runs?a=b") == f"{link}#/runs?a=b"
        browser.get(link).raise_for_status()
        (cookie,) = browser.cookies
        page = f"{url}{cookie.path}/api/x"
        assert browser.post(page, headers={"Origin": url}).text == "/api/x"
        assert browser.post(page, headers={"Origin": "http://127.0.0.1:1"}).status_code == 401
        assert requests.get(page).status_code == 401
        assert requests.get(f"{url}/api/x", cookies={"flray": cookie.value}).status_code == 401
        with other_server() as (other, seen):
            browser.get(other)
        assert "Cookie" not in seen[0]


def test_a_restart_voids_the_secret_and_a_client_goes_on_even_with_a_file(tmp_path):
    (file := tmp_path / "file").write_text(" and its content")
    with reserved_port() as port:
        with gate(port) as url:
            old = login.with_secret(url)
            assert requests.get(url.replace("127.0.0.1", "localhost"), auth=login.Login()).ok
        with gate(port, "second"), file.open("rb") as content:
            assert requests.get(old).status_code == 401
            assert (
                requests.put(f"{url}/a", content, auth=login.Login()).text == "/a and its content"
            )


def test_no_other_server_gets_a_secret_that_opens_ours():
    with gate() as url:
        assert requests.get(url, auth=login.Login()).ok
        with other_server() as (other, seen):
            requests.get(other, auth=login.Login())
            assert login.with_secret(other) == other
        assert [each["Authorization"] for each in seen] == [None, None]
        with other_server(**{login.NONCE: "first"}) as (other, seen):
            requests.get(other, auth=login.Login())
        given = {"Authorization": seen[-1]["Authorization"]}
        assert requests.get(url, headers=given).status_code == 401


def test_a_proxy_is_passed_by(monkeypatch):
    with gate() as url, other_server() as (proxy, seen):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "example.org")
        assert "token=" in login.with_secret(url)
        assert requests.get(url, auth=login.Login().get_auth()).ok
    assert not seen


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_runs_link_has_the_secret_on_a_terminal_and_not_in_a_log(monkeypatch, is_terminal):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    with gate() as url:
        assert requests.get(views.logged_link(url, "1")).ok == is_terminal


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://me:a@b@host:8000/user/me@lab", "https://host:8000/user/me@lab"),
        ("postgresql+psycopg://me:a/b?c#[d@host/db", "postgresql+psycopg://host/db"),
        (
            "postgresql://host/db?password=a@b&sslmode=require",
            "postgresql://host/db?sslmode=require",
        ),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Da", "mssql+pyodbc:///"),
        ("sqlite:////home/me@lab/mlflow.db", "sqlite:////home/me@lab/mlflow.db"),
    ],
)
def test_an_address_is_shown_without_its_password(uri, shown):
    assert without_password(uri) == shown


@pytest.mark.parametrize("scheme", ["http", "postgresql", "postgres"])
def test_an_error_holds_no_password(tmp_path, scheme):
    with reserved_port() as port:
        uri = f"{scheme}://me:hunter2@127.0.0.1:{port}/db"
        with quiet_mlflow(), pytest.raises(InputError, match="cannot reach") as raised:
            open_store(tmp_path, uri)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_servers_password_reaches_it_but_not_mlflows_errors():
    from mlflow import MlflowClient, MlflowException

    with other_server() as (other, seen), other_server() as (third, unseen), quiet_mlflow():
        for uri in (other.replace("//", "//me:p%40ss@"), third):
            with pytest.raises(MlflowException) as raised:
                MlflowClient(login.for_client(uri)).search_experiments()
            assert "p%40ss" not in str(raised.value)
    assert base64.b64decode(seen[-1]["Authorization"].split()[1]) == b"me:p@ss"
    assert unseen[-1]["Authorization"] is None


def test_a_job_gets_the_password_only_with_the_same_token(monkeypatch, tmp_path):
    variables = sealing.sealed(uri := "postgresql://me:hunter2@host/db")
    assert "hunter2" not in str(variables)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert tracking_uri(tmp_path) == uri
    monkeypatch.setenv("RAY_AUTH_TOKEN", "another cluster's")
    assert tracking_uri(tmp_path) == "postgresql://host/db"


@pytest.mark.slow
@needs_chromium
def test_in_a_browser_the_link_opens_every_other_and_no_cookie_goes_next_door(tmp_path):
    shows = "document.body.innerText.includes({!r})".format
    with quiet_mlflow(), mlflow_server(tmp_path, listening()) as server, chromium() as browser:
        experiment = open_store(tmp_path, server.url).experiment("hidden name").experiment_id
        plain = views.link(server.url, experiment)
        browser.open(plain)
        browser.wait_for(shows("flray ui --link"))
        for link in (server.link(plain), plain):
            browser.open("about:blank")
            browser.open(link)
            browser.wait_for(shows("hidden name"))
            assert "token" not in browser.evaluate("location.href")
        with other_server() as (other, seen):
            browser.evaluate(f"location.assign({other!r})")
            browser.wait_for(f"!location.href.startsWith({server.url!r})")
    assert seen and not any(
        each["Cookie"] or each["Referer"] not in (None, f"{server.url}/") for each in seen
    )


def aws_service():
    (setup,) = yaml.safe_load((ROOT / "cluster.yaml").read_text())["head_setup_commands"]
    command = re.findall(r"ExecStart=/home/ubuntu/env/bin/(.+)", setup)[0]
    return shlex.split(command), dict(re.findall(r"Environment=(\w+)=(\S+)", setup))


def kubernetes_service():
    *_, cluster = yaml.safe_load_all((ROOT / "deploy/kubernetes/raycluster.yaml").read_text())
    _, container = cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"]
    return container["command"], {e["name"]: e["value"] for e in container["env"] if "value" in e}


@pytest.mark.slow
@pytest.mark.parametrize("service", [aws_service, kubernetes_service])
def test_a_heads_server_holds_the_artifacts_and_migrates_nothing(tmp_path, monkeypatch, service):
    (volume := tmp_path / "volume").mkdir()
    command, env = service()
    env = {k: re.sub("/home/ubuntu/mlflow(?=/)|/store", str(volume), v) for k, v in env.items()}
    env = os.environ | env | {"FLRAY_HOME": f"{tmp_path}/head", "PATH": f"{BIN}:{os.defpath}"}
    monkeypatch.chdir(tmp_path)
    with reserved_port() as port:
        command, url = (
            [each.replace("5000", str(port)) for each in command],
            f"http://127.0.0.1:{port}",
        )
        with Daemon("MLflow", command, env) as server, quiet_mlflow():
            server.wait_until(lambda: answers(f"{url}/health"))
            assert not answers(f"{url}/api/2.0/mlflow-artifacts/artifacts")
            monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
            (result,) = flray.run(SMALL | {"name": "far", "tracking": {"save_model": True}})
            assert [each.run_id for each in flray.load("far")] == [result.run_id]
            (job := tmp_path / "job.yaml").write_text(yaml.dump(SMALL))
            for arguments in (["report", "far"], ["run", job, f"init.run={result.run_id}"]):
                subprocess.run(
                    [BIN / "flray", *arguments], env=os.environ | {login.AUTH: ""}, check=True
                )
        assert list(volume.glob(f"artifacts/*/{result.run_id}/artifacts/config.yaml"))

        scripts = ScriptDirectory(str(files("mlflow.store.db_migrations")))
        older = scripts.get_revision("head").down_revision
        with closing(sqlite3.connect(volume / "mlflow.db")) as tables, tables:
            tables.execute("UPDATE alembic_version SET version_num = ?", [older])
        refused = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert "does not migrate a shared store" in refused.stderr
