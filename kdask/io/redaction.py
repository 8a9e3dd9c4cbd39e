"""Removing credentials from text, from exceptions and from every log record of the process.

Storage libraries log whole URLs and request headers, from threads of their own and to handlers that
kdask does not control. So importing this module, as each process that reads data does, wraps the
log record factory. It changes only records that contain a credential of a location in use.
"""

import logging
import os
import re
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

MASK = "***"
# Shorter values, such as "us" or "s3", are not secrets and occur inside ordinary words.
MIN_SECRET_LENGTH = 4
# The second alternative is a password with an unescaped slash, as AWS secret keys have.
USERINFO = re.compile(r"(\w*)://([^/\s]+|[^/\s:@\[]+:(?!:|\d*/)[^\s@]*)@")
QUERY = re.compile(r"(://[^\s?]*)\?(\S*)")
URL = re.compile(r"\w*://\S+")
HOST = re.compile(r"://([^/\s?:'\"]+)")
# In these schemes, the name before "@" is a container or a bucket.
CONTAINER_SCHEMES = frozenset({"abfs", "abfss", "az", "wasb", "wasbs", "oci"})
SECRET_NAME = re.compile("sig|token|key|secret|credential|password|connection_string", re.I)
# Every other string in `storage_options` is treated as a secret.
PUBLIC_OPTION = re.compile(
    "(region|account|profile)(_name)?|project|host|(target_)?protocol|cache_(storage|type)"
    "|default_cache_type|(aws_)?(region|allow_http)|signature_version|addressing_style|mode",
    re.I,
)
CLOUD_VARIABLE = re.compile("AWS_|AZURE_|GOOGLE_|FSSPEC_")

# Replaced whole under the lock, so that logging reads them without it.
_secrets: tuple[str, ...] = ()
_hosts: frozenset[str] = frozenset()
_registry_lock = threading.Lock()


def redact_urls(text: str | os.PathLike[str]) -> str:
    """Return `text` without the `user:password@` and `?query` of any URL in it."""
    return QUERY.sub(r"\1", USERINFO.sub(_remove_userinfo, os.fspath(text)))


def redact_text(text: str, *sources: Any) -> str:
    """Return `text` without URL credentials, and without the secrets in `sources`.

    Each source is a URL, a `storage_options` mapping, or a list or tuple of those.
    """
    return _mask_secrets(redact_urls(text), _sort_secrets(_find_secrets(sources)))


def format_redacted_error(error: BaseException, *sources: Any) -> str:
    """Return the type and message of `error` on one line, after `redact_text`."""
    # deltalake draws its chain of causes as a tree, with color codes.
    message = re.sub(r"\s*\x1b\[\d+m↳\x1b\[0m", ":", str(error)).strip()
    return redact_text(f"{type(error).__name__}: {message}", *sources)


def redact_exception(error: BaseException, *sources: Any) -> None:
    """Redact the arguments of `error` in place, and unlink its chain if that has a credential."""
    error.args = tuple(
        redact_text(argument, *sources) if isinstance(argument, str) else argument
        for argument in error.args
    )
    pending, seen = [error.__cause__, error.__context__], {id(error)}
    while pending:
        if (link := pending.pop()) is None or id(link) in seen:
            continue
        seen.add(id(link))
        pending += [link.__cause__, link.__context__]
        if redact_text(text := f"{link} {link!r}", *sources) != text:
            error.__cause__ = error.__context__ = None
            return


def register_secrets(*sources: Any) -> None:
    """Keep the credentials in `sources`, as for `redact_text`, out of this process's logs."""
    global _secrets, _hosts
    hosts = {
        host.lower()
        for _, value in _iterate_strings(sources)
        for host in HOST.findall(redact_urls(value))
    }
    secrets = set(_find_secrets(sources))
    if hosts <= _hosts and secrets.issubset(_secrets):
        return
    secrets.update(
        value
        for name, value in os.environ.items()
        if CLOUD_VARIABLE.match(name) and SECRET_NAME.search(name)
        if len(value) >= MIN_SECRET_LENGTH
    )
    with _registry_lock:
        _secrets, _hosts = _sort_secrets([*_secrets, *secrets]), _hosts | hosts


def _remove_userinfo(match: re.Match[str]) -> str:
    """Return the replacement for a `USERINFO` match: its scheme, unless it names a container."""
    return match[0] if _is_container(*match.groups()) else f"{match[1]}://"


def _is_container(scheme: str, userinfo: str) -> bool:
    """Return whether `userinfo`, the part of a URL before "@", is a container name."""
    return scheme.lower() in CONTAINER_SCHEMES and ":" not in userinfo


def _iterate_strings(source: Any, option: str | None = None) -> Iterator[tuple[str | None, str]]:
    """Yield each string in `source` with the name of its option, or None outside a mapping."""
    if isinstance(source, Mapping):
        for name, value in source.items():
            yield from _iterate_strings(value, str(name))
    elif isinstance(source, list | tuple):
        for item in source:
            yield from _iterate_strings(item, option)
    elif isinstance(source, str):
        yield option, source


def _find_secrets(sources: Any) -> Iterator[str]:
    """Yield the credentials in the URLs and storage options `sources`, raw and URL-decoded."""
    for option, value in _iterate_strings(sources):
        secrets = []
        if re.match(r"[\w:+.-]*://", value) or (option is None and "://" in value):
            for scheme, userinfo in USERINFO.findall(value):
                if not _is_container(scheme, userinfo):
                    secrets.append(userinfo.partition(":")[2] or userinfo)
            for _, query in QUERY.findall(value):
                secrets += [query, *_find_secret_parameters(query)]
        elif option is not None and not PUBLIC_OPTION.fullmatch(option):
            # A header is "Bearer <token>", and a SAS token or connection string has parameters.
            secrets += [value, value.rpartition(" ")[2], *_find_secret_parameters(value)]
        for secret in secrets:
            yield from (
                text for text in (secret, unquote(secret)) if len(text) >= MIN_SECRET_LENGTH
            )


def _find_secret_parameters(query: str) -> list[str]:
    """Return the values of the parameters in `query` whose names match `SECRET_NAME`."""
    parameters = re.findall(r"([^&;=]+)=([^&;]+)", query)
    return [value for name, value in parameters if SECRET_NAME.search(name)]


def _sort_secrets(secrets: Iterable[str]) -> tuple[str, ...]:
    """Return `secrets` longest first, since one may contain another."""
    return tuple(sorted(set(secrets), key=len, reverse=True))


def _mask_secrets(text: str, secrets: Iterable[str]) -> str:
    """Return `text` with each of `secrets` replaced by `MASK`."""
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def _redact_log_text(text: str, logger_name: str) -> str:
    """Return log `text` without registered secrets or the credentials of storage URLs."""

    def redact_url(match: re.Match[str]) -> str:
        redacted = redact_urls(match[0])
        # fsspec also logs the targets of redirects, which are often signed URLs on another host.
        is_storage = logger_name.startswith(("fsspec", "kdask")) or not _hosts.isdisjoint(
            HOST.findall(redacted.lower())
        )
        return redacted if is_storage else match[0]

    return _mask_secrets(URL.sub(redact_url, text), _secrets)


def _create_redacted_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
    """Create a log record whose message and traceback are redacted."""
    record = _create_record(*args, **kwargs)
    try:
        message = record.getMessage()
        trace = "".join(traceback.format_exception(*record.exc_info)) if record.exc_info else ""
    except Exception:
        return record  # a malformed logging call, which its handler reports
    name = record.name or ""
    if (redacted := _redact_log_text(message, name)) != message:
        record.msg, record.args = redacted, ()
    if (redacted := _redact_log_text(trace, name)) != trace:
        record.exc_info, record.exc_text = None, redacted.rstrip("\n")
    return record


_create_record = logging.getLogRecordFactory()
logging.setLogRecordFactory(_create_redacted_record)
