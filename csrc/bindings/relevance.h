// Binding of the relevance vector machine, which works on NumPy arrays and on the CPU only.
#pragma once

#include <array>
#include <cstring>
#include <memory>

#include "bindings/dispatch.h"
#include "ops/relevance.h"

namespace rv {

#ifdef RV_EMULATED
inline void bind_relevance(py::module_&) {}
#else

// Checked views of arrays, and scratch memory, that live as long as one call.
class ArrayCall : public Context {
 public:
  ArrayCall() : Context{1, 0, nullptr, &ArrayCall::allocate_scratch} {}

  template <class Element>
  Element* view(py::handle array, const char* name, std::initializer_list<int64_t> shape) {
    using Plain = std::remove_const_t<Element>;
    Py_buffer& buffer = views_.at(used_++).buffer;
    const int flags = PyBUF_RECORDS_RO | (std::is_const_v<Element> ? 0 : PyBUF_WRITABLE);
    if (PyObject_GetBuffer(array.ptr(), &buffer, flags)) throw py::error_already_set();
    const auto problem = [&](const std::string& expected, const std::string& actual) {
      return std::string(name) + ": expected " + expected + ", got " + actual;
    };
    const char* formats = std::is_integral_v<Plain> ? "lq" : "d";
    if (buffer.itemsize != sizeof(Plain) || !std::strchr(formats, buffer.format[0])) {
      throw py::type_error(problem(kDtypeName<Plain>, py::str(array.attr("dtype"))));
    }
    if (!std::equal(shape.begin(), shape.end(), buffer.shape, buffer.shape + buffer.ndim)) {
      throw py::value_error(problem("shape " + describe(shape), describe(shape_of(array))));
    }
    if (!PyBuffer_IsContiguous(&buffer, 'C')) {
      throw py::value_error(problem("a contiguous array", "a strided one"));
    }
    return static_cast<Element*>(buffer.buf);
  }

  template <class Op>
  void run(const Op& op) {
    const py::gil_scoped_release unlocked;
    dispatch_cpu(*this, op);
  }

 private:
  struct View {
    Py_buffer buffer{};
    ~View() { PyBuffer_Release(&buffer); }
  };
  struct alignas(64) Line {
    unsigned char bytes[64];
  };
  std::array<View, 8> views_;
  size_t used_ = 0;
  std::vector<std::unique_ptr<Line[]> > scratch_;

  static void* allocate_scratch(Context& context, size_t bytes) {
    auto& scratch = static_cast<ArrayCall&>(context).scratch_;
    return scratch.emplace_back(new Line[bytes / sizeof(Line) + 1]).get();
  }
};

inline void check_active(const int64_t* active, int64_t size, int64_t features) {
  for (int64_t p = 0; p < size; ++p) {
    if (active[p] < 0 || active[p] >= features) {
      throw py::value_error("active: expected 0 to " + std::to_string(features - 1) + ", got " +
                            std::to_string(active[p]));
    }
  }
}

// `totals` holds the energies and the correlations, `weights` the variances and the mean, and
// `factors` S and Q.
inline py::tuple relevance_fit(py::handle table, py::handle totals, int64_t samples,
                               double noise_variance, double penalty, double discount, double tol,
                               int64_t max_steps, int64_t size, py::handle active,
                               py::handle weights, py::handle products, py::handle root,
                               py::handle factors) {
  const Shape data = shape_of(table, "table", 2);
  const int64_t width = data[1], room = py::len(active);
  if (width < 2 || samples < 1 || size < 0 || size > room) {
    throw py::value_error("expected a feature, a sample and a size of 0 to " +
                          std::to_string(room) + ", got " + describe({width - 1, samples, size}));
  }
  ArrayCall call;
  const double* sums = call.view<const double>(totals, "totals", {2, width});
  int64_t* features = call.view<int64_t>(active, "active", {room});
  double* moments = call.view<double>(weights, "weights", {2, room});
  double* statistics = call.view<double>(factors, "factors", {2, width});
  check_active(features, size, width - 1);
  RelevanceResult result{};
  const RelevanceFit op{data[0],
                        width - 1,
                        room,
                        size,
                        call.view<const double>(table, "table", {data[0], width}),
                        sums,
                        sums + width,
                        double(samples),
                        noise_variance,
                        penalty,
                        discount,
                        tol,
                        max_steps,
                        features,
                        moments,
                        call.view<double>(products, "products", {room, width}),
                        moments + room,
                        call.view<double>(root, "root", {room, room}),
                        statistics,
                        statistics + width,
                        &result};
  call.run(op);
  return py::make_tuple(result.size, result.steps, result.noise_variance, result.converged);
}

inline void relevance_draw(py::handle active, py::handle mean, py::handle root, py::handle products,
                           py::handle factors, double noise_variance, double precision,
                           double uniform, py::handle noise, py::handle weights) {
  const int64_t size = py::len(active), features = py::len(weights);
  ArrayCall call;
  const int64_t* chosen = call.view<const int64_t>(active, "active", {size});
  check_active(chosen, size, features);
  const double* statistics = call.view<const double>(factors, "factors", {2, features + 1});
  call.run(RelevanceDraw{features, size, chosen, call.view<const double>(mean, "mean", {size}),
                         call.view<const double>(root, "root", {size, size}),
                         call.view<const double>(products, "products", {size, features + 1}),
                         statistics, statistics + features + 1, noise_variance, precision, uniform,
                         call.view<const double>(noise, "noise", {size + 1}),
                         call.view<double>(weights, "weights", {features})});
}

inline Whitened view_whitened(ArrayCall& call, py::handle table, py::handle whitener, int64_t rows,
                              int64_t spare, int64_t features, double floor) {
  const int64_t capacity = py::len(table);
  if (features < 1 || rows < 0 || rows > capacity - spare) {
    throw py::value_error("expected a feature and 0 to " + std::to_string(capacity - spare) +
                          " rows, got " + describe({features, rows}));
  }
  return {rows,
          features,
          capacity,
          floor,
          call.view<double>(table, "table", {capacity, features + 1}),
          call.view<double>(whitener, "whitener", {capacity, capacity})};
}

inline void whitened_append(py::handle table, py::handle whitener, int64_t rows, double floor,
                            py::handle row, py::handle totals) {
  const int64_t width = py::len(row);
  ArrayCall call;
  call.run(WhitenedAppend{view_whitened(call, table, whitener, rows, 1, width - 1, floor),
                          call.view<const double>(row, "row", {width}),
                          call.view<double>(totals, "totals", {2, width})});
}

inline void whitened_draw(py::handle table, py::handle whitener, int64_t rows, double floor,
                          py::handle noise, py::handle weights) {
  const int64_t features = py::len(weights);
  ArrayCall call;
  call.run(WhitenedDraw{view_whitened(call, table, whitener, rows, 0, features, floor),
                        call.view<const double>(noise, "noise", {features + rows}),
                        call.view<double>(weights, "weights", {features})});
}

inline void invert_lower(py::handle lower, py::handle inverse) {
  const int64_t size = py::len(lower);
  ArrayCall call;
  call.run(InvertLower{size, call.view<const double>(lower, "lower", {size, size}),
                       call.view<double>(inverse, "inverse", {size, size})});
}

inline void bind_relevance(py::module_& m) {
  m.def("invert_lower", &invert_lower);
  m.def("relevance_fit", &relevance_fit);
  m.def("relevance_draw", &relevance_draw);
  m.def("whitened_append", &whitened_append);
  m.def("whitened_draw", &whitened_draw);
}

#endif

}  // namespace rv
