#include "kernels/epilogue.hpp"

#include <cstring>

#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/epilogue.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

/// A piece of a block as floats, small enough for the first cache. Each stage is one pass over it.
class Piece {
 public:
  static constexpr int64_t capacity = 1024;

  Piece(Range rows, Range channels) : rows_(rows), channels_(channels), width_(round_up(channels.size(), lanes)) {}

  /// `from` is the piece's first element.
  template <class T>
  void load(const T* from, int64_t stride, Quantization meaning) {
    if (meaning == Quantization{})
      for_each([&](float* y, int64_t row, int64_t column, int64_t left) {
        hn::Store(load_as_floats(from + row * stride + column, left), f32, y);
      });
    else
      for_each([&](float* y, int64_t row, int64_t column, int64_t left) {
        hn::Store(real(load_as_floats(from + row * stride + column, left), meaning), f32, y);
      });
  }

  void scale(const float* scales, const float* biases) {
    scales += channels_.begin;
    biases += channels_.begin;
    for_each([&](float* y, int64_t, int64_t column, int64_t left) {
      hn::Store(multiply_add(hn::Load(f32, y), load_up_to(f32, scales + column, left),
                             load_up_to(f32, biases + column, left)),
                f32, y);
    });
  }

  template <class T>
  void add(Rows<const std::byte> addend, Quantization meaning) {
    const T* from = corner(reinterpret_cast<const T*>(addend.data), addend.stride);
    for_each([&](float* y, int64_t row, int64_t column, int64_t left) {
      hn::Store(hn::Add(hn::Load(f32, y), real(load_as_floats(from + row * addend.stride + column, left), meaning)),
                f32, y);
    });
  }

  void activate(Stage stage) {
    const F32 alpha = hn::Set(f32, stage.alpha);
    const F32 beta = hn::Set(f32, stage.beta);
    const F32 one = hn::Set(f32, 1);
    const F32 largest_exponent = hn::Set(f32, 87);
    const auto gate = [&](F32 x) { return clamp(multiply_add(x, alpha, beta), hn::Zero(f32), one); };
    const auto one_plus_exp = [&](F32 x) {
      return hn::Add(one, hn::Exp(f32, clamp(hn::Neg(x), hn::Neg(largest_exponent), largest_exponent)));
    };
    switch (stage.kind) {
      case Stage::Kind::affine:
        return map([&](F32 x) { return multiply_add(x, alpha, beta); });
      case Stage::Kind::round:
        return map([&](F32 x) {
          return hn::Mul(clamp(hn::Round(hn::Div(x, alpha)), hn::Neg(beta), hn::Sub(hn::Set(f32, 255), beta)), alpha);
        });
      case Stage::Kind::clamp:
        return map([&](F32 x) { return clamp(x, alpha, beta); });
      case Stage::Kind::leaky_relu:
        return map([&](F32 x) { return hn::IfNegativeThenElse(x, hn::Mul(x, alpha), x); });
      case Stage::Kind::sigmoid:
        return map([&](F32 x) { return hn::Div(one, one_plus_exp(x)); });
      case Stage::Kind::tanh:
        return map([&](F32 x) { return hn::Tanh(f32, x); });
      case Stage::Kind::silu:
        return map([&](F32 x) { return hn::Div(hn::Max(hn::Neg(largest_exponent), x), one_plus_exp(x)); });
      case Stage::Kind::hard_sigmoid:
        return map(gate);
      case Stage::Kind::hard_swish:
        return map([&](F32 x) { return hn::Mul(x, gate(x)); });
      case Stage::Kind::add:
        return;
    }
  }

  void store_floats(Rows<std::byte> output) {
    float* to = corner(reinterpret_cast<float*>(output.data), output.stride);
    for_each([&](const float* y, int64_t row, int64_t column, int64_t left) {
      store_up_to(hn::Load(f32, y), f32, to + row * output.stride + column, left);
    });
  }

  void store_bytes(Rows<std::byte> output, Quantization quantization) {
    uint8_t* to = corner(reinterpret_cast<uint8_t*>(output.data), output.stride);
    const F32 scale = hn::Set(f32, quantization.scale);
    const F32 limit = hn::Set(f32, 256);
    const I32 zero_point = hn::Set(i32, quantization.zero_point);
    for_each([&](const float* y, int64_t row, int64_t column, int64_t left) {
      const F32 level = clamp(hn::Div(hn::Load(f32, y), scale), hn::Neg(limit), limit);
      store_up_to(hn::DemoteTo(u8_per_lane, hn::Add(round_in_range(level), zero_point)), u8_per_lane,
                  to + row * output.stride + column, left);
    });
  }

 private:
  /// In this order of operands, a NaN stays a NaN.
  static HWY_INLINE F32 clamp(F32 x, F32 low, F32 high) { return hn::Min(high, hn::Max(low, x)); }

  static HWY_INLINE F32 real(F32 x, Quantization meaning) {
    return hn::Mul(hn::Sub(x, hn::Set(f32, static_cast<float>(meaning.zero_point))), hn::Set(f32, meaning.scale));
  }

  template <class T>
  T* corner(T* tensor, int64_t stride) const {
    return tensor + rows_.begin * stride + channels_.begin;
  }

  /// Calls `visit(floats, row, column, columns left)` for each vector.
  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    const int64_t rows = rows_.size();
    const int64_t columns = channels_.size();
    float* y = floats_;
    for (int64_t row = 0; row < rows; ++row) {
      int64_t column = 0;
      for (; column + lanes <= columns; column += lanes, y += lanes) visit(y, row, column, lanes);
      if (column < columns) {
        visit(y, row, column, columns - column);
        y += lanes;
      }
    }
  }

  template <class Function>
  HWY_INLINE void map(const Function& function) {
    float* const end = floats_ + rows_.size() * width_;
    for (float* y = floats_; y < end; y += lanes) hn::Store(function(hn::Load(f32, y)), f32, y);
  }

  Range rows_;
  Range channels_;
  int64_t width_;
  HWY_ALIGN float floats_[capacity];
};

template <class T>
void finish_piece(const Epilogue& epilogue, const Block& block, const Buffers& buffers, Range rows, Range channels) {
  Piece piece(rows, channels);
  const int64_t skipped = (rows.begin - block.rows.begin) * block.stride + channels.begin - block.channels.begin;
  piece.load(static_cast<const T*>(block.data) + skipped, block.stride, block.meaning);
  if (!epilogue.scale.empty()) piece.scale(epilogue.scale.data(), epilogue.bias.data());
  for (const Stage& stage : epilogue.stages) {
    if (stage.kind != Stage::Kind::add)
      piece.activate(stage);
    else if (epilogue.addend)
      piece.add<uint8_t>(buffers.addend, *epilogue.addend);
    else
      piece.add<float>(buffers.addend, {});
  }
  if (epilogue.dtype == DType::u8)
    piece.store_bytes(buffers.output, epilogue.output);
  else
    piece.store_floats(buffers.output);
}

void keep_sums(const Block& block, Rows<std::byte> output) {
  for (int64_t row = 0; row < block.rows.size(); ++row)
    std::memcpy(
        reinterpret_cast<int32_t*>(output.data) + (block.rows.begin + row) * output.stride + block.channels.begin,
        static_cast<const int32_t*>(block.data) + row * block.stride, block.channels.size() * sizeof(int32_t));
}

void finish_block(const Epilogue& epilogue, const Block& block, const Buffers& buffers) {
  if (epilogue.dtype == DType::i32) return keep_sums(block, buffers.output);
  const auto finish = block.dtype == DType::i32  ? finish_piece<int32_t>
                      : block.dtype == DType::u8 ? finish_piece<uint8_t>
                                                 : finish_piece<float>;
  const int64_t width = std::clamp(round_up(block.channels.size(), lanes), lanes, Piece::capacity);
  const int64_t height = Piece::capacity / width;
  for (int64_t row = block.rows.begin; row < block.rows.end; row += height)
    for (int64_t channel = block.channels.begin; channel < block.channels.end; channel += width)
      finish(epilogue, block, buffers, {row, std::min(row + height, block.rows.end)},
             {channel, std::min(channel + width, block.channels.end)});
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

FinishBlock finish_block_for(Isa isa) { return QFUSE_FOR_ISA(isa, finish_block); }

}  // namespace qfuse::kernels
#endif
