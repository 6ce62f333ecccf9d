#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace qfuse {

/// What a model's file says about itself, besides its graph.
struct OnnxHeader {
  std::string producer{};
  std::string domain{};
  std::string description{};
  std::string graph_description{};
  int64_t version = 0;
  /// Inputs that have an initializer. The graph has them as constants.
  std::vector<std::string> defaulted_inputs{};
  /// Of its external data.
  std::vector<std::string> locations{};
};

/// The contents of the file of external data at a location. They must last until the model is read.
using DataFinder = std::function<std::span<const std::byte>(const std::string& location)>;

/// Translates a serialized model of any supported opset into the IR. The graph keeps no pointer into `bytes`.
/// With `outputs` it ends at those values, and has only the nodes and inputs that they need.
Graph read_onnx(std::span<const std::byte> bytes, std::span<const std::string> outputs = {},
                const DataFinder& find_data = {}, OnnxHeader* header = nullptr);

OnnxHeader read_onnx_header(std::span<const std::byte> bytes);

struct OnnxFiles {
  std::string model;
  /// The pieces of its file of external data, if it has one.
  std::vector<Tensor> data{};
};

/// Serializes a graph of ONNX's own operators at the IR's opset. The same graph always gives the same bytes.
/// Its weights go to a second file at `location` if they don't fit into the first, or with `external_data`.
OnnxFiles write_onnx(const Graph& graph, std::string_view location = "data", bool external_data = false);

}  // namespace qfuse
