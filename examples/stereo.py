"""Find the depth of a square that floats before a background."""

import torch

import resolvent as rv

background, square = torch.rand(1, 3, 64, 100), torch.rand(1, 3, 24, 24)
left, right = background[..., :96].clone(), background[..., 4:].clone()
left[..., 20:44, 40:64], right[..., 20:44, 28:52] = square, square

disparity = rv.stereo.disparity(left, right, max_disparity=16)[0]
print(f"background: {disparity[:16].median():.1f} pixels")
print(f"square: {disparity[20:44, 40:64].median():.1f} pixels")
