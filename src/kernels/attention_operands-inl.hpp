// The two forms in which attention multiplies: floats, and integers in pairs of words. An element is 32 bits of either.
#if defined(QFUSE_KERNELS_ATTENTION_OPERANDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_ATTENTION_OPERANDS_INL
#undef QFUSE_KERNELS_ATTENTION_OPERANDS_INL
#else
#define QFUSE_KERNELS_ATTENTION_OPERANDS_INL
#endif

#include "base/attending.hpp"
#include "kernels/float_gemm.hpp"
#include "kernels/folds-inl.hpp"
#include "kernels/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {

/// The columns of a full panel, in both forms.
inline constexpr int64_t panel_width = lanes == 16 ? 64 : 2 * lanes;

/// One head's part of some tokens.
struct HeadRows {
  const float* first;
  int64_t stride;
  int64_t size;
  std::span<const int32_t> tokens;

  int64_t count() const { return std::ssize(tokens); }
  const float* operator[](int64_t index) const { return first + tokens[index] * stride; }
  /// Zeros behind the end.
  HWY_INLINE F32 load(const float* row, int64_t feature) const {
    return feature < size ? load_up_to(f32, row + feature, size - feature) : hn::Zero(f32);
  }
};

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

class FloatOperands {
 public:
  /// The keys that an element holds, in the panels of values and in the probabilities.
  static constexpr int64_t keys_at_once = 1;
  static constexpr int64_t longest_sum = 1024;
  static constexpr bool has_scales = false;
  static constexpr int64_t elements_for(int64_t size) { return size; }

  FloatOperands(const Attending& /*attending*/, Isa isa) : gemm_(float_gemm(isa)) {}

  static HWY_INLINE void find_scales(const HeadRows& /*rows*/, float* /*scales*/) {}

  /// Each row takes whole vectors.
  static HWY_INLINE void pack_rows(const HeadRows& rows, const float* /*scales*/, Rows<float> to) {
    for (int64_t row = 0; row < rows.count(); ++row)
      for (int64_t feature = 0; feature < to.stride; feature += lanes)
        hn::Store(rows.load(rows[row], feature), f32, to.data + row * to.stride + feature);
  }

  /// The element of these features of the keys from `key` on, as a function of the first feature.
  static HWY_INLINE auto values_of(const HeadRows& rows, const float* /*scales*/, int64_t key) {
    return [&rows, row = rows[key]](int64_t feature) __attribute__((always_inline)) { return rows.load(row, feature); };
  }

  static HWY_INLINE F32 exponential(F32 x) { return HWY_NAMESPACE::exponential(x); }
  static HWY_INLINE F32 element(const F32* weights) { return weights[0]; }
  static HWY_INLINE F32 sum_at(const float* sums) { return hn::Load(f32, sums); }

  void multiply(const ElementProduct& product) const {
    gemm_.multiply({.rows = product.rows.data(),
                    .row_count = std::ssize(product.rows),
                    .offsets = product.offsets,
                    .weights = {product.panel, product.columns},
                    .sink = {{product.sums, panel_width}, product.columns}});
  }

 private:
  FloatGemm gemm_;
};

class WordOperands {
 public:
  static constexpr int64_t keys_at_once = 2;
  /// The level of the largest probability.
  static constexpr float levels = 32767;
  /// That many elements, of such probabilities and of values up to 127, fit in 32 bits.
  static constexpr int64_t longest_sum = 256;
  static constexpr bool has_scales = true;
  static constexpr int64_t elements_for(int64_t size) { return round_up(size, 2 * lanes) / 2; }

  WordOperands(const Attending& attending, Isa isa) : gemm_(word_gemm_kernel(isa)), rounding_(*attending.rounding) {}

  /// Writes whole vectors. Sizes compare as integers, so that a NaN wins.
  HWY_INLINE void find_scales(const HeadRows& rows, float* scales) const {
    for (int64_t row = 0; row < rows.count(); ++row) {
      I32 largest = hn::Zero(i32);
      const float* features = rows[row];
      for (int64_t feature = 0; feature < rows.size; feature += lanes)
        largest = hn::Max(largest, hn::BitCast(i32, hn::Abs(rows.load(features, feature))));
      scales[row] = std::bit_cast<float>(hn::ReduceMax(i32, largest));
    }
    std::fill(scales + rows.count(), scales + round_up(rows.count(), lanes), 0.0F);
    for (int64_t row = 0; row < rows.count(); row += lanes) {
      const F32 scale = hn::Div(hn::Load(f32, scales + row), hn::Set(f32, rounding_.above));
      hn::Store(activations::unless_nan(scale, hn::Max(scale, hn::Set(f32, rounding_.least))), f32, scales + row);
    }
  }

  /// The features change places, in the queries as in the keys.
  static HWY_INLINE void pack_rows(const HeadRows& rows, const float* scales, Rows<float> to) {
    for (int64_t row = 0; row < rows.count(); ++row) {
      const auto level = levels_of(rows, scales, row);
      for (int64_t element = 0; element < to.stride; element += lanes)
        hn::Store(hn::BitCast(f32, hn::ReorderDemote2To(i16, level(2 * element), level(2 * element + lanes))), f32,
                  to.data + row * to.stride + element);
    }
  }

  /// A lone last key is its own partner, whose probability is zero.
  static HWY_INLINE auto values_of(const HeadRows& rows, const float* scales, int64_t key) {
    return [first = levels_of(rows, scales, key),
            second = levels_of(rows, scales, std::min(key + 1, rows.count() - 1))](int64_t feature)
               __attribute__((always_inline)) { return paired(first(feature), second(feature)); };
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

  void multiply(const ElementProduct& product) const {
    gemm_.multiply[product.columns / lanes - 1](
        {.rows = product.rows.data(),
         .row_count = std::ssize(product.rows),
         .offsets = product.offsets.data(),
         .quad_count = std::ssize(product.offsets),
         .weights = reinterpret_cast<const int8_t*>(product.panel),
         .sink = {.sums = {reinterpret_cast<int32_t*>(product.sums), panel_width}}});
  }

 private:
  struct Levels {
    const HeadRows& rows;
    const float* row;
    F32 factor;
    HWY_INLINE I32 operator()(int64_t feature) const {
      return round_in_range(hn::Mul(rows.load(row, feature), factor));
    }
  };
  static HWY_INLINE Levels levels_of(const HeadRows& rows, const float* scales, int64_t row) {
    return {rows, rows[row], hn::Set(f32, 1 / scales[row])};
  }

  static HWY_INLINE F32 paired(I32 first, I32 second) {
    return hn::BitCast(f32, hn::OddEven(hn::BitCast(i16, hn::ShiftLeft<16>(second)), hn::BitCast(i16, first)));
  }

  GemmKernel gemm_;
  RowRounding rounding_;
};

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
