"""Fixtures of the deployment tests: a control plane, MinIO, the image and a fake kubelet."""

import os
import secrets
import sys
import zipfile

import numpy as np
import pytest
import s3fs
import zarr

from tests.deploy.control_plane import Namespace, start_control_plane
from tests.deploy.image import Image
from tests.deploy.kubelet import Kubelet
from tests.deploy.processes import (
    DEPLOY_DIRECTORY,
    TOOLS_DIRECTORY,
    find_free_ports,
    is_listening,
    run_process,
    start_server,
    wait_until,
)


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    """Yield a running Kubernetes control plane."""
    with start_control_plane(tmp_path_factory.mktemp("plane")) as instance:
        yield instance


@pytest.fixture
def namespace(control_plane):
    """Return a new, empty namespace."""
    return Namespace(control_plane, f"test-{secrets.token_hex(4)}")


@pytest.fixture(scope="session")
def daskjob_crd(control_plane, tmp_path_factory):
    """Install the DaskJob custom resource definition from the dask-kubernetes wheel."""
    directory = tmp_path_factory.mktemp("operator")
    run_process(
        sys.executable, "-m", "pip", "download", "--no-deps", "-d", directory, "dask-kubernetes"
    )
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith("crds/daskjob.yaml"))
        path = wheel.extract(name, directory)
    control_plane.kubectl("create", "--warnings-as-errors=false", "--filename", path)
    wait_until(
        lambda: control_plane.has_resource("/apis/kubernetes.dask.org/v1/daskjobs"),
        "the DaskJob resource",
    )


@pytest.fixture(scope="session")
def storage_env(tmp_path_factory):
    """Start MinIO, and yield the environment variables that restrict S3 clients to it."""
    directory = tmp_path_factory.mktemp("minio")
    (port,) = find_free_ports(1)
    user, password = secrets.token_hex(8), secrets.token_hex(16)
    settings = {
        "HOME": str(directory),
        "MINIO_ROOT_USER": user,
        "MINIO_ROOT_PASSWORD": password,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    env = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": user,
        "AWS_SECRET_ACCESS_KEY": password,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    arguments = ["server", f"--address=127.0.0.1:{port}", "data"]
    with (
        start_server(
            "minio", arguments, directory, lambda: is_listening("127.0.0.1", port), settings
        ),
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in env.items():
            patch.setenv(name, value)
        yield env


@pytest.fixture(scope="session")
def s3(storage_env):
    """Return a file system for MinIO with no listing cache."""
    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    """Return the URL of a new, empty bucket."""
    url = f"s3://test-{secrets.token_hex(4)}"
    s3.mkdir(url)
    return url


@pytest.fixture(scope="session")
def points():
    """Return five well-separated clusters, with more rows than the search samples."""
    rng = np.random.default_rng(0)
    centers = 12 * np.eye(8)[:5]
    return (centers[rng.integers(5, size=400_000)] + rng.normal(size=(400_000, 8))).astype("f4")


@pytest.fixture(scope="session")
def points_url(s3, points):
    """Write `points` to MinIO as Zarr, and return the URL."""
    # The name has characters that a shell or Kubernetes' $(NAME) expansion would alter.
    url = "s3://input/my $(POD_IP); 'points'.zarr"
    s3.mkdir("input")
    zarr.create_array(url, data=points, chunks=(25_000, 8))
    return url


@pytest.fixture(scope="session")
def local_result(points):
    """Return the recommendation for `points`, computed in this process."""
    from kdask import recommend

    return recommend(points, range(1, 9))


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """Return the image built from the Dockerfile."""
    return Image(tmp_path_factory.mktemp("image"))


@pytest.fixture
def kubelet(namespace, image, storage_env, tmp_path):
    """Yield a fake kubelet for `namespace`, with both Secrets created as documented."""
    flags = [*namespace.control_plane.flags, f"--namespace={namespace.name}"]
    run_process(
        DEPLOY_DIRECTORY / "make-tls-secret.sh",
        *flags,
        env={"PATH": f"{TOOLS_DIRECTORY}:{os.environ['PATH']}"},
    )
    env_file = tmp_path / "storage.env"
    env_file.write_text("".join(f"{name}={value}\n" for name, value in storage_env.items()))
    namespace.kubectl("create", "secret", "generic", "kdask-storage", f"--from-env-file={env_file}")
    node = Kubelet(namespace, image, tmp_path)
    yield node
    node.close()
    for container in node.containers:
        print(f"--- {container.name}, exit status {container.status}\n{container.log}")
