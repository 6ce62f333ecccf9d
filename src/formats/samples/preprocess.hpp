#pragma once

#include <array>
#include <optional>
#include <vector>

#include "formats/samples/image_settings.hpp"
#include "graph/type.hpp"

namespace qfuse {

/// Turns decoded images into what one input of a model takes. Layout, channel count and dtype follow that input.
class Preprocessor {
 public:
  /// Refuses an input that is not an image, and settings that cannot give it what it takes.
  Preprocessor(ImageSettings settings, Type input);

  /// Takes uint8[height, width, 3]. The result is a batch of one, unless the input has no batch axis.
  Tensor operator()(const Tensor& image) const;
  /// The shape of every result, if it does not depend on the image.
  std::optional<Shape> shape() const;

 private:
  void find_layout();
  void complete_geometry();
  void tabulate_levels();
  void require_accepted(ImageSize size) const;
  std::optional<ImageSize> fixed_size() const;
  Shape shape_for(ImageSize size) const;
  ImageSize scaled_size(ImageSize original) const;
  template <class T, class Level>
  void place(const Tensor& pixels, const Tensor& result, ImageSize size) const;

  ImageSettings settings_;
  Type input_;
  int64_t channels_ = 3;
  bool channels_last_ = false;
  Dim height_;
  Dim width_;
  /// For each of the model's channels, the value of each level.
  std::vector<std::array<float, 256>> values_;
};

}  // namespace qfuse
