// The geometry of one view, in the distance-driven model.
//
// The image is cut into lines: rows or columns, whichever the rays cross more steeply. On a line,
// pixel p covers [p, p + 1), and a detector bin covers a stretch of 1 to 1.42 pixels. Their overlap
// is the weight. So a bin gathers three pixels from each line, and a pixel two bins from each view.
#pragma once

#include <math.h>

#include "common/arena.h"
#include "ops/radon.h"

namespace rv::RV_TARGET {

// Exact sums: a border on the very edge of a pixel falls on the same side in both directions.
using Fixed = int64_t;
constexpr int kFixedBits = 40;
constexpr Fixed kFixedOne = Fixed{1} << kFixedBits;

template <class T>
RV_INLINE T clamped(T value, T low, T high) {
  return smaller(larger(value, low), high);
}

struct View {
  // Seen from the image. Slots are the rays in the order in which they lie along a line, and slot
  // s starts on line l at first + s * stretch + l * shear.
  bool by_columns, reversed;
  int lines, length;
  double first, stretch, shear;
  Fixed fixed_first, fixed_stretch, fixed_shear;

  // Seen from the detector. With k + f = reach + i * per_row + j * per_column, pixel (i, j) lies
  // in bins k and k + 1, and min(f * stretch, 1) of it in the second.
  double reach, per_row, per_column, footprint;

  // Added to every result: NaN if the angle or the centre is not finite, otherwise 0.
  double poison;

  template <class T>
  RV_INLINE View(const Radon<T>& op, int64_t view) {
    double angle = op.angles[view], center = op.centers[view * op.center_stride];
    poison = (angle - angle) + (center - center);
    if (poison != 0) angle = center = 0;
    // From this far off, no ray meets the image.
    center = clamped(center, -4.0 * kLongestRadonSide, 4.0 * kLongestRadonSide);
    per_column = cos(angle), per_row = -sin(angle);
    by_columns = fabs(per_row) > fabs(per_column);
    lines = by_columns ? op.width : op.height, length = by_columns ? op.height : op.width;
    const double along = by_columns ? per_row : per_column;
    reversed = along < 0;
    footprint = fabs(along), stretch = 1 / footprint;
    shear = -(by_columns ? per_column : per_row) / along;
    const double border = reversed ? op.detectors - 0.5 : -0.5;
    first = 0.5 * length + (border - center) / along - 0.5 * (lines - 1) * shear;
    fixed_first = fixed(first), fixed_stretch = fixed(stretch), fixed_shear = fixed(shear);
    reach =
        center - 0.5 * (per_row * (op.height - 1) + per_column * (op.width - 1) + 1 - footprint);
  }

  // Also the slot of a ray.
  RV_INLINE int ray(int slot, int rays) const { return reversed ? rays - 1 - slot : slot; }

  RV_INLINE Fixed start(int slot, int line) const {
    return fixed_first + slot * fixed_stretch + line * fixed_shear;
  }

  // The last slot that starts before a position on a line, give or take rounding.
  RV_INLINE int slot_before(double position, int line) const {
    return int(floor((position - first - line * shear) * footprint));
  }

  // The value of the border that crosses a pixel, or 0. Never do two cross it.
  template <class T>
  RV_INLINE T crossing(const T* values, int rays, int row, int column) const {
    const int line = by_columns ? column : row, pixel = by_columns ? row : column;
    int slot = slot_before(pixel + 0.5, line);
    slot += start(slot, line) >> kFixedBits < pixel;
    const bool crosses = start(slot, line) >> kFixedBits == pixel && slot >= 0 && slot < rays;
    return crosses ? values[ray(slot, rays)] : 0;
  }

 private:
  static RV_INLINE Fixed fixed(double value) { return Fixed(floor(value * kFixedOne + 0.5)); }
};

// An image and its transpose, so that every line is contiguous, with kMargin zeros at each end.
template <class T, int kMargin>
struct Lines {
  int height, width;
  T* memory;

  static RV_INLINE int64_t pitch(int length) { return length + 2 * kMargin; }
  RV_INLINE int64_t size() const { return height * pitch(width) + width * pitch(height); }
  RV_INLINE Lines plane(int64_t index) const { return {height, width, memory + index * size()}; }
  RV_INLINE T* row(int i) const { return memory + i * pitch(width) + kMargin; }
  RV_INLINE T* column(int j) const { return row(height) + j * pitch(height); }
  RV_INLINE const T* line(const View& view, int l) const {
    return view.by_columns ? column(l) : row(l);
  }
};

// The integral over a bin that starts `fraction` into pixel a and is 1 + excess pixels long.
// V is a number or a vector.
template <class V>
RV_INLINE V bin_integral(V a, V b, V c, V fraction, V excess, V one) {
  const V beyond = fraction + excess, second = smaller(beyond, one);
  return (a - fraction * a) + second * b + (beyond - second) * c;
}

// What a pixel takes from its two bins.
template <class V>
RV_INLINE V pixel_mean(V a, V b, V fraction, V stretch, V one) {
  return a + smaller(fraction * stretch, one) * (b - a);
}

}  // namespace rv::RV_TARGET
