// Splits a transform into stages.
#pragma once

#include "common/arena.h"

namespace rv::RV_TARGET {

// Enough for lines of twice kLongestSide.
constexpr int kMaxStages = 14;

// The radices up to `unrolled` that have a butterfly of their own. Other primes, up to `prime`,
// share a slower one.
struct RadixLimits {
  int unrolled, prime;
};

RV_INLINE constexpr bool has_butterfly(int radix) {
  return radix <= 8 || radix == 10 || radix == 12 || radix == 16;
}

struct FftPlan {
  int size;    // of the transform that the caller wants
  int length;  // of the one that runs: `size`, or at least 2 size - 1 if size has a large prime
  int stages;
  int radix[kMaxStages];

  RV_INLINE bool padded() const { return length != size; }

  // Where a line keeps sample j of a centred axis: the centre comes first.
  RV_INLINE int centred(int j) const { return j < size / 2 ? j + size - size / 2 : j - size / 2; }

  // Where the stages leave frequency k.
  RV_INLINE int scrambled(int k) const {
    int position = 0;
    for (int stage = 0; stage < stages; ++stage) {
      position = position * radix[stage] + k % radix[stage];
      k /= radix[stage];
    }
    return position;
  }
};

// Appends exactly `count` radices, none above `largest`, whose product is n.
inline bool factor_into(FftPlan& plan, int n, int count, int largest) {
  if (count == 0) return n == 1;
  for (int radix = 2; radix <= largest; ++radix) {
    if (n % radix != 0 || !has_butterfly(radix)) continue;
    plan.radix[plan.stages++] = radix;
    if (factor_into(plan, n / radix, count - 1, radix)) return true;
    --plan.stages;
  }
  return false;
}

// The fewest stages, as even as can be. Shared primes go last, where they need no twiddles.
inline bool plan_stages(FftPlan& plan, RadixLimits limits) {
  int rough = plan.length;
  for (int prime = 2; prime <= 7; ++prime) {
    while (rough % prime == 0) rough /= prime;
  }
  const int smooth = plan.length / rough;
  int primes[kMaxStages], prime_count = 0;
  for (int prime = 11; prime <= limits.prime; prime += 2) {
    for (; rough % prime == 0; rough /= prime) primes[prime_count++] = prime;
  }
  if (rough != 1) return false;
  plan.stages = 0;
  for (int count = 0; !factor_into(plan, smooth, count, limits.unrolled);) ++count;
  for (int i = 0; i < prime_count; ++i) plan.radix[plan.stages++] = primes[i];
  return true;
}

inline FftPlan plan_fft(int size, RadixLimits limits) {
  FftPlan best{size, size, 0, {}};
  if (plan_stages(best, limits)) return best;
  // A stage's memory traffic costs about as much as a third of all the arithmetic.
  const auto cost = [](const FftPlan& plan) { return int64_t{plan.length} * (plan.stages + 3); };
  for (int length = 2 * size - 1; !best.padded() || length < size * 5 / 2; ++length) {
    FftPlan plan{size, length, 0, {}};
    if (!plan_stages(plan, {limits.unrolled, 7})) continue;
    if (!best.padded() || cost(plan) < cost(best)) best = plan;
  }
  return best;
}

}  // namespace rv::RV_TARGET
