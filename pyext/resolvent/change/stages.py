"""Pre-training and then joint training, as one resumable call."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from resolvent._checks import check_count
from resolvent.change.captioner import AttentiveModel, Captioner
from resolvent.change.captioning import Captioning
from resolvent.training import Result, Settings, evaluate, train
from resolvent.training.batches import Examples
from resolvent.training.loop import Row

_DEFAULT = Settings(steps=4000, batch_size=48)
_JOINT_SHARE, _JOINT_RATE = 0.1, 0.15
_PRETRAINING = "pretraining"


def train_on_pairs(
    model: AttentiveModel,
    pairs: Examples,
    settings: Settings = _DEFAULT,
    *,
    unlabelled: Examples = (),
    validation: Examples | None = None,
    joint_steps: int | None = None,
    folder: str | Path | None = None,
    report: Callable[[int, Row | None], None] | None = None,
    workers: int = 0,
) -> Result:
    """Train a `Captioner` or an `ImageOnlyDetector` on items (before, after, captions).

    Args:
        settings: Those of pre-training. Joint training takes them at a lower rate.
        unlabelled: Pairs (before, after) that each show a change, but have no caption.
        validation: Pairs whose likelihood chooses the weights of each stage.
        joint_steps: A tenth of `settings.steps` by default. Without language there are none.
        folder: Gets model.safetensors and checkpoints, from which the same call resumes.
        report: Is told each finished step, counted through both stages, and its row of the curves.
    """
    task = Captioning(model, pairs, unlabelled)
    speaks = isinstance(model, Captioner)
    if joint_steps is None:
        joint_steps = int(_JOINT_SHARE * settings.steps) if speaks else 0
    if check_count("joint_steps", joint_steps) and not speaks:
        raise ValueError(f"joint_steps: expected 0 for a model without language, got {joint_steps}")
    validate = None
    if validation is not None:
        if len(validation) == 0:
            raise ValueError("validation: expected at least one pair, got none")
        held = Captioning(model, validation)
        validate = functools.partial(evaluate, score=held.score, data=held)
    recipe = {"unlabelled pairs": len(unlabelled), "joint steps": joint_steps}
    run = functools.partial(train, model, data=task, validate=validate, workers=workers)
    if not joint_steps:
        return run(task.loss, settings=settings, folder=folder, recipe=recipe, report=report)

    inner = None if folder is None else Path(folder) / _PRETRAINING
    first = run(task.loss, settings=settings, folder=inner, recipe=recipe, report=report)

    def continued(row: Row) -> Row:
        earlier = first.curves[-1]
        return row | {key: row[key] + earlier[key] for key in ("step", "seconds")}

    def report_joint(step: int, row: Row | None) -> None:
        if report is not None:
            report(settings.steps + step, row and continued(row))

    joint = replace(
        settings,
        steps=joint_steps,
        learning_rate=_JOINT_RATE * settings.peak_rate,
        validations=max(1, settings.validations * joint_steps // settings.steps),
        seed=settings.seed + 1,
    )
    recipe["pre-training steps"] = settings.steps
    last = run(task.joint_loss, settings=joint, folder=folder, recipe=recipe, report=report_joint)
    curves = [*first.curves, *map(continued, last.curves)]
    return Result(last.score, settings.steps + last.step, curves)
