// The 3×3 convolution. Each thread keeps the sums of 4 pixels × 8 channels in registers, and reads
// pixels and filters from shared memory, a few input channels at a time.
#include <cmath>

#include "common/conv3x3.h"
#include "cuda/launch.cuh"

namespace rv::cuda {
namespace {

constexpr int kPixels = 4, kChannels = 8;  // of a thread
constexpr int kSlab = 32, kDepth = 8;      // a block's output channels, and its inputs at a time
constexpr int kGroups = kSlab / kChannels;
// A tile is kSide × kSide. Rows of its patch are 16-byte aligned, and planes start in other banks.
constexpr int kSide = 16, kPatchRow = kSide + 4, kPlane = (kSide + 2) * kPatchRow + 4;
// Gathered pixels need a barrier for each tap, so more channels go between two.
constexpr int kGathered = 128, kGatheredDepth = 16, kGatheredPlane = kGathered + 4;

template <class T>
struct alignas(16) Four {
  T of[4];
};

template <class T>
__device__ __forceinline__ Four<T> four_at(const T* source) {
  return *reinterpret_cast<const Four<T>*>(source);
}

template <class T>
__device__ __forceinline__ T activated(const Conv3x3<T>& op, T t) {
  if (op.of_input() == Activation::kNone) return t;
  return op.activation == Activation::kRelu ? relu(t) : T(0.5) * std::log1p(t * t);
}

template <class T>
struct Sums {
  T of[kPixels][kChannels];

  // `filters` is a row of kSlab. A thread's channels are two runs of 4, half a slab apart, so that
  // the threads of a pixel read and write whole sectors.
  __device__ __forceinline__ void add(const T* pixels, const T* filters) {
    const T* own = filters + threadIdx.x % kGroups * 4;
    const Four<T> low = four_at(own), high = four_at(own + kSlab / 2);
#pragma unroll
    for (int i = 0; i < kPixels * 4; ++i) {
      of[i / 4][i % 4] += pixels[i / 4] * low.of[i % 4];
      of[i / 4][i % 4 + 4] += pixels[i / 4] * high.of[i % 4];
    }
  }

  __device__ __forceinline__ void write(const Conv3x3<T>& op, int pixel, int64_t target,
                                        int slab) const {
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      const int channel = slab * kSlab + i / 4 * (kSlab / 2) + threadIdx.x % kGroups * 4 + i % 4;
      if (channel >= op.outputs) continue;
      const int64_t at = target + channel;
      T sum = of[pixel][i] + (op.bias ? op.bias[channel] : 0);
      if (op.at) sum = times_slope(op.activation, op.at[at], sum);
      op.output[at] = sum + (op.add ? op.add[at] : 0);
    }
  }
};

// As (slabs, 9, depth, kSlab), extended by zeros, so that blocks copy them in runs.
template <class T>
struct Filters {
  T* values;
  int slabs, depth;

  __host__ __device__ int64_t size() const { return int64_t{slabs} * 9 * depth * kSlab; }
  __device__ __forceinline__ const T* row(int slab, int tap, int from) const {
    return values + ((int64_t{slab} * 9 + tap) * depth + from) * kSlab;
  }
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads) arrange(Conv3x3<T> op, Filters<T> filters) {
  for_block_tasks(filters.slabs * 9, [&](int64_t task) {
    for_threads(filters.depth * kSlab, [&](int i) {
      const int from = i / kSlab, to = int(task / 9) * kSlab + i % kSlab;
      filters.values[task * filters.depth * kSlab + i] =
          from < op.inputs && to < op.outputs ? op.tap(from, to, int(task % 9)) : 0;
    });
  });
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    filter_tiles(Conv3x3<T> op, Filters<T> filters, int64_t tasks) {
  T* patch = reinterpret_cast<T*>(shared_memory() + kReductionBytes);
  T* taps = patch + kDepth * kPlane;
  const int across = int(ceil_div(op.width, kSide)), down = int(ceil_div(op.height, kSide));
  const int y = threadIdx.x / kGroups * kPixels / kSide;
  const int x = threadIdx.x / kGroups * kPixels % kSide;
  for_block_tasks(tasks, [&](int64_t task) {
    const int64_t tile = task / filters.slabs, item = tile / across / down;
    const int slab = int(task % filters.slabs);
    const int top = int(tile / across % down) * kSide, left = int(tile % across) * kSide;
    Sums<T> sums{};
    for (int first = 0; first < op.inputs; first += kDepth) {
      __syncthreads();
      for_threads((kSide + 2) * (kSide + 2) * kDepth, [&](int i) {
        const int k = i % kDepth, dy = i / kDepth / (kSide + 2), dx = i / kDepth % (kSide + 2);
        const int row = padded_position(op, top + dy - 1, op.height);
        const int column = padded_position(op, left + dx - 1, op.width);
        const bool exists = row >= 0 && column >= 0 && first + k < op.inputs;
        patch[k * kPlane + dy * kPatchRow + dx] =
            exists ? activated(op, op.source(item, row, column)[first + k]) : 0;
      });
      for_threads(9 * kDepth * kSlab, [&](int i) {
        const int tap = i / (kDepth * kSlab);
        taps[i] = filters.row(slab, op.adjoint ? 8 - tap : tap, first)[i % (kDepth * kSlab)];
      });
      __syncthreads();
      const int depth = smaller(kDepth, op.inputs - first);
      for (int k = 0; k < depth; ++k) {
#pragma unroll 1
        for (int dy = 0; dy < 3; ++dy) {
          const T* source = patch + k * kPlane + (y + dy) * kPatchRow + x;
          const Four<T> run = four_at(source);
          const T line[6] = {run.of[0], run.of[1], run.of[2], run.of[3], source[4], source[5]};
#pragma unroll
          for (int dx = 0; dx < 3; ++dx) {
            sums.add(line + dx, taps + ((3 * dy + dx) * kDepth + k) * kSlab);
          }
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      if (top + y >= op.height || left + x + i >= op.width) continue;
      sums.write(op, i, op.target(item, top + y, left + x + i), slab);
    }
  });
}

// What a block knows of one of its pixels.
struct Gathered {
  Sources down[3], across[3];
  int64_t target;  // -1 past the end of the lattice
};

template <class T>
__device__ __forceinline__ Gathered plan_pixel(const Conv3x3<T>& op, const Lattice& lattice,
                                               int64_t item, int64_t index) {
  if (index >= lattice.pixels()) return {{}, {}, -1};
  const int y = lattice.top + int(index / lattice.columns) * lattice.step;
  const int x = lattice.left + int(index % lattice.columns) * lattice.step;
  Gathered pixel{{}, {}, op.target(item, y, x)};
#pragma unroll
  for (int tap = 0; tap < 3; ++tap) {
    pixel.down[tap] = sources_of(op, y, tap, op.height, op.in_height);
    pixel.across[tap] = sources_of(op, x, tap, op.width, op.in_width);
  }
  return pixel;
}

template <class T>
__global__ void __launch_bounds__(kGathered)
    gather(Conv3x3<T> op, Filters<T> filters, int64_t turns, int64_t tasks) {
  Gathered* pixels = reinterpret_cast<Gathered*>(shared_memory() + kReductionBytes);
  T* values = reinterpret_cast<T*>(pixels + kGathered);
  T* taps = values + kGatheredDepth * kGatheredPlane;
  const int own = threadIdx.x / kGroups * kPixels;
  for_block_tasks(tasks, [&](int64_t task) {
    const int slab = int(task % filters.slabs);
    // Lattices differ in cost, so they vary slowest: each block then takes its share of each.
    const int64_t turn = task / filters.slabs, item = turn / turns % op.items;
    const Lattice lattice = lattice_of(op, int(turn / turns / op.items));
    if (turn % turns * kGathered >= lattice.pixels()) return;
    const Gathered mine = plan_pixel(op, lattice, item, turn % turns * kGathered + threadIdx.x);
    int own_taps = 0;
#pragma unroll
    for (int tap = 0; tap < 9; ++tap) {
      own_taps |= (!mine.down[tap / 3].empty() && !mine.across[tap % 3].empty()) << tap;
    }
    const int used =
        int(block_reduce(own_taps, [](double a, double b) { return int(a) | int(b); }));
    pixels[threadIdx.x] = mine;

    Sums<T> sums{};
    for (int tap = 0; tap < 9; ++tap) {
      for (int first = 0; used >> tap & 1 && first < op.inputs; first += kGatheredDepth) {
        __syncthreads();
        for_threads(kGathered * kGatheredDepth, [&](int i) {
          const int k = i % kGatheredDepth, pixel = i / kGatheredDepth;
          const Sources ys = pixels[pixel].down[tap / 3], xs = pixels[pixel].across[tap % 3];
          T sum = 0;
          for (int y = ys.begin; y < ys.end && first + k < op.inputs; ++y) {
            for (int x = xs.begin; x < xs.end; ++x) sum += op.source(item, y, x)[first + k];
          }
          values[k * kGatheredPlane + pixel] = activated(op, sum);
        });
        for_threads(kGatheredDepth * kSlab,
                    [&](int i) { taps[i] = filters.row(slab, tap, first)[i]; });
        __syncthreads();
#pragma unroll 2
        for (int k = 0; k < kGatheredDepth; ++k) {
          sums.add(four_at(values + k * kGatheredPlane + own).of, taps + k * kSlab);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      if (pixels[own + i].target >= 0) sums.write(op, i, pixels[own + i].target, slab);
    }
  });
}

template <class T>
void convolve(Context& context, const Conv3x3<T>& op) {
  const DeviceGuard guard(context);
  Filters<T> filters{nullptr, int(ceil_div(op.outputs, kSlab)),
                     int(ceil_div(op.inputs, kGatheredDepth)) * kGatheredDepth};
  filters.values = reinterpret_cast<T*>(allocate(context, filters.size() * sizeof(T)));
  launch(context, plan_grid(context, filters.slabs * 9, op.inputs * kSlab), arrange<T>, op,
         filters);
  if (op.stride == 1) {
    const int64_t tasks =
        op.items * ceil_div(op.height, kSide) * ceil_div(op.width, kSide) * filters.slabs;
    const int64_t bytes = kDepth * (kPlane + 9 * kSlab) * sizeof(T);
    launch(context, plan_grid(context, tasks, kMaxThreads, bytes), filter_tiles<T>, op, filters,
           tasks);
  }
  if (const int64_t turns = ceil_div(most_gathered(op), kGathered)) {
    const int64_t tasks = op.items * turns * kLattices * filters.slabs;
    const int64_t bytes =
        kGathered * sizeof(Gathered) + kGatheredDepth * (kGatheredPlane + kSlab) * sizeof(T);
    launch(context, plan_grid(context, tasks, kGathered, bytes), gather<T>, op, filters, turns,
           tasks);
  }
}

}  // namespace

RV_DEFINE_KERNEL(Conv3x3, convolve)

}  // namespace rv::cuda
