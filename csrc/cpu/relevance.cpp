// Tipping and Faul's fast marginal likelihood maximisation. Each step adds, deletes or
// re-estimates the feature that gains most, and all three are one rank-one update.
#include "ops/relevance.h"

#include "cpu/rows.h"

namespace rv::RV_TARGET {
namespace {

// A feature with less of its energy than this outside the active ones' span is a copy of them.
constexpr double kIndependent = 1e-10;
// A residual energy below this share of the targets' is rounding error.
constexpr double kResolution = 1e-13;
constexpr double kMostLogOdds = 50;

struct Step {
  double gain;
  int64_t feature, place;
  double variance;  // 0 deletes
};

class Machine {
 public:
  Machine(const RelevanceFit& op, Arena& arena)
      : op_(op),
        target_(op.features),
        width_(op.features + 1),
        size_(op.size),
        covariance_(arena.take<double>(op.room * op.room)),
        direction_(arena.take<double>(op.room)),
        effect_(arena.take<double>(width_)) {}

  void fit() {
    int64_t steps = 0;
    for (;;) {
      // Only fresh factors may say that nothing is left to gain: updates gather rounding error.
      factorize();
      Step step = best_step();
      const bool converged = step.feature < 0;
      const auto allowed = [&] { return steps < op_.max_steps && step.place < op_.room; };
      if (converged || !allowed()) {
        *op_.result = {size_, steps, noise_variance(), converged};
        return;
      }
      square_the_root();
      for (; step.feature >= 0 && allowed(); step = best_step(), ++steps) take(step);
    }
  }

 private:
  const RelevanceFit& op_;
  const int64_t target_, width_;
  int64_t size_;
  double *covariance_, *direction_, *effect_;

  double* products(int64_t place) const { return op_.products + place * width_; }
  double* root(int64_t place) const { return op_.root + place * op_.room; }
  double* covariance(int64_t place) const { return covariance_ + place * op_.room; }

  double noise_variance() const {
    const double least = kResolution * op_.energies[target_] / op_.samples;
    const double estimate = op_.sparsity[target_] / op_.samples;
    return larger(least, op_.noise_variance > 0 ? op_.noise_variance : estimate);
  }

  // The covariance loses weight × vvᵀ, for v over the first `count` active features.
  void apply(const double* v, int64_t count, double weight) {
    combine(v, 1, op_.products, count, width_, effect_);
    const double shift = weight * effect_[target_];
    add_scaled(op_.mean, -shift, v, count);
    add_scaled(op_.quality, shift, effect_, width_);
    for (int64_t i = 0; i < width_; ++i) op_.sparsity[i] += weight * effect_[i] * effect_[i];
  }

  // Builds the inverse Cholesky factor a row at a time, and everything else from it. Of the
  // covariance, only the diagonal is set.
  void factorize() {
    std::memcpy(op_.sparsity, op_.energies, width_ * sizeof(double));
    std::memcpy(op_.quality, op_.correlations, width_ * sizeof(double));
    for (int64_t p = 0; p < size_;) {
      const int64_t feature = op_.active[p];
      const double pivot = op_.sparsity[feature] + 1 / op_.variances[p];
      if (!(pivot > kResolution * op_.energies[feature])) {
        move_last_to(p);
        continue;
      }
      double* row = root(p);
      for (int64_t k = 0; k < op_.room; ++k) row[k] = 0;
      for (int64_t k = 0; k < p; ++k) direction_[k] = products(k)[feature];
      for (int64_t k = 0; k < p; ++k) {
        add_scaled(row, -inner(root(k), direction_, k + 1), root(k), k + 1);
      }
      row[p] = 1;
      op_.mean[p] = covariance(p)[p] = 0;
      const double scale = 1 / __builtin_sqrt(pivot);
      for (int64_t k = 0; k <= p; ++k) {
        row[k] *= scale;
        covariance(k)[k] += row[k] * row[k];
      }
      apply(row, ++p, -1);
    }
  }

  void square_the_root() {
    for (int64_t p = 0; p < size_; ++p) {
      combine(root(p) + p, op_.room, root(p), size_ - p, op_.room, covariance(p));
    }
  }

  Step best_step() {
    const double noise = noise_variance();
    Step best{op_.tol, -1, 0, 0};
    if (!(noise > 0)) return best;
    const auto offer = [&](Step step) {
      if (step.gain > best.gain) best = step;
    };
    // A feature's share of the log evidence at its best variance, from its squared z-score.
    const auto peak = [](double score) { return (score - 1 - __builtin_log(score)) / 2; };

    const auto cost = [&](int64_t k) { return op_.penalty - op_.discount * __builtin_log(k); };
    const double refund = cost(larger<int64_t>(size_, 1));

    double* scores = effect_;
    for (int64_t i = 0; i < target_; ++i) {
      const double s = op_.sparsity[i], q = op_.quality[i];
      scores[i] = s > kIndependent * op_.energies[i] ? q * q / s : 0;
    }
    for (int64_t p = 0; p < size_; ++p) {
      const int64_t feature = op_.active[p];
      scores[feature] = 0;
      // From the posterior, since S and Q of a well-determined feature cancel to nothing.
      const double variance = op_.variances[p], precision = 1 / covariance(p)[p];
      const double s = larger(0.0, precision - 1 / variance), q = op_.mean[p] * precision;
      const double held = (q * op_.mean[p] / noise - __builtin_log1p(variance * s)) / 2;
      const double score = s > 0 ? q * q / s / noise : 0;
      // This is peak(score) - held, which for nearly exact data would be all rounding error.
      if (score > 1) offer({peak(score / (1 + variance * s)), feature, p, (score - 1) / s});
      if (score <= 1 || peak(score) < refund) {
        // However little it gains, so that no feature lingers with a vanishing variance.
        offer({larger(refund - held, 0.0) + 2 * op_.tol, feature, p, 0});
      }
    }
    int64_t top = 0;
    for (int64_t i = 1; i < target_; ++i) {
      // Rounding, and so the data's units, must not choose between copies of a feature.
      if (scores[i] > scores[top] * (1 + kIndependent)) top = i;
    }
    if (const double score = scores[top] / noise; score > 1) {
      offer({peak(score) - cost(size_ + 1), top, size_, (score - 1) / op_.sparsity[top]});
    }
    return best;
  }

  void take(const Step& step) {
    const int64_t p = step.place;
    double weight;
    if (p == size_) {
      weight = -1 / (1 / step.variance + op_.sparsity[step.feature]);
      admit(step.feature);
    } else {
      std::memcpy(direction_, covariance(p), size_ * sizeof(double));
      const double old = op_.variances[p];
      weight = 1 / (direction_[p] + old * (step.variance / (old - step.variance)));
    }
    op_.variances[p] = step.variance;
    apply(direction_, size_, weight);
    for (int64_t k = 0; k < size_; ++k) {
      add_scaled(covariance(k), -weight * direction_[k], direction_, size_);
    }
    if (step.variance > 0) return;
    move_last_to(p);
    op_.mean[p] = op_.mean[size_];
    for (int64_t k = 0; k <= size_; ++k) covariance(p)[k] = covariance(size_)[k];
    for (int64_t k = 0; k < size_; ++k) covariance(k)[p] = covariance(k)[size_];
  }

  // Gives a feature the next place, with no variance yet, and sets the direction that adds it.
  void admit(int64_t feature) {
    const int64_t p = size_++;
    combine(op_.table + feature, width_, op_.table, op_.rows, width_, products(p));
    op_.active[p] = feature;
    op_.mean[p] = 0;
    for (int64_t k = 0; k <= p; ++k) covariance(p)[k] = covariance(k)[p] = direction_[k] = 0;
    for (int64_t k = 0; k < p; ++k) add_scaled(direction_, products(k)[feature], covariance(k), p);
    direction_[p] = -1;
  }

  void move_last_to(int64_t p) {
    --size_;
    op_.active[p] = op_.active[size_];
    op_.variances[p] = op_.variances[size_];
    std::memmove(products(p), products(size_), width_ * sizeof(double));
  }
};

}  // namespace

void run(Tag, Context& context, const RelevanceFit& op) {
  carve(context, [&](Arena& arena) { return Machine(op, arena); }).fit();
}

void run(Tag, Context& context, const RelevanceDraw& op) {
  const int64_t width = op.features + 1;
  double* odds = carve(context, [&](Arena& arena) { return arena.take<double>(op.features); });
  const auto variance = [&](int64_t i) { return 1 / (larger(0.0, op.sparsity[i]) + op.precision); };
  int64_t trial = op.features;
  if (op.precision > 0) {
    for (int64_t i = 0; i < op.features; ++i) {
      const double v = variance(i), score = op.quality[i] * v * op.quality[i] / op.noise_variance;
      odds[i] = __builtin_sqrt(v * op.precision) * __builtin_exp(smaller(score / 2, kMostLogOdds));
    }
    for (int64_t p = 0; p < op.size; ++p) odds[op.active[p]] = 0;
    double total = op.features;
    for (int64_t i = 0; i < op.features; ++i) total += odds[i];
    double left = op.uniform * total;
    for (trial = 0; trial < op.features && (left -= odds[trial]) >= 0;) ++trial;
  }

  for (int64_t i = 0; i < op.features; ++i) op.weights[i] = 0;
  if (trial < op.features) {
    const double v = variance(trial);
    op.weights[trial] = op.quality[trial] * v + __builtin_sqrt(v) * op.noise[op.size];
  }
  for (int64_t p = 0; p < op.size; ++p) {
    const double* row = op.root + p * op.size;
    double deviation = op.noise[p];
    for (int64_t k = 0; trial < op.features && k <= p; ++k) {
      deviation -= row[k] * op.products[k * width + trial] * op.weights[trial];
    }
    op.weights[op.active[p]] += op.mean[p];
    for (int64_t k = 0; k <= p; ++k) op.weights[op.active[k]] += deviation * row[k];
  }
}

}  // namespace rv::RV_TARGET
