// Binding of the total-variation kernel.
#pragma once

#include "bindings/cg.h"
#include "ops/tv.h"

namespace rv {

inline void tv_solve(const py::tuple& launch, Tensor x, Tensor weight, Tensor start, Tensor normal,
                     Tensor softness, bool nonnegative, double tol, int64_t max_iter, Tensor value,
                     Tensor dual, Tensor iterations, Tensor residual) {
  Call call(launch, x);
  const Shape image = shape_of(x, "x", 4);
  const int64_t batch = image[0], channels = image[1], height = image[2], width = image[3];
  if (channels * height * width == 0) {
    throw py::value_error("x: expected an image with pixels, got shape " + describe(image));
  }
  const Shape field{batch, 2, channels, height, width};
  const CgSettings stopping = view_settings(tol, max_iter, true);
  with_precision(x, [&](auto zero) {
    using T = decltype(zero);
    const TvSolve<T> op{
        batch,
        channels,
        height,
        width,
        call.input<T>(x, "x", image),
        call.input<T>(weight, "weight", {batch}),
        call.optional_input<T>(start, "start", field),
        call.optional_input<T>(normal, "normal", field),
        normal.is_none() ? nullptr : call.input<T>(softness, "softness", {batch, height, width}),
        nonnegative,
        stopping.tol,
        stopping.max_iter,
        call.output<T>(value, "value", image),
        call.optional_output<T>(dual, "dual", field),
        call.output<int64_t>(iterations, "iterations", {batch}),
        call.output<T>(residual, "residual", {batch})};
    if (batch > 0) dispatch(call, op);
  });
}

inline void bind_tv(py::module_& m) { m.def("tv_solve", &tv_solve); }

}  // namespace rv
