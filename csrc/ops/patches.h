// Arguments of the patch kernels. With the same PatchLayout, each is the adjoint of the other.
#pragma once

#include "common/patch_axis.h"

namespace rv {

// An image is (batch, channels, rows.length, columns.length), and its patches are
// (batch, rows.count * columns.count, channels, rows.size, columns.size). One channel of one
// patch is a plane. Every element is `parts` reals: two if it is complex.
struct PatchLayout {
  int64_t batch, channels;
  PatchAxis rows, columns;
  int parts;
  Blend blend;    // weighs each pixel of each plane; kSum weighs them all by 1
  bool centered;  // only with kSum

  RV_INLINE int64_t patches() const { return batch * rows.count * columns.count; }
  RV_INLINE int64_t planes() const { return patches() * channels; }

  // These four count reals.
  RV_INLINE int patch_width() const { return columns.size * parts; }
  RV_INLINE int image_width() const { return columns.length * parts; }
  RV_INLINE int64_t plane_size() const { return int64_t{rows.size} * patch_width(); }
  RV_INLINE int64_t channel_size() const { return int64_t{rows.length} * image_width(); }

  template <class T>
  RV_INLINE T plane_pixels() const {
    return T(rows.size) * T(columns.size);
  }
};

// Copies weighted planes out of the image. A plane's level is its sum; or, if centered, its mean,
// which is then subtracted.
template <class T>
struct CutPatches {
  PatchLayout layout;
  const T* image;
  T* patches;
  T* levels;  // one element a plane; null only with kSum, not centered
};

// Adds each plane's level to it, weighs it, and sums the planes into the image. If centered, each
// plane first loses its mean, and its level is divided by its number of pixels.
template <class T>
struct PastePatches {
  PatchLayout layout;
  const T* patches;
  const T* levels;  // or null, if not centered
  T* image;
};

RV_DECLARE_KERNEL(CutPatches)
RV_DECLARE_KERNEL(PastePatches)

}  // namespace rv
