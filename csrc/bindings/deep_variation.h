#pragma once

#include "bindings/dispatch.h"

namespace rv {

inline void bind_deep_variation(py::module_&) {}

}  // namespace rv
