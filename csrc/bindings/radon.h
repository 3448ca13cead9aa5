// Bindings of the projector.
#pragma once

#include "bindings/dispatch.h"
#include "ops/radon.h"

namespace rv {

template <bool kAdjoint>
void radon(const py::tuple& launch, Tensor input, Tensor angles, Tensor centers, bool borders,
           Tensor output) {
  Call call(launch, input);
  const Shape image = shape_of(kAdjoint ? output : input, "image", 4);
  const int64_t rays = shape_of(kAdjoint ? input : output, "sinogram", 4)[3];
  const int64_t views = shape_of(angles, "angles", 1)[0];
  const Shape sides{image[2], image[3], rays - borders}, sinogram{image[0], image[1], views, rays};
  for (const int64_t side : sides) {
    if (side >= 1 && side <= kLongestRadonSide) continue;
    throw py::value_error("expected a height, width and detector count from 1 to " +
                          std::to_string(kLongestRadonSide) + ", got " + describe(sides));
  }
  if (views < 1) throw py::value_error("angles: expected at least one, got none");
  const bool shared = shape_of(centers, "center", 1)[0] == 1;
  with_precision(input, [&](auto zero) {
    using T = decltype(zero);
    const Radon<T> op{image[0] * image[1],
                      views,
                      int(sides[0]),
                      int(sides[1]),
                      int(sides[2]),
                      call.input<double>(angles, "angles", {views}),
                      call.input<double>(centers, "center", {shared ? 1 : views}),
                      !shared,
                      kAdjoint,
                      borders,
                      call.input<T>(input, "input", kAdjoint ? sinogram : image),
                      call.output<T>(output, "output", kAdjoint ? image : sinogram)};
    if (op.planes > 0) dispatch(call, op);
  });
}

inline void bind_radon(py::module_& m) {
  m.def("radon", &radon<false>);
  m.def("radon_adjoint", &radon<true>);
}

}  // namespace rv
