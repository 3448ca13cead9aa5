// The bindings. Each checks its tensors, then runs one kernel; Python allocates the outputs.
#include "dispatch.h"

#ifndef RV_CUDA_ARCHITECTURES
#define RV_CUDA_ARCHITECTURES ""
#endif

namespace rv {
namespace {

using Tensor = py::handle;

template <class T>
Encoding<T> view_encoding(const Call& call, const Shape& image, Tensor mask, Tensor maps) {
  const int64_t batch = image[0], height = image[2], width = image[3];
  if (std::min(height, width) < 1 || std::max(height, width) > kLongestSide) {
    throw py::value_error("expected image sides from 1 to " + std::to_string(kLongestSide) +
                          ", got shape " + describe(image));
  }
  Encoding<T> e{};
  e.batch = batch, e.coils = 1, e.height = int(height), e.width = int(width);
  if (!maps.is_none()) {
    const Shape actual = shape_of(maps, "maps", 4);
    const bool shared = actual[0] == 1;
    e.coils = std::max<int64_t>(1, actual[1]);
    e.maps = call.input<Complex<T>>(maps, "maps", {shared ? 1 : batch, e.coils, height, width});
    e.maps_item = shared ? 0 : e.coils * e.pixels();
  }
  Shape shape = shape_of(mask, "mask", 4);
  const Shape kspace{batch, e.coils, height, width};
  int64_t* strides[] = {&e.mask_item, &e.mask_coil, &e.mask_row, &e.mask_column};
  for (int64_t axis = 3, stride = 1; axis >= 0; stride *= shape[axis--]) {
    if (shape[axis] != 1) shape[axis] = kspace[axis], *strides[axis] = stride;
  }
  e.mask = call.input<T>(mask, "mask", shape);
  return e;
}

template <Product kProduct>
void masked_fft(const py::tuple& launch, Tensor input, Tensor mask, Tensor maps, Tensor output) {
  Call call(launch, input);
  with_precision(input, [&](auto zero) {
    using T = decltype(zero);
    const Encoding<T> e = view_encoding<T>(call, shape_of(input, "input", 4), mask, maps);
    const auto shape = [&](bool kspace) {
      return Shape{e.batch, kspace ? e.coils : 1, e.height, e.width};
    };
    const MaskedFft<T> op{
        e, kProduct, call.input<Complex<T>>(input, "input", shape(kProduct == Product::kAdjoint)),
        call.output<Complex<T>>(output, "output", shape(kProduct == Product::kForward))};
    if (e.batch > 0) dispatch(call, op);
  });
}

CgSettings view_settings(double tol, int64_t max_iter, bool measure) {
  if (!(tol >= 0) || max_iter < 0 || max_iter > INT32_MAX) {
    throw py::value_error("expected tol >= 0 and max_iter from 0 to 2**31 - 1, got " +
                          std::to_string(tol) + " and " + std::to_string(max_iter));
  }
  return {tol, max_iter, measure};
}

void sense_solve(const py::tuple& launch, Tensor rhs, Tensor mask, Tensor maps, Tensor lam,
                 Tensor start, double tol, int64_t max_iter, Tensor value, Tensor iterations,
                 Tensor residual) {
  Call call(launch, rhs);
  if (maps.is_none()) throw py::type_error("maps: expected a tensor, got None");
  with_precision(rhs, [&](auto zero) {
    using T = decltype(zero);
    const Encoding<T> e = view_encoding<T>(call, shape_of(rhs, "rhs", 4), mask, maps);
    const Shape image{e.batch, 1, e.height, e.width}, items{e.batch};
    const bool measure = !iterations.is_none();
    const SenseSolve<T> op{e,
                           view_settings(tol, max_iter, measure),
                           call.input<Complex<T>>(rhs, "rhs", image),
                           call.optional_input<Complex<T>>(start, "start", image),
                           call.input<T>(lam, "lam", items),
                           call.output<Complex<T>>(value, "value", image),
                           call.optional_output<int64_t>(iterations, "iterations", items),
                           measure ? call.output<T>(residual, "residual", items) : nullptr};
    if (e.batch > 0) dispatch(call, op);
  });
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

void cg_start(const py::tuple& launch, const py::tuple& work, Tensor lam, Tensor start, double tol,
              int64_t max_iter, bool measure) {
  run_cg(launch, work, [&](const Call& call, auto vectors, auto zero) {
    using T = decltype(zero);
    return CgStart<T>{vectors, view_settings(tol, max_iter, measure),
                      start.is_none() ? nullptr : view_reals<T>(call, start, "start", work[0]),
                      call.input<T>(lam, "lam", {vectors.batch})};
  });
}

void cg_step(const py::tuple& launch, const py::tuple& work, Tensor product, double tol,
             int64_t max_iter, bool measure) {
  run_cg(launch, work, [&](const Call& call, auto vectors, auto zero) {
    using T = decltype(zero);
    return CgStep<T>{vectors, view_settings(tol, max_iter, measure),
                     view_reals<T>(call, product, "product", work[0])};
  });
}

void cg_finish(const py::tuple& launch, const py::tuple& work, Tensor iterations, Tensor residual) {
  run_cg(launch, work, [&](const Call& call, auto vectors, auto zero) {
    using T = decltype(zero);
    return CgFinish<T>{vectors, call.output<int64_t>(iterations, "iterations", {vectors.batch}),
                       call.output<T>(residual, "residual", {vectors.batch})};
  });
}

py::list instruction_sets() {
  py::list names;
  for (int set = kBaseline; set <= widest_instruction_set(); ++set) {
    names.append(kInstructionSetNames[set]);
  }
  return names;
}

void use_instruction_set(const py::str& name) {
  instruction_set = InstructionSet(instruction_sets().attr("index")(name).cast<int>());
}

}  // namespace
}  // namespace rv

PYBIND11_MODULE(RV_MODULE, m) {
  using namespace rv;
  m.attr("has_cuda") = kHasCuda;
  m.attr("cuda_architectures") = RV_CUDA_ARCHITECTURES;
  m.attr("cg_state_size") = kCgStateSize;
  m.def("instruction_sets", &instruction_sets);
  m.def("instruction_set", [] { return kInstructionSetNames[instruction_set]; });
  m.def("use_instruction_set", &use_instruction_set);

  m.def("masked_fft", &masked_fft<Product::kForward>);
  m.def("masked_ifft", &masked_fft<Product::kAdjoint>);
  m.def("masked_normal", &masked_fft<Product::kNormal>);
  m.def("sense_solve", &sense_solve);
  m.def("cg_start", &cg_start);
  m.def("cg_step", &cg_step);
  m.def("cg_finish", &cg_finish);
}
