// The scalar side of conjugate gradients: every decision, for one linear system.
//
// A step is three passes over the vectors, given product = M direction:
//   1. curvature = <direction, product + lam direction>
//   2. state.descend(curvature) moves the value and the residual; the pass sums |residual|²
//   3. state.turn(that sum) sets the next direction.
// The residual that CG updates drifts from the true one, so a system that seems solved takes one
// step with direction = value, which measures it, and starts afresh if it falls short. Systems in
// different phases thus run the same passes side by side.
#pragma once

#include <cmath>

#include "common/arena.h"
#include "ops/cg.h"

namespace rv::RV_TARGET {

template <class V>
struct Descent {
  V step, keep, source, pull;

  // `image` is (M + lam I) direction. Returns the new residual.
  RV_INLINE V apply(V& value, V residual, V direction, V image, V rhs) const {
    value += step * direction;
    return keep * residual + source * rhs - pull * image;
  }
};

template <class V>
struct Turn {
  V to_residual, to_direction, to_value;

  RV_INLINE V apply(V value, V residual, V direction) const {
    return to_residual * residual + to_direction * direction + to_value * value;
  }
};

RV_INLINE bool is_finite(double x) { return x - x == 0; }

// The power of two that brings the data near 1, so that no square overflows or vanishes.
template <class T>
RV_INLINE T cg_scale(double rhs_peak, double start_peak) {
  constexpr int kLargestExponent = sizeof(T) == 4 ? 120 : 1000;
  const double peak = larger(rhs_peak, start_peak * 0x1p-40);
  int exponent = 0;
  if (is_finite(peak)) frexp(peak, &exponent);
  return T(ldexp(1.0, -larger(-kLargestExponent, smaller(exponent, kLargestExponent))));
}

// All norms are squared, and of the scaled system.
template <class T>
class CgState {
 public:
  // `background` is the unscaled energy of the data whose rounding errors reach this system, if
  // it is one line of an image. The caller has set residual = scale rhs, value = scale start.
  RV_INLINE Turn<T> begin(const CgSettings& settings, T scale, T lam, double rhs_norm,
                          double background, bool warm) {
    *this = CgState{};
    scale_ = scale;
    lam_ = lam;
    rhs_ = rhs_norm;
    noise_ = kEpsilon * kEpsilon * larger(rhs_norm, background * scale * scale);
    if (!is_finite(rhs_norm) || !is_finite(lam) || lam < 0) return fail(settings);
    if (rhs_norm == 0) return stop(settings);
    phase_ = kMeasuring;
    return warm ? Turn<T>{0, 0, 1} : turn(settings, rhs_norm);
  }

  RV_INLINE Descent<T> descend(double curvature) {
    if (phase_ == kMeasuring) return {0, 0, T(scale_), 1};
    if (phase_ != kDescending) return {0, 1, 0, 0};
    stiffness_ = larger(stiffness_, curvature / direction_);
    // Within rounding, the direction lies in the null space: a step along it would be garbage.
    if (curvature <= kEpsilon * stiffness_ * direction_ && is_finite(curvature)) {
      phase_ = kBlocked;
      return {0, 1, 0, 0};
    }
    iterations_ += 1;
    const T step = T(residual_ / curvature);
    return {step, 1, 0, step};
  }

  RV_INLINE Turn<T> turn(const CgSettings& settings, double residual_norm) {
    if (!active()) return stop(settings);
    if (!is_finite(residual_norm)) return fail(settings);
    const double goal = settings.tol * settings.tol * rhs_;
    const bool spent = iterations_ >= settings.max_iter;
    const double growth = residual_norm / residual_;
    residual_ = residual_norm;

    if (phase_ == kMeasuring) {
      const bool hopeless = rounds_ > 0 && (settings.tol == 0 || residual_ > measured_ / 4);
      if (residual_ <= larger(goal, noise_) || spent || hopeless) return stop(settings);
      rounds_ += 1;
      measured_ = direction_ = lowest_ = residual_;
      phase_ = kDescending;
      return {1, 0, 0};
    }
    // Aim below the goal, and further below after a miss, to leave room for the drift.
    const double aim = goal * (rounds_ > 1 ? 0.1 : 0.9);
    const double noise = larger(noise_, kEpsilon * kEpsilon * measured_);
    lowest_ = smaller(lowest_, residual_);
    // On a singular system, CG diverges from its own rounding errors once it has reached them.
    const bool rebounding = lowest_ < 4096 * noise && residual_ > 16 * lowest_;
    if (residual_ <= larger(aim, noise) || spent || rebounding || phase_ == kBlocked) {
      if (!settings.measure && settings.tol == 0) return stop(settings);
      phase_ = kMeasuring;
      return {0, 0, 1};
    }
    direction_ = residual_ + growth * growth * direction_;
    return {1, T(growth), 0};
  }

  RV_INLINE bool active() const { return phase_ != kDone; }
  RV_INLINE bool measuring() const { return phase_ == kMeasuring; }
  RV_INLINE T lam() const { return T(lam_); }
  RV_INLINE int64_t iterations() const { return int64_t(iterations_); }

  // What turns the scaled value into the solution: NaN after a failure, 0 for a zero right side.
  RV_INLINE T unscale() const {
    return T(!is_finite(residual_) ? NAN : rhs_ == 0 ? 0 : 1 / scale_);
  }
  RV_INLINE double rhs_energy() const { return rhs_ / scale_ / scale_; }
  RV_INLINE double residual_energy() const { return residual_ / scale_ / scale_; }
  RV_INLINE T relative_residual() const { return T(residual_ == 0 ? 0 : sqrt(residual_ / rhs_)); }

 private:
  enum Phase : int64_t { kDone, kMeasuring, kDescending, kBlocked };
  static constexpr double kEpsilon = sizeof(T) == 4 ? 0x1p-23 : 0x1p-52;

  Phase phase_;
  double scale_, lam_, iterations_;
  double rounds_;  // how often the descent has started
  double rhs_, residual_, direction_;
  double measured_;   // the true residual that this round started from
  double lowest_;     // the least residual of this round
  double noise_;      // a residual this small is rounding error
  double stiffness_;  // the largest Rayleigh quotient seen

  RV_INLINE Turn<T> stop(const CgSettings& settings) {
    phase_ = kDone;
    // With tol = 0 the budget is always spent: a solved system stands still for the rest of it.
    if (settings.tol == 0) iterations_ = double(settings.max_iter);
    return {0, 0, 0};
  }
  RV_INLINE Turn<T> fail(const CgSettings& settings) {
    residual_ = NAN;
    return stop(settings);
  }
};

static_assert(sizeof(CgState<float>) == kCgStateSize * sizeof(double));

// The most steps that a solve can take. With tol = 0 it is also the number that it does take.
inline int64_t cg_step_limit(const CgSettings& settings, bool warm) {
  return settings.tol > 0 ? 2 * settings.max_iter + 2 : settings.max_iter + warm + settings.measure;
}

}  // namespace rv::RV_TARGET
