// Dynamic programming across one edge, with labels across vector lanes.
#pragma once

#include "common/crf.h"
#include "cpu/ragged.h"

namespace rv::RV_TARGET {

// Over two vectors laid end to end: the second one's lanes moved up, or the first one's down.
struct FromBelow {
  static RV_INLINE constexpr int source(int i, int lanes) { return i + lanes - 1; }
};
struct FromAbove {
  static RV_INLINE constexpr int source(int i, int) { return i + 1; }
};

// Calls body(k, values[k], the labels one lower, the labels one higher). It may overwrite
// values[k].
template <class V, class Body>
RV_KERNEL_INLINE void with_neighbours(const V* values, int vectors, V beyond, Body body) {
  V before = beyond, here = values[0];
  for (int k = 0; k < vectors; ++k) {
    const V after = k + 1 < vectors ? values[k + 1] : beyond;
    body(k, here, shuffle<FromBelow>(before, here), shuffle<FromAbove>(here, after));
    before = here, here = after;
  }
}

// Turns values into the message across an edge, less `least`, their minimum. If no label is
// allowed, the differences are NaN and the message is constant.
template <class T>
RV_KERNEL_INLINE void send(Vec<T>* values, int vectors, Vec<T> least, Penalties<T> penalties) {
  using V = Vec<T>;
  const V step = splat(penalties.step), jump = splat(penalties.jump);
  with_neighbours(values, vectors, splat(kInfinity<T>), [&](int k, V here, V lower, V higher) {
    values[k] = vector_min(vector_min(vector_min(lower, higher) + step, here) - least, jump);
  });
}

// What a held label adds to the k-th vector of its neighbour's labels.
template <class T>
struct EdgeCosts {
  Vec<T> distances, step, jump;

  RV_INLINE explicit EdgeCosts(Held<T> held)
      : distances(lane_numbers<T>() - T(held.label)),
        step(splat(held.penalties.step)),
        jump(splat(held.penalties.jump)) {}

  RV_INLINE Vec<T> operator()(int k) const {
    const Vec<T> distance = distances + T(k * kLanes<T>), square = distance * distance;
    return square > 1 ? jump : square * step;
  }
};

// The lowest of the best labels. Only a jump, which is rare, has to search.
template <class T>
RV_INLINE int follow(const Held<T>& previous, const T* totals, int count, T least) {
  int best = previous.label;
  T cost = totals[best];
  const T step = previous.penalties.step, jump = least + previous.penalties.jump;
  const int lower = best - 1, higher = best + 1;
  if (lower >= 0 && totals[lower] + step <= cost) best = lower, cost = totals[lower] + step;
  if (higher < count && totals[higher] + step < cost) {
    best = higher, cost = totals[higher] + step;
  }
  if (!(jump <= cost)) return best;
  int lowest = 0;
  while (lowest + 1 < count && totals[lowest] != least) ++lowest;
  return jump < cost ? lowest : smaller(lowest, best);
}

}  // namespace rv::RV_TARGET
