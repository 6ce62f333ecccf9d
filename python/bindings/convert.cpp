#include "convert.hpp"

// The oldest NumPy that the module is to load beside.
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "api/report_json.hpp"

namespace qfuse::python {
namespace {

/// The type that a buffer's `struct` format stands for, if it is a number in this machine's byte order.
std::optional<DType> dtype_of_buffer(const Py_buffer& buffer) {
  std::string_view format = buffer.format ? buffer.format : "B";
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  const auto pick = [&](std::string_view codes, std::initializer_list<DType> dtypes) -> std::optional<DType> {
    if (format.size() == 1 && codes.find(format) != std::string_view::npos)
      for (const DType dtype : dtypes)
        if (size_of(dtype) == buffer.itemsize) return dtype;
    return std::nullopt;
  };
  using enum DType;
  for (const auto& dtype : {pick("efd", {f16, f32, f64}), pick("bhilq", {i8, i16, i32, i64}),
                            pick("BHILQ", {u8, u16, u32, u64}), pick("?", {boolean})})
    if (dtype) return dtype;
  return std::nullopt;
}

/// The elements of `array`, if a tensor can use them where they are.
std::shared_ptr<Py_buffer> usable_buffer(nb::handle array) {
  auto buffer = std::shared_ptr<Py_buffer>(new Py_buffer{}, [](Py_buffer* held) {
    PyBuffer_Release(held);
    delete held;
  });
  if (PyObject_GetBuffer(array.ptr(), buffer.get(), PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return nullptr;
  }
  const bool usable = dtype_of_buffer(*buffer) && reinterpret_cast<intptr_t>(buffer->buf) % buffer->itemsize == 0;
  return usable ? buffer : nullptr;
}

int numpy_type(DType dtype) {
  if (dtype == DType::bf16)
    return nb::cast<int>(nb::module_::import_("qfuse._arrays").attr("dtype_named")("bfloat16").attr("num"));
  using enum DType;
  static const std::map<DType, int> types{{f32, NPY_FLOAT32}, {f64, NPY_FLOAT64}, {f16, NPY_FLOAT16},
                                          {i8, NPY_INT8},     {i16, NPY_INT16},   {i32, NPY_INT32},
                                          {i64, NPY_INT64},   {u8, NPY_UINT8},    {u16, NPY_UINT16},
                                          {u32, NPY_UINT32},  {u64, NPY_UINT64},  {boolean, NPY_BOOL}};
  return types.at(dtype);
}

nb::object checked(PyObject* result) {
  if (!result) nb::raise_python_error();
  return nb::steal(result);
}

bool is_mapping(nb::handle object) {
  return PyDict_Check(object.ptr()) || (PyObject_CheckBuffer(object.ptr()) == 0 && nb::hasattr(object, "items"));
}

nb::object from_json(const Json& json) {
  if (json.is_object()) {
    nb::dict fields;
    for (const auto& [key, value] : json.items()) fields[to_python(key)] = from_json(value);
    return fields;
  }
  if (json.is_array()) {
    nb::list items;
    for (const Json& item : json) items.append(from_json(item));
    return nb::tuple(items);
  }
  if (json.is_string()) return to_python(json.get_ref<const std::string&>());
  if (json.is_boolean()) return nb::bool_(json.get<bool>());
  if (json.is_number_integer()) return nb::int_(json.get<int64_t>());
  if (json.is_number()) return nb::float_(json.get<double>());
  return nb::none();
}

}  // namespace

nb::object to_python(const QuantizeReport& report) { return from_json(report); }

nb::str to_python(std::string_view text) {
  return nb::borrow<nb::str>(checked(PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogateescape")));
}

nb::tuple to_python(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_python(text));
  return nb::tuple(list);
}

std::string to_text(nb::handle text) {
  if (!PyUnicode_Check(text.ptr())) fail("expected a name, not {}", std::string_view(nb::repr(text).c_str()));
  Py_ssize_t size = 0;
  if (const char* kept = PyUnicode_AsUTF8AndSize(text.ptr(), &size)) return {kept, static_cast<size_t>(size)};
  PyErr_Clear();
  const auto bytes = nb::borrow<nb::bytes>(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

std::vector<std::string> to_texts(nb::handle texts) {
  if (PyUnicode_Check(texts.ptr())) return {to_text(texts)};
  std::vector<std::string> result;
  for (const nb::handle text : texts) result.push_back(to_text(text));
  return result;
}

/// Through NumPy's own C API, since any detour takes longer than a small model's run.
nb::object to_python(Tensor tensor) {
  if (PyArray_ImportNumPyAPI() < 0) nb::raise_python_error();
  nb::object array = checked(
      PyArray_SimpleNewFromData(tensor.rank(), tensor.shape().data(), numpy_type(tensor.dtype()), tensor.data()));
  nb::capsule owner(new Tensor(std::move(tensor)), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  if (PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr()) < 0)
    nb::raise_python_error();
  return array;
}

Feeds::Feeds(const Model& model, nb::handle inputs) {
  const std::vector<Port>& ports = model.inputs();
  if (!is_mapping(inputs)) {
    if (ports.size() != 1)
      fail("the model has {} inputs, so it takes a dict with the keys: {}", ports.size(),
           join(ports, ", ", &Port::name));
    tensors_.push_back(borrow(inputs, ports[0].name));
    return;
  }
  NamedTensors named;
  named.reserve(ports.size());
  buffers_.reserve(ports.size());
  const auto add = [&](nb::handle key, const nb::object& array) {
    const std::string name = to_text(key);
    named.emplace_back(name, borrow(array, name));
  };
  if (PyDict_CheckExact(inputs.ptr()))
    for (const auto [key, array] : nb::borrow<nb::dict>(inputs)) add(key, nb::borrow(array));
  else
    for (const nb::handle item : inputs.attr("items")()) add(item[0], item[1]);
  tensors_ = model.in_input_order(std::move(named));
}

Tensor Feeds::borrow(nb::handle array, std::string_view name) {
  std::shared_ptr<Py_buffer> buffer = usable_buffer(array);
  // The buffer protocol has no name for it, so its bits come as uint16.
  const bool is_bf16 = !buffer && nb::str(nb::getattr(array, "dtype", nb::none())).equal(nb::str("bfloat16"));
  if (!buffer) buffer = usable_buffer(nb::module_::import_("qfuse._arrays").attr("plain_copy")(array, to_python(name)));
  require(buffer != nullptr, "the input '{}' has a type of element that is not supported", name);
  buffers_.push_back(buffer);
  return Tensor::borrow(is_bf16 ? DType::bf16 : *dtype_of_buffer(*buffer),
                        {buffer->shape, buffer->shape + buffer->ndim}, buffer->buf);
}

}  // namespace qfuse::python
