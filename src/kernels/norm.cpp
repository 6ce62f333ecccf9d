#include "kernels/norm.hpp"

#include <numeric>
#include <span>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/reduction.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/folds-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using activations::all;

/// The variance takes a pass of its own, so that a large mean cancels nothing.
template <int height>
HWY_INLINE void normalize_together(const Norm& norm, const float* from, float* to, int64_t length) {
  const auto count = static_cast<float>(length);
  const auto x = [&](int row, auto... place) QFUSE_INLINE { return Elements{from + row * length}(place...); };
  const auto sums = norm.centers ? fold_rows<height>(length, Sum{}, x) : std::array<float, height>{};
  F32 means[height];
  unrolled<height>([&](int row) QFUSE_INLINE { means[row] = all(sums[row] / count); });
  const auto deviation = [&](int row, auto... place) QFUSE_INLINE { return hn::Sub(x(row, place...), means[row]); };
  const auto squares = fold_rows<height>(
      length, Sum{}, [&](auto... place) QFUSE_INLINE { return hn::Mul(deviation(place...), deviation(place...)); });
  F32 factors[height];
  unrolled<height>([&](int row)
                       QFUSE_INLINE { factors[row] = all(1 / std::sqrt(squares[row] / count + norm.epsilon)); });
  along_row(length, [&, scales = Elements{norm.epilogue.scale.data()}, biases = Elements{norm.epilogue.bias.data()}](
                        int64_t start, int64_t left) QFUSE_INLINE {
    const F32 scale = scales(start, left);
    const F32 bias = biases(start, left);
    unrolled<height>([&](int row) QFUSE_INLINE {
      store_up_to(hn::MulAdd(hn::Mul(deviation(row, start, left), factors[row]), scale, bias), f32,
                  to + row * length + start, left);
    });
  });
}

/// Several at a time, since each sum ends in a long wait for its division and root.
void normalize_rows(const Norm& norm, const float* from, float* to, int64_t rows, int64_t length) {
  for_each_tile<4>(rows, ceil_div(rows, 4), [&]<int height>(int64_t top) QFUSE_INLINE {
    normalize_together<height>(norm, from + top * length, to + top * length, length);
  });
}

/// (x - mean) * factor + bias, with constants for each column.
void shift_columns(const float* means, const float* factors, const float* biases, const float* from, float* to,
                   int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row)
    fill_row(to + row * columns, columns, [=, x = Elements{from + row * columns}](auto... place) {
      return hn::MulAdd(hn::Sub(x(place...), Elements{means}(place...)), Elements{factors}(place...),
                        Elements{biases}(place...));
    });
}

void shift_row(float mean, float factor, float bias, const float* from, float* to, int64_t length) {
  fill_row(to, length, [=](auto... place) {
    return hn::MulAdd(hn::Sub(Elements{from}(place...), all(mean)), all(factor), all(bias));
  });
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {
namespace {

constexpr int64_t elements_per_thread = 6 << 10;
constexpr int64_t piece = 2048;

int64_t rows_at_once(int64_t length) { return length > piece ? 1 : round_up(piece / length, 4); }

/// With a scale and a bias for each channel, even if it had none.
Norm with_constants(Norm norm, int64_t channels) {
  norm.epilogue.scale.resize(channels, 1);
  norm.epilogue.bias.resize(channels, -0.0F);
  return norm;
}

/// What is left of an epilogue after its scale and its bias.
class Finisher {
 public:
  Finisher(Epilogue epilogue, Isa isa) : rest_(std::move(epilogue)), finish_(finish_block_for(isa)) {
    rest_.scale.clear();
    rest_.bias.clear();
  }

  /// `fill(from, to)` computes these elements of the output.
  template <class Fill>
  void operator()(const Buffers& buffers, Range elements, const Fill& fill) const {
    const float* from = reinterpret_cast<const float*>(buffers.input.data) + elements.begin;
    if (rest_.stages.empty() && rest_.dtype == DType::f32)
      return fill(from, reinterpret_cast<float*>(buffers.output.data) + elements.begin);
    auto* floats = reinterpret_cast<float*>(thread_scratch(elements.size() * int64_t{sizeof(float)}));
    fill(from, floats);
    finish_(rest_, {floats, DType::f32, 0, {}, {0, 1}, elements}, buffers);
  }

 private:
  Epilogue rest_;
  FinishBlock finish_;
};

/// The mean of each channel, or of its squared deviations.
Reduction over_pixels(const GroupedImages& images, Reduction::Fold fold) {
  const auto count = static_cast<float>(images.pixels);
  if (images.channels_last) return {images.batch, images.pixels, images.channels, fold, count};
  return {images.batch * images.channels, images.pixels, 1, fold, count};
}

void average_groups(std::span<float> channels, int64_t group_size) {
  for (auto group = channels.begin(); group_size > 1 && group != channels.end(); group += group_size)
    std::fill_n(group, group_size, static_cast<float>(std::accumulate(group, group + group_size, 0.0) / group_size));
}

}  // namespace

Kernel plan_row_norm(const Norm& given, int64_t rows, int64_t length, Isa isa, int thread_limit) {
  return [=, norm = with_constants(given, length), finish = Finisher(given.epilogue, isa),
          normalize = QFUSE_FOR_ISA(isa, normalize_rows), height = rows_at_once(length),
          threads = threads_for(rows * length, elements_per_thread, thread_limit)](const Buffers& buffers) {
    parallel_ranges(rows, threads, [&](Range some) {
      for (int64_t top = some.begin; top < some.end; top += height) {
        const int64_t bottom = std::min(top + height, some.end);
        finish(buffers, {top * length, bottom * length},
               [&](const float* from, float* to) { normalize(norm, from, to, bottom - top, length); });
      }
    });
  };
}

std::function<void(const float*, std::byte*, float*)> plan_quantizing_norm(const Norm& given,
                                                                           const RowQuantizer& quantize, int64_t rows,
                                                                           Isa isa, int thread_limit) {
  const int64_t length = quantize.length();
  return [=, &quantize, norm = with_constants(given, length), normalize = QFUSE_FOR_ISA(isa, normalize_rows),
          height = rows_at_once(length), threads = threads_for(rows * length, elements_per_thread / 4, thread_limit)](
             const float* input, std::byte* bytes, float* floats) {
    parallel_items(rows, threads, 2 * length, RowQuantizer::elements_per_task, [&](Range some) {
      auto* spare =
          floats ? nullptr : reinterpret_cast<float*>(thread_scratch(height * length * int64_t{sizeof(float)}));
      for (int64_t top = some.begin; top < some.end; top += height) {
        const Range part{top, std::min(top + height, some.end)};
        float* to = floats ? floats + top * length : spare;
        normalize(norm, input + top * length, to, part.size(), length);
        quantize({to, length}, part, bytes);
      }
    });
  };
}

int64_t GroupedImages::scratch_bytes() const {
  return 2 * batch * channels * int64_t{sizeof(float)} + over_pixels(*this, {}).scratch_bytes();
}

Kernel plan_group_norm(const Norm& given, const GroupedImages& images, Isa isa, int thread_limit) {
  const int64_t channels = images.channels;
  const int64_t statistics = images.batch * channels;
  // A plane is an image or, if the channels come first, one of its channels. A piece is some pixels of a plane.
  const int64_t width = images.channels_last ? channels : 1;
  const int64_t height = ceil_div(piece, width);
  const int64_t pieces = ceil_div(images.pixels, height);
  return
      [=, norm = with_constants(given, channels), finish = Finisher(given.epilogue, isa),
       find_means = plan_reduction(over_pixels(images, Reduction::Fold::sum), isa, thread_limit),
       find_variances = plan_reduction(over_pixels(images, Reduction::Fold::sum_of_squares), isa, thread_limit),
       by_column = QFUSE_FOR_ISA(isa, shift_columns), by_row = QFUSE_FOR_ISA(isa, shift_row),
       threads = threads_for(statistics * images.pixels, elements_per_thread, thread_limit)](const Buffers& buffers) {
        const std::span means(reinterpret_cast<float*>(buffers.scratch), statistics);
        const std::span factors(means.data() + statistics, statistics);
        const auto bytes_of = [](std::span<float> floats) { return std::as_writable_bytes(floats).data(); };
        std::byte* spare = bytes_of(factors) + factors.size_bytes();
        if (norm.centers)
          find_means({buffers.input, {bytes_of(means)}, {}, spare});
        else
          std::ranges::fill(means, 0);
        average_groups(means, channels / images.groups);
        find_variances({buffers.input, {bytes_of(factors)}, {bytes_of(means)}, spare});
        average_groups(factors, channels / images.groups);
        for (int64_t i = 0; i < statistics; ++i)
          factors[i] = norm.epilogue.scale[i % channels] / std::sqrt(factors[i] + norm.epsilon);

        const float* biases = norm.epilogue.bias.data();
        parallel_ranges(statistics / width * pieces, threads, [&](Range some) {
          for (int64_t index = some.begin; index < some.end; ++index) {
            const int64_t plane = index / pieces;
            const int64_t count = std::min(height, images.pixels - index % pieces * height);
            const int64_t first = (plane * images.pixels + index % pieces * height) * width;
            finish(buffers, {first, first + count * width}, [&](const float* from, float* to) {
              if (width == 1)
                by_row(means[plane], factors[plane], biases[plane % channels], from, to, count);
              else
                by_column(&means[plane * width], &factors[plane * width], biases, from, to, count, width);
            });
          }
        });
      };
}

}  // namespace qfuse::kernels
#endif
