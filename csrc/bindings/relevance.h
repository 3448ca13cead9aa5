// Binding of the relevance vector machine, which works on NumPy arrays and on the CPU only.
#pragma once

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
  Element* view(const py::buffer& array, const char* name, const Shape& shape) {
    const py::buffer_info& info = views_.emplace_back(array.request(!std::is_const_v<Element>));
    using Plain = std::remove_const_t<Element>;
    if (!info.item_type_is_equivalent_to<Plain>()) {
      throw py::type_error(std::string(name) + ": expected " + kDtypeName<Plain> +
                           ", got the format " + info.format);
    }
    if (const Shape actual(info.shape.begin(), info.shape.end()); actual != shape) {
      throw py::value_error(std::string(name) + ": expected shape " + describe(shape) + ", got " +
                            describe(actual));
    }
    if (!PyBuffer_IsContiguous(info.view(), 'C')) {
      throw py::value_error(std::string(name) + ": expected a contiguous array, got a strided one");
    }
    return static_cast<Element*>(info.ptr);
  }

 private:
  struct alignas(64) Line {
    unsigned char bytes[64];
  };
  std::vector<py::buffer_info> views_;
  std::vector<std::unique_ptr<Line[]> > scratch_;

  static void* allocate_scratch(Context& context, size_t bytes) {
    auto& scratch = static_cast<ArrayCall&>(context).scratch_;
    return scratch.emplace_back(new Line[bytes / sizeof(Line) + 1]).get();
  }
};

// `totals` holds the energies and the correlations, `weights` the variances and the mean, and
// `factors` S and Q.
inline py::tuple relevance_fit(py::buffer table, py::buffer totals, int64_t samples,
                               double noise_variance, double penalty, double discount, double tol,
                               int64_t max_steps, int64_t size, py::buffer active,
                               py::buffer weights, py::buffer products, py::buffer root,
                               py::buffer factors) {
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
  for (int64_t p = 0; p < size; ++p) {
    if (features[p] < 0 || features[p] >= width - 1) {
      throw py::value_error("active: expected 0 to " + std::to_string(width - 2) + ", got " +
                            std::to_string(features[p]));
    }
  }
  RelevanceResult result{};
  const RelevanceFit op{data[0],
                        width - 1,
                        room,
                        size,
                        call.view<const double>(table, "table", data),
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
  {
    const py::gil_scoped_release unlocked;
    dispatch_cpu(call, op);
  }
  return py::make_tuple(result.size, result.steps, result.noise_variance, result.converged);
}

inline void bind_relevance(py::module_& m) { m.def("relevance_fit", &relevance_fit); }

#endif

}  // namespace rv
