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
    const auto map_of = [&](int64_t coil, int64_t s) {
      const Complex<T>* image = e_.map(item, coil);
      return map(plane_.rows, image, s, image ? plane_.rows.memory(image, s + 1) : nullptr);
    };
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

  MapStrip<T> map(const Strips<T>& strips, const Complex<T>* image, int64_t s,
                  const void* upcoming) const {
    if (!image) return {};
    strips.read(image, s, map_);
    return {map_, upcoming};
  }

  void normal_by_lines(int64_t item, Layout layout) {
    const Strips<T> strips = lines_.select(item, layout);
    team_.for_share(strips.count(), [&](int64_t s) {
      strips.read(op_.input + item * e_.pixels(), s, line_image_);
      const auto map_of = [&](int64_t coil) {
        const Complex<T>* next = coil + 1 < e_.coils ? e_.map(item, coil + 1) : nullptr;
        return map(strips, e_.map(item, coil), s, next ? strips.memory(next, s) : nullptr);
      };
      lines_.apply(line_image_, map_of, line_result_);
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
