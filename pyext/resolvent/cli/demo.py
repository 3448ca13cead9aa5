"""``resolvent demo``: a reconstruction that needs no files."""

from pathlib import Path
from typing import Annotated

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
    from resolvent import metrics, ops
    from resolvent._output import check_output
    from resolvent.benchmarks import solve_speedup
    from resolvent.cli.figure import check_figure, save_figure
    from resolvent.mri import equispaced_mask, phantom_scan, reconstruct_scan

    check_figure(output)
    check_output([output])

    image, maps, kspace = phantom_scan(size=(size, size), coils=_COILS)
    mask = equispaced_mask(size, _ACCELERATION)
    kspace = kspace * mask
    truth = image.abs()[0]
    results = {
        "Zero-filled": ops.masked_ifft(kspace, mask, maps).abs()[0],
        "Reconstruction": reconstruct_scan(kspace).abs()[0],
    }
    panels = {"Truth": truth}
    say(f"Phantom scan: {size}x{size}, {_COILS} coils, {_ACCELERATION}x undersampled")
    for name, result in results.items():
        score = metrics.psnr(result[None], truth[None], "max").item()
        title = f"{name}: {score:.1f} dB"
        say(title)
        panels[title] = result
    panels[f"Error × {_ERROR_GAIN}"] = _ERROR_GAIN * (results["Reconstruction"] - truth).abs()
    save_figure(output, panels, (0, float(truth.max())))

    timing = solve_speedup(kspace, mask, maps)
    say(
        f"10 CG iterations on the CPU: {timing.native_ms:.1f} ms native, "
        f"{timing.reference_ms:.1f} ms in pure PyTorch, {timing.speedup:.1f}x faster"
    )
    say(f"Wrote {output}")
