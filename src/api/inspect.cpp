#include "api/inspect.hpp"

#include "api/boundary.hpp"
#include "api/dot.hpp"
#include "api/shapes.hpp"

namespace qfuse {

Inspection inspect(const Model& model, const InspectOptions& options) {
  return with_plain_errors([&] {
    Inspection result{.inputs = model.inputs(),
                      .outputs = model.outputs(),
                      .file_bytes = model.file_size(),
                      .image_options = model.image_options()};
    for (const Node& node : model.graph().nodes()) ++result.operators[std::string(node.op.name())];
    if (options.plan) {
      result.steps = model.plan(input_shapes(model));
      result.declined = model.declined();
    }
    if (options.dot) result.dot = to_dot(model.graph(), result.steps.value_or(std::vector<StepInfo>{}));
    return result;
  });
}

}  // namespace qfuse
