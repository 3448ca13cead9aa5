// What both ways of convolving share: channels across vector lanes, the product of a few pixels
// with a matrix, and the work before and after it.
#pragma once

#include "common/conv3x3.h"
#include "cpu/simd.h"

#define RV_UNROLLED _Pragma("GCC unroll 12")

namespace rv::RV_TARGET::conv {

// The sums of one product are kRows × 2 vectors, which fit 16 registers.
constexpr int kRows = 6;

template <class T>
constexpr int kSlab = 2 * kLanes<T>;

// ½ log(1 + t²) = (e log 2) / 2 + atanh(s), for 1 + t² = 2ᵉ (1 + s) / (1 - s) and |s| < 0.172.
template <class T>
RV_INLINE Vec<T> potential(Vec<T> t) {
  using Bits = decltype(t < t);
  constexpr int kFraction = sizeof(T) == 4 ? 23 : 52, kTerms = sizeof(T) == 4 ? 5 : 11;
  const Vec<T> square = t * t, whole = 1 + square;
  const Bits exponent = (Bits(whole) - Bits(splat(T(0.7071067811865476)))) >> kFraction;
  // Where t is small, the sum has lost its digits.
  const Vec<T> excess = exponent == 0 ? square : Vec<T>(Bits(whole) - (exponent << kFraction)) - 1;
  const Vec<T> s = excess / (2 + excess), s2 = s * s;
  // Zero times the square, so that a NaN is not lost.
  Vec<T> series = 0 * square + T(1) / (2 * kTerms - 1);
  RV_UNROLLED
  for (int n = kTerms - 2; n >= 0; --n) series = series * s2 + T(1) / (2 * n + 1);
  return s * series + T(0.34657359027997264) * __builtin_convertvector(exponent, Vec<T>);
}

// Applies φ to whole vectors, which may stay where they are.
template <class T>
RV_KERNEL_FUNCTION void activate(Activation activation, const T* source, int count, T* target) {
  const auto each = [&](auto function) {
    for (int i = 0; i < count; i += kLanes<T>) store(target + i, function(load(source + i)));
  };
  if (activation == Activation::kLog) return each([](Vec<T> t) { return potential<T>(t); });
  if (activation == Activation::kRelu) return each([](Vec<T> t) { return relu(t); });
  if (source != target) each([](Vec<T> t) { return t; });
}

// Lanes from `count` on are zero. A whole vector is far more common, and is one instruction.
template <class T>
RV_INLINE Vec<T> load_channels(const T* source, int count) {
  if (__builtin_expect(count >= kLanes<T>, 1)) return load(source);
  Vec<T> v{};
  for (int lane = 0; lane < kLanes<T>; ++lane) v[lane] = lane < count ? source[lane] : 0;
  return v;
}

template <class T>
RV_KERNEL_FUNCTION Vec<T> bias_from(const Conv3x3<T>& op, int channel) {
  return op.bias && channel < op.outputs ? load_channels(op.bias + channel, op.outputs - channel)
                                         : Vec<T>{};
}

// The array may be null.
template <class T>
RV_INLINE void fetch(const T* array, int64_t begin, int64_t end) {
  for (; array && begin < end; begin += kCacheLine / sizeof(T)) prefetch(array + begin);
}

// Where sums go. Small enough to stay in registers, which every store would otherwise reload.
template <class T>
struct Destination {
  const T *at, *add;
  T* output;
  Activation activation;

  RV_INLINE explicit Destination(const Conv3x3<T>& op)
      : at(op.at), add(op.add), output(op.output), activation(op.activation) {}

  RV_INLINE void write(int64_t offset, Vec<T> sum) const {
    if (at) sum = times_slope(activation, load(at + offset), sum);
    store(output + offset, add ? sum + load(add + offset) : sum);
  }
};

// Only the first `count` lanes, if it is less than all.
template <class T>
RV_KERNEL_FUNCTION void write_lanes(const Destination<T>& to, int64_t offset, Vec<T> sum,
                                    int count) {
  if (count >= kLanes<T>) return to.write(offset, sum);
  for (int lane = 0; lane < count; ++lane, ++offset) {
    const T value = to.at ? times_slope<T>(to.activation, to.at[offset], sum[lane]) : sum[lane];
    to.output[offset] = value + (to.add ? to.add[offset] : 0);
  }
}

template <class T>
struct Sums {
  Vec<T> of[kRows][2];

  // Adds the product of kRows rows of `depth` values with a (depth, kSlab) matrix, of which the
  // first `channels` columns matter.
  RV_INLINE void add_product(const T* const* rows, const T* matrix, int depth, int channels) {
    if (channels <= kLanes<T>) {
      for (int64_t k = 0; k < depth; ++k, matrix += kSlab<T>) {
        const Vec<T> low = load(matrix);
        RV_UNROLLED
        for (int row = 0; row < kRows; ++row) of[row][0] += rows[row][k] * low;
      }
      return;
    }
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k, matrix += kSlab<T>) {
      const Vec<T> low = load(matrix), high = load(matrix + kLanes<T>);
      RV_UNROLLED
      for (int row = 0; row < kRows; ++row) {
        of[row][0] += rows[row][k] * low;
        of[row][1] += rows[row][k] * high;
      }
    }
  }
};

// `count` matrices from input to output channels, cut into slabs of outputs.
template <class T>
struct Matrices {
  int count, depth, slabs;
  T* values;

  Matrices(const Conv3x3<T>& op, int count, Arena& arena)
      : count(count),
        depth(op.inputs),
        slabs(int(ceil_div(op.outputs, kSlab<T>))),
        values(arena.take<T>(int64_t{slabs} * count * depth * kSlab<T>)) {}

  RV_INLINE T* row(int slab, int index, int from = 0) const {
    return values + ((int64_t{slab} * count + index) * depth + from) * kSlab<T>;
  }
};

}  // namespace rv::RV_TARGET::conv
