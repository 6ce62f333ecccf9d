#include "formats/samples/image_settings.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "formats/samples/parse.hpp"

namespace qfuse {
namespace {

constexpr std::string_view metadata_prefix = "qfuse.image.";
constexpr int64_t longest_side = 1 << 14;

ImageSize parse_size(std::string_view text) {
  const std::vector<int64_t> sides = parse_list<int64_t>(text);
  require(sides.size() == 1 || sides.size() == 2, "'{}' is neither one size nor HEIGHTxWIDTH", text);
  for (const int64_t side : sides) require(side > 0 && side <= longest_side, "sizes go from 1 to {}", longest_side);
  return {sides.front(), sides.back()};
}

std::vector<float> parse_channel_values(std::string_view text) {
  std::vector<float> values = parse_list<float>(text);
  require(values.size() == 1 || values.size() == 3, "it takes one number or three, not {}", values.size());
  for (const float value : values) require(std::isfinite(value), "{} is not a finite number", value);
  return values;
}

void apply_option(ImageSettings& settings, std::string_view name, std::string_view value) {
  using Fit = ImageSettings::Fit;
  if (name == "preprocess") {
    require(value == "imagenet", "the only preset is 'imagenet', not '{}'", value);
    settings.imagenet = true;
  } else if (name == "resize") {
    settings.size = parse_size(value);
    if (settings.fit != Fit::letterbox) settings.fit = to_number<int64_t>(value) ? Fit::cover : Fit::stretch;
  } else if (name == "letterbox") {
    settings.fit = Fit::letterbox;
    if (!value.empty()) settings.size = parse_size(value);
  } else if (name == "crop") {
    settings.crop = parse_size(value);
  } else if (name == "fill") {
    const std::optional<uint8_t> level = to_number<uint8_t>(value);
    require(level.has_value(), "'{}' is not a level from 0 to 255", value);
    settings.fill = *level;
  } else if (name == "pixel-range") {
    require(value == "1" || value == "255", "it is 1 or 255, not '{}'", value);
    settings.pixel_range = to_number<float>(value);
  } else if (name == "mean") {
    settings.mean = parse_channel_values(value);
  } else if (name == "std") {
    settings.deviation = parse_channel_values(value);
    require(std::ranges::min(settings.deviation) > 0, "it must be positive");
  } else if (name == "bgr") {
    settings.bgr = true;
  } else {
    fail("this version of qfuse has no such image option");
  }
}

}  // namespace

std::string to_string(const ImageSize& size) { return formatted("{}x{}", size.height, size.width); }

ImageOptions ImageOptions::from_metadata(const std::map<std::string, std::string>& metadata) {
  ImageOptions options;
  for (const auto& [key, value] : metadata)
    if (key.starts_with(metadata_prefix)) options[key.substr(metadata_prefix.size())] = value;
  return options;
}

void ImageOptions::store_in(std::map<std::string, std::string>& metadata) const {
  std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with(metadata_prefix); });
  for (const auto& [name, value] : *this) metadata[std::string(metadata_prefix) + name] = value;
}

std::string to_string(const ImageOptions& options) {
  return join(options, " ", [](const auto& option) {
    return "--" + option.first + (option.second.empty() ? "" : " " + option.second);
  });
}

ImageSettings::ImageSettings(const ImageOptions& options) {
  for (const auto& [name, value] : options)
    in_context([&] { return "--" + name; }, [&] { apply_option(*this, name, value); });
  if (fit == Fit::letterbox) {
    require(!crop, "--letterbox keeps the whole image, so it does not go with --crop");
    require(options.at("letterbox").empty() || !options.contains("resize"),
            "--letterbox and --resize both give a size; pass one");
  }
  require(fit == Fit::letterbox || !options.contains("fill"), "--fill is the level of --letterbox's bars");
  // Model cards give these on either scale, and the wrong one ruins the input without any other sign.
  const auto above_one = [](float value) { return value > 1; };
  require(pixel_range || (std::ranges::none_of(mean, above_one) && std::ranges::none_of(deviation, above_one)),
          "--mean and --std apply to pixels from 0 to 1; if they are meant for 0 to 255, add --pixel-range 255");
}

}  // namespace qfuse
