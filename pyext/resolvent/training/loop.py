"""The training loop."""

import hashlib
import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from resolvent.saving import save
from resolvent.saving.architecture import describe
from resolvent.training import folder as files
from resolvent.training import team
from resolvent.training.batches import Examples, Group, batches, device_of, seed_for, to_device
from resolvent.training.settings import Settings
from resolvent.training.update import DivergenceError, Updater

Loss = Callable[[Any, Any], Tensor | Mapping[str, Tensor]]
Row = dict[str, float]


class Result(NamedTuple):
    score: float
    """The best validation score, or NaN without validation."""
    step: int
    """Where the returned weights are from."""
    curves: list[Row]


@dataclass
class _Progress:
    step: int = 0
    seconds: float = 0.0
    curves: list[Row] = field(default_factory=list)
    losses: dict[str, tuple[float, int]] = field(default_factory=dict)  # sums since the last row
    best_score: float = math.nan
    best_step: int = 0
    best_state: dict[str, Tensor] = field(default_factory=dict)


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
    run = _Run(model, settings, Updater(model, settings, groups), validate, constrain)
    run.identify({"number of examples": len(data), **(recipe or {})})
    device, leads = device_of(model), team.rank() == 0
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        if folder is not None and leads:
            run.folder = Path(folder)
            stack.enter_context(files.claimed(run.folder))
        run.resume()
        objective: nn.Module = _Objective(model, loss, settings)
        if team.size() > 1:
            objective = DistributedDataParallel(objective, find_unused_parameters=True)
        signals = stack.enter_context(_deferred_signals())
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
        else:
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
            for name, term in _named(terms, "loss", "loss").items():
                totals[name] = totals.get(name, 0) + share * term.mean()
        return totals


@dataclass
class _Run:
    model: nn.Module
    settings: Settings
    updater: Updater
    validate: Callable[[Any], float | Mapping[str, float]] | None
    constrain: Callable[[Any], None] | None
    folder: Path | None = None
    identity: dict[str, str] = field(default_factory=dict)
    progress: _Progress = field(default_factory=_Progress)

    def identify(self, recipe: Mapping[str, object]) -> None:
        shapes = [(name, tuple(value.shape)) for name, value in self.model.state_dict().items()]
        form = hashlib.sha256(repr((describe(self.model), shapes)).encode()).hexdigest()[:12]
        facts = {**asdict(self.settings), **recipe, "architecture": form}
        self.identity = {name: str(value) for name, value in facts.items()}

    def resume(self) -> None:
        state = team.from_leader(
            lambda: self.folder and files.read_checkpoint(self.folder, self.identity)
        )
        if state:
            self.model.load_state_dict(state["model"])
            self.updater.load_state_dict(state["updater"])
            self.progress = _Progress(**state["progress"])

    def advance(self, objective: nn.Module, batch: list[Group], signals: list[int]) -> bool:
        """Takes a step, and says whether any process was told to stop."""
        step, device = self.progress.step, device_of(self.model)
        seed = seed_for("step", self.settings.seed, step, team.rank())
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        self.model.train()
        terms = objective(batch)
        self.updater(terms["loss"], step)
        self._project()
        self.updater.average(step)

        stop = torch.tensor(float(len(signals)), device=device)
        shared = torch.stack([stop, *(term.detach().double() for term in terms.values())])
        if team.size() > 1:
            torch.distributed.all_reduce(shared)
        stopping, *values = (shared / team.size()).tolist()
        for name, value in zip(terms, values, strict=True):
            if math.isfinite(value):
                total, count = self.progress.losses.get(name, (0.0, 0))
                self.progress.losses[name] = total + value, count + 1
        self.progress.step += 1
        return stopping > 0

    def review(self) -> Row:
        """Scores the averaged weights, and remembers them if they are the best so far."""
        progress = self.progress
        row: Row = {"step": progress.step, "seconds": round(progress.seconds, 1), "loss": math.nan}
        row |= {name: total / count for name, (total, count) in progress.losses.items()}
        with self.updater.averaged():
            self._project()
            self.model.eval()
            row |= team.from_leader(self._scores)
            score = row.get("score", math.nan)
            if math.isnan(progress.best_score) or score > progress.best_score:
                progress.best_score, progress.best_step = score, progress.step
                state = self.model.state_dict()
                progress.best_state = {name: v.to("cpu", copy=True) for name, v in state.items()}
        progress.curves.append(row)
        progress.losses = {}
        if (
            progress.step == self.settings.steps
            and self.validate
            and math.isnan(progress.best_score)
        ):
            raise DivergenceError("every validation score was NaN; lower the learning rate")
        return row

    def keep(self) -> None:
        if self.folder is not None:
            state = {"model": self.model.state_dict(), "updater": self.updater.state_dict()}
            files.write_checkpoint(
                self.folder, {**state, "identity": self.identity, "progress": vars(self.progress)}
            )
            if self.progress.curves and self.progress.curves[-1]["step"] == self.progress.step:
                self.keep_results()

    def keep_results(self) -> None:
        if self.folder is None:
            return
        progress = self.progress
        files.write_table(self.folder / files.CURVES, progress.curves)
        live = {name: value.clone() for name, value in self.model.state_dict().items()}
        self.model.load_state_dict(progress.best_state)
        facts = {
            "recipe": json.dumps(self.identity),
            "step": progress.best_step,
            "score": progress.best_score,
        }
        save(self.model, self.folder / files.MODEL, notes={k: str(v) for k, v in facts.items()})
        self.model.load_state_dict(live)

    @torch.no_grad()
    def _scores(self) -> Row:
        if self.validate is None:
            return {}
        scores = _named(self.validate(self.model), "score", "validate")
        return {name: float(value) for name, value in scores.items()}

    @torch.no_grad()
    def _project(self) -> None:
        if self.constrain is not None:
            self.constrain(self.model)


def _named(values: Any, key: str, source: str) -> Mapping[str, Any]:
    if not isinstance(values, Mapping):
        return {key: values}
    if key not in values:
        raise ValueError(f"{source}: expected a dict with the key {key!r}, got {list(values)}")
    return values


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Lists Ctrl-C or SIGTERM, and delivers it on leaving. A second one acts at once."""
    caught: list[int] = []
    previous: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def defer(number: int, _: object) -> None:
        caught.append(number)
        restore()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, defer)
    try:
        yield caught
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
