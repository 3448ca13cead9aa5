// Arguments of the circular convolution of real images, as irfft2(rfft2(x) * spectrum).
#pragma once

#include "common/complex.h"
#include "kernel.h"

namespace rv {

struct Extent {
  int height, width;
  RV_INLINE int64_t pixels() const { return int64_t{height} * width; }
};

template <class T>
struct FilterTerm {
  const T* input;
  const Complex<T>* spectrum;
};

// The sum of one or two filtered inputs, which share the inverse transform. Each is extended by
// zeros to the grid, and the output is the grid's top left corner.
template <class T>
struct FftFilter {
  int64_t planes, channels;
  Extent grid, in, out;
  FilterTerm<T> first, second;              // the second may be null
  int64_t spectrum_item, spectrum_channel;  // strides; 0 where the spectra are broadcast
  T* output;

  RV_INLINE int terms() const { return second.input ? 2 : 1; }
  // The frequencies that a real row needs.
  RV_INLINE int half() const { return grid.width / 2 + 1; }
  RV_INLINE const T* input_of(int term, int64_t plane) const {
    return (term ? second.input : first.input) + plane * in.pixels();
  }
  RV_INLINE const Complex<T>* spectrum_of(int term, int64_t plane) const {
    return (term ? second.spectrum : first.spectrum) + plane / channels * spectrum_item +
           plane % channels * spectrum_channel;
  }
  // With the factor 2 that split_pair leaves.
  RV_INLINE T scale() const { return T(0.5 / double(grid.pixels())); }
};

RV_DECLARE_KERNEL(FftFilter)

}  // namespace rv
