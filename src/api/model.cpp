#include "api/model.hpp"

#include <algorithm>

#include "api/boundary.hpp"
#include "base/files.hpp"
#include "formats/onnx/onnx.hpp"

namespace qfuse {
namespace {

CompileOptions to_compile_options(const LoadOptions& options) {
  require(options.precision == "f32", "the precision '{}' is not supported; only 'f32' is", options.precision);
  require(options.threads >= 0, "the number of threads cannot be {}", options.threads);
  return {.threads = options.threads, .switches = Switches(options.disable)};
}

}  // namespace

struct Model::State {
  Graph graph;
  Program program;
  LoadOptions options;
  int64_t file_size;
  std::vector<Port> inputs;
  std::vector<Port> outputs;

  State(std::span<const std::byte> onnx, LoadOptions given, const CompileOptions& compile_options)
      : graph(read_onnx(onnx)), program(graph, compile_options), options(std::move(given)), file_size(onnx.size()) {
    for (const Value* input : graph.inputs()) inputs.push_back({input->name, input->type});
    for (const Graph::Output& output : graph.outputs()) outputs.push_back({output.name, output.value->type});
  }
};

Model Model::load(const std::filesystem::path& path, const LoadOptions& options) {
  to_compile_options(options);  // Here, so that the file is not blamed for a bad option.
  const MappedFile file(path);
  return in_context([&] { return path.string(); }, [&] { return load(file.bytes(), options); });
}

Model Model::load(std::span<const std::byte> onnx, const LoadOptions& options) {
  return with_plain_errors([&] { return Model(std::make_shared<State>(onnx, options, to_compile_options(options))); });
}

const std::vector<Port>& Model::inputs() const { return state_->inputs; }
const std::vector<Port>& Model::outputs() const { return state_->outputs; }
const std::vector<Declined>& Model::declined() const { return state_->program.declined(); }
const Graph& Model::graph() const { return state_->graph; }
const LoadOptions& Model::options() const { return state_->options; }
int Model::threads() const { return state_->program.threads(); }
int64_t Model::file_size() const { return state_->file_size; }
ImageOptions Model::image_options() const { return ImageOptions::from_metadata(graph().metadata); }

std::vector<Tensor> Model::in_input_order(const NamedTensors& named) const {
  std::vector<Tensor> ordered(inputs().size());
  for (const auto& [name, tensor] : named) ordered[input_index(*this, name)] = tensor;
  for (size_t i = 0; i < ordered.size(); ++i)
    if (!ordered[i]) fail("the input '{}' ({}) is missing", inputs()[i].name, inputs()[i].type);
  return ordered;
}

std::vector<Tensor> Model::run(Tensors inputs, const RunHooks& hooks) const {
  return with_plain_errors([&] { return state_->program.run(inputs, hooks); });
}

std::vector<StepInfo> Model::plan(std::span<const Shape> inputs) const {
  return with_plain_errors([&] { return state_->program.plan(inputs); });
}

std::vector<StepInfo> Model::plan(Tensors inputs) const {
  std::vector<Shape> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  std::vector<StepInfo> steps = plan(shapes);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = this->inputs()[i];
    require(inputs[i].dtype() == port.type.dtype, "the input '{}' takes {}, not {}", port.name, port.type, inputs[i]);
  }
  return steps;
}

void Model::save(const std::filesystem::path& path) const {
  with_plain_errors([&] { write_file(path, write_onnx(graph())); });
}

size_t input_index(const Model& model, std::string_view name) {
  const std::vector<Port>& inputs = model.inputs();
  const auto input = std::ranges::find(inputs, name, &Port::name);
  if (input == inputs.end()) fail("the model has no input '{}', only: {}", name, join(inputs, ", ", &Port::name));
  return input - inputs.begin();
}

}  // namespace qfuse
