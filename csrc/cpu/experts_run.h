// All the experts on one run of three vectors of pixels. Their responses never leave the cache.
//
// A padded band of rows is read as one long line, in which each tap is a fixed offset. Filtering,
// its transpose and the filters' gradient are then one matrix product, with different operands.
#pragma once

#include "common/experts.h"
#include "cpu/experts_math.h"

namespace rv::RV_TARGET {

// Rows of a product that fit in registers. Seven taps are one column of the usual filter.
constexpr int kFilterRows = kVectorBytes == 64 ? 8 : 4, kTapRows = kVectorBytes == 64 ? 7 : 4;
constexpr int kRunVectors = 3;

// sums[row][column] += left(row, step) * the vector `column` at right(step)
template <int kRows, int kColumns, class T, class Left, class Right>
RV_INLINE void multiply(Vec<T> (&sums)[kRows][kColumns], int steps, Left left, Right right) {
  for (int step = 0; step < steps; ++step) {
    const T* source = right(step);
    Vec<T> vectors[kColumns];
#pragma GCC unroll 4
    for (int c = 0; c < kColumns; ++c) vectors[c] = load(source + c * kLanes<T>);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const T factor = left(row, step);
#pragma GCC unroll 4
      for (int c = 0; c < kColumns; ++c) sums[row][c] += factor * vectors[c];
    }
  }
}

template <int kRows, int kColumns, class V, class Body>
RV_INLINE void for_sums(V (&sums)[kRows][kColumns], Body body) {
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int c = 0; c < kColumns; ++c) body(row, c, sums[row][c]);
  }
}

// What all threads read. Taps go down the columns, so that neighbours write to different rows.
template <class T>
struct FilterBank {
  int count, taps, knots;
  Potential potential;
  int stride, padded_taps, table_stride;
  T* filters;        // (padded_taps, stride), with zeros in the padding
  int64_t* offsets;  // (padded_taps,)
  T* tables;         // of the splines
  const T* weights;
};

template <class T>
class Run {
  using V = Vec<T>;
  using Math = VectorMath<T>;
  static constexpr int N = kLanes<T>;

 public:
  static constexpr int kPixels = kRunVectors * N;
  // Sums for each weight: a vector, or for a spline three moments and a gap.
  static constexpr int kMoments = 4;

  T* filter_sums = nullptr;  // like the bank's filters
  T* weight_sums = nullptr;  // (count, weight_sums_each)

  static int weight_sums_each(const FilterBank<T>& bank) {
    return bank.potential == Potential::kSpline ? bank.knots * kMoments : N;
  }

  Run(const FilterBank<T>& bank, bool learns, Arena& arena) : bank_(bank) {
    maps_ = arena.take<T>(bank.stride * kPixels);
    others_ = arena.take<T>(bank.stride * kPixels);
    if (!learns) return;
    scratch_ = arena.take<T>(3 * bank.stride * kPixels);
    filter_sums = arena.take<T>(bank.padded_taps * bank.stride);
    weight_sums = arena.take<T>(bank.count * weight_sums_each(bank));
  }

  // `keep` is 1 for the pixels of the image, and 0 where the line passes through the padding.
  RV_KERNEL_FUNCTION double energy(const T* x, const T* keep) {
    filter(x, maps_);
    V sum{};
    for_responses([&](int, int, int pixel, const Derivatives<V>& unit, T weight, const Place<V>&) {
      sum += weight * unit.rho * load(keep + pixel);
    });
    return lane_sum<T>(sum);
  }

  RV_KERNEL_FUNCTION void add_gradient(const T* x, const T* keep, T* target) {
    filter(x, maps_);
    T* const maps = maps_;
    for_responses(
        [=](int, int i, int pixel, const Derivatives<V>& unit, T weight, const Place<V>&) {
          store(maps + i, unit.phi * (weight * load(keep + pixel)));
        });
    add_transposed(target);
  }

  RV_KERNEL_FUNCTION void add_hessian(const T* x, const T* v, const T* keep, T* target) {
    filter(x, maps_);
    filter(v, others_);
    T *const maps = maps_, *const others = others_, *const scratch = scratch_;
    T* const sums = weight_sums;
    const int plane = bank_.stride * kPixels;
    const bool spline = bank_.potential == Potential::kSpline;
    for_responses(
        [=](int k, int i, int pixel, const Derivatives<V>& unit, T weight, const Place<V>& at) {
          const V kept = load(keep + pixel), along = load(others + i) * kept;
          store(maps + i, weight * unit.slope * along);
          if (!sums) return;
          store(others + i, weight * unit.phi * kept);
          if (!spline) return store(sums + k * N, load(sums + k * N) + unit.phi * along);
          store(scratch + i, at.cell);
          store(scratch + plane + i, at.f);
          store(scratch + 2 * plane + i, along);
        });
    add_transposed(target);
    if (!sums) return;
    if (spline) add_moments();
    add_correlations(x, v);
  }

 private:
  const FilterBank<T> bank_;
  T *maps_, *others_, *scratch_ = nullptr;  // (stride, kPixels) each, and three of those

  RV_KERNEL_FUNCTION void filter(const T* image, T* maps) const {
    const int stride = bank_.stride, taps = bank_.taps;
    const int64_t* offsets = bank_.offsets;
    for (int first = 0; first < bank_.count; first += kFilterRows) {
      const T* filters = bank_.filters + first;
      V sums[kFilterRows][kRunVectors] = {};
      multiply<kFilterRows, kRunVectors, T>(
          sums, taps, [=](int k, int tap) { return filters[int64_t(tap) * stride + k]; },
          [=](int tap) { return image + offsets[tap]; });
      T* rows = maps + first * kPixels;
      for_sums(sums, [=](int k, int c, V sum) { store(rows + k * kPixels + c * N, sum); });
    }
  }

  // Calls body(filter, index in the maps, in the run, potential, its weight, place on the spline).
  template <class Body>
  RV_INLINE void for_responses(Body body) const {
    const int count = bank_.count, knots = bank_.knots, length = bank_.table_stride;
    const T *maps = maps_, *weights = bank_.weights, *tables = bank_.tables;
    const auto each = [&](auto visit) {
      for (int k = 0; k < count; ++k) {
        for (int c = 0; c < kRunVectors; ++c) visit(k, k * kPixels + c * N, c * N);
      }
    };
    const auto fixed = [&](auto kind) {
      each([&](int k, int i, int pixel) {
        body(k, i, pixel, unit_potential<kind(), T, Math>(load(maps + i)), weights[k], Place<V>{});
      });
    };
    const auto spline = [&](auto pairs) {
      each([&](int k, int i, int pixel) {
        const Place<V> at = place_on_spline<T, Math>(load(maps + i), knots);
        const auto entry = [&](int row) {
          const T* table = tables + (k * kSplineRows + row) * length;
          return Math::template look_up<pairs()>(table, Math::integers(at.cell));
        };
        body(k, i, pixel, spline_potential<T>(at, knots, entry), T(1), at);
      });
    };
    using std::integral_constant;
    if (bank_.potential == Potential::kStudent) {
      fixed(integral_constant<Potential, Potential::kStudent>{});
    } else if (bank_.potential == Potential::kSmoothL1) {
      fixed(integral_constant<Potential, Potential::kSmoothL1>{});
    } else if (N >= 16 && length == 2 * N) {
      spline(integral_constant<int, 1>{});
    } else if (N >= 8 && length == 4 * N) {
      spline(integral_constant<int, 2>{});
    } else {
      spline(integral_constant<int, 0>{});
    }
  }

  RV_KERNEL_FUNCTION void add_transposed(T* target) const {
    const int64_t stride = bank_.stride;
    const T* maps = maps_;
    for (int first = 0; first < bank_.taps; first += kTapRows) {
      const T* filters = bank_.filters + first * stride;
      V sums[kTapRows][kRunVectors] = {};
      multiply<kTapRows, kRunVectors, T>(
          sums, bank_.count, [=](int tap, int k) { return filters[tap * stride + k]; },
          [=](int k) { return maps + k * kPixels; });
      const int64_t* offsets = bank_.offsets + first;
      for_sums(sums, [=](int tap, int c, V sum) {
        T* place = target + offsets[tap] + c * N;
        store(place, load(place) + sum);
      });
    }
  }

  // Filters are the inner loop: one filter's responses crowd into a cell, and would wait in turn.
  RV_KERNEL_FUNCTION void add_moments() const {
    typedef T Moments __attribute__((vector_size(kMoments * sizeof(T)), aligned(sizeof(T))));
    const int plane = bank_.stride * kPixels, count = bank_.count, knots = bank_.knots;
    const T *cells = scratch_, *fs = cells + plane, *alongs = fs + plane;
    Moments* const sums = reinterpret_cast<Moments*>(weight_sums);
    for (int first = 0; first < count; first += kFilterRows) {
      const int end = smaller(first + kFilterRows, count);
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        for (int k = first, i = k * kPixels + pixel; k < end; ++k, i += kPixels) {
          sums[k * knots + int(cells[i])] += alongs[i] * Moments{1, fs[i], fs[i] * fs[i], 0};
        }
      }
    }
  }

  // With the filters across the lanes, no sum has to run across them.
  RV_KERNEL_FUNCTION void add_correlations(const T* x, const T* v) const {
    const int stride = bank_.stride;
    for (int map = 0; map < 2; ++map) {
      for (int k = 0; k < stride; k += N) {
        for (int pixel = 0; pixel < kPixels; pixel += N) {
          const T* source = (map ? others_ : maps_) + k * kPixels + pixel;
          T* target = scratch_ + (map * kPixels + pixel) * stride + k;
          V square[N];
#pragma GCC unroll 16
          for (int i = 0; i < N; ++i)
            square[i] = k + i < bank_.count ? load(source + i * kPixels) : V{};
          transpose<T>(square);
#pragma GCC unroll 16
          for (int i = 0; i < N; ++i) store(target + i * stride, square[i]);
        }
      }
    }
    int k = 0;
    for (; k + 3 * N <= stride; k += 3 * N) correlate<3>(x, v, k);
    for (; k < stride; k += N) correlate<1>(x, v, k);
  }

  template <int kColumns>
  RV_INLINE void correlate(const T* x, const T* v, int k) const {
    const int64_t stride = bank_.stride;
    for (int first = 0; first < bank_.taps; first += kTapRows) {
      V sums[kTapRows][kColumns] = {};
      for (int map = 0; map < 2; ++map) {
        const T *maps = scratch_ + map * kPixels * stride + k, *lines[kTapRows];
#pragma GCC unroll 8
        for (int tap = 0; tap < kTapRows; ++tap)
          lines[tap] = (map ? v : x) + bank_.offsets[first + tap];
        multiply<kTapRows, kColumns, T>(
            sums, kPixels, [&](int tap, int pixel) { return lines[tap][pixel]; },
            [=](int pixel) { return maps + pixel * stride; });
      }
      T* rows = filter_sums + first * stride + k;
      for_sums(sums, [=](int tap, int c, V sum) {
        T* place = rows + tap * stride + c * N;
        store(place, load(place) + sum);
      });
    }
  }
};

}  // namespace rv::RV_TARGET
