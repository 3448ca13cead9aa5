import ctypes
import functools
import importlib.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import pytest
import torch

from resolvent.ops import _native

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

BACKENDS = ["baseline", "avx2", "avx512", "emulated", "cuda"]


class _SkipOnImport:
    """The last importer to be asked: it skips a test at the moment that it needs the module."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in os.environ.get("RESOLVENT_MAY_LACK", "").split(","):
            pytest.skip(f"{name} is not installed", allow_module_level=True)


def pytest_configure(config):
    sys.meta_path.append(_SkipOnImport)
    config.addinivalue_line("markers", "sanitize: a compact set that reaches every kernel")
    # Workers would otherwise spin against each other at OpenMP barriers.
    if "PYTEST_XDIST_WORKER" in os.environ:
        torch.set_num_threads(1)


@dataclass(frozen=True)
class Backend:
    name: str
    device: str

    def __call__(self, value):
        """Moves a tensor, or the tensors of a dict, to this back end's device."""
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        return value.to(self.device) if isinstance(value, torch.Tensor) else value


def _unavailable(name, reason):
    if name in os.environ.get("RESOLVENT_REQUIRE", "").split(","):
        pytest.fail(f"RESOLVENT_REQUIRE names {name}, but {reason}")
    pytest.skip(reason)


@functools.cache
def _load_emulated(path):
    spec = importlib.util.spec_from_file_location("_emulated", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _use(name, monkeypatch):
    if name == "cuda":
        if not (torch.cuda.is_available() and _native.kernels.has_cuda):
            _unavailable(name, "there is no GPU, or the build has no CUDA kernels")
        yield Backend(name, "cuda")
    elif name == "emulated":
        if "RESOLVENT_EMULATED" not in os.environ:
            _unavailable(name, "RESOLVENT_EMULATED does not name the emulated module")
        monkeypatch.setattr(_native, "kernels", _load_emulated(os.environ["RESOLVENT_EMULATED"]))
        yield Backend(name, "cpu")
    else:
        kernels = _native.kernels
        if name not in kernels.instruction_sets():
            _unavailable(name, f"this processor lacks {name}")
        before = kernels.instruction_set()
        kernels.use_instruction_set(name)
        yield Backend(name, "cpu")
        kernels.use_instruction_set(before)


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    """Every compiled copy of the kernels."""
    yield from _use(request.param, monkeypatch)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """One back end for each kind of device: for tests of the Python side of an op."""
    widest = _native.kernels.instruction_set()
    yield from _use(widest if request.param == "cpu" else "cuda", monkeypatch)


@pytest.fixture(params=["cuda"])
def gpu(request, monkeypatch):
    yield from _use(request.param, monkeypatch)


@pytest.fixture(params=["emulated"])
def emulator(request, monkeypatch):
    """The emulated back end, as its counters of launches and synchronisations."""
    for _ in _use(request.param, monkeypatch):
        library = ctypes.CDLL(os.environ["RESOLVENT_EMULATED"])
        library.rv_emulated_last_stream.restype = ctypes.c_void_p
        yield library


@pytest.fixture
def threads():
    """Sets the thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def data_dir():
    if "RESOLVENT_DATA" not in os.environ:
        pytest.skip("RESOLVENT_DATA does not name the folder of real data")
    return Path(os.environ["RESOLVENT_DATA"])
