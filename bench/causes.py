"""Why rows lead by less than 2×: a pattern for "suite: title", a name, and the cause."""

CAUSES = [
    (
        "stereo: optical",
        "optical flow",
        "A network and a CRF over a whole window of motions, against DIS's local search from "
        "coarse to fine. It buys half the error.",
    ),
    (
        "stereo: disparity",
        "stereo",
        "A network and several CRF iterations in floating point, against SGBM's one pass in 16-bit "
        "integers. It buys fewer bad pixels.",
    ),
    (
        "crf: CRF inference beside SGBM",
        "one CRF iteration",
        "SGBM works in 16-bit integers, and gives no energy or bound.",
    ),
    (
        "commands: ",
        "commands on one small file",
        "Nearly all is the start, and most of that the import of torch, which scikit-image, OpenCV "
        "and BART do without.",
    ),
    (
        "restoration: `(estimate_noise|photo.denoise).*62×66",
        "the noise estimate, on a tiny image",
        "It ranks blocks by many small torch calls, about 2 ms in all, which is most of "
        "denoising by `tv` at this size.",
    ),
    (
        "restoration: `photo.deblur",
        "deblurring by `tv`",
        "We iterate to convergence. Richardson-Lucy is at its best after a few iterations, "
        "and far less accurate.",
    ),
    (
        "restoration: `photo.inpaint.*62×66",
        "inpainting a tiny image",
        "Iterations of small torch calls, against one sparse direct solve.",
    ),
    (
        "change: .* 10 frames",
        "changes in a short series",
        "We also score each place in the picture, where ruptures takes one distance for a pair of "
        "frames. Alignment and features, not timed here, cost more than either.",
    ),
    (
        "fixed_point: .*tanh",
        "a fixed point of a very cheap map",
        "The map costs less than a step of mixing, so plain iteration wins with more evaluations.",
    ),
    (
        "fixed_point: .*DnCNN",
        "a fixed point of a network",
        "The time is the network's, and the tuned peers need as many evaluations as our defaults.",
    ),
    (
        "bandits: .* 10 features",
        "a tiny bandit",
        "A round is many NumPy calls of a microsecond. `RVMThompson` also refits its prior, which "
        "the peer does not.",
    ),
    (
        "patches: .*32×32",
        "patches of a tiny image",
        "The calls take tens of microseconds: checks, allocation and autograd's engine.",
    ),
    (
        "patches: ",
        "large tiles and recombination's backward pass",
        "Bound by memory, as a copy is.",
    ),
    (
        "interop: ",
        "deepinv's MoDL",
        "Nine tenths or more of the step is deepinv's own network, the same on both sides.",
    ),
    (
        "methods: ",
        "small or wide training steps",
        "Four fifths of our step is the network: the same torch calls as the peer's.",
    ),
    (
        "cut_scores: .*: 1 × 10",
        "one short stream, with its backward pass",
        "Checks and dispatch take longer than the kernel.",
    ),
    ("twins: `crf_energy", "`crf_energy`", "It has no kernel: both run PyTorch."),
    (
        "twins: `conv3x3",
        "`conv3x3`, small or with stride 2",
        "The twin is oneDNN's convolution. Winograd's saving needs stride 1 and a large image.",
    ),
    (
        "twins: `(masked_i?fft|fft_filter)",
        "a lone FFT",
        "The twin is little more than torch's own FFT, so there is little to fuse.",
    ),
    ("twins: .*: 32$", "ops on 32×32", "Checks and dispatch take longer than the kernel."),
]
