"""Bilevel learning of the weights of ℓ1 terms over DCT filters at σ = 25, scored on Set12."""

import time

import torch
from examples import crops, mean_psnr, measured, read_images

import resolvent as rv
from resolvent.variational import Experts, learn_weights

NOISE, EPSILON = 25 / 255, 0.003


@torch.no_grad()
def main():
    A, truth = rv.Identity(), crops("train400", 16, 48)
    y = measured(truth, A, NOISE)
    tests = [(x[None], measured(x[None], A, NOISE)) for x in read_images("set12", 1)]

    def score(model):
        return sum(mean_psnr(model(noisy, A), x) for x, noisy in tests) / len(tests)

    print(f"total variation: {score(lambda y, A: rv.reconstruct(y, A, NOISE, method='tv')):.2f} dB")
    for size in (3, 5):
        start = time.process_time()
        learned = learn_weights(Experts(size=size, potential="l1", scale=EPSILON), y, A, truth)
        seconds = time.process_time() - start
        print(
            f"{size}×{size} DCT: {score(learned.model):.2f} dB, {learned.weights.count_nonzero()} "
            f"of {len(learned.weights)} weights above 0, after {len(learned.costs) - 1} Newton "
            f"steps and {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
