"""`adapt`: find the operator if need be, try the methods, and keep the best or the original."""

import math
import statistics
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from resolvent._checks import check_count
from resolvent.adaptation.adapted import Adapted, Report
from resolvent.adaptation.contest import PERTURB, REUSE, REUSE_PLUS, Contest
from resolvent.adaptation.estimation import estimate_operator
from resolvent.adaptation.examples import examples_of, frozen
from resolvent.adaptation.reuse import ReuseAndRegularize
from resolvent.adaptation.tuning import Tuning
from resolvent.adaptation.variants import with_coils_of
from resolvent.methods.arguments import Net, check_positive
from resolvent.operators import LinearOperator

METHODS = ("auto", REUSE, REUSE_PLUS, PERTURB)
PROXIMITY = 0.01


class AdaptationWarning(UserWarning):
    """Adapting did not help, so the original model's result is returned."""


def adapt(
    model: Net,
    A0: LinearOperator,
    y: Tensor | Sequence[Tensor],
    A1: LinearOperator | Sequence[LinearOperator] | None = None,
    *,
    method: str = "auto",
    estimate: bool = False,
    noise_std: float | None = None,
    steps: int | None = None,
    rate: float | None = None,
    proximity: float = PROXIMITY,
    seed: int = 0,
    advance: Callable[[float], None] | None = None,
) -> Adapted:
    """One model for all the measurements `y` of a new operator, and for later ones like them.

    If no method does better than the original, the result holds a copy of that, and an
    `AdaptationWarning` says so. The result's `report` tells what was chosen.

    Args:
        model: Was trained for `A0`, and takes (y, A) or y alone. It is not changed.
        y: A batch, or a list of batches that may differ in size and have an `A1` each.
        A1: The new operator. Without it, one is estimated, starting from `A0`.
        method: One of `METHODS`. "auto" tries Reuse and Regularize, and then fine-tunes that or
            the original, whichever is ahead.
        estimate: Takes `A1` as a first guess.
        noise_std: Of y. By default it is estimated from each item.
        steps: The most steps of fine-tuning, each on one item.
        rate: The first step's size, as a share of the weights' own.
        proximity: The share of their change that the weights lose in each step.
        advance: Is told each share of the fine-tuning as it is finished.
    """
    check_settings(method, steps, rate, proximity, seed)
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        torch.random.fork_rng(devices=[]),
    ):
        torch.default_generator.manual_seed(seed)
        A0 = frozen(A0)
        reuse = ReuseAndRegularize(model, A0, noise_std=noise_std, checkpoint=True)
        guesses = [
            frozen(A) for A in (A1 if isinstance(A1, Sequence) else [A0 if A1 is None else A1])
        ]
        examples = examples_of(y, A0, guesses, reuse.noise_std)
        operator = "given"
        if estimate or A1 is None:
            estimated = estimate_operator(reuse, examples, seed)
            examples, operator = (estimated, "estimated") if estimated else (examples, "unchanged")
        contest = Contest(reuse, examples, Tuning(steps, rate, proximity, seed, advance))
        original = contest.original
        # The judge needs the true operator, and here has only a guess.
        is_blind = operator == "unchanged"
        best = original if is_blind else contest.run(method)

    # The operators as they were given may hold tensors for a whole batch.
    if best.assumes == "A0":
        A = with_coils_of(A0, guesses[0])
    elif best.assumes == "A1" and examples[0].A1 is not examples[0].guess:
        A = with_coils_of(examples[0].A1, guesses[0])
    else:
        A = guesses[0]
    adapted = Adapted(best.model, A, fixed=best.assumes == "A0" or operator != "given")
    adapted.report = Report(
        best.method,
        math.exp(best.score.held_out - original.score.held_out),
        10 / math.log(10) * (original.score.rehearsal - best.score.rehearsal),
        statistics.median(example.noise_std for example in examples),
        best.steps,
        operator,
        "A0" if original.assumes == "A0" or A1 is None else "A1",
    )
    if best is original:
        reason = "the measurements show no change of operator" if is_blind else contest.reason
        warnings.warn(f"kept the original model: {reason}", AdaptationWarning, stacklevel=2)
    return adapted


def check_settings(
    method: str, steps: int | None, rate: float | None, proximity: float, seed: int
) -> None:
    if method not in METHODS:
        raise ValueError(f"method: expected one of {', '.join(METHODS)}, got {method!r}")
    if steps is not None:
        check_count("steps", steps, 1)
    if rate is not None:
        check_positive("rate", rate)
    if not 0 <= proximity < 1:
        raise ValueError(f"proximity: expected a number in [0, 1), got {proximity}")
    check_count("seed", seed)
