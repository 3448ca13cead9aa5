// Arguments of the 3×3 convolution and of the binomial blur. Features are (items, H, W, channels).
#pragma once

#include "kernel.h"

namespace rv {

// Of an image's side or its channels. Positions and offsets within a filter bank then fit an int.
constexpr int64_t kLongestFeatureSide = 1 << 28, kMostFeatures = 1 << 13;

// φ(t) is t, max(t, 0) or ½ log(1 + t²).
enum class Activation { kNone, kRelu, kLog };

// output = add + bias + K φ(input), or with `adjoint`, output = add + φ'(at) Kᵀ input.
template <class T>
struct Conv3x3 {
  int64_t items;
  int in_height, in_width, inputs;
  int height, width, outputs;
  int stride;
  int first_tap;   // 1 if the filters are 2×2: they then lack the top row and the left column
  bool replicate;  // the edge pixels, instead of zeros
  bool adjoint;
  Activation activation;
  const T* input;
  const T* weight;  // (K's outputs, K's inputs, 3, 3), or 2×2
  const T* bias;    // (outputs), or null
  const T* at;      // like the output, or null
  const T* add;     // likewise
  T* output;

  RV_INLINE T tap(int from, int to, int index) const {
    const int side = 3 - first_tap, y = index / 3 - first_tap, x = index % 3 - first_tap;
    const int filter = adjoint ? from * outputs + to : to * inputs + from;
    return y < 0 || x < 0 ? 0 : weight[(filter * side + y) * side + x];
  }
  RV_INLINE Activation of_input() const { return adjoint ? Activation::kNone : activation; }
  RV_INLINE const T* source(int64_t item, int y, int x) const {
    return input + ((item * in_height + y) * in_width + x) * inputs;
  }
  RV_INLINE int64_t target(int64_t item, int y, int x) const {
    return ((item * height + y) * width + x) * outputs;
  }
};

// output = add + the input under (1, 4, 6, 4, 1) / 16 along both axes, mirrored at the borders.
template <class T>
struct BinomialBlur {
  int64_t items;
  int height, width, channels;
  const T* input;
  const T* add;  // or null
  T* output;
};

RV_DECLARE_KERNEL(Conv3x3)
RV_DECLARE_KERNEL(BinomialBlur)

}  // namespace rv
