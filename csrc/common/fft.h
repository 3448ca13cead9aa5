// Fourier transforms and circulant filters of any size, over a group of lines (see fft_stage.h).
//
// Nothing is ever reordered: a forward transform leaves centred frequency k at slots[k], where
// the inverse expects it. Both are unnormalised. Lines have room for plan.length points.
#pragma once

#include <cmath>
#include <type_traits>

#include "common/fft_stage.h"

namespace rv::RV_TARGET {

// exp(-2 pi i k / n), for 0 <= k < n.
template <class T>
RV_KERNEL_INLINE Complex<T> unit_root(int k, int n) {
  if (2 * k > n) k -= n;
#ifdef __CUDACC__
  Complex<T> root;
  if constexpr (sizeof(T) == 4) {
    sincospif(T(-2 * k) / T(n), &root.im, &root.re);
  } else {
    sincospi(T(-2 * k) / T(n), &root.im, &root.re);
  }
  return root;
#else
  const double angle = -2 * kPi * k / n;
  return {T(std::cos(angle)), T(std::sin(angle))};
#endif
}

template <class Lines>
class Fft {
  using T = typename Lines::Scalar;
  using V = typename Lines::Value;

 public:
  FftPlan plan;
  int* slots;

  RV_INLINE Fft(const FftPlan& plan, Arena& arena)
      : plan(plan),
        slots(arena.take<int>(plan.size)),
        roots_(arena.take<Complex<T>>(plan.length)),
        chirp_(arena.take<Complex<T>>(plan.padded() ? plan.size : 0)),
        chirp_spectrum_(arena.take<Complex<T>>(plan.padded() ? plan.length : 0)) {}

  // `spare` is overwritten; its lines must all hold the same values, so one line will do.
  RV_KERNEL_INLINE void fill_tables(Lines spare) const {
    const int size = plan.size, length = plan.length;
    spare.spread(length, [&](int k) {
      roots_[k] = unit_root<T>(k, length);
      if (k >= size) return;
      slots[k] = plan.padded() ? plan.centred(k) : plan.scrambled(plan.centred(k));
      if (plan.padded()) chirp_[k] = unit_root<T>(int(int64_t{k} * k % (2 * size)), 2 * size);
    });
    if (!plan.padded()) return;
    each(spare, length, [&](auto line, int j) {
      const int distance = smaller(j, length - j);
      const Complex<T> z = distance < size ? scaled(chirp_[distance], T(1) / length) : Complex<T>{};
      line[j] = {V{} + z.re, V{} - z.im};
    });
    split(spare, 0, plan.stages);
    each(spare, length, [&](auto line, int j) {
      chirp_spectrum_[j] = {Lines::first_lane(line[j].re), Lines::first_lane(line[j].im)};
    });
  }

  template <class Source = InPlace>
  RV_KERNEL_INLINE void forward(Lines lines, Source source = {}) const {
    if (plan.padded()) return chirp_transform(lines, source, T(1), InPlace{});
    split(lines, enter(lines, source), plan.stages);
  }

  template <class Sink = InPlace>
  RV_KERNEL_INLINE void inverse(Lines lines, Sink sink = {}) const {
    if (plan.padded()) return chirp_transform(lines, InPlace{}, T(-1), sink);
    leave(lines, plan.stages, sink);
  }

  // From a real gain for each frequency, at its slot in the lines, forms the plan.length weights
  // with which filter() equals forward(), the gains, inverse(). They end up in the real parts.
  // A padded plan embeds the circulant in a longer one: two transforms a filter instead of four.
  RV_KERNEL_INLINE void gains_to_weights(Lines lines) const {
    if (!plan.padded()) return;
    const int size = plan.size, length = plan.length;
    inverse(lines);
    each(lines, length - size, [&](auto line, int j) {
      const int lag = length - size - j;
      line[size + j] = lag < size ? line[size - lag] : Complex<V>{};
    });
    split(lines, 0, plan.stages);
    each(lines, length, [&](auto line, int j) { line[j].re *= T(1) / length; });
  }

  template <class Weight, class Source = InPlace, class Sink = InPlace>
  RV_KERNEL_INLINE void filter(Lines lines, const Weight* weights, Source source = {},
                               Sink sink = {}) const {
    const int last = plan.stages - 1;
    const bool fused = last >= 0 && has_butterfly(plan.radix[last]);
    const int end = fused ? last : plan.stages;
    split(lines, enter(lines, source), end);
    if (fused) {
      with_butterfly<Lines>(plan.radix[last], [&](auto radix) {
        weigh_stage<decltype(radix)::value>(lines, stage(last), weights);
      });
    } else {
      each(lines, plan.length, [=](auto line, int j) { line[j] = scaled(line[j], weights[j]); });
    }
    leave(lines, end, sink);
  }

 private:
  Complex<T>* roots_;
  Complex<T>* chirp_;
  Complex<T>* chirp_spectrum_;

  template <class Body>
  static RV_KERNEL_INLINE void each(Lines lines, int count, Body body) {
    lines.each(1, count, [&](auto line, int, int j) { body(line, j); });
  }

  RV_KERNEL_INLINE Stage<T> stage(int index) const {
    int blocks = 1;
    for (int i = 0; i < index; ++i) blocks *= plan.radix[i];
    return {plan.radix[index], plan.length / (blocks * plan.radix[index]), blocks, roots_};
  }

  template <bool kMerge>
  RV_KERNEL_INLINE void run_stage(Lines lines, Stage<T> stage) const {
    if constexpr (Lines::kLimits.prime > 7) {
      if (!has_butterfly(stage.radix)) return prime_stage<kMerge>(lines, stage);
    }
    with_butterfly<Lines>(stage.radix, [&](auto radix) {
      constexpr int R = decltype(radix)::value;
      if constexpr (kMerge) {
        if (stage.stride == 1) return merge_stage<R, false>(lines, stage, InPlace{});
        merge_stage<R, true>(lines, stage, InPlace{});
      } else {
        if (stage.stride == 1) return split_stage<R, false>(lines, stage, InPlace{});
        split_stage<R, true>(lines, stage, InPlace{});
      }
    });
  }

  RV_KERNEL_FUNCTION void split(Lines lines, int begin, int end) const {
    for (int index = begin; index < end; ++index) run_stage<false>(lines, stage(index));
  }

  RV_KERNEL_FUNCTION void merge(Lines lines, int begin, int end) const {
    for (int index = end - 1; index >= begin; --index) run_stage<true>(lines, stage(index));
  }

  RV_KERNEL_INLINE bool outer_stage_fuses() const {
    return plan.stages > 1 && !plan.padded() && has_butterfly(plan.radix[0]);
  }

  // Brings the source into the lines, and returns how many stages that took care of.
  template <class Source>
  RV_KERNEL_INLINE int enter(Lines lines, Source source) const {
    const int size = plan.size;
    if constexpr (!std::is_same_v<Source, InPlace>) {
      if (outer_stage_fuses()) {
        with_butterfly<Lines>(plan.radix[0], [&](auto radix) {
          split_stage<decltype(radix)::value, true>(lines, stage(0), source);
        });
        return 1;
      }
      each(lines, size, [=](auto line, int j) { line[j] = source.read(line, j); });
    }
    if (plan.padded()) {
      each(lines, plan.length - size, [=](auto line, int j) { line[size + j] = Complex<V>{}; });
    }
    return 0;
  }

  // Undoes the stages below `end`, into the sink.
  template <class Sink>
  RV_KERNEL_INLINE void leave(Lines lines, int end, Sink sink) const {
    if constexpr (std::is_same_v<Sink, InPlace>) {
      merge(lines, 0, end);
    } else if (outer_stage_fuses()) {
      merge(lines, 1, end);
      with_butterfly<Lines>(plan.radix[0], [&](auto radix) {
        merge_stage<decltype(radix)::value, true>(lines, stage(0), sink);
      });
    } else {
      merge(lines, 0, end);
      each(lines, plan.size, [=](auto line, int j) { sink.write(line, j, line[j]); });
    }
  }

  // Bluestein: jk = (j² + k² - (k - j)²) / 2 turns the transform into a convolution.
  template <class Source, class Sink>
  RV_KERNEL_INLINE void chirp_transform(Lines lines, Source source, T sign, Sink sink) const {
    const auto directed = [sign](Complex<T> z) { return Complex<T>{z.re, sign * z.im}; };
    each(lines, plan.length, [&](auto line, int j) {
      line[j] = j < plan.size ? source.read(line, j) * directed(chirp_[j]) : Complex<V>{};
    });
    split(lines, 0, plan.stages);
    each(lines, plan.length,
         [&](auto line, int j) { line[j] = line[j] * directed(chirp_spectrum_[j]); });
    merge(lines, 0, plan.stages);
    each(lines, plan.size,
         [&](auto line, int j) { sink.write(line, j, line[j] * directed(chirp_[j])); });
  }
};

}  // namespace rv::RV_TARGET
