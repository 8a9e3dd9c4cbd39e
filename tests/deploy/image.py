"""A fake container engine that runs the Dockerfile's instructions under bubblewrap.

The host's system directories and Python substitute for the base image.
"""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

from tests.deploy.processes import DEPLOY_DIRECTORY, REPOSITORY_ROOT, TOOLS_DIRECTORY, run_process

PREFIX = Path("/opt/kdask")
PYTHON_HOME = Path(sys.base_prefix).resolve()
BASE_PATH = f"{PYTHON_HOME}/bin:/usr/bin:/bin"
SANDBOX = (
    TOOLS_DIRECTORY / "bwrap",
    "--unshare-pid",
    "--die-with-parent",
    "--proc",
    "/proc",
    "--dev",
    "/dev",
)


class Image:
    """The image that `deploy/Dockerfile` describes, built in `directory`."""

    def __init__(self, directory):
        self.directory = directory
        self.env = {"PATH": BASE_PATH}
        self.user = "0:0"
        self.entrypoint = []
        directory.chmod(0o755)
        text = (DEPLOY_DIRECTORY / "Dockerfile").read_text().replace("\\\n", "")
        for line in text.splitlines():
            if line and not line.startswith("#"):
                self._apply_instruction(*line.split(maxsplit=1))

    def _apply_instruction(self, instruction, argument_text):
        """Apply one Dockerfile `instruction` with its `argument_text`."""
        match instruction:
            case "COPY":
                self._apply_copy(*argument_text.split())
            case "RUN":
                self._apply_run(argument_text)
            case "ENV":
                argv = shlex.split(argument_text.replace("$PATH", self.env["PATH"]))
                self.env.update(word.split("=", 1) for word in argv)
            case "USER":
                self.user = argument_text
            case "ENTRYPOINT":
                self.entrypoint = json.loads(argument_text)
            case "FROM" | "CMD":
                pass
            case _:
                raise ValueError(f"Unsupported Dockerfile instruction: {instruction}.")

    def _apply_copy(self, *paths):
        """Copy the repository's files that match `paths[:-1]` to the directory `paths[-1]`."""
        target = self.directory / Path(paths[-1]).relative_to(PREFIX)
        target.mkdir(parents=True, exist_ok=True)
        ignore_caches = shutil.ignore_patterns("__pycache__")
        for pattern in paths[:-1]:
            for source in REPOSITORY_ROOT.glob(pattern):
                if source.is_dir():
                    shutil.copytree(source, target, ignore=ignore_caches, dirs_exist_ok=True)
                else:
                    shutil.copy(source, target)

    def _apply_run(self, script):
        """Run the shell `script` in a sandbox in which only the image and /tmp are writable."""
        # pip needs the host's configuration, in any directory, to reach its index.
        excluded_names = ("dev", "opt", "proc", "tmp")
        host_paths = [path for path in Path("/").iterdir() if path.name not in excluded_names]
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        run_process(
            *(*SANDBOX, *_make_read_only_binds(*host_paths, PYTHON_HOME), "--tmpfs", "/tmp"),
            *("--bind", self.directory, PREFIX, "--chdir", "/", "sh", "-c", script),
            env=env | self.env,
            timeout=1800,
        )

    def build_command(
        self, arguments, *, hosts, mounts, user=None, hostname="container", options=()
    ):
        """Return the command that runs `arguments` in a container with a read-only root.

        `mounts` maps container paths to (host path, writable). Names are resolved only from the
        file `hosts`. The user has no home directory and no entry in /etc/passwd.
        """
        nsswitch = hosts.with_name("nsswitch.conf")
        nsswitch.write_text("hosts: files\n")
        system_paths = ("/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/ld.so.cache", "/etc/ssl")
        argv = [*SANDBOX, *options, "--as-pid-1", "--unshare-uts", "--hostname", hostname]
        argv += _make_read_only_binds(*system_paths, PYTHON_HOME)
        files = {"/etc/hosts": hosts, "/etc/nsswitch.conf": nsswitch, PREFIX: self.directory}
        all_mounts = {
            container_path: (path, False) for container_path, path in files.items()
        } | mounts
        for container_path, (host_path, writable) in all_mounts.items():
            argv += ["--dir", Path(container_path).parent]
            argv += ["--bind" if writable else "--ro-bind", host_path, container_path]
        argv += ["--remount-ro", "/", "--chdir", "/"]
        uid, gid = (user or self.user).split(":")
        if os.geteuid() == 0:
            argv += ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
            argv += ["--pdeathsig=keep"]
        else:
            argv += ["--unshare-user", "--uid", uid, "--gid", gid]
        return [*argv, *self.entrypoint, *arguments]


def _make_read_only_binds(*paths):
    """Return the bubblewrap flags that mount each of `paths` read-only."""
    # By default, bubblewrap creates parent directories that only their owner can enter.
    return [
        flag for path in paths for flag in ("--dir", Path(path).parent, "--ro-bind-try", path, path)
    ]


def make_shared_directory(path):
    """Create and return a directory at `path` that the container's user can write to."""
    path.mkdir(parents=True)
    path.chmod(0o777)
    return path
