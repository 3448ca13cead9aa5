// Marks a short loop that nvcc should not unroll, which would cost registers and compile time.
#pragma once

#ifdef __CUDA_ARCH__
#define RV_ROLLED _Pragma("unroll 1")
#else
#define RV_ROLLED
#endif
