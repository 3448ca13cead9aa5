// Short arrays of any length, such as one pixel's labels or channels, as whole vectors.
#pragma once

#include "cpu/simd.h"

namespace rv::RV_TARGET {

// Both give `b` where `a` is NaN, and are one instruction on x86.
template <class V>
RV_INLINE V vector_min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
RV_INLINE V vector_max(V a, V b) {
  return a > b ? a : b;
}

template <int kDistance>
struct Swap {
  static RV_INLINE constexpr int source(int i, int) { return i ^ kDistance; }
};

// Every lane becomes the join of all.
template <class T, int kDistance = kLanes<T> / 2, class Join>
RV_INLINE Vec<T> join_lanes(Vec<T> v, Join join) {
  v = join(v, shuffle<Swap<kDistance>>(v, v));
  if constexpr (kDistance > 1) return join_lanes<T, kDistance / 2>(v, join);
  return v;
}

template <class T>
RV_INLINE Vec<T> least_lane(Vec<T> v) {
  return join_lanes<T>(v, [](Vec<T> a, Vec<T> b) { return vector_min(a, b); });
}

template <class T, int... kLane>
RV_INLINE Vec<T> lane_numbers(std::integer_sequence<int, kLane...>) {
  return Vec<T>{T(kLane)...};
}

template <class T>
RV_INLINE Vec<T> lane_numbers() {
  return lane_numbers<T>(std::make_integer_sequence<int, kLanes<T>>{});
}

template <class T>
RV_INLINE int64_t whole_vectors(int64_t count) {
  return ceil_div(count, kLanes<T>) * kLanes<T>;
}

// Reads on into the next pixel's values, which is far quicker than a short load, but not past the
// tensor's end.
template <class T>
RV_INLINE Vec<T> load_within(const T* source, const T* end) {
  if (__builtin_expect(end - source >= kLanes<T>, 1)) return load(source);
  return load(source, int(end - source));
}

template <class T>
RV_INLINE void copy_values(T* target, const T* source, int64_t count) {
  constexpr int N = kLanes<T>;
  if (count < N) return void(std::memcpy(target, source, count * sizeof(T)));
  for (int64_t i = 0; i < count - N; i += N) store(target + i, load(source + i));
  store(target + count - N, load(source + count - N));
}

}  // namespace rv::RV_TARGET
