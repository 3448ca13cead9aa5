// Sums of products in double precision, whatever the precision of the data.
#pragma once

#include "cpu/simd.h"

namespace rv::RV_TARGET {

// As many values as a vector has doubles.
template <class T>
struct NarrowOf {
  typedef T type __attribute__((vector_size(kLanes<double> * sizeof(T))));
};

// Lanes from `count` on are zero.
template <class T>
RV_INLINE typename NarrowOf<T>::type load_narrow(const T* source, int count) {
  typename NarrowOf<T>::type v{};
  std::memcpy(&v, source, count * sizeof(T));
  return v;
}

// Lane by lane, since GCC 12 splits __builtin_convertvector into halves.
template <class Narrow, int... kLane>
RV_INLINE Vec<double> widen(Narrow v, std::integer_sequence<int, kLane...>) {
  return Vec<double>{double(v[kLane])...};
}

template <class Narrow>
RV_INLINE Vec<double> widen(Narrow v) {
  return widen(v, std::make_integer_sequence<int, kLanes<double>>{});
}

// Adds up `count` sums over the chunks in order, so that they do not depend on the team.
inline void add_partials(const double* partials, int64_t chunks, int count, double* sums) {
  for (int i = 0; i < count; ++i) sums[i] = 0;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    for (int i = 0; i < count; ++i) sums[i] += partials[chunk * count + i];
  }
}

}  // namespace rv::RV_TARGET
