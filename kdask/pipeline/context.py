"""The input, options and executor that every stage of a run uses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dask.task_spec import TaskRef

from kdask.core.options import Options
from kdask.execution.checkpoint import Checkpoint
from kdask.execution.passes import PassRunner
from kdask.execution.progress import Progress
from kdask.execution.runner import Runner
from kdask.io.source import Source


@dataclass(frozen=True, eq=False)
class RunContext:
    """A run's input and options, and the means to compute on them. It holds no stage's result."""

    source: Source
    options: Options
    runner: Runner
    passes: PassRunner
    progress: Progress
    checkpoint: Checkpoint | None

    def add_sample_task(
        self, name: str, function: Callable[..., Any], *args: Any, **task_options: bool
    ) -> TaskRef:
        """Add a task on the worker that holds the sample, which is slower to send than to use."""
        return self.runner.add_task(name, function, *args, worker=0, **task_options)

    def fetch(self, task: TaskRef) -> Any:
        """Compute `task` and return its value to the client."""
        return self.runner.compute(task)[0]

    def load_or_compute[T](self, name: str, compute: Callable[[], T]) -> T:
        """Return the value checkpointed as `name`; otherwise call `compute` and checkpoint that."""
        value: T | None = self.checkpoint.load(name) if self.checkpoint else None
        if value is None:
            value = compute()
            if self.checkpoint:
                self.checkpoint.save(name, value)
        return value

    def load_or_build_task(self, name: str, build_task: Callable[[], TaskRef]) -> TaskRef:
        """Like `load_or_compute`, for a value that stays on the workers unless checkpointed."""
        if self.checkpoint is None:
            return build_task()
        return self.runner.broadcast(
            name, self.load_or_compute(name, lambda: self.fetch(build_task()))
        )

    def run_stage[T](self, name: str, compute: Callable[[], T]) -> T:
        """Log the start of the stage `name`, then load or compute its value."""
        self.progress.start_stage(name)
        return self.load_or_compute(name, compute)
