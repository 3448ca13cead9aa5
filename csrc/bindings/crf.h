// Bindings of the correlation kernels and the grid CRF's solver.
#pragma once

#include "bindings/dispatch.h"
#include "ops/correlation.h"
#include "ops/crf.h"

namespace rv {

inline int view_size(const char* name, int64_t value, int64_t least, int64_t most = 1 << 20) {
  if (value < least || value > most) {
    throw py::value_error(std::string(name) + ": expected " + std::to_string(least) + " to " +
                          std::to_string(most) + ", got " + std::to_string(value));
  }
  return int(value);
}

struct CorrelationShapes {
  Shape features, volume;

  CorrelationShapes(Tensor some_features, Tensor some_volume)
      : features(shape_of(some_features, "features", 4)), volume(features) {
    volume[3] = shape_of(some_volume, "volume", 4)[3];
  }

  Shifts shifts(const Call& call, Tensor picks, int64_t start, int64_t step) const {
    if (step != 1 && step != -1) {
      throw py::value_error("step: expected 1 or -1, got " + std::to_string(step));
    }
    const int count = view_size("labels", volume[3], 1);
    if (!picks.is_none() && (start > 0 || count % 2 || count + 2 * start < 2)) {
      throw py::value_error("picks: expected the columns and rows of a centred window, got " +
                            std::to_string(count) + " labels from " + std::to_string(start));
    }
    return {features[0], features[1],
            features[2], view_size("channels", features[3], 1),
            count,       view_size("start", start, -(1 << 20)),
            int(step),   call.optional_input<int>(picks, "picks", volume)};
  }
};

inline void correlation_volume(const py::tuple& launch, Tensor left, Tensor right, Tensor picks,
                               int64_t start, int64_t step, double outside, Tensor volume) {
  Call call(launch, left);
  const CorrelationShapes shapes(left, volume);
  with_precision(left, [&](auto zero) {
    using T = decltype(zero);
    const CorrelationVolume<T> op{shapes.shifts(call, picks, start, step),
                                  call.input<T>(left, "left", shapes.features),
                                  call.input<T>(right, "right", shapes.features), T(outside),
                                  call.output<T>(volume, "volume", shapes.volume)};
    if (element_count(shapes.volume) > 0) dispatch(call, op);
  });
}

inline void correlation_adjoint(const py::tuple& launch, Tensor volume, Tensor features,
                                Tensor picks, int64_t start, int64_t step, bool to_right,
                                Tensor output) {
  Call call(launch, features);
  const CorrelationShapes shapes(features, volume);
  with_precision(features, [&](auto zero) {
    using T = decltype(zero);
    const CorrelationAdjoint<T> op{shapes.shifts(call, picks, start, step),
                                   call.input<T>(volume, "volume", shapes.volume),
                                   call.input<T>(features, "features", shapes.features), to_right,
                                   call.output<T>(output, "output", shapes.features)};
    if (element_count(shapes.volume) > 0) dispatch(call, op);
  });
}

inline void correlation_search(const py::tuple& launch, Tensor left, Tensor right, Tensor bias,
                               int64_t across, double outside, Tensor picks) {
  Call call(launch, left);
  const CorrelationShapes shapes(left, picks);
  with_precision(left, [&](auto zero) {
    using T = decltype(zero);
    const CorrelationSearch<T> op{shapes.shifts(call, picks, -view_size("across", across, 0), 1),
                                  call.input<T>(left, "left", shapes.features),
                                  call.input<T>(right, "right", shapes.features),
                                  call.optional_input<T>(bias, "bias", shapes.volume),
                                  T(outside),
                                  call.output<int>(picks, "picks", shapes.volume)};
    if (element_count(shapes.volume) > 0) dispatch(call, op);
  });
}

inline void crf_solve(const py::tuple& launch, Tensor costs, Tensor weights, Tensor p1, Tensor p2,
                      Tensor labels, Tensor bounds, Tensor beliefs) {
  Call call(launch, costs);
  const Shape volume = shape_of(costs, "costs", 4);
  const int64_t batch = volume[0], height = volume[1], width = volume[2];
  if (height * width == 0) {
    throw py::value_error("costs: expected an image with pixels, got shape " + describe(volume));
  }
  const int iterations = view_size("iterations", shape_of(bounds, "bounds", 2)[1], 1);
  with_precision(costs, [&](auto zero) {
    using T = decltype(zero);
    const CrfSolve<T> op{batch,
                         height,
                         width,
                         view_size("labels", volume[3], 1),
                         iterations,
                         call.input<T>(costs, "costs", volume),
                         call.input<T>(weights, "weights", {batch, 2, height, width}),
                         call.input<T>(p1, "p1", {batch}),
                         call.input<T>(p2, "p2", {batch}),
                         call.output<int64_t>(labels, "labels", {batch, height, width}),
                         call.output<T>(bounds, "bounds", {batch, iterations}),
                         call.optional_output<T>(beliefs, "beliefs", volume)};
    if (batch > 0) dispatch(call, op);
  });
}

inline void bind_crf(py::module_& m) {
  m.def("correlation_volume", &correlation_volume);
  m.def("correlation_adjoint", &correlation_adjoint);
  m.def("correlation_search", &correlation_search);
  m.def("crf_solve", &crf_solve);
}

}  // namespace rv
