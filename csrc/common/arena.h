// Cuts one allocation into arrays.
#pragma once

#include "kernel.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace rv::RV_TARGET {

template <class T>
RV_INLINE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
RV_INLINE T larger(T a, T b) {
  return a < b ? b : a;
}

RV_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Without memory an arena only counts, so one function both sizes and lays out a workspace.
struct Arena {
  unsigned char* memory = nullptr;
  int64_t used = 0;

  template <class T>
  RV_INLINE T* take(int64_t count) {
    T* array = memory ? reinterpret_cast<T*>(memory + used) : nullptr;
    const int64_t bytes = count * int64_t{sizeof(T)};
    used += ceil_div(bytes, 64) * 64;
#ifdef __SANITIZE_ADDRESS__
    // A poisoned gap, so that the sanitizer sees one array run into the next.
    used += 64;
    if (array) {
      ASAN_UNPOISON_MEMORY_REGION(array, bytes);
      ASAN_POISON_MEMORY_REGION(array + count, ceil_div(bytes, 64) * 64 + 64 - bytes);
    }
#endif
    return array;
  }
};

template <class Layout>
int64_t bytes_of(Layout layout) {
  Arena counter;
  layout(counter);
  return counter.used;
}

inline unsigned char* allocate(Context& context, int64_t bytes) {
  return static_cast<unsigned char*>(context.allocate(context, bytes));
}

// Returns layout(arena) over one new allocation.
template <class Layout>
auto carve(Context& context, Layout layout) {
  Arena arena{allocate(context, bytes_of(layout))};
  return layout(arena);
}

}  // namespace rv::RV_TARGET
