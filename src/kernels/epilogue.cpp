#include "kernels/epilogue.hpp"

#include <cstring>
#include <span>

#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using namespace activations;
using Kind = Stage::Kind;

/// Loads the vectors of an operand that has an element for each column or, if it `repeats`, one for a whole row.
template <class T, bool repeats>
struct Reader {
  const T* first;
  int64_t stride;

  HWY_INLINE F32 operator()(int64_t row, int64_t column, int64_t left) const {
    if constexpr (repeats) return all(hwy::ConvertScalarTo<float>(first[row * stride]));
    // Bytes may be read past their end, which is much cheaper than masking the load.
    return load_as_floats(first + row * stride + column, sizeof(T) == 1 ? lanes : left);
  }
};

/// The part of an operand that a piece reads.
template <class T>
struct Source {
  const T* first;
  int64_t stride;
  bool repeats;

  template <class Work>
  HWY_INLINE void read(const Work& work) const {
    repeats ? work(Reader<T, true>{first, stride}) : work(Reader<T, false>{first, stride});
  }
};

/// A piece of a block as floats, small enough for the first cache. Each stage is one pass over it.
class Piece {
 public:
  static constexpr int64_t capacity = 1024;

  Piece(Range rows, Range channels, const Spread& spread)
      : rows_(rows), channels_(channels), width_(round_up(channels.size(), lanes)), spread_(spread) {}

  /// Takes the scale and the bias along.
  template <class T>
  void load(const Block& block, const Epilogue& epilogue) {
    const int64_t skipped =
        (rows_.begin - block.rows.begin) * block.stride + (spread_.input ? 0 : channels_.begin - block.channels.begin);
    const Source<T> input{static_cast<const T*>(block.data) + skipped, block.stride, spread_.input};
    input.read([&](auto at) {
      if (std::is_same_v<T, hwy::bfloat16_t> || block.meaning == Quantization{})
        fill(at, epilogue);
      else
        fill([at, meaning = block.meaning](auto... place) { return real(at(place...), meaning); }, epilogue);
    });
  }

  void run(Stage stage, const Epilogue& epilogue, Rows<const std::byte> addend) {
    if (stage.kind == Kind::prelu)
      next_slopes(epilogue).read([&](auto at) { combine(at, [](F32 x, F32 y) { return leaky_relu(x, y); }); });
    else if (stage.kind == Kind::slope)
      next_slopes(epilogue).read([&](auto at) { combine(at, [](F32 x, F32 y) { return hn::Mul(x, y); }); });
    else if (!stage.takes_addend())
      activate(stage, floats_, floats_, rows_.size() * width_);
    else if (epilogue.addend)
      take<uint8_t>(stage.kind, addend, *epilogue.addend);
    else if (epilogue.float_addend == DType::bf16)
      take<hwy::bfloat16_t>(stage.kind, addend);
    else
      take<float>(stage.kind, addend);
  }

  void store_floats(Rows<std::byte> output) {
    store(output, f32, [](F32 y) { return y; });
  }

  void store_bf16(Rows<std::byte> output) {
    store(output, bf16_per_lane, [](F32 y) { return hn::DemoteTo(bf16_per_lane, y); });
  }

  /// A last clamp is free, because the levels must be bounded anyway.
  void store_bytes(Rows<std::byte> output, Quantization quantization, const Stage* last_clamp) {
    const F32 scale = all(quantization.scale);
    F32 low = all(-256);
    F32 high = all(256);
    if (last_clamp != nullptr) {
      low = hn::Min(hn::Max(hn::Div(all(last_clamp->alpha), scale), low), high);
      high = hn::Max(hn::Min(hn::Div(all(last_clamp->beta), scale), high), all(-256));
    }
    const I32 zero_point = hn::Set(i32, quantization.zero_point);
    store(output, u8_per_lane, [&](F32 y) {
      return hn::DemoteTo(u8_per_lane, hn::Add(round_in_range(clamp(hn::Div(y, scale), low, high)), zero_point));
    });
  }

 private:
  Source<float> per_channel(const std::vector<float>& constants) const {
    return {constants.data() + spread_.first_channel + rows_.begin * spread_.channels_per_row +
                channels_.begin * spread_.channels_per_column,
            spread_.channels_per_row, spread_.channels_per_column == 0};
  }

  Source<float> next_slopes(const Epilogue& epilogue) { return per_channel(epilogue.slopes[used_slopes_++]); }

  template <class At>
  HWY_INLINE void fill(const At& at, const Epilogue& epilogue) {
    if (epilogue.scale.empty()) return for_each([&](float* y, auto... place) { hn::Store(at(place...), f32, y); });
    const float* biases = per_channel(epilogue.bias).first;
    per_channel(epilogue.scale).read([&](auto scale) {
      const decltype(scale) bias{biases, scale.stride};
      for_each([&](float* y, auto... place) {
        hn::Store(multiply_add(at(place...), scale(place...), bias(place...)), f32, y);
      });
    });
  }

  template <class T>
  void take(Kind kind, Rows<const std::byte> addend, Quantization meaning = {}) {
    const T* row = reinterpret_cast<const T*>(addend.data) + rows_.begin * addend.stride;
    Source<T>{row + (spread_.addend ? 0 : channels_.begin), addend.stride, spread_.addend}.read([&](auto stored) {
      const auto at = [&](auto... place) {
        return std::is_same_v<T, uint8_t> ? real(stored(place...), meaning) : stored(place...);
      };
      if (kind == Kind::add) combine(at, [](F32 x, F32 y) { return hn::Add(x, y); });
      if (kind == Kind::subtract) combine(at, [](F32 x, F32 y) { return hn::Sub(x, y); });
      if (kind == Kind::multiply) combine(at, [](F32 x, F32 y) { return hn::Mul(x, y); });
      if (kind == Kind::minimum) combine(at, [](F32 x, F32 y) { return unless_nan(x, hn::Min(x, y)); });
      if (kind == Kind::maximum) combine(at, [](F32 x, F32 y) { return unless_nan(x, hn::Max(x, y)); });
      if (kind == Kind::divide) combine(at, [](F32 x, F32 y) { return hn::Div(x, y); });
    });
  }

  template <class D, class Convert>
  HWY_INLINE void store(Rows<std::byte> output, D d, const Convert& convert) {
    auto* to = reinterpret_cast<hn::TFromD<D>*>(output.data) + rows_.begin * output.stride + channels_.begin;
    for_each([&](const float* y, int64_t row, int64_t column, int64_t left) {
      store_up_to(convert(hn::Load(f32, y)), d, to + row * output.stride + column, left);
    });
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

  template <class At, class Function>
  HWY_INLINE void combine(const At& at, const Function& function) {
    for_each([&](float* y, auto... place) { hn::Store(function(hn::Load(f32, y), at(place...)), f32, y); });
  }

  Range rows_;
  Range channels_;
  int64_t width_;
  const Spread& spread_;
  size_t used_slopes_ = 0;
  HWY_ALIGN float floats_[capacity];
};

void finish_piece(const Epilogue& epilogue, const Block& block, const Buffers& buffers, Range rows, Range channels) {
  Piece piece(rows, channels, block.spread);
  if (block.dtype == DType::i32) piece.load<int32_t>(block, epilogue);
  if (block.dtype == DType::u8) piece.load<uint8_t>(block, epilogue);
  if (block.dtype == DType::f32) piece.load<float>(block, epilogue);
  if (block.dtype == DType::bf16) piece.load<hwy::bfloat16_t>(block, epilogue);
  const std::span<const Stage> stages = epilogue.stages;
  const bool store_clamps = epilogue.dtype == DType::u8 && !stages.empty() && stages.back().kind == Kind::clamp;
  for (const Stage& stage : stages.first(stages.size() - (store_clamps ? 1 : 0)))
    piece.run(stage, epilogue, buffers.addend);
  if (epilogue.dtype == DType::u8)
    piece.store_bytes(buffers.output, epilogue.output, store_clamps ? &stages.back() : nullptr);
  else if (epilogue.dtype == DType::bf16)
    piece.store_bf16(buffers.output);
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
  const int64_t width = std::clamp(round_up(block.channels.size(), lanes), lanes, Piece::capacity);
  const int64_t height = Piece::capacity / width;
  for (int64_t row = block.rows.begin; row < block.rows.end; row += height)
    for (int64_t channel = block.channels.begin; channel < block.channels.end; channel += width)
      finish_piece(epilogue, block, buffers, {row, std::min(row + height, block.rows.end)},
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
