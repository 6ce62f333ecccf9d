#include "kernels/pointwise.hpp"

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"
#include "kernels/usual_stages.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pointwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/activations-inl.hpp"
#include "kernels/byte_store-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

void interleave_planes(const uint8_t* planes, int64_t stride, int64_t count, int64_t pixels, uint8_t* to) {
  constexpr int64_t width = hn::MaxLanes(u8);
  int64_t pixel = 0;
  for (; pixel + width <= pixels; pixel += width) {
    const auto plane = [&](int64_t index) { return hn::LoadU(u8, planes + index * stride + pixel); };
    if (count == 2) hn::StoreInterleaved2(plane(0), plane(1), u8, to + pixel * 2);
    if (count == 3) hn::StoreInterleaved3(plane(0), plane(1), plane(2), u8, to + pixel * 3);
    if (count == 4) hn::StoreInterleaved4(plane(0), plane(1), plane(2), plane(3), u8, to + pixel * 4);
  }
  for (; pixel < pixels; ++pixel)
    for (int64_t plane = 0; plane < count; ++plane) to[pixel * count + plane] = planes[plane * stride + pixel];
}

/// The one pass that an epilogue from `in_levels` needs, where the columns are the channels.
void scale_levels(const Epilogue& epilogue, const Block& block, const Buffers& buffers) {
  const hn::Half<hn::ScalableTag<uint8_t>> half;
  const int32_t zero = epilogue.output.zero_point;
  const auto low = hn::Set(half, static_cast<uint8_t>(static_cast<int32_t>(epilogue.stages[0].alpha) + zero));
  const auto high = hn::Set(half, static_cast<uint8_t>(static_cast<int32_t>(epilogue.stages[0].beta) + zero));
  const I16 zero_point = hn::Set(i16, static_cast<int16_t>(zero));
  const float* scale = epilogue.scale.data() + block.channels.begin;
  const float* bias = epilogue.bias.data() + block.channels.begin;
  const int64_t columns = block.channels.size();
  for (int64_t row = block.rows.begin; row < block.rows.end; ++row) {
    const uint8_t* from = static_cast<const uint8_t*>(block.data) + (row - block.rows.begin) * block.stride;
    uint8_t* to = reinterpret_cast<uint8_t*>(buffers.output.data) + row * buffers.output.stride + block.channels.begin;
    const auto levels = [&](int64_t column) {
      return round_in_range(multiply_add(load_as_floats(from + column, lanes), hn::LoadU(f32, scale + column),
                                         hn::LoadU(f32, bias + column)));
    };
    for (int64_t column = 0; column < columns; column += 2 * lanes) {
      const I16 words = hn::SaturatedAdd(hn::OrderedDemote2To(i16, levels(column), levels(column + lanes)), zero_point);
      store_up_to(hn::Min(hn::Max(hn::DemoteTo(half, words), low), high), half, to + column, columns - column);
    }
  }
}

/// An epilogue from floats to bytes as one pass, so that its arithmetic hides the wait for the floats.
void quantize_floats(const Epilogue& epilogue, const Block& block, const Buffers& buffers) {
  using activations::all;
  const BeforeQuantizing stages(epilogue.stages);
  const ByteStore store(epilogue.output);
  const Spread spread = block.spread;
  const Stage bounds = stages.clamp ? *stages.clamp : Stage{};
  const float* const scales = epilogue.scale.empty() ? nullptr : epilogue.scale.data();
  const float* const biases = epilogue.bias.data();
  const float* const slopes = stages.slope ? epilogue.slopes[0].data() : nullptr;
  const auto [first, end] = block.channels;
  for (int64_t row = block.rows.begin; row < block.rows.end; ++row) {
    const float* from = static_cast<const float*>(block.data) + (row - block.rows.begin) * block.stride;
    uint8_t* to = reinterpret_cast<uint8_t*>(buffers.output.data) + row * buffers.output.stride;
    const float* factors =
        stages.multiply ? reinterpret_cast<const float*>(buffers.addend.data) + row * buffers.addend.stride : nullptr;
    const int64_t channel = spread.first_channel + row * spread.channels_per_row;
    const auto put = [&]<int count>(int64_t column, int64_t left) QFUSE_INLINE {
      const auto load = [&](const float* floats, int v) QFUSE_INLINE {
        return left > v * lanes ? load_up_to(f32, floats + column + v * lanes, left - v * lanes) : all(0);
      };
      F32 y[count];
      unrolled<count>([&](int v) QFUSE_INLINE { y[v] = load(from - first, v); });
      // Takes a function of the vector and of what reads an operand that may have one number for the whole row.
      const auto apply = [&](bool repeats, const auto& function) QFUSE_INLINE {
        if (repeats)
          unrolled<count>([&](int v) QFUSE_INLINE {
            y[v] = function(y[v], [](const float* one) QFUSE_INLINE { return all(*one); });
          });
        else
          unrolled<count>([&](int v) QFUSE_INLINE {
            y[v] = function(y[v], [&](const float* floats) QFUSE_INLINE { return load(floats, v); });
          });
      };
      const bool repeats = spread.channels_per_column == 0;
      if (scales)
        apply(repeats, [&](F32 x, const auto& read)
                           QFUSE_INLINE { return multiply_add(x, read(scales + channel), read(biases + channel)); });
      if (factors)
        apply(spread.addend, [&](F32 x, const auto& read) QFUSE_INLINE { return hn::Mul(x, read(factors)); });
      if (stages.clamp)
        unrolled<count>([&](int v)
                            QFUSE_INLINE { y[v] = activations::clamp(y[v], all(bounds.alpha), all(bounds.beta)); });
      if (slopes)
        apply(repeats, [&](F32 x, const auto& read) QFUSE_INLINE { return hn::Mul(x, read(slopes + channel)); });
      store(y, to + column, left);
    };
    int64_t column = first;
    for (; column + 4 * lanes <= end; column += 4 * lanes) put.template operator()<4>(column, 4 * lanes);
    for (; column + 2 * lanes <= end; column += 2 * lanes) put.template operator()<2>(column, 2 * lanes);
    if (column < end) put.template operator()<2>(column, end - column);
  }
}

bool quantizes_in_one_pass(const Epilogue& epilogue) {
  return epilogue.dtype == DType::u8 && ByteStore::suits(epilogue.output) && BeforeQuantizing(epilogue.stages).is_all &&
         !epilogue.addend && epilogue.float_addend == DType::f32;
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {
namespace {

constexpr int64_t elements_per_thread = 8 << 10;
/// Floats of this size still resolve a level finely.
constexpr double largest_folded_level = 1 << 16;
constexpr int64_t pixels_per_piece = 1024;
constexpr int64_t short_row = 32;
constexpr int64_t longest_joined_row = 1024;

/// A batch norm from bytes to bytes, with at most a clamp behind it, as one multiply-add from level to level. That
/// differs only next to a tie. The constants are padded for whole vectors.
std::optional<Pointwise> in_levels(const Pointwise& pointwise) {
  const auto& [dtype, input, epilogue] = pointwise;
  const bool clamps = epilogue.stages.size() == 1 && epilogue.stages[0].kind == Stage::Kind::clamp;
  if (dtype != DType::u8 || epilogue.dtype != DType::u8 || epilogue.scale.empty() ||
      !(epilogue.stages.empty() || clamps))
    return std::nullopt;
  const Quantization output = epilogue.output;
  const auto level = [&](uint8_t stored) { return static_cast<float>(stored - output.zero_point); };
  Epilogue folded{.stages = {{Stage::Kind::clamp, level(clamps ? output.quantize(epilogue.stages[0].alpha) : 0),
                              level(clamps ? output.quantize(epilogue.stages[0].beta) : 255)}},
                  .dtype = DType::u8,
                  .output = {1, output.zero_point}};
  for (size_t channel = 0; channel < epilogue.scale.size(); ++channel) {
    const double scale = double{epilogue.scale[channel]} * input.scale / output.scale;
    const double bias = double{epilogue.bias[channel]} / output.scale - scale * input.zero_point;
    if (!(255 * std::abs(scale) + std::abs(bias) < largest_folded_level)) return std::nullopt;
    folded.scale.push_back(static_cast<float>(scale));
    folded.bias.push_back(static_cast<float>(bias));
  }
  for (std::vector<float>* constants : {&folded.scale, &folded.bias}) constants->resize(constants->size() + cache_line);
  return Pointwise{DType::u8, {}, folded};
}

/// For an input that does not repeat along its rows.
FinishBlock finish_for(const Pointwise& pointwise, Isa isa) {
  const auto& [dtype, meaning, epilogue] = pointwise;
  const bool quantizes =
      dtype == DType::f32 && meaning == Quantization{} && QFUSE_FOR_ISA(isa, quantizes_in_one_pass)(epilogue);
  return quantizes ? QFUSE_FOR_ISA(isa, quantize_floats) : finish_block_for(isa);
}

}  // namespace

Walk Walk::over(std::array<Layout, 4> layouts) {
  for (Layout& layout : layouts) layout.offset = 0;
  Walk walk{StridedLoop<4>(layouts)};
  const auto axes = walk.matrices.axes();
  if (!axes.empty() && axes.back().strides[output] == 1 &&
      std::ranges::all_of(axes.back().strides, [](int64_t stride) { return stride == 0 || stride == 1; }))
    walk.columns = walk.matrices.take_innermost();
  walk.rows = walk.matrices.take_innermost();
  return walk;
}

void join_short_rows(Pointwise& pointwise, Walk& walk) {
  Epilogue& epilogue = pointwise.epilogue;
  const int64_t width = walk.columns.size;
  const int64_t addend = epilogue.has_addend() ? 1 : 0;
  if (width >= short_row || width != epilogue.channels() || walk.rows.size == 0 ||
      !std::ranges::equal(walk.columns.strides, std::array<int64_t, 4>{1, 1, addend, 1}) ||
      !std::ranges::equal(walk.rows.strides, std::array<int64_t, 4>{width, width, addend * width, 0}))
    return;
  int64_t together = longest_joined_row / width;
  while (walk.rows.size % together != 0) --together;
  walk.columns.size *= together;
  walk.rows.size /= together;
  for (int64_t& stride : walk.rows.strides) stride *= together;
  const auto repeat = [&](std::vector<float>& constants) {
    constants.resize(constants.size() * together);
    for (size_t i = width; i < constants.size(); ++i) constants[i] = constants[i - width];
  };
  repeat(epilogue.scale);
  repeat(epilogue.bias);
  std::ranges::for_each(epilogue.slopes, repeat);
}

Kernel plan_pointwise(const Pointwise& given, const Walk& walk, Isa isa, int thread_limit) {
  const std::optional<Pointwise> folded = in_levels(given);
  const Pointwise& pointwise = folded ? *folded : given;
  const bool columns_are_channels =
      walk.columns.strides[Walk::channel] == 1 && walk.columns.size == std::ssize(given.epilogue.scale);
  const FinishBlock finish = walk.columns.strides[Walk::input] == 0 ? finish_block_for(isa)
                             : folded && columns_are_channels       ? QFUSE_FOR_ISA(isa, scale_levels)
                                                                    : finish_for(pointwise, isa);
  const Epilogue& epilogue = pointwise.epilogue;
  const int64_t rows = walk.matrices.size() * walk.rows.size;
  const int64_t columns = walk.columns.size;
  const int threads = threads_for(rows * columns, elements_per_thread, thread_limit);
  const std::array sizes{size_of(epilogue.dtype), size_of(pointwise.dtype),
                         epilogue.addend ? 1 : size_of(epilogue.float_addend)};
  return [=](const Buffers& buffers) {
    const auto run_matrix = [&](int64_t matrix, Range some_rows, Range some_columns) {
      const auto offsets = walk.matrices.offsets_at(matrix);
      const auto& steps = walk.columns.strides;
      Buffers moved = buffers;
      moved.output.data += offsets[Walk::output] * sizes[Walk::output];
      moved.addend.data += offsets[Walk::addend] * sizes[Walk::addend];
      const auto [input, stride] = buffers.input;
      const int64_t first = offsets[Walk::input] + some_rows.begin * stride + some_columns.begin * steps[Walk::input];
      const Spread spread{steps[Walk::input] == 0, steps[Walk::addend] == 0, offsets[Walk::channel],
                          walk.rows.strides[Walk::channel], steps[Walk::channel]};
      finish(pointwise.epilogue,
             {input + first * sizes[Walk::input], pointwise.dtype, stride, pointwise.meaning, some_rows, some_columns,
              spread},
             moved);
    };
    const auto run = [&](Range some_rows, Range some_columns) {
      const int64_t height = walk.rows.size;
      for (int64_t top = some_rows.begin / height * height; top < some_rows.end; top += height)
        run_matrix(top / height, {std::max<int64_t>(some_rows.begin - top, 0), std::min(some_rows.end - top, height)},
                   some_columns);
    };
    if (rows >= tasks_for(threads))
      parallel_ranges(rows, threads, [&](Range range) { run(range, {0, columns}); });
    else
      parallel_ranges(columns, threads, [&](Range range) { run({0, rows}, range); }, cache_line);
  };
}

Kernel plan_pointwise(const Pointwise& pointwise, int64_t rows, int64_t channels, Isa isa, int threads) {
  Walk walk{.rows = {rows}};
  walk.columns.size = channels;
  return plan_pointwise(pointwise, walk, isa, threads);
}

Kernel plan_interleaving_pointwise(const Pointwise& pointwise, int64_t images, int64_t planes, int64_t pixels, Isa isa,
                                   int thread_limit) {
  const int threads = threads_for(images * planes * pixels, elements_per_thread, thread_limit);
  const int64_t pieces = ceil_div(pixels, pixels_per_piece);
  return [=, finish = finish_for(pointwise, isa), size = size_of(pointwise.dtype),
          interleave = QFUSE_FOR_ISA(isa, interleave_planes)](const Buffers& buffers) {
    parallel_ranges(images * pieces, threads, [&](Range range) {
      std::byte* scratch = thread_scratch(planes * pixels_per_piece);
      for (int64_t index = range.begin; index < range.end; ++index) {
        const int64_t image = index / pieces * planes * pixels;
        const int64_t first = index % pieces * pixels_per_piece;
        const int64_t count = std::min(pixels_per_piece, pixels - first);
        finish(pointwise.epilogue,
               {buffers.input.data + (image + first) * size,
                pointwise.dtype,
                pixels,
                pointwise.meaning,
                {0, planes},
                {0, count},
                {.channels_per_row = 1, .channels_per_column = 0}},
               {.output = {scratch, pixels_per_piece}});
        interleave(reinterpret_cast<const uint8_t*>(scratch), pixels_per_piece, planes, count,
                   reinterpret_cast<uint8_t*>(buffers.output.data) + image + first * planes);
      }
    });
  };
}

}  // namespace qfuse::kernels
#endif
