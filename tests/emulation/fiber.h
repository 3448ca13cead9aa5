// A stack of its own, and a cheap switch to it.
#pragma once

#include <cstddef>

#ifndef __x86_64__
#include <ucontext.h>
#endif

#include "sanitizers.h"

namespace emulation {

class Fiber {
 public:
  // The caller's own stack, to switch back to.
  Fiber() = default;
  // Starts in `entry`, which must not return, at the first switch to it.
  explicit Fiber(void (*entry)());
  ~Fiber();

  // Call on the running fiber. Returns when another fiber switches back to it.
  void switch_to(Fiber& next);

 private:
  static void start();

  void (*entry_)() = nullptr;
  char* stack_ = nullptr;
  FiberShadow shadow_;
#ifdef __x86_64__
  void* stack_pointer_ = nullptr;
#else
  ucontext_t context_;
#endif
};

}  // namespace emulation
