// Discrete Fourier transforms of a few points, unrolled at compile time.
#pragma once

#include "common/complex.h"

namespace rv::RV_TARGET {

template <int I>
struct Index {
  static constexpr int value = I;
};

// Calls body(Index<i>) for i in [First, End).
template <int End, int First = 0, class Body>
RV_KERNEL_INLINE void unroll(Body&& body) {
  if constexpr (First < End) {
    body(Index<First>{});
    unroll<End, First + 1>(body);
  }
}

constexpr double kPi = 3.14159265358979323846;

// cos(2 pi k / n), by its series about the nearest multiple of pi.
RV_INLINE constexpr double cos_turn(int k, int n) {
  k = (k % n + n) % n;
  const int half_turns = (4 * k + n) / (2 * n);
  const double angle = kPi * (2 * k - half_turns * n) / n;
  double sum = 1;
  for (int order = 26; order > 0; order -= 2) sum = 1 - sum * angle * angle / (order * (order - 1));
  return half_turns % 2 ? -sum : sum;
}

RV_INLINE constexpr double sin_turn(int k, int n) { return cos_turn(4 * k - n, 4 * n); }

// z exp(-2 pi i K / N)
template <class T, int K, int N, class V>
RV_KERNEL_INLINE Complex<V> rotated(Complex<V> z) {
  if constexpr (K == 0) {
    return z;
  } else if constexpr (4 * K == N) {
    return {z.im, -z.re};
  } else {
    constexpr T cosine = T(cos_turn(K, N)), sine = T(sin_turn(K, N));
    if constexpr (8 * K == N) {
      return {(z.re + z.im) * sine, (z.im - z.re) * sine};
    } else if constexpr (8 * K == 3 * N) {
      return {(z.im - z.re) * sine, (z.re + z.im) * cosine};
    } else {
      return z * Complex<T>{cosine, -sine};
    }
  }
}

template <class T, int R, class V>
RV_KERNEL_INLINE void dft(Complex<V> (&a)[R]);

// Points j and R - j share a cosine and have opposite sines, and so do outputs k and R - k.
template <class T, int R, class V>
RV_KERNEL_INLINE void odd_dft(Complex<V> (&a)[R]) {
  constexpr int kHalf = R / 2;
  const Complex<V> first = a[0];
  Complex<V> sums[kHalf], differences[kHalf];
  unroll<kHalf>([&](auto index) {
    constexpr int j = decltype(index)::value;
    sums[j] = a[j + 1] + a[R - 1 - j];
    differences[j] = a[j + 1] - a[R - 1 - j];
    a[0] = a[0] + sums[j];
  });
  unroll<kHalf + 1, 1>([&](auto output) {
    constexpr int k = decltype(output)::value;
    Complex<V> even = first, odd{};
    unroll<kHalf>([&](auto index) {
      constexpr int j = decltype(index)::value, turn = (j + 1) * decltype(output)::value;
      constexpr T cosine = T(cos_turn(turn, R)), sine = T(sin_turn(turn, R));
      even = even + scaled(sums[j], cosine);
      odd = j == 0 ? scaled(differences[j], sine) : odd + scaled(differences[j], sine);
    });
    a[k] = {even.re + odd.im, even.im - odd.re};
    a[R - k] = {even.re - odd.im, even.im + odd.re};
  });
}

// The k below p * q that leaves the remainders kp and kq.
RV_INLINE constexpr int chinese_remainder(int kp, int p, int kq, int q) {
  while (kp % q != kq) kp += p;
  return kp;
}

// Q transforms of P points, then P of Q. Coprime factors need no rotations in between.
template <class T, int P, int Q, class V>
RV_KERNEL_INLINE void composite_dft(Complex<V> (&a)[P * Q]) {
  constexpr bool kCoprime = Q % 2 == 1;
  Complex<V> rows[P][Q];
  unroll<Q>([&](auto q) {
    Complex<V> column[P];
    unroll<P>([&](auto p) {
      constexpr int i = decltype(p)::value, j = decltype(q)::value;
      column[i] = a[kCoprime ? (i * Q + j * P) % (P * Q) : i * Q + j];
    });
    dft<T>(column);
    unroll<P>([&](auto p) {
      constexpr int i = decltype(p)::value, j = decltype(q)::value;
      rows[i][j] = rotated<T, (kCoprime ? 0 : i * j), P * Q>(column[i]);
    });
  });
  unroll<P>([&](auto p) {
    dft<T>(rows[decltype(p)::value]);
    unroll<Q>([&](auto q) {
      constexpr int i = decltype(p)::value, j = decltype(q)::value;
      if constexpr (kCoprime) {
        constexpr int k = chinese_remainder(i, P, j, Q);
        a[k] = rows[i][j];
      } else {
        a[i + P * j] = rows[i][j];
      }
    });
  });
}

template <class T, int R, class V>
RV_KERNEL_INLINE void dft(Complex<V> (&a)[R]) {
  if constexpr (R == 2) {
    const Complex<V> sum = a[0] + a[1];
    a[1] = a[0] - a[1];
    a[0] = sum;
  } else if constexpr (R % 2 == 1) {
    odd_dft<T>(a);
  } else if constexpr (R % 4 == 0 && R > 4) {
    composite_dft<T, 4, R / 4>(a);
  } else {
    composite_dft<T, 2, R / 2>(a);
  }
}

// Unnormalised. Swapping the two parts before and after a transform reverses it.
template <class T, int R, class V>
RV_KERNEL_INLINE void inverse_dft(Complex<V> (&a)[R]) {
  const auto swap_parts = [&](auto index) {
    Complex<V>& z = a[decltype(index)::value];
    z = {z.im, z.re};
  };
  unroll<R>(swap_parts);
  dft<T>(a);
  unroll<R>(swap_parts);
}

}  // namespace rv::RV_TARGET
