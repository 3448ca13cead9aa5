"""``resolvent train``: from a folder of images or k-space to a model file."""

import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import torch
import torch.distributed as dist
import typer

from resolvent import training
from resolvent._output import replacing
from resolvent.cli import torchrun
from resolvent.cli.options import DeviceOption, find_model, parse_device
from resolvent.cli.terminal import diverted, note, progress_bar, say, show
from resolvent.cli.training_plan import Method, Net, Plan, Problem
from resolvent.cli.training_variational import training_options, tuning_settings
from resolvent.training import team
from resolvent.training.folder import CHECKPOINT, MODEL, SEARCH, check_absent, write_table

_SEARCHABLE = {
    "learning_rate": float,
    "weight_decay": float,
    "batch_size": int,
    "lam": float,
    "blocks": int,
    "width": int,
    "patch": int,
}
_DEFAULT_NOISE = {Problem.denoise: "0:50", Problem.kspace: "0"}
_HAS_NO_BLOCKS = (Method.de_grad, Method.de_prox, Method.de_admm, Method.postprocess)
_USES_LAM = (None, Method.modl, Method.admm, Method.de_admm, Method.preconditioned_neumann)


def _option(panel: str, text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, **more)


def train(
    data: Annotated[Path, typer.Argument(help="A folder of clean images, or of full k-space.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A folder for the model, curves and checkpoint.")
    ],
    problem: Annotated[
        Problem, _option("Data", "What to simulate; kspace reads measured scans.")
    ] = Problem.denoise,
    validation: Annotated[
        Path | None, _option("Data", "By default, a tenth of the files, at most 16.")
    ] = None,
    noise: Annotated[
        str | None,
        _option("Data", "SIGMA or LOW:HIGH, of 255. By default 0:50 to denoise, else 2.55."),
    ] = None,
    kernel: Annotated[Path | None, _option("Data", "The blur, for deblur.")] = None,
    factor: Annotated[
        float | None, _option("Data", "Of undersampling: 2 for upscale and inpaint, else 4.", min=1)
    ] = None,
    patch: Annotated[
        int | None, _option("Data", "Side of a crop: 64, or whole for MRI and CT.", min=1)
    ] = None,
    grey: Annotated[bool, _option("Data", "Convert colour images to grey.")] = False,
    key: Annotated[str | None, _option("Data", "Name of the array in .mat or .h5 files.")] = None,
    axes: Annotated[str | None, _option("Data", "Axes of the arrays, such as hwc or schw.")] = None,
    method: Annotated[Method | None, _option("Model", "By default modl; none to denoise.")] = None,
    network: Annotated[
        Net | None,
        _option("Model", "By default unet alone, and resnet in a loop. foe and tdv are energies."),
    ] = None,
    width: Annotated[
        int | None, _option("Model", "Features at the finest scale, or experts.", min=1)
    ] = None,
    blocks: Annotated[
        int | None, _option("Model", "Iterations, Neumann terms or steps of tdv: 5.", min=1)
    ] = None,
    lam: Annotated[float | None, _option("Model", "The first weight of data consistency.")] = None,
    init: Annotated[
        Path | None,
        _option("Model", "A saved or shipped model to start from.", callback=find_model),
    ] = None,
    steps: Annotated[int, _option("Run", "The schedule is fitted to this.")] = 2000,
    batch_size: Annotated[
        int | None, _option("Run", "Over all processes: 8 crops, or 2 whole images.")
    ] = None,
    learning_rate: Annotated[
        float | None, _option("Run", "The peak: 3e-3, or 1e-3 for adam; a tenth to tune a tdv.")
    ] = None,
    optimizer: Annotated[str, _option("Run", "soap or adam.")] = "soap",
    weight_decay: Annotated[float, _option("Run", "Decoupled, as in AdamW.")] = 0.0,
    precision: Annotated[
        str, _option("Run", "float32, or mixed: bfloat16 or float16.")
    ] = "float32",
    validations: Annotated[int, _option("Run", "How many times to score and log.")] = 20,
    seed: Annotated[int, _option("Run", "Of the first weights and the examples.", max=2**63)] = 0,
    workers: Annotated[int, _option("Run", "Processes that prepare batches.", min=0)] = 0,
    search: Annotated[
        list[str] | None, _option("Run", "Train with each, and keep the best.", metavar="NAME=A,B")
    ] = None,
    trials: Annotated[int | None, _option("Run", "Try only so many combinations.", min=1)] = None,
    device: DeviceOption = "cpu",
) -> None:
    """Train a denoiser or a solver. If interrupted, the same command continues exactly."""
    from resolvent.cli.training_data import Files, common_form, content_digest, model_digest, split

    if output.is_file() or output.suffix == ".safetensors":
        raise ValueError(f"{output}: expected a folder, in which {MODEL} is written")
    space = _parse_search(search or [])
    if factor is not None and not math.isfinite(factor):
        raise ValueError(f"--factor {factor}: expected a finite number")
    denoising, kspace = problem is Problem.denoise, problem is Problem.kspace
    levels = _parse_noise(noise or _DEFAULT_NOISE.get(problem, "2.55"))
    plan = Plan(
        problem,
        method,
        network,
        width,
        blocks,
        lam,
        init,
        levels,
        patch,
        kernel,
        factor,
    )
    for name, value, is_idle in (
        ("method", method, denoising),
        ("kernel", kernel, problem is not Problem.deblur),
        ("factor", factor, denoising or problem is Problem.deblur),
        ("patch", patch, kspace),
        ("grey", grey or None, kspace),
        ("blocks", blocks, (denoising and network is not Net.tdv) or method in _HAS_NO_BLOCKS),
        ("lam", lam, denoising or method not in _USES_LAM),
        ("network", network, init is not None),
        ("width", width, init is not None),
        ("trials", trials, not space),
    ):
        if is_idle and (value is not None or name in space):
            raise ValueError(f"--{name}: has no effect with these options; leave it out")
    is_mri = kspace or problem is Problem.mri
    if batch_size is None:
        cropped = patch is not None or "patch" in space
        batch_size = 2 if not cropped and (is_mri or problem is Problem.ct) else 8
    settings = training.Settings(
        steps,
        batch_size,
        learning_rate,
        optimizer,
        weight_decay,
        precision=precision,
        validations=validations,
        seed=seed,
    )
    sets = [Files(paths, kspace, grey, key, axes) for paths in split(data, validation, kspace)]
    like = torch.empty(1) if kspace else common_form(sets, levels[1])
    sources = {
        "data": sets[0].digest(),
        "validation": sets[1].digest(),
        "reading": (grey, key, axes),
        "init": init and model_digest(init),
        "kernel": kernel and content_digest(kernel),
    }

    def run(**values: Any) -> float:
        chosen = replace(plan, **{k: v for k, v in values.items() if hasattr(plan, k)})
        numbers = replace(settings, **{k: v for k, v in values.items() if hasattr(settings, k)})
        torch.manual_seed(seed)
        model = chosen.model(len(like), is_mri or like.is_complex()).to(target)
        if init is not None:
            numbers = tuning_settings(model, numbers)
        task, held = chosen.task(sets[0], model, False), chosen.task(sets[1], model, True)
        chosen.check_start(model, task)
        folder = output / _name(values)
        with _reporting(_name(values) or "Training", steps, folder) as report:
            return training.train(
                model,
                task.loss,
                task,
                numbers,
                validate=lambda model: training.evaluate(model, held.score, held),
                folder=folder,
                report=report,
                recipe={**asdict(chosen), **sources},
                workers=workers,
                **training_options(model, numbers.peak_rate),
            ).score

    if space:
        # After a search the model is a copy of a trial's, so replacing it loses nothing.
        check_absent(output, CHECKPOINT, *([] if (output / SEARCH).exists() else [MODEL]))
    target = parse_device(device)
    with _process_group(target):
        results = (
            training.search(run, space, trials, seed) if space else [training.Trial({}, run())]
        )
        if team.rank() > 0:
            return
        best = results[0]
        if space:
            write_table(output / SEARCH, [{**t.values, "score": t.score} for t in results])
            with replacing(output / MODEL) as (temporary,):
                shutil.copyfile(output / _name(best.values) / MODEL, temporary)
        choice = f", with {_name(best.values)}" if space else ""
        say(f"Wrote {output / MODEL}: {best.score:.2f} dB on the validation data{choice}")


@contextmanager
def _process_group(target: torch.device) -> Iterator[None]:
    if not torchrun.is_launched():
        yield
        return
    if target.type == "cuda":
        torch.cuda.set_device(target)
    dist.init_process_group("nccl" if target.type == "cuda" else "gloo")
    try:
        # From here each process reads examples of its own, and may have to warn of them.
        with diverted(show):
            yield
    finally:
        dist.destroy_process_group()


@contextmanager
def _reporting(description: str, steps: int, folder: Path) -> Iterator[Any]:
    with ExitStack() as stack:
        bars: list[Callable[[], None]] = []

        def report(step: int, row: dict[str, float] | None) -> None:
            # Only the first report tells where a resumed run stands.
            if not bars:
                if step > 1:
                    note(f"continuing from step {step - 1}, in {folder / CHECKPOINT}")
                bars.append(stack.enter_context(progress_bar(description, steps, step - 1)))
            bars[0]()
            if row:
                figures = f"loss {row['loss']:.4g}, {row['score']:.2f} dB, {row['seconds']:.0f} s"
                note(figures, f"step {step}/{steps}")

        try:
            yield report
        except KeyboardInterrupt as interruption:
            if (folder / CHECKPOINT).exists():
                interruption.add_note(f"the same command continues from {folder / CHECKPOINT}")
            raise


def _name(values: dict[str, Any]) -> str:
    return ",".join(f"{name.replace('_', '-')}={value}" for name, value in values.items())


def _parse_search(texts: list[str]) -> dict[str, list[Any]]:
    """A bad value is refused now, rather than after the trials before it."""
    space: dict[str, list[Any]] = {}
    for text in texts:
        option, _, listed = text.partition("=")
        name = option.replace("-", "_")
        try:
            values = [_SEARCHABLE[name](value) for value in listed.split(",")]
        except (KeyError, ValueError):
            names = ", ".join(_SEARCHABLE).replace("_", "-")
            raise ValueError(f"--search {text}: expected NAME=A,B,... for one of {names}") from None
        if not all(0 < v < math.inf or (v == 0 and name == "weight_decay") for v in values):
            raise ValueError(f"--search {text}: expected finite values above 0")
        space[name] = list(dict.fromkeys(space.get(name, []) + values))
    return space


def _parse_noise(text: str) -> tuple[float, float]:
    first, _, second = text.partition(":")
    try:
        low, high = float(first), float(second or first)
    except ValueError:
        low = high = math.nan
    if not 0 <= low <= high < math.inf:
        raise ValueError(f"--noise {text}: expected SIGMA or LOW:HIGH, from 0 upwards")
    return low / 255, high / 255
