// The correlation volume and its adjoints: banded products along rows, and gathers for picks.
#include "cpu/correlation_band.h"

namespace rv::RV_TARGET {
namespace {

template <class T>
const T* end_of(const Shifts& op, const T* features) {
  return features + op.batch * op.height * op.width * op.channels;
}

template <class T>
void band_volume(Context& context, const CorrelationVolume<T>& op) {
  schedule_rows<T>(context, op, [&](Team team, Arena&, Arena& own) {
    BandScorer<T> scorer(op, {op.width, op.count, op.start, op.step}, own);
    return [=, &op, packed = own.take<T>(scorer.packed_size())](int64_t item) mutable {
      team.for_share(op.height, [&](int64_t y) {
        const int64_t first = (item * op.height + y) * op.width;
        scorer.pack(op.right + first * op.channels, end_of(op, op.right), packed);
        scorer.score(op.left + first * op.channels, packed, {0, op.width}, op.outside,
                     [&](int64_t x, const T* scores) {
                       copy_values(op.volume + (first + x) * op.count, scores, op.count);
                     });
      });
    };
  });
}

// The band's coefficients times the rows of features that it meets. Towards the right image, the
// shifts are turned round, and each coefficient belongs to the pixel that is met.
template <class T>
class BandAdjoint {
 public:
  BandAdjoint(const CorrelationAdjoint<T>& op, Team team, Arena& own)
      : op_(op),
        team_(team),
        band_{op.width, op.count, op.to_right ? -op.start : op.start,
              op.to_right ? -op.step : op.step},
        depth_(op.count + kPixels - 1),
        padded_(whole_vectors<T>(op.channels)),
        features_(own.take<T>((op.width + depth_) * padded_)),
        coefficients_(own.take<T>(kPixels * depth_)),
        sums_(own.take<T>(kPixels * padded_)) {}

  void operator()(int64_t item) {
    std::memset(features_, 0, (op_.width + depth_) * padded_ * sizeof(T));
    std::memset(coefficients_, 0, kPixels * depth_ * sizeof(T));
    team_.for_share(op_.height, [&](int64_t y) { row((item * op_.height + y) * op_.width); });
  }

 private:
  CorrelationAdjoint<T> op_;
  Team team_;
  Band band_;
  int depth_;
  int64_t padded_;
  T *features_, *coefficients_, *sums_;

  void row(int64_t first) {
    const int channels = op_.channels;
    for (int64_t place = 0; place < op_.width + depth_; ++place) {
      if (!band_.meets(place)) continue;
      const T* source = op_.features + (first + band_.met_column(place)) * channels;
      copy_values(features_ + place * padded_, source, channels);
    }
    const T* rows[kPixels];
    for (int p = 0; p < kPixels; ++p) rows[p] = coefficients_ + p * depth_;
    for (int64_t place = 0; place < op_.width; place += kPixels) {
      const int pixels = int(smaller<int64_t>(kPixels, op_.width - place));
      for (int p = 0; p < pixels; ++p) gather(first, place + p, coefficients_ + p * (depth_ + 1));
      multiply(rows, features_ + place * padded_, padded_, depth_, padded_, sums_);
      for (int p = 0; p < pixels; ++p) {
        T* target = op_.output + (first + band_.column(place + p)) * channels;
        copy_values(target, sums_ + p * padded_, channels);
      }
    }
  }

  void gather(int64_t first, int64_t place, T* coefficients) const {
    const int64_t count = op_.count;
    if (op_.to_right) {
      const Range labels = band_.inside(place);
      const int64_t origin = (first + band_.met_column(place)) * count;
      const int64_t stride = band_.step * count + 1;
#pragma GCC unroll 4
      for (int64_t l = labels.begin; l < labels.end; ++l) {
        coefficients[l] = op_.volume[origin + l * stride];
      }
    } else {
      copy_values(coefficients, op_.volume + (first + band_.column(place)) * count, count);
    }
    band_.fill_outside(place, coefficients, T(0));
  }
};

// Calls body(left pixel, its label's place in the volume, right pixel or -1) over some rows.
template <class Body>
RV_KERNEL_INLINE void for_picks(const Shifts op, int64_t item, Range rows, Body body) {
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    for (int64_t x = 0; x < op.width; ++x) {
      const int64_t pixel = (item * op.height + y) * op.width + x;
      for (int l = 0; l < op.count; ++l) {
        body(pixel, pixel * op.count + l, op.picked(pixel, y, x, l));
      }
    }
  }
}

template <class T>
RV_KERNEL_FUNCTION void picked_volume(const CorrelationVolume<T> op, int64_t item, Range rows) {
  constexpr int N = kLanes<T>;
  const int channels = op.channels, last = (channels - 1) / N * N;
  const auto in_use = lane_numbers<T>() < T(channels - last);
  const T *left_end = end_of(op, op.left), *right_end = end_of(op, op.right);
  for_picks(op, item, rows, [&](int64_t pixel, int64_t place, int64_t other) {
    if (other < 0) return void(op.volume[place] = op.outside);
    const T *a = op.left + pixel * channels, *b = op.right + other * channels;
    Vec<T> sum = load_within(a + last, left_end) * load_within(b + last, right_end);
    sum = in_use ? sum : Vec<T>{};
    for (int c = 0; c < last; c += N) sum += load(a + c) * load(b + c);
    op.volume[place] = join_lanes<T>(sum, [](Vec<T> u, Vec<T> v) { return u + v; })[0];
  });
}

// A thread adds only into its own rows, in an order that does not depend on the team.
template <class T>
RV_KERNEL_FUNCTION void picked_adjoint(const CorrelationAdjoint<T> op, int64_t item, Range rows) {
  const int channels = op.channels, whole = channels / kLanes<T> * kLanes<T>;
  const int64_t begin = (item * op.height + rows.begin) * op.width;
  const int64_t end = (item * op.height + rows.end) * op.width;
  std::memset(op.output + begin * channels, 0, (end - begin) * channels * sizeof(T));
  const int reach = op.to_right ? op.rows() / 2 : 0;
  rows = {larger<int64_t>(rows.begin - reach, 0), smaller(rows.end + reach, op.height)};
  for_picks(op, item, rows, [&](int64_t pixel, int64_t place, int64_t other) {
    const int64_t to = op.to_right ? other : pixel, from = op.to_right ? pixel : other;
    if (other < 0 || to < begin || to >= end) return;
    const T coefficient = op.volume[place], *source = op.features + from * channels;
    T* target = op.output + to * channels;
    for (int c = 0; c < whole; c += kLanes<T>) {
      store(target + c, load(target + c) + coefficient * load(source + c));
    }
    for (int c = whole; c < channels; ++c) target[c] += coefficient * source[c];
  });
}

template <class T>
void volume(Context& context, const CorrelationVolume<T>& op) {
  if (!op.picks) return band_volume(context, op);
  schedule_rows<T>(context, op, [&](Team team, Arena&, Arena&) {
    return [=, &op](int64_t item) { picked_volume(op, item, team.share(op.height)); };
  });
}

template <class T>
void adjoint(Context& context, const CorrelationAdjoint<T>& op) {
  if (op.picks) {
    return schedule_rows<T>(context, op, [&](Team team, Arena&, Arena&) {
      return [=, &op](int64_t item) { picked_adjoint(op, item, team.share(op.height)); };
    });
  }
  schedule_rows<T>(context, op,
                   [&](Team team, Arena&, Arena& own) { return BandAdjoint<T>(op, team, own); });
}

}  // namespace

RV_DEFINE_KERNEL(CorrelationVolume, volume)
RV_DEFINE_KERNEL(CorrelationAdjoint, adjoint)

}  // namespace rv::RV_TARGET
