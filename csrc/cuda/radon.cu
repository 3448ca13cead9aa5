// One thread for each output. In single precision, the loops of the projector pair use no double
// arithmetic, which most cards run slowly.
#include "common/radon_view.h"
#include "cuda/launch.cuh"

namespace rv::cuda {
namespace {

// A bin that starts outside a line reads three zeros.
constexpr int kMargin = 3;
constexpr int kWarps = kMaxThreads / kWarp;
constexpr int kTile = 16;
static_assert(kTile * kTile == kMaxThreads);

template <class T>
using PaddedLines = Lines<T, kMargin>;

template <class T>
__global__ void find_views(Radon<T> op, View* views) {
  for_block_tasks(ceil_div(op.views, blockDim.x), [&](int64_t task) {
    const int64_t v = task * blockDim.x + threadIdx.x;
    if (v < op.views) views[v] = View(op, v);
  });
}

// Squares that cover each plane, with a margin round it.
struct Squares {
  int side, margin;
  int64_t down, across;

  RV_INLINE Squares(int height, int width, int side, int margin)
      : side(side),
        margin(margin),
        down(ceil_div(height + 2 * margin, side)),
        across(ceil_div(width + 2 * margin, side)) {}

  RV_INLINE int64_t count() const { return down * across; }

  // Calls body(plane, top, left) for this block's squares.
  template <class Body>
  __device__ __forceinline__ void for_each(int64_t planes, Body body) const {
    for_block_tasks(planes * count(), [&](int64_t task) {
      body(task / count(), int(task / across % down) * side - margin,
           int(task % across) * side - margin);
    });
  }
};

// Transposes through shared memory, so that reads and writes are both coalesced.
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    fill_lines(Radon<T> op, Squares squares, Workspace workspace, PaddedLines<T> all) {
  T* square = workspace.arena().take<T>(kWarp * (kWarp + 1));
  squares.for_each(op.planes, [&](int64_t plane, int top, int left) {
    const PaddedLines<T> lines = all.plane(plane);
    const T* image = op.input + plane * op.pixels();
    for_threads(kWarp * kWarp, [&](int n) {
      const int i = top + n / kWarp, j = left + n % kWarp;
      const bool is_row = i >= 0 && i < op.height;
      const T value = is_row && j >= 0 && j < op.width ? image[int64_t{i} * op.width + j] : 0;
      square[n / kWarp * (kWarp + 1) + n % kWarp] = value;
      if (is_row && j < op.width + kMargin) lines.row(i)[j] = value;
    });
    __syncthreads();
    for_threads(kWarp * kWarp, [&](int n) {
      const int i = top + n % kWarp, j = left + n / kWarp;
      if (j < 0 || j >= op.width || i >= op.height + kMargin) return;
      lines.column(j)[i] = square[n % kWarp * (kWarp + 1) + n / kWarp];
    });
    __syncthreads();
  });
}

struct LineRange {
  int begin, end;
};

// The lines on which any of a warp's slots can touch the image.
__device__ __forceinline__ LineRange lines_met(const View& view, int first_slot) {
  const double low = -kMargin - (view.first + (first_slot + kWarp) * view.stretch);
  const double high = view.length + 1 - (view.first + first_slot * view.stretch);
  if (fabs(view.shear) * view.lines < 0.5) return {0, low <= 0 && high >= 0 ? view.lines : 0};
  const double a = low / view.shear, b = high / view.shear, lines = view.lines;
  return {int(clamped(smaller(a, b), 0.0, lines)), int(clamped(larger(a, b) + 1, 0.0, lines))};
}

template <bool kBorders, class T>
__device__ __forceinline__ T sum_along_ray(const View& view, const T* pixels, int slot,
                                           LineRange range) {
  const T excess = T(view.stretch - 1);
  Fixed position = view.start(slot, range.begin);
  T sum = T(view.poison);
  for (int line = range.begin; line < range.end; ++line) {
    int whole = int(position >> kFixedBits);
    T fraction = T(unsigned(position >> (kFixedBits - 32))) * T(0x1p-32);
    if constexpr (sizeof(T) == sizeof(double) && !kBorders) {
      const double exact = view.first + slot * view.stretch + line * view.shear;
      whole = int(floor(exact)), fraction = exact - floor(exact);
    }
    const T* p = pixels + clamped(whole, -kMargin, view.length);
    sum += kBorders ? p[0] : bin_integral(p[0], p[1], p[2], fraction, excess, T{1});
    position += view.fixed_shear, pixels += PaddedLines<T>::pitch(view.length);
  }
  return sum;
}

template <class T>
RV_INLINE int64_t projection_tasks(const Radon<T>& op) {
  return op.planes * ceil_div(op.views, kWarps) * ceil_div(op.rays(), kWarp);
}

// A warp walks down the lines with neighbouring rays. The warps of a block take the same rays of
// neighbouring views, which read nearly the same pixels.
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    project(Radon<T> op, const View* views, PaddedLines<T> all) {
  const int64_t bundles = ceil_div(op.rays(), kWarp), groups = ceil_div(op.views, kWarps);
  for_block_tasks(projection_tasks(op), [&](int64_t task) {
    const int64_t plane = task / bundles / groups;
    const int64_t v = task / bundles % groups * kWarps + threadIdx.x / kWarp;
    const int first_slot = int(task % bundles) * kWarp, slot = first_slot + threadIdx.x % kWarp;
    if (v >= op.views || slot >= op.rays()) return;
    const View view = views[v];
    const LineRange range = lines_met(view, first_slot);
    const T* pixels = all.plane(plane).line(view, range.begin);
    op.output[(plane * op.views + v) * op.rays() + view.ray(slot, op.rays())] =
        op.borders ? sum_along_ray<true>(view, pixels, slot, range)
                   : sum_along_ray<false>(view, pixels, slot, range);
  });
}

// A view as seen from the middle of a tile, from where single precision is enough.
template <class T>
struct TileView {
  int whole;
  T fraction, per_row, per_column, stretch, poison;
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    back_project(Radon<T> op, Squares tiles, Workspace workspace, const View* views) {
  TileView<T>* batch = workspace.arena().take<TileView<T>>(kMaxThreads);
  const int down = threadIdx.x / kTile, across = threadIdx.x % kTile;
  const T y = T(down - kTile / 2), x = T(across - kTile / 2);
  tiles.for_each(op.planes, [&](int64_t plane, int top, int left) {
    const T* bins = op.input + plane * op.views * op.detectors;
    const auto bin = [&](int k) { return unsigned(k) < unsigned(op.detectors) ? bins[k] : T{0}; };
    T sum = 0;
    for (int64_t first = 0; first < op.views; first += kMaxThreads) {
      const int count = int(smaller<int64_t>(kMaxThreads, op.views - first));
      for_threads(count, [&](int v) {
        const View& view = views[first + v];
        const double middle =
            view.reach + (top + kTile / 2) * view.per_row + (left + kTile / 2) * view.per_column;
        batch[v] = {int(floor(middle)), T(middle - floor(middle)), T(view.per_row),
                    T(view.per_column), T(view.stretch),           T(view.poison)};
      });
      __syncthreads();
      for (int v = 0; v < count; ++v, bins += op.detectors) {
        const TileView<T> view = batch[v];
        const T position = view.fraction + y * view.per_row + x * view.per_column;
        const T whole = floor(position);
        const int k = view.whole + int(whole);
        sum += pixel_mean(bin(k), bin(k + 1), position - whole, view.stretch, T{1}) + view.poison;
      }
      __syncthreads();
    }
    const int64_t i = top + down, j = left + across;
    if (i < op.height && j < op.width) op.output[plane * op.pixels() + i * op.width + j] = sum;
  });
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    back_project_borders(Radon<T> op, Squares tiles, const View* views) {
  tiles.for_each(op.planes, [&](int64_t plane, int top, int left) {
    const int i = top + threadIdx.x / kTile, j = left + threadIdx.x % kTile;
    if (i >= op.height || j >= op.width) return;
    const T* values = op.input + plane * op.views * op.rays();
    T sum = 0;
    for (int64_t v = 0; v < op.views; ++v, values += op.rays()) {
      sum += views[v].crossing(values, op.rays(), i, j) + T(views[v].poison);
    }
    op.output[plane * op.pixels() + int64_t{i} * op.width + j] = sum;
  });
}

template <class T>
void run_forward(Context& context, const Radon<T>& op, const View* views) {
  PaddedLines<T> lines{op.height, op.width, nullptr};
  lines.memory =
      carve(context, [&](Arena& arena) { return arena.take<T>(op.planes * lines.size()); });
  const Squares squares(op.height, op.width, kWarp, kMargin);
  const int64_t bytes = bytes_of([](Arena& arena) { arena.take<T>(kWarp * (kWarp + 1)); });
  const Grid grid = plan_grid(context, op.planes * squares.count(), kMaxThreads, bytes);
  launch(context, grid, fill_lines<T>, op, squares, grid.workspace, lines);
  launch(context, plan_grid(context, projection_tasks(op), kMaxThreads), project<T>, op, views,
         lines);
}

template <class T>
void run_adjoint(Context& context, const Radon<T>& op, const View* views) {
  const Squares tiles(op.height, op.width, kTile, 0);
  const int64_t bytes = bytes_of([](Arena& arena) { arena.take<TileView<T>>(kMaxThreads); });
  const Grid grid = plan_grid(context, op.planes * tiles.count(), kMaxThreads, bytes);
  if (op.borders) return launch(context, grid, back_project_borders<T>, op, tiles, views);
  launch(context, grid, back_project<T>, op, tiles, grid.workspace, views);
}

template <class T>
void radon(Context& context, const Radon<T>& op) {
  const DeviceGuard guard(context);
  View* views = carve(context, [&](Arena& arena) { return arena.take<View>(op.views); });
  launch(context, plan_grid(context, ceil_div(op.views, kWarp), kWarp), find_views<T>, op, views);
  op.adjoint ? run_adjoint(context, op, views) : run_forward(context, op, views);
}

}  // namespace

RV_DEFINE_KERNEL(Radon, radon)

}  // namespace rv::cuda
