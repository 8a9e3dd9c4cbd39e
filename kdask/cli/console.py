"""Behavior shared by all commands: logging to stderr, signal handling and exit statuses."""

import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer
from typing import Any, NoReturn

import click

from kdask.cli.advice import translate_advice
from kdask.core import options
from kdask.core.errors import ClusterError, DataError, UnreachableError
from kdask.core.formatting import escape_unprintable
from kdask.io.redaction import redact_text

logger = logging.getLogger("kdask")

EXIT_FAILURE = 1
EXIT_BAD_INPUT = 2
# Shells report termination by a signal as this value plus the signal number.
EXIT_SIGNAL_BASE = 128
# Long enough for the finalizer that swallowed a signal to have returned.
RESEND_DELAY_SECONDS = 0.05


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, so that the stack unwinds and cleans up as it does on Ctrl-C."""


class EscapingFormatter(logging.Formatter):
    """A log formatter that escapes terminal control characters."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        """Return the formatted `record`, with unprintable characters escaped."""
        return escape_unprintable(super().formatMessage(record))


def run_command(ctx: click.Context, invoke: Callable[[click.Context], Any]) -> Any:
    """Return `invoke(ctx)`, applying --quiet and --debug. On failure, print an error and exit."""
    quiet, debug = ctx.params.pop("quiet"), ctx.params.pop("debug")
    # A terminal gets a progress bar instead of the stage lines.
    hide_stages = quiet or sys.stderr.isatty()
    log_level = logging.DEBUG if debug else logging.WARNING if hide_stages else logging.INFO
    ctx.obj = {"quiet": quiet, "progress": False if quiet or debug else None}
    try:
        with _handle_signals(), _log_to_stderr(log_level):
            return invoke(ctx)
    except KeyboardInterrupt as interrupt:
        signal_number = _get_signal(interrupt)
        click.echo(f"Stopped by {signal_number.name}.", err=True)
        ctx.exit(EXIT_SIGNAL_BASE + signal_number)
    except BrokenPipeError:
        raise  # click ends quietly when the reader of stdout has gone
    except Exception as error:
        _exit_with_error(ctx, error, debug)


def _exit_with_error(ctx: click.Context, error: Exception, debug: bool) -> NoReturn:
    """Print `error`, with its traceback if `debug` is true, and exit with the matching status."""
    # Some limits on the options can be checked only once the data is open.
    origin = traceback.extract_tb(error.__traceback__)[-1].filename
    bad_input = isinstance(error, click.UsageError | DataError) or origin == options.__file__
    if debug:
        _print_error(ctx, "".join(traceback.format_exception(error)))
    if bad_input or isinstance(error, ClusterError | UnreachableError | ImportError):
        _print_error(ctx, f"Error: {format_advice(ctx, str(error))}")
    else:
        hint = "" if debug else "\nRun again with --debug for the traceback."
        _print_error(ctx, f"Error: {type(error).__name__}: {error}{hint}")
    ctx.exit(EXIT_BAD_INPUT if bad_input else EXIT_FAILURE)


def format_advice(ctx: click.Context, message: str) -> str:
    """Return `message` with its Python arguments written as the options of kdask's commands."""
    commands = getattr(ctx.find_root().command, "commands", {}).values()
    # Advice from `predict` or `show` may concern an option of the fit.
    options = [option for command in (*commands, ctx.command) for option in command.params]
    # In a message, k=3 states a value and is not advice.
    return translate_advice(message, [option for option in options if option.name != "k"])


def _print_error(ctx: click.Context, message: str) -> None:
    """Print `message` to stderr, with credentials redacted and control characters escaped."""
    message = redact_text(message, *ctx.params.values())
    # Later lines are indented, so that text from the data cannot imitate a kdask message.
    click.echo("\n  ".join(map(escape_unprintable, message.rstrip("\n").split("\n"))), err=True)


def _get_signal(interrupt: KeyboardInterrupt) -> signal.Signals:
    """Return the signal that raised `interrupt`."""
    return signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT


@contextmanager
def _handle_signals() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM, and resend an interrupt that Python discards."""

    def raise_terminated(*_: Any) -> NoReturn:
        raise Terminated

    def resend_signal(unraisable: Any) -> None:
        # Python drops an exception raised in a finalizer, or in Dask's garbage-collection timer.
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            Timer(
                RESEND_DELAY_SECONDS, os.kill, (os.getpid(), _get_signal(unraisable.exc_value))
            ).start()
        else:
            hook(unraisable)

    handler, hook = signal.signal(signal.SIGTERM, raise_terminated), sys.unraisablehook
    sys.unraisablehook = resend_signal
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
        sys.unraisablehook = hook


@contextmanager
def _log_to_stderr(level: int) -> Iterator[None]:
    """Write kdask's log records at or above `level` to stderr within the block."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(EscapingFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    previous = logger.level
    logger.addHandler(handler)
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous)
