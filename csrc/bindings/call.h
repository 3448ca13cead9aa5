// The checked view of a tensor, and the context of one call from Python. No torch header is
// used, so one binary serves every torch version.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <string>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "common/complex.h"
#include "kernel.h"

namespace rv {

namespace py = pybind11;

using Shape = std::vector<int64_t>;
using Tensor = py::handle;

template <class Element>
constexpr const char* kDtypeName = nullptr;
template <>
constexpr const char* kDtypeName<bool> = "bool";
template <>
constexpr const char* kDtypeName<unsigned char> = "uint8";
template <>
constexpr const char* kDtypeName<int> = "int32";
template <>
constexpr const char* kDtypeName<int64_t> = "int64";
template <>
constexpr const char* kDtypeName<float> = "float32";
template <>
constexpr const char* kDtypeName<double> = "float64";
template <>
constexpr const char* kDtypeName<Complex<float>> = "complex64";
template <>
constexpr const char* kDtypeName<Complex<double>> = "complex128";

// Both live as long as the interpreter, and are looked up once.
#define RV_INTERNED(text)                                            \
  ([] {                                                              \
    static const py::handle name = PyUnicode_InternFromString(text); \
    return name;                                                     \
  }())

template <class Element>
py::handle torch_dtype() {
  static PyObject* dtype = nullptr;
  if (!dtype)
    dtype = py::object(py::module_::import("torch").attr(kDtypeName<Element>)).release().ptr();
  return dtype;
}

template <class Element>
bool holds(py::handle tensor) {
  return torch_dtype<Element>().is(py::getattr(tensor, RV_INTERNED("dtype")));
}

inline std::string describe(const Shape& shape) {
  std::string text = "(";
  for (size_t i = 0; i < shape.size(); ++i) text += (i ? ", " : "") + std::to_string(shape[i]);
  return text + ")";
}

inline Shape shape_of(py::handle tensor) {
  const py::tuple sizes = tensor.attr(RV_INTERNED("shape"));
  Shape shape(sizes.size());
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = sizes[i].cast<int64_t>();
  return shape;
}

inline Shape shape_of(py::handle tensor, const char* name, size_t rank) {
  Shape shape = shape_of(tensor);
  if (shape.size() != rank) {
    throw py::value_error(std::string(name) + ": expected " + std::to_string(rank) +
                          " dimensions, got shape " + describe(shape));
  }
  return shape;
}

inline int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

// Calls body(float{}) or body(double{}), after the precision of a real or complex tensor.
template <class Body>
void with_precision(py::handle tensor, Body body) {
  if (holds<double>(tensor) || holds<Complex<double>>(tensor)) return body(double{});
  body(float{});
}

class Call : public Context {
 public:
  // `launch` is (threads, stream). Every tensor of the call must be on the device of `anchor`.
  Call(const py::tuple& launch, py::handle anchor)
      : Context{std::max(1, launch[0].cast<int>()), 0,
                reinterpret_cast<void*>(launch[1].cast<uintptr_t>()), &Call::allocate_scratch},
        anchor_(anchor),
        torch_device_(anchor.attr(RV_INTERNED("device"))),
        on_gpu_(anchor.attr(RV_INTERNED("is_cuda")).cast<bool>()) {
    if (on_gpu_) {
      device = torch_device_.attr("index").cast<int>();
    } else if (!anchor.attr(RV_INTERNED("is_cpu")).cast<bool>()) {
      throw py::value_error("expected a CPU or CUDA tensor, got one on " + text(torch_device_));
    }
  }

  bool on_gpu() const { return on_gpu_; }

  template <class Element>
  const Element* input(py::handle tensor, const char* name, const Shape& shape) const {
    const auto problem = [&](const std::string& expected, const std::string& actual) {
      return std::string(name) + ": expected " + expected + ", got " + actual;
    };
    if (!holds<Element>(tensor)) {
      throw py::type_error(problem(text(torch_dtype<Element>()), text(tensor.attr("dtype"))));
    }
    if (const Shape actual = shape_of(tensor); actual != shape) {
      throw py::value_error(problem("shape " + describe(shape), describe(actual)));
    }
    if (!tensor.is(anchor_) && !torch_device_.equal(tensor.attr(RV_INTERNED("device")))) {
      throw py::value_error(problem("device " + text(torch_device_), text(tensor.attr("device"))));
    }
    const auto ask = [&](py::handle method) {
      return call_method(tensor, method).ptr() == Py_True;
    };
    if (!ask(RV_INTERNED("is_contiguous")) || ask(RV_INTERNED("is_conj")) ||
        ask(RV_INTERNED("is_neg"))) {
      throw py::value_error(problem("a contiguous tensor", "a strided or lazily conjugated one"));
    }
    void* data = address(tensor);
    if (!data && element_count(shape) > 0) {
      throw py::value_error(problem("a tensor with memory", "one without"));
    }
    return static_cast<const Element*>(data);
  }

  template <class Element>
  const Element* optional_input(py::handle tensor, const char* name, const Shape& shape) const {
    return tensor.is_none() ? nullptr : input<Element>(tensor, name, shape);
  }

  template <class Element>
  Element* output(py::handle tensor, const char* name, const Shape& shape) const {
    Element* data = const_cast<Element*>(input<Element>(tensor, name, shape));
    prefer_huge_pages(data, element_count(shape) * sizeof(Element));
    return data;
  }

  template <class Element>
  Element* optional_output(py::handle tensor, const char* name, const Shape& shape) const {
    return tensor.is_none() ? nullptr : output<Element>(tensor, name, shape);
  }

 private:
  py::handle anchor_;
  py::object torch_device_;
  bool on_gpu_;
  std::vector<py::object> scratch_;

  static std::string text(py::handle value) { return py::str(value); }

  static py::object call_method(py::handle object, py::handle method) {
    PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), method.ptr());
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  static void* address(py::handle tensor) {
    return PyLong_AsVoidPtr(call_method(tensor, RV_INTERNED("data_ptr")).ptr());
  }

  // Faulting in fresh memory 4 KB at a time can cost more than the kernel that fills it.
  void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) const {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t kHugePage = 2 << 20;
    if (on_gpu_ || bytes < 2 * kHugePage) return;
    const uintptr_t start = reinterpret_cast<uintptr_t>(data);
    const uintptr_t first = (start + kHugePage - 1) & ~(kHugePage - 1);
    madvise(reinterpret_cast<void*>(first), (start + bytes - first) & ~(kHugePage - 1),
            MADV_HUGEPAGE);
#endif
  }

  static void* allocate_scratch(Context& context, size_t bytes) {
    Call& call = static_cast<Call&>(context);
    py::gil_scoped_acquire gil;
    call.scratch_.push_back(call.anchor_.attr(RV_INTERNED("new_empty"))(
        bytes, py::arg("dtype") = torch_dtype<unsigned char>()));
    void* data = address(call.scratch_.back());
    call.prefer_huge_pages(data, bytes);
    return data;
  }
};

}  // namespace rv
