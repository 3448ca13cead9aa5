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

// The measured cost of a stage for each point, in arbitrary units. The first also streams an image
// and a coil map, so it wants few strands; the last has no twiddles, so it may be large.
inline int stage_cost(int radix, bool first, bool last) {
  if (first) return 6 + (radix > 8 ? 12 : radix > 4 ? 3 : 0);
  return 6 + (last ? radix / 8 : radix / 4);
}

// Tries each way to end `plan` with radices whose product is n, and keeps the cheapest in `best`.
// After the first, the radices ascend.
inline void search_stages(FftPlan plan, int n, int cost, int largest, FftPlan& best, int& least) {
  if (cost >= least) return;
  if (n == 1) {
    best = plan, least = cost;
    return;
  }
  const int stage = plan.stages++, smallest = stage > 1 ? plan.radix[stage - 1] : 2;
  for (int radix = largest; radix >= smallest && stage < kMaxStages; --radix) {
    if (n % radix != 0 || !has_butterfly(radix)) continue;
    plan.radix[stage] = radix;
    const int total = cost + stage_cost(radix, stage == 0, n == radix);
    search_stages(plan, n / radix, total, largest, best, least);
  }
}

// Returns the cost for each point, or -1 if the length has too large a prime. Primes without a
// butterfly go last.
inline int plan_stages(FftPlan& plan, RadixLimits limits) {
  int rough = plan.length;
  for (int prime = 2; prime <= 7; ++prime) {
    while (rough % prime == 0) rough /= prime;
  }
  const int smooth = plan.length / rough;
  int primes[kMaxStages], prime_count = 0;
  for (int prime = 11; prime <= limits.prime; prime += 2) {
    for (; rough % prime == 0; rough /= prime) primes[prime_count++] = prime;
  }
  if (rough != 1) return -1;
  int cost = INT32_MAX;
  search_stages(plan, smooth, 0, limits.unrolled, plan, cost);
  for (int i = 0; i < prime_count; ++i) plan.radix[plan.stages++] = primes[i];
  return cost;
}

inline FftPlan plan_fft(int size, RadixLimits limits) {
  FftPlan best{size, size, 0, {}};
  if (plan_stages(best, limits) >= 0) return best;
  int64_t least = INT64_MAX;
  for (int length = 2 * size - 1; !best.padded() || length < size * 5 / 2; ++length) {
    FftPlan plan{size, length, 0, {}};
    const int cost = plan_stages(plan, {limits.unrolled, 7});
    // The constant stands for the arithmetic, which the choice of stages hardly changes.
    const int64_t total = int64_t{length} * (cost + 12);
    if (cost >= 0 && total < least) best = plan, least = total;
  }
  return best;
}

}  // namespace rv::RV_TARGET
