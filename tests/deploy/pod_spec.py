"""Resolution of a Pod's environment, arguments and volumes from its spec, as a kubelet does."""

import math
import re
from base64 import b64decode

from dask.utils import parse_bytes

from tests.deploy.image import make_shared_directory


def resolve_environment(namespace, pod, ip):
    """Return the environment variables of `pod`, whose address is `ip`."""
    (container,) = pod["spec"]["containers"]
    env = {}
    for source in container["envFrom"]:
        if "configMapRef" in source:
            env |= namespace.request(f"configmaps/{source['configMapRef']['name']}")["data"]
        else:
            env |= _read_secret(namespace, source["secretRef"]["name"])
    for entry in container["env"]:
        match entry:
            case {"value": text}:
                value = expand_variables(text, env)
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                value = _get_field(pod | {"status": {"podIP": ip}}, path)
            case {"valueFrom": {"resourceFieldRef": {"resource": path}}}:
                value = str(_parse_quantity(_get_field(container["resources"], path)))
            case _:
                raise ValueError(f"Unsupported environment entry: {entry}.")
        env[entry["name"]] = value
    return env


def expand_variables(text, env):
    """Replace each $(NAME) in `text` that `env` defines."""
    return re.sub(r"\$\((\w+)\)", lambda match: env.get(match[1], match[0]), text)


def create_mounts(namespace, pod, directory):
    """Create the volumes of `pod` in `directory`; return {mount path: (host path, writable)}."""
    for volume in pod["spec"]["volumes"]:
        path = make_shared_directory(directory / volume["name"])
        if "emptyDir" not in volume:
            for name, text in _read_secret(namespace, volume["secret"]["secretName"]).items():
                (path / name).write_text(text)
    return {
        mount["mountPath"]: (directory / mount["name"], not mount.get("readOnly"))
        for mount in pod["spec"]["containers"][0]["volumeMounts"]
    }


def list_dns_names(pod, services):
    """Yield the names that cluster DNS would resolve to `pod`, given `services`."""
    spec = pod["spec"]
    for service in services:
        name = service["metadata"]["name"]
        if matches_selector(service["spec"]["selector"], pod):
            yield name
            if service["spec"]["clusterIP"] == "None" and spec.get("subdomain") == name:
                yield f"{spec['hostname']}.{name}"


def matches_selector(selector, pod):
    """Return whether `pod` has every label in `selector`."""
    return selector.items() <= pod["metadata"]["labels"].items()


def _read_secret(namespace, name):
    """Return the decoded data of the Secret `name`."""
    data = namespace.request(f"secrets/{name}")["data"]
    return {key: b64decode(value).decode() for key, value in data.items()}


def _get_field(value, path):
    """Return the item of the nested mapping `value` at the Kubernetes field `path`."""
    for name, quoted in re.findall(r"(\w+)|\['(.*?)'\]", path):
        value = value[name or quoted]
    return value


def _parse_quantity(quantity):
    """Parse a Kubernetes `quantity` into CPUs, rounded up, or bytes."""
    if quantity.endswith("m"):
        return math.ceil(int(quantity[:-1]) / 1000)
    return parse_bytes(quantity)
