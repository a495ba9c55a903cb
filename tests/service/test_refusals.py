"""What is refused before any server starts or any job is sent."""

import json
import socket

import pytest

from flray.errors import InputError
from flray.service.jobs_api import ADDRESS_VARIABLES, choose_address
from flray.service.processes import reserved_port
from flray.service.record import NOTE, Service, only_service, running_service
from flray.service.serve import run_service
from flray.service.submit import submit_job
from flray.service.ui import show_ui
from tests.local import SMALL

SERVICE = Service("http://127.0.0.1:1", "http://127.0.0.1:2", "sqlite:////store.db")


@pytest.fixture(autouse=True)
def _alone(monkeypatch, tmp_path):
    monkeypatch.setenv("FLRAY_HOME", str(tmp_path))
    for name in ADDRESS_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def port():
    """Taken, though nothing answers on it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def submit(tmp_path):
    def send(*overrides, address=None):
        (file := tmp_path / "job.json").write_text(json.dumps(SMALL))
        submit_job(file, overrides, address=address, wait=True, fresh=False, upload_data=False)

    return send


def test_a_busy_port_is_named(port):
    with pytest.raises(InputError, match=f"--port: cannot listen on port {port}"):
        show_ui(port)
    with pytest.raises(InputError, match=f"--mlflow-port: cannot listen on port {port}"):
        run_service(0, port, 0)
    with pytest.raises(InputError, match="must differ"):
        run_service(port, port, 0)


def test_a_reserved_port_is_kept_for_its_server():
    with reserved_port() as port:
        for _ in range(2):  # also across a restart
            with socket.socket() as other, pytest.raises(OSError, match="in use"):
                other.bind(("127.0.0.1", port))
            with socket.create_server(("127.0.0.1", port)):
                socket.create_connection(("127.0.0.1", port)).close()


def test_a_service_is_found_only_while_it_runs(tmp_path):
    with only_service(tmp_path) as announce:
        assert running_service(tmp_path) is None
        announce(SERVICE)
        assert running_service(tmp_path) == SERVICE
        with pytest.raises(InputError, match="another `flray serve`"):
            run_service(0, 0, 0)
        note = (tmp_path / NOTE).read_text()
    (tmp_path / NOTE).write_text(note)  # as a killed one leaves it
    assert running_service(tmp_path) is None


def test_the_option_wins_over_the_environment_and_that_over_the_service(monkeypatch):
    assert choose_address(None, SERVICE) == SERVICE.ray
    monkeypatch.setenv("RAY_ADDRESS", "http://cluster:8265/")
    assert choose_address(None, SERVICE) == "http://cluster:8265"
    assert choose_address("other:8265", SERVICE) == "http://other:8265"
    monkeypatch.setenv("RAY_ADDRESS", "cluster:6379")
    with pytest.raises(InputError, match="RAY_ADDRESS: cluster:6379 takes no jobs"):
        choose_address(None, SERVICE)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["defense=krun"], "Did you mean 'krum'"),
        (["clients.count=5000"], "clients"),
        (["data={name: npz, path: /cluster/set.npz}", "defense=median", "encryption=she"], "hides"),
        (["data={name: npz, path: /cluster/set.npz}"], "there is no cluster"),
    ],
)
def test_the_config_is_checked_first_as_far_as_the_data_here_allows(submit, overrides, message):
    with pytest.raises(InputError, match=message):
        submit(*overrides)


def test_a_cluster_that_does_not_answer(submit, port):
    with pytest.raises(InputError, match=f"cannot reach Ray's Jobs API at http://127.0.0.1:{port}"):
        submit(address=f"127.0.0.1:{port}")


def test_a_store_that_would_vanish_with_the_job(submit, port, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    with pytest.raises(InputError, match="MLFLOW_TRACKING_URI: .* a job cannot share"):
        submit(address=f"127.0.0.1:{port}")
