#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/real_range.hpp"
#include "graph/graph.hpp"

namespace qfuse {

struct MxnetOptions {
  /// Empty for the only .params file with the symbol's prefix.
  std::filesystem::path params{};
  /// Examples of the inputs' shapes, for what the graph leaves open. The name may be empty where there is one input.
  std::vector<std::pair<std::string, Shape>> shapes{};
  /// Values to end at, instead of the symbol's heads.
  std::vector<std::string> outputs{};
};

/// A key of the graph's metadata. It lists, a line each, the inputs of shape [batch, size] that the network flattens
/// before anything else, and that may therefore be given with any number of axes.
inline constexpr std::string_view flattened_inputs_key = "qfuse.flattened_inputs";

struct MxnetModel {
  /// In ONNX's own operators and in float, also where MXNet had quantized it.
  Graph graph;
  /// The names of the graph's nodes that MXNet ran in INT8.
  std::set<std::string> int8_nodes{};
  /// What MXNet's calibration found for the values that those nodes read and write.
  NamedRanges ranges{};
  /// Of both files.
  int64_t file_size = 0;
};

MxnetModel read_mxnet(const std::filesystem::path& symbol, const MxnetOptions& options = {});

}  // namespace qfuse
