"""End-to-end runs of the Job's Pods, from the image and against MinIO."""

import json
import signal
import socket
import ssl

import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from distributed import Client
from distributed.comm import CommClosedError

import kdask
from kdask.cli.lease import acquire_lease
from tests.deploy.overlay import write_overlay
from tests.deploy.pod_spec import matches_selector
from tests.deploy.processes import TIMEOUT_SECONDS
from tests.execution.support import is_same_partition

pytestmark = pytest.mark.deploy


class JobRun:
    """A run on the input URL `data`: its settings, its Job and its output directory in `bucket`."""

    def __init__(self, kubelet, s3, bucket, data):
        self.kubelet, self.s3, self.namespace = kubelet, s3, kubelet.namespace
        self.directory = f"{bucket}/clusters"
        self.settings = {"INPUT_URL": data, "OUTPUT_URL": self.directory, "OPTIONS": "--k 1-8"}

    def apply(self, name="run", **changes):
        """Create the Job `kdask-{name}`, with `changes` to the settings."""
        self.name = f"kdask-{name}"
        path = write_overlay(
            self.kubelet.directory / name, suffix=f"-{name}", **self.settings | changes
        )
        self.namespace.kubectl("apply", "--kustomize", path)

    def run_until(self, condition, description):
        """Sync Pods until `condition()` is true; fail if the Job ends first."""
        self.kubelet.run_until(
            lambda: condition() or self.namespace.get_job_end_condition(self.name), description
        )
        assert condition(), f"The Job ended before {description}."

    def wait_for_end(self):
        """Wait for the Job to end with no process left; return its condition type and reason."""
        end_condition = self.kubelet.run_until(
            lambda: self.namespace.get_job_end_condition(self.name), "the Job's end"
        )
        assert not self.kubelet.list_running()
        assert not [
            process
            for container in self.kubelet.containers
            for process in container.list_processes()
        ]
        return end_condition["type"], end_condition["reason"]

    def list_outputs(self, name=""):
        """Return the details of the files under `name` in the output directory."""
        return self.s3.find(f"{self.directory}/{name}", detail=True)

    def wait_for_first_checkpoint(self):
        """Wait until the first stage is checkpointed, and assert that no result exists yet."""
        self.run_until(lambda: self.list_outputs("checkpoint/survey.npz"), "a checkpoint")
        assert not self.list_outputs("result.json")


@pytest.fixture
def job_run(kubelet, s3, bucket, points_url):
    """Return a run on `points_url` that has not been applied yet."""
    return JobRun(kubelet, s3, bucket, points_url)


@pytest.fixture
def check_outputs(job_run, points, local_result, storage_env):
    """Return a function that asserts that the outputs match `local_result` and leak no key."""

    def assert_outputs():
        rec = kdask.load(f"{job_run.directory}/result.json")
        assert rec.k == local_result.k == 5
        assert (rec.picks, rec.confidence) == (local_result.picks, local_result.confidence)
        # A Pod may pick another BLAS kernel than this process, and so round differently.
        np.testing.assert_allclose(rec.scores, local_result.scores, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(rec.centers(), local_result.centers(), atol=1e-5)
        labels = zarr.open_array(f"{job_run.directory}/labels.zarr", mode="r")[:]
        np.testing.assert_array_equal(labels, local_result.predict(points))
        texts = [
            job_run.s3.read_text(f"{job_run.directory}/{name}")
            for name in ("report.html", "result.json")
        ]
        assert "</html>" in texts[0]
        for text in texts + [container.log for container in job_run.kubelet.containers]:
            assert storage_env["AWS_SECRET_ACCESS_KEY"] not in text

    return assert_outputs


def has_registered(container, times=1):
    """Return whether the worker `container` has registered with a scheduler `times` times."""
    return container.log.count("Registered to") >= times


def test_job_matches_local_result_and_later_job_keeps_it(job_run, kubelet, check_outputs):
    job_run.apply(OPTIONS="--k 1-8 --wait-for-workers 2")
    assert job_run.wait_for_end() == ("Complete", "SuccessPolicy")
    assert [container.status for container in kubelet.containers] == [0, 143, 143]
    check_outputs()
    for worker in kubelet.containers[1:]:
        log = " ".join(worker.log.split())
        assert "Threads: 2" in log
        assert "Memory: 4.00 GiB" in log

    before = job_run.list_outputs()
    job_run.apply("later", OPTIONS="--k 1-3", job={"backoffLimitPerIndex": 0})
    assert job_run.wait_for_end() == ("Failed", "MaxFailedIndexesExceeded")
    assert "already contains result.json" in kubelet.list_at_index(0)[-1].log
    assert job_run.list_outputs() == before


@pytest.mark.parametrize(
    ("name", "read"), [("labels.parquet", pd.read_parquet), ("labels.csv", pd.read_csv)]
)
def test_job_labels_a_csv_by_its_ids(job_run, bucket, points, local_result, name, read):
    rows = points[:5_000]
    table = pd.DataFrame(rows).add_prefix("x").assign(member=np.arange(len(rows))[::-1])
    table.to_csv(f"{bucket}/members.csv", index=False)
    job_run.apply(INPUT_URL=f"{bucket}/members.csv", LABELS=name, OPTIONS="--id-column member")
    assert job_run.wait_for_end() == ("Complete", "SuccessPolicy")
    labels = read(f"{job_run.directory}/{name}")
    np.testing.assert_array_equal(labels["member"], table["member"])
    assert is_same_partition(labels["cluster"], local_result.predict(rows))


def test_job_survives_a_killed_worker(job_run, kubelet, check_outputs):
    job_run.apply(OPTIONS="--k 1-8 --wait-for-workers 2")
    job_run.wait_for_first_checkpoint()
    kubelet.list_at_index(1)[0].send_signal(signal.SIGKILL)
    assert job_run.wait_for_end() == ("Complete", "SuccessPolicy")
    assert kubelet.list_at_index(1)[0].status == 137
    assert [leader.status for leader in kubelet.list_at_index(0)] == [0]
    check_outputs()


def test_killed_leader_resumes_and_workers_reconnect(job_run, kubelet, check_outputs):
    job_run.apply(OPTIONS="--k 1-8 --wait-for-workers 2")
    job_run.wait_for_first_checkpoint()
    kubelet.list_at_index(0)[0].send_signal(signal.SIGKILL)
    assert job_run.wait_for_end() == ("Complete", "SuccessPolicy")
    first, second = kubelet.list_at_index(0)
    assert (first.status, second.status) == (137, 0)
    assert "survey: resumed from the checkpoint" in second.log
    assert "survey: resumed from the checkpoint" not in first.log
    for index in (1, 2):
        (worker,) = kubelet.list_at_index(index)
        assert has_registered(worker, times=2)
    check_outputs()


def test_unreachable_leader_is_replaced_and_exits(job_run, kubelet, check_outputs):
    job_run.apply(OPTIONS="--k 1-8 --wait-for-workers 2")
    job_run.wait_for_first_checkpoint()
    (first,) = kubelet.list_at_index(0)
    first.is_reachable = False
    # Simulate a partition: the scheduler is lost, but the leader can still reach the store.
    launcher, *others = first.list_processes()
    for process in (launcher, *others):
        process.suspend()
    scheduler = next(process for process in others if "scheduler" in process.cmdline())
    scheduler.kill()
    # As Kubernetes does once the Pod's toleration has expired.
    job_run.namespace.request(f"pods/{first.name}", "DELETE")
    kubelet.run_until(
        lambda: job_run.list_outputs("result.json") and kubelet.list_at_index(0)[-1].status == 0,
        "a result",
    )
    assert "survey: resumed from the checkpoint" in kubelet.list_at_index(0)[1].log
    check_outputs()

    before = job_run.list_outputs()
    launcher.resume()
    kubelet.run_until(lambda: first.status is not None, "the old leader's end")
    assert first.status == 1
    assert job_run.list_outputs() == before


def test_missing_input_fails_job_without_second_read(job_run, kubelet, bucket):
    job_run.apply(INPUT_URL=f"{bucket}/typo.zarr", job={"backoffLimitPerIndex": 1})
    assert job_run.wait_for_end() == ("Failed", "MaxFailedIndexesExceeded")
    leader, replacement = kubelet.list_at_index(0)
    assert leader.status == replacement.status == 2
    assert f"{bucket}/typo.zarr" in leader.log
    assert "Traceback" not in leader.log
    assert "input was rejected" in replacement.log
    assert [path.rpartition("/")[2] for path in job_run.list_outputs()] == ["run-id"]


@pytest.mark.usefixtures("daskjob_crd")
def test_daskjob_pods_resume_evicted_run(job_run, kubelet, namespace, check_outputs):
    # The files of a runner with another UID that was evicted while writing labels.
    with acquire_lease(job_run.directory, "evicted"):
        job_run.s3.pipe_file(f"{job_run.directory}/labels.zarr/kdask-draft-{0:032}/c/0", b"a chunk")
    job_run.apply(base="daskjob")
    spec = json.loads(namespace.kubectl("get", "daskjob", job_run.name, "--output=json"))["spec"]
    cluster = spec["cluster"]["spec"]
    # Emulate the operator, which gives the Service this name and the Pods these labels.
    service = {
        "metadata": {"name": f"{job_run.name}-scheduler"},
        "spec": cluster["scheduler"]["service"],
    }
    namespace.request("services", "POST", service)
    components = {
        "job-runner": spec["job"],
        "scheduler": cluster["scheduler"],
        "worker": cluster["worker"],
    }
    for role, component in components.items():
        labels = {"dask.org/cluster-name": job_run.name, "dask.org/component": role}
        metadata = {"name": role, "labels": labels}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": component["spec"]}
        namespace.kubectl("create", "--filename=-", input=json.dumps(pod))
    kubelet.run_until(lambda: len(kubelet.list_running()) < len(kubelet.containers), "a Pod's end")
    assert [container.status for container in kubelet.containers] == [0, None, None]
    check_outputs()
    check_ports(job_run, kubelet.list_running())


def check_ports(job_run, containers):
    """Assert that `containers` expose exactly the ports that the NetworkPolicy lists."""
    policy = json.loads(
        job_run.namespace.kubectl("get", "networkpolicy", job_run.name, "--output=json")
    )
    exposed_ports = set()
    for container in containers:
        assert matches_selector(policy["spec"]["podSelector"]["matchLabels"], container.pod)
        for process in container.list_processes():
            for connection in process.net_connections():
                if connection.status == psutil.CONN_LISTEN and connection.laddr.ip != "127.0.0.1":
                    assert connection.laddr.ip == container.ip
                    exposed_ports.add(connection.laddr.port)
    assert exposed_ports == {entry["port"] for entry in policy["spec"]["ingress"][0]["ports"]}


def read_handshake(address, authority=None, certificate=None):
    """Return the first bytes from the Dask server at `address`, or b"" if it rejects the client.

    TLS is used if `authority` is a CA file. `certificate` is the client's (certificate, key).
    """
    connection = socket.create_connection(address, timeout=TIMEOUT_SECONDS)
    try:
        if authority:
            context = ssl.create_default_context(cafile=authority)
            context.check_hostname = False
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if certificate:
                context.load_cert_chain(*certificate)
            connection = context.wrap_socket(connection)
        else:
            connection.sendall(bytes(64))
        return connection.recv(4096)
    except ssl.SSLError, ConnectionError:
        return b""
    finally:
        connection.close()


def test_connections_require_cluster_certificate(job_run, kubelet, control_plane):
    # The scheduler stays up while the leader waits for a second worker, which is never created.
    job_run.apply(OPTIONS="--wait-for-workers 2", job={"completions": 2, "parallelism": 2})
    job_run.run_until(
        lambda: kubelet.list_at_index(1) and has_registered(kubelet.list_at_index(1)[0]),
        "the worker's start",
    )
    leader, worker = kubelet.containers
    check_ports(job_run, [leader, worker])
    certificate, key = (
        kubelet.directory / leader.name / "tls" / name for name in ("tls.crt", "tls.key")
    )
    for address in ((leader.ip, 8786), (worker.ip, 8788)):
        assert b"pickle-protocol" in read_handshake(address, certificate, (certificate, key))
        assert not read_handshake(address, certificate)
        assert not read_handshake(
            address, certificate, (control_plane.certificate, control_plane.key)
        )
        assert b"pickle-protocol" not in read_handshake(address)
    with pytest.raises(CommClosedError):
        Client(f"tcp://{leader.ip}:8786", set_as_default=False)
