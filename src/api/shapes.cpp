#include "api/shapes.hpp"

#include <algorithm>
#include <optional>

#include "formats/samples/preprocess.hpp"

namespace qfuse {
namespace {

using KnownShapes = std::vector<std::optional<Shape>>;

std::optional<Shape> stored_image_shape(const Model& model) {
  const ImageOptions stored = model.image_options();
  if (stored.empty()) return std::nullopt;
  const Type& input = model.inputs()[0].type;
  std::optional<Shape> shape = Preprocessor(ImageSettings(stored), input).shape();
  if (shape && input.shape[0].is_constant()) shape->front() = input.shape[0].value();
  return shape;
}

std::optional<int64_t> resolve(const Dim& size, std::span<const Port> inputs, const KnownShapes& known) {
  if (size.is_constant()) return size.value();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Dims& sizes = inputs[i].type.shape;
    const auto same = std::ranges::find(sizes, size);
    if (same != sizes.end() && known[i] && known[i]->size() == sizes.size()) return (*known[i])[same - sizes.begin()];
  }
  // A symbol points at the first place where its size appears.
  const Symbol* symbol = size.symbol();
  return symbol && symbol->axis == 0 && inputs[symbol->input].type.rank() > 1 ? std::optional(1) : std::nullopt;
}

[[noreturn]] void ask_for_shape(const Port& input) {
  const auto spell = [](const Dim& size) { return size.is_constant() ? to_string(size) : "N"; };
  fail("the input '{}' is {}, so it needs a size for each N in --shape {}={}", input.name, input.type, input.name,
       join(input.type.shape, ",", spell));
}

}  // namespace

std::vector<Shape> input_shapes(const Model& model) {
  const std::vector<Port>& inputs = model.inputs();
  KnownShapes known(inputs.size());
  for (const auto& [name, shape] : model.options().shapes) known[shaped_input_index(inputs, name)] = shape;
  if (inputs.size() == 1 && !known[0]) known[0] = stored_image_shape(model);

  std::vector<Shape> shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Shape& shape = shapes.emplace_back(known[i].value_or(Shape{}));
    if (known[i]) continue;
    require(inputs[i].type.has_rank, "the input '{0}' has no rank, so it needs its sizes in --shape {0}=N,N,...",
            inputs[i].name);
    for (const Dim& size : inputs[i].type.shape) {
      const std::optional<int64_t> resolved = resolve(size, inputs, known);
      if (!resolved) ask_for_shape(inputs[i]);
      shape.push_back(*resolved);
    }
  }
  return shapes;
}

}  // namespace qfuse
