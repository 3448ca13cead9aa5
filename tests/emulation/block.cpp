#include "block.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "fiber.h"
#include "sanitizers.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emulation {
namespace {

// All bits set: a NaN at every floating-point width, and -1 as an index.
constexpr std::uint64_t kGarbage = ~std::uint64_t{0};

void thread_main();

struct Thread {
  Fiber fiber{thread_main};
  unsigned rank = 0;
  uint3 index{};
  CallSite waits_at{};  // Null file unless the thread is waiting.
  unsigned warp_mask = 0;
  int source_lane = 0;
  std::uint64_t given = 0, received = 0;
  OrderingPoint arrival, departure;
};

// The fibers that play a block's threads. They outlive it, since making one costs system calls.
using Crew = std::vector<std::unique_ptr<Thread>>;

// To TSan a fiber is a thread. Taking turns between two crews shows it races between blocks.
std::array<Crew, kDetectsRaces ? 2 : 1> crews;
OrderingPoint grid_start, grid_end;

bool same_place(CallSite a, CallSite b) {
  return a.line == b.line && (a.file == b.file || std::strcmp(a.file, b.file) == 0);
}

std::string describe(const Thread& thread) {
  const std::string name = "thread " + std::to_string(thread.rank);
  if (!thread.waits_at.file) return name + " has returned";
  return name + " waits at " + thread.waits_at.file + ":" + std::to_string(thread.waits_at.line);
}

uint3 unravel(std::uint64_t rank, dim3 size) {
  return {static_cast<unsigned>(rank % size.x), static_cast<unsigned>(rank / size.x % size.y),
          static_cast<unsigned>(rank / size.x / size.y)};
}

// A heap block of the exact size, so that ASan sees an overrun by one byte.
class SharedMemory {
 public:
  explicit SharedMemory(std::size_t bytes) {
    Unobserved scope;
    data_.reset(new unsigned char[bytes]);
    std::memset(data_.get(), static_cast<unsigned char>(kGarbage), bytes);
  }
  ~SharedMemory() {
    Unobserved scope;
    data_.reset();
  }
  unsigned char* data() const { return data_.get(); }

 private:
  std::unique_ptr<unsigned char[]> data_;
};

// A thread runs until it waits or returns, then hands over to the next that is ready. Threads go
// on from a barrier only when all wait at the same one, so any divergence ends with none ready.
class Block {
 public:
  Block(Crew& crew, unsigned size, std::size_t shared_bytes, const std::function<void()>& body)
      : crew_(crew), size_(size), unfinished_(size), shared_(shared_bytes), body_(body) {}

  std::string run() {
    for (unsigned rank = 0; rank < size_; ++rank) make_ready(*crew_[rank]);
    host_.switch_to(next_fiber());
    return unfinished_ == 0 ? std::string() : explain_deadlock();
  }

  void run_thread() {
    grid_start.acquire();
    body_();
    grid_end.release();
    --unfinished_;
    yield();
  }

  unsigned char* shared_memory() const { return shared_.data(); }
  int lane() const { return running_->rank % warpSize; }

  bool vote(bool vote, CallSite site) {
    Thread& self = arrive(site, /*warp_mask=*/0);
    any_vote_ |= vote;
    if (++at_barrier_ == size_) {
      const auto everyone = [&](auto visit) {
        for (unsigned rank = 0; rank < size_; ++rank) visit(*crew_[rank]);
      };
      if (let_go(everyone, /*orders_memory=*/true)) {
        // Nobody can complete the next barrier before all have read this.
        vote_result_ = any_vote_;
        any_vote_ = false;
        at_barrier_ = 0;
      }
    }
    yield();
    self.departure.acquire();
    return vote_result_;
  }

  std::uint64_t meet_in_warp(unsigned mask, std::uint64_t bits, int source_lane, CallSite site,
                             bool orders_memory) {
    const unsigned warp = running_->rank / warpSize, first = warp * warpSize;
    if (size_ - first < warpSize) mask &= (1u << (size_ - first)) - 1;
    Thread& self = arrive(site, mask);
    self.given = bits;
    self.source_lane = source_lane;
    waiting_lanes_[warp] |= 1u << lane();
    if ((waiting_lanes_[warp] & mask) == mask) {
      const auto named_lanes = [&](auto visit) {
        for (unsigned rest = mask; rest; rest &= rest - 1) {
          visit(*crew_[first + __builtin_ctz(rest)]);
        }
      };
      if (let_go(named_lanes, orders_memory)) {
        waiting_lanes_[warp] &= ~mask;
        named_lanes([&](Thread& thread) {
          const bool present = mask >> thread.source_lane & 1;
          thread.received = present ? crew_[first + thread.source_lane]->given : kGarbage;
        });
      }
    }
    yield();
    if (orders_memory) self.departure.acquire();
    return self.received;
  }

 private:
  Thread& arrive(CallSite site, unsigned warp_mask) {
    running_->waits_at = site;
    running_->warp_mask = warp_mask;
    running_->arrival.release();
    return *running_;
  }

  // Wakes a group of waiting threads, unless one waits for something other than the running one.
  template <class ForEach>
  bool let_go(ForEach for_each, bool orders_memory) {
    bool agreed = true;
    for_each([&](Thread& thread) {
      agreed &= thread.warp_mask == running_->warp_mask &&
                same_place(thread.waits_at, running_->waits_at);
    });
    if (!agreed) return false;
    if (orders_memory) {
      for_each([](Thread& thread) { thread.arrival.acquire(); });
      for_each([](Thread& thread) { thread.departure.release(); });
    }
    for_each([&](Thread& thread) { make_ready(thread); });
    return true;
  }

  void make_ready(Thread& thread) {
    thread.waits_at = {};
    ready_[ready_end_++ % kMaxThreadsPerBlock] = &thread;
  }

  Fiber& next_fiber() {
    if (ready_begin_ == ready_end_) return host_;
    running_ = ready_[ready_begin_++ % kMaxThreadsPerBlock];
    threadIdx = running_->index;
    return running_->fiber;
  }

  void yield() {
    Fiber& current = running_->fiber;
    Fiber& next = next_fiber();
    if (&next != &current) current.switch_to(next);
  }

  std::string explain_deadlock() const {
    const auto begin = crew_.begin(), end = begin + size_;
    const Thread& stuck =
        **std::find_if(begin, end, [](const auto& thread) { return thread->waits_at.file; });
    const auto other = std::find_if(begin, end, [&](const auto& thread) {
      return !same_place(thread->waits_at, stuck.waits_at);
    });
    return "divergent barrier in block (" + std::to_string(blockIdx.x) + ", " +
           std::to_string(blockIdx.y) + ", " + std::to_string(blockIdx.z) +
           "): " + describe(stuck) + ", but " +
           (other == end ? "the lanes' masks disagree" : describe(**other));
  }

  Crew& crew_;
  const unsigned size_;
  unsigned unfinished_;
  SharedMemory shared_;
  const std::function<void()>& body_;

  Fiber host_;
  Thread* running_ = nullptr;
  std::array<Thread*, kMaxThreadsPerBlock> ready_;
  unsigned ready_begin_ = 0, ready_end_ = 0;

  unsigned at_barrier_ = 0;
  bool any_vote_ = false, vote_result_ = false;
  std::array<unsigned, kMaxThreadsPerBlock / warpSize> waiting_lanes_{};
};

Block* running_block = nullptr;

void thread_main() {
  for (;;) running_block->run_thread();
}

void assign_threads(Crew& crew, unsigned size) {
  while (crew.size() < size) crew.push_back(std::make_unique<Thread>());
  for (unsigned rank = 0; rank < size; ++rank) {
    crew[rank]->rank = rank;
    crew[rank]->index = unravel(rank, blockDim);
  }
}

}  // namespace

std::string run_grid(dim3 grid, dim3 block, std::size_t shared_bytes,
                     const std::function<void()>& thread_body) {
  gridDim = grid;
  blockDim = block;
  const unsigned block_size = block.x * block.y * block.z;
  const std::uint64_t block_count = std::uint64_t{grid.x} * grid.y * grid.z;
  for (Crew& crew : crews) assign_threads(crew, block_size);

  std::string failure;
  grid_start.release();
  for (std::uint64_t rank = 0; rank < block_count && failure.empty(); ++rank) {
    blockIdx = unravel(rank, grid);
    Block current(crews[rank % crews.size()], block_size, shared_bytes, thread_body);
    running_block = &current;
    failure = current.run();
    running_block = nullptr;
  }
  grid_end.acquire();

  if (!failure.empty()) {
    // Stuck fibers are in the middle of the kernel and cannot start another.
    for (Crew& crew : crews) {
      for (const auto& thread : crew) thread->arrival.acquire();
      crew.clear();
    }
  }
  return failure;
}

unsigned char* shared_memory() { return running_block->shared_memory(); }

int lane() { return running_block->lane(); }

bool vote_in_block(bool vote, CallSite site) { return running_block->vote(vote, site); }

void synchronize_warp(unsigned mask, CallSite site) {
  running_block->meet_in_warp(mask, 0, lane(), site, /*orders_memory=*/true);
}

std::uint64_t exchange_in_warp(unsigned mask, std::uint64_t bits, int source_lane, CallSite site) {
  return running_block->meet_in_warp(mask, bits, source_lane, site, /*orders_memory=*/false);
}

}  // namespace emulation
