// Two real lines a and b share one complex transform, of z = a + i b.
#pragma once

#include "common/complex.h"

namespace rv {

// The centred index, which the slots of an Fft go by, of a frequency from -size to size - 1.
RV_INLINE int centred_frequency(int frequency, int size) {
  const int k = frequency + size / 2;
  return k < 0 ? k + size : k >= size ? k - size : k;
}

// Twice the transforms of a and b at k, from that of z at k and -k.
template <class V>
RV_INLINE void split_pair(Complex<V> plus, Complex<V> minus, Complex<V>& a, Complex<V>& b) {
  a = {plus.re + minus.re, plus.im - minus.im};
  b = {plus.im + minus.im, minus.re - plus.re};
}

// The converse. Where k and -k are one place, only the real parts count.
template <class V>
RV_INLINE void join_pair(Complex<V> a, Complex<V> b, Complex<V>& plus, Complex<V>& minus) {
  if (&plus == &minus) a.im = b.im = V{};
  plus = {a.re - b.im, a.im + b.re};
  minus = {a.re + b.im, b.re - a.im};
}

}  // namespace rv
