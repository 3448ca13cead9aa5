"""The state of a training run: its steps, its best weights, and what it keeps on disk."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from resolvent.saving import save
from resolvent.saving.architecture import describe
from resolvent.training import folder as files
from resolvent.training import team
from resolvent.training.batches import (
    Examples,
    Group,
    device_of,
    sample_of,
    seed_for,
)
from resolvent.training.folder import short_digest
from resolvent.training.settings import Settings
from resolvent.training.update import DivergenceError, Updater

Row = dict[str, float]


@dataclass
class _Progress:
    step: int = 0
    seconds: float = 0.0
    curves: list[Row] = field(default_factory=list)
    losses: dict[str, tuple[float, int]] = field(default_factory=dict)  # sums since the last row
    best_score: float = math.nan
    best_step: int = 0
    best_state: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class Run:
    model: nn.Module
    settings: Settings
    updater: Updater
    validate: Callable[[Any], float | Mapping[str, float]] | None
    constrain: Callable[[Any], None] | None
    folder: Path | None = None
    identity: dict[str, str] = field(default_factory=dict)
    sample: list[float] | None = None
    progress: _Progress = field(default_factory=_Progress)

    def identify(self, data: Examples, recipe: Mapping[str, object]) -> None:
        shapes = [(name, tuple(value.shape)) for name, value in self.model.state_dict().items()]
        names = {weight: name for name, weight in self.model.named_parameters()}
        groups = [
            (
                [names[weight] for weight in group["params"] if weight.requires_grad],
                [group[key] for key in ("lr", "betas", "weight_decay")],
            )
            for group in self.updater.optimizer.param_groups
        ]
        facts = {
            **asdict(self.settings),
            **recipe,
            "number of examples": len(data),
            "architecture": short_digest((describe(self.model), shapes)),
            "choice of weights and rates": short_digest(groups),
        }
        self.identity = {name: str(value) for name, value in facts.items()}
        self.sample = sample_of(data)

    def resume(self, state: Mapping[str, Any]) -> None:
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
            state = {
                "identity": self.identity,
                "sample": self.sample,
                "model": self.model.state_dict(),
                "updater": self.updater.state_dict(),
                "progress": vars(self.progress),
            }
            files.write_checkpoint(self.folder, state)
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
        scores = named(self.validate(self.model), "score", "validate")
        return {name: float(value) for name, value in scores.items()}

    @torch.no_grad()
    def _project(self) -> None:
        if self.constrain is not None:
            self.constrain(self.model)


def named(values: Any, key: str, source: str) -> Mapping[str, Any]:
    if not isinstance(values, Mapping):
        return {key: values}
    if key not in values:
        raise ValueError(f"{source}: expected a dict with the key {key!r}, got {list(values)}")
    return values
