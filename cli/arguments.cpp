#include "arguments.hpp"

#include <CLI/CLI.hpp>
#include <cmath>
#include <limits>

#include "api/choices.hpp"
#include "formats/samples/parse.hpp"
#include "terminal.hpp"

namespace qfuse::cli {
namespace {

const std::string how_quantize_works =
    "The result is checked against float on samples that calibration never saw. Layers go back to float by\n"
    "themselves until the limits hold. A model is refused only if nothing useful can stay in INT8, or if the\n"
    "samples' preprocessing is plainly wrong.\n\n";
const std::string image_group = "Images (by default, the settings that the model's file stores)";

/// An option that takes one word each time that it is given, so that it never swallows the model after it.
template <class Target>
CLI::Option* add_repeatable(CLI::App& command, const std::string& name, Target& target, const std::string& help) {
  return command.add_option(name, target, help)->allow_extra_args(false);
}

CLI::Validator positive(double most = std::numeric_limits<double>::max()) {
  return {[most](const std::string& text) {
            const double number = to_number<double>(text).value_or(0);
            return number > 0 && number <= most ? "" : formatted("'{}' is not a positive number", text);
          },
          ""};
}

std::string list_fusions() {
  std::string text = "Fusions, for --disable:";
  for (const FusionInfo& fusion : fusions()) text += formatted("\n  {:<28}{}", fusion.name, fusion.summary);
  return text;
}

void add_shape_option(CLI::App& command, NamedShapes& shapes) {
  const auto parse = [&shapes](const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      const size_t equals = word.rfind('=');
      const bool named = equals != std::string::npos;
      Shape shape = in_context([] { return "--shape"; },
                               [&] { return parse_list<int64_t>(word.substr(named ? equals + 1 : 0)); });
      for (const int64_t size : shape) require(size >= 0, "--shape: a size cannot be {}", size);
      shapes.emplace_back(named ? word.substr(0, equals) : "", std::move(shape));
    }
  };
  command
      .add_option_function<std::vector<std::string>>("--shape", parse,
                                                     "An input's shape, where the model leaves it open")
      ->allow_extra_args(false)
      ->type_name("NAME=1,3,224,224");
}

template <class Value, size_t Count>
void add_choice(CLI::App& command, const Choices<Value, Count>& choices, Value& target, const std::string& help) {
  const auto store = [&choices, &target](const std::string& name) { target = choices.named(name); };
  command.add_option_function<std::string>(formatted("--{}", choices.option), store, help)
      ->type_name(choices.names("|"));
}

std::string refuse_file_name(const std::string& name) {
  const bool is_file = name.ends_with(".onnx") || name.ends_with(".npz") || name.ends_with(".npy");
  return is_file ? formatted("it names a value to end the model at; to write a file, use -o {}", name) : "";
}

CLI::App& add_command(CLI::App& app, Arguments& arguments, Command which, const std::string& name,
                      const std::string& summary) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.callback([&arguments, which] { arguments.command = which; });
  command.add_option("MODEL", arguments.model, "An .onnx file, or an MXNet PREFIX-symbol.json")
      ->required()
      ->type_name("");
  command
      .add_option("--params", arguments.load.params, "An MXNet symbol's weights; by default, the only PREFIX-*.params")
      ->type_name("FILE");
  add_shape_option(command, arguments.load.shapes);
  add_repeatable(command, "--output", arguments.load.outputs, "A value to end at, instead of the model's outputs")
      ->check(refuse_file_name)
      ->type_name("NAME");
  command
      .add_option("--precision", arguments.load.precision, "The arithmetic of steps that are not INT8; f32 by default")
      ->type_name(precisions.names("|"));
  auto& keep_float = which == Command::quantize ? arguments.quantize.keep_float : arguments.load.keep_float;
  add_repeatable(command, "--keep-float", keep_float, "Nodes to leave in float32, by name or pattern")
      ->type_name("PATTERN");
  command.add_option("--threads", arguments.load.threads, "How many threads to use; by default, all that are allowed")
      ->check(positive())
      ->type_name("N");
  add_repeatable(command, "--disable", arguments.load.disable, "Fusions to switch off, or 'all'")
      ->delimiter(',')
      ->option_text("NAME,...");
  if (which != Command::quantize && which != Command::convert)
    command.add_flag("--skip-padding", arguments.load.skip_padding, "Leave zeros at padded positions of the outputs");
  command.add_flag("--json", arguments.json, "Print the result as one JSON object");
  const std::string remarks = which == Command::quantize ? how_quantize_works : "";
  command.footer([remarks] { return remarks + list_fusions(); });
  return command;
}

void add_image_options(CLI::App& command, ImageOptions& options) {
  const auto add = [&](const std::string& name, const std::string& type, const std::string& help) {
    const auto store = [&options, name](const std::string& value) { options[name] = value; };
    return command.add_option_function<std::string>("--" + name, store, help)->type_name(type)->group(image_group);
  };
  add("preprocess", "imagenet", "Shorter side 256, centre crop 224, ImageNet's mean and deviation");
  add("resize", "N|HxW", "Scale the shorter side to N, or stretch to H by W");
  add("crop", "N|HxW", "Keep the centre");
  add("letterbox", "[N|HxW]", "Fit the whole image into this size, by default the model's, between bars")
      ->expected(0, 1)
      ->check([](const std::string& word) {
        return word.find_first_not_of("0123456789x,") == std::string::npos ? "" : "it takes N or HxW";
      });
  command.validate_optional_arguments();  // A file after --letterbox is not its size.
  add("fill", "LEVEL", "The level of the bars; 114 by default");
  add("pixel-range", "1|255", "Pixels go from 0 to this before --mean and --std; 1 by default");
  add("mean", "M[,M,M]", "Subtract this, in the model's order of channels");
  add("std", "S[,S,S]", "Then divide by this");
  command.add_flag_callback("--bgr", [&options] { options["bgr"] = ""; }, "Blue comes first")->group(image_group);
}

void add_label_options(CLI::App& command, std::filesystem::path& labels, std::filesystem::path& class_names) {
  command.add_option("--labels", labels, "A list with a file and its class on each line")->type_name("FILE");
  command.add_option("--classes", class_names, "For labels that are names: line i names class i")->type_name("FILE");
}

void add_model_output(CLI::App& command, Arguments& arguments) {
  command.add_option("-o", arguments.output, "The file to write; required")->type_name("OUT.onnx");
  command.add_flag("--external-data", arguments.external_data, "Put the weights in OUT.onnx.data, even under 2 GB");
}

void add_quantize(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, Command::quantize, "quantize", "Make a checked INT8 model");
  add_repeatable(command, "--calib", arguments.data.paths,
                 "Samples to calibrate on: images, .npy, .npz, .rec, or folders of them")
      ->type_name("DATA");
  add_model_output(command, arguments);
  command.add_option("--report", arguments.report, "Write the full report too, as a page or as JSON")
      ->type_name("OUT.html|OUT.json");
  add_repeatable(command, "--validate", arguments.validation, "Samples to check on, instead of holding some back")
      ->type_name("DATA");
  command
      .add_option("--tolerance", arguments.quantize.tolerance,
                  "Scales the error that is accepted; 1 by default. Layers go back to float until it holds")
      ->check(positive(INFINITY))
      ->type_name("X|inf");
  command.add_flag("--trust-data", arguments.quantize.trusts_data,
                   "Only warn where the samples' preprocessing looks wrong");
  add_label_options(command, arguments.quantize.labels, arguments.quantize.class_names);
  command.add_flag("--portable", arguments.quantize.portable,
                   "Round each layer's result too, so that ONNX Runtime runs the file fast");
  add_repeatable(command, "--keep-float-op", arguments.quantize.keep_float_ops,
                 "An operator to leave in float, such as Conv")
      ->type_name("OP");
  add_choice(command, calibrations, arguments.quantize.calibration,
             "How activations' ranges are found; mse by default. With none, each run finds its own");
  command
      .add_option("--percentile", arguments.quantize.percentile,
                  formatted("The percentage that --calibration percentile keeps; {} by default", Recipe{}.percentile))
      ->check(positive())
      ->type_name("P");
  command.add_option("--ranges", arguments.ranges, R"(Ranges to use instead of calibrated ones: {"name": [min, max]})")
      ->type_name("FILE.json");
  add_choice(command, modes, arguments.quantize.mode,
             "Which other operators run in INT8: those between INT8 layers (the default), or all that can");
  add_choice(command, granularities, arguments.quantize.granularity, "What has a scale of its own; channel by default");
  add_image_options(command, arguments.data.image_options);
}

void add_run(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, Command::run, "run", "Run a model on images or arrays");
  command.add_option("INPUT", arguments.data.paths, "Images, .npy, .npz, .rec, or folders of them")
      ->required()
      ->type_name("");
  command.add_option("-o", arguments.output, "Save the outputs")->type_name("OUT.npz");
  command.add_option("--labels", arguments.run.class_names, "Print the top classes; line i of FILE names class i")
      ->type_name("FILE");
  command.add_option("--top", arguments.run.top, "How many classes to print; 5 by default")
      ->check(positive())
      ->type_name("N");
  add_image_options(command, arguments.data.image_options);
}

void add_bench(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, Command::bench, "bench", "Measure latency, throughput and memory");
  command.add_flag("--profile", arguments.bench.profile, "Time each step too");
  CLI::Option* seconds = command.add_option("--seconds", arguments.bench.seconds, "How long to measure; 2 by default")
                             ->check(positive())
                             ->type_name("S");
  command.add_option("--runs", arguments.bench.runs, "Measure this many runs instead")
      ->check(positive())
      ->excludes(seconds)
      ->type_name("N");
}

void add_eval(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, Command::eval, "eval", "Measure accuracy, or compare two models");
  command.add_option("OTHER", arguments.other_model, "A model to compare with the first")->type_name("");
  command.add_option("--other-params", arguments.other_params, "The weights of OTHER, where both are MXNet symbols")
      ->needs("OTHER")
      ->type_name("FILE");
  add_repeatable(command, "--data", arguments.data.paths,
                 "Images, .npy, .npz, .rec, or folders of them; subfolders are classes")
      ->required()
      ->type_name("DATA");
  add_label_options(command, arguments.eval.labels, arguments.eval.class_names);
  add_image_options(command, arguments.data.image_options);
}

void add_inspect(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, Command::inspect, "inspect", "Show a model, and how it will run");
  command.add_flag("--plan", arguments.inspect.plan, "Show the fused steps, and why a fusion was declined");
  command.add_flag("--dot", arguments.inspect.dot, "Print the graph for Graphviz");
}

void add_convert(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, arguments, Command::convert, "convert", "Write an MXNet checkpoint, or any model, as ONNX");
  add_model_output(command, arguments);
}

void check_quantize(const CLI::App& command, const Arguments& arguments) {
  const Calibrator calibration = arguments.quantize.calibration;
  require(!arguments.data.paths.empty() || calibration == Calibrator::none || !arguments.ranges.empty(),
          "--calib is required, except with --calibration none or --ranges");
  require(command.count("--percentile") == 0 || calibration == Calibrator::percentile,
          "--percentile needs --calibration percentile");
}

ExitStatus refuse(const CLI::App& app, std::string_view message) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  print_error(formatted("{} (see `qfuse {}--help`)", message, chosen.empty() ? "" : chosen[0]->get_name() + " "));
  return wrong_call;
}

}  // namespace

std::variant<Arguments, ExitStatus> parse_arguments(int count, const char* const* words) {
  Arguments arguments;
  CLI::App app("Quantizes ONNX and MXNet models to INT8, and runs them on the CPU.", "qfuse");
  app.set_version_flag("--version", "qfuse " QFUSE_VERSION);
  app.require_subcommand(0, 1);  // With a minimum, a misspelt command would be reported as a missing one.
  app.get_formatter()->enable_footer_formatting(false);
  for (const auto add : {add_quantize, add_run, add_bench, add_eval, add_inspect, add_convert}) add(app, arguments);
  try {
    app.parse(count, words);
    require(!app.get_subcommands().empty(), "a command is needed: quantize, run, bench, eval, inspect or convert");
    // Not left to the parser, which would say this before it finds a file's name after --output.
    const bool writes_model = arguments.command == Command::quantize || arguments.command == Command::convert;
    require(!writes_model || !arguments.output.empty(), "-o is required");
    if (arguments.command == Command::quantize) check_quantize(*app.get_subcommands()[0], arguments);
    to_compile_options(arguments.load);
    const ImageSettings sound_settings(arguments.data.image_options);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return success;
  } catch (const CLI::ParseError& error) {
    return refuse(app, error.what());
  } catch (const Error& error) {
    return refuse(app, error.what());
  }
  return arguments;
}

}  // namespace qfuse::cli
