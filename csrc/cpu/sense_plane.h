// One coil's k-space between the transform of its rows and that of its columns.
#pragma once

#include "cpu/fft.h"
#include "cpu/team.h"
#include "ops/sense.h"

namespace rv::RV_TARGET {

// The plane is stored as strips of columns. When the mask leaves most columns empty, only the
// others are kept and transformed.
template <class T>
class Plane {
  static constexpr int N = kLanes<T>;

 public:
  StripFft<T> along_rows, along_columns;

  Plane(const Encoding<T>& encoding, const FftPlan& row_plan, const FftPlan& column_plan,
        Arena& shared, Arena& own)
      : along_rows(row_plan, own),
        along_columns(column_plan, own),
        e_(encoding),
        // An odd pitch keeps the strips out of each other's cache sets.
        pitch_(column_plan.length | 1),
        packs_(shared.take<Pack<T>>(max_strips() * pitch_)),
        columns_(own.take<int>(max_strips() * N)),
        slots_(own.take<int>(max_strips() * N)) {}

  int64_t max_strips() const { return ceil_div(e_.width, N); }
  int strips() const { return strips_; }
  Pack<T>* strip(int64_t index) const { return packs_ + index * pitch_; }

  // `work` holds a line of either plan.
  void select_columns(int64_t item, Pack<T>* work) {
    along_rows.prepare(work);
    along_columns.prepare(work);
    const int width = e_.width;
    int* sampled = slots_;
    for (int k = 0; k < width; ++k) sampled[k] = e_.mask_column == 0;
    for (int64_t coil = 0; e_.mask_column && coil < (e_.mask_coil ? e_.coils : 1); ++coil) {
      for (int row = 0; row < (e_.mask_row ? e_.height : 1); ++row) {
        const T* mask = e_.mask_of(item, coil) + row * e_.mask_row;
        for (int k = 0; k < width; ++k) sampled[k] |= mask[k] != 0;
      }
    }
    int count = 0;
    for (int k = 0; k < width; ++k) {
      if (sampled[k]) columns_[count++] = k;
    }
    // Picking columns one by one pays only if it drops many. In both forms the last strip is
    // filled up with repeats, which compute and write the same values twice.
    dense_ = width >= N && 5 * count > 3 * width;
    strips_ = int(ceil_div(dense_ ? width : count, N));
    for (int i = 0; i < strips_ * N; ++i) {
      columns_[i] =
          dense_ ? smaller(i / N * N, width - N) + i % N : columns_[smaller(i, count - 1)];
      slots_[i] = along_rows.slot(columns_[i]);
    }
  }

  // Takes in a strip of transformed rows.
  RV_KERNEL_FUNCTION void put_rows(int64_t row_strip, const Pack<T>* rows) const {
    for_tiles(row_strip,
              [&](const int* slots, Pack<T>* column, const int* places, int count, auto part) {
                Vec<T> tile[N];
#pragma GCC unroll 16
                for (int i = 0; i < N; ++i) tile[i] = rows[slots[i]].*part;
                transpose<T>(tile);
#pragma GCC unroll 16
                for (int i = 0; i < N; ++i) {
                  if (i < count) column[places[i]].*part = tile[i];
                }
              });
  }

  RV_KERNEL_FUNCTION void get_rows(int64_t row_strip, Pack<T>* rows) const {
    if (!dense_) clear<T>(rows, e_.width);
    for_tiles(row_strip,
              [&](const int* slots, Pack<T>* column, const int* places, int count, auto part) {
                Vec<T> tile[N];
#pragma GCC unroll 16
                for (int i = 0; i < N; ++i)
                  tile[i] = i < count ? column[places[i]].*part : Vec<T>{};
                transpose<T>(tile);
#pragma GCC unroll 16
                for (int i = 0; i < N; ++i) rows[slots[i]].*part = tile[i];
              });
  }

  // The mask's values at one row of a strip's columns.
  RV_KERNEL_INLINE Vec<T> mask_pack(const T* mask, int row, int64_t index) const {
    mask += row * e_.mask_row;
    const int* columns = columns_ + index * N;
    if (e_.mask_column == 0) return splat(*mask);
    if (dense_) return load(mask + columns[0]);
    T values[N];
    for (int lane = 0; lane < N; ++lane) values[lane] = mask[columns[lane]];
    return load(values);
  }

  // kspace[row] = scale mask plane[row]
  RV_KERNEL_FUNCTION void export_row(int row, const T* mask, T scale, Complex<T>* kspace) const {
    Complex<T>* target = kspace + int64_t{row} * e_.width;
    const int place = along_columns.slot(row);
    prefetch_ahead(target);
    if (!dense_) std::memset(target, 0, e_.width * sizeof(Complex<T>));
    for (int index = 0; index < strips_; ++index) {
      const Pack<T> pack = selected(strip(index)[place], mask_pack(mask, row, index) * scale);
      const int* columns = columns_ + index * N;
      if (dense_) {
        store_pack(target + columns[0], pack);
      } else {
        Complex<T> values[N];
        store_pack(values, pack);
        for (int lane = 0; lane < N; ++lane) target[columns[lane]] = values[lane];
      }
    }
  }

  // plane[row] = scale mask kspace[row]
  RV_KERNEL_FUNCTION void import_row(int row, const T* mask, T scale,
                                     const Complex<T>* kspace) const {
    const Complex<T>* source = kspace + int64_t{row} * e_.width;
    const int place = along_columns.slot(row);
    prefetch_ahead(source);
    for (int index = 0; index < strips_; ++index) {
      const int* columns = columns_ + index * N;
      Pack<T> pack;
      if (dense_) {
        pack = load_pack(source + columns[0]);
      } else {
        Complex<T> values[N];
        for (int lane = 0; lane < N; ++lane) values[lane] = source[columns[lane]];
        pack = load_pack(values);
      }
      strip(index)[place] = selected(pack, mask_pack(mask, row, index) * scale);
    }
  }

 private:
  Encoding<T> e_;
  int64_t pitch_;
  Pack<T>* packs_;
  int* columns_;  // of k-space, for each lane of each strip
  int* slots_;    // where a transformed row holds those columns
  int strips_ = 0;
  bool dense_ = false;

  void prefetch_ahead(const Complex<T>* row) const {
    const char* ahead = reinterpret_cast<const char*>(row) + 4096;
    for (size_t byte = 0; byte < e_.width * sizeof(Complex<T>); byte += kCacheLine)
      prefetch(ahead + byte);
  }

  template <class Body>
  RV_KERNEL_INLINE void for_tiles(int64_t row_strip, Body body) const {
    const int first = int(row_strip) * N, count = smaller(N, e_.height - first);
    int places[N];
    for (int i = 0; i < N; ++i) places[i] = along_columns.plan().centred(first + i);
    for (int index = 0; index < strips_; ++index) {
      body(slots_ + index * N, strip(index), places, count, &Pack<T>::re);
      body(slots_ + index * N, strip(index), places, count, &Pack<T>::im);
    }
  }
};

}  // namespace rv::RV_TARGET
