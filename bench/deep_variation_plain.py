"""Total Deep Variation as one would first write it: the energy in PyTorch, and autograd."""

import torch
import torch.nn.functional as F


def _mirrored(x, margin):
    """Torch has no padding that repeats the edge pixel and then goes on inwards."""
    if margin == 1:
        return F.pad(x, (1, 1, 1, 1), mode="replicate")
    for axis in (2, 3):
        first, last = x.narrow(axis, 0, margin), x.narrow(axis, -margin, margin)
        x = torch.cat([first.flip(axis), x, last.flip(axis)], axis)
    return x


def _folded(x, margin):
    """The adjoint of `_mirrored`."""
    for axis in (2, 3):
        first, x, last = x.split([margin, x.shape[axis] - 2 * margin, margin], axis)
        x = x.clone()
        x.narrow(axis, 0, margin).add_(first.flip(axis))
        x.narrow(axis, -margin, margin).add_(last.flip(axis))
    return x


def _widened(weight):
    taps = weight.new_tensor([1, 4, 6, 4, 1]) / 16
    wide = F.conv2d(weight.reshape(-1, 1, 3, 3), (taps[:, None] * taps)[None, None], padding=4)
    return wide.reshape(*weight.shape[:2], 7, 7)


class PlainTDV:
    """From the content of a published checkpoint."""

    def __init__(self, checkpoint, layout=torch.contiguous_format):
        self.steps, self.config = checkpoint["config"]["S"], checkpoint["config"]["R"]["config"]
        self.time, self.weight = checkpoint["model"]["T"], checkpoint["model"]["lmbda"]
        self.kernels = {
            name[2:-7]: (_widened(value) if "conv_" in name else value).to(memory_format=layout)
            for name, value in checkpoint["model"].items()
            if name.endswith(".weight")
        }

    def conv(self, x, name, stride=1):
        kernel = self.kernels[name]
        return F.conv2d(_mirrored(x, kernel.shape[2] // 2), kernel, stride=stride)

    def up(self, x, name, like):
        unreached = [(side - 1) % 2 for side in like.shape[2:]]
        wide = F.conv_transpose2d(x, self.kernels[name], stride=2, output_padding=unreached)
        return _folded(wide, 3)

    def micro(self, x, name):
        response = self.conv(x, f"{name}.conv1")
        return x + self.conv(0.5 * torch.log1p(response * response), f"{name}.conv2")

    def energy(self, x):
        scales = self.config["num_scales"]
        levels = [self.conv(x, "K1")] + [None] * (scales - 1)
        for block in (f"mb.{number}" for number in range(self.config["num_mb"])):
            for s in range(scales):
                levels[s] = self.micro(levels[s], f"{block}.mb.{s}.0")
                if s + 1 < scales:
                    down = self.conv(levels[s], f"{block}.conv_down.{s}", 2)
                    levels[s + 1] = down if levels[s + 1] is None else levels[s + 1] + down
            for s in reversed(range(scales - 1)):
                up = self.up(levels[s + 1], f"{block}.conv_up.{s}", levels[s])
                levels[s] = self.micro(levels[s] + up, f"{block}.mb.{s}.1")
        return F.conv2d(levels[0], self.kernels["KN"]).sum((1, 2, 3)) / self.config["num_features"]

    @torch.enable_grad()
    def gradient(self, x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(self.energy(x).sum(), x)[0]

    def denoise(self, noisy):
        x, pull = noisy, self.weight / self.steps
        for _ in range(self.steps):
            x = (x - self.time / self.steps * self.gradient(x) + pull * noisy) / (1 + pull)
        return x
