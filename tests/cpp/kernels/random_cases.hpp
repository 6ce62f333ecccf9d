#pragma once

#include "base/epilogue.hpp"
#include "kernels/dice.hpp"
#include "kernels/guarded_rows.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

enum class Fill : uint8_t {
  random,
  extremes,       // Mostly 255, against -128 and 127, which exposes 16-bit saturation.
  small_weights,  // They leave the headroom that lets quads pair up, and make ties in rounding common.
};

Fill random_fill(Dice& dice);
int32_t random_zero_point(Dice& dice);
/// Its 256 levels span about 4 to 8.
Quantization random_quantization(Dice& dice);

/// Bytes, floats within ±4, or integers too long for a float.
Matrix random_matrix(Dice& dice, DType dtype, int64_t rows, int64_t channels, Fill fill = Fill::random);
std::vector<int8_t> random_weights(Dice& dice, int64_t channels, int64_t depth, Fill fill);

/// A window of up to 5 taps with any stride, dilation and padding, even one wider than itself.
WindowAxis random_axis(Dice& dice, bool rounds_up = false);
/// An undilated square window, padded by half its size.
Geometry padded_square(int64_t batch, int64_t height, int64_t width, int64_t kernel, int64_t stride);

/// Up to three stages of any kind, stored as floats or bytes.
Epilogue random_epilogue(Dice& dice, bool may_add);
/// [add bytes] [clamp] store as bytes.
Epilogue foldable_epilogue(Dice& dice, bool adds);
/// For each stage that takes them.
inline void draw_slopes(Dice& dice, Epilogue& epilogue, int64_t channels) {
  epilogue.slopes.resize(std::ranges::count_if(epilogue.stages, &Stage::takes_slopes));
  for (std::vector<float>& slopes : epilogue.slopes)
    while (std::ssize(slopes) < channels) slopes.push_back(dice.real(-2, 2));
}
/// Gives each channel a scale and a bias that bring `results` to about ±2.
Epilogue scaled_for(Dice& dice, const Matrix& results, Epilogue epilogue);
/// Empty if the epilogue takes none.
Matrix random_addend(Dice& dice, const Epilogue& epilogue, const Matrix& results);

}  // namespace qfuse::kernels
