// The native half of the package. It speaks in plain tuples and dicts; python/qfuse gives them names and types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "api/choices.hpp"
#include "api/examples.hpp"
#include "api/printable.hpp"
#include "api/quantize.hpp"
#include "base/interruption.hpp"
#include "convert.hpp"
#include "formats/onnx/onnx.hpp"

namespace qfuse::python {
namespace {

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

/// Carries a Python exception through the API, which would turn a std::exception into Error.
struct PythonException {
  std::exception_ptr exception;
};

template <class Work>
auto call_back(const Work& work) {
  const nb::gil_scoped_acquire held;
  try {
    if (PyErr_CheckSignals() != 0) nb::raise_python_error();
    return work();
  } catch (const nb::python_error&) {
    throw PythonException{std::current_exception()};
  }
}

template <class Items, class Convert>
nb::list list_of(const Items& items, const Convert& convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

nb::tuple describe_port(const Port& port) {
  const auto size = [](const Dim& dim) -> nb::object {
    if (dim.is_constant()) return nb::int_(dim.value());
    return to_python(to_string(dim));
  };
  return nb::make_tuple(to_python(port.name), to_python(to_string(port.type.dtype)),
                        port.type.has_rank ? nb::object(nb::tuple(list_of(port.type.shape, size))) : nb::none());
}

nb::tuple describe_step(const StepInfo& step) {
  return nb::make_tuple(to_python(step.op), to_python(step.kernel), to_python(step.dtype), to_python(step.nodes),
                        step.macs, to_python(step.fusions), to_python(step.output));
}

nb::dict describe_header(const Model& model) {
  const OnnxHeader& header = model.header();
  nb::dict fields;
  fields["producer_name"] = to_python(header.producer);
  fields["graph_name"] = to_python(model.graph().name);
  fields["domain"] = to_python(header.domain);
  fields["description"] = to_python(header.description);
  fields["graph_description"] = to_python(header.graph_description);
  fields["version"] = header.version;
  fields["defaulted_inputs"] = to_python(header.defaulted_inputs);
  nb::dict metadata;
  for (const auto& [key, value] : model.graph().metadata) metadata[to_python(key)] = to_python(value);
  fields["custom_metadata_map"] = metadata;
  return fields;
}

std::filesystem::path to_path(nb::handle object, std::string_view expected) {
  std::filesystem::path path;
  require(nb::try_cast(object, path), "{}, not {}", expected, std::string_view(Py_TYPE(object.ptr())->tp_name));
  return path;
}

NamedShapes to_shapes(const nb::dict& shapes) {
  NamedShapes result;
  for (const auto [name, sizes] : shapes) {
    Shape& shape = result.emplace_back(to_text(name), Shape{}).second;
    require(nb::try_cast(sizes, shape) && std::ranges::none_of(shape, [](int64_t size) { return size < 0; }),
            "a shape is a sequence of sizes, not {}", std::string_view(nb::repr(sizes).c_str()));
  }
  return result;
}

Recipe to_recipe(const nb::dict& choices) {
  Recipe recipe{.calibration = calibrations.named(to_text(choices["calibration"])),
                .mode = modes.named(to_text(choices["mode"])),
                .granularity = granularities.named(to_text(choices["granularity"])),
                .portable = nb::cast<bool>(choices["portable"]),
                .keep_float = to_texts(choices["keep_float"]),
                .keep_float_ops = to_texts(choices["keep_float_ops"])};
  if (const nb::object percentile = choices["percentile"]; !percentile.is_none()) {
    require(recipe.calibration == Calibrator::percentile, "percentile= needs calibration='percentile'");
    require(nb::try_cast(percentile, recipe.percentile), "the percentile must be a number");
  }
  for (const auto [name, ends] : nb::cast<nb::dict>(choices["ranges"])) {
    std::pair<double, double> range;
    require(nb::try_cast(ends, range), "the range of '{}' is not two numbers, (min, max)", to_text(name));
    recipe.ranges[to_text(name)] = {static_cast<float>(range.first), static_cast<float>(range.second)};
  }
  return recipe;
}

Model load(nb::handle source, int threads, nb::handle precision, nb::handle disable, nb::handle params,
           const nb::dict& shapes, nb::handle outputs, nb::handle keep_float, bool skip_padding,
           const nb::dict& sample_shapes) {
  const LoadOptions options{threads,
                            to_text(precision),
                            to_texts(disable),
                            params.is_none() ? "" : to_path(params, "params is a path"),
                            to_shapes(shapes),
                            to_texts(outputs),
                            to_texts(keep_float),
                            skip_padding};
  if (nb::bytes onnx; nb::try_cast(source, onnx)) {
    const std::span bytes(static_cast<const std::byte*>(onnx.data()), onnx.size());
    return without_gil([&] { return Model::load(bytes, options); });
  }
  const std::filesystem::path path = to_path(source, "a model is a path or the bytes of an ONNX file");
  const NamedShapes arrays = to_shapes(sample_shapes);
  return without_gil([&] { return load_for(path, options, arrays); });
}

nb::dict run(const Model& model, nb::handle inputs) {
  const Feeds feeds(model, inputs);
  std::vector<Tensor> outputs = without_gil([&] { return model.run(feeds.tensors()); });
  nb::dict named;
  for (size_t i = 0; i < outputs.size(); ++i)
    named[to_python(model.outputs()[i].name)] = to_python(std::move(outputs[i]));
  return named;
}

nb::list plan(const Model& model, nb::handle inputs) {
  const Feeds feeds(model, inputs);
  return list_of(without_gil([&] { return model.plan(feeds.tensors()); }), describe_step);
}

/// The stream holds no reference to `iterator`, because it is copied and destroyed without the GIL.
SampleStream stream_of(const Model& model, nb::handle iterator, std::optional<int64_t> count) {
  const auto next = [&model, iterator]() -> std::optional<Sample> {
    const nb::object item = nb::steal(PyIter_Next(iterator.ptr()));
    if (PyErr_Occurred()) nb::raise_python_error();
    if (!item.is_valid()) return std::nullopt;
    const Feeds feeds(model, item);
    Sample sample = feeds.tensors();
    for (Tensor& tensor : sample) tensor = tensor.clone();  // A generator may refill its buffer.
    return sample;
  };
  return {[next] { return call_back(next); }, count};
}

/// Like the stream, it holds no reference to `metric`.
std::function<double(const Model&)> metric_of(nb::handle metric) {
  return [metric](const Model& model) {
    return call_back([&] { return nb::cast<double>(metric(nb::cast(model, nb::rv_policy::copy))); });
  };
}

nb::tuple quantize_samples(const Model& model, nb::handle samples, std::optional<int64_t> count, double tolerance,
                           nb::handle validate, nb::handle metric, const nb::dict& recipe) {
  QuantizeJob options{{to_recipe(recipe), tolerance}};
  options.trusts_data = nb::cast<bool>(recipe["trust_data"]);
  if (!metric.is_none()) options.model_metric = metric_of(metric);
  if (!validate.is_none()) options.validate = stream_of(model, validate, std::nullopt);
  options.progress = [](std::string_view, int64_t, std::optional<int64_t>) { call_back([] {}); };  // For Ctrl-C.
  try {
    const QuantizedModel result =
        without_gil([&] { return quantize(model, stream_of(model, samples, count), options); });
    const ReportFiles files = ReportFiles::of(result.report);
    return nb::make_tuple(result.model, to_python(result.report),
                          nb::make_tuple(to_python(files.html), to_python(files.json)));
  } catch (const PythonException& carried) {
    std::rethrow_exception(carried.exception);
  }
}

void define_error(nb::module_& module) {
  PyObject* type = PyErr_NewExceptionWithDoc(
      "qfuse.Error", "Every refusal. The message names the file, node or input, and the cause.", nullptr, nullptr);
  module.attr("Error") = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& exception, void* error_type) {
        try {
          std::rethrow_exception(exception);
        } catch (const Error& error) {
          PyErr_SetString(static_cast<PyObject*>(error_type), printable(error.what()).c_str());
        } catch (const PythonException& carried) {
          try {
            std::rethrow_exception(carried.exception);
          } catch (nb::python_error& raised) {
            raised.restore();
          }
        }
      },
      type);
}

void define_module(nb::module_& module) {
  using namespace nb::literals;
  module.attr("__version__") = QFUSE_VERSION;
  define_error(module);
  Interruptible::check = [] { call_back([] {}); };
  nb::class_<Model>(module, "Model")
      .def("inputs", [](const Model& model) { return list_of(model.inputs(), describe_port); })
      .def("outputs", [](const Model& model) { return list_of(model.outputs(), describe_port); })
      .def("header", describe_header)
      .def("threads", &Model::threads)
      .def("run", run, "inputs"_a.none())
      .def("plan", plan, "inputs"_a.none())
      .def("save", &Model::save, "path"_a, "external_data"_a, nb::call_guard<nb::gil_scoped_release>());
  module.def("load", load, "source"_a.none(), "threads"_a, "precision"_a.none(), "disable"_a, "params"_a.none(),
             "shapes"_a, "outputs"_a, "keep_float"_a, "skip_padding"_a, "sample_shapes"_a);
  module.def("quantize", quantize_samples, "model"_a, "samples"_a, "count"_a.none(), "tolerance"_a, "validate"_a.none(),
             "metric"_a.none(), "recipe"_a);
  module.def(
      "save_report",
      [](nb::handle path, nb::handle html, nb::handle json) {
        ReportFiles{to_text(html), to_text(json)}.save(to_path(path, "a report goes to a path"));
      },
      "path"_a.none(), "html"_a, "json"_a);
  module.def("fusions", [] {
    nb::dict summaries;
    for (const FusionInfo& fusion : fusions()) summaries[to_python(fusion.name)] = to_python(fusion.summary);
    return summaries;
  });
}

}  // namespace
}  // namespace qfuse::python

NB_MODULE(_core, module) {
  nanobind::set_leak_warnings(false);  // A model that a daemon thread still holds at exit is no leak.
  qfuse::python::define_module(module);
}
