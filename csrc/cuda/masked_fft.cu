#include "cuda/sense_operator.cuh"

namespace rv::cuda {
namespace {

// A block reads a few rows at once, so that their loads overlap, and stops once it has seen both
// kinds of variation. The rows lie far apart, as a mask may be empty near its edges.
template <class T>
__global__ void find_layouts(Encoding<T> e, int64_t masks, int* labels) {
  constexpr int kRowsAtOnce = 16;
  const int spacing = int(ceil_div(e.height, kRowsAtOnce));
  for_block_tasks(masks, [&](int64_t item) {
    const T* mask = e.mask_of(item, 0);
    int along_rows = 0, along_columns = 0;
    for (int first = 0; first < spacing && !(along_rows && along_columns); ++first) {
      for_threads(e.width, [&](int k) {
        unroll<kRowsAtOnce>([&](auto i) {
          const T* values = mask + smaller(first + i.value * spacing, e.height - 1) * e.mask_row;
          along_rows |= values[k] != values[0];
          along_columns |= values[k] != mask[k];
        });
      });
      along_rows = __syncthreads_or(along_rows);
      along_columns = __syncthreads_or(along_columns);
    }
    if (threadIdx.x == 0) labels[item] = int(layout_of(along_rows, along_columns));
  });
}

// Calls body(memory, item, task within the item) for this block's tasks.
template <class T, class Body>
__device__ __forceinline__ void for_tiles(const TilePlan<T>& plan, Workspace workspace,
                                          int64_t batch, int64_t tasks_per_item,
                                          Selection selection, Body body) {
  Arena arena = workspace.arena();
  const TileFft<T> memory(plan, arena);
  bool prepared = false;
  for_block_tasks(batch * tasks_per_item, [&](int64_t task) {
    if (!selection.has(task / tasks_per_item)) return;
    if (!prepared) memory.prepare();
    prepared = true;
    body(memory, task / tasks_per_item, task % tasks_per_item);
  });
}

template <class T>
RV_INLINE int64_t row_tiles(const Encoding<T>& e, const TilePlan<T>& plan) {
  return ceil_div(e.coils * e.height, plan.lines);
}

template <class T>
RV_INLINE int64_t column_tiles(const Encoding<T>& e, const TilePlan<T>& plan) {
  return e.coils * ceil_div(e.width, plan.lines);
}

// kspace = FFT along the rows of map image
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    spread_rows(Encoding<T> e, TilePlan<T> plan, Workspace workspace, Selection selection,
                const Complex<T>* image, Complex<T>* kspace) {
  for_tiles(plan, workspace, e.batch, row_tiles(e, plan), selection,
            [&](const TileFft<T>& memory, int64_t item, int64_t task) {
              const int64_t first = task * plan.lines;
              const Tile<T> tile = memory.tile.first(e.coils * e.height - first);
              const Complex<T>* source = image + item * e.pixels();
              const int top = int(first % e.height);
              tile.along(e.width, [&](int row, int j) {
                const Complex<T> z = source[int64_t{(top + row) % e.height} * e.width + j];
                tile.line(row)[plan.fft.centred(j)] =
                    e.maps ? z * e.map(item, 0)[(first + row) * e.width + j] : z;
              });
              memory.fft.forward(tile);
              Complex<T>* target = kspace + item * e.coils * e.pixels() + first * e.width;
              tile.along(e.width, [&](int row, int k) {
                target[int64_t{row} * e.width + k] = tile.line(row)[memory.fft.slots[k]];
              });
            });
}

// The middle of a product: the transforms along the columns, the mask and the normalisation.
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    mask_columns(Encoding<T> e, TilePlan<T> plan, Workspace workspace, Selection selection,
                 Product product, T scale, const Complex<T>* source, Complex<T>* target) {
  for_tiles(plan, workspace, e.batch, column_tiles(e, plan), selection,
            [&](const TileFft<T>& memory, int64_t item, int64_t task) {
              const int64_t per_coil = ceil_div(e.width, plan.lines), coil = task / per_coil;
              const int64_t first = task % per_coil * plan.lines;
              const int64_t corner = (item * e.coils + coil) * e.pixels() + first;
              const Tile<T> tile = memory.tile.first(e.width - first);
              const auto at = [&](int column, int row) {
                return corner + int64_t{row} * e.width + column;
              };
              const auto mask = [&](int column, int row) {
                return e.mask_of(item, coil)[row * e.mask_row + (first + column) * e.mask_column];
              };
              const auto frequency = [&](int column, int row) -> Complex<T>& {
                return tile.line(column)[memory.fft.slots[row]];
              };
              if (product == Product::kAdjoint) {
                tile.across(e.height, [&](int column, int row) {
                  frequency(column, row) =
                      selected(source[at(column, row)], mask(column, row) * scale);
                });
              } else {
                tile.across(e.height, [&](int column, int row) {
                  tile.line(column)[plan.fft.centred(row)] = source[at(column, row)];
                });
                memory.fft.forward(tile);
                tile.across(e.height, [&](int column, int row) {
                  const T m = mask(column, row);
                  Complex<T>& z = frequency(column, row);
                  if (product == Product::kForward) {
                    target[at(column, row)] = selected(z, m * scale);
                  } else {
                    z = scaled(z, m * m * scale);
                  }
                });
                if (product == Product::kForward) return;
              }
              memory.fft.inverse(tile);
              tile.across(e.height, [&](int column, int row) {
                target[at(column, row)] = tile.line(column)[plan.fft.centred(row)];
              });
            });
}

// image = sum over the coils of conj(map) inverse FFT along the rows of kspace
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    combine_rows(Encoding<T> e, TilePlan<T> plan, Workspace workspace, Selection selection,
                 const Complex<T>* kspace, Complex<T>* image) {
  for_tiles(plan, workspace, e.batch, e.height, selection,
            [&](const TileFft<T>& memory, int64_t item, int64_t row) {
              const int64_t offset = row * e.width;
              for (int64_t first = 0; first < e.coils; first += plan.lines) {
                const Tile<T> tile = memory.tile.first(e.coils - first);
                const Complex<T>* source = kspace + (item * e.coils + first) * e.pixels() + offset;
                tile.along(e.width, [&](int coil, int k) {
                  tile.line(coil)[memory.fft.slots[k]] = source[coil * e.pixels() + k];
                });
                memory.fft.inverse(tile);
                combine_coils(tile, plan.fft, e, item, first, offset, 1,
                              image + item * e.pixels() + offset, 1);
              }
            });
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    normal_by_lines(Encoding<T> e, LineGeometry lines, TilePlan<T> plan, Workspace workspace,
                    Selection selection, const Complex<T>* image, Complex<T>* result) {
  Arena arena = workspace.arena();
  const LineNormal<T> normal(plan, arena);
  normal.for_lines(e, lines, selection, [&](int64_t, int64_t item, int64_t offset) {
    const int64_t first = item * e.pixels() + offset;
    normal.apply(e, lines, item, offset, image + first, result + first, lines.point_stride);
  });
}

template <class T>
void masked_fft(Context& context, const MaskedFft<T>& op) {
  const DeviceGuard guard(context);
  const Encoding<T>& e = op.encoding;
  if (op.product != Product::kNormal) {
    return PlaneOperator<T>(context, e, op.product, {}).apply(op.input, op.output);
  }
  const Layouts layouts(context, e);
  for_line_layouts(
      e, layouts, [&](LineGeometry lines, const TilePlan<T>& plan, Selection selection) {
        const Grid grid = plan_tiles<LineNormal<T>>(context, e.batch * lines.count, plan);
        launch(context, grid, normal_by_lines<T>, e, lines, plan, grid.workspace, selection,
               op.input, op.output);
      });
  if (layouts.may_have(Layout::kPlane)) {
    PlaneOperator<T>(context, e, op.product, layouts.select(Layout::kPlane))
        .apply(op.input, op.output);
  }
}

}  // namespace

template <class T>
Layouts::Layouts(Context& context, const Encoding<T>& e) : by_shape_(layout_by_shape(e)) {
  if (!layout_needs_values(e)) return;
  stride_ = e.mask_item != 0;
  const int64_t masks = stride_ ? e.batch : 1;
  labels_ = carve(context, [&](Arena& arena) { return arena.take<int>(masks); });
  launch(context, plan_grid(context, masks, e.width), find_layouts<T>, e, masks, labels_);
}

template <class T>
PlaneOperator<T>::PlaneOperator(Context& context, const Encoding<T>& e, Product product,
                                Selection selection)
    : context_(context),
      e_(e),
      product_(product),
      selection_(selection),
      rows_(e.width, e.coils * e.height),
      columns_(e.height, e.width),
      coils_(e.width, e.coils),
      rows_grid_(plan_tiles<TileFft<T>>(context, e.batch * row_tiles(e, rows_), rows_)),
      columns_grid_(plan_tiles<TileFft<T>>(context, e.batch * column_tiles(e, columns_), columns_)),
      coils_grid_(plan_tiles<TileFft<T>>(context, e.batch * e.height, coils_)) {
  if (product == Product::kForward) return;
  const int64_t size = e.batch * e.coils * e.pixels();
  kspace_ = carve(context, [&](Arena& arena) { return arena.take<Complex<T>>(size); });
}

template <class T>
void PlaneOperator<T>::apply(const Complex<T>* input, Complex<T>* output) const {
  Complex<T>* kspace = product_ == Product::kForward ? output : kspace_;
  if (product_ != Product::kAdjoint) {
    launch(context_, rows_grid_, spread_rows<T>, e_, rows_, rows_grid_.workspace, selection_, input,
           kspace);
    input = kspace;
  }
  const double pixels = double(e_.pixels());
  const T scale = T(1 / (product_ == Product::kNormal ? pixels : sqrt(pixels)));
  launch(context_, columns_grid_, mask_columns<T>, e_, columns_, columns_grid_.workspace,
         selection_, product_, scale, input, kspace);
  if (product_ != Product::kForward) {
    launch(context_, coils_grid_, combine_rows<T>, e_, coils_, coils_grid_.workspace, selection_,
           kspace, output);
  }
}

template Layouts::Layouts(Context&, const Encoding<float>&);
template Layouts::Layouts(Context&, const Encoding<double>&);
template class PlaneOperator<float>;
template class PlaneOperator<double>;

RV_DEFINE_KERNEL(MaskedFft, masked_fft)

}  // namespace rv::cuda
