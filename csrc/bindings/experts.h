// Binding of the experts kernel.
#pragma once

#include "bindings/dispatch.h"
#include "ops/experts.h"

namespace rv {

inline void experts(const py::tuple& launch, Tensor x, Tensor v, Tensor filters, Tensor weights,
                    int potential, Tensor energy, Tensor image, Tensor filters_gradient,
                    Tensor weights_gradient) {
  Call call(launch, x);
  const auto check_range = [](const char* name, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most) return int(value);
    throw py::value_error(std::string(name) + ": expected " + std::to_string(least) + " to " +
                          std::to_string(most) + ", got " + std::to_string(value));
  };
  const auto kind = Potential(check_range("potential", potential, 0, int(Potential::kSpline)));
  const bool spline = kind == Potential::kSpline, learns = !filters_gradient.is_none();
  const Shape shape = shape_of(x, "x", 4), given = shape_of(filters, "filters", 3);
  check_range("the channels of x", shape[1], 1, kMaxExpertsSide);
  check_range("the height of x", shape[2], 1, kMaxExpertsSide);
  check_range("the width of x", shape[3], 1, kMaxExpertsSide);
  const int count = check_range("the number of filters", given[0], 1, kMaxFilters);
  const int size = check_range("the size of the filters", given[1], 1, kMaxFilterSize);
  const int knots =
      spline ? check_range("knots", shape_of(weights, "weights", 2)[1], 2, kMaxKnots) : 1;
  if (energy.is_none() == image.is_none() || (image.is_none() && !v.is_none()) ||
      (learns && v.is_none())) {
    throw py::value_error("expected the energy alone or an image, and v for parameter gradients");
  }
  const Shape bank{count, size, size}, table = spline ? Shape{count, knots} : Shape{count};
  with_precision(x, [&](auto zero) {
    using T = decltype(zero);
    const Experts<T> op{
        shape[0],
        shape[1],
        shape[2],
        shape[3],
        count,
        size,
        knots,
        kind,
        call.input<T>(x, "x", shape),
        call.optional_input<T>(v, "v", shape),
        call.input<T>(filters, "filters", bank),
        call.input<T>(weights, "weights", table),
        call.optional_output<T>(energy, "energy", {shape[0]}),
        call.optional_output<T>(image, "image", shape),
        call.optional_output<T>(filters_gradient, "filters_gradient", bank),
        learns ? call.output<T>(weights_gradient, "weights_gradient", table) : nullptr};
    // The parameter gradients of an empty batch are zeros, which have to be written.
    if (shape[0] > 0 || learns) dispatch(call, op);
  });
}

inline void bind_experts(py::module_& m) { m.def("experts", &experts); }

}  // namespace rv
