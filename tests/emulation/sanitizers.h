// What the emulator tells ASan and TSan. Its own code is never instrumented: all fibers share the
// scheduler's state, which TSan would report.
#pragma once

#include <cstddef>

#if defined(RV_SANITIZE_ADDRESS)
#include <sanitizer/asan_interface.h>
#elif defined(RV_SANITIZE_THREAD)
#include <sanitizer/tsan_interface.h>
extern "C" void __tsan_ignore_thread_begin();
extern "C" void __tsan_ignore_thread_end();
#endif

namespace emulation {

#ifdef RV_SANITIZE_THREAD

constexpr bool kDetectsRaces = true;

// All that a fiber did before release() happens before all that another does after acquire().
struct OrderingPoint {
  void release() { __tsan_release(this); }
  void acquire() { __tsan_acquire(this); }
};

// Memory accesses in this scope are no part of any race.
struct Unobserved {
  Unobserved() { __tsan_ignore_thread_begin(); }
  ~Unobserved() { __tsan_ignore_thread_end(); }
};

#else

constexpr bool kDetectsRaces = false;

struct OrderingPoint {
  void release() {}
  void acquire() {}
};

struct [[maybe_unused]] Unobserved {};

#endif

// A sanitizer's record of one fiber. The default one stands for the calling system thread.
class FiberShadow {
 public:
  FiberShadow() = default;
  FiberShadow(const FiberShadow&) = delete;

#if defined(RV_SANITIZE_ADDRESS)
  FiberShadow(void* stack, std::size_t bytes) : stack_(stack), bytes_(bytes) {
    // An abandoned fiber may have left red zones at this address.
    __asan_unpoison_memory_region(stack, bytes);
  }
  void leave_for(FiberShadow& next) {
    next.previous_ = this;
    __sanitizer_start_switch_fiber(&fake_stack_, next.stack_, next.bytes_);
  }
  void enter() {
    __sanitizer_finish_switch_fiber(fake_stack_, &previous_->stack_, &previous_->bytes_);
  }

 private:
  const void* stack_ = nullptr;
  std::size_t bytes_ = 0;
  void* fake_stack_ = nullptr;
  FiberShadow* previous_ = nullptr;
#elif defined(RV_SANITIZE_THREAD)
  FiberShadow(void*, std::size_t) : fiber_(__tsan_create_fiber(0)), owned_(true) {}
  ~FiberShadow() {
    if (owned_) __tsan_destroy_fiber(fiber_);
  }
  void leave_for(FiberShadow& next) {
    __tsan_switch_to_fiber(next.fiber_, __tsan_switch_to_fiber_no_sync);
  }
  void enter() {}

 private:
  void* fiber_ = __tsan_get_current_fiber();
  bool owned_ = false;
#else
  FiberShadow(void*, std::size_t) {}
  void leave_for(FiberShadow&) {}
  void enter() {}
#endif
};

}  // namespace emulation
