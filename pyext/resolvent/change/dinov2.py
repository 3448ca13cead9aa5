"""The first blocks of DINOv2, from the weights in the layout that Hugging Face publishes."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class DINOv2(nn.Module):
    """Images (N, 3, H, W) to patch tokens (N, D, H / patch, W / patch), normalised."""

    def __init__(self, weights: Mapping[str, Tensor], heads: int, blocks: int) -> None:
        super().__init__()
        self.heads, self.blocks = heads, blocks
        used = ("embeddings.", *(f"encoder.layer.{block}." for block in range(blocks)))
        for name, value in weights.items():
            if name.startswith(used):
                self.register_buffer(name.replace(".", "_"), value.float())

    def forward(self, images: Tensor) -> Tensor:
        kernel, bias = self._affine("embeddings_patch_embeddings_projection")
        patches = F.conv2d(images, kernel, bias, stride=kernel.shape[-1])
        positions = self.get_buffer("embeddings_position_embeddings")
        grid = positions[:, 1:].mT.unflatten(2, (math.isqrt(positions.shape[1] - 1), -1))
        patches = patches + F.interpolate(grid, patches.shape[2:], mode="bicubic")
        first = self.get_buffer("embeddings_cls_token") + positions[:, :1]
        tokens = torch.cat([first.expand(len(images), -1, -1), patches.flatten(2).mT], dim=1)
        for block in range(self.blocks):
            tokens = self._block(tokens, f"encoder_layer_{block}")
        return F.layer_norm(tokens[:, 1:], tokens.shape[2:]).mT.reshape(patches.shape)

    def _block(self, tokens: Tensor, name: str) -> Tensor:
        def linear(x: Tensor, part: str) -> Tensor:
            return F.linear(x, *self._affine(f"{name}_{part}"))

        def normalized(x: Tensor, part: str) -> Tensor:
            return F.layer_norm(x, x.shape[2:], *self._affine(f"{name}_{part}"), eps=1e-6)

        x = normalized(tokens, "norm1")
        query, key, value = (
            linear(x, f"attention_attention_{part}").unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        x = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = linear(x, "attention_output_dense")
        tokens = tokens + self.get_buffer(f"{name}_layer_scale1_lambda1") * x
        x = linear(F.gelu(linear(normalized(tokens, "norm2"), "mlp_fc1")), "mlp_fc2")
        return tokens + self.get_buffer(f"{name}_layer_scale2_lambda1") * x

    def _affine(self, name: str) -> tuple[Tensor, Tensor]:
        return self.get_buffer(f"{name}_weight"), self.get_buffer(f"{name}_bias")
