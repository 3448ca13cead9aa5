// Both kernels walk the patches in memory order, since they are the larger side by far; the few
// image rows under one row of patches stay in cache.
#include "ops/patches.h"

#include "cpu/patch_row.h"
#include "cpu/team.h"

namespace rv::RV_TARGET {
namespace {

// The blend along one axis, with an entry for each real.
template <class T>
struct AxisWeights {
  T* window;  // over a patch
  T* scale;   // over the image: the total of the windows, or its reciprocal

  AxisWeights(Arena& arena, const PatchAxis& axis, int parts)
      : window(arena.take<T>(axis.size * parts)), scale(arena.take<T>(axis.length * parts)) {}

  void fill(const PatchAxis& axis, int parts, Blend blend, bool reciprocal) const {
    for (int i = 0; i < axis.size; ++i) {
      window[i * parts] = window[(i + 1) * parts - 1] = axis.window<T>(blend, i);
    }
    for (int i = 0; i < axis.length; ++i) {
      const T total = axis.total<T>(blend, i);
      scale[i * parts] = scale[(i + 1) * parts - 1] = reciprocal ? 1 / total : total;
    }
  }
};

template <class T>
struct Weights {
  AxisWeights<T> down, across;
};

// Calls body(row, weights, part) on each thread, with its part of `tasks`.
template <class T, class Body>
void share_out(Context& context, const PatchLayout& g, int64_t tasks, bool reciprocal, Body body) {
  const int64_t work = g.planes() * g.rows.size * ceil_div(g.patch_width(), kLanes<T>);
  Schedule(context, 1, tasks, work).run(context, [&](Team team, Arena&, Arena& own) {
    const bool weighted = g.blend != Blend::kSum;
    Arena unused;
    Arena& arena = weighted ? own : unused;
    const Weights<T> weights{{arena, g.rows, 1}, {arena, g.columns, g.parts}};
    return [=, &g](int64_t) {
      if (weighted) {
        weights.down.fill(g.rows, 1, g.blend, reciprocal);
        weights.across.fill(g.columns, g.parts, g.blend, reciprocal);
      }
      with_patch_row<T>(g.patch_width(), g.parts,
                        [&](auto row) { body(row, weights, team.share(tasks)); });
    };
  });
}

// Cuts a range of patches, counted over the whole batch. The arguments are copies so that stores
// cannot alias them.
template <class T, class Row>
RV_KERNEL_FUNCTION void cut_range(const CutPatches<T> op, const Row row, const Weights<T> weights,
                                  Range range) {
  using Piece = typename Row::Piece;
  const PatchLayout& g = op.layout;
  const int64_t pitch = g.image_width(), width = row.width();
  const int height = g.rows.size;
  const T pixels = g.plane_pixels<T>();

  // Calls body(source, target, level, top, left) for each plane.
  const auto for_planes = [&](auto body) {
    for (int64_t patch = range.begin; patch < range.end;) {
      const int64_t line = patch / g.columns.count, item = line / g.rows.count;
      const int64_t end = smaller(range.end, (line + 1) * g.columns.count);
      const int top = g.rows.start(int(line % g.rows.count));
      const T* band = op.image + item * g.channels * g.channel_size() + top * pitch;
      for (; patch < end; ++patch) {
        const int left = g.columns.start(int(patch - line * g.columns.count)) * g.parts;
        for (int64_t channel = 0; channel < g.channels; ++channel) {
          const int64_t plane = patch * g.channels + channel;
          body(band + channel * g.channel_size() + left, op.patches + plane * height * width,
               plane * g.parts, top, left);
        }
      }
    }
  };
  const auto copy = [&](const T* source, T* target, auto change) {
#pragma GCC unroll 2
    for (int r = 0; r < height; ++r, source += pitch, target += width) {
      row.fill(target, [&](int i) { return change(Row::load(source + i)); });
    }
  };

  if (g.centered) {
    for_planes([&](const T* source, T* target, int64_t level, int, int) {
      const Piece mean =
          row.sum(height, [&](int r, int i) { return Row::load(source + r * pitch + i); }) / pixels;
      row.store_element(op.levels + level, mean);
      copy(source, target, [&](Piece piece) { return piece - mean; });
    });
  } else if (op.levels) {
    const bool weighted = g.blend != Blend::kSum;
    for_planes([&](const T* source, T* target, int64_t level, int top, int left) {
      const Piece sum = row.sum(height, [&](int r, int i) {
        Piece piece = Row::load(source + r * pitch + i);
        if (weighted) {
          const auto& [down, across] = weights;
          piece *= (Row::load(across.window + i) * Row::load(across.scale + left + i)) *
                   (down.window[r] * down.scale[top + r]);
        }
        Row::store(target + r * width + i, piece);
        return piece;
      });
      row.store_element(op.levels + level, sum);
    });
  } else {
    for_planes([&](const T* source, T* target, int64_t, int, int) {
      copy(source, target, [](Piece piece) { return piece; });
    });
  }
}

// Adds the part of one row of patches that lies in the image rows `owned`.
template <class T, class Row>
RV_KERNEL_FUNCTION void add_patch_line(const PastePatches<T> op, const Row row,
                                       const Weights<T> weights, int64_t item, int line,
                                       Range owned) {
  using Piece = typename Row::Piece;
  const PatchLayout& g = op.layout;
  const int64_t pitch = g.image_width(), width = row.width();
  const int top = g.rows.start(line), height = g.rows.size;
  const int first = larger(0, int(owned.begin) - top), end = smaller(height, int(owned.end) - top);
  const T pixels = g.plane_pixels<T>();
  T* band = op.image + item * g.channels * g.channel_size() + (top + first) * pitch;
  const int64_t first_patch = (item * g.rows.count + line) * g.columns.count;

  const auto add_plane = [&](int column, int64_t channel, auto weigh) {
    const int64_t plane = (first_patch + column) * g.channels + channel;
    const T* source = op.patches + plane * height * width;
    T* target = band + channel * g.channel_size() + g.columns.start(column) * g.parts;
    Piece level = op.levels ? row.spread(op.levels + plane * g.parts) : Piece{};
    if (g.centered) {
      level -= row.sum(height, [&](int r, int i) { return Row::load(source + r * width + i); });
      level /= pixels;
    }
#pragma GCC unroll 2
    for (int r = first; r < end; ++r, target += pitch) {
      row.add_to(target,
                 [&](int i) { return weigh(Row::load(source + r * width + i) + level, r, i); });
    }
  };
  // Rows a multiple of a kilobyte apart compete for a few sets of the first-level cache. Then a
  // run of patches is added one channel at a time, so that fewer rows are in use at once.
  const int run = pitch * sizeof(T) % 1024 == 0 ? 8 : 1;
  const auto add_planes = [&](auto weigh) {
    for (int begin = 0; begin < g.columns.count; begin += run) {
      const int stop = smaller(begin + run, g.columns.count);
      for (int64_t channel = 0; channel < g.channels; ++channel) {
        for (int column = begin; column < stop; ++column) add_plane(column, channel, weigh);
      }
    }
  };
  if (g.blend == Blend::kTapered) {
    add_planes([&](Piece piece, int r, int i) {
      return piece * (Row::load(weights.across.window + i) * weights.down.window[r]);
    });
  } else {
    add_planes([](Piece piece, int, int) { return piece; });
  }
}

// Makes the rows `owned` of one item, each cleared just before its first patch and divided just
// after its last. Sums are in patch order, so the bits do not depend on the number of threads.
template <class T, class AddLine>
void paste_rows(const PastePatches<T>& op, const Weights<T>& weights, int64_t item, Range owned,
                AddLine add_line) {
  const PatchLayout& g = op.layout;
  const int64_t pitch = g.image_width();
  const auto advance = [&](int64_t& y, int64_t end, auto body) {
    for (; y < smaller(end, owned.end); ++y) {
      for (int64_t channel = 0; channel < g.channels; ++channel) {
        body(op.image + (item * g.channels + channel) * g.channel_size() + y * pitch);
      }
    }
  };
  int64_t cleared = owned.begin, divided = owned.begin;
  const int last = g.rows.last_over(int(owned.end) - 1);
  for (int line = g.rows.first_over(int(owned.begin)); line <= last; ++line) {
    advance(cleared, g.rows.start(line) + g.rows.size,
            [&](T* pixels) { std::memset(pixels, 0, pitch * sizeof(T)); });
    add_line(line);
    if (g.blend == Blend::kSum) continue;
    advance(divided, line < last ? g.rows.start(line + 1) : owned.end, [&](T* pixels) {
      const T down = weights.down.scale[divided];
      const T* across = weights.across.scale;
      // Not by a reciprocal: whole numbers then come back exactly under any number of patches.
#pragma omp simd
      for (int64_t i = 0; i < pitch; ++i) pixels[i] /= down * across[i];
    });
  }
}

// Patches of one pixel are the image with its channels last. kReals is the size of an element.
template <int kReals, class T>
RV_KERNEL_FUNCTION void move_channels_last(const CutPatches<T> op, Range range) {
  constexpr int64_t kRun = 64;  // pixels, whose channels are written while they are in cache
  const int64_t channels = op.layout.channels, pixels = op.layout.channel_size() / kReals;
  for (int64_t begin = range.begin; begin < range.end;) {
    const int64_t item = begin / pixels, left = smaller(range.end, (item + 1) * pixels) - begin;
    const T* source = op.image + (item * (channels - 1) * pixels + begin) * kReals;
    T* target = op.patches + begin * channels * kReals;
    begin += left;
    if (channels == 1) {
      std::memcpy(target, source, left * kReals * sizeof(T));
      continue;
    }
    for (int64_t run = 0; run < left; run += kRun) {
      const int64_t end = smaller(run + kRun, left);
      for (int64_t channel = 0; channel < channels; ++channel) {
#pragma GCC unroll 4
        for (int64_t i = run; i < end; ++i) {
          std::memcpy(target + (i * channels + channel) * kReals,
                      source + (channel * pixels + i) * kReals, kReals * sizeof(T));
        }
      }
    }
  }
}

template <class T>
void cut_patches(Context& context, const CutPatches<T>& op) {
  const PatchLayout& g = op.layout;
  const int width = g.columns.size;
  // Patches that tile the rows of a single channel lie in memory as patches of one pixel do.
  const bool tiles = g.channels == 1 && g.columns.stride == width && g.columns.length % width == 0;
  if (g.rows.size == 1 && (width == 1 || tiles) && !op.levels) {
    const auto move = op.layout.parts == 2 ? move_channels_last<2, T> : move_channels_last<1, T>;
    return share_out<T>(context, op.layout, op.layout.patches(), true,
                        [&](auto, const Weights<T>&, Range part) {
                          move(op, {part.begin * width, part.end * width});
                        });
  }
  share_out<T>(
      context, op.layout, op.layout.patches(), true,
      [&](auto row, const Weights<T>& weights, Range part) { cut_range(op, row, weights, part); });
}

// A thread owns a range of image rows, counted over the whole batch.
template <class T>
void paste_patches(Context& context, const PastePatches<T>& op) {
  const int64_t height = op.layout.rows.length;
  share_out<T>(context, op.layout, op.layout.batch * height, false,
               [&](auto row, const Weights<T>& weights, Range part) {
                 for (int64_t next = part.begin; next < part.end;) {
                   const int64_t item = next / height;
                   const Range owned{next % height, smaller(height, part.end - item * height)};
                   paste_rows(op, weights, item, owned, [&](int line) {
                     add_patch_line(op, row, weights, item, line, owned);
                   });
                   next += owned.end - owned.begin;
                 }
               });
}

}  // namespace

RV_DEFINE_KERNEL(CutPatches, cut_patches)
RV_DEFINE_KERNEL(PastePatches, paste_patches)

}  // namespace rv::RV_TARGET
