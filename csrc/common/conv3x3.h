// Which input pixels reach an output pixel of a 3×3 convolution.
//
// With a stride of 1, both back ends first filter a padded patch. The pixels for which that is
// wrong, and all those of a stride of 2, are then gathered tap by tap.
#pragma once

#include "common/arena.h"
#include "ops/conv3x3.h"

namespace rv::RV_TARGET {

// The position that stands for `i` in a padded patch, or -1 for a zero.
template <class T>
RV_INLINE int padded_position(const Conv3x3<T>& op, int i, int size) {
  if (i >= 0 && i < size) return i;
  return op.replicate && !op.adjoint ? (i < 0 ? 0 : size - 1) : -1;
}

struct Sources {
  int begin, end;

  RV_INLINE bool empty() const { return begin >= end; }
};

// Along an axis of `size` outputs and `in_size` inputs. An edge pixel of the adjoint also collects
// what went to its copy in the padding.
template <class T>
RV_INLINE Sources sources_of(const Conv3x3<T>& op, int position, int tap, int size, int in_size) {
  if (tap < op.first_tap) return {0, 0};
  if (!op.adjoint) {
    const int i = padded_position(op, position * op.stride + tap - 1, in_size);
    return {larger(i, 0), i + 1};
  }
  const int low = position - (op.replicate && position == 0) + 1 - tap;
  const int high = position + (op.replicate && position == size - 1) + 1 - tap;
  const int shift = op.stride - 1;
  return {larger((low + shift) >> shift, 0), smaller((high >> shift) + 1, in_size)};
}

// Evenly spaced output pixels, nearly all of which use the same taps.
struct Lattice {
  int top, left, step, rows, columns;

  RV_INLINE int64_t pixels() const { return int64_t{rows} * columns; }
};

constexpr int kLattices = 4;

// The pixels to gather. A lattice may be empty.
template <class T>
RV_INLINE Lattice lattice_of(const Conv3x3<T>& op, int index) {
  const int far = index & 1, second = index >> 1;
  if (op.stride == 2 && op.adjoint) {
    return {second, far, 2, (op.height + 1 - second) / 2, (op.width + 1 - far) / 2};
  }
  if (op.stride == 2) return {0, 0, 1, index == 0 ? op.height : 0, op.width};
  if (!op.adjoint || !op.replicate) return {};
  if (second) return {1, far * (op.width - 1), 1, larger(op.height - 2, 0), op.width > far};
  return {far * (op.height - 1), 0, 1, op.height > far, op.width};
}

// The pixels of the largest lattice.
template <class T>
RV_INLINE int64_t most_gathered(const Conv3x3<T>& op) {
  return larger(lattice_of(op, 0).pixels(), lattice_of(op, 2).pixels());
}

// A NaN stays one.
template <class V>
RV_INLINE V relu(V t) {
  return t < 0 ? V{} : t;
}

// φ'(t) times `value`
template <class V>
RV_INLINE V times_slope(Activation activation, V t, V value) {
  if (activation == Activation::kRelu) return t <= 0 ? V{} : value;
  return value * (t / (1 + t * t));
}

// Position `i` of an axis that is mirrored, edge pixel included, as often as it takes.
RV_INLINE int mirrored_position(int i, int size) {
  while (i < 0 || i >= size) i = i < 0 ? -1 - i : 2 * size - 1 - i;
  return i;
}

template <class T, class V>
RV_INLINE V binomial_mean(V a, V b, V c, V d, V e) {
  return T(0.0625) * (a + e) + T(0.25) * (b + d) + T(0.375) * c;
}

}  // namespace rv::RV_TARGET
