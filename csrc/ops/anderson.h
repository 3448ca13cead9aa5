// Arguments of Anderson mixing: once over a given history, or as the step of a fixed-point solve.
#pragma once

#include "kernel.h"

namespace rv {

constexpr int kMaxMemory = 64;

// Vectors are reals; a complex vector is twice as many.
template <class T>
struct AndersonMix {
  int64_t batch, size;
  int points;
  double ridge, beta;
  const T *x, *fx;  // (batch, points, size), oldest first
  T* mixed;         // (batch, size)
};

struct FixedPointSettings {
  int memory;    // how many secants a step uses; 0 is plain iteration
  bool broyden;  // whether they are applied one by one, not fitted together
  double ridge, beta, tol;
  bool last;  // whether this is the last evaluation, after which every item gives its answer
};

// The rows of an item's history. The secants follow in pairs: the change of the residual, then
// the change of f.
enum HistoryRow { kBestRow, kResidualRow, kImageRow, kSecantRows };

RV_INLINE int history_rows(int memory) { return 2 * memory + 1; }

// An odd multiple of 128 bytes or more, so that the rows fall into different cache sets.
RV_INLINE int64_t history_stride(int64_t size) { return ((size + 31) / 32 | 1) * 32; }

// The doubles that hold one item's FixedPointState between calls. They start as zeros.
constexpr int kProgressSize = 15;
RV_INLINE int fixed_point_state_size(int memory) {
  return kProgressSize + 2 * memory * memory + 3 * memory;
}

template <class T>
struct FixedPointStep {
  int64_t batch, size;
  FixedPointSettings settings;
  const T *x, *fx;    // (batch, size)
  const T* previous;  // the x of the step before
  T* next;
  T* history;  // (batch, history_rows, history_stride)
  double* state;
  bool *active, *converged;  // (batch,), like the two below
  int64_t* iterations;
  T* residual;
};

RV_DECLARE_KERNEL(AndersonMix)
RV_DECLARE_KERNEL(FixedPointStep)

}  // namespace rv
