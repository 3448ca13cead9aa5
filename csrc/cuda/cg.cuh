// The vector side of conjugate gradients (see common/cg_state.h).
#pragma once

#include "common/cg_state.h"
#include "cuda/launch.cuh"

namespace rv::cuda {

// Some of a batch's items, chosen on the device so that the host need not wait for the choice.
struct Selection {
  const int* labels = nullptr;  // null selects all
  int64_t stride = 0;
  int wanted = 0;

  __device__ __forceinline__ bool has(int64_t item) const {
    return !labels || labels[item * stride] == wanted;
  }
};

// A block's passes over a stretch of the vectors. A thread touches the same elements in each, and
// the sums are over the block.
template <class T>
struct CgSpan {
  int64_t size;
  const T* rhs;
  T *value, *residual, *direction;

  __device__ __forceinline__ double peak(const T* data) const {
    T peak = 0;
    for_threads(data ? size : 0,
                [&](int64_t i) { peak = larger(peak, larger(data[i], -data[i])); });
    return block_max(peak);
  }

  __device__ __forceinline__ double begin(T scale, const T* start) const {
    return sum([&](int64_t i) {
      const T r = residual[i] = scale * rhs[i];
      value[i] = start ? scale * start[i] : 0;
      direction[i] = 0;
      return r * r;
    });
  }

  __device__ __forceinline__ double curvature(const T* product, T lam) const {
    return sum([&](int64_t i) { return direction[i] * (product[i] + lam * direction[i]); });
  }

  __device__ __forceinline__ double descend(const T* product, T lam, Descent<T> descent) const {
    return sum([&](int64_t i) {
      const T p = direction[i], source = descent.source != 0 ? rhs[i] : 0;
      const T r = descent.apply(value[i], residual[i], p, product[i] + lam * p, source);
      residual[i] = r;
      return r * r;
    });
  }

  __device__ __forceinline__ void turn(Turn<T> turn) const {
    for_threads(size, [&](int64_t i) {
      direction[i] = turn.apply(turn.to_value != 0 ? value[i] : 0, residual[i], direction[i]);
    });
  }

  __device__ __forceinline__ void finish(T unscale) const {
    for_threads(size, [&](int64_t i) { value[i] = unscale == 0 ? 0 : unscale * value[i]; });
  }

 private:
  template <class Term>
  __device__ __forceinline__ double sum(Term term) const {
    T total = 0;
    for_threads(size, [&](int64_t i) { total += term(i); });
    return block_sum(total);
  }
};

// Systems too large for one block. A launch ends wherever a sum over the blocks is needed.
template <class T>
class GridCg {
 public:
  struct Work {
    CgVectors<T> vectors;
    CgSettings settings;
    Selection selection;  // other items are left alone, and count as finished
    int64_t chunk, chunks;
    double* partials[3];
    CgState<T>* halfway;  // the states between a step's second and third pass
  };

  GridCg(Context& context, const CgVectors<T>& vectors, const CgSettings& settings,
         Selection selection = {});

  void begin(const T* start, const T* lam) const;
  void step(const T* product) const;
  void finish(int64_t* iterations, T* relative_residual) const;

 private:
  const Context& context_;
  Work work_;
  Grid grid_;
};

}  // namespace rv::cuda
