// Bindings of patch extraction and recombination.
#pragma once

#include "bindings/dispatch.h"
#include "ops/patches.h"

namespace rv {

inline Blend view_blend(const std::string& name) {
  if (name == "sum") return Blend::kSum;
  if (name == "uniform") return Blend::kUniform;
  if (name == "tapered") return Blend::kTapered;
  throw py::value_error("blend: expected uniform, tapered or sum, got " + name);
}

inline PatchAxis view_patch_axis(int64_t length, int64_t size, int64_t stride) {
  // Positions along an axis are 32-bit; offsets into tensors are 64-bit.
  if (stride < 1 || stride > size || size > length || length > (1 << 29)) {
    throw py::value_error("expected 1 <= stride <= size <= image side <= 2**29, got " +
                          describe({stride, size, length}));
  }
  return PatchAxis::over(int(length), int(size), int(stride));
}

// Runs the kernel whose arguments make_op(layout, image, patches, levels) gives.
template <class MakeOp>
void run_patches(const py::tuple& launch, Tensor image, Tensor patches, Tensor levels,
                 const py::sequence& stride, const std::string& blend, bool centered, bool cutting,
                 MakeOp make_op) {
  Call call(launch, image);
  const Shape whole = shape_of(image, "image", 4), cut = shape_of(patches, "patches", 5);
  const PatchLayout layout{whole[0],
                           whole[1],
                           view_patch_axis(whole[2], cut[3], stride[0].cast<int64_t>()),
                           view_patch_axis(whole[3], cut[4], stride[1].cast<int64_t>()),
                           holds<Complex<float>>(image) || holds<Complex<double>>(image) ? 2 : 1,
                           view_blend(blend),
                           centered};
  const bool weighted = layout.blend != Blend::kSum;
  if (centered && weighted) throw py::value_error("blend: expected sum if centered, got " + blend);
  if (levels.is_none() && (centered || (cutting && weighted))) {
    throw py::type_error("levels: expected a tensor, got None");
  }
  const int64_t count = int64_t{layout.rows.count} * layout.columns.count;
  with_precision(image, [&](auto zero) {
    using T = decltype(zero);
    const auto reals = [&](Tensor tensor, const char* name, const Shape& shape, bool written) {
      const auto view = [&](auto element) -> const void* {
        using Element = decltype(element);
        return written ? call.optional_output<Element>(tensor, name, shape)
                       : call.optional_input<Element>(tensor, name, shape);
      };
      return static_cast<T*>(const_cast<void*>(layout.parts == 2 ? view(Complex<T>{}) : view(T{})));
    };
    const auto op =
        make_op(layout, reals(image, "image", whole, !cutting),
                reals(patches, "patches", {whole[0], count, whole[1], cut[3], cut[4]}, cutting),
                reals(levels, "levels", {whole[0], count, whole[1], 1, 1}, cutting));
    if (layout.planes() > 0) dispatch(call, op);
  });
}

inline void cut_patches(const py::tuple& launch, Tensor image, Tensor patches, Tensor levels,
                        const py::sequence& stride, const std::string& blend, bool centered) {
  run_patches(launch, image, patches, levels, stride, blend, centered, true,
              [](const PatchLayout& layout, auto* whole, auto* planes, auto* level) {
                return CutPatches<std::decay_t<decltype(*whole)>>{layout, whole, planes, level};
              });
}

inline void paste_patches(const py::tuple& launch, Tensor image, Tensor patches, Tensor levels,
                          const py::sequence& stride, const std::string& blend, bool centered) {
  run_patches(launch, image, patches, levels, stride, blend, centered, false,
              [](const PatchLayout& layout, auto* whole, auto* planes, auto* level) {
                return PastePatches<std::decay_t<decltype(*whole)>>{layout, planes, level, whole};
              });
}

inline void bind_patches(py::module_& m) {
  m.def("cut_patches", &cut_patches);
  m.def("paste_patches", &paste_patches);
}

}  // namespace rv
