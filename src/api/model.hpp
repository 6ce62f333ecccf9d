#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "formats/samples/array_samples.hpp"
#include "formats/samples/image_settings.hpp"
#include "formats/samples/npz.hpp"
#include "runtime/program.hpp"

namespace qfuse {

/// Shapes by input name. The name may be empty where the model has one input.
using NamedShapes = std::vector<std::pair<std::string, Shape>>;

struct LoadOptions {
  /// 0 for all that the process may use.
  int threads = 0;
  /// The arithmetic of the steps that are not INT8.
  std::string precision = "f32";
  /// Names of fusions, or "all".
  std::vector<std::string> disable{};
  /// The weights of an MXNet symbol. Empty for the only .params file with its prefix.
  std::filesystem::path params{};
  /// Examples: they give an MXNet symbol's inputs their rank and channels, and jobs without data their sizes.
  NamedShapes shapes{};
  /// Values to end at, instead of the file's outputs.
  std::vector<std::string> outputs{};
  /// Names or shell-style patterns of nodes that stay f32 under a lower precision.
  std::vector<std::string> keep_float{};
  /// Outputs that hold every position get zeros where the attention mask marks padding, which is then not computed.
  bool skip_padding = false;
};

/// Refuses an unknown precision or fusion.
CompileOptions to_compile_options(const LoadOptions& options);

struct OnnxHeader;
struct Source;

/// A network that is ready to run. It never changes, so any number of threads may use it. Copies share everything.
class Model {
 public:
  /// Takes an ONNX file or an MXNet symbol.
  static Model load(const std::filesystem::path& path, const LoadOptions& options = {});
  /// Keeps no pointer into `onnx`.
  static Model load(std::span<const std::byte> onnx, const LoadOptions& options = {});
  Model(Source source, const LoadOptions& options);

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;

  /// Puts tensors into the order of `inputs`. Refuses unknown names and missing inputs.
  std::vector<Tensor> in_input_order(NamedTensors named) const;
  /// With the inputs flattened that the graph takes so.
  std::vector<Tensor> as_taken(Tensors inputs) const;
  /// Takes tensors in the order of `inputs`, and returns them in that of `outputs`.
  std::vector<Tensor> run(Tensors inputs, const RunHooks& hooks = {}) const;
  std::vector<StepInfo> plan(std::span<const Shape> inputs) const;
  /// Refuses the inputs that `run` refuses. Where the steps depend on the data, it runs the model to see them.
  std::vector<StepInfo> plan(Tensors inputs) const;
  const std::vector<Declined>& declined() const;

  /// Writes an ONNX file, with its weights in PATH.data past 2 GB or with `external_data`. Returns their size in all.
  int64_t save(const std::filesystem::path& path, bool external_data = false) const;

  /// The graph before any fusion.
  const Graph& graph() const;
  const LoadOptions& options() const;
  int threads() const;
  /// Empty for one that was not loaded from a file.
  const std::filesystem::path& path() const;
  /// The size of the files that it was loaded from.
  int64_t file_size() const;
  /// Those of them that hold external data.
  const std::vector<std::filesystem::path>& data_files() const;
  const OnnxHeader& header() const;
  /// The preprocessing that its file stores. May be empty.
  ImageOptions image_options() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Refuses a name that is not one of `inputs`.
size_t input_index(std::span<const Port> inputs, std::string_view name);
/// The same for a name in NamedShapes.
size_t shaped_input_index(std::span<const Port> inputs, std::string_view name);

}  // namespace qfuse
