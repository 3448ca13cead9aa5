// A strip is one vector's worth of neighbouring image lines, a line to a lane, with the real and
// imaginary parts in separate vectors. Every FFT then runs without a single shuffle.
#pragma once

#include "common/complex.h"
#include "common/fft_plan.h"
#include "cpu/simd.h"

namespace rv::RV_TARGET {

// One position of all the lines of a strip.
template <class T>
using Pack = Complex<Vec<T>>;

template <class T>
RV_KERNEL_INLINE Pack<T> load_pack(const Complex<T>* source) {
  const Vec<T> low = load(&source->re), high = load(&source[kLanes<T> / 2].re);
  return {shuffle<Unzip<0>>(low, high), shuffle<Unzip<1>>(low, high)};
}

template <class T>
RV_KERNEL_INLINE void store_pack(Complex<T>* target, Pack<T> pack) {
  store(&target->re, shuffle<Zip<kLanes<T>, 0>>(pack.re, pack.im));
  store(&target[kLanes<T> / 2].re, shuffle<Zip<kLanes<T>, 1>>(pack.re, pack.im));
}

// Moves strips of rows or of columns out of and into a row-major image. In a strip the centre
// sample comes first, and lanes past the edge of the image are zero.
template <class T>
class Strips {
  static constexpr int N = kLanes<T>;

 public:
  Strips(const FftPlan& plan, int lines, bool of_rows)
      : plan_(plan), lines_(lines), of_rows_(of_rows) {}

  int count() const { return int(ceil_div(lines_, N)); }
  int size() const { return plan_.size; }
  int lanes(int64_t strip) const { return int(smaller<int64_t>(N, lines_ - strip * N)); }

  // Where a strip lies in the image, if it is in one piece.
  const void* memory(const Complex<T>* image, int64_t strip) const {
    return of_rows_ ? image + strip * N * line_stride() : nullptr;
  }

  RV_KERNEL_FUNCTION void read(const Complex<T>* image, int64_t strip, Pack<T>* packs) const {
    const int size = plan_.size, lanes = this->lanes(strip);
    const Complex<T>* first = image + strip * N * line_stride();
    if (of_rows_ && size >= N / 2) {
      for_tiles([&](int column) {
        Vec<T> tile[N];
#pragma GCC unroll 16
        for (int row = 0; row < N; ++row) {
          tile[row] = row < lanes ? load(&first[int64_t{row} * size + column].re) : Vec<T>{};
        }
        transpose<T>(tile);
#pragma GCC unroll 8
        for (int j = 0; j < N / 2; ++j) {
          packs[plan_.centred(column + j)] = {tile[2 * j], tile[2 * j + 1]};
        }
      });
    } else if (!of_rows_ && lanes == N) {
      for (int j = 0; j < size; ++j)
        packs[plan_.centred(j)] = load_pack(first + j * point_stride());
    } else {
      for (int j = 0; j < size; ++j) {
        Pack<T>& pack = packs[plan_.centred(j)] = Pack<T>{};
        for (int lane = 0; lane < lanes; ++lane) {
          const Complex<T> z = first[lane * line_stride() + j * point_stride()];
          pack.re[lane] = z.re, pack.im[lane] = z.im;
        }
      }
    }
  }

  RV_KERNEL_FUNCTION void write(Complex<T>* image, int64_t strip, const Pack<T>* packs) const {
    const int size = plan_.size, lanes = this->lanes(strip);
    Complex<T>* first = image + strip * N * line_stride();
    if (of_rows_ && size >= N / 2) {
      for_tiles([&](int column) {
        Vec<T> tile[N];
#pragma GCC unroll 8
        for (int j = 0; j < N / 2; ++j) {
          const Pack<T>& pack = packs[plan_.centred(column + j)];
          tile[2 * j] = pack.re, tile[2 * j + 1] = pack.im;
        }
        transpose<T>(tile);
#pragma GCC unroll 16
        for (int row = 0; row < N; ++row) {
          if (row < lanes) store(&first[int64_t{row} * size + column].re, tile[row]);
        }
      });
    } else if (!of_rows_ && lanes == N) {
      for (int j = 0; j < size; ++j)
        store_pack(first + j * point_stride(), packs[plan_.centred(j)]);
    } else {
      for (int j = 0; j < size; ++j) {
        const Pack<T>& pack = packs[plan_.centred(j)];
        for (int lane = 0; lane < lanes; ++lane) {
          first[lane * line_stride() + j * point_stride()] = {pack.re[lane], pack.im[lane]};
        }
      }
    }
  }

 private:
  FftPlan plan_;
  int lines_;
  bool of_rows_;

  int64_t line_stride() const { return of_rows_ ? plan_.size : 1; }
  int64_t point_stride() const { return of_rows_ ? 1 : lines_; }

  // The last tile moves back to end at the border.
  template <class Body>
  RV_KERNEL_INLINE void for_tiles(Body body) const {
    const int size = plan_.size;
    for (int column = 0; column < size; column += N / 2) body(smaller(column, size - N / 2));
  }
};

template <class T>
RV_KERNEL_INLINE void clear(Pack<T>* packs, int64_t count) {
  std::memset(packs, 0, count * sizeof(Pack<T>));
}

}  // namespace rv::RV_TARGET
