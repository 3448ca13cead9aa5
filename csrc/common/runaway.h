// Tells iterates that converge from iterates that only grow.
//
// Where f has no fixed point, as for z + 1 in any one direction, the relative residual falls too:
// z grows, and the residual stays. So whenever the iterate doubles, the residual that it had
// before has to be halved. Residuals and images are squared norms.
#pragma once

#include <math.h>

#include "kernel.h"

namespace rv::RV_TARGET {

struct Runaway {
  double marked_residual, marked_image;  // from when the residual last halved, or f(x) doubled
  double to_halve;

  RV_INLINE void start(double residual, double image) {
    marked_residual = residual, marked_image = image, to_halve = INFINITY;
  }

  // f itself lengthened the residual, as it does on the way out of an unstable point. The smaller
  // residuals before that say nothing about where the iterates are going.
  RV_INLINE void excuse(double residual) {
    marked_residual = larger(marked_residual, residual), to_halve = larger(to_halve, residual);
  }

  RV_INLINE void observe(double residual, double image) {
    const bool doubled = image > 4 * marked_image;
    if (doubled) to_halve = smaller(to_halve, marked_residual);
    if (doubled || residual < marked_residual / 4) marked_residual = residual, marked_image = image;
  }

  RV_INLINE bool allows(double norm) const { return norm * norm <= to_halve / 4; }
};

}  // namespace rv::RV_TARGET
