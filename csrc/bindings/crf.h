#pragma once

#include "bindings/dispatch.h"

namespace rv {

inline void bind_crf(py::module_&) {}

}  // namespace rv
