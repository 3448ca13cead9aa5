// A row of a correlation volume is a band of a matrix product. A few pixels at a time compute the
// union of their bands in registers, and each then reads its own from a place further along.
#pragma once

#include "cpu/ragged.h"
#include "cpu/team.h"
#include "ops/correlation.h"

namespace rv::RV_TARGET {

// With three vectors each, these fill the registers.
constexpr int kPixels = kVectorBytes == 64 ? 8 : 4;

template <int kVectors, class T>
RV_KERNEL_INLINE void multiply_tile(const T* const (&rows)[kPixels], const T* matrix,
                                    int64_t stride, int depth, T* output, int64_t output_stride) {
  constexpr int N = kLanes<T>;
  Vec<T> sums[kPixels][kVectors] = {};
  for (int k = 0; k < depth; ++k, matrix += stride) {
    Vec<T> values[kVectors];
#pragma GCC unroll 3
    for (int v = 0; v < kVectors; ++v) values[v] = load(matrix + v * N);
#pragma GCC unroll 8
    for (int p = 0; p < kPixels; ++p) {
#pragma GCC unroll 3
      for (int v = 0; v < kVectors; ++v) sums[p][v] += rows[p][k] * values[v];
    }
  }
#pragma GCC unroll 8
  for (int p = 0; p < kPixels; ++p) {
#pragma GCC unroll 3
    for (int v = 0; v < kVectors; ++v) store(output + p * output_stride + v * N, sums[p][v]);
  }
}

// output (kPixels, width) = rows (kPixels, depth) times matrix (depth, width), in whole vectors.
template <class T>
RV_KERNEL_FUNCTION void multiply(const T* const (&rows)[kPixels], const T* matrix, int64_t stride,
                                 int depth, int64_t width, T* output) {
  constexpr int N = kLanes<T>;
  int64_t j = 0;
  for (; j + 3 * N <= width; j += 3 * N) {
    multiply_tile<3>(rows, matrix + j, stride, depth, output + j, width);
  }
  if (width - j == 2 * N) multiply_tile<2>(rows, matrix + j, stride, depth, output + j, width);
  if (width - j == N) multiply_tile<1>(rows, matrix + j, stride, depth, output + j, width);
}

// A row, mirrored if its labels look leftwards, so that label l of place i meets place i + l.
struct Band {
  int64_t width;
  int count, start, step;

  int64_t column(int64_t place) const { return step > 0 ? place : width - 1 - place; }
  int64_t met_column(int64_t place) const { return column(place) + start; }
  bool meets(int64_t place) const { return met_column(place) >= 0 && met_column(place) < width; }

  // The labels of a place that stay in the image.
  Range inside(int64_t place) const {
    const int64_t begin = -place - step * start;
    const auto bounded = [&](int64_t label) {
      return smaller<int64_t>(larger<int64_t>(label, 0), count);
    };
    return {bounded(begin), bounded(begin + width)};
  }

  template <class T>
  void fill_outside(int64_t place, T* labels, T value) const {
    const Range range = inside(place);
    for (int64_t l = 0; l < range.begin; ++l) labels[l] = value;
    for (int64_t l = range.end; l < count; ++l) labels[l] = value;
  }
};

// Scores a row's pixels against a row of the other image, which is first packed channel by channel.
template <class T>
class BandScorer {
  static constexpr int N = kLanes<T>;

 public:
  BandScorer(const Shifts& shifts, const Band& band, Arena& own)
      : band_(band),
        channels_(shifts.channels),
        span_(whole_vectors<T>(band.count + kPixels - 1)),
        // An odd number of vectors spreads the channels over the cache's sets.
        stride_((ceil_div(band.width + span_, N) | 1) * N),
        scores_(own.take<T>(kPixels * span_ + N)) {
    if (scores_) store(scores_ + kPixels * span_, Vec<T>{});
  }

  int64_t packed_size() const { return channels_ * stride_; }

  RV_KERNEL_FUNCTION void pack(const T* row, const T* end, T* packed) const {
    for (int64_t place = 0; place < stride_; place += N) {
      for (int c = 0; c < channels_; c += N) {
        Vec<T> square[N];
        for (int i = 0; i < N; ++i) {
          square[i] = band_.meets(place + i)
                          ? load_within(row + band_.met_column(place + i) * channels_ + c, end)
                          : Vec<T>{};
        }
        transpose<T>(square);
        for (int i = 0; i < smaller(N, channels_ - c); ++i) {
          store(packed + (c + i) * stride_ + place, square[i]);
        }
      }
    }
  }

  // Calls body(column, scores) for the places, whose scores may be read in whole vectors.
  template <class Body>
  RV_KERNEL_INLINE void score(const T* row, const T* packed, Range places, T outside, Body body) {
    for (int64_t place = places.begin; place < places.end; place += kPixels) {
      const int pixels = int(smaller<int64_t>(kPixels, places.end - place));
      const T* rows[kPixels];
      for (int p = 0; p < kPixels; ++p) {
        rows[p] = row + band_.column(place + smaller(p, pixels - 1)) * channels_;
      }
      multiply(rows, packed + place, stride_, channels_, span_, scores_);
      for (int p = 0; p < pixels; ++p) {
        T* scores = scores_ + p * (span_ + 1);
        band_.fill_outside(place + p, scores, outside);
        body(band_.column(place + p), scores);
      }
    }
  }

 private:
  Band band_;
  int channels_;
  int64_t span_, stride_;
  T* scores_;
};

// Shares the rows of a batch among threads. make_body(team, shared, own) returns body(item).
template <class T, class MakeBody>
void schedule_rows(Context& context, const Shifts& op, MakeBody make_body) {
  const int64_t work = op.height * op.width * op.count * ceil_div(op.channels + 8, kLanes<T>);
  Schedule(context, op.batch, op.height, work).run(context, make_body);
}

}  // namespace rv::RV_TARGET
