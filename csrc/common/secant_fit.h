// The small least-squares problem of Anderson mixing.
//
// A secant is the change of the residual f(x) - x between two iterates, with the change of f
// beside it. Inner products are in double precision, where no square of a float overflows or
// vanishes, so nothing needs scaling.
#pragma once

#include "common/arena.h"
#include "ops/anderson.h"

namespace rv::RV_TARGET {

// A secant whose squared norm is no more than this may be only the rounding of f.
template <class T>
RV_INLINE double rounding_energy(double image_energy) {
  return (sizeof(T) == 4 ? 0x1p-46 : 0x1p-104) * image_energy;
}

struct SecantFit {
  int stride;  // of both matrices
  const double* gram;
  double* factor;  // scratch
  double ridge;

  // Solves (gram + ridge diag gram) weights = rhs over the secants index(0) to index(count - 1).
  // One whose pivot is at most floor(its index) adds nothing to those before it, and gets 0.
  template <class Index, class Floor>
  RV_INLINE void solve(int count, Index index, Floor floor, const double* rhs,
                       double* weights) const {
    // L D Lᵀ, with 1/D on the diagonal.
    for (int i = 0; i < count; ++i) {
      double* row = factor + i * stride;
      const double* entries = gram + index(i) * stride;
      for (int j = 0; j < i; ++j) {
        row[j] = entries[index(j)];
        for (int k = 0; k < j; ++k) row[j] -= row[k] * factor[j * stride + k];
      }
      double pivot = entries[index(i)] * (1 + ridge), forward = rhs[index(i)];
      for (int j = 0; j < i; ++j) {
        const double multiplier = row[j] * factor[j * stride + j];
        pivot -= multiplier * row[j];
        forward -= multiplier * weights[index(j)];
        row[j] = multiplier;
      }
      row[i] = pivot <= floor(index(i)) ? 0 : 1 / pivot;
      weights[index(i)] = forward;
    }
    for (int i = count - 1; i >= 0; --i) {
      double weight = weights[index(i)] * factor[i * stride + i];
      for (int j = i + 1; j < count; ++j) weight -= factor[j * stride + i] * weights[index(j)];
      weights[index(i)] = weight;
    }
  }
};

// One item of an AndersonMix. Its rows are the secants from each older iterate to the newest,
// then the newest residual, then the newest f.
template <class T>
struct MixItem {
  int points;
  int64_t size;
  const T *x, *fx;
  T beta;

  RV_INLINE MixItem(const AndersonMix<T>& op, int64_t item)
      : points(op.points),
        size(op.size),
        x(op.x + item * op.points * op.size),
        fx(op.fx + item * op.points * op.size),
        beta(T(op.beta)) {}

  // Calls write(row, value) for each row, at the place that read(vector) reads.
  template <class Read, class Write>
  RV_INLINE void rows(Read read, Write write) const {
    const int newest = points - 1;
    const auto image = read(fx + newest * size), residual = image - read(x + newest * size);
    for (int i = 0; i < newest; ++i)
      write(i, residual - (read(fx + i * size) - read(x + i * size)));
    write(newest, residual);
    write(points, image);
  }

  template <class Read>
  RV_INLINE auto mix(const T* weights, Read read) const {
    const auto relaxed = [&](int i) {
      const auto image = read(fx + i * size);
      return beta == 1 ? image : image + (beta - 1) * (image - read(x + i * size));
    };
    const auto newest = relaxed(points - 1);
    decltype(relaxed(0)) step{};
    for (int i = 0; i < points - 1; ++i) step += weights[i] * (newest - relaxed(i));
    return newest - step;
  }
};

// The sums of a mix are a points × points matrix. Below the diagonal and on it are the inner
// products of the rows, except that the very last entry is the energy of f.
RV_INLINE int mix_row(int points, int i, int j) { return j == points - 1 ? points : i; }

// `scratch` is as large as `sums`.
template <class T>
RV_INLINE void mix_weights(const AndersonMix<T>& op, double* sums, double* scratch, T* weights) {
  const int points = op.points, secants = points - 1;
  const double rounding = rounding_energy<T>(sums[points * points - 1]);
  double* solution = scratch + secants * points;
  // Only a secant's own norm decides, so that the derivatives can make the same choice.
  const auto floor = [&](int i) {
    return sums[i * points + i] <= rounding ? 2 * (1 + op.ridge) * rounding : 0;
  };
  SecantFit{points, sums, scratch, op.ridge}.solve(
      secants, [](int i) { return i; }, floor, sums + secants * points, solution);
  for (int i = 0; i < secants; ++i) weights[i] = T(solution[i]);
}

}  // namespace rv::RV_TARGET
