#include "common/tv.h"
#include "cuda/poll.cuh"

namespace rv::cuda {
namespace {

// A block runs kDepth iterations on a tile in shared memory. Each spoils one more ring of pixels,
// so tiles overlap by that much and read from one copy of the state while they write the other.
constexpr int kDepth = 4;
constexpr int kTile = 32;
// An image whose state takes no more than this is one tile, with no limit on the depth.
constexpr int64_t kWholeBytes = 48 * 1024;

// The state of a channel.
enum Plane { kValue, kDown, kAcross, kPlanes };

template <class T>
struct Status {
  TvUnits<T> units;
  int copy;  // which copy of the state is the item's latest
};

template <class T>
struct Work {
  TvSolve<T> op;
  int64_t chunk, chunks;  // of pixels, for the passes that need no tile
  int tile_height, tile_width, halo;
  int64_t tiles_down, tiles_across;
  T* states[2];  // (batch, channels, kPlanes, height, width)
  TvTerms<double>* partials;
  Status<T>* status;
  bool* active;

  RV_INLINE int64_t pixels() const { return op.height * op.width; }
  RV_INLINE T* state(int copy, int64_t item) const {
    return (copy ? states[1] : states[0]) + item * op.channels * kPlanes * pixels();
  }
};

// A pixel of the state, in a tile or in the whole image. Past the edge of either, differences
// are 0. What never changes is read from the op's own arrays, through the cache.
template <class T, class Index>
struct Site {
  using Value = T;

  const TvSolve<T>& op;
  const TvUnits<T>& units;
  int64_t item, pixel;
  T* at;
  Index plane_size, up, down, left, right;  // distances to the neighbours, 0 where there is none

  RV_INLINE int64_t channels() const { return op.channels; }
  RV_INLINE int64_t start_of(int64_t image, int64_t c) const {
    return (image * op.channels + c) * op.height * op.width;
  }
  RV_INLINE T* plane(int64_t c, int which) const {
    return at + (Index(c) * kPlanes + which) * plane_size;
  }
  RV_INLINE T offset(int64_t c) const { return op.image[start_of(item, c)]; }
  RV_INLINE T floor(int64_t c) const { return units.floor(op, offset(c)); }
  RV_INLINE T raw(int64_t c) const { return op.image[start_of(item, c) + pixel]; }
  RV_INLINE T input(int64_t c) const { return (raw(c) - offset(c)) * units.scale; }
  RV_INLINE T value(int64_t c) const { return *plane(c, kValue); }
  RV_INLINE T softness() const { return op.softness[item * op.height * op.width + pixel]; }
  RV_INLINE TvPair<T> field(const T* data, int64_t c) const {
    return {data[start_of(2 * item, c) + pixel], data[start_of(2 * item + 1, c) + pixel]};
  }
  RV_INLINE TvPair<T> normal(int64_t c) const { return field(op.normal, c); }
  RV_INLINE TvPair<T> dual(int64_t c) const { return {*plane(c, kDown), *plane(c, kAcross)}; }
  RV_INLINE TvPair<T> gradient(int64_t c) const {
    const T* u = plane(c, kValue);
    return {u[down] - *u, u[right] - *u};
  }
  RV_INLINE T divergence(int64_t c) const {
    const T *vertical = plane(c, kDown), *across = plane(c, kAcross);
    return (*vertical - (up ? vertical[-up] : 0)) + (*across - (left ? across[-left] : 0));
  }
  RV_INLINE void set_value(int64_t c, T v) const { *plane(c, kValue) = v; }
  RV_INLINE void set_dual(int64_t c, TvPair<T> q) const {
    *plane(c, kDown) = q.down, *plane(c, kAcross) = q.across;
  }
  static RV_INLINE T root(T v) { return sqrt(v); }
};

// Pixel (i, j) of a state of the given size.
template <class T, class Index>
__device__ __forceinline__ Site<T, Index> site_at(const TvSolve<T>& op, const TvUnits<T>& units,
                                                  int64_t item, int64_t pixel, T* state,
                                                  Index height, Index width, Index i, Index j) {
  return {op,
          units,
          item,
          pixel,
          state + i * width + j,
          height * width,
          i > 0 ? width : 0,
          i + 1 < height ? width : 0,
          j > 0,
          j + 1 < width};
}

// One block's run of pixels of one item.
template <class T>
struct Chunk {
  const Work<T>& work;
  int64_t task, item;

  template <class Body>
  __device__ __forceinline__ void for_sites(int copy, Body body) const {
    const TvSolve<T>& op = work.op;
    const TvUnits<T> units = work.status[item].units;
    const int64_t first = task % work.chunks * work.chunk;
    for_threads(smaller(work.chunk, work.pixels() - first), [&](int64_t index) {
      const int64_t pixel = first + index;
      body(site_at(op, units, item, pixel, work.state(copy, item), op.height, op.width,
                   pixel / op.width, pixel % op.width));
    });
  }
};

template <class T, class Body>
__device__ __forceinline__ void for_chunks(const Work<T>& work, Body body) {
  for_block_tasks(work.op.batch * work.chunks,
                  [&](int64_t task) { body(Chunk<T>{work, task, task / work.chunks}); });
}

template <class T>
__global__ void find_peaks(Work<T> work) {
  for_chunks(work, [&](const Chunk<T>& chunk) {
    T peak = 0;
    chunk.for_sites(0, [&](const auto& site) {
      for (int64_t c = 0; c < site.channels(); ++c) {
        const T v = site.raw(c) - site.offset(c);
        peak = larger(peak, larger(v, -v));
      }
    });
    const double largest = block_max(peak);
    if (threadIdx.x == 0) work.partials[chunk.task].size = largest;
  });
}

template <class T>
__global__ void choose_units(Work<T> work) {
  for_block_tasks(work.op.batch, [&](int64_t item) {
    double peak = 0;
    for_threads(work.chunks, [&](int64_t i) {
      peak = larger(peak, work.partials[item * work.chunks + i].size);
    });
    peak = block_max(peak);
    if (threadIdx.x != 0) return;
    work.status[item] = {TvUnits<T>::of(work.op, item, T(peak)), 0};
    work.active[item] = true;
  });
}

template <class T>
__global__ void start_dual(Work<T> work) {
  for_chunks(work, [&](const Chunk<T>& chunk) {
    chunk.for_sites(0, [&](const auto& site) {
      for (int64_t c = 0; c < site.channels(); ++c) {
        TvPair<T> q{};
        if (work.op.start) q = site.field(work.op.start, c).times(site.units.start_scale);
        site.set_dual(c, {site.down ? q.down : 0, site.right ? q.across : 0});
      }
    });
  });
}

template <class T>
__global__ void start_value(Work<T> work) {
  for_chunks(work, [&](const Chunk<T>& chunk) {
    chunk.for_sites(0, [&](const auto& site) {
      for (int64_t c = 0; c < site.channels(); ++c) {
        site.set_value(c, larger(site.input(c) + site.divergence(c), site.floor(c)));
      }
    });
  });
}

// The stretch of one axis that a tile holds, and the part of it that stays exact.
struct Extent {
  int64_t first;
  int size, keep_begin, keep_end;

  __device__ __forceinline__ Extent(int64_t index, int tile, int halo, int64_t length) {
    const int64_t begin = index * (tile - 2 * halo), end = smaller(begin + tile - 2 * halo, length);
    first = larger<int64_t>(begin - halo, 0);
    size = int(smaller(end + halo, length) - first);
    keep_begin = int(begin - first), keep_end = int(end - first);
  }
  __device__ __forceinline__ bool keeps(int i) const { return keep_begin <= i && i < keep_end; }
};

template <class T, bool kLinear>
__global__ void __launch_bounds__(kMaxThreads)
    iterate(Work<T> work, Workspace workspace, int copy, int64_t first, int depth) {
  const TvSolve<T>& op = work.op;
  const int64_t tiles = work.tiles_down * work.tiles_across, planes = op.channels * kPlanes;
  T* tile = workspace.arena().take<T>(planes * work.tile_height * work.tile_width);
  for_block_tasks(op.batch * tiles, [&](int64_t task) {
    const int64_t item = task / tiles;
    if (!work.active[item]) return;
    const TvUnits<T> units = work.status[item].units;
    const Extent rows(task % tiles / work.tiles_across, work.tile_height, work.halo, op.height);
    const Extent columns(task % work.tiles_across, work.tile_width, work.halo, op.width);
    // A warp takes a row at a time, which needs no division and reads consecutive words.
    const auto for_sites = [&](auto body) {
      RV_ROLLED
      for (int i = threadIdx.x / kWarp; i < rows.size; i += blockDim.x / kWarp) {
        RV_ROLLED
        for (int j = threadIdx.x % kWarp; j < columns.size; j += kWarp) {
          const int64_t pixel = (rows.first + i) * op.width + columns.first + j;
          body(site_at(op, units, item, pixel, tile, rows.size, columns.size, i, j),
               rows.keeps(i) && columns.keeps(j));
        }
      }
      __syncthreads();
    };
    const T* source = work.state(copy, item);
    for_sites([&](const auto& site, bool) {
      RV_ROLLED
      for (int p = 0; p < planes; ++p) *site.plane(0, p) = source[p * work.pixels() + site.pixel];
    });
    for (int t = 0; t < depth; ++t) {
      const TvStep<T> step = tv_step(op, first + t);
      for_sites(
          [&](const auto& site, bool) { tv_ascend<kLinear>(site, step.ascent, units.radius); });
      for_sites([&](const auto& site, bool) {
        RV_ROLLED
        for (int c = 0; c < op.channels; ++c) tv_descend(site, c, step.descent, site.floor(c));
      });
    }
    T* target = work.state(1 - copy, item);
    for_sites([&](const auto& site, bool exact) {
      if (!exact) return;
      RV_ROLLED
      for (int p = 0; p < planes; ++p) target[p * work.pixels() + site.pixel] = *site.plane(0, p);
    });
  });
}

template <class T, bool kLinear>
__global__ void measure(Work<T> work, int copy) {
  for_chunks(work, [&](const Chunk<T>& chunk) {
    if (!work.active[chunk.item]) return;
    T error = 0, size = 0;
    chunk.for_sites(copy, [&](const auto& site) {
      const auto terms =
          tv_terms<kLinear>(site, site.units.radius, [&](int64_t c) { return site.floor(c); });
      error += terms.error, size += terms.size;
    });
    const TvTerms<double> sums{block_sum(error), block_sum(size)};
    if (threadIdx.x == 0) work.partials[chunk.task] = sums;
  });
}

template <class T>
__global__ void judge(Work<T> work, int copy, int64_t done) {
  const TvSolve<T>& op = work.op;
  for_block_tasks(op.batch, [&](int64_t item) {
    if (!work.active[item]) return;
    double error = 0, size = 0;
    for_threads(work.chunks, [&](int64_t i) {
      const TvTerms<double> sums = work.partials[item * work.chunks + i];
      error += sums.error, size += sums.size;
    });
    error = block_sum(error), size = block_sum(size);
    if (threadIdx.x != 0) return;
    op.residual[item] = tv_residual(op, error, size);
    op.iterations[item] = done;
    work.status[item].copy = copy;
    work.active[item] = tv_continues(op, done, op.residual[item]);
  });
}

template <class T>
__global__ void finish(Work<T> work) {
  const TvSolve<T>& op = work.op;
  for_chunks(work, [&](const Chunk<T>& chunk) {
    const int64_t item = chunk.item;
    chunk.for_sites(work.status[item].copy, [&](const auto& site) {
      for (int64_t c = 0; c < op.channels; ++c) {
        op.value[site.start_of(item, c) + site.pixel] = tv_result(
            op, site.units, op.residual[item], site.raw(c), site.value(c) - site.input(c));
        if (!op.dual) continue;
        const TvPair<T> unit = site.dual(c).times(1 / site.units.radius);
        op.dual[site.start_of(2 * item, c) + site.pixel] = unit.down;
        op.dual[site.start_of(2 * item + 1, c) + site.pixel] = unit.across;
      }
    });
  });
}

template <class T>
Work<T> plan_work(Context& context, const TvSolve<T>& op) {
  Work<T> work{};
  work.op = op;
  // One block reads all of an item's partial sums, so there must not be too many.
  work.chunk = larger<int64_t>(1024, ceil_div(work.pixels(), 1024 * kWarp) * kWarp);
  work.chunks = ceil_div(work.pixels(), work.chunk);
  const int64_t state_size = op.channels * kPlanes * work.pixels();
  const bool whole =
      state_size * int64_t{sizeof(T)} <= kWholeBytes || larger(op.height, op.width) <= kTile;
  work.halo = whole ? 0 : kDepth;
  work.tile_height = whole ? int(op.height) : kTile;
  work.tile_width = whole ? int(op.width) : kTile;
  work.tiles_down = ceil_div(op.height, work.tile_height - 2 * work.halo);
  work.tiles_across = ceil_div(op.width, work.tile_width - 2 * work.halo);
  carve(context, [&](Arena& arena) {
    for (T*& state : work.states) state = arena.take<T>(op.batch * state_size);
    work.partials = arena.take<TvTerms<double>>(op.batch * work.chunks);
    work.status = arena.take<Status<T>>(op.batch);
    work.active = arena.take<bool>(op.batch);
  });
  return work;
}

template <class T>
void tv_solve(Context& context, const TvSolve<T>& op) {
  const DeviceGuard guard(context);
  const Work<T> work = plan_work(context, op);
  const int64_t tile_size = work.tile_height * work.tile_width;
  const Grid chunks = plan_grid(context, op.batch * work.chunks, work.pixels());
  const Grid items = plan_grid(context, op.batch, work.chunks);
  const Grid tiles =
      plan_grid(context, op.batch * work.tiles_down * work.tiles_across, tile_size,
                bytes_of([&](Arena& arena) { arena.take<T>(op.channels * kPlanes * tile_size); }));

  launch(context, chunks, find_peaks<T>, work);
  launch(context, items, choose_units<T>, work);
  launch(context, chunks, start_dual<T>, work);
  launch(context, chunks, start_value<T>, work);
  // The steps of a finished item change nothing, so the host need not ask after every check.
  constexpr int kChecksPerPoll = 2;
  int copy = 0;
  for (int64_t done = 0, checks = 1;; ++checks) {
    for (const int64_t check = tv_next_check(op, done); done < check; copy = 1 - copy) {
      const int depth = int(work.halo ? smaller<int64_t>(kDepth, check - done) : check - done);
      launch(context, tiles, op.normal ? iterate<T, true> : iterate<T, false>, work,
             tiles.workspace, copy, done, depth);
      done += depth;
    }
    launch(context, chunks, op.normal ? measure<T, true> : measure<T, false>, work, copy);
    launch(context, items, judge<T>, work, copy, done);
    if (done == op.max_iter) break;
    if (checks % kChecksPerPoll == 0 && !any_active(context, work.active, op.batch)) break;
  }
  launch(context, chunks, finish<T>, work);
}

}  // namespace

RV_DEFINE_KERNEL(TvSolve, tv_solve)

}  // namespace rv::cuda
