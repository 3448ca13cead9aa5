// Line masks. If a mask varies along one axis only, the FFT along the other cancels in AᴴA, and
// each line of the image along the varying axis is a linear system of its own.
#pragma once

#include "common/cg_state.h"
#include "ops/sense.h"

namespace rv::RV_TARGET {

// The directions in which a mask varies.
enum class Layout : int { kAlongRows, kAlongColumns, kPlane };

RV_INLINE Layout layout_of(bool varies_along_rows, bool varies_along_columns) {
  if (!varies_along_columns) return Layout::kAlongRows;
  return varies_along_rows ? Layout::kPlane : Layout::kAlongColumns;
}

// What the mask's shape says. Only kPlane is not final: the values may still form lines.
template <class T>
RV_INLINE Layout layout_by_shape(const Encoding<T>& encoding) {
  if (encoding.mask_coil != 0) return Layout::kPlane;
  return layout_of(encoding.mask_column != 0, encoding.mask_row != 0);
}

template <class T>
RV_INLINE bool layout_needs_values(const Encoding<T>& encoding) {
  return encoding.mask_coil == 0 && layout_by_shape(encoding) == Layout::kPlane;
}

// An image as `count` lines of `size` points.
struct LineGeometry {
  int count, size;
  int64_t line_stride, point_stride, mask_stride;
};

template <class T>
RV_INLINE LineGeometry line_geometry(const Encoding<T>& e, Layout layout) {
  if (layout == Layout::kAlongColumns) return {e.width, e.height, 1, e.width, e.mask_row};
  return {e.height, e.width, e.width, 1, e.mask_column};
}

// A line that is empty but for the rounding errors of the others must not be solved to its own
// scale. A few samples of the image estimate a typical line's energy, which is all that takes.
constexpr int kBackgroundSamples = 128;

template <class T>
RV_INLINE double background_share(const Complex<T>* image, int64_t pixels, int line_size,
                                  int sample) {
  const double golden = sample * 0.6180339887498949 + 0.5;
  const Complex<T> z = image[int64_t((golden - floor(golden)) * double(pixels))];
  return (double(z.re) * z.re + double(z.im) * z.im) * line_size / kBackgroundSamples;
}

// The status of an image, from those of its lines.
struct LineTotals {
  double rhs, residual;
  int64_t iterations;

  template <class T>
  static RV_INLINE LineTotals of(const CgState<T>& state) {
    return {state.rhs_energy(), state.residual_energy(), state.iterations()};
  }
  RV_INLINE void add(const LineTotals& other) {
    rhs += other.rhs;
    residual += other.residual;
    iterations = larger(iterations, other.iterations);
  }
  template <class T>
  RV_INLINE void report(const SenseSolve<T>& op, int64_t item) const {
    op.iterations[item] = iterations;
    op.relative_residual[item] = T(residual == 0 ? 0 : sqrt(residual / rhs));
  }
};

}  // namespace rv::RV_TARGET
