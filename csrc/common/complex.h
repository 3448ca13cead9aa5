// Complex numbers whose parts are scalars or whole SIMD vectors.
#pragma once

#include "kernel.h"

// A GPU moves an aligned pair in one instruction.
#ifdef __CUDACC__
#define RV_PAIR_ALIGNED(V) alignas(2 * sizeof(V))
#else
#define RV_PAIR_ALIGNED(V)
#endif

namespace rv {

template <class V>
struct RV_PAIR_ALIGNED(V) Complex {
  V re, im;
};

template <class V>
RV_INLINE Complex<V> operator+(Complex<V> a, Complex<V> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class V>
RV_INLINE Complex<V> operator-(Complex<V> a, Complex<V> b) {
  return {a.re - b.re, a.im - b.im};
}

template <class V, class W>
RV_INLINE Complex<V> operator*(Complex<V> a, Complex<W> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <class V, class W>
RV_INLINE Complex<V> times_conj(Complex<V> a, Complex<W> b) {
  return {a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im};
}

// sum + a conj(b), in the order that makes four fused multiply-adds.
template <class V>
RV_INLINE Complex<V> add_times_conj(Complex<V> sum, Complex<V> a, Complex<V> b) {
  return {sum.re + a.re * b.re + a.im * b.im, sum.im + a.im * b.re - a.re * b.im};
}

template <class V, class W>
RV_INLINE Complex<V> scaled(Complex<V> a, W factor) {
  return {a.re * factor, a.im * factor};
}

// A zero weight selects nothing, even from a NaN.
template <class V>
RV_INLINE Complex<V> selected(Complex<V> a, V weight) {
  return {weight == V{} ? V{} : a.re * weight, weight == V{} ? V{} : a.im * weight};
}

}  // namespace rv
