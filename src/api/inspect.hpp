#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "api/model.hpp"

namespace qfuse {

struct InspectOptions {
  bool plan = false;
  bool dot = false;
};

struct Inspection {
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  /// How many nodes there are of each operator.
  std::map<std::string, int64_t> operators{};
  int64_t file_bytes = 0;
  ImageOptions image_options{};
  std::optional<std::vector<StepInfo>> steps{};
  /// Only with the steps.
  std::vector<Declined> declined{};
  /// The graph in Graphviz's language. With the steps, a box surrounds the nodes of each.
  std::optional<std::string> dot{};
};

Inspection inspect(const Model& model, const InspectOptions& options = {});

}  // namespace qfuse
