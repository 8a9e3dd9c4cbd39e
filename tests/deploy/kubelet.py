"""A fake kubelet that runs a namespace's Pods from the image and reports their exit statuses.

Each Pod has a distinct loopback address, so the manifests' ports need no change.
"""

import json
import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.error import HTTPError

import psutil

from tests.deploy import pod_spec
from tests.deploy.processes import wait_until

INDEX_LABEL = "batch.kubernetes.io/job-completion-index"


def report_exit(namespace, pod, status):
    """Patch `pod` in `namespace` as terminated with the exit `status`."""
    (container,) = pod["spec"]["containers"]
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    state = {"terminated": {"exitCode": status, "finishedAt": now}}
    report = {
        "phase": "Failed" if status else "Succeeded",
        "containerStatuses": [{"name": container["name"], "state": state}],
    }
    namespace.request(f"pods/{pod['metadata']['name']}/status", "PATCH", {"status": report})


class Container:
    """The sandboxed container of `pod`, with the address `ip`. `status` is None until it exits."""

    def __init__(self, kubelet, pod, ip):
        self.pod, self.ip = pod, ip
        self.name = pod["metadata"]["name"]
        self.index = pod["metadata"]["labels"].get(INDEX_LABEL)
        self.hostname = pod["spec"].get("hostname", self.name)
        self.status = None
        self.is_reachable = True  # if false, it keeps running and its status is not reported
        self._kill_deadline = None
        self._kubelet = kubelet
        self._directory = kubelet.directory / self.name

    def start(self):
        """Start the container with its Pod's arguments, environment and volumes."""
        namespace, image, spec = self._kubelet.namespace, self._kubelet.image, self.pod["spec"]
        self.env = pod_spec.resolve_environment(namespace, self.pod, self.ip)
        reader, writer = os.pipe()
        command = image.build_command(
            [
                pod_spec.expand_variables(argument, self.env)
                for argument in spec["containers"][0]["args"]
            ],
            hosts=self._kubelet.hosts,
            mounts=pod_spec.create_mounts(namespace, self.pod, self._directory),
            user="{runAsUser}:{runAsGroup}".format_map(spec["securityContext"]),
            hostname=self.hostname,
            options=("--info-fd", str(writer)),
        )
        with (self._directory / "log").open("w") as log:
            self.sandbox = subprocess.Popen(
                command, env=image.env | self.env, stdout=log, stderr=log, pass_fds=[writer]
            )
        os.close(writer)
        with open(reader) as info:
            self._init_process = psutil.Process(json.load(info)["child-pid"])

    @property
    def log(self):
        """The container's stdout and stderr so far."""
        return (self._directory / "log").read_text()

    def list_processes(self):
        """Return the container's processes, starting with PID 1."""
        with suppress(psutil.NoSuchProcess):
            return [self._init_process, *self._init_process.children(recursive=True)]
        return []

    def send_signal(self, signal_number):
        """Send `signal_number` to the container's PID 1, if it exists."""
        with suppress(psutil.NoSuchProcess):
            self._init_process.send_signal(signal_number)

    def stop(self):
        """Send SIGTERM on the first call, and SIGKILL on calls after the grace period."""
        if self._kill_deadline is None:
            self._kill_deadline = (
                time.monotonic() + self.pod["spec"]["terminationGracePeriodSeconds"]
            )
            self.send_signal(signal.SIGTERM)
        elif time.monotonic() > self._kill_deadline:
            self.send_signal(signal.SIGKILL)


class Kubelet:
    """A node that syncs Pods only inside `run_until`, so that tests need no thread."""

    def __init__(self, namespace, image, directory):
        self.namespace, self.image, self.directory = namespace, image, directory
        self.containers = []
        self.hosts = directory / "hosts"
        self.hosts.touch()
        self._subnet = f"127.{random.randint(1, 254)}.{random.randint(0, 255)}"

    def run_until(self, condition, description):
        """Sync Pods until `condition()` is true, and return its value."""
        return wait_until(lambda: self._sync_pods() or condition(), description)

    def list_running(self):
        """Return the containers that have not exited."""
        return [container for container in self.containers if container.status is None]

    def list_at_index(self, index):
        """Return every container that has had the Job's completion `index`, oldest first."""
        return [container for container in self.containers if container.index == str(index)]

    def close(self):
        """Kill every running container."""
        for container in self.list_running():
            container.send_signal(signal.SIGKILL)
            container.sandbox.wait()

    def _sync_pods(self):
        """Report exited containers, stop deleted Pods and start new ones."""
        pods = {pod["metadata"]["name"]: pod for pod in self.namespace.list_pods()}
        for container in self.list_running():
            if not container.is_reachable:
                container.status = container.sandbox.poll()
            elif container.sandbox.poll() is not None:
                container.status = container.sandbox.returncode
                if container.name in pods:
                    report_exit(self.namespace, container.pod, container.status)
            elif "deletionTimestamp" in pods[container.name]["metadata"]:
                container.stop()
        unbound_pods = [pod for _, pod in sorted(pods.items()) if "nodeName" not in pod["spec"]]
        new_containers = [
            Container(self, pod, f"{self._subnet}.{host_number}")
            for host_number, pod in enumerate(
                filter(self._bind_pod, unbound_pods), len(self.containers) + 1
            )
        ]
        self._update_hosts_file(
            [container for container in self.list_running() if container.is_reachable]
            + new_containers
        )
        for container in new_containers:
            container.start()
            self.containers.append(container)

    def _bind_pod(self, pod):
        """Bind `pod` to this node. Return False if its Job has already deleted it."""
        name = pod["metadata"]["name"]
        binding = {"metadata": {"name": name}, "target": {"name": "fake-node"}}
        try:
            self.namespace.request(f"pods/{name}/binding", "POST", binding)
        except HTTPError as error:
            if error.code in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                return False
            raise
        self.namespace.request(f"pods/{name}/status", "PATCH", {"status": {"phase": "Running"}})
        return True

    def _update_hosts_file(self, containers):
        """Write the DNS names of `containers` to the shared hosts file."""
        services = self.namespace.request("services")["items"]
        text = "127.0.0.1 localhost\n"
        for container in containers:
            names = " ".join(pod_spec.list_dns_names(container.pod, services))
            text += f"{container.ip} {container.hostname} {names}\n"
        if text != self.hosts.read_text():
            self.hosts.write_text(text)
