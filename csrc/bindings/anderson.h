// Bindings of Anderson mixing and of the fixed-point step.
#pragma once

#include "bindings/dispatch.h"
#include "ops/anderson.h"

namespace rv {

inline void check_memory(const char* name, int64_t memory, int least) {
  if (memory < least || memory > kMaxMemory) {
    throw py::value_error(std::string(name) + ": expected " + std::to_string(least) + " to " +
                          std::to_string(kMaxMemory) + ", got " + std::to_string(memory));
  }
}

inline void anderson_mix(const py::tuple& launch, Tensor x, Tensor fx, double ridge, double beta,
                         Tensor mixed) {
  Call call(launch, x);
  const Shape shape = shape_of(x, "x", 3);
  check_memory("the number of iterates", shape[1], 1);
  with_precision(x, [&](auto zero) {
    using T = decltype(zero);
    const AndersonMix<T> op{shape[0],
                            shape[2],
                            int(shape[1]),
                            ridge,
                            beta,
                            call.input<T>(x, "x", shape),
                            call.input<T>(fx, "fx", shape),
                            call.output<T>(mixed, "mixed", {shape[0], shape[2]})};
    if (op.batch > 0 && op.size > 0) dispatch(call, op);
  });
}

// The shapes of one item's history and state.
inline py::tuple fixed_point_layout(int64_t size, int memory) {
  check_memory("memory", memory, 0);
  return py::make_tuple(history_rows(memory), history_stride(size), fixed_point_state_size(memory));
}

// `work` is (history, state, active, converged, iterations, residual).
inline void fixed_point_step(const py::tuple& launch, Tensor x, Tensor fx, Tensor previous,
                             Tensor next, const py::tuple& work, int memory, bool broyden,
                             double ridge, double beta, double tol, bool last) {
  Call call(launch, x);
  const Shape shape = shape_of(x, "x", 2);
  const int64_t batch = shape[0], size = shape[1];
  check_memory("memory", memory, 0);
  with_precision(x, [&](auto zero) {
    using T = decltype(zero);
    const FixedPointStep<T> op{
        batch,
        size,
        {memory, broyden, ridge, beta, tol, last},
        call.input<T>(x, "x", shape),
        call.input<T>(fx, "fx", shape),
        call.input<T>(previous, "previous", shape),
        call.output<T>(next, "next", shape),
        call.output<T>(work[0], "history", {batch, history_rows(memory), history_stride(size)}),
        call.output<double>(work[1], "state", {batch, fixed_point_state_size(memory)}),
        call.output<bool>(work[2], "active", {batch}),
        call.output<bool>(work[3], "converged", {batch}),
        call.output<int64_t>(work[4], "iterations", {batch}),
        call.output<T>(work[5], "residual", {batch})};
    if (batch > 0) dispatch(call, op);
  });
}

inline void bind_anderson(py::module_& m) {
  m.def("anderson_mix", &anderson_mix);
  m.def("fixed_point_layout", &fixed_point_layout);
  m.def("fixed_point_step", &fixed_point_step);
}

}  // namespace rv
