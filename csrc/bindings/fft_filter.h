// The binding of the FFT filter.
#pragma once

#include "bindings/dispatch.h"
#include "ops/fft_filter.h"
#include "ops/sense.h"

namespace rv {

inline Extent view_extent(const char* name, int64_t height, int64_t width, Extent most) {
  if (height < 1 || width < 1 || height > most.height || width > most.width) {
    throw py::value_error(std::string(name) + ": expected sides from 1 to " +
                          describe({most.height, most.width}) + ", got " +
                          describe({height, width}));
  }
  return {int(height), int(width)};
}

inline void fft_filter(const py::tuple& launch, Tensor input, Tensor spectrum, int64_t grid_width,
                       Tensor other, Tensor other_spectrum, Tensor output) {
  Call call(launch, input);
  const Shape in = shape_of(input, "input", 4), out = shape_of(output, "output", 4);
  const Shape given = shape_of(spectrum, "spectrum", 4);
  const Extent grid = view_extent("grid", given[2], grid_width, {kLongestSide, kLongestSide});
  const Shape gains{given[0] == 1 ? 1 : in[0], given[1] == 1 ? 1 : in[1], grid.height,
                    grid.width / 2 + 1};
  const int64_t plane = gains[2] * gains[3];
  with_precision(input, [&](auto zero) {
    using T = decltype(zero);
    const FilterTerm<T> first{call.input<T>(input, "input", in),
                              call.input<Complex<T>>(spectrum, "spectrum", gains)};
    const FilterTerm<T> second{
        call.optional_input<T>(other, "other", in),
        other.is_none() ? nullptr
                        : call.input<Complex<T>>(other_spectrum, "other_spectrum", gains)};
    const FftFilter<T> op{in[0] * in[1],
                          in[1],
                          grid,
                          view_extent("input", in[2], in[3], grid),
                          view_extent("output", out[2], out[3], grid),
                          first,
                          second,
                          gains[0] == 1 ? 0 : gains[1] * plane,
                          gains[1] == 1 ? 0 : plane,
                          call.output<T>(output, "output", {in[0], in[1], out[2], out[3]})};
    if (op.planes > 0) dispatch(call, op);
  });
}

inline void bind_fft_filter(py::module_& m) { m.def("fft_filter", &fft_filter); }

}  // namespace rv
