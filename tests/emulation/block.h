// Runs a grid: blocks one after another, each block's threads as fibers that take turns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned nx = 1, unsigned ny = 1, unsigned nz = 1) : x(nx), y(ny), z(nz) {}
};

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
constexpr int warpSize = 32;

namespace emulation {

constexpr unsigned kMaxThreadsPerBlock = 1024;

struct CallSite {
  const char* file;
  int line;
};

// As a default argument, this is the place of the call.
constexpr CallSite here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  return {file, line};
}

// Returns what went wrong, or an empty string. One grid runs at a time.
std::string run_grid(dim3 grid, dim3 block, std::size_t shared_bytes,
                     const std::function<void()>& thread_body);

// The rest is for the running thread.

unsigned char* shared_memory();
int lane();

// A barrier that returns whether any thread voted true.
bool vote_in_block(bool vote, CallSite site);
void synchronize_warp(unsigned mask, CallSite site);
// Returns the bits that `source_lane` gave. As on a GPU, this does not order memory accesses.
std::uint64_t exchange_in_warp(unsigned mask, std::uint64_t bits, int source_lane, CallSite site);

}  // namespace emulation
