// Arguments of the relevance vector machine's fit (see cpu/relevance.cpp). It has no CUDA side.
#pragma once

#include "kernel.h"

namespace rv {

struct RelevanceResult {
  int64_t size, steps;
  double noise_variance;
  bool converged;
};

// The data are a table Z of `features` columns and then the targets, and K is ZᵀZ. Variances are
// in units of the noise variance. Of the `room` places for active features, `size` are taken.
struct RelevanceFit {
  int64_t rows, features, room, size;
  const double* table;         // (rows, features + 1)
  const double* energies;      // (features + 1,): the diagonal of K
  const double* correlations;  // (features + 1,): the last row of K
  double samples;              // how many observations the table stands for
  double noise_variance;       // 0 to estimate it
  double penalty, discount;    // the kth feature costs penalty - discount × log k nats
  double tol;                  // in nats
  int64_t max_steps;
  int64_t* active;    // (room,), in and out
  double* variances;  // (room,), in and out
  double* products;   // (room, features + 1), in and out: the active rows of K
  double* mean;       // (room,)
  double* root;       // (room, room): R, lower triangular; the covariance is RᵀR
  double* sparsity;   // (features + 1,): Tipping and Faul's S, and last the residual energy
  double* quality;    // (features + 1,): their Q
  RelevanceResult* result;
};

#define RV_DECLARE_RELEVANCE_IN(target)                 \
  namespace target {                                    \
  void run(Tag, Context& context, const RelevanceFit&); \
  }
RV_DECLARE_RELEVANCE_IN(baseline)
RV_DECLARE_RELEVANCE_IN(avx2)
RV_DECLARE_RELEVANCE_IN(avx512)

}  // namespace rv
