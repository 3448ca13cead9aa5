"""``resolvent demo``: a reconstruction that needs no files."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import torch
import typer

from resolvent.cli.terminal import say

_ACCELERATION = 4
_COILS = 8
_ERROR_GAIN = 5


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The figure, a .png file.")] = Path(
        "demo.png"
    ),
    size: Annotated[int, typer.Option(min=64, max=1024, help="Side of the image.")] = 320,
) -> None:
    """Reconstruct a simulated scan from a quarter of its k-space, and time the solver."""
    from resolvent import ops
    from resolvent.benchmarks import solve_speedup
    from resolvent.io.output import check_output
    from resolvent.mri import equispaced_mask, phantom_scan, reconstruct_scan

    if output.suffix.lower() != ".png":
        raise ValueError(f"{output}: expected a name that ends in .png")
    check_output([output])
    if find_spec("matplotlib") is None:
        raise ImportError("the figure needs Matplotlib (the plot extra): pip install matplotlib")

    image, maps, kspace = phantom_scan(size=(size, size), coils=_COILS)
    mask = equispaced_mask(size, _ACCELERATION)
    kspace = kspace * mask
    truth = image.abs()[0, 0]
    results = {
        "Zero-filled": ops.masked_ifft(kspace, mask, maps).abs()[0, 0],
        "Reconstruction": reconstruct_scan(kspace).abs()[0, 0],
    }
    panels = {"Truth": truth}
    say(f"Phantom scan: {size}x{size}, {_COILS} coils, {_ACCELERATION}x undersampled")
    for name, result in results.items():
        title = f"{name}: {_psnr(result, truth):.1f} dB"
        say(title)
        panels[title] = result
    panels[f"Error × {_ERROR_GAIN}"] = _ERROR_GAIN * (results["Reconstruction"] - truth).abs()
    _save_figure(output, panels, white=float(truth.max()))

    timing = solve_speedup(kspace, mask, maps)
    say(
        f"10 CG iterations on the CPU: {timing.native_ms:.1f} ms native, "
        f"{timing.reference_ms:.1f} ms in pure PyTorch, {timing.speedup:.1f}x faster"
    )
    say(f"Wrote {output}")


def _psnr(result: torch.Tensor, truth: torch.Tensor) -> float:
    return float(10 * torch.log10(truth.max() ** 2 / (result - truth).square().mean()))


def _save_figure(path: Path, panels: dict[str, torch.Tensor], white: float) -> None:
    # A bare Figure needs no display and leaves pyplot's global state alone.
    from matplotlib.figure import Figure

    from resolvent.io.output import replacing

    figure = Figure(figsize=(3.2 * len(panels), 3.7), layout="constrained")
    for column, (title, panel) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), column, title=title)
        axes.imshow(panel.numpy(), cmap="gray", vmin=0, vmax=white)
        axes.set_axis_off()
    with replacing(path) as (temporary,):
        figure.savefig(temporary, format="png", dpi=120)
