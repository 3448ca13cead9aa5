// The grid CRF's dual solver: block ascent on a decomposition into rows and columns.
//
// One array of messages holds unary terms whose sum never exceeds the energy of one direction's
// edges. A sweep solves the lines of the other direction with costs plus messages, so the lines'
// minima add up to a lower bound. It then replaces the messages by such terms for its own edges,
// chosen to leave each minimum as it is: the next sweep can only raise the bound.
//
// With u the unary terms, r the messages from the rest of the line and m the one from the pixel
// before, a pixel offers g (u + m) - (1 - g) r to the next, and takes back what that one cannot
// use. So the pass from the end need only store g u - (1 - g) r, in the messages' place.
#pragma once

#include "common/arena.h"
#include "ops/crf.h"

namespace rv::RV_TARGET {

// g: the share of its min-marginals that a pixel passes along its line.
constexpr double kPassedOn = 0.85;

template <class T>
constexpr T kInfinity = __builtin_huge_val();

template <class T>
struct Penalties {
  T step, jump;

  RV_INLINE T at(int64_t distance) const {
    return distance == 0 ? 0 : distance == 1 || distance == -1 ? step : jump;
  }
};

// The rows or the columns of every item. Pixels count through the batch.
struct Direction {
  bool columns, reversed;
  int64_t lines, length;
  int64_t along, beside;  // in pixels

  template <class T>
  RV_INLINE Direction(const CrfSolve<T>& op, bool columns, bool reversed = false)
      : columns(columns),
        reversed(reversed),
        lines(columns ? op.width : op.height),
        length(columns ? op.height : op.width),
        along((columns ? op.width : 1) * (reversed ? -1 : 1)),
        beside(columns ? 1 : op.width) {}

  RV_INLINE int64_t first(int64_t item, int64_t line) const {
    return item * lines * length + line * beside - (reversed ? (length - 1) * along : 0);
  }
};

// One item's edges, as a direction sees them.
template <class T>
struct Edges {
  const T *along, *beside;
  T p1, p2;

  RV_INLINE Edges(const CrfSolve<T>& op, const Direction& direction, int64_t item)
      : along(op.weights + (item + !direction.columns) * op.pixels()),
        beside(op.weights + (item + direction.columns) * op.pixels()),
        p1(op.p1[item]),
        p2(op.p2[item]) {}

  RV_INLINE Penalties<T> scaled(T weight) const { return {weight * p1, weight * p2}; }
  RV_INLINE Penalties<T> on_line(int64_t pixel, int64_t next) const {
    return scaled(along[smaller(pixel, next)]);
  }
  RV_INLINE Penalties<T> between_lines(int64_t pixel, int64_t other) const {
    return scaled(beside[smaller(pixel, other)]);
  }
};

// A label on a neighbouring line, as a unary term. Off the image it costs nothing.
template <class T>
struct Held {
  int label;
  Penalties<T> penalties;

  RV_INLINE static Held on_side(const CrfSolve<T>& op, const Direction& direction,
                                const Edges<T>& edges, int64_t line, int64_t pixel, int side) {
    if (line + side < 0 || line + side >= direction.lines) return {0, {0, 0}};
    const int64_t other = pixel + side * direction.beside;
    return {int(op.labels[other]), edges.between_lines(pixel, other)};
  }
};

// The best labels of the last sweep's columns are improved in rounds. Each solves every other line
// exactly while it holds the lines between, so the energy only falls.
struct Round {
  bool columns;
  int parity;
};
constexpr int kRounds = 4;
RV_INLINE Round improving_round(int round) { return {round >= 2, round % 2}; }

}  // namespace rv::RV_TARGET
