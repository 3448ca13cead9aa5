// Three launches: rows, columns (there and back in shared memory), and rows again.
#include "common/real_pair.h"
#include "cuda/fft.cuh"
#include "ops/fft_filter.h"

namespace rv::cuda {
namespace {

// The half spectra of the rows, between launches. The planes of each term follow each other.
template <class T>
struct HalfSpectra {
  Complex<T>* data;
  int64_t rows, half;
  RV_INLINE Complex<T>& at(int64_t plane, int row, int k) const {
    return data[(plane * rows + row) * half + k];
  }
};

// Calls body(fft, tile, plane, first line) for this block's tiles, of planes with `lines` lines.
template <class T, class Body>
__device__ __forceinline__ void for_plane_tiles(const TilePlan<T>& plan, Workspace workspace,
                                                int64_t planes, int lines, Body body) {
  Arena arena = workspace.arena();
  const TileFft<T> memory(plan, arena);
  memory.prepare();
  const int64_t tiles = ceil_div(lines, plan.lines);
  for_block_tasks(planes * tiles, [&](int64_t task) {
    const int first = int(task % tiles) * plan.lines;
    body(memory.fft, memory.tile.first(lines - first), task / tiles, first);
  });
}

template <class T>
__device__ __forceinline__ Complex<T>& frequency(const Fft<Tile<T>>& fft, Tile<T> tile, int line,
                                                 int k) {
  return tile.line(line)[fft.slots[centred_frequency(k, fft.plan.size)]];
}

RV_INLINE int row_pairs(Extent image) { return (image.height + 1) / 2; }

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    transform_rows(FftFilter<T> op, TilePlan<T> plan, Workspace workspace, HalfSpectra<T> spectra) {
  const auto body = [&](const Fft<Tile<T>>& fft, Tile<T> tile, int64_t plane, int first) {
    const T* image = op.input_of(int(plane / op.planes), plane % op.planes);
    const auto pixel = [&](int row, int j) {
      const bool inside = row < op.in.height && j < op.in.width;
      return inside ? image[int64_t{row} * op.in.width + j] : T(0);
    };
    tile.along(op.grid.width, [&](int line, int j) {
      const int row = 2 * (first + line);
      tile.line(line)[j] = {pixel(row, j), pixel(row + 1, j)};
    });
    fft.forward(tile);
    tile.along(op.half(), [&](int line, int k) {
      const int row = 2 * (first + line);
      split_pair(frequency(fft, tile, line, k), frequency(fft, tile, line, -k),
                 spectra.at(plane, row, k), spectra.at(plane, row + 1, k));
    });
  };
  for_plane_tiles(plan, workspace, op.terms() * op.planes, row_pairs(op.in), body);
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    filter_columns(FftFilter<T> op, TilePlan<T> plan, Workspace workspace, HalfSpectra<T> spectra) {
  const T scale = op.scale();
  const auto body = [&](const Fft<Tile<T>>& fft, Tile<T> tile, int64_t plane, int first) {
    // The second term's product waits in that term's own columns, so one tile is enough.
    for (int term = op.terms() - 1; term >= 0; --term) {
      tile.across(op.grid.height, [&](int line, int row) {
        tile.line(line)[row] = row < op.in.height
                                   ? spectra.at(term * op.planes + plane, row, first + line)
                                   : Complex<T>{};
      });
      fft.forward(tile);
      const Complex<T>* gains = op.spectrum_of(term, plane) + first;
      tile.across(op.grid.height, [&](int line, int k) {
        Complex<T>& z = frequency(fft, tile, line, k);
        z = scaled(z, scale) * gains[k * spectra.half + line];
        if (op.terms() == 1) return;
        Complex<T>& waiting = spectra.at(op.planes + plane, k, first + line);
        if (term == 1) waiting = z;
        if (term == 0) z = z + waiting;
      });
    }
    fft.inverse(tile);
    tile.across(2 * row_pairs(op.out), [&](int line, int row) {
      spectra.at(plane, row, first + line) =
          row < op.out.height ? tile.line(line)[row] : Complex<T>{};
    });
  };
  for_plane_tiles(plan, workspace, op.planes, op.half(), body);
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    restore_rows(FftFilter<T> op, TilePlan<T> plan, Workspace workspace, HalfSpectra<T> spectra) {
  const auto body = [&](const Fft<Tile<T>>& fft, Tile<T> tile, int64_t plane, int first) {
    tile.along(op.half(), [&](int line, int k) {
      const int row = 2 * (first + line);
      join_pair(spectra.at(plane, row, k), spectra.at(plane, row + 1, k),
                frequency(fft, tile, line, k), frequency(fft, tile, line, -k));
    });
    fft.inverse(tile);
    tile.along(op.out.width, [&](int line, int j) {
      const int row = 2 * (first + line);
      T* target = op.output + (plane * op.out.height + row) * op.out.width + j;
      target[0] = tile.line(line)[j].re;
      if (row + 1 < op.out.height) target[op.out.width] = tile.line(line)[j].im;
    });
  };
  for_plane_tiles(plan, workspace, op.planes, row_pairs(op.out), body);
}

template <class T>
void fft_filter(Context& context, const FftFilter<T>& op) {
  const DeviceGuard guard(context);
  const int pairs =
      op.terms() == 2 ? row_pairs(op.grid) : larger(row_pairs(op.in), row_pairs(op.out));
  HalfSpectra<T> spectra{nullptr, 2 * pairs, op.half()};
  spectra.data = carve(context, [&](Arena& arena) {
    return arena.take<Complex<T>>(op.terms() * op.planes * spectra.rows * spectra.half);
  });
  const auto pass = [&](auto kernel, int terms, int size, int lines) {
    const TilePlan<T> plan(size, lines);
    const int64_t tasks = terms * op.planes * ceil_div(lines, plan.lines);
    const Grid grid = plan_tiles<TileFft<T>>(context, tasks, plan);
    launch(context, grid, kernel, op, plan, grid.workspace, spectra);
  };
  pass(transform_rows<T>, op.terms(), op.grid.width, row_pairs(op.in));
  pass(filter_columns<T>, 1, op.grid.height, op.half());
  pass(restore_rows<T>, 1, op.grid.width, row_pairs(op.out));
}

}  // namespace

RV_DEFINE_KERNEL(FftFilter, fft_filter)

}  // namespace rv::cuda
