#include "cpu/cg.h"

namespace rv::RV_TARGET {
namespace {

constexpr int64_t kChunk = 8192;

// Calls body(solver, span, state, item) for each item, and keeps the state that it leaves.
template <class T, class Body>
void for_systems(Context& context, const CgVectors<T>& v, const CgSettings& settings, Body body) {
  const Schedule schedule(context, v.batch, larger<int64_t>(1, ceil_div(v.size, kChunk)),
                          6 * v.size / kLanes<T>);
  schedule.run(context, [&](Team team, Arena& shared, Arena&) {
    return [&, team,
            solver = TeamCg<T>(settings, v.size, kChunk, team, shared)](int64_t item) mutable {
      const int64_t offset = item * v.size;
      const CgSpan<T> span{v.size, v.rhs + offset, v.value + offset, v.residual + offset,
                           v.direction + offset};
      CgState<T>& kept = reinterpret_cast<CgState<T>*>(v.state)[item];
      CgState<T> state = kept;
      team.sync();
      body(solver, span, state, item, team.rank == 0);
      if (team.rank != 0) return;
      kept = state;
      v.active[item] = state.active();
    };
  });
}

template <class T>
void cg_start(Context& context, const CgStart<T>& op) {
  for_systems(context, op.vectors, op.settings,
              [&](TeamCg<T>& solver, const CgSpan<T>& span, CgState<T>& state, int64_t item, bool) {
                state = solver.begin(span, op.start ? op.start + item * span.size : nullptr,
                                     op.lam[item]);
              });
}

template <class T>
void cg_step(Context& context, const CgStep<T>& op) {
  for_systems(context, op.vectors, op.settings,
              [&](TeamCg<T>& solver, const CgSpan<T>& span, CgState<T>& state, int64_t item, bool) {
                if (state.active()) solver.step(span, op.product + item * span.size, state);
              });
}

template <class T>
void cg_finish(Context& context, const CgFinish<T>& op) {
  for_systems(
      context, op.vectors, CgSettings{},
      [&](TeamCg<T>& solver, const CgSpan<T>& span, CgState<T>& state, int64_t item, bool leader) {
        solver.finish(span, state);
        if (!leader || !op.iterations) return;
        op.iterations[item] = state.iterations();
        op.relative_residual[item] = state.relative_residual();
      });
}

}  // namespace

RV_DEFINE_KERNEL(CgStart, cg_start)
RV_DEFINE_KERNEL(CgStep, cg_step)
RV_DEFINE_KERNEL(CgFinish, cg_finish)

}  // namespace rv::RV_TARGET
