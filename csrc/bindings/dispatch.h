// Chooses the back end for a call.
#pragma once

#include <atomic>

#include "bindings/call.h"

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
#ifdef RV_WITH_AVX2
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return kBaseline;
#ifdef RV_WITH_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    return kAvx512;
  }
#endif
  return kAvx2;
#else
  return kBaseline;
#endif
}

inline std::atomic<InstructionSet> instruction_set{widest_instruction_set()};

template <class Op>
void dispatch_cpu(Context& context, const Op& op) {
#ifdef RV_WITH_AVX512
  if (instruction_set == kAvx512) return run(avx512::Tag{}, context, op);
#endif
#ifdef RV_WITH_AVX2
  if (instruction_set == kAvx2) return run(avx2::Tag{}, context, op);
#endif
  run(baseline::Tag{}, context, op);
}

template <class Op>
void dispatch(Call& call, const Op& op) {
  const py::gil_scoped_release unlocked;
#ifdef RV_EMULATED
  run(cuda::Tag{}, call, op);
#else
  if (call.on_gpu()) {
#ifdef RV_WITH_CUDA
    return run(cuda::Tag{}, call, op);
#else
    throw std::runtime_error(
        "this build of Resolvent has no CUDA kernels, because nvcc was not found when it was "
        "built. Put nvcc on PATH and reinstall with RESOLVENT_CUDA=ON and pip's --no-cache-dir, "
        "or move the tensors to the CPU.");
#endif
  }
  dispatch_cpu(call, op);
#endif
}

}  // namespace rv
