// Arguments of the circular convolution of real images, as irfft2(rfft2(x) * spectrum).
#pragma once

#include "common/complex.h"
#include "kernel.h"

namespace rv {

struct Extent {
  int height, width;
  RV_INLINE int64_t pixels() const { return int64_t{height} * width; }
};

// The input is extended by zeros to the grid, and the output is the grid's top left corner.
template <class T>
struct FftFilter {
  int64_t planes, channels;
  Extent grid, in, out;
  const T* input;
  const Complex<T>* spectrum;
  int64_t spectrum_item, spectrum_channel;  // strides; 0 where it is broadcast
  T* output;

  // The frequencies that a real row needs.
  RV_INLINE int half() const { return grid.width / 2 + 1; }
  RV_INLINE const Complex<T>* spectrum_of(int64_t plane) const {
    return spectrum + plane / channels * spectrum_item + plane % channels * spectrum_channel;
  }
  // With the factor 2 that split_pair leaves.
  RV_INLINE T scale() const { return T(0.5 / double(grid.pixels())); }
};

RV_DECLARE_KERNEL(FftFilter)

}  // namespace rv
