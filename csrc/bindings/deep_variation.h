// Bindings of the 3×3 convolution and of the binomial blur.
#pragma once

#include "bindings/dispatch.h"
#include "ops/conv3x3.h"

namespace rv {

inline Shape feature_shape(Tensor features, const char* name) {
  const Shape shape = shape_of(features, name, 4);
  if (std::min({shape[1], shape[2], shape[3]}) < 1 ||
      std::max(shape[1], shape[2]) > kLongestFeatureSide || shape[3] > kMostFeatures) {
    throw py::value_error(std::string(name) + ": expected sides from 1 to " +
                          std::to_string(kLongestFeatureSide) + " and 1 to " +
                          std::to_string(kMostFeatures) + " channels, got " + describe(shape));
  }
  return shape;
}

inline void conv3x3(const py::tuple& launch, Tensor input, Tensor weight, int stride,
                    bool replicate, bool adjoint, int activation, Tensor bias, Tensor at,
                    Tensor add, Tensor output) {
  Call call(launch, input);
  if (stride != 1 && stride != 2) {
    throw py::value_error("stride: expected 1 or 2, got " + std::to_string(stride));
  }
  if (activation < 0 || activation > int(Activation::kLog)) {
    throw py::value_error("activation: expected 0, 1 or 2, got " + std::to_string(activation));
  }
  const int side = shape_of(weight, "weight", 4)[3] == 2 ? 2 : 3;
  const Shape fine = feature_shape(adjoint ? output : input, "x");
  const int64_t filters = feature_shape(adjoint ? input : output, "y")[3];
  const Shape coarse{fine[0], (fine[1] - 1) / stride + 1, (fine[2] - 1) / stride + 1, filters};
  const Shape &from = adjoint ? coarse : fine, &to = adjoint ? fine : coarse;
  with_precision(input, [&](auto zero) {
    using T = decltype(zero);
    const Conv3x3<T> op{from[0],
                        int(from[1]),
                        int(from[2]),
                        int(from[3]),
                        int(to[1]),
                        int(to[2]),
                        int(to[3]),
                        stride,
                        3 - side,
                        replicate,
                        adjoint,
                        Activation(activation),
                        call.input<T>(input, "input", from),
                        call.input<T>(weight, "weight", {filters, fine[3], side, side}),
                        call.optional_input<T>(bias, "bias", {to[3]}),
                        call.optional_input<T>(at, "at", to),
                        call.optional_input<T>(add, "add", to),
                        call.output<T>(output, "output", to)};
    if (op.items > 0) dispatch(call, op);
  });
}

inline void binomial_blur(const py::tuple& launch, Tensor input, Tensor add, Tensor output) {
  Call call(launch, input);
  const Shape shape = feature_shape(input, "x");
  with_precision(input, [&](auto zero) {
    using T = decltype(zero);
    const BinomialBlur<T> op{shape[0],
                             int(shape[1]),
                             int(shape[2]),
                             int(shape[3]),
                             call.input<T>(input, "x", shape),
                             call.optional_input<T>(add, "add", shape),
                             call.output<T>(output, "output", shape)};
    if (op.items > 0) dispatch(call, op);
  });
}

inline void bind_deep_variation(py::module_& m) {
  m.def("conv3x3", &conv3x3);
  m.def("binomial_blur", &binomial_blur);
}

}  // namespace rv
