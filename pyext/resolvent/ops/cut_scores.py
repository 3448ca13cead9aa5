"""Score tables: how well each cut of a stream of frames separates a before from an after."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from resolvent import _cuts
from resolvent._checks import working_dtype
from resolvent._cuts import TALLIES, Compare, CutScores, Lengths
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define, in_forward_mode
from resolvent.reference.cut_scores import cut_sums, cut_tables


def cut_scores(
    change: Tensor,
    features: Tensor | None,
    *,
    lengths: Lengths = None,
    usable: Tensor | None = None,
) -> CutScores:
    """The step, graph-cut and consistency score of every cut of each stream, each (B, T - 1).

    `change` (B, T, T) scores each pair of frames, and `features` (B, T, T, D) describes it; without
    features, consistency is 0. Frames from `lengths` (B,) on are skipped, as are those where
    `usable`, (B, T) or (T,), is false. Only pairs t < t′ of frames that remain are read.
    """
    return _cuts.score_whole(_STAGES, change, features, lengths, usable)


def cut_scores_in_blocks(
    compare: Compare,
    frames: int,
    *,
    lengths: Lengths = None,
    usable: Tensor | None = None,
    block_size: int = 64,
    recompute: bool = False,
) -> CutScores:
    """`cut_scores` for streams whose pairs do not all fit in memory.

    `compare(first, second)` takes two slices of at most `block_size` frames, and returns
    `change[:, first, second]` and `features[:, first, second]`. Gradients reach whatever it uses,
    which keeps every block alive unless `recompute` has the backward pass ask for them again.
    """
    return _cuts.score_blocks(_STAGES, compare, frames, lengths, usable, block_size, recompute)


def _sums_output(change: Tensor, features: Tensor, ranks: Tensor | None) -> Tensor:
    frames = (change if ranks is None else ranks).shape[1]
    shape = (change.shape[0], frames, TALLIES + features.shape[-1])
    return change.new_empty(shape, dtype=torch.float64)


def _sums_kernel(change: Tensor, features: Tensor, ranks: Tensor | None) -> Tensor:
    sums, dtype = _sums_output(change, features, ranks), working_dtype(change, features)
    pairs = dense(change, dtype), dense(features, dtype), _dense_ranks(ranks)
    _native.kernels.cut_sums(_native.launch(change), *pairs, sums)
    return sums


def _dense_ranks(ranks: Tensor | None) -> Tensor | None:
    return None if ranks is None else ranks.contiguous()


def _sums_backward_output(
    gradient: Tensor, features: Tensor, ranks: Tensor | None
) -> tuple[Tensor, Tensor]:
    return features.new_empty(features.shape[:-1]), features.new_empty(features.shape)


def _sums_backward_kernel(
    gradient: Tensor, features: Tensor, ranks: Tensor | None
) -> tuple[Tensor, Tensor]:
    outputs = _sums_backward_output(gradient, features, ranks)
    inputs = dense(gradient, torch.float64), dense(features, features.dtype), _dense_ranks(ranks)
    _native.kernels.cut_sums_backward(_native.launch(features), *inputs, *outputs)
    return outputs


def _tables_output(sums: Tensor, dtype: torch.dtype) -> Tensor:
    return sums.new_empty((3, sums.shape[0], sums.shape[1] - 1), dtype=dtype)


def _tables_kernel(sums: Tensor, dtype: torch.dtype) -> Tensor:
    tables = _tables_output(sums, dtype)
    _native.kernels.cut_tables(_native.launch(sums), dense(sums, torch.float64), tables)
    return tables


def _tables_backward_output(gradient: Tensor, sums: Tensor) -> Tensor:
    return sums.new_empty(sums.shape)


def _tables_backward_kernel(gradient: Tensor, sums: Tensor) -> Tensor:
    output = _tables_backward_output(gradient, sums)
    inputs = dense(gradient, gradient.dtype), dense(sums, torch.float64)
    _native.kernels.cut_tables_backward(_native.launch(sums), *inputs, output)
    return output


def _kernel_suffices(gradient: Tensor) -> bool:
    """The backward kernels have no derivatives. Where some may be asked for, the twin serves."""
    return (gradient.is_cpu or gradient.is_cuda) and not (
        torch.is_grad_enabled() or in_forward_mode()
    )


def _pull_back(
    function: Callable[..., Tensor], inputs: Mapping[str, Tensor]
) -> tuple[Tensor, Callable[[Tensor], dict[str, Tensor]]]:
    output, pull = torch.func.vjp(lambda named: function(**named), dict(inputs))[:2]
    return output, lambda gradient: pull(gradient)[0]


def _push_forward(
    function: Callable[..., Tensor], inputs: Mapping[str, Tensor], tangents: Mapping[str, Tensor]
) -> Tensor:
    """The transpose of the pullback, since forward mode cannot be entered from within itself."""
    moving = {key: inputs[key] for key in tangents}
    output, pull = _pull_back(partial(function, **inputs), moving)
    return torch.func.vjp(pull, torch.zeros_like(output))[1](dict(tangents))[0]


def _sums_twin(call: Any) -> tuple[Callable[..., Tensor], dict[str, Tensor]]:
    return partial(cut_sums, ranks=call.ranks), {"change": call.change, "features": call.features}


def _tables_twin(call: Any) -> tuple[Callable[..., Tensor], dict[str, Tensor]]:
    return partial(cut_tables, dtype=call.dtype), {"sums": call.sums}


def _sums_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    if _kernel_suffices(gradient):
        features = call.features
        if "features" not in wanted:
            gradient, features = gradient[..., :TALLIES], features[..., :0]
        features = features.to(working_dtype(call.change, features))
        by_change, by_features = _sums_backward(gradient, features, call.ranks)
        found = {"change": by_change, "features": by_features}
    else:
        found = _pull_back(*_sums_twin(call))[1](gradient)
    return {key: found[key] for key in wanted}


def _tables_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    if _kernel_suffices(gradient):
        return {"sums": _tables_backward(gradient, call.sums)}
    return _pull_back(*_tables_twin(call))[1](gradient)


_sums_backward = define("cut_sums_backward", _sums_backward_kernel, fake=_sums_backward_output)
_tables_backward = define(
    "cut_tables_backward", _tables_backward_kernel, fake=_tables_backward_output
)
_STAGES = _cuts.Stages(
    define(
        "cut_sums",
        _sums_kernel,
        fake=_sums_output,
        reference=cut_sums,
        derivatives=Derivatives(
            _sums_vjp,
            lambda call, tangents: _push_forward(*_sums_twin(call), tangents),
            lambda wanted: {"change", "features", "ranks"},
        ),
    ),
    define(
        "cut_tables",
        _tables_kernel,
        fake=_tables_output,
        reference=cut_tables,
        derivatives=Derivatives(
            _tables_vjp,
            lambda call, tangents: _push_forward(*_tables_twin(call), tangents),
            lambda wanted: {"sums"},
        ),
    ),
)

# The two stages as one op, under the public name.
torch.library.define(
    "resolvent::cut_scores",
    "(Tensor change, Tensor? features, Tensor? lengths=None, Tensor? usable=None) -> Tensor",
)


@torch.library.impl("resolvent::cut_scores", "CompositeImplicitAutograd")
def _stacked(
    change: Tensor,
    features: Tensor | None,
    lengths: Tensor | None = None,
    usable: Tensor | None = None,
) -> Tensor:
    return torch.stack(cut_scores(change, features, lengths=lengths, usable=usable))
