// The two passes of a fixed-point step (see fixed_point_state.h), at one place in the vectors.
// read(vector) and write(vector, value) reach that place: a CPU's lanes, or a GPU thread's number.
#pragma once

#include "common/fixed_point_state.h"

#ifdef __CUDA_ARCH__
#define RV_UNROLL_SUMS _Pragma("unroll")
#elif defined(__CUDACC__)
#define RV_UNROLL_SUMS
#else
#define RV_UNROLL_SUMS _Pragma("GCC unroll 12")
#endif

namespace rv::RV_TARGET {

// The first pass takes this many stored secants at a time, so that its sums stay in registers.
constexpr int kSecantGroup = 4;
constexpr int kGroupSums = kStoredSums + 2 * kSecantGroup;

RV_INLINE int secant_groups(int stored) { return larger(1, int(ceil_div(stored, kSecantGroup))); }
RV_INLINE int sum_count(int stored) {
  return kStoredSums + 2 * kSecantGroup * secant_groups(stored);
}

// Where a group's sum goes among all the sums. Each group repeats the first few.
RV_INLINE int sum_index(int group, int sum) {
  return sum < kStoredSums ? sum : sum + 2 * kSecantGroup * group;
}

template <class T>
struct FixedPointItem {
  const T *x, *fx, *previous;
  T *next, *history;
  int64_t stride;

  RV_INLINE FixedPointItem(const FixedPointStep<T>& op, int64_t item)
      : x(op.x + item * op.size),
        fx(op.fx + item * op.size),
        previous(op.previous + item * op.size),
        next(op.next + item * op.size),
        history(op.history + item * history_rows(op.settings.memory) * history_stride(op.size)),
        stride(history_stride(op.size)) {}

  RV_INLINE T* row(int index) const { return history + index * stride; }

  // The base's residual, which is read anyway, stands in for secants that do not exist yet.
  RV_INLINE void find_group(int group, int stored, const T* (&secants)[kSecantGroup]) const {
    for (int i = 0; i < kSecantGroup; ++i) {
      const int slot = group * kSecantGroup + i;
      secants[i] = row(slot < stored ? kSecantRows + 2 * slot : kResidualRow);
    }
  }

  template <bool kHasBase, class Sums, class Read, class Widen>
  RV_INLINE void measure(const T* const (&secants)[kSecantGroup], Sums& sums, Read read,
                         Widen widen) const {
    const auto image = read(fx), residual = image - read(x);
    const auto g = widen(image), r = widen(residual);
    sums[kResidualEnergy] += r * r;
    sums[kImageEnergy] += g * g;
    if constexpr (kHasBase) {
      const auto y = widen(residual - read(row(kResidualRow)));
      sums[kSecantEnergy] += y * y;
      sums[kSecantResidual] += y * r;
      RV_UNROLL_SUMS
      for (int i = 0; i < kSecantGroup; ++i) {
        const auto secant = widen(read(secants[i]));
        sums[kStoredSums + 2 * i] += secant * y;
        sums[kStoredSums + 2 * i + 1] += secant * r;
      }
    }
  }

  // `each(body)` calls body(read, write) at every place.
  template <class Each>
  RV_INLINE void advance(const Progress& progress, const T* coefficients, Each each) const {
    const FixedPointItem v = *this;
    const auto copy = [&](const T* source, T* target) {
      each([=](auto read, auto write) { write(target, read(source)); });
    };
    if (progress.saves_previous) copy(previous, row(kBestRow));
    if (progress.move == kMix) {
      const int used = progress.used, target = progress.target;
      const T excess = T(progress.beta - 1);
      each([=](auto read, auto write) { v.mix(used, target, excess, coefficients, read, write); });
    } else if (progress.move == kRebase) {
      each([=](auto read, auto write) {
        const auto image = read(v.fx);
        write(v.row(kResidualRow), image - read(v.x));
        write(v.row(kImageRow), image);
        write(v.next, image);
      });
    } else if (progress.move == kHold || progress.move == kPlain) {
      copy(progress.move == kHold ? x : fx, next);
    } else {
      copy(row(progress.move == kRetreat ? kImageRow : kBestRow), next);
    }
  }

 private:
  template <class Read, class Write>
  RV_INLINE void mix(int used, int target, T excess, const T* coefficients, Read read,
                     Write write) const {
    const auto image = read(fx), residual = image - read(x);
    auto new_y = residual - read(row(kResidualRow)), new_z = image - read(row(kImageRow));
    auto unfitted = residual;
    decltype(unfitted) step{};
    for (int i = 0; i < used; ++i) {
      const auto y = read(row(kSecantRows + 2 * i)), z = read(row(kSecantRows + 2 * i + 1));
      const T overlap = coefficients[2 * i], weight = coefficients[2 * i + 1];
      new_y -= overlap * y, new_z -= overlap * z;
      unfitted -= weight * y, step -= weight * z;
    }
    const T weight = coefficients[2 * used + 1];
    write(next, image + (step - weight * new_z + excess * (unfitted - weight * new_y)));
    write(row(kResidualRow), residual);
    write(row(kImageRow), image);
    if (target < 0) return;
    write(row(kSecantRows + 2 * target), new_y);
    write(row(kSecantRows + 2 * target + 1), new_z);
  }
};

}  // namespace rv::RV_TARGET
