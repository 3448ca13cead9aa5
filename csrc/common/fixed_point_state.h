// The scalar side of a fixed-point solve: every decision, for one batch item.
//
// After each evaluation of f, one pass over the vectors takes inner products, decide() chooses a
// move, and a second pass makes it. The step uses `memory` secants: the stored ones, and the new
// one from the base (the last iterate that was stored) to this iterate.
//
// While f behaves like a linear contraction, the new secant is made orthogonal to the stored ones
// before the oldest goes. With a symmetric Jacobian, that is as good as never forgetting. Where f
// bends it would keep stale slopes alive, so there the secants are stored as they are.
#pragma once

#include "common/cg_state.h"
#include "common/secant_fit.h"

namespace rv::RV_TARGET {

// The sums of the first pass. A pair for each stored secant follows: its products with the new
// secant and with the residual.
enum Sum { kResidualEnergy, kImageEnergy, kSecantEnergy, kSecantResidual, kStoredSums };

enum Move : int {
  kHold,     // stay at x
  kPlain,    // go to f(x)
  kRebase,   // the same, and make x the base
  kMix,      // the same with extrapolation, and store the new secant
  kRetreat,  // go to f(base)
  kRestore,  // go to the best iterate
};

struct Progress {
  int64_t evaluations, iterations;
  Move move;
  int stored, slot;  // how many secants there are, and where the next one goes
  int used, target;  // the same, as the move finds them
  int stale;         // evaluations since the best one
  bool has_base, at_best, saves_previous, cautious, failed, converged;
  double first_image;    // a squared norm, like the next five
  double vanished;       // the least size that a residual is measured against
  double peak_residual;  // the largest that no extrapolation caused
  double base_residual, best_residual;
  double predicted;  // of the fitted residual, which f does not lengthen if it is a contraction
  double relative;   // the relative residual of the best iterate
  double beta;
};
static_assert(sizeof(Progress) <= kProgressSize * sizeof(double));

template <class T>
class FixedPointState {
 public:
  RV_INLINE FixedPointState(const FixedPointSettings& settings, double* memory)
      : settings_(settings),
        p_(*reinterpret_cast<Progress*>(memory)),
        gram_(memory + kProgressSize),
        factor_(gram_ + settings.memory * settings.memory),
        overlaps_(factor_ + settings.memory * settings.memory),
        weights_(overlaps_ + settings.memory),
        rhs_(weights_ + settings.memory) {}

  RV_INLINE const Progress& progress() const { return p_; }

  // For each of the `used` stored secants, then the new one: how much of it to take from the new
  // secant, and how much from f(x).
  RV_INLINE void coefficients(T* pairs) const {
    for (int i = 0; p_.move == kMix && i <= p_.used; ++i) {
      pairs[2 * i] = i < p_.used ? T(overlaps_[i]) : 0;
      pairs[2 * i + 1] = T(weights_[i < p_.used ? i : newest()]);
    }
  }

  RV_INLINE void decide(const double* sums) {
    p_.saves_previous = false;
    p_.move = p_.failed ? kHold : judge(sums);
    if (!settings_.last && (settings_.tol == 0 || active())) p_.iterations += 1;
  }

  RV_INLINE void report(const FixedPointStep<T>& op, int64_t item) const {
    op.active[item] = active();
    op.converged[item] = p_.converged;
    op.iterations[item] = p_.iterations;
    op.residual[item] = T(p_.relative);
  }

 private:
  // How much a mixed step may raise the squared residual.
  static constexpr double kGrowth = 4;
  // After this many evaluations without a new best, an item goes back to it and allows no rise.
  static constexpr int kPatience = 20;
  // A fixed point at zero is judged against this share of the first squared norms.
  static constexpr double kVanished = 0x1p-96;

  const FixedPointSettings& settings_;
  Progress& p_;
  // By slot, with the new secant last.
  double *gram_, *factor_, *overlaps_, *weights_, *rhs_;

  RV_INLINE bool active() const { return !(p_.converged || p_.failed || settings_.last); }
  RV_INLINE int newest() const { return settings_.memory - 1; }
  RV_INLINE double& gram(int i, int j) const { return gram_[i * settings_.memory + j]; }

  // The secants from the newest to the oldest.
  RV_INLINE int by_age(int age) const {
    return age == 0 ? newest() : (p_.slot - age + newest()) % newest();
  }

  RV_INLINE void forget() { p_.stored = p_.slot = 0; }

  RV_INLINE Move judge(const double* sums) {
    const double residual = sums[kResidualEnergy], image = sums[kImageEnergy];
    const bool finite = is_finite(residual + image), mixed = p_.move == kMix;
    if (p_.evaluations++ == 0) {
      p_.first_image = image, p_.vanished = kVanished * larger(image, residual);
      p_.relative = NAN;
      if (!finite) return p_.failed = true, kHold;
    }
    const double relative = residual == 0 ? 0 : sqrt(residual / larger(image, p_.vanished));
    // Far enough out, rounding hides any residual.
    const double rounding = rounding_energy<T>(image);
    const double bound = residual + rounding + 2 * sqrt(residual) * sqrt(rounding);
    if (finite && !mixed) p_.peak_residual = larger(p_.peak_residual, residual);
    // Iterating z + 1 lowers the relative residual too, but only by making z large.
    const bool ran_away = image > 4 * p_.first_image && bound > p_.peak_residual / 4;
    // An item that has converged is measured again, as batch norm lets the others move it.
    const bool resumed = p_.converged;
    p_.converged = finite && T(relative) <= settings_.tol && !ran_away;

    const bool best = finite && (p_.converged || resumed || settings_.memory == 0 ||
                                 p_.evaluations <= 2 || bound < p_.best_residual);
    p_.saves_previous = p_.at_best && !best;
    p_.at_best = best;
    p_.stale = best ? 0 : p_.stale + !p_.cautious;
    if (best) p_.best_residual = bound, p_.relative = relative;

    p_.failed = !finite && !mixed;
    if (!active()) return forget(), p_.has_base = false, best ? kHold : kRestore;
    if (settings_.memory == 0) return kPlain;
    if (p_.stale >= kPatience && !p_.cautious) {
      return p_.cautious = true, forget(), p_.has_base = false, kRestore;
    }
    if (mixed && !(finite && residual <= (p_.cautious ? 1 : kGrowth) * p_.base_residual)) {
      return forget(), p_.predicted = 0, kRetreat;
    }
    // The base stays while the secant is lost in rounding, so that the secant can grow.
    if (p_.has_base && sums[kSecantEnergy] <= rounding) return kPlain;
    p_.base_residual = residual;
    if (!p_.has_base) return p_.has_base = true, p_.predicted = residual, kRebase;
    fit(sums, rounding);
    return kMix;
  }

  RV_INLINE void fit(const double* sums, double rounding) {
    const int stored = p_.stored, last = newest();
    gram(last, last) = sums[kSecantEnergy];
    rhs_[last] = sums[kSecantResidual];
    for (int i = 0; i < stored; ++i) {
      gram(i, last) = gram(last, i) = sums[kStoredSums + 2 * i];
      rhs_[i] = sums[kStoredSums + 2 * i + 1];
      overlaps_[i] = 0;
    }
    const bool contracting = sums[kResidualEnergy] <= p_.predicted;
    if (settings_.broyden) {
      apply_in_turn();
    } else {
      if (contracting && stored == last) orthogonalise(rounding);
      solve(0, rounding, rhs_, weights_);
    }
    p_.predicted = leftover(0, sums[kResidualEnergy], rhs_, weights_);
    p_.beta = contracting ? settings_.beta : smaller(settings_.beta, 1.0);
    p_.used = stored, p_.target = last > 0 ? p_.slot : -1;
    if (last == 0) return;
    for (int i = 0; i < stored; ++i) gram(i, p_.slot) = gram(p_.slot, i) = gram(last, i);
    gram(p_.slot, p_.slot) = gram(last, last);
    p_.stored = smaller(stored + 1, last);
    p_.slot = (p_.slot + 1) % last;
  }

  // Least squares over the secants from age `first` on. Where they repeat, the newer one wins.
  RV_INLINE void solve(int first, double rounding, const double* rhs, double* weights) const {
    const double repeated = smaller(4 * settings_.ridge, 1e-6) + 1e-12;
    SecantFit{settings_.memory, gram_, factor_, settings_.ridge}.solve(
        p_.stored + 1 - first, [&](int i) { return by_age(first + i); },
        [&](int i) { return rounding + repeated * gram(i, i); }, rhs, weights);
  }

  // The squared norm of a vector less the weighted secants from age `first` on.
  RV_INLINE double leftover(int first, double energy, const double* products,
                            const double* weights) const {
    for (int age = first; age <= p_.stored; ++age) {
      const int i = by_age(age);
      double fitted = 0;
      for (int other = first; other <= p_.stored; ++other) {
        fitted += gram(i, by_age(other)) * weights[by_age(other)];
      }
      energy += weights[i] * (fitted - 2 * products[i]);
    }
    return energy;
  }

  RV_INLINE void orthogonalise(double rounding) {
    const int last = newest();
    const double* products = &gram(last, 0);
    solve(1, rounding, products, overlaps_);
    const double energy = leftover(1, gram(last, last), products, overlaps_);
    // Rounding would swamp so small a remainder.
    if (energy <= larger(1e-4 * gram(last, last), 16 * rounding)) {
      for (int i = 0; i < last; ++i) overlaps_[i] = 0;
      return;
    }
    gram(last, last) = energy;
    for (int i = 0; i < last; ++i) {
      rhs_[last] -= overlaps_[i] * rhs_[i];
      for (int j = 0; j < last; ++j) gram(i, last) -= gram(i, j) * overlaps_[j];
      gram(last, i) = gram(i, last);
    }
  }

  // Broyden's second method: each secant, newest first, takes its part of what the others left.
  RV_INLINE void apply_in_turn() const {
    for (int age = 0; age <= p_.stored; ++age) {
      const int i = by_age(age);
      double product = rhs_[i];
      for (int newer = 0; newer < age; ++newer) {
        product -= gram(i, by_age(newer)) * weights_[by_age(newer)];
      }
      weights_[i] = product / gram(i, i);
    }
  }
};

}  // namespace rv::RV_TARGET
