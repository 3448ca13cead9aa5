"""The training loop."""

import signal
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from resolvent.training import folder as files
from resolvent.training import team
from resolvent.training.batches import (
    Examples,
    Group,
    batches,
    device_of,
    to_device,
)
from resolvent.training.run import Row, Run, named
from resolvent.training.settings import Settings
from resolvent.training.signals import deferred_signals
from resolvent.training.update import Updater

Loss = Callable[[Any, Any], Tensor | Mapping[str, Tensor]]


class Result(NamedTuple):
    """How a training run went: its best score and step, and a row for each validation."""

    score: float
    """The best validation score, or NaN without validation."""
    step: int
    """Where the returned weights are from."""
    curves: list[Row]


def train(
    model: nn.Module,
    loss: Loss,
    data: Examples,
    settings: Settings | None = None,
    *,
    validate: Callable[[Any], float | Mapping[str, float]] | None = None,
    folder: str | Path | None = None,
    report: Callable[[int, Row | None], None] | None = None,
    constrain: Callable[[Any], None] | None = None,
    groups: Iterable[Mapping[str, Any]] | None = None,
    recipe: Mapping[str, object] | None = None,
    workers: int = 0,
    checkpoint_seconds: float = 60.0,
) -> Result:
    """Minimise loss(model, batch). The model ends in evaluation mode, with its best weights.

    Args:
        loss: Gives the mean over the batch, or a dict with that as "loss" and others to log.
        data: Examples: tensors, numbers and operators, in tuples or dicts.
        validate: Gives a score, higher being better, or a dict with that as "score".
        folder: Gets the best model, the curves and a checkpoint, from which the same call resumes.
        report: Is told each finished step, with its row of the curves if it has one.
        constrain: Projects the model's weights in place, after each step and after averaging.
        groups: Torch's parameter groups, for rates of their own.
        recipe: Whatever else defines the run. It is saved, and must match in order to resume.
        workers: Processes that prepare batches. They do not change the result.
    """
    settings = settings or Settings()
    if len(data) == 0:
        raise ValueError("data: expected at least one example, got none")
    if settings.batch_size < team.size():
        raise ValueError(
            f"batch_size: expected at least {team.size()}, one for each process, "
            f"got {settings.batch_size}"
        )
    run = Run(model, settings, Updater(model, settings, groups), validate, constrain)
    device, leads = device_of(model), team.rank() == 0
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())

        def open_folder() -> dict[str, Any] | None:
            if folder is None:
                return None
            run.identify(data, recipe or {})
            run.folder = Path(folder)
            stack.enter_context(files.claimed(run.folder))
            return files.read_checkpoint(run.folder, run.identity, run.sample)

        if state := team.from_leader(open_folder):
            run.resume(state)
        objective: nn.Module = _Objective(model, loss, settings)
        if team.size() > 1:
            objective = DistributedDataParallel(objective, find_unused_parameters=True)
            # Channels-last gradients cost a small copy, about which a user can do nothing.
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Grad strides do not match")
        signals = stack.enter_context(deferred_signals())
        kept = last = time.monotonic()
        for batch in batches(data, settings, run.progress.step, workers):
            stopping = run.advance(objective, batch, signals)
            now = time.monotonic()
            run.progress.seconds, last = run.progress.seconds + now - last, now
            row = run.review() if settings.validates_after(run.progress.step) else None
            if row or stopping or now - kept >= checkpoint_seconds:
                run.keep()
                kept = now
            if report is not None and leads:
                report(run.progress.step, row)
            if stopping:
                signals.append(signal.SIGINT)  # in case only another process got one
                break
        if run.progress.step == settings.steps:
            run.keep_results()
            model.load_state_dict(run.progress.best_state)
            model.eval()
    if run.progress.step < settings.steps:
        raise KeyboardInterrupt
    return Result(run.progress.best_score, run.progress.best_step, run.progress.curves)


class _Objective(nn.Module):
    """The whole loss is one forward pass, so it may call the model in any way under DDP."""

    def __init__(self, model: nn.Module, loss: Loss, settings: Settings) -> None:
        super().__init__()
        self.model, self.loss, self.settings = model, loss, settings

    def forward(self, batch: list[Group]) -> dict[str, Tensor]:
        """Terms whose mean over the processes is the mean over the whole batch."""
        device, dtype = device_of(self.model), getattr(torch, self.settings.precision)
        totals: dict[str, Any] = {}
        for examples, count in batch:
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                terms = self.loss(self.model, to_device(examples, device))
            share = count * team.size() / self.settings.batch_size
            for name, term in named(terms, "loss", "loss").items():
                totals[name] = totals.get(name, 0) + share * term.mean()
        return totals
