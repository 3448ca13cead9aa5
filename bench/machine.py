"""What a measurement was made on."""

import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from resolvent.cli.info import installation

PACKAGES = (
    "numpy deepinv sigpy torchdeq scikit-image scikit-learn opencv-python-headless PyMaxflow "
    "ruptures mabwiser"
)


def describe() -> dict[str, str]:
    ours, cpuinfo = installation(), Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    found = {
        "CPU": f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}",
        "kernels": ours["CPU kernels"].split(",")[0],
    }
    found |= {name: ours[name] for name in ("Resolvent", "Python", "torch")}
    for name in PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    if shutil.which("bart"):
        found["BART"] = subprocess.check_output(["bart", "version"], text=True).strip()
    return found
