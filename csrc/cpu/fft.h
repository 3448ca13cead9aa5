// The transforms of one strip, with the coil map folded into the outermost stage.
#pragma once

#include "common/fft.h"
#include "cpu/strips.h"

namespace rv::RV_TARGET {

template <class T>
struct StripLines {
  using Scalar = T;
  using Value = Vec<T>;
  static constexpr RadixLimits kLimits{16, 61};

  Pack<T>* packs;

  template <class Body>
  RV_KERNEL_INLINE void each(int outer, int inner, Body body) const {
    for (int o = 0; o < outer; ++o) {
      for (int i = 0; i < inner; ++i) body(packs, o, i);
    }
  }
  template <class Body>
  RV_KERNEL_INLINE void spread(int count, Body body) const {
    for (int i = 0; i < count; ++i) body(i);
  }
  static RV_KERNEL_INLINE T first_lane(Value v) { return v[0]; }
};

template <class T>
FftPlan plan_strip_fft(int size) {
  return plan_fft(size, StripLines<T>::kLimits);
}

// A strip of a coil map.
template <class T>
struct MapStrip {
  const Pack<T>* packs;  // null stands for ones
  // As many bytes again that the caller needs next, or null. Fetching them during this strip's
  // arithmetic hides the latency of memory, which the hardware cannot do for so many strands.
  const void* upcoming;

  RV_KERNEL_INLINE Pack<T> at(int j) const {
    for (size_t byte = 0; upcoming && byte < sizeof(Pack<T>); byte += kCacheLine) {
      prefetch(static_cast<const char*>(upcoming) + j * sizeof(Pack<T>) + byte);
    }
    return packs[j];
  }
};

// `work` holds plan().length packs.
template <class T>
class StripFft {
 public:
  StripFft(const FftPlan& plan, Arena& arena) : fft_(plan, arena) {}

  const FftPlan& plan() const { return fft_.plan; }
  int slot(int frequency) const { return fft_.slots[frequency]; }

  // Does nothing the second time.
  void prepare(Pack<T>* work);

  void forward(Pack<T>* work) const;
  void inverse(Pack<T>* work) const;
  // work = F (map image)
  void forward(Pack<T>* work, const Pack<T>* image, MapStrip<T> map) const;
  // sum += conj(map) Fᴴ work
  void inverse(Pack<T>* work, MapStrip<T> map, Pack<T>* sum) const;

  void gains_to_weights(Pack<T>* work) const;
  // work = Fᴴ gains F work, each line with its own gains
  void filter(Pack<T>* work, const Vec<T>* weights) const;
  // sum += conj(map) Fᴴ gains F (map image)
  void filter(Pack<T>* work, const T* weights, const Pack<T>* image, MapStrip<T> map,
              Pack<T>* sum) const;

 private:
  Fft<StripLines<T>> fft_;
  bool prepared_ = false;
};

}  // namespace rv::RV_TARGET
