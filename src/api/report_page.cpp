#include "api/report_page.hpp"

#include <algorithm>
#include <map>

#include "api/report_charts.hpp"
#include "api/report_style.hpp"
#include "api/wording.hpp"

namespace qfuse {
namespace {

constexpr size_t most_open_rows = 6;
constexpr size_t worst_layer_count = 5;

/// A name from a model, which may be of any length.
Html name_of(std::string_view name) {
  constexpr size_t longest = 200;
  if (name.size() <= longest) return html("<code>{}</code>", name);
  return html("<code>{}&hellip;{}</code>", name.substr(0, longest / 2), name.substr(name.size() - longest / 4));
}

Html section(std::string_view title, std::string_view explanation, const Html& body) {
  return html("<h2>{}</h2>\n<p class=\"soft\">{}</p>\n<div class=\"card\">{}</div>\n", title, explanation, body);
}

/// A long list is folded after its first rows.
Html rows_of(std::span<const Html> rows) {
  Html open;
  Html folded;
  for (size_t i = 0; i < rows.size(); ++i)
    (i < most_open_rows ? open : folded) += html("<div class=\"row\">{}</div>\n", rows[i]);
  if (rows.size() <= most_open_rows) return open;
  return html("{}<details><summary>{} more</summary>{}</details>", open, rows.size() - most_open_rows, folded);
}

Html verdict(const QuantizeReport& report) {
  const Verdict verdict = verdict_on(report);
  Html remarks;
  for (const std::string& warning : report.warnings)
    remarks += html("<p class=\"warning\"><b>Warning:</b> {}</p>\n", warning);
  for (const std::string& note : report.notes) remarks += html("<p class=\"soft\">Note: {}</p>\n", note);
  Html files;
  if (!report.model.empty()) files = name_of(report.model);
  if (!report.output.empty()) files += html(" &rarr; {}", name_of(report.output));
  return html("<div class=\"card verdict {}\"><h1>{}</h1>\n<p>{}</p>\n{}<p class=\"soft\">{}</p></div>\n",
              verdict.status, verdict.headline, verdict.detail, remarks, files);
}

Html tile(std::string_view title, std::string_view figure, const Html& body) {
  return html("<div class=\"card\"><small>{}</small><b>{}</b>{}</div>\n", title, figure, body);
}

Html before_and_after(double before, double after, const auto& describe) {
  const double most = std::max(before, after);
  return html("<div class=\"pair\"><span>float</span>{}<span>{}</span><span>INT8</span>{}<span>{}</span></div>",
              bar(before / most, "before"), describe(before), bar(after / most, "int8"), describe(after));
}

Html gains(const QuantizeReport& report) {
  Html tiles;
  if (report.float_ms && report.int8_ms)
    tiles += tile(formatted("Speed on {} ({})", counted(report.threads, "thread"), report.isa),
                  formatted("{:.2f}× as fast", *report.float_ms / *report.int8_ms),
                  before_and_after(*report.float_ms, *report.int8_ms, milliseconds));
  else
    tiles += tile("Speed", "Not measured", html("<small>There was no sample to run.</small>"));
  const auto bytes = [](double size) { return with_prefix(static_cast<int64_t>(size), "B"); };
  tiles += tile("Size", formatted("{:.0f}% of float's", 100.0 * report.int8_bytes / report.float_bytes),
                before_and_after(report.float_bytes, report.int8_bytes, bytes));
  tiles += tile("Multiply-adds in INT8", percent(report.int8_share),
                html("{}<small>{} in INT8, {} in float</small>", bar(report.int8_share, "int8"),
                     counted(report.int8_layers, "layer"), report.float_layers.size()));
  return html("<div class=\"tiles\">{}</div>\n", tiles);
}

Html measure(std::string_view what, std::string_view figure, std::string_view limit, double share) {
  if (limit.empty()) return html("<div>{}<small>{}</small></div>", figure, what);
  return html("<div>{}{}<small>{}, {}</small></div>", figure, bar(share, share > 1 ? "bad" : "good"), what, limit);
}

Html errors(const QuantizeReport& report) {
  std::vector<Html> rows;
  for (const OutputError& error : worst_outputs_first(report)) {
    const bool has_limits = std::isfinite(error.snr_limit_db);
    Html& row =
        rows.emplace_back(html("<div>{}<small>{}</small></div>", name_of(error.name),
                               error.top1_agreement ? "same top class: " + percent(*error.top1_agreement) : ""));
    row +=
        measure("signal to noise", decibels(error.snr_db), has_limits ? "at least " + decibels(error.snr_limit_db) : "",
                std::pow(10, (error.snr_limit_db - error.snr_db) / 20));
    if (error.score_shift)
      row += measure("score shift", formatted("{:.3f}", *error.score_shift),
                     has_limits ? formatted("at most {:.3f}", error.score_shift_limit) : "",
                     *error.score_shift / error.score_shift_limit);
  }
  if (rows.empty()) return {};
  const bool has_parts = std::ranges::any_of(
      report.outputs, [](const OutputError& error) { return error.name.find(" < ") != std::string::npos; });
  const std::string_view limits = std::isinf(report.tolerance) ? "The tolerance is infinite, so there were no limits."
                                  : report.metric ? "Your metric decided, so the limits are only for comparison."
                                                  : "A full bar is an error at its limit.";
  return section("Error against float",
                 formatted("On {}, which calibration never saw. {}{}", describe_checked_samples(report), limits,
                           has_parts ? " \"a < b\" is the part b of a." : ""),
                 rows_of(rows));
}

Html samples(const QuantizeReport& report) {
  std::vector<Html> rows;
  if (const std::string classes = describe_classes(report); !classes.empty())
    rows.push_back(html("<div>The float model</div><div class=\"wide\">has {}</div>", classes));
  for (const InputSummary& input : report.inputs) {
    const std::string expected = input.expected_mean && input.expected_deviation
                                     ? formatted("The first batch norm was trained on about mean {}, deviation {}",
                                                 rounded(*input.expected_mean), rounded(*input.expected_deviation))
                                     : "";
    rows.push_back(html("<div>{}</div><div class=\"wide\">{}<small>{}</small></div>", name_of(input.name),
                        describe_input(input), expected));
  }
  if (rows.empty()) return {};
  return section("Samples",
                 formatted("Calibrated on {}. INT8 follows float just as well on data that is preprocessed wrongly, so "
                           "see that these are the numbers that the model expects.",
                           counted(report.calibration_samples, "sample")),
                 rows_of(rows));
}

std::vector<size_t> worst_layers(const Report& report) {
  std::vector<size_t> worst;
  for (size_t i = 0; i < report.layers.size(); ++i)
    if (report.layers[i].error > 0) worst.push_back(i);
  std::ranges::stable_sort(worst, std::greater{}, [&](size_t i) { return report.layers[i].error; });
  worst.resize(std::min(worst.size(), worst_layer_count));
  return worst;
}

Html all_layers(const QuantizeReport& report) {
  const auto time = [](std::optional<double> ms) { return ms ? milliseconds(*ms) : ""; };
  Html rows;
  for (size_t i = 0; i < report.layers.size(); ++i) {
    const LayerReport& layer = report.layers[i];
    rows += html("<tr><td>{}<td>{}<td>{}<td>{}<td>{}<td>{}\n", name_of(layer.node), layer.is_int8 ? "INT8" : "float",
                 layer.error ? error_share(*layer.error) : "", time(report.layer_times[i].float_ms),
                 time(report.layer_times[i].int8_ms), percent(layer.share));
  }
  return html(
      "<details><summary>All {}</summary><div class=\"scroll\"><table><tr><th>Layer<th>Runs in<th>Error"
      "<th>Time before<th>Time after<th>Multiply-adds\n{}</table></div></details>",
      counted(std::ssize(report.layers), "layer"), rows);
}

Html layers(const QuantizeReport& report, std::span<const size_t> worst) {
  if (report.layers.empty()) return {};
  const Html chart = layer_chart(report, worst);
  if (chart.markup.empty()) return section("Layers", "The layers' own errors were not measured.", all_layers(report));
  return section("Each layer's error against its time",
                 "The noise at the worst output when only that layer is rounded, as a share of what the default limits "
                 "accept. Shares roughly add up. Layers at the top left are the cheapest to keep in float.",
                 html("<small><span class=\"key\"></span>INT8 &emsp;<span class=\"key float\"></span>stayed float "
                      "&emsp;Numbers mark the worst layers, listed below.</small>{}{}",
                      chart, all_layers(report)));
}

Html float_layers(const Report& report) {
  std::map<std::string_view, std::vector<const FloatLayer*>> by_reason;
  for (const FloatLayer& layer : report.float_layers) by_reason[layer.reason].push_back(&layer);
  std::vector<Html> rows;
  for (const auto& [reason, layers] : by_reason) {
    double share = 0;
    Html names;
    for (const FloatLayer* layer : layers) {
      share += layer->share;
      names += html("<span class=\"name\">{} {}</span> ", name_of(layer->node), percent(layer->share));
    }
    rows.push_back(html("<div>{}<small>{}, with {} of the multiply-adds</small></div><div class=\"wide\">{}</div>",
                        reason, counted(std::ssize(layers), "layer"), percent(share), names));
  }
  return section("What stayed float, and why", "", rows.empty() ? html("No layer stayed float.") : rows_of(rows));
}

Html ranges(const Report& report, std::span<const size_t> worst) {
  const auto describe = [](RealRange range) { return formatted("{} to {}", rounded(range.min), rounded(range.max)); };
  std::vector<Html> rows;
  for (const size_t index : worst) {
    const LayerReport& layer = report.layers[index];
    Html range;
    if (layer.seen) range += html("seen {}", describe(*layer.seen));
    if (layer.seen && layer.kept)
      range += html(", levels cover {}{}", describe(*layer.kept), range_bar(*layer.seen, *layer.kept));
    const std::string spread =
        layer.channel_spread ? formatted("; its largest channel is {}× the median one", rounded(*layer.channel_spread))
                             : "";
    rows.push_back(html(
        "<div><span class=\"key {}\">{}</span>{}<small>{} of the limit{}</small></div>"
        "<div class=\"wide\">{}<small>reads {}{}</small></div>",
        layer.is_int8 ? "int8" : "float", rows.size() + 1, name_of(layer.node), error_share(layer.error.value_or(0)),
        layer.is_int8 ? "" : ", had it been rounded", range, name_of(layer.input), spread));
  }
  if (rows.empty()) return {};
  return section("Ranges of the worst layers",
                 "What each one read in calibration, and what the 256 levels cover. Far outliers and uneven "
                 "channels leave few levels for the usual values.",
                 rows_of(rows));
}

}  // namespace

std::string to_html(const QuantizeReport& report) {
  const std::vector<size_t> worst = worst_layers(report);
  Html body;
  for (const Html& part : {verdict(report), gains(report), errors(report), samples(report), layers(report, worst),
                           float_layers(report), ranges(report, worst)})
    body += part;
  return html(R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>qfuse report {}</title>
<style>{}</style>
</head>
<body><main>
{}<p class="soft">Made by qfuse {}. Times are brief measurements on the machine that quantized the model.</p>
</main></body>
</html>
)",
              std::filesystem::path(report.model).filename().string(), Html{std::string(report_style)}, body,
              QFUSE_VERSION)
      .markup;
}

}  // namespace qfuse
