"""A network applied patch by patch (Gilton 2021, equation 2.12)."""

from collections.abc import Callable
from itertools import chain, repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from resolvent import ops
from resolvent._checks import check_data, real_dtype, values_are_readable, working_dtype
from resolvent._patch_grid import (
    Axis,
    Pair,
    check_blend,
    check_images,
    check_stride,
    pair,
    patch_grid,
)
from resolvent.ops._registry import in_forward_mode
from resolvent.priors._replay import can_replay, replay

# A 64-channel feature map of this many pixels takes 17 MB, or 268 MB. A GPU needs more to be busy.
_CPU_PIXELS = 2**16
_ACCELERATOR_PIXELS = 2**20


class _Inputs(NamedTuple):
    """Images, with the further arguments of the network that go with them.

    Which of those follow the items or the pixels is settled once, on the whole images: a part
    may have the length or the sides of an argument by chance.
    """

    x: Tensor
    values: tuple[Any, ...]
    keywords: tuple[str, ...]  # of the last values
    per_item: tuple[bool, ...]
    maps: tuple[bool, ...]

    @classmethod
    def of(cls, x: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "_Inputs":
        values = *args, *kwargs.values()
        shapes = [v.shape if isinstance(v, Tensor) else torch.Size() for v in values]
        per_item = tuple(shape[:1] == x.shape[:1] for shape in shapes)
        maps = tuple(shape[2:] == x.shape[2:] for shape in shapes)
        for shape, is_map in zip(shapes, maps, strict=True):
            if is_map and shape[0] not in (1, len(x)):
                raise ValueError(
                    f"a map for net: expected 1 or {len(x)} batch items, got shape {tuple(shape)}"
                )
        return cls(x, values, tuple(kwargs), per_item, maps)

    def with_data(self, x: Tensor, *values: Any) -> "_Inputs":
        return _Inputs(x, values, self.keywords, self.per_item, self.maps)

    def narrow(self, dim: int, start: int, end: int) -> "_Inputs":
        pairs = zip(self.values, self.per_item if dim == 0 else self.maps, strict=True)
        values = [v.narrow(dim, start, end - start) if follows else v for v, follows in pairs]
        return self.with_data(self.x.narrow(dim, start, end - start), *values)

    def apply(self, net: Callable[..., Tensor]) -> Tensor:
        count = len(self.values) - len(self.keywords)
        kwargs = dict(zip(self.keywords, self.values[count:], strict=True))
        return net(self.x, *self.values[:count], **kwargs)


class Patchwise(nn.Module):
    """R(x) = P⁻¹(net(Pᵢx − mean Pᵢx) + mean Pᵢx), where Pᵢ cuts patch i and P⁻¹ blends them.

    `net` maps patches (N, C, h, w) to patches, and gets at most `max_patches` at a time; the
    default is 65,536 pixels' worth on a CPU and 16 times that elsewhere. The bound also holds
    with gradients on: when one pass is not enough, the backward pass recomputes each in turn.

    For seamless tiles of a network trained on whole images, use large patches with
    `center=False, blend="tapered"`. Patches shrink to fit an image that is smaller. If `net`
    enlarges patches by a whole factor, the image grows by the same.
    """

    def __init__(
        self,
        net: Callable[..., Tensor],
        size: Pair = 8,
        stride: Pair = 4,
        *,
        center: bool = True,
        blend: str = "uniform",
        max_patches: int | None = None,
    ) -> None:
        super().__init__()
        if not callable(net):
            raise TypeError(f"net: expected a module or a function, got {type(net).__name__}")
        if max_patches is not None and max_patches < 1:
            raise ValueError(f"max_patches: expected at least 1, got {max_patches}")
        self.size, self.stride = pair("size", size), pair("stride", stride)
        check_stride(self.size, self.stride)
        check_blend(blend, ("uniform", "tapered"))
        self.net, self.center, self.blend, self.max_patches = net, center, blend, max_patches

    def config(self) -> dict[str, Any]:
        names = ("net", "size", "stride", "center", "blend", "max_patches")
        return {name: getattr(self, name) for name in names}

    def extra_repr(self) -> str:
        names = ("size", "stride", "center", "blend", "max_patches")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Further arguments, such as a noise level, go to `net`.

        A tensor with a row for each batch item is repeated for that item's patches, and a map
        (B or 1, ·, H, W) is cut into patches too.
        """
        check_images(x)
        return self._in_parts(_Inputs.of(x, args, kwargs), is_part=False)

    def _grid(self, x: Tensor) -> tuple[Axis, Axis]:
        size = min(self.size[0], x.shape[2]), min(self.size[1], x.shape[3])
        stride = min(self.stride[0], size[0]), min(self.stride[1], size[1])
        return patch_grid(x.shape[2:], size, stride)

    def _in_parts(self, inputs: _Inputs, is_part: bool = True) -> Tensor:
        """Halves the work until it is within the bound.

        Autograd answers each slice with a gradient the size of what was sliced. Halving keeps
        their total at a few images, where a loop over parts would cost an image a part.
        """
        x = inputs.x
        rows, columns = self._grid(x)
        pixels = _CPU_PIXELS if x.is_cpu else _ACCELERATOR_PIXELS
        bound = self.max_patches or max(1, pixels // (rows.size * columns.size))
        if len(x) * rows.patches * columns.patches <= bound:
            if is_part and can_recompute(self.net, x):
                return _recomputed(self._at_once, self.net, inputs)
            return self._at_once(inputs, self.net)
        if len(x) > 1:
            halves = (0, len(x) // 2), (len(x) // 2, len(x))
            return torch.cat([self._in_parts(inputs.narrow(0, *half)) for half in halves])
        if rows.patches >= columns.patches:
            return self._in_halves(inputs, 2, rows)
        return self._in_halves(inputs, 3, columns)

    def _in_halves(self, inputs: _Inputs, dim: int, axis: Axis) -> Tensor:
        """A run of patches is exactly the patches of the crop that it spans."""
        half = axis.patches // 2
        start, end = axis.start(half), axis.start(half - 1) + axis.size
        first = self._in_parts(inputs.narrow(dim, 0, end))
        second = self._in_parts(inputs.narrow(dim, start, axis.length))
        # The same in the pixels of the result, which the network may have enlarged.
        factor = first.shape[dim] // end
        start, end = start * factor, end * factor
        axis = Axis(axis.length * factor, axis.size * factor, axis.stride * factor)
        before, fading = first.split([start, end - start], dim)
        rising, after = second.split([end - start, axis.length - end], dim)
        # Blending ones from the second half with zeros from the first gives the second's share.
        marks = (torch.arange(axis.patches, device=first.device) >= half).to(
            real_dtype(first.dtype)
        )
        marks = marks.view(1, -1, 1, 1, 1).expand(-1, -1, -1, -1, axis.size)
        share = ops.combine_patches(marks, (1, axis.length), (1, axis.stride), None, self.blend)
        share = share[..., start:end].transpose(3, dim)
        return torch.cat([before, fading + share * (rising - fading), after], dim)

    def _at_once(self, inputs: _Inputs, net: Callable[..., Tensor]) -> Tensor:
        x = inputs.x
        rows, columns = self._grid(x)
        size, stride = (rows.size, columns.size), (rows.stride, columns.stride)
        if self.center:
            patches, means = ops.extract_centered_patches(x, size, stride)
        else:
            patches, means = ops.extract_patches(x, size, stride), None

        def for_patches(value: Any, per_item: bool, is_map: bool) -> Any:
            if is_map:
                cut = ops.extract_patches(value.to(working_dtype(value)), size, stride)
                return cut.to(value.dtype).expand(len(x), -1, -1, -1, -1).flatten(0, 1)
            if per_item:
                return value[:, None].expand(-1, patches.shape[1], *value.shape[1:]).flatten(0, 1)
            return value

        # The kernels widen half precision, which a network of that precision would refuse.
        given = patches.flatten(0, 1).to(x.dtype)
        values = map(for_patches, inputs.values, inputs.per_item, inputs.maps)
        result = inputs.with_data(given, *values).apply(net)
        down, across = self._enlargement(result, given)
        shape = rows.length * down, columns.length * across
        stride = rows.stride * down, columns.stride * across
        result = result.unflatten(0, patches.shape[:2])
        return ops.combine_patches(result, shape, stride, means, self.blend)

    def _enlargement(self, result: Tensor, given: Tensor) -> tuple[int, int]:
        """Checks the result of the network. Returns how many times higher and wider it is."""
        check_data("the result of net", result, given.device)
        count, channels, height, width = given.shape
        down = across = 1
        if result.ndim == 4:
            down, across = max(1, result.shape[2] // height), max(1, result.shape[3] // width)
            channels = channels if self.center else result.shape[1]
        if result.shape != (expected := (count, channels, height * down, width * across)):
            raise ValueError(
                f"net: expected a result of shape {expected}, got {tuple(result.shape)}. It must "
                "keep the patch size or multiply it by a whole number, and keep the channels "
                "unless center=False"
            )
        return down, across


def can_recompute(net: Callable[..., Tensor], x: Tensor) -> bool:
    """Checkpoints work in eager reverse mode only."""
    eager = torch.is_grad_enabled() and values_are_readable(x) and not in_forward_mode()
    return eager and can_replay(net)


def _recomputed(
    run: Callable[[_Inputs, Callable[..., Tensor]], Tensor],
    net: Callable[..., Tensor],
    inputs: _Inputs,
) -> Tensor:
    """run(inputs, net), which keeps no activations and runs again in the backward pass."""
    nets = chain([net], repeat(replay(net)))

    # Tensors go by position, so that the checkpoint notices if one is later changed in place.
    def function(*data: Any) -> Tensor:
        return run(inputs.with_data(*data), next(nets))

    return checkpoint(function, inputs.x, *inputs.values, use_reentrant=False)
