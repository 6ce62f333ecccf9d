#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "api/model.hpp"
#include "api/report.hpp"

namespace qfuse::python {

namespace nb = nanobind;

/// Names in a model need not be UTF-8. Such bytes survive the trip to Python and back, as they do in file names.
nb::str to_python(std::string_view text);
nb::tuple to_python(const std::vector<std::string>& texts);
std::string to_text(nb::handle text);
std::vector<std::string> to_texts(nb::handle texts);

/// A NumPy array that shares the tensor's elements.
nb::object to_python(Tensor tensor);

/// The fields of its JSON, as dicts and tuples that keep infinities and any name.
nb::object to_python(const QuantizeReport& report);

/// A model's inputs from a mapping of names to arrays, or from a bare array. Make and destroy it holding the GIL.
class Feeds {
 public:
  Feeds(const Model& model, nb::handle inputs);

  /// In the model's order. They borrow the arrays' elements, and so are valid as long as this is.
  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  Tensor borrow(nb::handle array, std::string_view name);

  std::vector<std::shared_ptr<Py_buffer>> buffers_;
  std::vector<Tensor> tensors_;
};

}  // namespace qfuse::python
