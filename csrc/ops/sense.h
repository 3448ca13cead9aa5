// Arguments of the MRI kernels. A = mask * centred orthonormal FFT * coil maps.
#pragma once

#include "common/complex.h"
#include "kernel.h"
#include "ops/cg.h"

namespace rv {

// Positions along a line, padded ones included, then fit an int.
constexpr int64_t kLongestSide = 1 << 20;

template <class T>
struct Encoding {
  int64_t batch, coils;
  int height, width;
  const Complex<T>* maps;  // null for one coil of unit sensitivity
  const T* mask;
  // Strides in elements; 0 where the array is broadcast.
  int64_t maps_item, mask_item, mask_coil, mask_row, mask_column;

  RV_INLINE int64_t pixels() const { return int64_t{height} * width; }
  RV_INLINE const Complex<T>* map(int64_t item, int64_t coil) const {
    return maps ? maps + item * maps_item + coil * pixels() : nullptr;
  }
  RV_INLINE const T* mask_of(int64_t item, int64_t coil) const {
    return mask + item * mask_item + coil * mask_coil;
  }
};

enum class Product { kForward, kAdjoint, kNormal };

template <class T>
struct MaskedFft {
  Encoding<T> encoding;
  Product product;
  const Complex<T>* input;
  Complex<T>* output;
};

// (AᴴA + lam I) value = rhs
template <class T>
struct SenseSolve {
  Encoding<T> encoding;
  CgSettings settings;
  const Complex<T>* rhs;
  const Complex<T>* start;  // or null
  const T* lam;             // (batch,)
  Complex<T>* value;
  int64_t* iterations;   // (batch,); null unless settings.measure
  T* relative_residual;  // likewise
};

RV_DECLARE_KERNEL(MaskedFft)
RV_DECLARE_KERNEL(SenseSolve)

}  // namespace rv
