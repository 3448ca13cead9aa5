// A warp walks one line. One image has too few lines to hide the latency of memory, so each warp
// reads several pixels ahead.
#include "cuda/crf_labels.cuh"

namespace rv::cuda {
namespace {

using namespace crf;

constexpr int kMostLabels = 1024;
// Small blocks spread few lines over many multiprocessors.
constexpr int kThreads = 2 * kWarp;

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

// One launch: a sweep or a decoding, over all lines or every other one.
template <class T>
struct Pass {
  Direction direction;
  int first_line, spacing;
  bool holds;
  const T* messages;  // or null
  T* written;         // totals, or offers and then new messages; it may be `messages`
  T* beliefs;         // or null
  double* minima;     // (batch, lines), or null

  RV_INLINE int64_t lines() const { return ceil_div(direction.lines - first_line, spacing); }
};

template <class T, int K>
struct Line {
  using Values = Labels<T, K>;
  // More labels, or double precision, leave too few registers for a deep queue.
  static constexpr int kDepth = K <= 2 && sizeof(T) == 4 ? 4 : 1;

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

  // Dynamic programming from the line's end. Writes the totals, or else the offers, and returns the
  // line's minimum, which is NaN if a cost is NaN or -inf.
  template <bool kDecodes>
  __device__ __forceinline__ double descend() const {
    const int64_t last = pass.direction.length - 1;
    const auto fetch = [&](int64_t n) {
      const int64_t p = pixel(last - n);
      Pixel read{Values::load(op.costs, p, op.count, kInfinity<T>),
                 Values::load(pass.messages, p, op.count, 0),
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
    pipeline<kDecodes ? (kDepth + 1) / 2 : kDepth>(
        last + 1, fetch, [&](int64_t n, const Pixel& read) {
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
          (kDecodes ? totals : offers).store(pass.written, pixel(last - n), op.count);
          if (!kDecodes && pass.beliefs) unary.store(pass.beliefs, pixel(last - n), op.count);
          const T least = totals.least();
          minimum += least;
          rest = totals.message(least, edges.scaled(read.weight), op.count);
        });
    return warp_sum(flawed ? 1 : 0) ? nan("") : minimum;
  }

  __device__ __forceinline__ Pixel stored(int64_t i, int64_t edge) const {
    return {Values::load(pass.written, pixel(i), op.count, kInfinity<T>),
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
      kept.store(pass.written, pixel(i), op.count);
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
  const auto pass = [&](Direction direction, const T* read, double* found) {
    return Pass<T>{direction, 0, 1, false, read, messages, nullptr, found};
  };
  if (op.is_chain()) run_pass<true>(context, op, pass({op, false}, nullptr, minima));
  for (int64_t i = 0; !op.is_chain() && i < sweeps; ++i) {
    run_pass<false>(context, op,
                    pass({op, false, i % 2 == 1}, i > 0 ? messages : nullptr, nullptr));
    Pass<T> columns = pass({op, true, i % 2 == 1}, messages, minima + i * op.batch * lines);
    if (i + 1 == sweeps) {
      // The beliefs still need the messages, so their own memory holds the totals meanwhile.
      Pass<T> decoding = columns;
      if (op.beliefs) decoding.written = op.beliefs;
      run_pass<true>(context, op, decoding);
      columns.beliefs = op.beliefs;
    }
    if (i + 1 < sweeps || op.beliefs) run_pass<false>(context, op, columns);
  }
  for (int i = 0; !op.is_chain() && i < kRounds; ++i) {
    const Round round = improving_round(i);
    run_pass<true>(
        context, op,
        {{op, round.columns}, round.parity, 2, true, nullptr, messages, nullptr, nullptr});
  }
  launch(context, plan_grid(context, op.batch * op.iterations, lines), add_bounds<T>, op, minima,
         sweeps, lines);
}

}  // namespace

RV_DEFINE_KERNEL(CrfSolve, solve)

}  // namespace rv::cuda
