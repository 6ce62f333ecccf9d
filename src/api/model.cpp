#include "api/model.hpp"

#include <algorithm>

#include "api/boundary.hpp"
#include "api/choices.hpp"
#include "api/source.hpp"
#include "formats/mxnet/mxnet.hpp"
#include "formats/onnx/onnx_files.hpp"
#include "formats/samples/parse.hpp"
#include "graph/time_axis.hpp"

namespace qfuse {
namespace {

bool is_flattened(const Graph& graph, const Value& input) {
  const auto listed = graph.metadata.find(std::string(flattened_inputs_key));
  return input.type.shape.size() == 2 && listed != graph.metadata.end() &&
         std::ranges::count(split(listed->second, "\n"), input.name) > 0;
}

}  // namespace

CompileOptions to_compile_options(const LoadOptions& options) {
  require(options.threads >= 0, "the number of threads cannot be {}", options.threads);
  return {.threads = options.threads,
          .switches = Switches(options.disable),
          .precision = {precisions.named(options.precision), options.keep_float},
          .skip_padding = options.skip_padding};
}

struct Model::State {
  Graph graph;
  Program program;
  LoadOptions options;
  std::filesystem::path path;
  int64_t file_size;
  std::vector<std::filesystem::path> data_files;
  OnnxHeader header;
  std::vector<Port> inputs;
  std::vector<Port> outputs;

  State(Source source, const LoadOptions& given)
      : graph(std::move(source.graph)),
        program(graph, to_compile_options(given)),
        options(given),
        path(std::move(source.path)),
        file_size(source.bytes),
        data_files(std::move(source.data_files)),
        header(std::move(source.header)) {
    for (const Value* input : graph.inputs())
      inputs.push_back({input->name, input->type, is_flattened(graph, *input), is_time_first(graph, *input)});
    for (const Graph::Output& output : graph.outputs()) outputs.push_back({output.name, output.type()});
    std::erase_if(options.shapes, [&](const auto& named) {
      return source.drops_inputs && !named.first.empty() && std::ranges::count(inputs, named.first, &Port::name) == 0;
    });
    for (const auto& [name, shape] : options.shapes) {
      const size_t i = shaped_input_index(inputs, name);
      require(!inputs[i].type.has_rank ||
                  std::ranges::equal(to_dims(as_taken(i, shape)), inputs[i].type.shape, std::not_fn(never_equal)),
              "the input '{}' takes {}, not the shape {}", inputs[i].name, inputs[i].type, bracketed(shape));
    }
  }

  /// The program refuses a wrong number of inputs.
  Shape as_taken(size_t input, const Shape& shape) const {
    return input < inputs.size() ? inputs[input].as_taken(shape) : shape;
  }
};

Model::Model(Source source, const LoadOptions& options) : state_(std::make_shared<State>(std::move(source), options)) {}

Model Model::load(const std::filesystem::path& path, const LoadOptions& options) {
  to_compile_options(options);  // Here, so that the file is not blamed for a bad option.
  Source source = with_plain_errors([&] { return read_source(path, options); });
  source.path = path;
  const auto compile = [&] { return Model(std::move(source), options); };
  return in_context([&] { return path.string(); }, [&] { return with_plain_errors(compile); });
}

Model Model::load(std::span<const std::byte> onnx, const LoadOptions& options) {
  return with_plain_errors([&] { return Model(read_source(onnx, options), options); });
}

const std::vector<Port>& Model::inputs() const { return state_->inputs; }
const std::vector<Port>& Model::outputs() const { return state_->outputs; }
const std::vector<Declined>& Model::declined() const { return state_->program.declined(); }
const Graph& Model::graph() const { return state_->graph; }
const LoadOptions& Model::options() const { return state_->options; }
int Model::threads() const { return state_->program.threads(); }
const std::filesystem::path& Model::path() const { return state_->path; }
int64_t Model::file_size() const { return state_->file_size; }
const std::vector<std::filesystem::path>& Model::data_files() const { return state_->data_files; }
const OnnxHeader& Model::header() const { return state_->header; }
ImageOptions Model::image_options() const { return ImageOptions::from_metadata(graph().metadata); }

std::vector<Tensor> Model::in_input_order(NamedTensors named) const {
  std::vector<Tensor> ordered(inputs().size());
  for (auto& [name, tensor] : named) ordered[input_index(inputs(), name)] = std::move(tensor);
  for (size_t i = 0; i < ordered.size(); ++i)
    if (!ordered[i]) fail("the input '{}' ({}) is missing", inputs()[i].name, inputs()[i].type);
  return ordered;
}

std::vector<Tensor> Model::as_taken(Tensors inputs) const {
  std::vector<Tensor> taken;
  for (const Tensor& input : inputs) taken.push_back(input.reshaped(state_->as_taken(taken.size(), input.shape())));
  return taken;
}

std::vector<Tensor> Model::run(Tensors inputs, const RunHooks& hooks) const {
  return with_plain_errors([&] {
    const bool reshapes = std::ranges::any_of(state_->inputs, &Port::is_flattened);
    return reshapes ? state_->program.run(as_taken(inputs), hooks) : state_->program.run(inputs, hooks);
  });
}

std::vector<StepInfo> Model::plan(std::span<const Shape> inputs) const {
  return with_plain_errors([&] {
    std::vector<Shape> taken;
    for (const Shape& shape : inputs) taken.push_back(state_->as_taken(taken.size(), shape));
    return state_->program.plan(taken);
  });
}

std::vector<StepInfo> Model::plan(Tensors inputs) const {
  for (size_t i = 0; i < std::min(inputs.size(), this->inputs().size()); ++i) {
    const Port& port = this->inputs()[i];
    require(inputs[i].dtype() == port.type.dtype, "the input '{}' takes {}, not {}", port.name, port.type, inputs[i]);
  }
  return with_plain_errors([&] { return state_->program.plan(as_taken(inputs)); });
}

int64_t Model::save(const std::filesystem::path& path, bool external_data) const {
  require_not_data_of(*this, path);
  return with_plain_errors([&] { return save_onnx(graph(), path, external_data); });
}

size_t input_index(std::span<const Port> inputs, std::string_view name) {
  const auto input = std::ranges::find(inputs, name, &Port::name);
  if (input == inputs.end()) fail("the model has no input '{}', only: {}", name, join(inputs, ", ", &Port::name));
  return input - inputs.begin();
}

size_t shaped_input_index(std::span<const Port> inputs, std::string_view name) {
  if (!name.empty()) return input_index(inputs, name);
  require(inputs.size() == 1, "the model has {} inputs, so a shape needs NAME= before the sizes", inputs.size());
  return 0;
}

}  // namespace qfuse
