// The two forms in which attention multiplies: floats and integers. An element is 32 bits of either.
#if defined(QFUSE_KERNELS_ATTENTION_OPERANDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_ATTENTION_OPERANDS_INL
#undef QFUSE_KERNELS_ATTENTION_OPERANDS_INL
#else
#define QFUSE_KERNELS_ATTENTION_OPERANDS_INL
#endif

#include "base/attending.hpp"
#include "kernels/dot-inl.hpp"
#include "kernels/float_gemm.hpp"
#include "kernels/folds-inl.hpp"
#include "kernels/gemm.hpp"
#include "kernels/tile_store-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {

/// The columns of a full panel, in both forms.
inline constexpr int64_t panel_width = lanes == 16 ? 64 : 2 * lanes;

/// One head's part of some tokens. With a `fixed_size`, loops along the features unroll.
template <int64_t fixed_size>
struct HeadRows {
  const float* first;
  int64_t stride;
  int64_t any_size;
  std::span<const int32_t> tokens;

  int64_t size() const { return fixed_size > 0 ? fixed_size : any_size; }
  int64_t count() const { return std::ssize(tokens); }
  const float* operator[](int64_t index) const { return first + tokens[index] * stride; }
  /// Zeros behind the end.
  HWY_INLINE F32 load(const float* row, int64_t feature) const {
    return feature < size() ? load_up_to(f32, row + feature, size() - feature) : hn::Zero(f32);
  }
};

/// Calls `work` with the same rows, whose size is fixed if it is a usual one.
template <class Work>
HWY_INLINE void with_fixed_size(const HeadRows<0>& rows, const Work& work) {
  if (rows.size() == 32) return work(HeadRows<32>{rows.first, rows.stride, 32, rows.tokens});
  if (rows.size() == 64) return work(HeadRows<64>{rows.first, rows.stride, 64, rows.tokens});
  work(HeadRows<0>(rows));
}

/// Rows times a panel of up to `panel_width` columns. The rows of the result are that far apart.
struct ElementProduct {
  std::span<const uint8_t* const> rows;
  std::span<const int32_t> offsets;
  /// [offset][columns]
  const float* panel;
  /// Whole vectors.
  int64_t columns;
  float* sums;
};

/// What one level of each row stands for, and the inverse. Both have room for whole vectors.
struct RowScales {
  float* scales = nullptr;
  float* factors = nullptr;
};

class FloatOperands {
 public:
  /// The keys that an element holds, in the panels of values and in the probabilities.
  static constexpr int64_t keys_at_once = 1;
  static constexpr int64_t longest_sum = 1024;
  static constexpr bool has_scales = false;
  static constexpr int64_t elements_for(int64_t size) { return size; }

  FloatOperands(const Attending& /*attending*/, Isa isa) : gemm_(float_gemm(isa)) {}

  static HWY_INLINE void find_scales(const auto& /*rows*/, RowScales /*to*/) {}

  /// These elements of a query or a key.
  template <bool is_key>
  static HWY_INLINE F32 elements_of(const auto& rows, const float* /*factors*/, int64_t row, int64_t element) {
    return rows.load(rows[row], element);
  }
  /// The elements of these features of the keys from `key` on.
  static HWY_INLINE F32 values_of(const auto& rows, const float* /*factors*/, int64_t key, int64_t feature) {
    return rows.load(rows[key], feature);
  }

  static HWY_INLINE F32 exponential(F32 x) { return HWY_NAMESPACE::exponential(x); }
  static HWY_INLINE F32 element(const F32* weights) { return weights[0]; }
  static HWY_INLINE F32 sum_at(const float* sums) { return hn::Load(f32, sums); }

  void score(const ElementProduct& product) const { mix(product); }
  void mix(const ElementProduct& product) const {
    gemm_.multiply({.rows = product.rows.data(),
                    .row_count = std::ssize(product.rows),
                    .offsets = product.offsets,
                    .weights = {product.panel, product.columns},
                    .sink = {{product.sums, panel_width}, product.columns}});
  }

 private:
  FloatGemm gemm_;
};

/// Probabilities and values are words. Queries and keys are bytes where one instruction multiplies those exactly.
template <class Dot>
class IntegerOperands {
 public:
  static constexpr int64_t keys_at_once = 2;
  /// The level of the largest probability.
  static constexpr float levels = 32767;
  /// That many elements, of such probabilities and of values up to 127, fit in 32 bits.
  static constexpr int64_t longest_sum = 256;
  static constexpr bool has_scales = true;
  static constexpr int64_t elements_for(int64_t size) {
    return Dot::native ? ceil_div(size, 4) : round_up(size, 2 * lanes) / 2;
  }

  IntegerOperands(const Attending& attending, Isa isa)
      : words_(word_gemm_kernel(isa)), bytes_(gemm_kernel(isa)), rounding_(*attending.rounding) {}

  /// Sizes compare as integers, so that a NaN wins.
  HWY_INLINE void find_scales(const auto& rows, RowScales to) const {
    const auto sizes_of = [&](int64_t row) QFUSE_INLINE {
      const float* features = rows[std::min(row, rows.count() - 1)];
      I32 largest = hn::Zero(i32);
      for (int64_t feature = 0; feature < rows.size(); feature += lanes)
        largest = hn::Max(largest, hn::BitCast(i32, hn::Abs(rows.load(features, feature))));
      return largest;
    };
    for (int64_t row = 0; row < rows.count(); row += lanes) {
      const F32 step = hn::Div(hn::BitCast(f32, largest_of_each<lanes>(row, sizes_of)), hn::Set(f32, rounding_.above));
      const F32 scale = activations::unless_nan(step, hn::Max(step, hn::Set(f32, rounding_.least)));
      hn::Store(scale, f32, to.scales + row);
      hn::Store(hn::Div(hn::Set(f32, 1), scale), f32, to.factors + row);
    }
  }

  /// In words the features change places, in the queries as in the keys. In bytes the keys are unsigned.
  template <bool is_key>
  static HWY_INLINE F32 elements_of(const auto& rows, const float* factors, int64_t row, int64_t element) {
    const auto words = [&](int64_t feature) QFUSE_INLINE {
      return hn::ReorderDemote2To(i16, level(rows, factors, row, feature), level(rows, factors, row, feature + lanes));
    };
    if constexpr (!Dot::native) return hn::BitCast(f32, words(2 * element));
    const U8 bytes =
        in_lane_order(hn::BitCast(u8, hn::ReorderDemote2To(i8, words(4 * element), words(4 * element + 2 * lanes))));
    return hn::BitCast(f32, is_key ? hn::Xor(bytes, hn::Set(u8, key_zero)) : bytes);
  }

  /// A lone last key is its own partner, whose probability is zero.
  static HWY_INLINE F32 values_of(const auto& rows, const float* factors, int64_t key, int64_t feature) {
    return paired(level(rows, factors, key, feature),
                  level(rows, factors, std::min(key + 1, rows.count() - 1), feature));
  }

  /// For x <= 0, to a relative error of 4e-6, and zero far below the last level.
  static HWY_INLINE F32 exponential(F32 x) {
    using activations::all;
    const F32 shifter = all(0x1.8p23F + 127);
    const F32 slope = all(std::numbers::log2e_v<float>);
    x = hn::Max(all(-127 * std::numbers::ln2_v<float>), x);
    const F32 shifted = hn::MulAdd(x, slope, shifter);
    const F32 r = hn::MulAdd(x, slope, hn::Sub(shifter, shifted));
    F32 sum = all(0.009582853F);
    for (const float coefficient : {0.05590643F, 0.24024099F, 0.6931242F, 1.0F})
      sum = hn::MulAdd(sum, r, all(coefficient));
    return hn::Mul(sum, hn::BitCast(f32, hn::ShiftLeft<23>(hn::BitCast(i32, shifted))));
  }

  static HWY_INLINE F32 element(const F32* weights) {
    return paired(round_in_range(weights[0]), round_in_range(weights[1]));
  }
  static HWY_INLINE F32 sum_at(const float* sums) { return hn::ConvertTo(f32, hn::BitCast(i32, hn::Load(f32, sums))); }

  void score(const ElementProduct& product) const {
    if constexpr (!Dot::native) return mix(product);
    HWY_ALIGN int32_t start[panel_width];
    const I32 zeros[Dot::quads] = {hn::BitCast(i32, hn::Set(u8, key_zero))};
    for (int64_t column = 0; column < product.columns; column += lanes) {
      I32 sum = hn::Zero(i32);
      for (int64_t element = 0; element < std::ssize(product.offsets); ++element) {
        const I32 quads[Dot::quads] = {
            hn::BitCast(i32, hn::Load(f32, product.panel + element * product.columns + column))};
        sum = Dot::dot(sum, zeros, quads);
      }
      hn::Store(hn::Neg(sum), i32, start + column);
    }
    multiply(bytes_, product, start);
  }
  void mix(const ElementProduct& product) const { multiply(words_, product, zero_starts.data()); }

 private:
  static constexpr uint8_t key_zero = 128;

  static void multiply(const GemmKernel& gemm, const ElementProduct& product, const int32_t* start) {
    gemm.multiply[product.columns / lanes - 1](
        {.rows = product.rows.data(),
         .row_count = std::ssize(product.rows),
         .offsets = product.offsets.data(),
         .quad_count = std::ssize(product.offsets),
         .weights = reinterpret_cast<const int8_t*>(product.panel),
         .start = start,
         .sink = {.sums = {reinterpret_cast<int32_t*>(product.sums), panel_width}}});
  }

  /// For `count` vectors from `first` on: equal runs of lanes, whose largest is that of one of them.
  template <int64_t count>
  static HWY_INLINE I32 largest_of_each(int64_t first, const auto& vector_of) {
    if constexpr (count == 1) {
      return vector_of(first);
    } else {
      const I32 lower = largest_of_each<count / 2>(first, vector_of);
      const I32 upper = largest_of_each<count / 2>(first + count / 2, vector_of);
      return hn::Max(hn::ConcatEven(i32, upper, lower), hn::ConcatOdd(i32, upper, lower));
    }
  }

  static HWY_INLINE I32 level(const auto& rows, const float* factors, int64_t row, int64_t feature) {
    if (feature >= rows.size()) return hn::Zero(i32);
    return round_in_range(hn::Mul(rows.load(rows[row], feature), hn::Set(f32, factors[row])));
  }

  static HWY_INLINE F32 paired(I32 first, I32 second) {
    return hn::BitCast(f32, hn::OddEven(hn::BitCast(i16, hn::ShiftLeft<16>(second)), hn::BitCast(i16, first)));
  }

  GemmKernel words_;
  GemmKernel bytes_;
  RowRounding rounding_;
};

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
