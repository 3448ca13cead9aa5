// Labels lie across vector lanes. A few lines advance together, so that one line's minimum is
// found while the next one's labels are added up, and columns read longer runs of memory.
#include "cpu/crf_edge.h"
#include "cpu/team.h"

namespace rv::RV_TARGET {
namespace {

constexpr int kBundle = 4;
// Columns jump a whole row at each pixel, which the processor does not foresee.
constexpr int kPixelsAhead = 4;

// Lines `line`, `line + spacing` and so on, of one item.
template <class T>
struct Bundle : Direction {
  Edges<T> edges;
  int64_t line, spacing, origin;
  int size;

  int64_t pixel(int member, int64_t i) const {
    return origin + member * spacing * beside + i * along;
  }
};

template <class T>
class Solver {
  using V = Vec<T>;
  static constexpr int N = kLanes<T>;

 public:
  Solver(const CrfSolve<T>& op, Team team, Arena& shared, Arena& own)
      : op_(op), team_(team), vectors_(int(ceil_div(op.count, N))) {
    const int64_t longest = larger(op.height, op.width);
    const int64_t held = larger(smaller<int64_t>(kBundle, ceil_div(op.height, 2)) * op.width,
                                smaller<int64_t>(kBundle, op.width) * op.height);
    messages_ = shared.take<V>(op.is_chain() ? 0 : op.pixels() * vectors_);
    minima_ = shared.take<double>(longest);
    carried_ = own.take<V>(kBundle * vectors_);
    totals_ = own.take<V>(held * vectors_);
    least_totals_ = own.take<T>(held);
  }

  void operator()(int64_t item) {
    item_ = item;
    T* bounds = op_.bounds + item * op_.iterations;
    if (op_.is_chain()) {
      for_bundles({op_, false}, 0, 1, [&](const Bundle<T>& lines) { decode(lines, false); });
      for (int64_t i = 0; team_.rank == 0 && i < op_.iterations; ++i) bounds[i] = T(minima_[0]);
      return;
    }
    bool usable = true;
    for (int64_t half = 0; half < 2 * op_.iterations; ++half) {
      const Direction direction(op_, half % 2, half / 2 % 2);
      const bool is_last = half + 1 == 2 * op_.iterations;
      T* beliefs = is_last ? op_.beliefs : nullptr;
      for_bundles(direction, 0, 1, [&](const Bundle<T>& lines) {
        if (is_last) decode(lines, false);
        if (is_last && !beliefs) return;
        half == 0 ? offer<true>(lines, beliefs) : offer<false>(lines, beliefs);
        share(lines, beliefs);
      });
      if (team_.rank == 0) {
        double bound = 0;
        for (int64_t line = 0; line < direction.lines; ++line) bound += minima_[line];
        usable = usable && bound == bound;
        bounds[half / 2] = T(usable ? bound : __builtin_nan(""));
      }
      team_.sync();
    }
    for (int i = 0; i < kRounds; ++i) {
      const Round round = improving_round(i);
      for_bundles({op_, round.columns}, round.parity, 2,
                  [&](const Bundle<T>& lines) { decode(lines, true); });
    }
  }

 private:
  CrfSolve<T> op_;
  Team team_;
  int vectors_;
  int64_t item_ = 0;
  V *messages_, *carried_, *totals_;
  T* least_totals_;
  double* minima_;

  template <class Body>
  void for_bundles(const Direction& direction, int first, int spacing, Body body) {
    const Range part = team_.share(ceil_div(direction.lines - first, spacing));
    for (int64_t task = part.begin; task < part.end; task += kBundle) {
      const int64_t line = first + task * spacing;
      body(Bundle<T>{direction, Edges<T>(op_, direction, item_), line, spacing,
                     direction.first(item_, line),
                     int(smaller<int64_t>(kBundle, part.end - task))});
    }
    team_.sync();
  }

  V* messages_at(int64_t pixel) const {
    return messages_ + (pixel - item_ * op_.pixels()) * vectors_;
  }

  // Dynamic programming from the lines' ends. visit(member, i, pixel) returns a function from
  // (k, costs, the message from the rest of the line) to their total with any other terms, and
  // found(member, i, least) hears of the least total. A line's minimum is NaN if a cost is NaN or
  // -inf, which only a checked pass notices.
  template <bool kChecked, class Visit, class Found>
  RV_KERNEL_INLINE void descend(const Bundle<T> lines, bool with_messages, Visit visit,
                                Found found) {
    const int vectors = vectors_, count = op_.count, last = vectors - 1;
    const T *const volume = op_.costs, *const end = volume + op_.batch * op_.pixels() * count;
    const V infinity = splat(kInfinity<T>);
    const auto in_use = lane_numbers<T>() < T(count - last * N);
    V* const carried = carried_;
    for (int k = 0; k < lines.size * vectors; ++k) carried[k] = V{};
    double minima[kBundle] = {};
    V flaws{};
    for (int64_t i = lines.length - 1; i >= 0; --i) {
      for (int member = 0; member < lines.size; ++member) {
        const int64_t pixel = lines.pixel(member, i);
        const int64_t ahead = lines.pixel(member, larger<int64_t>(i - kPixelsAhead, 0));
        const T *costs = volume + pixel * count, *later_costs = volume + ahead * count;
        const V* later_messages = with_messages ? messages_at(ahead) : carried;
        prefetch(lines.edges.along + ahead);
        if (!with_messages) prefetch(lines.edges.beside + ahead), prefetch(op_.labels + ahead);
        V* values = carried + member * vectors;
        const auto total = visit(member, i, pixel);
        V least = infinity;
        const auto add = [&](int k, V cost) {
          prefetch(later_costs + k * N), prefetch(later_messages + k);
          if (kChecked) flaws = cost > -infinity ? flaws : infinity - infinity;
          least = vector_min(values[k] = total(k, cost, values[k]), least);
        };
        for (int k = 0; k < last; ++k) add(k, load(costs + k * N));
        add(last, in_use ? load_within(costs + last * N, end) : infinity);
        least = least_lane<T>(least);
        minima[member] += least[0];
        found(member, i, least[0]);
        if (i > 0) send(values, vectors, least, lines.edges.on_line(pixel, pixel - lines.along));
      }
    }
    for (int member = 0; member < lines.size; ++member) {
      minima_[lines.line + member * lines.spacing] = minima[member] + lane_sum<T>(flaws);
    }
  }

  template <bool kFirst>
  RV_KERNEL_FUNCTION void offer(const Bundle<T>& lines, T* beliefs) {
    const int count = op_.count;
    const auto visit = [&](int, int64_t, int64_t pixel) {
      return [=, messages = messages_at(pixel)](int k, V cost, V rest) {
        const V unary = kFirst ? cost : cost + messages[k];
        if (!kFirst && beliefs) put(beliefs + pixel * count, k, unary);
        messages[k] = T(kPassedOn) * unary - T(1 - kPassedOn) * rest;
        return unary + rest;
      };
    };
    descend<kFirst>(lines, true, visit, [](int, int64_t, T) {});
  }

  // From the lines' starts, turns the offers into messages.
  RV_KERNEL_FUNCTION void share(const Bundle<T> lines, T* beliefs) {
    const int vectors = vectors_, last = vectors - 1;
    const auto in_use = lane_numbers<T>() < T(op_.count - last * N);
    V* const carried = carried_;
    for (int k = 0; k < lines.size * vectors; ++k) carried[k] = V{};
    for (int64_t i = 0; i < lines.length; ++i) {
      for (int member = 0; member < lines.size; ++member) {
        const int64_t pixel = lines.pixel(member, i);
        V *messages = messages_at(pixel), *values = carried + member * vectors;
        const V* later =
            messages_at(lines.pixel(member, smaller(i + kPixelsAhead, lines.length - 1)));
        V least = splat(kInfinity<T>);
        for (int k = 0; k < vectors; ++k) {
          prefetch(later + k);
          const V incoming = values[k];
          least = vector_min(values[k] = messages[k] + T(kPassedOn) * incoming, least);
          messages[k] = incoming;
        }
        if (i + 1 < lines.length) {
          const Penalties<T> penalties = lines.edges.on_line(pixel, pixel + lines.along);
          send(values, vectors, least_lane<T>(least), penalties);
          values[last] = in_use ? values[last] : V{};
          // A jump never limits what comes back, since the message lies between 0 and its penalty.
          with_neighbours(values, vectors, V{}, [&](int k, V here, V lower, V higher) {
            messages[k] -= vector_max(vector_max(lower, higher) - penalties.step, here);
          });
        }
        if (beliefs) add_to(beliefs + pixel * op_.count, messages);
      }
    }
  }

  RV_KERNEL_FUNCTION void decode(const Bundle<T>& lines, bool holds) {
    const int vectors = vectors_;
    const auto slot = [&](int member, int64_t i) { return i * lines.size + member; };
    const auto found = [&](int member, int64_t i, T least) {
      least_totals_[slot(member, i)] = least;
    };
    const auto trusting = [&](int member, int64_t i, int64_t pixel) {
      const V* messages = op_.is_chain() ? nullptr : messages_at(pixel);
      return [=, totals = totals_ + slot(member, i) * vectors](int k, V cost, V rest) {
        return totals[k] = (messages ? cost + messages[k] : cost) + rest;
      };
    };
    const auto holding = [&](int member, int64_t i, int64_t pixel) {
      const int64_t line = lines.line + member * lines.spacing;
      const EdgeCosts<T> a(Held<T>::on_side(op_, lines, lines.edges, line, pixel, -1));
      const EdgeCosts<T> b(Held<T>::on_side(op_, lines, lines.edges, line, pixel, 1));
      return [=, totals = totals_ + slot(member, i) * vectors](int k, V cost, V rest) {
        return totals[k] = cost + a(k) + b(k) + rest;
      };
    };
    holds ? descend<false>(lines, false, holding, found)
          : descend<true>(lines, !op_.is_chain(), trusting, found);
    for (int64_t i = 0; i < lines.length; ++i) {
      for (int member = 0; member < lines.size; ++member) {
        const int64_t pixel = lines.pixel(member, i), before = pixel - lines.along;
        Held<T> previous{};
        if (i > 0) previous = {int(op_.labels[before]), lines.edges.on_line(pixel, before)};
        const T* totals = reinterpret_cast<const T*>(totals_ + slot(member, i) * vectors);
        op_.labels[pixel] = follow(previous, totals, op_.count, least_totals_[slot(member, i)]);
      }
    }
  }

  void put(T* target, int k, V values) const {
    const int left = op_.count - k * N;
    left >= N ? store(target + k * N, values) : store(target + k * N, values, left);
  }

  void add_to(T* target, const V* values) const {
    for_vectors<T>(op_.count, [&](int64_t l, int count) {
      store(target + l, load(target + l, count) + values[l / N], count);
    });
  }
};

template <class T>
void solve(Context& context, const CrfSolve<T>& op) {
  const int64_t work = op.pixels() * (8 + 8 * ceil_div(op.count, kLanes<T>));
  Schedule(context, op.batch, smaller(op.height, op.width), work)
      .run(context,
           [&](Team team, Arena& shared, Arena& own) { return Solver<T>(op, team, shared, own); });
}

}  // namespace

RV_DEFINE_KERNEL(CrfSolve, solve)

}  // namespace rv::RV_TARGET
