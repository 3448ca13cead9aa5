#include "fiber.h"

#include <sys/mman.h>

#include <new>

#ifdef __x86_64__
// swapcontext makes a system call for the signal mask. This swaps the callee-saved registers only.
extern "C" void rv_switch_stack(void** save, void* load);
asm(R"(
  .pushsection .text
  .type rv_switch_stack, @function
rv_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#endif

namespace emulation {
namespace {

constexpr std::size_t kStackBytes = 512 << 10;
constexpr std::size_t kGuardBytes = 64 << 10;

Fiber* running = nullptr;

char* map_guarded_stack() {
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, kGuardBytes, PROT_NONE) != 0) throw std::bad_alloc();
  return static_cast<char*>(stack);
}

// Stacks that all began at the same offset in a page would compete for the same cache sets.
std::size_t staggered_stack_bytes() {
  static std::size_t count = 0;
  return kStackBytes - (count++ % 128) * 5 * 64;
}

}  // namespace

Fiber::Fiber(void (*entry)())
    : entry_(entry), stack_(map_guarded_stack()), shadow_(stack_, kStackBytes) {
#ifdef __x86_64__
  // The frame that rv_switch_stack pops: six registers, then where to go. The null above it is
  // start()'s return address, which ends backtraces and aligns the stack as a call would.
  void** top = reinterpret_cast<void**>(stack_ + staggered_stack_bytes());
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(&start);
  stack_pointer_ = top - 8;
#else
  getcontext(&context_);
  context_.uc_stack.ss_sp = stack_;
  context_.uc_stack.ss_size = staggered_stack_bytes();
  context_.uc_link = nullptr;
  makecontext(&context_, &start, 0);
#endif
}

Fiber::~Fiber() {
  if (stack_) munmap(stack_, kStackBytes);
}

void Fiber::start() {
  running->shadow_.enter();
  running->entry_();
}

void Fiber::switch_to(Fiber& next) {
  running = &next;
  shadow_.leave_for(next.shadow_);
#ifdef __x86_64__
  rv_switch_stack(&stack_pointer_, next.stack_pointer_);
#else
  swapcontext(&context_, &next.context_);
#endif
  shadow_.enter();
}

}  // namespace emulation
