// A warp walks one line, with label `lane + 32 k` in each lane's k-th register. One image has too
// few lines to hide the latency of memory, so each warp reads several pixels ahead.
#include "common/crf.h"
#include "cuda/launch.cuh"

namespace rv::cuda {
namespace {

constexpr int kMostLabels = 1024;
// Small blocks spread few lines over many multiprocessors.
constexpr int kThreads = 2 * kWarp;

__device__ __forceinline__ int lane() { return threadIdx.x % kWarp; }

template <class T, int K>
struct Labels {
  T at[K];

  template <class Body>
  __device__ __forceinline__ static void each(Body body) {
    // Too many labels for the registers stay in local memory.
#pragma unroll(K <= 8 ? K : 1)
    for (int k = 0; k < K; ++k) body(k, lane() + k * kWarp);
  }

  __device__ __forceinline__ static Labels load(const T* volume, int64_t pixel, int count, T rest) {
    Labels values;
    each([&](int k, int l) {
      values.at[k] = volume && l < count ? volume[pixel * count + l] : rest;
    });
    return values;
  }

  __device__ __forceinline__ void store(T* volume, int64_t pixel, int count) const {
    each([&](int k, int l) {
      if (l < count) volume[pixel * count + l] = at[k];
    });
  }

  __device__ __forceinline__ T least() const {
    T value = kInfinity<T>;
    each([&](int k, int) { value = fmin(value, at[k]); });
    return warp_reduce(value, [](T a, T b) { return fmin(a, b); });
  }

  // The least of each label's own value, and a neighbour's plus `step`.
  __device__ __forceinline__ Labels stepped(T step, int count) const {
    Labels lower, higher, result;
    each([&](int k, int) {
      lower.at[k] = __shfl_sync(0xffffffffu, at[k], lane() + kWarp - 1);
      higher.at[k] = __shfl_sync(0xffffffffu, at[k], lane() + 1);
    });
    each([&](int k, int l) {
      const T below = lane() > 0 ? lower.at[k] : lower.at[(k + K - 1) % K];
      const T above = lane() < kWarp - 1 ? higher.at[k] : higher.at[(k + 1) % K];
      const T nearest = fmin(l > 0 ? below : kInfinity<T>, l + 1 < count ? above : kInfinity<T>);
      result.at[k] = fmin(nearest + step, at[k]);
    });
    return result;
  }

  // If no label is allowed, the differences are NaN and the message is constant.
  __device__ __forceinline__ Labels message(T least, Penalties<T> penalties, int count) const {
    Labels result = stepped(penalties.step, count);
    each([&](int k, int) { result.at[k] = fmin(result.at[k] - least, penalties.jump); });
    return result;
  }
};

// Calls use(i, fetch(i)) in order, with kDepth fetches in flight.
template <int kDepth, class Fetch, class Use>
__device__ __forceinline__ void pipeline(int64_t length, Fetch fetch, Use use) {
  decltype(fetch(0)) queue[kDepth];
  for (int d = 0; d < kDepth; ++d) queue[d] = fetch(smaller<int64_t>(d, length - 1));
  for (int64_t start = 0; start < length; start += kDepth) {
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      if (start + d >= length) break;
      const auto fetched = queue[d];
      if (start + d + kDepth < length) queue[d] = fetch(start + d + kDepth);
      use(start + d, fetched);
    }
  }
}

// One launch: a sweep over all lines, or a round of decoding over every other one.
template <class T>
struct Pass {
  Direction direction;
  int first_line, spacing;
  bool reads_messages, holds;
  T* messages;
  T* beliefs;      // or null
  double* minima;  // (batch, lines), or null

  RV_INLINE int64_t lines() const { return ceil_div(direction.lines - first_line, spacing); }
};

template <class T, int K>
struct Line {
  using Values = Labels<T, K>;
  static constexpr int kDepth = K <= 2 ? 4 : 1;

  struct Pixel {
    Values first, second;
    T weight;
    Held<T> sides[2];
  };

  const CrfSolve<T>& op;
  const Pass<T>& pass;
  Edges<T> edges;
  int64_t line, origin;

  __device__ __forceinline__ int64_t pixel(int64_t i) const {
    return origin + i * pass.direction.along;
  }

  // Of the edge from pixel i to pixel i + 1.
  __device__ __forceinline__ T weight(int64_t i) const {
    const bool exists = i >= 0 && i + 1 < pass.direction.length;
    return exists ? edges.along[smaller(pixel(i), pixel(i + 1))] : 0;
  }

  // Dynamic programming from the line's end. Leaves the totals, or else the offers, in the place of
  // the messages, and returns the line's minimum, which is NaN if a cost is NaN or -inf.
  template <bool kDecodes>
  __device__ __forceinline__ double descend() const {
    const int64_t last = pass.direction.length - 1;
    const auto fetch = [&](int64_t n) {
      const int64_t p = pixel(last - n);
      Pixel read{Values::load(op.costs, p, op.count, kInfinity<T>),
                 Values::load(pass.reads_messages ? pass.messages : nullptr, p, op.count, 0),
                 weight(last - n - 1),
                 {}};
      for (int side = 0; kDecodes && pass.holds && side < 2; ++side) {
        read.sides[side] = Held<T>::on_side(op, pass.direction, edges, line, p, 2 * side - 1);
      }
      return read;
    };
    Values rest{};
    double minimum = 0;
    bool flawed = false;
    pipeline<kDepth>(last + 1, fetch, [&](int64_t n, const Pixel& read) {
      Values unary, totals, offers;
      Values::each([&](int k, int l) {
        flawed |= !(read.first.at[k] > -kInfinity<T>);
        unary.at[k] = read.first.at[k] + read.second.at[k];
        for (int side = 0; kDecodes && side < 2; ++side) {
          unary.at[k] += read.sides[side].penalties.at(l - read.sides[side].label);
        }
        totals.at[k] = unary.at[k] + rest.at[k];
        offers.at[k] = T(kPassedOn) * unary.at[k] - T(1 - kPassedOn) * rest.at[k];
      });
      (kDecodes ? totals : offers).store(pass.messages, pixel(last - n), op.count);
      if (!kDecodes && pass.beliefs) unary.store(pass.beliefs, pixel(last - n), op.count);
      const T least = totals.least();
      minimum += least;
      rest = totals.message(least, edges.scaled(read.weight), op.count);
    });
    return warp_sum(flawed ? 1 : 0) ? nan("") : minimum;
  }

  __device__ __forceinline__ Pixel stored(int64_t i, int64_t edge) const {
    return {Values::load(pass.messages, pixel(i), op.count, kInfinity<T>),
            Values::load(pass.beliefs, pixel(i), op.count, 0),
            weight(edge),
            {}};
  }

  // From the line's start, turns the offers into messages. The last pixel's weight is zero.
  __device__ __forceinline__ void share() const {
    Values incoming{};
    const auto fetch = [&](int64_t i) { return stored(i, i); };
    pipeline<kDepth>(pass.direction.length, fetch, [&](int64_t i, Pixel read) {
      const Penalties<T> penalties = edges.scaled(read.weight);
      Values::each([&](int k, int) { read.first.at[k] += T(kPassedOn) * incoming.at[k]; });
      const Values outgoing = read.first.message(read.first.least(), penalties, op.count);
      Values kept;
      Values::each([&](int k, int) { kept.at[k] = -outgoing.at[k]; });
      kept = kept.stepped(penalties.step, op.count);
      Values::each([&](int k, int) { read.second.at[k] += kept.at[k] += incoming.at[k]; });
      kept.store(pass.messages, pixel(i), op.count);
      if (pass.beliefs) read.second.store(pass.beliefs, pixel(i), op.count);
      incoming = outgoing;
    });
  }

  // From the line's start, takes the lowest of the best labels, given the one before.
  __device__ __forceinline__ void follow() const {
    int label = 0;
    const auto fetch = [&](int64_t i) { return stored(i, i - 1); };
    pipeline<kDepth>(pass.direction.length, fetch, [&](int64_t i, Pixel read) {
      const Penalties<T> penalties = edges.scaled(read.weight);
      Values::each([&](int k, int l) { read.first.at[k] += penalties.at(l - label); });
      const T least = read.first.least();
      label = op.count - 1;
      Values::each(
          [&](int k, int l) { label = read.first.at[k] == least ? min(label, l) : label; });
      label = warp_reduce(label, [](int a, int b) { return min(a, b); });
      if (lane() == 0) op.labels[pixel(i)] = label;
    });
  }
};

template <class T, int K, bool kDecodes>
__global__ void __launch_bounds__(kThreads) walk(CrfSolve<T> op, Pass<T> pass) {
  constexpr int kWarps = kThreads / kWarp;
  const int64_t lines = pass.lines();
  for_block_tasks(ceil_div(op.batch * lines, kWarps), [&](int64_t block) {
    const int64_t task = block * kWarps + threadIdx.x / kWarp;
    if (task >= op.batch * lines) return;
    const int64_t item = task / lines, number = pass.first_line + task % lines * pass.spacing;
    const Line<T, K> line{op, pass, Edges<T>(op, pass.direction, item), number,
                          pass.direction.first(item, number)};
    const double minimum = line.template descend<kDecodes>();
    if (pass.minima && lane() == 0) pass.minima[task] = minimum;
    kDecodes ? line.follow() : line.share();
  });
}

// Minima are (sweeps, batch, lines). A chain's one sweep serves every iteration.
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    add_bounds(CrfSolve<T> op, const double* minima, int64_t sweeps, int64_t lines) {
  for_block_tasks(op.batch * op.iterations, [&](int64_t task) {
    const int64_t item = task / op.iterations, sweep = smaller(task % op.iterations, sweeps - 1);
    double sum = 0;
    for_threads(lines,
                [&](int64_t line) { sum += minima[(sweep * op.batch + item) * lines + line]; });
    sum = block_sum(sum);
    if (threadIdx.x == 0) op.bounds[task] = T(sum);
  });
}

template <bool kDecodes, class T>
void run_pass(Context& context, const CrfSolve<T>& op, const Pass<T>& pass) {
  if (pass.lines() == 0) return;
  const auto kernel = op.count <= 2 * kWarp   ? walk<T, 2, kDecodes>
                      : op.count <= 8 * kWarp ? walk<T, 8, kDecodes>
                                              : walk<T, kMostLabels / kWarp, kDecodes>;
  const int64_t blocks = ceil_div(op.batch * pass.lines(), kThreads / kWarp);
  launch(context, plan_grid(context, blocks, kThreads), kernel, op, pass);
}

template <class T>
void solve(Context& context, const CrfSolve<T>& op) {
  if (op.count > kMostLabels) {
    throw std::invalid_argument("costs: expected at most " + std::to_string(kMostLabels) +
                                " labels on a GPU, got " + std::to_string(op.count));
  }
  const DeviceGuard guard(context);
  const int64_t sweeps = op.is_chain() ? 1 : op.iterations, lines = op.is_chain() ? 1 : op.width;
  T* messages = nullptr;
  double* minima = carve(context, [&](Arena& arena) {
    messages = arena.take<T>(op.batch * op.pixels() * op.count);
    return arena.take<double>(sweeps * op.batch * lines);
  });
  if (op.is_chain()) {
    run_pass<true>(context, op, {{op, false}, 0, 1, false, false, messages, nullptr, minima});
  } else {
    for (int64_t i = 0; i < sweeps; ++i) {
      const Direction rows(op, false, i % 2), columns(op, true, i % 2);
      T* beliefs = i + 1 == sweeps ? op.beliefs : nullptr;
      double* found = minima + i * op.batch * lines;
      run_pass<false>(context, op, {rows, 0, 1, i > 0, false, messages, nullptr, nullptr});
      run_pass<false>(context, op, {columns, 0, 1, true, false, messages, beliefs, found});
    }
    for (int i = 0; i < kRounds; ++i) {
      const Round round = decoding_round(i);
      run_pass<true>(context, op,
                     {{op, round.columns},
                      round.parity,
                      2,
                      !round.holds,
                      round.holds,
                      messages,
                      nullptr,
                      nullptr});
    }
  }
  launch(context, plan_grid(context, op.batch * op.iterations, lines), add_bounds<T>, op, minima,
         sweeps, lines);
}

}  // namespace

RV_DEFINE_KERNEL(CrfSolve, solve)

}  // namespace rv::cuda
