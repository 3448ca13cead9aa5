// The potentials and the mirrored border of a field of experts, for numbers and for vectors.
//
// The energy is the sum of rho_k(K_k x), and phi is rho'. With A = phi'(K x) K v and B = phi(K x),
// the gradient is K^T B, the Hessian times v is K^T A, and the gradient of their product v . K^T B
// by a filter is A correlated with x plus B correlated with v.
#pragma once

#include "common/arena.h"
#include "common/rolled.h"
#include "ops/experts.h"

namespace rv::RV_TARGET {

// The pixel at a position of an axis that was padded for filters of `size`.
RV_INLINE int64_t mirrored(int64_t position, int64_t length, int size) {
  int64_t index = position - size / 2;
  RV_ROLLED
  while (index < 0 || index >= length) index = index < 0 ? -1 - index : 2 * length - 1 - index;
  return index;
}

// Calls body(position) for the size - 1 positions of a padded axis that lie outside the image.
template <class Body>
RV_KERNEL_INLINE void for_margins(int64_t length, int size, Body body) {
  RV_ROLLED
  for (int i = 0; i < size - 1; ++i) body(i < size / 2 ? i : i + length);
}

// Calls body(position) wherever a padded axis shows the pixel `index`.
template <class Body>
RV_KERNEL_INLINE void for_copies(int64_t index, int64_t length, int size, Body body) {
  body(index + size / 2);
  if (index >= size && index < length - size) return;
  for_margins(length, size, [&](int64_t position) {
    if (mirrored(position, length, size) == index) body(position);
  });
}

// An axis is cut into `tiles` runs of `run` responses, each of which reaches size - 1 further.
// Calls body(tile, position in it) for those that reach a position of the padded axis.
template <class Body>
RV_KERNEL_INLINE void for_tiles_over(int64_t position, int64_t run, int64_t tiles, int size,
                                     Body body) {
  RV_ROLLED
  for (int64_t tile = smaller(position / run, tiles - 1);
       tile >= 0 && position - tile * run < run + size - 1; --tile) {
    body(tile, position - tile * run);
  }
}

template <class V>
struct Derivatives {
  V rho, phi, slope;
};

// NaN stays NaN.
template <class V, class T>
RV_INLINE V within(V t, T bound) {
  const V top = bound - V{};
  t = t > top ? top : t;
  return t < -top ? -top : t;
}

// The potentials with a weight of 1. What a caller does not use costs nothing.
template <Potential kKind, class T, class Math, class V>
RV_KERNEL_INLINE Derivatives<V> unit_potential(V t) {
  // Its square is finite in single precision, and both potentials are at their limits there.
  const V bounded = within(t, T(1e18)), square = bounded * bounded;
  if constexpr (kKind == Potential::kStudent) {
    const V inverse = Math::inverse(T(1) + square);
    return {T(0.5) * Math::log1p(square), bounded * inverse, inverse * (T(2) * inverse - T(1))};
  } else {
    const V inverse = Math::inverse_root(T(1) + square), root = (T(1) + square) * inverse;
    return {t * (bounded * Math::inverse(T(1) + root)), bounded * inverse,
            inverse * inverse * inverse};
  }
}

// Around each knot of a spline lies a cell, on which phi = a + b f + c f^2 for f from 0 to 1. A
// table has a row each for a, b, c and for rho at f = 0.
constexpr int kSplineRows = 4;

template <class T>
RV_INLINE void fill_spline_table(const T* weights, int knots, T* table, int stride) {
  const double spacing = 2.0 / (knots - 1);
  double area = 0, at_zero = 0;
  RV_ROLLED
  for (int pass = 0; pass < 2; ++pass, area = 0) {
    RV_ROLLED
    for (int cell = 0; cell < knots; ++cell) {
      const double left = weights[larger(cell - 1, 0)], middle = weights[cell];
      const double a = (left + middle) / 2, b = middle - left;
      const double c = (weights[smaller(cell + 1, knots - 1)] - middle - b) / 2;
      if (cell == knots / 2) at_zero = area + (knots % 2 ? a / 2 + b / 8 + c / 24 : 0);
      table[cell] = T(a), table[stride + cell] = T(b), table[2 * stride + cell] = T(c);
      table[3 * stride + cell] = T(spacing * (area - at_zero));
      area += a + b / 2 + c / 3;
    }
  }
}

template <class V>
struct Place {
  V cell, f;
  V beyond;  // how far past the outermost cell, in cells
};

// The cell is valid even for NaN. `Math::whole` rounds a positive number down.
template <class T, class Math, class V>
RV_KERNEL_INLINE Place<V> place_on_spline(V t, int knots) {
  const T half = T(0.5) * T(knots);
  const V steps = t * (T(0.5) * T(knots - 1)), inside = within(steps, half);
  const V shifted = inside + half, last = T(knots - 1) - V{};
  const V cell = Math::whole(shifted < last ? shifted : last);
  return {cell, inside - (cell - half), steps - inside};
}

// entry(row) reads the table at the place's cell.
template <class T, class V, class Entry>
RV_KERNEL_INLINE Derivatives<V> spline_potential(const Place<V>& at, int knots, Entry entry) {
  const T density = T(0.5) * T(knots - 1);
  const V f = at.f, a = entry(0), b = entry(1), c = entry(2), phi = a + f * (b + f * c);
  const V area = f * (a + f * (T(0.5) * b + f * c * T(1.0 / 3))) + phi * at.beyond;
  return {entry(3) + area * (T(1) / density), phi, (b + T(2) * c * f) * density};
}

// The gradient by one weight of a spline, from moment(cell, n): the sum of K v f^n over that cell.
template <class Moment>
RV_KERNEL_INLINE double knot_gradient(int knot, int knots, Moment moment) {
  const auto rising = [&](int cell) { return moment(cell, 2) / 2; };
  const auto falling = [&](int cell) {
    return moment(cell, 0) / 2 - moment(cell, 1) + rising(cell);
  };
  double sum = moment(knot, 0) - falling(knot) - rising(knot);
  sum += knot > 0 ? rising(knot - 1) : falling(0);
  return sum + (knot < knots - 1 ? falling(knot + 1) : rising(knot));
}

}  // namespace rv::RV_TARGET
