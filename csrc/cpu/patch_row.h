// One row of a patch as a run of vectors, whatever its width.
#pragma once

#include "cpu/simd.h"

namespace rv::RV_TARGET {

template <class T, int kWidth>
struct PieceOf {
  typedef T type __attribute__((vector_size(kWidth * sizeof(T))));
};

template <int kDistance>
struct SwapLanes {
  static RV_INLINE constexpr int source(int i, int) { return i ^ kDistance; }
};

// The row is cut into pieces of kWidth reals. Where they do not fill it, the last piece moves back
// to end with the row, so nothing outside the row is touched. Complex parts stay in alternate
// lanes. With kSingle the row is exactly one piece, and the loops over pieces vanish.
template <class T, int kWidth, bool kSingle>
class PatchRow {
 public:
  using Piece = typename PieceOf<T, kWidth>::type;

  PatchRow(int width, int parts) : width_(width), parts_(parts) {
    for (int lane = 0; lane < kWidth; ++lane)
      unseen_[lane] = kWidth - 1 - lane <= (width - 1) % kWidth;
  }

  RV_INLINE int width() const { return kSingle ? kWidth : width_; }

  static RV_INLINE Piece load(const T* source) {
    Piece piece;
    std::memcpy(&piece, source, sizeof piece);
    return piece;
  }

  static RV_INLINE void store(T* target, Piece piece) { std::memcpy(target, &piece, sizeof piece); }

  // Fills a row with value(offset).
  template <class Value>
  RV_INLINE void fill(T* target, Value value) const {
    const int last = for_leading_pieces([&](int i) { store(target + i, value(i)); });
    store(target + last, value(last));
  }

  // Adds term(offset) to a row. The last piece is read first: a load that overlaps the store just
  // before it would stall.
  template <class Term>
  RV_INLINE void add_to(T* target, Term term) const {
    const int last = width() - kWidth;
    const Piece end = load(target + last) + term(last);
    for_leading_pieces([&](int i) { store(target + i, load(target + i) + term(i)); });
    store(target + last, end);
  }

  // The sum of value(row, offset) over a plane, in every element of a piece. Summing each row
  // apart keeps the rounding error of a large plane small.
  template <class Value>
  RV_INLINE Piece sum(int rows, Value value) const {
    Piece total{};
#pragma GCC unroll 2
    for (int row = 0; row < rows; ++row) {
      if constexpr (kSingle) {
        total += value(row, 0);
      } else {
        Piece partial{};
        const int last = for_leading_pieces([&](int i) { partial += value(row, i); });
        const Piece end = value(row, last);
        total += partial + (unseen_ != 0 ? end : Piece{});
      }
    }
    return add_across<kWidth / 2>(total);
  }

  RV_INLINE Piece spread(const T* element) const {
    const Piece first = element[0] - Piece{};
    if constexpr (kWidth > 1) {
      if (parts_ == 2) return shuffle<Zip<kWidth, 0>>(first, element[1] - Piece{});
    }
    return first;
  }

  RV_INLINE void store_element(T* element, Piece piece) const {
    element[0] = piece[0];
    if constexpr (kWidth > 1) {
      if (parts_ == 2) element[1] = piece[1];
    }
  }

 private:
  int width_, parts_;
  Piece unseen_;  // 1 in the lanes of the last piece that no other piece holds

  // Calls body(offset) for each piece but the last, and returns the offset of that one. A piece
  // narrower than a vector is over half of its row, so then there is no loop.
  template <class Body>
  RV_INLINE int for_leading_pieces(Body body) const {
    const int last = width() - kWidth;
    if constexpr (kWidth == kLanes<T>) {
      for (int offset = 0; offset < last; offset += kWidth) body(offset);
    } else if constexpr (!kSingle) {
      body(0);
    }
    return last;
  }

  template <int kDistance>
  RV_INLINE Piece add_across(Piece piece) const {
    if constexpr (kDistance == 0) {
      return piece;
    } else {
      if (kDistance == 1 && parts_ == 2) return piece;
      return add_across<kDistance / 2>(piece + shuffle<SwapLanes<kDistance>>(piece, piece));
    }
  }
};

// Calls body(row) with the PatchRow of the widest pieces that fit.
template <class T, int kWidth = kLanes<T>, class Body>
void with_patch_row(int width, int parts, Body body) {
  if (width == kWidth) return body(PatchRow<T, kWidth, true>(width, parts));
  if constexpr (kWidth > 1) {
    if (width > kWidth) return body(PatchRow<T, kWidth, false>(width, parts));
    with_patch_row<T, kWidth / 2>(width, parts, body);
  }
}

}  // namespace rv::RV_TARGET
