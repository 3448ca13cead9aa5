// Vectors of the widest size that this copy of the source is compiled for.
#pragma once

#include <cstring>
#include <utility>

#include "common/arena.h"

namespace rv::RV_TARGET {

#if defined(RV_VECTOR_BYTES)
// For tests: any width can be tried on any processor, slowly.
constexpr int kVectorBytes = RV_VECTOR_BYTES;
#elif defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};

template <class T>
using Vec = typename VectorOf<T>::type;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

constexpr int kCacheLine = 64;

// Into the second-level cache. The address need not be valid.
RV_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

template <class T>
RV_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

// Lanes from `count` on are zero.
template <class T>
RV_INLINE Vec<T> load(const T* source, int count = kLanes<T>) {
  Vec<T> v{};
  std::memcpy(&v, source, count * sizeof(T));
  return v;
}

template <class T>
RV_INLINE void store(T* target, Vec<T> v, int count = kLanes<T>) {
  std::memcpy(target, &v, count * sizeof(T));
}

template <class T>
RV_INLINE double lane_sum(Vec<T> v) {
  double sum = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) sum += v[lane];
  return sum;
}

template <class T>
RV_INLINE T lane_max(Vec<T> v) {
  T peak = v[0];
  for (int lane = 1; lane < kLanes<T>; ++lane) peak = larger(peak, v[lane]);
  return peak;
}

template <class Pattern, class V, int... kLane>
RV_INLINE V shuffle(V a, V b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(kLane, sizeof...(kLane))...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pattern::source(kLane, sizeof...(kLane))...});
#endif
}

// Lane i of the result is lane Pattern::source(i, lanes) of a and b laid end to end.
template <class Pattern, class V>
RV_INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>{});
}

// Alternates between a and b, over the low or high half of each group of kGroup lanes.
template <int kGroup, int kHigh>
struct Zip {
  static RV_INLINE constexpr int source(int i, int lanes) {
    return i / kGroup * kGroup + kHigh * kGroup / 2 + i % kGroup / 2 + i % 2 * lanes;
  }
};

template <int kOdd>
struct Unzip {
  static RV_INLINE constexpr int source(int i, int) { return 2 * i + kOdd; }
};

// Alternates between a and b, over their even or odd blocks of kBlock lanes.
template <int kBlock, int kOdd>
struct ZipBlocks {
  static RV_INLINE constexpr int source(int i, int lanes) {
    return (i & ~kBlock) + kOdd * kBlock + (i & kBlock ? lanes : 0);
  }
};

// Within 128 bits it zips, since every instruction set has that in one step.
template <class T, int kDistance = kLanes<T> / 2>
RV_INLINE void transpose(Vec<T> (&rows)[kLanes<T>]) {
  constexpr int kGroup = 16 / sizeof(T);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i & kDistance) continue;
    const Vec<T> a = rows[i], b = rows[i + kDistance];
    if constexpr (kDistance < kGroup) {
      rows[i] = shuffle<Zip<kGroup, 0>>(a, b);
      rows[i + kDistance] = shuffle<Zip<kGroup, 1>>(a, b);
    } else {
      rows[i] = shuffle<ZipBlocks<kDistance, 0>>(a, b);
      rows[i + kDistance] = shuffle<ZipBlocks<kDistance, 1>>(a, b);
    }
  }
  if constexpr (kDistance > 1) transpose<T, kDistance / 2>(rows);
}

// Calls body(offset, count) for each vector of an array; only the last count can be short.
template <class T, class Body>
RV_KERNEL_INLINE void for_vectors(int64_t size, Body body) {
  int64_t offset = 0;
  for (; offset + kLanes<T> <= size; offset += kLanes<T>) body(offset, kLanes<T>);
  if (offset < size) body(offset, int(size - offset));
}

// Sums body(offset, count) lane by lane, in four chains to hide the latency of an addition.
template <class T, class Body>
RV_KERNEL_INLINE Vec<T> sum_vectors(int64_t size, Body body) {
  constexpr int N = kLanes<T>;
  Vec<T> sums[4] = {};
  int64_t done = 0;
  for (; done + 4 * N <= size; done += 4 * N) {
#pragma GCC unroll 4
    for (int chain = 0; chain < 4; ++chain) sums[chain] += body(done + chain * N, N);
  }
  for_vectors<T>(size - done, [&](int64_t i, int count) { sums[0] += body(done + i, count); });
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace rv::RV_TARGET
