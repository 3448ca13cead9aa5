// The 5×5 binomial blur of features: down the columns into one row, and then along it.
#include "common/conv3x3.h"
#include "cpu/simd.h"
#include "cpu/team.h"

namespace rv::RV_TARGET {
namespace {

template <class T>
RV_KERNEL_FUNCTION void blur_row(const BinomialBlur<T> op, int64_t item, int y, T* padded) {
  const int64_t step = op.channels, length = op.width * step;
  const T* rows[5];
  for (int i = 0; i < 5; ++i) {
    rows[i] = op.input + (item * op.height + mirrored_position(y + i - 2, op.height)) * length;
  }
  T* middle = padded + 2 * step;
  for_vectors<T>(length, [&](int64_t i, int count) {
    const auto at = [&](int row) { return load(rows[row] + i, count); };
    store(middle + i, binomial_mean<T>(at(0), at(1), at(2), at(3), at(4)), count);
  });
  for (int i = 0; i < 4; ++i) {
    const int x = i < 2 ? i - 2 : op.width + i - 2;
    std::memcpy(middle + x * step, middle + mirrored_position(x, op.width) * step,
                step * sizeof(T));
  }
  const int64_t start = (item * op.height + y) * length;
  for_vectors<T>(length, [&](int64_t i, int count) {
    const auto at = [&](int x) { return load(padded + i + x * step, count); };
    const Vec<T> mean = binomial_mean<T>(at(0), at(1), at(2), at(3), at(4));
    store(op.output + start + i, op.add ? mean + load(op.add + start + i, count) : mean, count);
  });
}

template <class T>
void blur(Context& context, const BinomialBlur<T>& op) {
  const int64_t length = (op.width + int64_t{4}) * op.channels;
  const Schedule schedule(context, op.items, op.height, op.height * length / 2);
  schedule.run(context, [&](Team team, Arena&, Arena& own) {
    return [&op, team, padded = own.take<T>(length)](int64_t item) {
      team.for_share(op.height, [&](int64_t y) { blur_row(op, item, int(y), padded); });
    };
  });
}

}  // namespace

RV_DEFINE_KERNEL(BinomialBlur, blur)

}  // namespace rv::RV_TARGET
