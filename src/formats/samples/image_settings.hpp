#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace qfuse {

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const ImageSize&) const = default;
};

/// "240x320", height first.
std::string to_string(const ImageSize& size);

/// How images become a model's input, as the user spelled it: the command's options without their dashes, and their
/// values. A model's file stores them in the same form.
struct ImageOptions : std::map<std::string, std::string> {
  static ImageOptions from_metadata(const std::map<std::string, std::string>& metadata);
  /// Replaces those that `metadata` holds.
  void store_in(std::map<std::string, std::string>& metadata) const;
};

/// "--bgr --resize 256"
std::string to_string(const ImageOptions& options);

/// What the options mean, before any model is known.
struct ImageSettings {
  enum class Fit : uint8_t { as_is, stretch, cover, letterbox };

  /// Refuses unknown options, bad values and options that contradict each other.
  explicit ImageSettings(const ImageOptions& options);

  bool imagenet = false;
  Fit fit = Fit::as_is;
  /// What the image is fitted to. A letterbox without one has the model's size.
  std::optional<ImageSize> size;
  std::optional<ImageSize> crop;
  /// The level of a letterbox's bars.
  uint8_t fill = 114;
  /// What level 255 becomes before the mean is subtracted.
  std::optional<float> pixel_range;
  /// One for all channels or one for each, in the model's order of channels.
  std::vector<float> mean;
  std::vector<float> deviation;
  bool bgr = false;
};

}  // namespace qfuse
