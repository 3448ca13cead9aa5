// Bindings of the score tables.
#pragma once

#include "bindings/dispatch.h"
#include "ops/cut_scores.h"

namespace rv {

template <class T>
PairBlock<T> view_pairs(const Call& call, Tensor features, Tensor ranks) {
  const Shape shape = shape_of(features, "features", 4);
  const int64_t frames = ranks.is_none() ? shape[1] : shape_of(ranks, "ranks", 2)[1];
  if (shape[1] > frames || shape[2] > frames) {
    throw py::value_error("features: expected pairs of at most " + std::to_string(frames) +
                          " frames, got shape " + describe(shape));
  }
  return {shape[0],
          frames,
          shape[1],
          shape[2],
          shape[3],
          call.input<T>(features, "features", shape),
          call.optional_input<int64_t>(ranks, "ranks", {shape[0], frames})};
}

inline FrameSums view_frame_sums(const Call& call, Tensor sums) {
  const Shape shape = shape_of(sums, "sums", 3);
  if (shape[1] < 2 || shape[2] < kTallies) {
    throw py::value_error("sums: expected at least 2 frames and " + std::to_string(kTallies) +
                          " columns, got shape " + describe(shape));
  }
  return {shape[0], shape[1], shape[2], call.input<double>(sums, "sums", shape)};
}

inline void cut_sums(const py::tuple& launch, Tensor change, Tensor features, Tensor ranks,
                     Tensor sums) {
  Call call(launch, features);
  with_precision(features, [&](auto zero) {
    using T = decltype(zero);
    const PairBlock<T> b = view_pairs<T>(call, features, ranks);
    const CutSums<T> op{b, call.input<T>(change, "change", {b.batch, b.rows, b.columns}),
                        call.output<double>(sums, "sums", {b.batch, b.frames, b.width()})};
    if (b.batch * b.frames > 0) dispatch(call, op);
  });
}

inline void cut_sums_backward(const py::tuple& launch, Tensor gradient, Tensor features,
                              Tensor ranks, Tensor change_gradient, Tensor features_gradient) {
  Call call(launch, features);
  with_precision(features, [&](auto zero) {
    using T = decltype(zero);
    const PairBlock<T> b = view_pairs<T>(call, features, ranks);
    const CutSumsBackward<T> op{
        b, call.input<double>(gradient, "gradient", {b.batch, b.frames, b.width()}),
        call.output<T>(change_gradient, "change_gradient", {b.batch, b.rows, b.columns}),
        call.output<T>(features_gradient, "features_gradient", shape_of(features))};
    if (b.batch * b.rows * b.columns > 0) dispatch(call, op);
  });
}

inline void cut_tables(const py::tuple& launch, Tensor sums, Tensor tables) {
  Call call(launch, sums);
  with_precision(tables, [&](auto zero) {
    using T = decltype(zero);
    const FrameSums s = view_frame_sums(call, sums);
    const CutTables<T> op{s, call.output<T>(tables, "tables", {kTables, s.batch, s.frames - 1})};
    if (s.batch > 0) dispatch(call, op);
  });
}

inline void cut_tables_backward(const py::tuple& launch, Tensor gradient, Tensor sums,
                                Tensor sums_gradient) {
  Call call(launch, sums);
  with_precision(gradient, [&](auto zero) {
    using T = decltype(zero);
    const FrameSums s = view_frame_sums(call, sums);
    const CutTablesBackward<T> op{
        s, call.input<T>(gradient, "gradient", {kTables, s.batch, s.frames - 1}),
        call.output<double>(sums_gradient, "sums_gradient", shape_of(sums))};
    if (s.batch > 0) dispatch(call, op);
  });
}

inline void bind_cut_scores(py::module_& m) {
  m.def("cut_sums", &cut_sums);
  m.def("cut_sums_backward", &cut_sums_backward);
  m.def("cut_tables", &cut_tables);
  m.def("cut_tables_backward", &cut_tables_backward);
}

}  // namespace rv
