#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/samples/array_samples.hpp"
#include "formats/samples/image_settings.hpp"
#include "formats/samples/npz.hpp"
#include "runtime/program.hpp"

namespace qfuse {

struct LoadOptions {
  /// 0 for all that the process may use.
  int threads = 0;
  /// The arithmetic of the steps that are not INT8.
  std::string precision = "f32";
  /// Names of fusions, or "all".
  std::vector<std::string> disable{};
};

/// A network that is ready to run. It never changes, so any number of threads may use it. Copies share everything.
class Model {
 public:
  static Model load(const std::filesystem::path& path, const LoadOptions& options = {});
  /// Keeps no pointer into `onnx`.
  static Model load(std::span<const std::byte> onnx, const LoadOptions& options = {});

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;

  /// Puts tensors into the order of `inputs`. Refuses unknown names and missing inputs.
  std::vector<Tensor> in_input_order(const NamedTensors& named) const;
  /// Takes tensors in the order of `inputs`, and returns them in that of `outputs`.
  std::vector<Tensor> run(Tensors inputs, const RunHooks& hooks = {}) const;
  std::vector<StepInfo> plan(std::span<const Shape> inputs) const;
  /// Refuses the inputs that `run` refuses.
  std::vector<StepInfo> plan(Tensors inputs) const;
  const std::vector<Declined>& declined() const;

  /// Writes one ONNX file that needs no other.
  void save(const std::filesystem::path& path) const;

  /// The graph before any fusion.
  const Graph& graph() const;
  const LoadOptions& options() const;
  int threads() const;
  /// The size of the ONNX data that it was loaded from.
  int64_t file_size() const;
  /// The preprocessing that its file stores. May be empty.
  ImageOptions image_options() const;

 private:
  struct State;
  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// Refuses a name that is not one of the model's inputs.
size_t input_index(const Model& model, std::string_view name);

}  // namespace qfuse
