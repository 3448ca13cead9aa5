// Where patches lie along one axis of an image, and how much each of their pixels counts.
#pragma once

#include "kernel.h"

namespace rv {

enum class Blend { kSum, kUniform, kTapered };

// Patches start every `stride` pixels, except that the last one ends at the border.
struct PatchAxis {
  int length, size, stride, count;

  static RV_INLINE PatchAxis over(int length, int size, int stride) {
    return {length, size, stride, (length - size + stride - 1) / stride + 1};
  }

  RV_INLINE int start(int patch) const {
    return patch + 1 < count ? patch * stride : length - size;
  }

  // The patches that hold a pixel are first_over(pixel) to last_over(pixel), both included.
  RV_INLINE int first_over(int pixel) const {
    return pixel < size ? 0 : (pixel - size) / stride + 1;
  }
  RV_INLINE int last_over(int pixel) const {
    return pixel < length - size ? pixel / stride : count - 1;
  }

  // The taper is (1 - t^2)^2 at pixel centres, t from -1 to 1. It is never zero, so the border
  // of the image, which one patch covers alone, needs no special case.
  template <class T>
  RV_INLINE T window(Blend blend, int offset) const {
    if (blend != Blend::kTapered) return 1;
    const T half_pixel = T(1) / T(size);
    const T parabola = (T(2 * offset + 1) * half_pixel) * (T(2 * (size - offset) - 1) * half_pixel);
    return parabola * parabola;
  }

  // What the windowed sum at a pixel is divided by.
  template <class T>
  RV_INLINE T total(Blend blend, int pixel) const {
    return total<T>(blend, pixel, first_over(pixel), last_over(pixel));
  }

  template <class T>
  RV_INLINE T total(Blend blend, int pixel, int first, int last) const {
    if (blend == Blend::kSum) return 1;
    if (blend == Blend::kUniform) return T(last - first + 1);
    T sum = 0;
    for (int patch = first; patch <= last; ++patch) sum += window<T>(blend, pixel - start(patch));
    return sum;
  }
};

}  // namespace rv
