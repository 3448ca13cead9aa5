#include "cuda/poll.cuh"
#include "cuda/sense_operator.cuh"

namespace rv::cuda {
namespace {

template <class T>
RV_INLINE T* reals(Complex<T>* data) {
  return reinterpret_cast<T*>(data);
}

template <class T>
RV_INLINE const T* reals(const Complex<T>* data) {
  return reinterpret_cast<const T*>(data);
}

template <class T>
struct LineSystem {
  LineNormal<T> normal;
  Complex<T>*rhs, *value, *residual, *direction, *product;

  RV_INLINE LineSystem(const TilePlan<T>& plan, Arena& arena)
      : normal(plan, arena),
        rhs(arena.take<Complex<T>>(plan.fft.size)),
        value(arena.take<Complex<T>>(plan.fft.size)),
        residual(arena.take<Complex<T>>(plan.fft.size)),
        direction(arena.take<Complex<T>>(plan.fft.size)),
        product(arena.take<Complex<T>>(plan.fft.size)) {}
};

// The whole solve in one launch: a block takes a line, and its threads keep identical states.
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    solve_lines(SenseSolve<T> op, LineGeometry lines, TilePlan<T> plan, Workspace workspace,
                Selection selection, LineTotals* totals) {
  const Encoding<T>& e = op.encoding;
  Arena arena = workspace.arena();
  const LineSystem<T> s(plan, arena);
  const CgSpan<T> span{2 * lines.size, reals(s.rhs), reals(s.value), reals(s.residual),
                       reals(s.direction)};
  const T* start = op.start ? span.value : nullptr;
  s.normal.for_lines(e, lines, selection, [&](int64_t task, int64_t item, int64_t offset) {
    const int64_t first = item * e.pixels() + offset;
    for_threads(lines.size, [&](int j) {
      s.rhs[j] = op.rhs[first + j * lines.point_stride];
      if (op.start) s.value[j] = op.start[first + j * lines.point_stride];
    });
    double background = 0;
    for_threads(kBackgroundSamples, [&](int sample) {
      background += background_share(op.rhs + item * e.pixels(), e.pixels(), lines.size, sample);
    });
    background = block_sum(background);

    const double rhs_peak = span.peak(span.rhs);
    const T scale = cg_scale<T>(rhs_peak, span.peak(start)), lam = op.lam[item];
    CgState<T> state;
    span.turn(state.begin(op.settings, scale, lam, span.begin(scale, start), background, start));
    while (state.active()) {
      __syncthreads();
      s.normal.apply(e, lines, item, offset, s.direction, s.product, 1);
      const Descent<T> descent = state.descend(span.curvature(reals(s.product), lam));
      span.turn(state.turn(op.settings, span.descend(reals(s.product), lam, descent)));
    }
    span.finish(state.unscale());
    __syncthreads();
    for_threads(lines.size, [&](int j) { op.value[first + j * lines.point_stride] = s.value[j]; });
    if (totals && threadIdx.x == 0) totals[task] = LineTotals::of(state);
  });
}

template <class T>
__global__ void report_lines(SenseSolve<T> op, int count, Selection selection,
                             const LineTotals* totals) {
  for_block_tasks(op.encoding.batch, [&](int64_t item) {
    if (!selection.has(item)) return;
    LineTotals own{};
    for_threads(count, [&](int line) { own.add(totals[item * count + line]); });
    const LineTotals all{block_sum(own.rhs), block_sum(own.residual),
                         int64_t(block_max(double(own.iterations)))};
    if (threadIdx.x == 0) all.report(op, item);
  });
}

template <class T>
void solve_plane(Context& context, const SenseSolve<T>& op, Selection selection) {
  const Encoding<T>& e = op.encoding;
  Complex<T>*direction, *product;
  const CgVectors<T> vectors = carve(context, [&](Arena& arena) {
    direction = arena.take<Complex<T>>(e.batch * e.pixels());
    product = arena.take<Complex<T>>(e.batch * e.pixels());
    return CgVectors<T>{e.batch,
                        2 * e.pixels(),
                        reals(op.rhs),
                        reals(op.value),
                        arena.take<T>(2 * e.batch * e.pixels()),
                        reals(direction),
                        arena.take<double>(e.batch * kCgStateSize),
                        arena.take<bool>(e.batch)};
  });
  const PlaneOperator<T> normal(context, e, Product::kNormal, selection);
  const GridCg<T> solver(context, vectors, op.settings, selection);
  solver.begin(reals(op.start), op.lam);
  // Steps of a finished item change nothing, so the host need not ask after each one.
  constexpr int kStepsPerPoll = 4;
  for (int64_t step = 0; step < cg_step_limit(op.settings, op.start); ++step) {
    const bool poll = op.settings.tol > 0 && step % kStepsPerPoll == 0;
    if (poll && !any_active(context, vectors.active, e.batch)) break;
    normal.apply(direction, product);
    solver.step(reals(product));
  }
  solver.finish(op.iterations, op.relative_residual);
}

template <class T>
void sense_solve(Context& context, const SenseSolve<T>& op) {
  const DeviceGuard guard(context);
  const Encoding<T>& e = op.encoding;
  const Layouts layouts(context, e);
  for_line_layouts(
      e, layouts, [&](LineGeometry lines, const TilePlan<T>& plan, Selection selection) {
        const int64_t tasks = e.batch * lines.count;
        const auto take_totals = [&](Arena& arena) { return arena.take<LineTotals>(tasks); };
        LineTotals* totals = op.iterations ? carve(context, take_totals) : nullptr;
        const Grid grid = plan_tiles<LineSystem<T>>(context, tasks, plan);
        launch(context, grid, solve_lines<T>, op, lines, plan, grid.workspace, selection, totals);
        if (!totals) return;
        launch(context, plan_grid(context, e.batch, lines.count), report_lines<T>, op, lines.count,
               selection, totals);
      });
  if (layouts.may_have(Layout::kPlane)) solve_plane(context, op, layouts.select(Layout::kPlane));
}

}  // namespace

RV_DEFINE_KERNEL(SenseSolve, sense_solve)

}  // namespace rv::cuda
