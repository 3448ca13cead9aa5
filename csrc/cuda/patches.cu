// Cutting gives each plane to a group of threads, which write it in memory order. Pasting gives
// each thread a few pixels, for which it gathers from the patches over them. Both move the patches,
// the larger side by far, in packs of up to four reals.
#include "ops/patches.h"

#include <type_traits>

#include "cuda/launch.cuh"

namespace rv::cuda {
namespace {

template <class T, int kSize>
struct alignas(kSize * sizeof(T) < 16 ? kSize * sizeof(T) : 16) Pack {
  T reals[kSize];
};

template <class T>
bool holds_packs_of_four(const T* data) {
  return reinterpret_cast<std::uintptr_t>(data) % alignof(Pack<T, 4>) == 0;
}

// Calls body(size) with the largest pack size that divides `multiple`. Without `aligned`, it is
// one element. Either way a pack never splits a complex element.
template <class Body>
void with_pack(int multiple, bool aligned, int parts, Body body) {
  const int size = !aligned ? parts : multiple % 4 == 0 ? 4 : multiple % 2 == 0 ? 2 : 1;
  if (size == 4) return body(std::integral_constant<int, 4>{});
  if (size == 2) return body(std::integral_constant<int, 2>{});
  body(std::integral_constant<int, 1>{});
}

// The reciprocal totals of the image's rows, then those of its columns.
template <class T>
__global__ void __launch_bounds__(kMaxThreads) invert_totals(PatchLayout g, T* scales) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < g.rows.length + g.columns.length;
       i += gridDim.x * blockDim.x) {
    scales[i] = 1 / (i < g.rows.length ? g.rows.total<T>(g.blend, i)
                                       : g.columns.total<T>(g.blend, i - g.rows.length));
  }
}

// A group is a power of two of lanes within a warp, or the whole block.
template <class T>
__device__ __forceinline__ T group_sum(T value, int group) {
  return group > kWarp ? T(block_sum(value)) : warp_sum(value, group);
}

// Without op.patches it finds the means alone.
template <class T, int kPack>
__global__ void __launch_bounds__(kMaxThreads)
    cut_planes(CutPatches<T> op, const T* scales, int group) {
  using P = Pack<T, kPack>;
  const PatchLayout& g = op.layout;
  const int width = g.patch_width(), shift = g.parts - 1, member = threadIdx.x % group;
  const int groups = blockDim.x / group;
  // A member's first pack in any plane and its step to the next, so that the walk never divides.
  const int first_row = member * kPack / width, first_offset = member * kPack % width;
  const int row_step = group * kPack / width, offset_step = group * kPack % width;

  for_block_tasks(ceil_div(g.planes(), groups), [&](int64_t task) {
    const int64_t plane = task * groups + threadIdx.x / group;
    const bool active = plane < g.planes();  // the others still take part in sums
    const int64_t patch = plane / g.channels, line = patch / g.columns.count;
    const int64_t item = line / g.rows.count;
    const int top = g.rows.start(int(line - item * g.rows.count));
    const int left = g.columns.start(int(patch - line * g.columns.count));
    const int64_t corner = ((item - patch) * g.channels + plane) * g.channel_size() +
                           int64_t{top} * g.image_width() + left * g.parts;

    // Hands each of this member's packs to body(pack, row, offset).
    const auto for_packs = [&](auto body) {
      for (int row = first_row, offset = first_offset; active && row < g.rows.size;) {
        const T* source = op.image + corner + int64_t{row} * g.image_width() + offset;
        P pack;
        for (int k = 0; k < kPack; ++k) pack.reals[k] = source[k];
        body(pack, row, offset);
        row += row_step, offset += offset_step;
        if (offset >= width) ++row, offset -= width;
      }
    };
    const auto store = [&](const P& pack, int row, int offset) {
      *reinterpret_cast<P*>(op.patches + (plane * g.rows.size + row) * width + offset) = pack;
    };
    if (!op.levels) return for_packs(store);

    T level[2] = {};  // over even and odd reals
    for_packs([&](P pack, int row, int offset) {
      if (scales) {
        const T down = g.rows.window<T>(g.blend, row) * scales[top + row];
        for (int k = 0; k < kPack; ++k) {
          const int column = (offset + k) >> shift;
          pack.reals[k] *=
              down * (g.columns.window<T>(g.blend, column) * scales[g.rows.length + left + column]);
        }
      }
      for (int k = 0; k < kPack; ++k) level[k % 2] += pack.reals[k];
      if (!g.centered) store(pack, row, offset);
    });
    const T divisor = g.centered ? g.plane_pixels<T>() : 1;
    level[0] = group_sum(g.parts == 2 ? level[0] : level[0] + level[1], group) / divisor;
    level[1] = g.parts == 2 ? group_sum(level[1], group) / divisor : level[0];
    if (active && member == 0) {
      op.levels[plane * g.parts] = level[0];
      op.levels[plane * g.parts + shift] = level[1];
    }
    if (!g.centered || !op.patches) return;
    for_packs([&](P pack, int row, int offset) {
      for (int k = 0; k < kPack; ++k) pack.reals[k] -= level[k % 2];
      store(pack, row, offset);
    });
  });
}

// A block makes tiles of one row a warp, so that its warps share the cache lines of small planes.
template <class T, int kPack>
__global__ void __launch_bounds__(kMaxThreads)
    gather_pixels(PastePatches<T> op, const T* means, int tiles_down, int tiles_across) {
  using P = Pack<T, kPack>;
  const PatchLayout& g = op.layout;
  const int shift = g.parts - 1;
  const T level_share = g.centered ? 1 / g.plane_pixels<T>() : 1;

  for_block_tasks(g.batch * g.channels * tiles_down * tiles_across, [&](int64_t task) {
    const int64_t band = task / tiles_across, image = band / tiles_down, item = image / g.channels;
    const int y = int(band - image * tiles_down) * (kMaxThreads / kWarp) + threadIdx.x / kWarp;
    const int x = (int(task - band * tiles_across) * kWarp + threadIdx.x % kWarp) * kPack;
    if (y >= g.rows.length || x >= g.image_width()) return;

    // Patches begin and end between packs, so the same ones cover all of this pack.
    const int first = g.columns.first_over(x >> shift), last = g.columns.last_over(x >> shift);
    P sum{};
    for (int line = g.rows.first_over(y), end = g.rows.last_over(y); line <= end; ++line) {
      const int row = y - g.rows.start(line);
      const T down = g.rows.window<T>(g.blend, row);
      for (int column = first; column <= last; ++column) {
        const int offset = x - g.columns.start(column) * g.parts;
        const int64_t patch = (item * g.rows.count + line) * g.columns.count + column;
        const int64_t plane = (patch - item) * g.channels + image;
        const P pack = *reinterpret_cast<const P*>(
            op.patches + (plane * g.rows.size + row) * g.patch_width() + offset);
        T level[2] = {};
        for (int k = 0; k < 2 && op.levels; ++k) {
          const int64_t at = plane * g.parts + (k & shift);
          level[k] = op.levels[at] * level_share - (means ? means[at] : 0);
        }
        for (int k = 0; k < kPack; ++k) {
          const T weight = down * g.columns.window<T>(g.blend, (offset + k) >> shift);
          sum.reals[k] += weight * (pack.reals[k] + level[k % 2]);
        }
      }
    }
    const T down = g.rows.total<T>(g.blend, y);
    for (int k = 0; k < kPack; ++k) {
      const int pixel = (x + k) >> shift;
      sum.reals[k] /= down * g.columns.total<T>(g.blend, pixel, first, last);
    }
    *reinterpret_cast<P*>(op.image + (image * g.rows.length + y) * g.image_width() + x) = sum;
  });
}

template <class T>
void cut_patches(Context& context, const CutPatches<T>& op) {
  const DeviceGuard guard(context);
  const PatchLayout& g = op.layout;
  T* scales = nullptr;
  if (g.blend != Blend::kSum) {
    const int count = g.rows.length + g.columns.length;
    scales = carve(context, [&](Arena& arena) { return arena.take<T>(count); });
    launch(context, plan_grid(context, ceil_div(count, kMaxThreads), count), invert_totals<T>, g,
           scales);
  }
  with_pack(g.patch_width(), holds_packs_of_four(op.patches), g.parts, [&](auto size) {
    // At least two packs a thread, to pay for finding the plane.
    const int64_t packs = g.plane_size() / size;
    int group = 1;
    while (group < kWarp && 4 * group <= packs) group *= 2;
    if (packs >= 4 * kMaxThreads) group = kMaxThreads;
    const int64_t tasks = ceil_div(g.planes(), kMaxThreads / group);
    launch(context, plan_grid(context, tasks, kMaxThreads), cut_planes<T, decltype(size)::value>,
           op, scales, group);
  });
}

template <class T>
void paste_patches(Context& context, const PastePatches<T>& op) {
  const DeviceGuard guard(context);
  const PatchLayout& g = op.layout;
  T* means = nullptr;
  if (g.centered) {
    // Each plane is an image that is its own only patch.
    const auto whole = [](int size) { return PatchAxis::over(size, size, size); };
    PatchLayout planes = g;
    planes.batch = g.planes(), planes.channels = 1;
    planes.rows = whole(g.rows.size), planes.columns = whole(g.columns.size);
    means = carve(context, [&](Arena& arena) { return arena.take<T>(g.planes() * g.parts); });
    cut_patches(context, CutPatches<T>{planes, op.patches, nullptr, means});
  }
  // A power of two divides all three if it divides their union of bits.
  const int multiple = g.patch_width() | g.image_width() | g.columns.stride * g.parts;
  const bool aligned = holds_packs_of_four(op.patches) && holds_packs_of_four(op.image);
  with_pack(multiple, aligned, g.parts, [&](auto size) {
    const int down = int(ceil_div(g.rows.length, kMaxThreads / kWarp));
    const int across = int(ceil_div(g.image_width(), kWarp * size));
    launch(context, plan_grid(context, g.batch * g.channels * down * across, kMaxThreads),
           gather_pixels<T, decltype(size)::value>, op, means, down, across);
  });
}

}  // namespace

RV_DEFINE_KERNEL(CutPatches, cut_patches)
RV_DEFINE_KERNEL(PastePatches, paste_patches)

}  // namespace rv::cuda
