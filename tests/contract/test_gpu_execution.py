"""Launches, streams, devices and graph capture."""

import pytest
import torch

import resolvent as rv
from cases import CASES
from resolvent.ops import _native
from support import Draw, Operator, single

every_case = pytest.mark.parametrize("case", CASES, ids=str)


def scan(mask_shape, device="cpu"):
    draw = Draw()
    tensors = draw.weights(*mask_shape), draw.maps(1, 4, 12, 16), draw.complex(2, 1, 12, 16)
    return [single(tensor).to(device) for tensor in tensors]


@pytest.mark.parametrize("shape", [(16,), (12, 1)])
@pytest.mark.parametrize("iterations", [1, 10])
def test_a_line_mask_solve_is_one_launch(emulator, shape, iterations):
    mask, maps, b = scan(shape)
    before = emulator.rv_emulated_launches()
    rv.ops.sense_solve(b, mask, maps, 0.1, b, tol=0, max_iter=iterations, status=False)
    assert emulator.rv_emulated_launches() == before + 1


@pytest.mark.parametrize("shape", [(16,), (12, 16)])
def test_kernels_never_wait_for_the_device_when_tol_is_zero(emulator, shape):
    mask, maps, b = scan(shape)
    before = emulator.rv_emulated_synchronizations()
    rv.solve(rv.MRI(mask, maps), b, 0.1, tol=0, max_iter=5)
    assert emulator.rv_emulated_synchronizations() == before
    rv.solve(rv.MRI(mask, maps), b, 0.1)
    assert (emulator.rv_emulated_synchronizations() > before) == (len(shape) == 2)


@every_case
def test_kernels_launch_on_the_caller_s_stream(emulator, monkeypatch, case):
    monkeypatch.setattr(_native, "launch", lambda tensor: (1, 0x1230 + CASES.index(case)))
    before = emulator.rv_emulated_launches()
    case.run(**single(case.inputs()))
    if emulator.rv_emulated_launches() == before:
        pytest.skip("this case runs no kernel of ours")
    assert emulator.rv_emulated_last_stream() == 0x1230 + CASES.index(case)


@every_case
def test_a_side_stream(gpu, case):
    inputs = gpu(single(case.inputs()))
    expected = case.run(**inputs)
    late = {key: torch.zeros_like(value) for key, value in inputs.items()}
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would run during the sleep, and read zeros.
        torch.cuda._sleep(20_000_000)
        for key, value in inputs.items():
            late[key].copy_(value)
        result = case.run(**late)
    torch.cuda.synchronize()
    assert torch.equal(result, expected)


@every_case
def test_the_second_gpu(gpu, case):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    inputs = single(case.inputs())
    result = case.run(**{key: value.to("cuda:1") for key, value in inputs.items()})
    assert result.device == torch.device("cuda:1")
    assert torch.cuda.current_device() == 0
    torch.testing.assert_close(result.cpu(), case.run(**gpu(inputs)).cpu())


@pytest.mark.parametrize("shape", [(16,), (12, 16)])
@pytest.mark.parametrize("generic", [False, True])
def test_graph_capture_with_tol_zero(gpu, shape, generic):
    mask, maps, z = scan(shape, "cuda")
    A = rv.MRI(mask, maps)
    A, y = Operator(A.forward, A.adjoint) if generic else A, A(z.flip(3))

    def run():
        x = rv.data_consistency(A, y, z, 0.1, tol=0, max_iter=5)
        return rv.solve(A, x, 0.1, tol=0, max_iter=5)

    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = run()
    y.mul_(2)
    graph.replay()
    assert all(map(torch.equal, captured, run()))
