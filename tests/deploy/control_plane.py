"""A real etcd, API server and controller manager on loopback, with no nodes."""

import json
import secrets
import ssl
from contextlib import ExitStack, contextmanager, suppress
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from tests.deploy.processes import (
    TIMEOUT_SECONDS,
    TOOLS_DIRECTORY,
    find_free_ports,
    is_listening,
    run_process,
    start_server,
    wait_until,
)


class ControlPlane:
    """The credentials of, and a client for, an API server on `port`, with files in `directory`."""

    def __init__(self, directory, port):
        self.url = f"https://127.0.0.1:{port}"
        self.token = secrets.token_hex()
        self.certificate = directory / "server.crt"
        self.key = directory / "server.key"
        self.flags = [f"--kubeconfig={directory}/kubeconfig", f"--cache-dir={directory}/cache"]
        run_process(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
            *("-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", self.key, "-out", self.certificate),
        )
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (directory / "kubeconfig").write_text(json.dumps(config))
        (directory / "tokens").write_text(f"{self.token},test,test,system:masters\n")
        ssl_context = ssl.create_default_context(cafile=self.certificate)
        self._opener = build_opener(ProxyHandler({}), HTTPSHandler(context=ssl_context))

    def kubectl(self, *arguments, **options):
        """Run kubectl with `arguments`, treating warnings as errors, and return its stdout."""
        return run_process(
            TOOLS_DIRECTORY / "kubectl", *self.flags, "--warnings-as-errors", *arguments, **options
        )

    def request(self, path, method="GET", body=None):
        """Call the API at `path` and return the JSON response. This is faster than kubectl."""
        content_type = "merge-patch+json" if method == "PATCH" else "json"
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": f"application/{content_type}",
        }
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, headers, method=method)
        with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)

    def has_resource(self, path):
        """Return whether a GET request for `path` succeeds."""
        with suppress(OSError):
            return bool(self.request(path))
        return False


class Namespace:
    """A new namespace that enforces, and warns about, the restricted Pod Security level."""

    def __init__(self, control_plane, name):
        self.control_plane, self.name = control_plane, name
        self.path = f"/api/v1/namespaces/{name}"
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        control_plane.request(
            "/api/v1/namespaces", "POST", {"metadata": {"name": name, "labels": labels}}
        )
        wait_until(
            lambda: control_plane.has_resource(f"{self.path}/serviceaccounts/default"),
            "a service account",
        )

    def kubectl(self, *arguments, **options):
        """Run kubectl with `arguments` in this namespace, and return its stdout."""
        return self.control_plane.kubectl(f"--namespace={self.name}", *arguments, **options)

    def request(self, path, method="GET", body=None):
        """Call the API at `path`, relative to this namespace."""
        return self.control_plane.request(f"{self.path}/{path}", method, body)

    def list_pods(self):
        """Return the Pods of this namespace."""
        return self.request("pods")["items"]

    def get_job_end_condition(self, name):
        """Return the Complete or Failed condition of the Job `name`, or None if it is active."""
        job = self.control_plane.request(f"/apis/batch/v1/namespaces/{self.name}/jobs/{name}")
        conditions = job["status"].get("conditions", [])
        return next(
            (condition for condition in conditions if condition["type"] in ("Complete", "Failed")),
            None,
        )


@contextmanager
def start_control_plane(directory):
    """Start etcd, the API server and the controller manager in `directory`; yield a client."""
    etcd_port, peer_port, api_port = find_free_ports(3)
    control_plane = ControlPlane(directory, api_port)
    etcd_url, peer_url = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
    etcd = [
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
    ]
    api_server = [
        f"--etcd-servers={etcd_url}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={api_port}",
        f"--tls-cert-file={control_plane.certificate}",
        f"--tls-private-key-file={control_plane.key}",
        "--token-auth-file=tokens",
        "--authorization-mode=RBAC",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        f"--service-account-issuer={control_plane.url}",
        f"--service-account-key-file={control_plane.key}",
        f"--service-account-signing-key-file={control_plane.key}",
    ]
    manager = [
        "--kubeconfig=kubeconfig",
        "--controllers=job,serviceaccount,garbagecollector",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    default_namespace = "/api/v1/namespaces/default"
    with ExitStack() as stack:
        for tool, arguments, is_ready in (
            ("etcd", etcd, lambda: is_listening("127.0.0.1", etcd_port)),
            ("kube-apiserver", api_server, lambda: control_plane.has_resource(default_namespace)),
            (
                "kube-controller-manager",
                manager,
                lambda: control_plane.has_resource(f"{default_namespace}/serviceaccounts/default"),
            ),
        ):
            stack.enter_context(start_server(tool, arguments, directory, is_ready))
        yield control_plane
