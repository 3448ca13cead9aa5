#pragma once

#include "bindings/dispatch.h"

namespace rv {

inline void bind_experts(py::module_&) {}

}  // namespace rv
