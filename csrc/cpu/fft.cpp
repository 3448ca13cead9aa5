#include "cpu/fft.h"

namespace rv::RV_TARGET {
namespace {

template <class T>
struct Spread {
  const Pack<T>* image;
  MapStrip<T> map;
  RV_KERNEL_INLINE Pack<T> read(Pack<T>*, int j) const { return image[j] * map.at(j); }
};

template <class T>
struct Combine {
  MapStrip<T> map;
  Pack<T>* sum;
  RV_KERNEL_INLINE void write(Pack<T>*, int j, Pack<T> z) const {
    sum[j] = add_times_conj(sum[j], z, map.at(j));
  }
};

template <class T>
void add(Pack<T>* sum, const Pack<T>* term, int count) {
  for (int j = 0; j < count; ++j) sum[j] = sum[j] + term[j];
}

}  // namespace

template <class T>
void StripFft<T>::prepare(Pack<T>* work) {
  if (!prepared_) fft_.fill_tables({work});
  prepared_ = true;
}

template <class T>
void StripFft<T>::forward(Pack<T>* work) const {
  fft_.forward({work});
}

template <class T>
void StripFft<T>::inverse(Pack<T>* work) const {
  fft_.inverse({work});
}

template <class T>
void StripFft<T>::forward(Pack<T>* work, const Pack<T>* image, MapStrip<T> map) const {
  if (map.packs) return fft_.forward({work}, Spread<T>{image, map});
  std::memcpy(work, image, plan().size * sizeof(Pack<T>));
  forward(work);
}

template <class T>
void StripFft<T>::inverse(Pack<T>* work, MapStrip<T> map, Pack<T>* sum) const {
  if (map.packs) return fft_.inverse({work}, Combine<T>{map, sum});
  inverse(work);
  add<T>(sum, work, plan().size);
}

template <class T>
void StripFft<T>::gains_to_weights(Pack<T>* work) const {
  fft_.gains_to_weights({work});
}

template <class T>
void StripFft<T>::filter(Pack<T>* work, const Vec<T>* weights) const {
  fft_.filter({work}, weights);
}

template <class T>
void StripFft<T>::filter(Pack<T>* work, const T* weights, const Pack<T>* image, MapStrip<T> map,
                         Pack<T>* sum) const {
  if (map.packs) return fft_.filter({work}, weights, Spread<T>{image, map}, Combine<T>{map, sum});
  std::memcpy(work, image, plan().size * sizeof(Pack<T>));
  fft_.filter({work}, weights);
  add<T>(sum, work, plan().size);
}

template class StripFft<float>;
template class StripFft<double>;

}  // namespace rv::RV_TARGET
