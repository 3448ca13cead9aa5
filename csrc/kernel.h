// What every kernel sees of its caller, and how the back ends are named.
//
// Each kernel source is compiled once for each back end, with RV_TARGET as its namespace. All
// code that is not force-inlined must live in that namespace: otherwise the linker keeps one
// copy of it, and may hand every caller the AVX-512 one.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define RV_INLINE __host__ __device__ __forceinline__
#define RV_KERNEL_INLINE __device__ __forceinline__
#define RV_KERNEL_FUNCTION __device__ __noinline__
#else
#define RV_INLINE inline __attribute__((always_inline))
// Not forced: GCC's `flatten` stops at a forced function, and leaves the lambdas in it as calls.
#define RV_KERNEL_INLINE inline
#define RV_KERNEL_FUNCTION __attribute__((noinline, flatten))
#endif

namespace rv {

using std::int64_t;

struct Context {
  int threads;
  int device;
  void* stream;
  // Memory from torch, aligned to 64 bytes, that lives until the op returns. Call it from the
  // calling thread only.
  void* (*allocate)(Context& self, std::size_t bytes);
};

// A tag leads a call of `run` to its back end, whichever ops have been declared by then.
#define RV_DECLARE_TARGET(target) \
  namespace target {              \
  struct Tag {};                  \
  }
RV_DECLARE_TARGET(baseline)
RV_DECLARE_TARGET(avx2)
RV_DECLARE_TARGET(avx512)
RV_DECLARE_TARGET(cuda)

}  // namespace rv

#define RV_DECLARE_KERNEL_IN(target, Op)              \
  namespace target {                                  \
  void run(Tag, Context& context, const Op<float>&);  \
  void run(Tag, Context& context, const Op<double>&); \
  }

#define RV_DECLARE_KERNEL(Op)        \
  RV_DECLARE_KERNEL_IN(baseline, Op) \
  RV_DECLARE_KERNEL_IN(avx2, Op)     \
  RV_DECLARE_KERNEL_IN(avx512, Op)   \
  RV_DECLARE_KERNEL_IN(cuda, Op)

#define RV_DEFINE_KERNEL(Op, function)                                            \
  void run(Tag, Context& context, const Op<float>& op) { function(context, op); } \
  void run(Tag, Context& context, const Op<double>& op) { function(context, op); }
