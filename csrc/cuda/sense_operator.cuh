// A, Aᴴ and AᴴA: what the products and the solve have in common.
#pragma once

#include "common/sense_lines.h"
#include "cuda/cg.cuh"
#include "cuda/fft.cuh"

namespace rv::cuda {

// Sorts the items by the layout of their masks. Where the shape does not settle it, a kernel
// reads the values, and every path is then launched for the items that turn out to be its own.
class Layouts {
 public:
  template <class T>
  Layouts(Context& context, const Encoding<T>& encoding);

  bool may_have(Layout layout) const { return labels_ || layout == by_shape_; }
  Selection select(Layout layout) const { return {labels_, stride_, int(layout)}; }

 private:
  Layout by_shape_;
  int* labels_ = nullptr;
  int64_t stride_ = 0;
};

// One of the products under any mask: a launch for the rows, the columns and the rows again, less
// the one that the product does not need.
template <class T>
class PlaneOperator {
 public:
  PlaneOperator(Context& context, const Encoding<T>& encoding, Product product,
                Selection selection);
  void apply(const Complex<T>* input, Complex<T>* output) const;

 private:
  const Context& context_;
  Encoding<T> e_;
  Product product_;
  Selection selection_;
  TilePlan<T> rows_, columns_, coils_;
  Grid rows_grid_, columns_grid_, coils_grid_;
  Complex<T>* kspace_ = nullptr;
};

// Adds conj(map) line over the coils in a tile to `sum`, which the first tile starts.
template <class T>
__device__ __forceinline__ void combine_coils(const Tile<T>& tile, const FftPlan& plan,
                                              const Encoding<T>& e, int64_t item,
                                              int64_t first_coil, int64_t offset, int64_t stride,
                                              Complex<T>* sum, int64_t sum_stride) {
  tile.spread(plan.size, [&](int j) {
    Complex<T> total = first_coil ? sum[j * sum_stride] : Complex<T>{};
    for (int coil = 0; coil < tile.count; ++coil) {
      const Complex<T> z = tile.line(coil)[plan.centred(j)];
      total = e.maps ? add_times_conj(total, z, e.map(item, first_coil + coil)[offset + j * stride])
                     : total + z;
    }
    sum[j * sum_stride] = total;
  });
}

// AᴴA under a line mask, for one line of the image at a time, with its coils in the tile.
template <class T>
class LineNormal {
 public:
  RV_INLINE LineNormal(const TilePlan<T>& plan, Arena& arena)
      : memory_(plan, arena), weights_(arena.take<T>(plan.fft.length)) {}

  // Calls body(task, item, offset of the line in its image) for each line of this block.
  template <class Body>
  __device__ __forceinline__ void for_lines(const Encoding<T>& e, const LineGeometry& lines,
                                            Selection selection, Body body) const {
    const T* prepared = nullptr;
    for_block_tasks(e.batch * lines.count, [&](int64_t task) {
      const int64_t item = task / lines.count;
      if (!selection.has(item)) return;
      if (!prepared) memory_.prepare();
      if (prepared != e.mask_of(item, 0)) prepare_weights(prepared = e.mask_of(item, 0), lines);
      body(task, item, task % lines.count * lines.line_stride);
    });
  }

  // Points of `input` and `result` lie `stride` apart.
  __device__ __forceinline__ void apply(const Encoding<T>& e, const LineGeometry& lines,
                                        int64_t item, int64_t offset, const Complex<T>* input,
                                        Complex<T>* result, int64_t stride) const {
    const FftPlan& plan = memory_.fft.plan;
    for (int64_t first = 0; first < e.coils; first += memory_.tile.count) {
      const Tile<T> tile = memory_.tile.first(e.coils - first);
      tile.along(plan.size, [&](int coil, int j) {
        const Complex<T> z = input[j * stride];
        tile.line(coil)[plan.centred(j)] =
            e.maps ? z * e.map(item, first + coil)[offset + j * lines.point_stride] : z;
      });
      memory_.fft.filter(tile, weights_);
      combine_coils(tile, plan, e, item, first, offset, lines.point_stride, result, stride);
    }
  }

 private:
  TileFft<T> memory_;
  T* weights_;

  __device__ __forceinline__ void prepare_weights(const T* mask, const LineGeometry& lines) const {
    const Tile<T> tile = memory_.tile.first(1);
    tile.spread(lines.size, [&](int k) {
      const T m = mask[k * lines.mask_stride];
      tile.line(0)[memory_.fft.slots[k]] = {m * m / lines.size, 0};
    });
    memory_.fft.gains_to_weights(tile);
    tile.spread(memory_.fft.plan.length, [&](int j) { weights_[j] = tile.line(0)[j].re; });
  }
};

// Calls body(geometry, tile plan, selection) for each direction in which line masks may run.
template <class T, class Body>
void for_line_layouts(const Encoding<T>& e, const Layouts& layouts, Body body) {
  for (const Layout layout : {Layout::kAlongRows, Layout::kAlongColumns}) {
    if (!layouts.may_have(layout)) continue;
    const LineGeometry lines = line_geometry(e, layout);
    body(lines, TilePlan<T>(lines.size, e.coils), layouts.select(layout));
  }
}

}  // namespace rv::cuda
