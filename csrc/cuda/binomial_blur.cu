// The 5×5 binomial blur of features. A thread walks down a strip of one column of one channel, and
// keeps the last five sums along rows in registers. Neighbours' loads meet in the first-level
// cache.
#include "common/conv3x3.h"
#include "cuda/launch.cuh"

namespace rv::cuda {
namespace {

constexpr int kStrip = 16;

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    blur_strips(BinomialBlur<T> op, int64_t runs, int64_t strips) {
  const int64_t length = int64_t{op.width} * op.channels;
  for_block_tasks(op.items * strips * runs, [&](int64_t task) {
    const int64_t i = task % runs * blockDim.x + threadIdx.x, item = task / runs / strips;
    if (i >= length) return;
    const int x = int(i / op.channels), top = int(task / runs % strips) * kStrip;
    int shifts[5];
#pragma unroll
    for (int n = 0; n < 5; ++n)
      shifts[n] = (mirrored_position(x + n - 2, op.width) - x) * op.channels;
    T a = 0, b = 0, c = 0, d = 0;
    for (int y = top - 4; y < smaller(top + kStrip, op.height); ++y) {
      const T* row =
          op.input + (item * op.height + mirrored_position(y + 2, op.height)) * length + i;
      const T e =
          binomial_mean<T>(row[shifts[0]], row[shifts[1]], row[0], row[shifts[3]], row[shifts[4]]);
      if (y >= top) {
        const int64_t at = (item * op.height + y) * length + i;
        op.output[at] = binomial_mean<T>(a, b, c, d, e) + (op.add ? op.add[at] : 0);
      }
      a = b, b = c, c = d, d = e;
    }
  });
}

template <class T>
void blur(Context& context, const BinomialBlur<T>& op) {
  const DeviceGuard guard(context);
  const int64_t length = int64_t{op.width} * op.channels;
  const int64_t runs = ceil_div(length, kMaxThreads), strips = ceil_div(op.height, kStrip);
  launch(context, plan_grid(context, op.items * strips * runs, length), blur_strips<T>, op, runs,
         strips);
}

}  // namespace

RV_DEFINE_KERNEL(BinomialBlur, blur)

}  // namespace rv::cuda
