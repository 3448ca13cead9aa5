// Arguments of the bandits' kernels (cpu/relevance.cpp, cpu/whitened.cpp), which have no CUDA side.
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

// A draw of the active weights. With a positive `precision`, one more feature may first be drawn
// as relevant, with that prior precision, at even prior odds against there being none.
struct RelevanceDraw {
  int64_t features, size;
  const int64_t* active;
  const double *mean, *root, *products, *sparsity, *quality;  // as above, with no spare room
  double noise_variance, precision;
  double uniform;       // in [0, 1)
  const double* noise;  // (size + 1,): Gaussian, with the noise's spread
  double* weights;      // (features,)
};

// Z = W [X y], where WᵀW is the inverse of I + floor × XXᵀ.
struct Whitened {
  int64_t rows, features, capacity;
  double floor;
  double* table;     // (capacity, features + 1): Z
  double* whitener;  // (capacity, capacity): W, lower triangular
};

struct WhitenedAppend {
  Whitened data;
  const double* row;  // (features + 1,)
  double* totals;     // (2, features + 1), in and out: the diagonal and the last row of ZᵀZ
};

// A draw from the prior, corrected by the misfit of data simulated from it: a posterior draw.
struct WhitenedDraw {
  Whitened data;
  const double* noise;  // (features + rows,): Gaussian, with the noise's spread
  double* weights;      // (features,): the prior mean in, the draw out
};

struct InvertLower {
  int64_t size;
  const double* lower;  // (size, size), with no zero on its diagonal
  double* inverse;      // (size, size)
};

#define RV_DECLARE_RELEVANCE_IN(target)                   \
  namespace target {                                      \
  void run(Tag, Context& context, const RelevanceFit&);   \
  void run(Tag, Context& context, const RelevanceDraw&);  \
  void run(Tag, Context& context, const WhitenedAppend&); \
  void run(Tag, Context& context, const WhitenedDraw&);   \
  void run(Tag, Context& context, const InvertLower&);    \
  }
RV_DECLARE_RELEVANCE_IN(baseline)
RV_DECLARE_RELEVANCE_IN(avx2)
RV_DECLARE_RELEVANCE_IN(avx512)

}  // namespace rv
