#include "formats/mxnet/mxnet.hpp"

#include "base/files.hpp"
#include "base/float16.hpp"
#include "base/near_names.hpp"
#include "formats/mxnet/input_shapes.hpp"
#include "formats/mxnet/translations.hpp"
#include "formats/samples/parse.hpp"

namespace qfuse {
namespace mxnet {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view params_option = "--params (in Python, params=)";

/// "model" for "model-symbol.json"
std::string prefix_of(const fs::path& symbol) {
  constexpr std::string_view suffix = "-symbol";
  const std::string stem = symbol.stem().string();
  return stem.ends_with(suffix) ? stem.substr(0, stem.size() - suffix.size()) : stem;
}

/// Empty if there is none.
fs::path find_params(const fs::path& symbol) {
  const std::string prefix = prefix_of(symbol);
  std::set<std::string> found;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(symbol.parent_path() / ".", unreadable)) {
    const std::string stem = entry.path().stem().string();
    if (entry.path().extension() == ".params" &&
        (stem == prefix || (stem.starts_with(prefix + "-") && to_number<uint64_t>(stem.substr(prefix.size() + 1)))))
      found.insert(entry.path().filename().string());
  }
  require(found.size() <= 1, "several files could hold its weights: {}; choose one with {}", join(found),
          params_option);
  return found.empty() ? fs::path() : symbol.parent_path() / *found.begin();
}

/// The output of `node` that `name` stands for.
std::optional<size_t> output_named(const SymbolNode& node, std::string_view name) {
  if (!name.starts_with(node.name)) return std::nullopt;
  const std::string_view rest = name.substr(node.name.size());
  if (rest.empty() || rest == "_output") return 0;
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  for (const size_t index : {to_number<size_t>(name.substr(digits)).value_or(0), size_t{1}, size_t{2}})
    if (output_name(node, index, 2) == name) return index;
  return std::nullopt;
}

Entry find_value(const SymbolGraph& symbol, const std::string& name) {
  std::vector<Entry> found;
  std::vector<std::string> known;
  for (size_t position = 0; const SymbolNode& node : symbol.nodes) {
    if (const std::optional<size_t> output = output_named(node, name)) found.push_back({position, *output});
    if (!node.is_variable()) known.push_back(node.name);
    ++position;
  }
  if (found.empty()) fail("the graph has no node or value '{}'{}", name, suggest_near(name, known));
  // The node "a_output" goes before the output of "a".
  const auto is_exact = [&](Entry entry) { return symbol.nodes[entry.node].name == name; };
  if (std::ranges::any_of(found, is_exact)) std::erase_if(found, std::not_fn(is_exact));
  require(found.size() == 1, "'{}' is the name of {} nodes", name, found.size());
  return found[0];
}

bool has_shape(const MxnetOptions& options, const std::string& name) {
  return std::ranges::count(options.shapes, name, &std::pair<std::string, Shape>::first) > 0;
}

/// Those that need no label, unless all do.
std::vector<Entry> inference_heads(const Network& network, const MxnetOptions& options) {
  std::vector<bool> needs_label;
  needs_label.reserve(network.symbol.nodes.size());
  for (const SymbolNode& node : network.symbol.nodes)
    needs_label.push_back(node.is_variable() ? node.name.find("label") != std::string::npos &&
                                                   !network.params.contains(node.name) && !has_shape(options, node.name)
                                             : std::ranges::any_of(used_inputs(node), [&](Entry entry) -> bool {
                                                 return needs_label[entry.node];
                                               }));
  std::vector<Entry> heads = network.symbol.heads;
  std::erase_if(heads, [&](Entry head) -> bool { return needs_label[head.node]; });
  return heads.empty() ? network.symbol.heads : heads;
}

void collect_unsupported(const SymbolNode& node, std::set<std::string>& names) {
  if (!node.is_variable() && !find_translation(node.op)) names.insert(node.op);
  for (const SymbolGraph& subgraph : node.subgraphs)
    for (const SymbolNode& inner : subgraph.nodes) collect_unsupported(inner, names);
}

void find_needed_nodes(Network& network) {
  network.needed.resize(network.symbol.nodes.size());
  for (const Entry& output : network.outputs) network.needed[output.node] = true;
  std::set<std::string> unsupported;
  for (size_t position = network.needed.size(); position-- > 0;) {
    if (!network.needed[position]) continue;
    collect_unsupported(network.symbol.nodes[position], unsupported);
    for (const Entry& entry : used_inputs(network.symbol.nodes[position])) network.needed[entry.node] = true;
  }
  require(unsupported.empty(),
          "the model uses operators that are not supported: {}; --output (in Python, outputs=) can end it before them",
          join(unsupported));
}

/// Nothing in a symbol marks the inputs, but MXNet names weights after their role, and Gluon notes how they learn.
bool looks_like_weight(const SymbolNode& variable) {
  constexpr std::string_view roles[] = {"weight",      "bias",       "gamma",        "beta",
                                        "moving_mean", "moving_var", "running_mean", "running_var",
                                        "parameters",  "quantize",   "quantize_min", "quantize_max"};
  const std::string& name = variable.name;
  if (name.find("state") != std::string::npos && !name.ends_with("weight") && !name.ends_with("bias")) return false;
  return variable.attributes.contains("__init__") ||
         (variable.attributes.contains("__lr_mult__") && variable.attributes.contains("__shape__")) ||
         std::ranges::any_of(roles, [&](std::string_view role) { return name.ends_with(role); });
}

[[noreturn]] void refuse_missing(const std::vector<std::string>& missing, const Network& network,
                                 const fs::path& symbol, const fs::path& params) {
  require(!params.empty(), "its weights are missing: no file {}-NNNN.params lies beside it; name one with {}",
          prefix_of(symbol), params_option);
  const std::string what = formatted("{} lacks the weight '{}'{}", params.string(), missing[0],
                                     missing.size() > 1 ? formatted(" and {} more", missing.size() - 1) : "");
  const auto is_stored = [&](const SymbolNode& node) { return network.params.contains(node.name); };
  if (network.params.empty() || std::ranges::any_of(network.symbol.nodes, is_stored)) throw Error(what);
  fail(
      "{}. None of its names, such as '{}', is in the symbol: it belongs to another network, or Gluon's "
      "save_parameters wrote it, where a symbol needs the file that export writes",
      what, network.params.begin()->first);
}

/// Returns the names of the weights that the parameters lack.
std::vector<std::string> find_inputs(Network& network, const MxnetOptions& options) {
  const std::vector<SymbolNode>& nodes = network.symbol.nodes;
  std::vector<std::string> missing;
  for (size_t position = 0; position < nodes.size(); ++position) {
    const SymbolNode& node = nodes[position];
    if (!network.needed[position] || !node.is_variable()) continue;
    if (has_shape(options, node.name) || (!network.params.contains(node.name) && !looks_like_weight(node)))
      network.inputs.push_back(position);
    else if (!network.params.contains(node.name))
      missing.push_back(node.name);
  }
  // Gluon numbers its inputs in the order of the call, and lists them in the order of use.
  std::ranges::stable_sort(network.inputs, {}, [&](size_t input) {
    const std::string_view name = nodes[input].name;
    return name.starts_with("data") ? to_number<size_t>(name.substr(4)).value_or(0) : SIZE_MAX;
  });
  return missing;
}

std::vector<std::optional<Shape>> examples_of(const Network& network, const MxnetOptions& options) {
  std::vector<std::string> names;
  std::vector<std::optional<Shape>> examples;
  for (const size_t input : network.inputs) {
    const SymbolNode& node = network.symbol.nodes[input];
    names.push_back(node.name);
    std::optional<Shape>& hint = examples.emplace_back(in_context(
        [&] { return to_string(node); }, [&] { return Attributes(node.attributes).find<Shape>("__shape__"); }));
    if (hint) std::ranges::replace(*hint, 0, -1);
  }
  for (const auto& [name, shape] : options.shapes) {
    require(!name.empty() || names.size() == 1, "a shape needs the name of its input, one of {}", join(names));
    const auto named = name.empty() ? names.begin() : std::ranges::find(names, name);
    // A cut may have left the input out.
    const bool is_unused = std::ranges::any_of(
        network.symbol.nodes, [&](const SymbolNode& node) { return node.is_variable() && node.name == name; });
    require(named != names.end() || is_unused, "a shape is given for '{}', but the inputs are {}", name, join(names));
    if (named != names.end()) examples[named - names.begin()] = shape;
  }
  return examples;
}

}  // namespace
}  // namespace mxnet

MxnetModel read_mxnet(const std::filesystem::path& symbol, const MxnetOptions& options) {
  using namespace mxnet;
  const auto in_symbol = [&](const auto& work) { return in_context([&] { return symbol.string(); }, work); };
  const MappedFile file(symbol);
  const std::string_view json(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  Network network{in_symbol([&] { return parse_symbol(json); })};
  const fs::path params = options.params.empty() ? in_symbol([&] { return find_params(symbol); }) : options.params;
  if (!params.empty()) network.params = read_params(params);
  for (auto& [name, tensor] : network.params) tensor = widened(tensor);

  MxnetModel model = in_symbol([&] {
    network.output_names = options.outputs;
    for (const std::string& name : options.outputs) network.outputs.push_back(find_value(network.symbol, name));
    if (network.outputs.empty()) network.outputs = inference_heads(network, options);
    find_needed_nodes(network);
    const std::vector<std::string> missing = find_inputs(network, options);
    if (!missing.empty()) refuse_missing(missing, network, symbol, params);
    return translate_for_any_input(network, examples_of(network, options));
  });
  model.graph.name = prefix_of(symbol);
  std::error_code not_regular;
  const uintmax_t params_size = fs::file_size(params, not_regular);
  model.file_size = std::ssize(json) + (not_regular ? 0 : static_cast<int64_t>(params_size));
  return model;
}

}  // namespace qfuse
