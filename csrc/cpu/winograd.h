// Winograd's F(4×4, 3×3): 36 products for 16 pixels, where the sum itself takes 144.
#pragma once

#include "cpu/conv3x3.h"

namespace rv::RV_TARGET::conv {

// Polynomials are evaluated at 0, ±kNear, ±kFar and ∞. The usual 1 and 2 round several times worse.
constexpr double kNear = 0.625, kFar = 1.5;
constexpr int kTile = 4, kSpan = 6, kPoints = kSpan * kSpan;

// Each transforms a line in place.
template <class T>
struct Transform {
  static constexpr T a = kNear, b = kFar, aa = a * a, bb = b * b;

  static RV_INLINE void filter(Vec<T> (&v)[kSpan]) {
    const Vec<T> g0 = v[0], g1 = v[1], g2 = v[2], near = g0 + aa * g2, far = g0 + bb * g2;
    constexpr T kAtNear = 1 / (2 * aa * (aa - bb)), kAtFar = 1 / (2 * bb * (bb - aa));
    v[0] = g0 * (1 / (aa * bb));
    v[1] = (near + a * g1) * kAtNear, v[2] = (near - a * g1) * kAtNear;
    v[3] = (far + b * g1) * kAtFar, v[4] = (far - b * g1) * kAtFar;
    v[5] = g2;
  }

  static RV_INLINE void input(Vec<T> (&v)[kSpan]) {
    const Vec<T> near_even = v[4] - bb * v[2], near_odd = v[3] - bb * v[1];
    const Vec<T> far_even = v[4] - aa * v[2], far_odd = v[3] - aa * v[1];
    v[0] = v[4] + aa * bb * v[0] - (aa + bb) * v[2];
    v[5] = v[5] + aa * bb * v[1] - (aa + bb) * v[3];
    v[1] = near_even + a * near_odd, v[2] = near_even - a * near_odd;
    v[3] = far_even + b * far_odd, v[4] = far_even - b * far_odd;
  }

  static RV_INLINE void output(Vec<T> (&v)[kSpan]) {
    const Vec<T> near_even = v[1] + v[2], near_odd = v[1] - v[2];
    const Vec<T> far_even = v[3] + v[4], far_odd = v[3] - v[4];
    v[0] += near_even + far_even;
    v[1] = a * near_odd + b * far_odd;
    v[2] = aa * near_even + bb * far_even;
    v[3] = v[5] + a * aa * near_odd + b * bb * far_odd;
  }
};

// Takes kFrom × kFrom vectors read(y, x) to kTo × kTo calls of write(y, x, vector).
template <class T, int kFrom, int kTo, void (*kLine)(Vec<T> (&)[kSpan]), class Read, class Write>
RV_KERNEL_INLINE void transform_tile(Read read, Write write) {
  Vec<T> half[kTo][kFrom], line[kSpan];
  for (int x = 0; x < kFrom; ++x) {
    RV_UNROLLED
    for (int y = 0; y < kFrom; ++y) line[y] = read(y, x);
    kLine(line);
    RV_UNROLLED
    for (int y = 0; y < kTo; ++y) half[y][x] = line[y];
  }
  for (int y = 0; y < kTo; ++y) {
    RV_UNROLLED
    for (int x = 0; x < kFrom; ++x) line[x] = half[y][x];
    kLine(line);
    RV_UNROLLED
    for (int x = 0; x < kTo; ++x) write(y, x, line[x]);
  }
}

template <class T>
RV_KERNEL_FUNCTION void transform_filters(const Matrices<T>& taps, bool flip, int slab, int from,
                                          const Matrices<T>& points) {
  for (int lane = 0; lane < kSlab<T>; lane += kLanes<T>) {
    transform_tile<T, 3, kSpan, Transform<T>::filter>(
        [&](int y, int x) {
          return load(taps.row(slab, flip ? 8 - 3 * y - x : 3 * y + x, from) + lane);
        },
        [&](int y, int x, Vec<T> v) { store(points.row(slab, kSpan * y + x, from) + lane, v); });
  }
}

// Filters blocks of tiles, each of which stays in the second-level cache from input to output.
template <class T>
class Winograd {
 public:
  static constexpr int kDown = 2, kAcross = kRows, kTiles = kDown * kAcross;
  static constexpr int kHeight = kDown * kTile, kWidth = kAcross * kTile;

  Winograd(const Conv3x3<T>& op, const Matrices<T>& filters, Arena& arena)
      : op_(op),
        filters_(filters),
        depth_(int(ceil_div(op.inputs, kLanes<T>)) * kLanes<T>),
        patch_(arena.take<T>((kHeight + 2) * (kWidth + 2) * depth_)),
        points_(arena.take<T>(kPoints * point_stride())),
        products_(arena.take<T>(kPoints * kProductStride)) {}

  static int64_t blocks(const Conv3x3<T>& op) {
    return op.items * ceil_div(op.height, kHeight) * ceil_div(op.width, kWidth);
  }

  void filter(int64_t index) const {
    const Block block = locate(index), next = locate(smaller(index + 1, blocks(op_) - 1));
    read_patch(block);
    transform_patch(block);
    for (int slab = 0; slab < filters_.slabs; ++slab) {
      multiply(block, next, slab);
      write_tiles(block, slab);
    }
  }

 private:
  struct Block {
    int64_t item;
    int top, left, down, across;
  };

  // One more vector keeps a tile's points out of the same sets of the cache.
  static constexpr int kProductStride = kTiles * kSlab<T> + kLanes<T>;
  int64_t point_stride() const { return kTiles * depth_ + kLanes<T>; }

  const Conv3x3<T> op_;
  const Matrices<T> filters_;
  const int depth_;
  T *const patch_, *const points_, *const products_;

  Block locate(int64_t index) const {
    const int64_t across = ceil_div(op_.width, kWidth), down = ceil_div(op_.height, kHeight);
    const int top = int(index / across % down) * kHeight, left = int(index % across) * kWidth;
    return {index / across / down, top, left,
            int(smaller<int64_t>(kDown, ceil_div(op_.height - top, kTile))),
            int(smaller<int64_t>(kAcross, ceil_div(op_.width - left, kTile)))};
  }

  RV_KERNEL_FUNCTION void read_patch(const Block block) const {
    const Conv3x3<T> op = op_;
    const int depth = depth_;
    for (int y = 0; y < block.down * kTile + 2; ++y) {
      const int row = padded_position(op, block.top + y - 1, op.height);
      T* target = patch_ + y * (kWidth + 2) * depth;
      const int columns = block.across * kTile + 2;
      const bool in_one_run =
          row >= 0 && depth == op.inputs && block.left > 0 && block.left + columns <= op.width + 1;
      if (in_one_run) {
        activate(op.of_input(), op.source(block.item, row, block.left - 1), columns * depth,
                 target);
        continue;
      }
      for (int x = 0; x < columns; ++x) {
        const int column = padded_position(op, block.left + x - 1, op.width);
        const T* source = row < 0 || column < 0 ? nullptr : op.source(block.item, row, column);
        for (int c = 0; c < depth; c += kLanes<T>) {
          store(target + x * depth + c,
                source ? load_channels(source + c, op.inputs - c) : Vec<T>{});
        }
      }
      activate(op.of_input(), target, columns * depth, target);
    }
  }

  RV_KERNEL_FUNCTION void transform_patch(const Block block) const {
    const int64_t depth = depth_, stride = point_stride();
    for (int tile = 0; tile < block.down * block.across; ++tile) {
      const int corner = (tile / block.across * (kWidth + 2) + tile % block.across) * kTile;
      for (int c = 0; c < depth; c += kLanes<T>) {
        const T* source = patch_ + corner * depth + c;
        T* target = points_ + tile * depth + c;
        transform_tile<T, kSpan, kSpan, Transform<T>::input>(
            [&](int y, int x) { return load(source + (y * (kWidth + 2) + x) * depth); },
            [&](int y, int x, Vec<T> v) { store(target + (y * kSpan + x) * stride, v); });
      }
    }
  }

  // The products leave memory idle, so each also fetches a run of what will be needed next.
  RV_INLINE void fetch_run(const Block& block, const Block& next, int turn) const {
    constexpr int kRuns = kPoints / (kHeight + 2), kRun = (kWidth + 1) / kRuns + 1;
    const int y = turn / kRuns, x = turn % kRuns * kRun;
    if (y < kHeight + 2) {
      const int64_t pixel =
          (next.item * op_.height + next.top + y - 1) * op_.width + next.left + x - 1;
      const int64_t end = op_.items * op_.height * op_.width;
      fetch(op_.input, larger<int64_t>(pixel, 0) * op_.inputs,
            smaller(pixel + kRun, end) * op_.inputs);
    }
    if (y < kHeight && block.top + y < op_.height) {
      const int64_t begin = op_.target(block.item, block.top + y, block.left + x);
      const int64_t end = op_.target(block.item, block.top + y,
                                     smaller(block.left + smaller(x + kRun, kWidth), op_.width));
      fetch(op_.at, begin, end), fetch(op_.add, begin, end), fetch(op_.output, begin, end);
    }
  }

  RV_KERNEL_FUNCTION void multiply(const Block block, const Block next, int slab) const {
    const int tiles = block.down * block.across, channels = op_.outputs - slab * kSlab<T>;
    for (int point = 0; point < kPoints; ++point) {
      if (slab == 0) fetch_run(block, next, point);
      for (int first = 0; first < tiles; first += kRows) {
        const T* rows[kRows];
        RV_UNROLLED
        for (int row = 0; row < kRows; ++row) {
          rows[row] = points_ + point * point_stride() + smaller(first + row, tiles - 1) * depth_;
        }
        Sums<T> sums{};
        sums.add_product(rows, filters_.row(slab, point), op_.inputs, channels);
        T* target = products_ + point * kProductStride + first * kSlab<T>;
        RV_UNROLLED
        for (int row = 0; row < kRows; ++row) store(target + row * kSlab<T>, sums.of[row][0]);
        if (channels <= kLanes<T>) continue;
        RV_UNROLLED
        for (int row = 0; row < kRows; ++row)
          store(target + row * kSlab<T> + kLanes<T>, sums.of[row][1]);
      }
    }
  }

  RV_KERNEL_FUNCTION void write_tiles(const Block block, int slab) const {
    const Destination<T> to(op_);
    const Vec<T> biases[2] = {bias_from(op_, slab * kSlab<T>),
                              bias_from(op_, slab * kSlab<T> + kLanes<T>)};
    const int64_t step = op_.outputs, row = op_.width * step;
    for (int tile = 0; tile < block.down * block.across; ++tile) {
      const int top = block.top + tile / block.across * kTile;
      const int left = block.left + tile % block.across * kTile;
      const int height = op_.height - top, width = op_.width - left;
      for (int lane = 0; lane < kSlab<T>; lane += kLanes<T>) {
        const int channel = slab * kSlab<T> + lane, count = op_.outputs - channel;
        if (count <= 0) break;
        const int64_t corner = op_.target(block.item, top, left) + channel;
        const T* source = products_ + tile * kSlab<T> + lane;
        const Vec<T> bias = biases[lane / kLanes<T>];
        const auto transform = [&](auto write) {
          transform_tile<T, kSpan, kTile, Transform<T>::output>(
              [&](int y, int x) { return load(source + (y * kSpan + x) * kProductStride); },
              [&](int y, int x, Vec<T> v) { write(y, x, v + bias); });
        };
        if (height >= kTile && width >= kTile && count >= kLanes<T>) {
          transform([&](int y, int x, Vec<T> v) { to.write(corner + y * row + x * step, v); });
        } else {
          transform([&](int y, int x, Vec<T> v) {
            if (y < height && x < width) write_lanes(to, corner + y * row + x * step, v, count);
          });
        }
      }
    }
  }
};

}  // namespace rv::RV_TARGET::conv
