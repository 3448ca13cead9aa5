// Chooses the back end for a call. Only module.cpp includes this.
#pragma once

#include <atomic>

#include "call.h"
#include "ops/cg.h"
#include "ops/sense.h"

namespace rv {

enum InstructionSet { kBaseline, kAvx2, kAvx512 };
constexpr const char* kInstructionSetNames[] = {"baseline", "avx2", "avx512"};

#ifdef RV_WITH_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

// These checks also ask whether the operating system saves the wide registers.
inline InstructionSet widest_instruction_set() {
#ifdef RV_WITH_X86
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    return avx512 ? kAvx512 : kAvx2;
  }
#endif
  return kBaseline;
}

inline std::atomic<InstructionSet> instruction_set{widest_instruction_set()};

template <class Op>
void dispatch(Call& call, const Op& op) {
  const py::gil_scoped_release unlocked;
#ifdef RV_EMULATED
  cuda::run(call, op);
#else
  if (call.on_gpu()) {
#ifdef RV_WITH_CUDA
    return cuda::run(call, op);
#else
    throw std::runtime_error(
        "this build of Resolvent has no CUDA kernels, because nvcc was not found when it was "
        "built. Put nvcc on PATH and reinstall with RESOLVENT_CUDA=ON and pip's --no-cache-dir, "
        "or move the tensors to the CPU.");
#endif
  }
#ifdef RV_WITH_X86
  if (instruction_set == kAvx512) return avx512::run(call, op);
  if (instruction_set == kAvx2) return avx2::run(call, op);
#endif
  baseline::run(call, op);
#endif
}

}  // namespace rv
