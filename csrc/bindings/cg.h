// Bindings of the conjugate-gradient updates.
#pragma once

#include "bindings/dispatch.h"
#include "ops/cg.h"

namespace rv {

inline CgSettings view_settings(double tol, int64_t max_iter, bool measure) {
  if (!(tol >= 0) || max_iter < 0 || max_iter > INT32_MAX) {
    throw py::value_error("expected tol >= 0 and max_iter from 0 to 2**31 - 1, got " +
                          std::to_string(tol) + " and " + std::to_string(max_iter));
  }
  return {tol, max_iter, measure};
}

// A real or complex tensor shaped like `rhs`, as reals.
template <class T>
T* view_reals(const Call& call, Tensor tensor, const char* name, Tensor rhs) {
  const Shape shape = shape_of(rhs);
  if (!holds<Complex<T>>(rhs)) return const_cast<T*>(call.input<T>(tensor, name, shape));
  return reinterpret_cast<T*>(const_cast<Complex<T>*>(call.input<Complex<T>>(tensor, name, shape)));
}

// `work` is (rhs, value, residual, direction, state, active).
template <class T>
CgVectors<T> view_cg(const Call& call, const py::tuple& work) {
  const Tensor rhs = work[0];
  const Shape shape = shape_of(rhs);
  if (shape.empty()) throw py::value_error("rhs: expected a batch axis, got shape ()");
  const int64_t batch = shape[0];
  const int64_t size = element_count({shape.begin() + 1, shape.end()});
  return {batch,
          holds<Complex<T>>(rhs) ? 2 * size : size,
          view_reals<T>(call, rhs, "rhs", rhs),
          view_reals<T>(call, work[1], "value", rhs),
          view_reals<T>(call, work[2], "residual", rhs),
          view_reals<T>(call, work[3], "direction", rhs),
          call.output<double>(work[4], "state", {batch, kCgStateSize}),
          call.output<bool>(work[5], "active", {batch})};
}

// Runs the kernel whose arguments make_op(call, vectors) gives.
template <class MakeOp>
void run_cg(const py::tuple& launch, const py::tuple& work, MakeOp make_op) {
  Call call(launch, work[0]);
  with_precision(work[0], [&](auto zero) {
    const auto op = make_op(call, view_cg<decltype(zero)>(call, work), zero);
    if (op.vectors.batch > 0) dispatch(call, op);
  });
}

inline void cg_start(const py::tuple& launch, const py::tuple& work, Tensor lam, Tensor start,
                     double tol, int64_t max_iter, bool measure) {
  run_cg(launch, work, [&](const Call& call, auto vectors, auto zero) {
    using T = decltype(zero);
    return CgStart<T>{vectors, view_settings(tol, max_iter, measure),
                      start.is_none() ? nullptr : view_reals<T>(call, start, "start", work[0]),
                      call.input<T>(lam, "lam", {vectors.batch})};
  });
}

inline void cg_step(const py::tuple& launch, const py::tuple& work, Tensor product, double tol,
                    int64_t max_iter, bool measure) {
  run_cg(launch, work, [&](const Call& call, auto vectors, auto zero) {
    using T = decltype(zero);
    return CgStep<T>{vectors, view_settings(tol, max_iter, measure),
                     view_reals<T>(call, product, "product", work[0])};
  });
}

inline void cg_finish(const py::tuple& launch, const py::tuple& work, Tensor iterations,
                      Tensor residual) {
  run_cg(launch, work, [&](const Call& call, auto vectors, auto zero) {
    using T = decltype(zero);
    return CgFinish<T>{vectors, call.output<int64_t>(iterations, "iterations", {vectors.batch}),
                       call.output<T>(residual, "residual", {vectors.batch})};
  });
}

inline void bind_cg(py::module_& m) {
  m.attr("cg_state_size") = kCgStateSize;
  m.def("cg_start", &cg_start);
  m.def("cg_step", &cg_step);
  m.def("cg_finish", &cg_finish);
}

}  // namespace rv
