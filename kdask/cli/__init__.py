"""The `kdask` command. Heavy imports are deferred to the commands, so --help is instant."""

from kdask.cli.commands import main

__all__ = ["main"]
