"""``resolvent info``: what this installation can do."""

import platform

from resolvent.cli.terminal import say


def installation() -> dict[str, str]:
    import torch

    import resolvent
    from resolvent.ops._native import kernels

    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return {
        "Resolvent": resolvent.__version__,
        "Python": platform.python_version(),
        "torch": str(torch.__version__),
        "System": f"{platform.system()} {platform.machine()}",
        "CPU kernels": f"{kernels.instruction_set()}, {torch.get_num_threads()} threads",
        "CUDA kernels": (
            f"built for {kernels.cuda_architectures}"
            if kernels.has_cuda
            else "none: this build is CPU-only. Put nvcc on PATH and reinstall to get them."
        ),
        "GPUs": ", ".join(gpus) or "none that torch can use",
    }


def info() -> None:
    """Show the versions, the kernels in this build, and the devices."""
    for name, value in installation().items():
        say(f"{name + ':':<14}{value}")
