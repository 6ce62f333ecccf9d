#pragma once

#include <string_view>

namespace qfuse {

inline constexpr std::string_view report_style = R"css(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2028; --soft: #59626f; --line: #dfe3e9;
  --int8: #2465c9; --float: #b4530a; --good: #187a41; --warn: #9a6400; --bad: #bd2b2b }
@media (prefers-color-scheme: dark) {
  :root { --page: #111418; --card: #1a1e24; --ink: #e7eaee; --soft: #9ba5b2; --line: #323943;
    --int8: #6ea8ff; --float: #f5a259; --good: #58c98a; --warn: #e6b84c; --bad: #ff8078 } }
* { box-sizing: border-box }
body { margin: 0; background: var(--page); color: var(--ink); font: 15px/1.5 system-ui, sans-serif;
  font-variant-numeric: tabular-nums; overflow-wrap: anywhere }
main { max-width: 920px; margin: auto; padding: 24px 14px 40px }
h1 { margin: 0 0 4px; font-size: 28px; line-height: 1.2; color: var(--tone) }
h2 { margin: 30px 0 8px; font-size: 18px }
p { margin: 6px 0 }
code { font: 13px/1.4 ui-monospace, monospace; unicode-bidi: isolate }
small, .soft, th, summary { color: var(--soft); font-size: 13px }
summary { padding: 8px 0; cursor: pointer }
.card { padding: 14px 16px; background: var(--card); border: 1px solid var(--line); border-radius: 8px }
.verdict { border-left: 6px solid var(--tone); --tone: var(--warn) }
.verdict.passed { --tone: var(--good) }
.verdict.past_limits { --tone: var(--bad) }
.warning b { color: var(--warn) }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(220px, 1fr)); gap: 12px; margin-top: 12px }
.tiles b { display: block; margin-bottom: 4px; font-size: 22px }
.pair { display: grid; grid-template-columns: auto 1fr auto; gap: 2px 8px; align-items: center; font-size: 13px }
.pair span:nth-child(3n) { text-align: right }
.row { display: grid; grid-template-columns: repeat(var(--columns), minmax(0, 1fr)); gap: 4px 20px; padding: 9px 0;
  border-top: 1px solid var(--line); --columns: 3 }
.row:first-child { border: 0; padding-top: 0 }
.row:last-child { padding-bottom: 0 }
.row .wide { grid-column: span 2 }
.name { display: inline-block; margin: 2px 2px 2px 0; padding: 0 7px; color: var(--soft); font-size: 13px;
  border: 1px solid var(--line); border-radius: 4px }
.name code { color: var(--ink) }
.row small { display: block }
@media (max-width: 620px) { .row { --columns: 2 } .row > :first-child { grid-column: 1 / -1 } }
.bar { display: block; width: 100%; height: 8px; margin: 4px 0; border-radius: 4px }
.track { fill: var(--line) } .int8 { fill: var(--int8) } .float { fill: var(--float) }
.good { fill: var(--good) } .bad { fill: var(--bad) } .before { fill: var(--soft) }
.key { display: inline-block; min-width: 18px; margin-right: 6px; color: var(--card); font: bold 12px/18px sans-serif;
  text-align: center; border-radius: 9px; background: var(--int8) }
.key.float { border-radius: 2px; background: var(--float) }
.key:empty { min-width: 10px; height: 10px }
.chart { padding: 12px 12px 46px 54px }
.chart svg { overflow: visible }
.chart > svg { display: block; width: 100%; height: 320px }
.chart text { fill: var(--soft); font-size: 12px }
.chart circle, .chart rect { stroke: var(--card) }
.chart .rank { fill: var(--card); font-weight: bold; text-anchor: middle; dominant-baseline: central }
.left { text-anchor: end; dominant-baseline: central } .below { text-anchor: middle }
.grid { stroke: var(--line) } .limit { stroke: var(--bad); stroke-dasharray: 5 4 }
.scroll { overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-size: 13px }
th, td { padding: 4px 0 4px 14px; text-align: right; white-space: nowrap; border-top: 1px solid var(--line) }
th:first-child, td:first-child { min-width: 150px; padding-left: 0; text-align: left; white-space: normal }
)css";

}  // namespace qfuse
