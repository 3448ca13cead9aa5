"""The emulator behaves as CUDA does, and each of its checks catches a planted fault."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EMULATED = os.environ.get("RESOLVENT_EMULATED", "")
SANITIZER = os.environ.get("RESOLVENT_SANITIZER", "")
LIBRARY = str(Path(EMULATED).resolve().parent / "libprobes.so")
SUCCESS = "no error"
KB = 1024

pytestmark = pytest.mark.skipif(not EMULATED, reason="RESOLVENT_EMULATED is not set")


def probe(name, *arguments):
    """Call a function of probes.cu, and return the runtime's error string."""
    function = ctypes.CDLL(LIBRARY)[name]
    function.restype = ctypes.c_char_p
    return function(*(a.ctypes if isinstance(a, np.ndarray) else a for a in arguments)).decode()


def output_of(name, shape, dtype, *arguments):
    out = np.full(shape, -7, dtype)
    assert probe(name, out, *arguments) == SUCCESS
    return out


def empty_launch(grid=(1, 1, 1), block=(1, 1, 1), shared=0, allowed=48 * KB):
    return probe("empty_launch", np.uint32(grid), np.uint32(block), shared, allowed)


def test_every_thread_of_a_3d_grid_runs_in_its_lane():
    lanes = output_of("lanes", (12, 60), np.int32)
    assert (lanes == np.arange(60) % 32).all()


@pytest.mark.parametrize("threads", [1, 33, 1024])
def test_barriers_hold_threads_in_step(threads):
    rotated = output_of("rotation", (3, threads), np.int32, 3, threads, 5)
    assert (rotated == (np.arange(threads) + 5) % threads).all()


@pytest.mark.parametrize(("count", "any_plus_all"), [(0, 0), (1, 1), (63, 1), (64, 2)])
def test_votes(count, any_plus_all):
    assert (output_of("votes", 64, np.int32, count) == any_plus_all).all()


@pytest.mark.parametrize(("offset", "width"), [(1, 32), (16, 32), (3, 8), (8, 8)])
def test_shuffles(offset, width):
    indexed, up, down, xor = output_of("shuffles", (64, 4), np.float64, offset, width).T
    rank = np.arange(64)
    segment, position = np.divmod(rank, width)
    assert (indexed == segment * width + offset % width).all()
    assert (up == np.where(position >= offset, rank - offset, rank)).all()
    assert (down == np.where(position + offset < width, rank + offset, rank)).all()
    assert (xor == np.where((rank ^ offset) // width <= segment, rank ^ offset, rank)).all()


def test_a_shuffle_from_outside_the_mask_gives_nan():
    low, high = output_of("half_warps", (2, 16), np.float32, 3)
    assert (low == 3).all()
    assert np.isnan(high).all()


def test_each_block_starts_with_nan_in_shared_memory():
    assert np.isnan(output_of("fresh_shared", 3, np.float32, 3, 48 * KB)).all()


def test_counters():
    library = ctypes.CDLL(LIBRARY)
    library.rv_emulated_last_stream.restype = ctypes.c_void_p
    launches, waits = library.rv_emulated_launches(), library.rv_emulated_synchronizations()
    empty_launch()
    probe("launch_and_wait", ctypes.c_void_p(0x1234))
    assert library.rv_emulated_launches() == launches + 2
    assert library.rv_emulated_synchronizations() == waits + 1
    assert library.rv_emulated_last_stream() == 0x1234


@pytest.mark.parametrize(
    ("legal", "illegal"),
    [
        ({"block": (1024, 1, 1)}, {"block": (1025, 1, 1)}),
        ({"block": (32, 32, 1)}, {"block": (32, 33, 1)}),
        ({"block": (1, 1, 64)}, {"block": (1, 1, 65)}),
        ({"block": (1, 1, 1)}, {"block": (0, 1, 1)}),
        ({"grid": (1, 1, 1)}, {"grid": (0, 1, 1)}),
        ({"grid": (65536, 1, 1)}, {"grid": (2**31, 1, 1)}),
        ({"grid": (1, 65535, 1)}, {"grid": (1, 65536, 1)}),
        ({"grid": (1, 1, 65535)}, {"grid": (1, 1, 65536)}),
    ],
)
def test_launch_sizes_are_limited(legal, illegal):
    assert empty_launch(**legal) == SUCCESS
    assert empty_launch(**illegal).startswith("invalid configuration argument")


def test_shared_memory_is_limited():
    assert "over 49152" in probe("fresh_shared", np.zeros(1, np.float32), 1, 48 * KB + 1)
    assert empty_launch(shared=64 * KB, allowed=64 * KB) == SUCCESS
    assert "over 65536" in empty_launch(allowed=64 * KB + 1)


@pytest.mark.parametrize(
    ("fault", "explanation"),
    [
        ("barriers_in_branches", "thread 5 waits at"),
        ("return_before_barrier", "thread 5 has returned"),
        ("lane_skips_shuffle", "thread 5 waits at"),
        ("lane_outside_mask", "thread 0 waits at"),
    ],
)
def test_a_divergent_barrier_fails_that_launch_only(fault, explanation):
    error = probe(f"planted_{fault}", True)
    assert error.startswith("divergent barrier")
    assert "probes.cu:" in error
    assert explanation in error
    assert probe(f"planted_{fault}", False) == SUCCESS


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("sanitizer", "fault", "report"),
    [
        ("address", "global_overrun", "heap-buffer-overflow"),
        ("address", "shared_overrun", "heap-buffer-overflow"),
        ("address", "local_overrun", "stack-buffer-overflow"),
        ("address", "index_overflow", "signed integer overflow"),
        ("thread", "read_before_barrier", "data race"),
        ("thread", "overwrite_before_barrier", "data race"),
        ("thread", "warp_barrier_across_warps", "data race"),
        ("thread", "shuffle_as_barrier", "data race"),
        ("thread", "blocks_share_output", "data race"),
    ],
)
def test_a_sanitizer_stops_the_process_at_a_fault(sanitizer, fault, report):
    if sanitizer != SANITIZER:
        pytest.skip(f"runs in make sanitize-{sanitizer}")
    assert probe(f"planted_{fault}", False) == SUCCESS
    script = f"import ctypes; ctypes.CDLL({LIBRARY!r}).planted_{fault}(1)"
    child = subprocess.run([sys.executable, "-S", "-c", script], capture_output=True, text=True)
    assert child.returncode != 0
    assert report in child.stderr
    assert "probes.cu:" in child.stderr
