#include "cuda/cg.cuh"

namespace rv::cuda {
namespace {

template <class T>
using Work = typename GridCg<T>::Work;

// One block's part of one system.
template <class T>
struct Chunk {
  const Work<T>& work;
  int64_t item, index, offset;
  CgSpan<T> span;

  __device__ __forceinline__ bool leads() const { return index == 0 && threadIdx.x == 0; }
  __device__ __forceinline__ CgState<T>& state() const {
    return reinterpret_cast<CgState<T>*>(work.vectors.state)[item];
  }
  __device__ __forceinline__ void publish(int buffer, double partial) const {
    if (threadIdx.x == 0) work.partials[buffer][item * work.chunks + index] = partial;
  }
  // Every block of the item adds up the same numbers in the same order.
  __device__ __forceinline__ double sum(int buffer) const {
    double total = 0;
    for_threads(work.chunks,
                [&](int64_t i) { total += work.partials[buffer][item * work.chunks + i]; });
    return block_sum(total);
  }
  __device__ __forceinline__ double peak(int buffer) const {
    double peak = 0;
    for_threads(work.chunks, [&](int64_t i) {
      peak = larger(peak, work.partials[buffer][item * work.chunks + i]);
    });
    return block_max(peak);
  }
  __device__ __forceinline__ T scale() const {
    const double rhs_peak = peak(0);
    return cg_scale<T>(rhs_peak, peak(1));
  }
  __device__ __forceinline__ void keep(const CgState<T>& next) const {
    if (leads()) state() = next, work.vectors.active[item] = next.active();
  }
};

template <class T, class Body>
__device__ __forceinline__ void for_chunks(const Work<T>& work, Body body) {
  const CgVectors<T>& v = work.vectors;
  for_block_tasks(v.batch * work.chunks, [&](int64_t task) {
    const int64_t item = task / work.chunks, index = task % work.chunks;
    if (!work.selection.has(item)) {
      if (index == 0 && threadIdx.x == 0) v.active[item] = false;
      return;
    }
    const int64_t offset = item * v.size + index * work.chunk;
    const CgSpan<T> span{smaller(work.chunk, v.size - index * work.chunk), v.rhs + offset,
                         v.value + offset, v.residual + offset, v.direction + offset};
    body(Chunk<T>{work, item, index, offset, span});
  });
}

template <class T>
__global__ void find_peaks(Work<T> work, const T* start) {
  for_chunks<T>(work, [&](const Chunk<T>& chunk) {
    chunk.publish(0, chunk.span.peak(chunk.span.rhs));
    chunk.publish(1, chunk.span.peak(start ? start + chunk.offset : nullptr));
  });
}

template <class T>
__global__ void scale_vectors(Work<T> work, const T* start) {
  for_chunks<T>(work, [&](const Chunk<T>& chunk) {
    chunk.publish(2, chunk.span.begin(chunk.scale(), start ? start + chunk.offset : nullptr));
  });
}

template <class T>
__global__ void first_turn(Work<T> work, const T* lam, bool warm) {
  for_chunks<T>(work, [&](const Chunk<T>& chunk) {
    CgState<T> state;
    const T scale = chunk.scale();
    chunk.span.turn(state.begin(work.settings, scale, lam[chunk.item], chunk.sum(2), 0, warm));
    chunk.keep(state);
  });
}

template <class T>
__global__ void find_curvature(Work<T> work, const T* product) {
  for_chunks<T>(work, [&](const Chunk<T>& chunk) {
    if (!chunk.state().active()) return;
    chunk.publish(0, chunk.span.curvature(product + chunk.offset, chunk.state().lam()));
  });
}

template <class T>
__global__ void descend(Work<T> work, const T* product) {
  for_chunks<T>(work, [&](const Chunk<T>& chunk) {
    CgState<T> state = chunk.state();
    if (state.active()) {
      const Descent<T> descent = state.descend(chunk.sum(0));
      chunk.publish(1, chunk.span.descend(product + chunk.offset, state.lam(), descent));
    }
    if (chunk.leads()) work.halfway[chunk.item] = state;
  });
}

template <class T>
__global__ void turn(Work<T> work) {
  for_chunks<T>(work, [&](const Chunk<T>& chunk) {
    CgState<T> state = work.halfway[chunk.item];
    if (!state.active()) return;
    chunk.span.turn(state.turn(work.settings, chunk.sum(1)));
    chunk.keep(state);
  });
}

template <class T>
__global__ void unscale(Work<T> work, int64_t* iterations, T* relative_residual) {
  for_chunks<T>(work, [&](const Chunk<T>& chunk) {
    chunk.span.finish(chunk.state().unscale());
    if (!chunk.leads() || !iterations) return;
    iterations[chunk.item] = chunk.state().iterations();
    relative_residual[chunk.item] = chunk.state().relative_residual();
  });
}

template <class T>
void cg_start(Context& context, const CgStart<T>& op) {
  const DeviceGuard guard(context);
  GridCg<T>(context, op.vectors, op.settings).begin(op.start, op.lam);
}

template <class T>
void cg_step(Context& context, const CgStep<T>& op) {
  const DeviceGuard guard(context);
  GridCg<T>(context, op.vectors, op.settings).step(op.product);
}

template <class T>
void cg_finish(Context& context, const CgFinish<T>& op) {
  const DeviceGuard guard(context);
  GridCg<T>(context, op.vectors, CgSettings{}).finish(op.iterations, op.relative_residual);
}

}  // namespace

template <class T>
GridCg<T>::GridCg(Context& context, const CgVectors<T>& vectors, const CgSettings& settings,
                  Selection selection)
    : context_(context), work_{vectors, settings, selection, 0, 0, {}, nullptr} {
  // Every block reads all of its item's partial sums, so there must not be too many.
  work_.chunk = larger<int64_t>(2048, ceil_div(vectors.size, 1024 * kWarp) * kWarp);
  work_.chunks = larger<int64_t>(1, ceil_div(vectors.size, work_.chunk));
  const int64_t tasks = vectors.batch * work_.chunks;
  carve(context, [&](Arena& arena) {
    for (double*& partials : work_.partials) partials = arena.take<double>(tasks);
    work_.halfway = arena.take<CgState<T>>(vectors.batch);
  });
  grid_ = plan_grid(context, tasks, smaller(work_.chunk, vectors.size) / 4);
}

template <class T>
void GridCg<T>::begin(const T* start, const T* lam) const {
  launch(context_, grid_, find_peaks<T>, work_, start);
  launch(context_, grid_, scale_vectors<T>, work_, start);
  launch(context_, grid_, first_turn<T>, work_, lam, start != nullptr);
}

template <class T>
void GridCg<T>::step(const T* product) const {
  launch(context_, grid_, find_curvature<T>, work_, product);
  launch(context_, grid_, descend<T>, work_, product);
  launch(context_, grid_, turn<T>, work_);
}

template <class T>
void GridCg<T>::finish(int64_t* iterations, T* relative_residual) const {
  launch(context_, grid_, unscale<T>, work_, iterations, relative_residual);
}

template class GridCg<float>;
template class GridCg<double>;

RV_DEFINE_KERNEL(CgStart, cg_start)
RV_DEFINE_KERNEL(CgStep, cg_step)
RV_DEFINE_KERNEL(CgFinish, cg_finish)

}  // namespace rv::cuda
