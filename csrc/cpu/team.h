// Shares a batch among threads: either all of them work on each item in turn, or each takes
// whole items. Kernels are written once for a Team, and give the same bits either way.
#pragma once

#include <omp.h>

#include "common/arena.h"

namespace rv::RV_TARGET {

struct Range {
  int64_t begin, end;
};

struct Team {
  int rank, size;

  // This member's part of `count` tasks: the same part whenever the count is the same.
  Range share(int64_t count) const { return {count * rank / size, count * (rank + 1) / size}; }

  template <class Body>
  RV_INLINE void for_share(int64_t count, Body body) const {
    const Range part = share(count);
    for (int64_t task = part.begin; task < part.end; ++task) body(task);
  }

  void sync() const {
    if (size == 1) return;
#pragma omp barrier
  }
};

class Schedule {
 public:
  // An item has `tasks` parts that can run side by side, and costs about `work` vector
  // operations between two barriers.
  Schedule(const Context& context, int64_t items, int64_t tasks, int64_t work) : items_(items) {
    constexpr int64_t kWorthAThread = 6000;
    const auto bounded = [&](int64_t most) {
      return int(larger<int64_t>(1, smaller<int64_t>(context.threads, most)));
    };
    const int apart = bounded(smaller(items, items * work / kWorthAThread));
    const int together = bounded(smaller(tasks, work / kWorthAThread));
    // Compare the longest share of each. A tie goes to whole items, which need no barriers.
    cooperate_ = items * ceil_div(tasks, together) < ceil_div(items, apart) * tasks;
    threads_ = cooperate_ ? together : apart;
  }

  // Each thread builds a worker, by make_worker(team, shared, own), from an arena that its team
  // shares and one of its own, then calls worker(item) for its team's items.
  template <class MakeWorker>
  void run(Context& context, MakeWorker make_worker) const {
    Arena shared_size, own_size;
    make_worker(Team{0, 1}, shared_size, own_size);
    const int teams = cooperate_ ? 1 : threads_;
    const int64_t shared_bytes = teams * shared_size.used;
    const int64_t bytes = shared_bytes + threads_ * own_size.used;
    unsigned char* memory = bytes ? allocate(context, bytes) : nullptr;
    const auto work = [&](Team all) {
      Arena shared{memory + (cooperate_ ? 0 : all.rank) * shared_size.used};
      Arena own{memory + shared_bytes + all.rank * own_size.used};
      auto worker = make_worker(cooperate_ ? all : Team{0, 1}, shared, own);
      (cooperate_ ? Team{0, 1} : all).for_share(items_, [&](int64_t item) { worker(item); });
    };
    if (threads_ == 1) return work(Team{0, 1});
#pragma omp parallel num_threads(threads_)
    work(Team{omp_get_thread_num(), omp_get_num_threads()});
  }

 private:
  int64_t items_;
  int threads_;
  bool cooperate_;
};

}  // namespace rv::RV_TARGET
