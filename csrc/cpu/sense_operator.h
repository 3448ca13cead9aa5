// A, Aᴴ and AᴴA for one batch item at a time, on images held as strips.
#pragma once

#include "common/sense_lines.h"
#include "cpu/sense_plane.h"

namespace rv::RV_TARGET {

template <class T>
Layout find_layout(const Encoding<T>& e, int64_t item) {
  if (!layout_needs_values(e)) return layout_by_shape(e);
  const T* mask = e.mask_of(item, 0);
  int along_rows = 0, along_columns = 0;
  for (int row = 0; row < e.height && !(along_rows && along_columns); ++row) {
    const T* values = mask + row * e.mask_row;
    for (int k = 0; k < e.width; ++k) {
      along_rows |= values[k] != values[0];
      along_columns |= values[k] != mask[k];
    }
  }
  return layout_of(along_rows, along_columns);
}

// Which layouts occur in a batch, so that only their memory is set aside.
struct LayoutsInUse {
  bool lines = false, plane = false;

  template <class T>
  explicit LayoutsInUse(const Encoding<T>& e) {
    for (int64_t item = 0; item < (e.mask_item ? e.batch : 1); ++item) {
      (find_layout(e, item) == Layout::kPlane ? plane : lines) = true;
    }
  }
};

struct ImagePlans {
  FftPlan rows, columns;

  template <class T>
  explicit ImagePlans(const Encoding<T>& e)
      : rows(plan_strip_fft<T>(e.width)), columns(plan_strip_fft<T>(e.height)) {}
  int longest() const { return larger(rows.length, columns.length); }
};

template <class T>
Schedule schedule_images(const Context& context, const Encoding<T>& e, int64_t passes) {
  const int64_t strips = ceil_div(e.height, kLanes<T>);
  constexpr int kOperationsPerPoint = 30;
  return {context, e.batch, strips, strips * e.width * kOperationsPerPoint * passes};
}

// AᴴA under a line mask, for one strip at a time.
template <class T>
class LineNormal {
 public:
  LineNormal(const Encoding<T>& e, const ImagePlans& plans, Arena& own)
      : e_(e),
        ffts_{{plans.rows, own}, {plans.columns, own}},
        work_(own.take<Pack<T>>(plans.longest())),
        weights_(own.take<T>(plans.longest())) {}

  Strips<T> select(int64_t item, Layout layout) {
    const LineGeometry lines = line_geometry(e_, layout);
    axis_ = layout == Layout::kAlongColumns;
    StripFft<T>& fft = ffts_[axis_];
    const T* mask = e_.mask_of(item, 0);
    if (mask != mask_) {
      mask_ = mask;
      fft.prepare(work_);
      for (int k = 0; k < lines.size; ++k) {
        const T m = mask[k * lines.mask_stride];
        work_[fft.slot(k)] = {splat(m * m / lines.size), Vec<T>{}};
      }
      fft.gains_to_weights(work_);
      for (int j = 0; j < fft.plan().length; ++j) weights_[j] = work_[j].re[0];
    }
    return {fft.plan(), lines.count, layout == Layout::kAlongRows};
  }

  // map_of(coil) gives the strip of that coil's map.
  template <class MapOf>
  void apply(const Pack<T>* image, MapOf map_of, Pack<T>* result) const {
    clear<T>(result, ffts_[axis_].plan().size);
    for (int64_t coil = 0; coil < e_.coils; ++coil) {
      ffts_[axis_].filter(work_, weights_, image, map_of(coil), result);
    }
  }

 private:
  Encoding<T> e_;
  StripFft<T> ffts_[2];
  Pack<T>* work_;
  T* weights_;
  const T* mask_ = nullptr;
  int axis_ = 0;
};

// The three products under any mask. A team works through the coils together, and each member
// reads and writes only its own share of the image's strips of rows.
template <class T>
class PlaneOperator {
 public:
  const Strips<T> rows;

  PlaneOperator(const Encoding<T>& e, const ImagePlans& plans, bool for_normal, Team team,
                Arena& shared, Arena& own)
      : rows(plans.rows, e.height, true),
        e_(e),
        team_(team),
        plane_(e, plans.rows, plans.columns, shared, own),
        work_(own.take<Pack<T>>(plans.longest())),
        masks_(!for_normal   ? 0
               : e.mask_coil ? e.coils
                             : 1),
        weights_(shared.take<Vec<T>>(masks_ * plane_.max_strips() * plans.columns.length)) {}

  int64_t image_packs() const { return int64_t{rows.count()} * e_.width; }

  void read(const Complex<T>* image, Pack<T>* packs) const {
    team_.for_share(rows.count(), [&](int64_t s) { rows.read(image, s, packs + s * e_.width); });
  }

  void write(Complex<T>* image, const Pack<T>* packs) const {
    team_.for_share(rows.count(), [&](int64_t s) { rows.write(image, s, packs + s * e_.width); });
  }

  void select(int64_t item) {
    if (item_ >= 0 && e_.mask_item == 0) return;
    item_ = item;
    // Others may still be using the plane as the last item's columns laid it out.
    team_.sync();
    plane_.select_columns(item, work_);
    for (int64_t coil = 0; coil < masks_; ++coil) {
      team_.for_share(plane_.strips(), [&](int64_t index) { prepare_weights(coil, index); });
    }
  }

  // map_of(coil, strip) gives that strip of the coil's map.
  template <class MapOf>
  void forward(const Pack<T>* image, MapOf map_of, Complex<T>* kspace) const {
    for (int64_t coil = 0; coil < e_.coils; ++coil) {
      spread(image, map_of, coil);
      for_columns([&](int64_t index) { plane_.along_columns.forward(plane_.strip(index)); });
      team_.for_share(e_.height, [&](int64_t row) {
        plane_.export_row(int(row), e_.mask_of(item_, coil), unitary(),
                          kspace + coil * e_.pixels());
      });
      team_.sync();
    }
  }

  template <class MapOf>
  void adjoint(const Complex<T>* kspace, MapOf map_of, Pack<T>* result) const {
    for (int64_t coil = 0; coil < e_.coils; ++coil) {
      team_.for_share(e_.height, [&](int64_t row) {
        plane_.import_row(int(row), e_.mask_of(item_, coil), unitary(),
                          kspace + coil * e_.pixels());
      });
      for_columns([&](int64_t index) { plane_.along_columns.inverse(plane_.strip(index)); });
      combine(map_of, coil, result);
      team_.sync();
    }
  }

  template <class MapOf>
  void normal(const Pack<T>* image, MapOf map_of, Pack<T>* result) const {
    for (int64_t coil = 0; coil < e_.coils; ++coil) {
      spread(image, map_of, coil);
      for_columns([&](int64_t index) {
        plane_.along_columns.filter(plane_.strip(index), weights(coil, index));
      });
      combine(map_of, coil, result);
    }
  }

 private:
  Encoding<T> e_;
  Team team_;
  Plane<T> plane_;
  Pack<T>* work_;
  int64_t masks_;
  Vec<T>* weights_;
  int64_t item_ = -1;  // whose mask is selected

  T unitary() const { return T(1 / sqrt(double(e_.pixels()))); }

  Vec<T>* weights(int64_t coil, int64_t index) const {
    const int64_t strip = (e_.mask_coil ? coil : 0) * plane_.max_strips() + index;
    return weights_ + strip * plane_.along_columns.plan().length;
  }

  void prepare_weights(int64_t coil, int64_t index) const {
    const StripFft<T>& fft = plane_.along_columns;
    const T scale = T(1 / double(e_.pixels()));
    for (int row = 0; row < e_.height; ++row) {
      const Vec<T> m = plane_.mask_pack(e_.mask_of(item_, coil), row, index);
      work_[fft.slot(row)] = {m * m * scale, Vec<T>{}};
    }
    fft.gains_to_weights(work_);
    Vec<T>* target = weights(coil, index);
    for (int j = 0; j < fft.plan().length; ++j) target[j] = work_[j].re;
  }

  template <class Body>
  void for_columns(Body body) const {
    team_.sync();
    team_.for_share(plane_.strips(), body);
    team_.sync();
  }

  template <class MapOf>
  void spread(const Pack<T>* image, MapOf map_of, int64_t coil) const {
    team_.for_share(rows.count(), [&](int64_t s) {
      plane_.along_rows.forward(work_, image + s * e_.width, map_of(coil, s));
      plane_.put_rows(s, work_);
    });
  }

  template <class MapOf>
  void combine(MapOf map_of, int64_t coil, Pack<T>* result) const {
    team_.for_share(rows.count(), [&](int64_t s) {
      if (coil == 0) clear<T>(result + s * e_.width, e_.width);
      plane_.get_rows(s, work_);
      plane_.along_rows.inverse(work_, map_of(coil, s), result + s * e_.width);
    });
  }
};

}  // namespace rv::RV_TARGET
