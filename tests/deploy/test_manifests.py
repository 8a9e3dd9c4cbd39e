"""The manifests against a real API server and Job controller. No container runs here."""

import json

import pytest
import yaml

from tests.deploy.kubelet import INDEX_LABEL, report_exit
from tests.deploy.overlay import write_overlay
from tests.deploy.pod_spec import list_dns_names, matches_selector
from tests.deploy.processes import DEPLOY_DIRECTORY, TOOLS_DIRECTORY, run_process, wait_until

pytestmark = pytest.mark.deploy


def wait_for_pending_pods(namespace, count):
    """Wait until `namespace` has `count` pending Pods; return them by completion index."""

    def list_pending_pods():
        pods = [pod for pod in namespace.list_pods() if pod["status"]["phase"] == "Pending"]
        return len(pods) == count and sorted(
            pods, key=lambda p: p["metadata"]["labels"][INDEX_LABEL]
        )

    return wait_until(list_pending_pods, f"{count} Pods")


@pytest.mark.parametrize(("directory", "count"), [("kubernetes", 3), ("example", 5)])
def test_job_is_accepted_and_pods_are_restricted(namespace, directory, count):
    namespace.kubectl("apply", "--kustomize", DEPLOY_DIRECTORY / directory)
    for pod in wait_for_pending_pods(namespace, count):
        assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["scratch", "tls"]
        assert pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        assert pod["status"]["qosClass"] == "Guaranteed"


def test_namespace_warns_about_unrestricted_job(namespace):
    text = run_process(TOOLS_DIRECTORY / "kustomize", "build", DEPLOY_DIRECTORY / "kubernetes")
    unrestricted = text.replace("runAsNonRoot: true", "runAsNonRoot: false")
    with pytest.raises(RuntimeError, match="would violate PodSecurity"):
        namespace.kubectl("apply", "--filename=-", input=unrestricted)


@pytest.mark.usefixtures("daskjob_crd")
def test_crd_accepts_daskjob_and_rejects_unknown_fields(namespace):
    text = run_process(TOOLS_DIRECTORY / "kustomize", "build", DEPLOY_DIRECTORY / "daskjob")
    with pytest.raises(RuntimeError, match="unknown field"):
        namespace.kubectl("apply", "--filename=-", input=text.replace("replicas:", "replica:"))
    assert "daskjob.kubernetes.dask.org/kdask created" in namespace.kubectl(
        "apply", "--kustomize", DEPLOY_DIRECTORY / "daskjob"
    )


def test_jobs_in_one_namespace_are_isolated(namespace, tmp_path):
    for suffix in ("-a", "-b"):
        namespace.kubectl("apply", "--kustomize", write_overlay(tmp_path / "run", suffix=suffix))
    pods = wait_for_pending_pods(namespace, 6)
    services = namespace.request("services")["items"]
    policies = json.loads(namespace.kubectl("get", "networkpolicies", "--output=json"))["items"]
    for pod in pods:
        job = pod["metadata"]["ownerReferences"][0]["name"]
        index = pod["metadata"]["labels"][INDEX_LABEL]
        assert list(list_dns_names(pod, services)) == [job, f"{job}-{index}.{job}"]
        (policy,) = (
            p for p in policies if matches_selector(p["spec"]["podSelector"]["matchLabels"], pod)
        )
        assert policy["metadata"]["name"] == job
        (rule,) = policy["spec"]["ingress"]
        assert rule["from"] == [{"podSelector": policy["spec"]["podSelector"]}]


def test_leader_past_backoff_limit_terminates_workers(namespace, tmp_path):
    overlay = write_overlay(tmp_path, job={"backoffLimitPerIndex": 1})
    namespace.kubectl("apply", "--kustomize", overlay)
    leader, *_ = wait_for_pending_pods(namespace, 3)
    report_exit(namespace, leader, 1)
    replacement, *_ = wait_for_pending_pods(namespace, 3)
    assert replacement["spec"]["hostname"] == leader["spec"]["hostname"]
    assert namespace.get_job_end_condition("kdask-example") is None

    report_exit(namespace, replacement, 1)
    end_condition = wait_until(
        lambda: namespace.get_job_end_condition("kdask-example"), "the Job's end"
    )
    assert (end_condition["type"], end_condition["reason"]) == (
        "Failed",
        "MaxFailedIndexesExceeded",
    )
    wait_until(lambda: len(namespace.list_pods()) == 2, "the workers' removal")
    assert {pod["status"]["phase"] for pod in namespace.list_pods()} == {"Failed"}


@pytest.mark.usefixtures("daskjob_crd")
def test_documented_overlays_are_accepted(namespace, tmp_path):
    page = (DEPLOY_DIRECTORY.parent / "docs" / "kubernetes.md").read_text()
    resize, daskjob = (yaml.safe_load(part.split("```")[0]) for part in page.split("```yaml")[1:])
    for overrides, base, expected in (
        (resize, "kubernetes", "16Gi"),
        (daskjob, "daskjob", "replicas: 8"),
    ):
        path = write_overlay(tmp_path / base, base=base, suffix=f"-{base}") / "kustomization.yaml"
        overrides.pop("resources", None)
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | overrides))
        assert expected in namespace.kubectl("apply", "--kustomize", path.parent, "--output=yaml")
