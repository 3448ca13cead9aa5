#include "cpu/sense_operator.h"

namespace rv::RV_TARGET {
namespace {

template <class T>
class MaskedFftWorker {
 public:
  MaskedFftWorker(const MaskedFft<T>& op, const ImagePlans& plans, Team team, Arena& shared,
                  Arena& own)
      : op_(op),
        e_(op.encoding),
        team_(team),
        lines_(e_, plans, own),
        plane_(e_, plans, op.product == Product::kNormal, team, shared, own),
        image_(shared.take<Pack<T>>(op.product == Product::kAdjoint ? 0 : plane_.image_packs())),
        result_(shared.take<Pack<T>>(op.product == Product::kForward ? 0 : plane_.image_packs())),
        map_(own.take<Pack<T>>(plans.longest())),
        line_image_(own.take<Pack<T>>(plans.longest())),
        line_result_(own.take<Pack<T>>(plans.longest())) {}

  void operator()(int64_t item) {
    const int64_t image_offset = item * e_.pixels(), kspace_offset = image_offset * e_.coils;
    if (op_.product == Product::kNormal) {
      const Layout layout = find_layout(e_, item);
      if (layout != Layout::kPlane) return normal_by_lines(item, layout);
    }
    const auto map_of = [&](int64_t coil, int64_t s) { return map(plane_.rows, item, coil, s); };
    plane_.select(item);
    if (op_.product == Product::kAdjoint) {
      plane_.adjoint(op_.input + kspace_offset, map_of, result_);
    } else {
      plane_.read(op_.input + image_offset, image_);
      if (op_.product == Product::kForward) {
        return plane_.forward(image_, map_of, op_.output + kspace_offset);
      }
      plane_.normal(image_, map_of, result_);
    }
    plane_.write(op_.output + image_offset, result_);
  }

 private:
  const MaskedFft<T>& op_;
  const Encoding<T>& e_;
  Team team_;
  LineNormal<T> lines_;
  PlaneOperator<T> plane_;
  Pack<T>*image_, *result_, *map_, *line_image_, *line_result_;

  const Pack<T>* map(const Strips<T>& strips, int64_t item, int64_t coil, int64_t s) const {
    if (!e_.maps) return nullptr;
    strips.read(e_.map(item, coil), s, map_);
    return map_;
  }

  void normal_by_lines(int64_t item, Layout layout) {
    const Strips<T> strips = lines_.select(item, layout);
    team_.for_share(strips.count(), [&](int64_t s) {
      strips.read(op_.input + item * e_.pixels(), s, line_image_);
      lines_.apply(
          line_image_, [&](int64_t coil) { return map(strips, item, coil, s); }, line_result_);
      strips.write(op_.output + item * e_.pixels(), s, line_result_);
    });
  }
};

template <class T>
void masked_fft(Context& context, const MaskedFft<T>& op) {
  const ImagePlans plans(op.encoding);
  schedule_images(context, op.encoding, 1).run(context, [&](Team team, Arena& shared, Arena& own) {
    return MaskedFftWorker<T>(op, plans, team, shared, own);
  });
}

}  // namespace

RV_DEFINE_KERNEL(MaskedFft, masked_fft)

}  // namespace rv::RV_TARGET
