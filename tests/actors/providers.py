"""Stand-ins for EC2 and for Kubernetes with KubeRay's operator. A node is a process of theirs."""

import json
import os
import shlex
import ssl
import subprocess
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from ray.autoscaler.command_runner import CommandRunnerInterface
from ray.autoscaler.node_provider import NodeProvider

ADDRESS = "10.77.0.1"
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
NAMESPACE = "research"
# The nodes share one machine's ports and memory.
SHARING = (
    "--object-manager-port=0 --dashboard-agent-listen-port=0 --metrics-export-port=0 "
    "--min-worker-port=0 --max-worker-port=0 --object-store-memory=100000000"
)
# Ray's folder lies under /mnt, where a worker must not unpack a job over the head's copy. Workers
# start in turn, and again if need be: on a busy machine Ray gives up on its agents after 15 s.
WORKER = """
mount -t tmpfs none /mnt || exit
exec 9> ~/turn && flock 9
started() {{ grep -q "Ray runtime started" {log}; }}
(until started; do sleep 0.5; done; flock -u 9) &
until started; do {command}; done
"""


class Process:
    """While it has not been ended, a file in the home's `running` has its name."""

    def __init__(self, name, command, environment, is_worker=False):
        path, shell = Path.home() / f"{name}.log", ["bash", "-c"]
        if is_worker:
            shell = ["unshare", "--mount", *shell]
            command = WORKER.format(command=command, log=shlex.quote(str(path)))
        with path.open("w") as log:
            self._process = psutil.Popen([*shell, command], env=environment, stdout=log, stderr=log)
        self._mark = Path.home() / "running" / name
        self._mark.touch()

    def end(self):
        for process in [*self._process.children(recursive=True), self._process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        self._mark.unlink()


def new_name(group):
    return f"{group}-{uuid.uuid4().hex[:6]}"


class Instances(NodeProvider):
    """It lives in the autoscaler, whose own updater starts Ray on each of its nodes."""

    def __init__(self, provider_config, cluster_name):
        super().__init__(provider_config, cluster_name)
        self._tags = {"head": {"ray-node-type": "head", "ray-user-node-type": "head"}}
        self.processes = {}

    def non_terminated_nodes(self, tag_filters):
        return [id for id, tags in list(self._tags.items()) if tag_filters.items() <= tags.items()]

    def is_running(self, node_id):
        return node_id in self._tags

    def is_terminated(self, node_id):
        return node_id not in self._tags

    def node_tags(self, node_id):
        return self._tags.get(node_id, {})

    def set_node_tags(self, node_id, tags):
        self._tags[node_id].update(tags)

    def create_node(self, node_config, tags, count):
        for _ in range(count):
            self._tags[new_name(tags["ray-user-node-type"])] = dict(tags)

    def terminate_node(self, node_id):
        if process := self.processes.pop(node_id, None):
            process.end()
        self._tags.pop(node_id, None)

    def get_command_runner(self, log_prefix, node_id, *args, **kwargs):
        return Login(self, node_id)


class Login(CommandRunnerInterface):
    """In place of SSH. It runs `ray start` and nothing else: `ray stop` would end every node."""

    def __init__(self, provider, node_id):
        self._provider, self._node_id = provider, node_id

    def run(self, cmd=None, environment_variables=None, **kwargs):
        if "ray start" in cmd:
            given = {key: json.dumps(value) for key, value in environment_variables.items()}
            self._provider.processes[self._node_id] = Process(
                self._node_id, f"{cmd} --block {SHARING}", os.environ | given, is_worker=True
            )


class Kubernetes(HTTPServer):
    """The API that the head's account may use, and pods as KubeRay 1.5.1 builds them."""

    def __init__(self, cluster):
        super().__init__(("127.0.0.1", 0), Api)
        self.cluster, self.token, self.pods, self._processes = cluster, uuid.uuid4().hex, {}, {}
        cluster["metadata"]["namespace"] = NAMESPACE
        self.name = cluster["metadata"]["name"]
        ACCOUNT.mkdir(parents=True)
        (ACCOUNT / "token").write_text(self.token)
        (ACCOUNT / "namespace").write_text(NAMESPACE)
        certificate, key = ACCOUNT / "ca.crt", Path.home() / "api.key"
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api "
        command += "-addext subjectAltName=IP:127.0.0.1 -out"
        subprocess.run([*command.split(), certificate, "-keyout", key], check=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()
        self._environment = os.environ | {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT_HTTPS": str(self.server_port),
            "RAY_CLUSTER_NAME": self.name,
        }

    def start_head(self):
        group = self.cluster["spec"]["headGroupSpec"] | {"groupName": "headgroup"}
        pod = self._start(group, "head", "--head --no-monitor", RAY_enable_autoscaler_v2="true")
        command = (
            f"ray kuberay-autoscaler --cluster-name {self.name} --cluster-namespace {NAMESPACE}"
        )
        Process("autoscaler", command, self._environment | {"RAY_HEAD_POD_NAME": pod})

    def reconcile(self):
        for group in self.cluster["spec"]["workerGroupSpecs"]:
            for pod in group.get("scaleStrategy", {}).get("workersToDelete", []):
                if self.pods.pop(pod, None):
                    self._processes.pop(pod).end()
            groups = [pod["metadata"]["labels"]["ray.io/group"] for pod in self.pods.values()]
            for _ in range(group["replicas"] - groups.count(group["groupName"])):
                self._start(group, "worker", f"--address={ADDRESS}:6379")

    def _start(self, group, kind, options, **variables):
        name = new_name(group["groupName"])
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        parameters = {"num-cpus": limits["cpu"], "memory": int(limits["memory"][:-2]) << 30}
        parameters |= {"num-gpus": limits.get("nvidia.com/gpu", 0)} | group["rayStartParams"]
        options += "".join(f" --{key}={value}" for key, value in parameters.items())
        variables |= {
            "RAY_CLOUD_INSTANCE_ID": name,
            "RAY_NODE_TYPE_NAME": group["groupName"],
            "RAY_ADDRESS": f"{'127.0.0.1' if kind == 'head' else ADDRESS}:6379",
            "RAY_USAGE_STATS_KUBERAY_IN_USE": "1",
        }
        command = f"ray start {options} --block {SHARING}"
        self._processes[name] = Process(
            name, command, self._environment | variables, is_worker=kind == "worker"
        )
        labels = {"ray.io/node-type": kind, "ray.io/group": group["groupName"]}
        self.pods[name] = {
            "metadata": {"name": name, "labels": labels, "resourceVersion": "1"},
            "spec": group["template"]["spec"],
            "status": {"containerStatuses": [{"state": {"running": {}}}]},
        }
        return name


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        api, pods = self.server, f"/api/v1/namespaces/{NAMESPACE}/pods"
        found = {
            f"/apis/ray.io/v1/namespaces/{NAMESPACE}/rayclusters/{api.name}": api.cluster,
            pods: {"metadata": {"resourceVersion": "1"}, "items": list(api.pods.values())},
        } | {f"{pods}/{name}": pod for name, pod in api.pods.items()}
        if self.headers["Authorization"] != f"Bearer {api.token}":
            self.send_error(401)
        elif answer := found.get(urlsplit(self.path).path):
            body = json.dumps(answer).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
        else:
            self.send_error(404)

    def do_PATCH(self):
        for change in json.loads(self.rfile.read(int(self.headers["Content-Length"]))):
            _, spec, groups, number, key = change["path"].split("/")
            self.server.cluster[spec][groups][int(number)][key] = change["value"]
        self.server.reconcile()
        self.do_GET()

    def log_message(self, *args):
        pass
