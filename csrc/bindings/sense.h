// Bindings of the MRI kernels.
#pragma once

#include "bindings/cg.h"
#include "ops/sense.h"

namespace rv {

template <class T>
Encoding<T> view_encoding(const Call& call, const Shape& image, Tensor mask, Tensor maps) {
  const int64_t batch = image[0], height = image[2], width = image[3];
  if (std::min(height, width) < 1 || std::max(height, width) > kLongestSide) {
    throw py::value_error("expected image sides from 1 to " + std::to_string(kLongestSide) +
                          ", got shape " + describe(image));
  }
  Encoding<T> e{};
  e.batch = batch, e.coils = 1, e.height = int(height), e.width = int(width);
  if (!maps.is_none()) {
    const Shape actual = shape_of(maps, "maps", 4);
    const bool shared = actual[0] == 1;
    e.coils = std::max<int64_t>(1, actual[1]);
    e.maps = call.input<Complex<T>>(maps, "maps", {shared ? 1 : batch, e.coils, height, width});
    e.maps_item = shared ? 0 : e.coils * e.pixels();
  }
  Shape shape = shape_of(mask);
  if (shape.size() > 4) shape = shape_of(mask, "mask", 4);
  const Shape kspace{batch, e.coils, height, width};
  int64_t* strides[] = {&e.mask_item, &e.mask_coil, &e.mask_row, &e.mask_column};
  const int64_t missing = 4 - shape.size();
  for (int64_t axis = 3 - missing, stride = 1; axis >= 0; stride *= shape[axis--]) {
    if (shape[axis] != 1) shape[axis] = kspace[missing + axis], *strides[missing + axis] = stride;
  }
  e.mask = call.input<T>(mask, "mask", shape);
  return e;
}

template <Product kProduct>
void masked_fft(const py::tuple& launch, Tensor input, Tensor mask, Tensor maps, Tensor output) {
  Call call(launch, input);
  with_precision(input, [&](auto zero) {
    using T = decltype(zero);
    const Encoding<T> e = view_encoding<T>(call, shape_of(input, "input", 4), mask, maps);
    const auto shape = [&](bool kspace) {
      return Shape{e.batch, kspace ? e.coils : 1, e.height, e.width};
    };
    const MaskedFft<T> op{
        e, kProduct, call.input<Complex<T>>(input, "input", shape(kProduct == Product::kAdjoint)),
        call.output<Complex<T>>(output, "output", shape(kProduct == Product::kForward))};
    if (e.batch > 0) dispatch(call, op);
  });
}

inline void sense_solve(const py::tuple& launch, Tensor rhs, Tensor mask, Tensor maps, Tensor lam,
                        Tensor start, double tol, int64_t max_iter, Tensor value, Tensor iterations,
                        Tensor residual) {
  Call call(launch, rhs);
  if (maps.is_none()) throw py::type_error("maps: expected a tensor, got None");
  with_precision(rhs, [&](auto zero) {
    using T = decltype(zero);
    const Encoding<T> e = view_encoding<T>(call, shape_of(rhs, "rhs", 4), mask, maps);
    const Shape image{e.batch, 1, e.height, e.width}, items{e.batch};
    const bool measure = !iterations.is_none();
    const SenseSolve<T> op{e,
                           view_settings(tol, max_iter, measure),
                           call.input<Complex<T>>(rhs, "rhs", image),
                           call.optional_input<Complex<T>>(start, "start", image),
                           call.input<T>(lam, "lam", items),
                           call.output<Complex<T>>(value, "value", image),
                           call.optional_output<int64_t>(iterations, "iterations", items),
                           measure ? call.output<T>(residual, "residual", items) : nullptr};
    if (e.batch > 0) dispatch(call, op);
  });
}

inline void bind_sense(py::module_& m) {
  m.def("masked_fft", &masked_fft<Product::kForward>);
  m.def("masked_ifft", &masked_fft<Product::kAdjoint>);
  m.def("masked_normal", &masked_fft<Product::kNormal>);
  m.def("sense_solve", &sense_solve);
}

}  // namespace rv
