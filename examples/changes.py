"""Find the frame at which an object arrived, while the light fades and the camera drifts.

Needs the `change` extra, and downloads ResNet-18 once.
"""

import torch

import resolvent as rv

before = torch.nn.functional.interpolate(torch.rand(1, 3, 24, 24), 136, mode="bicubic")[0]
after = before.clone()
after[:, 60:80, 40:60] = 0
frames = [(1 - 0.05 * t) * (after if t > 3 else before)[:, t : t + 128, :128] for t in range(7)]

for change in rv.change.detect(frames).changes:
    print(f"a change after frame {change.index}, in {change.boxes}")
