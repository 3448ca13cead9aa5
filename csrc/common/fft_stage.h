// One in-place stage of a Fourier transform over a group of lines.
//
// `Lines` says how a back end walks the group: the CPU holds it across vector lanes, a GPU block
// shares it out among threads. It provides
//   Value, Scalar, kLimits
//   each(outer, inner, body)   body(line, o, i) for every line; line[position] is a Complex<Value>
//   spread(count, body)        body(i), once for the whole group
// and both end in whatever barrier makes their writes visible.
#pragma once

#include "common/butterfly.h"
#include "common/fft_plan.h"

namespace rv::RV_TARGET {

// `blocks` transforms of radix * stride points lie end to end. Butterfly i of a block takes
// every stride-th point from i.
template <class T>
struct Stage {
  int radix, stride, blocks;
  const Complex<T>* roots;  // exp(-2 pi i k / length)
};

// Reads and writes the line itself. A first or last stage may take another source or sink.
struct InPlace {
  template <class Line>
  RV_KERNEL_INLINE auto read(Line line, int position) const {
    return line[position];
  }
  template <class Line, class Z>
  RV_KERNEL_INLINE void write(Line line, int position, Z value) const {
    line[position] = value;
  }
};

// Decimation in frequency.
template <int R, bool kTwiddles, class Lines, class T, class Source>
RV_KERNEL_FUNCTION void split_stage(Lines lines, Stage<T> stage, Source source) {
  const int stride = kTwiddles ? stage.stride : 1;
  lines.each(stage.blocks, stride, [=](auto line, int block, int i) {
    const int first = block * R * stride + i;
    Complex<typename Lines::Value> a[R];
    unroll<R>([&](auto q) { a[q.value] = source.read(line, first + q.value * stride); });
    dft<T>(a);
    unroll<R>([&](auto q) {
      if (kTwiddles && q.value > 0)
        a[q.value] = a[q.value] * stage.roots[i * stage.blocks * q.value];
      line[first + q.value * stride] = a[q.value];
    });
  });
}

// Decimation in time: R times the inverse of split_stage.
template <int R, bool kTwiddles, class Lines, class T, class Sink>
RV_KERNEL_FUNCTION void merge_stage(Lines lines, Stage<T> stage, Sink sink) {
  const int stride = kTwiddles ? stage.stride : 1;
  lines.each(stage.blocks, stride, [=](auto line, int block, int i) {
    const int first = block * R * stride + i;
    Complex<typename Lines::Value> a[R];
    unroll<R>([&](auto q) {
      a[q.value] = line[first + q.value * stride];
      if (kTwiddles && q.value > 0) {
        a[q.value] = times_conj(a[q.value], stage.roots[i * stage.blocks * q.value]);
      }
    });
    inverse_dft<T>(a);
    unroll<R>([&](auto q) { sink.write(line, first + q.value * stride, a[q.value]); });
  });
}

// The last split, the product with real weights and the first merge, without leaving registers.
template <int R, class Lines, class T, class Weight>
RV_KERNEL_FUNCTION void weigh_stage(Lines lines, Stage<T> stage, const Weight* weights) {
  lines.each(stage.blocks, 1, [=](auto line, int block, int) {
    const int first = block * R;
    Complex<typename Lines::Value> a[R];
    unroll<R>([&](auto q) { a[q.value] = line[first + q.value]; });
    dft<T>(a);
    unroll<R>([&](auto q) { a[q.value] = scaled(a[q.value], weights[first + q.value]); });
    inverse_dft<T>(a);
    unroll<R>([&](auto q) { line[first + q.value] = a[q.value]; });
  });
}

// odd_dft for a radix known only at run time. It forms several outputs at once, so that the
// multiply-adds outnumber the loads.
template <bool kMerge, class Lines, class T>
RV_KERNEL_FUNCTION void prime_stage(Lines lines, Stage<T> stage) {
  using Z = Complex<typename Lines::Value>;
  constexpr int kAtOnce = 3, kMaxHalf = Lines::kLimits.prime / 2;
  const int radix = stage.radix, half = radix / 2, stride = stage.stride;
  Complex<T> roots[kMaxHalf + kAtOnce][kMaxHalf];
  for (int k = 0; k < half + kAtOnce - 1; ++k) {
    for (int j = 0, turn = 0; j < half; ++j) {
      turn += turn + k + 1 < radix ? k + 1 : k + 1 - radix;
      roots[k][j] = stage.roots[turn * stride * stage.blocks];
    }
  }
  lines.each(stage.blocks, stride, [&](auto line, int block, int i) {
    const int start = block * radix * stride + i, twist = i * stage.blocks;
    const auto read = [&](int q) {
      const Z z = line[start + q * stride];
      return kMerge && twist ? times_conj(z, stage.roots[twist * q]) : z;
    };
    const auto write = [&](int q, Z z) {
      line[start + q * stride] = !kMerge && twist ? z * stage.roots[twist * q] : z;
    };
    const Z first = read(0);
    Z sums[kMaxHalf], differences[kMaxHalf], total = first;
    for (int j = 0; j < half; ++j) {
      const Z low = read(j + 1), high = read(radix - 1 - j);
      sums[j] = low + high;
      differences[j] = kMerge ? high - low : low - high;
      total = total + sums[j];
    }
    write(0, total);
    for (int k = 0; k < half; k += kAtOnce) {
      Z even[kAtOnce], odd[kAtOnce];
      unroll<kAtOnce>([&](auto u) { even[u.value] = first, odd[u.value] = Z{}; });
      for (int j = 0; j < half; ++j) {
        unroll<kAtOnce>([&](auto u) {
          even[u.value] = even[u.value] + scaled(sums[j], roots[k + u.value][j].re);
          odd[u.value] = odd[u.value] + scaled(differences[j], roots[k + u.value][j].im);
        });
      }
      unroll<kAtOnce>([&](auto u) {
        if (k + u.value >= half) return;
        const Z e = even[u.value], o = odd[u.value];
        write(k + u.value + 1, Z{e.re - o.im, e.im + o.re});
        write(radix - 1 - k - u.value, Z{e.re + o.im, e.im - o.re});
      });
    }
  });
}

// Calls body(Index<radix>).
template <class Lines, class Body>
RV_KERNEL_INLINE void with_butterfly(int radix, Body body) {
  unroll<Lines::kLimits.unrolled + 1, 2>([&](auto candidate) {
    if constexpr (has_butterfly(decltype(candidate)::value)) {
      if (radix == candidate.value) body(candidate);
    }
  });
}

}  // namespace rv::RV_TARGET
