// argmin ½|u - x|² + w Σ|Du| by primal-dual steps, with D the forward differences of all channels:
//
//   q <- the nearest point to q + ascent Du with |q| <= w at each pixel
//   u <- u + descent (x - Dᵀq - u)
//
// The steps follow a fixed schedule, so no iteration needs a sum over the image, and both back
// ends run several on a part of it while that part is in fast memory.
//
// The Jacobian of x -> u solves a problem of the same form, in which q is instead orthogonal to a
// `normal` and costs ½ softness |q|². `kLinear` selects that one.
//
// A `Site` is one pixel, or a vector of them, as a back end stores it.
#pragma once

#include <cfloat>
#include <cmath>

#include "common/arena.h"
#include "common/rolled.h"
#include "ops/tv.h"

namespace rv::RV_TARGET {

constexpr int kTvCheckEvery = 16;

template <class T>
struct TvStep {
  T descent, ascent;
};

// Falling descent steps accelerate, and their floor makes the end linear. The iteration is
// unstable above 0.5 in place of 0.45, and rings close to it.
template <class T>
RV_INLINE TvStep<T> tv_step(const TvSolve<T>& op, int64_t iteration) {
  const T descent = larger(T(6) / T(iteration + 8), T(1) / T(op.height + op.width));
  return {descent, T(0.45) * (1 / descent - T(0.5))};
}

// Each channel's first pixel is moved to 0 and the item scaled to a peak of 1, so that neither
// squares nor differences depend on the units.
template <class T>
struct TvUnits {
  T scale, unscale, radius, start_scale;

  RV_INLINE static TvUnits of(const TvSolve<T>& op, int64_t item, T peak) {
    constexpr bool kSingle = sizeof(T) == 4;
    const T unit = peak > T(kSingle ? FLT_MIN : DBL_MIN) ? peak : 1;
    if (op.normal) return {1 / unit, unit, 1, 0};
    const T weight = op.weight[item];
    // Above the larger bound the result is already constant; below the other, squares vanish.
    const T flattening = T(op.channels * (op.height + op.width));
    const T radius = smaller(larger(weight / unit, T(kSingle ? 1e-15 : 1e-100)), flattening);
    return {weight >= 0 ? 1 / unit : T(NAN), weight > 0 ? unit : 0, radius, peak > 0 ? radius : 0};
  }

  // The least value of a channel whose first pixel is `offset`.
  RV_INLINE T floor(const TvSolve<T>& op, T offset) const {
    return op.nonnegative ? -offset * scale : -T(INFINITY);
  }
};

template <class V>
struct TvPair {
  V down, across;

  RV_INLINE V dot(TvPair other) const { return down * other.down + across * other.across; }
  template <class Factor>
  RV_INLINE TvPair times(Factor factor) const {
    return {down * factor, across * factor};
  }
  template <class Factor>
  RV_INLINE TvPair plus(Factor factor, TvPair other) const {
    return {down + factor * other.down, across + factor * other.across};
  }
};

template <bool kLinear, class Site, class T>
RV_KERNEL_INLINE void tv_ascend(const Site& site, T ascent, T radius) {
  using V = typename Site::Value;
  const auto moved = [&](int64_t c) { return site.dual(c).plus(ascent, site.gradient(c)); };
  const auto term = [&](int64_t c) { return moved(c).dot(kLinear ? site.normal(c) : moved(c)); };
  V total = term(0);
  RV_ROLLED
  for (int64_t c = 1; c < site.channels(); ++c) total += term(c);
  const V factor = kLinear ? 1 / (1 + ascent * site.softness())
                           : radius / Site::root(larger(total, radius * radius - V{}));
  RV_ROLLED
  for (int64_t c = 0; c < site.channels(); ++c) {
    site.set_dual(c, (kLinear ? moved(c).plus(-total, site.normal(c)) : moved(c)).times(factor));
  }
}

template <class Site, class T>
RV_KERNEL_INLINE void tv_descend(const Site& site, int64_t c, T descent, T floor) {
  using V = typename Site::Value;
  const V value = site.value(c), target = site.input(c) + site.divergence(c);
  site.set_value(c, larger(value + descent * (target - value), floor - V{}));
}

// A pixel's share of the duality gap and of the objective; or, of the squared residual and right
// side of the linear problem. No share of the gap is negative, so their sum does not cancel.
template <class V>
struct TvTerms {
  V error, size;
};

template <bool kLinear, class Site, class T, class Floor>
RV_KERNEL_INLINE auto tv_terms(const Site& site, T radius, Floor floor) {
  using V = typename Site::Value;
  V error{}, size{}, total{}, level{};
  RV_ROLLED
  for (int64_t c = 0; c < site.channels(); ++c) {
    const V value = site.value(c), input = site.input(c), target = input + site.divergence(c);
    const TvPair<V> gradient = site.gradient(c);
    if constexpr (kLinear) {
      error += (value - target) * (value - target);
      size += input * input;
      total += gradient.dot(site.normal(c));
    } else {
      const V best = larger(target, floor(c) - V{});
      error += T(0.5) * (value - best) * ((value - target) + (best - target)) -
               gradient.dot(site.dual(c));
      size += T(0.5) * (value - input) * (value - input);
      total += gradient.dot(gradient);
      level += value * value;
    }
  }
  if constexpr (kLinear) {
    RV_ROLLED
    for (int64_t c = 0; c < site.channels(); ++c) {
      const TvPair<V> rest =
          site.gradient(c).plus(-total, site.normal(c)).plus(-site.softness(), site.dual(c));
      error += rest.dot(rest);
    }
    return TvTerms<V>{error, size};
  } else {
    // Rounding is not variation: under a large weight it would keep the gap open for ever. Short
    // steps are lost in a pixel's last digits, so a flat region ripples by several of them.
    constexpr T kEpsilon = sizeof(T) == 4 ? FLT_EPSILON : DBL_EPSILON;
    const V rounding = kEpsilon * kEpsilon * (T(16) + T(1024) * level);
    const V variation = total < rounding ? V{} : radius * Site::root(total);
    return TvTerms<V>{error + variation, size + variation};
  }
}

template <class T>
RV_INLINE T tv_residual(const TvSolve<T>& op, double error, double size) {
  const double ratio = error <= 0 ? 0 : error / size;
  return T(op.normal ? sqrt(ratio) : ratio);
}

template <class T>
RV_INLINE int64_t tv_next_check(const TvSolve<T>& op, int64_t done) {
  return op.tol > 0 ? smaller(op.max_iter, done + kTvCheckEvery) : op.max_iter;
}

// NaN stops an item too.
template <class T>
RV_INLINE bool tv_continues(const TvSolve<T>& op, int64_t done, T residual) {
  return done < op.max_iter && residual > T(op.tol);
}

// The input plus its change, which keeps digits that the scaled copy has lost. A failed item is
// NaN throughout.
template <class T, class V>
RV_INLINE V tv_result(const TvSolve<T>& op, const TvUnits<T>& units, T residual, V input,
                      V change) {
  const V value = input + change * (residual == residual ? units.unscale : residual);
  return op.nonnegative ? larger(value, V{}) : value;
}

}  // namespace rv::RV_TARGET
