import pytest

from resolvent import bandits
from resolvent.ops import _native

POLICIES = {
    "RVMThompson": {},
    "LinearThompson": {},
    "OFUL": {},
    "EpochSparseOFUL": {"explore_rounds": 15},
    "SupportOracle": {"support": [0, 1, 4]},
}


@pytest.fixture(params=POLICIES)
def make(request):
    """The constructor of each policy."""
    kind, options = getattr(bandits, request.param), POLICIES[request.param]
    return lambda *arguments, **more: kind(*arguments, **(options | more))


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def kernels(request):
    """Each CPU copy of the kernels. The bandits have no other."""
    if request.param not in _native.kernels.instruction_sets():
        pytest.skip(f"this processor lacks {request.param}")
    before = _native.kernels.instruction_set()
    _native.kernels.use_instruction_set(request.param)
    yield _native.kernels
    _native.kernels.use_instruction_set(before)
