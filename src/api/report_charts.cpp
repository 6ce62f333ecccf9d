#include "api/report_charts.hpp"

#include <algorithm>
#include <ranges>

#include "api/wording.hpp"

namespace qfuse {
namespace {

/// Errors beyond these powers of ten are drawn at the edge.
constexpr double least_power = -5;
constexpr double most_power = 3;

struct Point {
  size_t layer = 0;
  double ms = 0;
  /// The error's power of ten.
  double power = 0;
};

std::vector<Point> points_of(const QuantizeReport& report) {
  std::vector<Point> points;
  for (size_t i = 0; i < report.layers.size(); ++i) {
    const std::optional<double> error = report.layers[i].error;
    const std::optional<double> ms = report.layer_times[i].float_ms;
    if (error >= 0 && ms)
      points.push_back({i, std::max(*ms, 1e-4), std::clamp(std::log10(*error), least_power, most_power)});
  }
  return points;
}

}  // namespace

std::string error_share(double error) {
  if (error < 1e-5) return "< 0.001%";
  return error > 1e3
             ? "> 100000%"
             : rounded(error < 0.1 ? std::stod(formatted("{:.2g}", 100 * error)) : std::round(100 * error)) + "%";
}

Html layer_chart(const QuantizeReport& report, std::span<const size_t> numbered) {
  const std::vector<Point> points = points_of(report);
  if (points.empty()) return {};
  const int left = static_cast<int>(std::floor(std::log10(std::ranges::min(points, {}, &Point::ms).ms)));
  const double right = std::max(std::log10(std::ranges::max(points, {}, &Point::ms).ms), left + 1.0) + 0.1;
  const int bottom = static_cast<int>(std::min(std::floor(std::ranges::min(points, {}, &Point::power).power), -2.0));
  const double top = std::max(std::ranges::max(points, {}, &Point::power).power, 0.0) + 0.35;
  const auto x_of = [&](double ms) { return 100 * (std::log10(ms) - left) / (right - left); };
  const auto y_of = [&](double power) { return 100 * (top - power) / (top - bottom); };

  Html marks;
  for (int power = bottom; power <= top; ++power)
    marks += html(
        R"(<line class="{0}" x2="100%" y1="{1:.2f}%" y2="{1:.2f}%"/><text class="left" x="-8" y="{1:.2f}%">{2:g}%</text>)",
        power == 0 ? "limit" : "grid", y_of(power), std::pow(10, power + 2));
  for (int power = left; power <= right; ++power)
    marks += html(
        R"(<line class="grid" x1="{0:.2f}%" x2="{0:.2f}%" y2="100%"/><text class="below" x="{0:.2f}%" y="100%" dy="20">{1:g}</text>)",
        x_of(std::pow(10, power)), std::pow(10, power));
  marks += html(R"(<text class="below" x="50%" y="100%" dy="40">time in float, ms</text>)"
                R"(<text class="left" x="100%" dx="-4" y="{:.2f}%" dy="-10">the whole limit</text>)",
                y_of(0));

  const auto draw = [&](const Point& point, const Html& shape) {
    const LayerReport& layer = report.layers[point.layer];
    marks += html(R"(<svg class="{}" x="{:.2f}%" y="{:.2f}%"><g><title>{}: {} of the limit, {}</title>{}</g></svg>)",
                  layer.is_int8 ? "int8" : "float", x_of(point.ms), y_of(point.power), layer.node,
                  error_share(layer.error.value_or(0)), milliseconds(point.ms), shape);
  };
  // Shapes differ as well as colours.
  const auto shape_of = [&](const Point& point, int radius) {
    return report.layers[point.layer].is_int8
               ? html(R"(<circle r="{}"/>)", radius)
               : html(R"(<rect x="-{0}" y="-{0}" width="{1}" height="{1}" rx="2"/>)", radius, 2 * radius);
  };
  for (const Point& point : points)
    if (std::ranges::count(numbered, point.layer) == 0) draw(point, shape_of(point, 4));
  for (size_t rank = numbered.size(); rank > 0; --rank)
    if (const auto point = std::ranges::find(points, numbered[rank - 1], &Point::layer); point != points.end())
      draw(*point, html(R"({}<text class="rank">{}</text>)", shape_of(*point, 9), rank));
  return html(R"(<div class="chart"><svg role="img" aria-label="Each layer's error against its time">{}</svg></div>)",
              marks);
}

Html bar(double share, std::string_view kind) {
  return html(R"(<svg class="bar" aria-hidden="true"><rect class="track" width="100%" height="100%"/>)"
              R"(<rect class="{}" width="{:.1f}%" height="100%"/></svg>)",
              kind, share > 0 ? 100 * std::clamp(share, 0.005, 1.0) : 0);
}

Html range_bar(RealRange seen, RealRange kept) {
  const double low = std::min({seen.min, kept.min, 0.0F});
  const double width = std::max({seen.max, kept.max, 0.0F}) - low;
  if (!std::isnormal(width)) return {};
  return html(R"(<svg class="bar" aria-hidden="true"><rect class="track" width="100%" height="100%"/>)"
              R"(<rect class="int8" x="{:.1f}%" width="{:.1f}%" height="100%"/></svg>)",
              100 * (kept.min - low) / width, std::max(0.5, 100 * (double{kept.max} - kept.min) / width));
}

}  // namespace qfuse
