"""Generation of a Kustomize overlay from `deploy/example`."""

import os

import yaml

from tests.deploy.processes import DEPLOY_DIRECTORY


def write_overlay(directory, *, base="kubernetes", suffix="-example", job=None, **settings):
    """Write an overlay of `base` with `settings` to `directory`, and return `directory`.

    `suffix` is the `nameSuffix`, and `job` overrides fields of the Job's spec.
    """
    overlay = yaml.safe_load((DEPLOY_DIRECTORY / "example" / "kustomization.yaml").read_text())
    overlay["resources"] = [os.path.relpath(DEPLOY_DIRECTORY / base, directory)]
    overlay["nameSuffix"] = suffix
    (generator,) = overlay["configMapGenerator"]
    values = dict(line.split("=", 1) for line in generator["literals"]) | settings
    generator["literals"] = [f"{name}={value}" for name, value in values.items()]
    (entry,) = overlay.pop("patches")
    if base == "kubernetes":
        patch = yaml.safe_load(entry["patch"])
        patch["spec"] |= {"completions": 3, "parallelism": 3} | (job or {})
        overlay["patches"] = [{"patch": yaml.safe_dump(patch)}]
    directory.mkdir(exist_ok=True)
    (directory / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    return directory
