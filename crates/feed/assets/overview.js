// Runs, quality, traffic and experiments.

import { chart, legend } from "./chart.js";
import {
  ago, bar, card, clock, el, empty, line, millis, moment, named, notice, percent, row, score, soft, source, table,
  tag, tile, whole,
} from "./elements.js";

const scoreOf = (run) => run?.measures?.quality;

function tiles({ summary, generation, hidden, traffic, now }) {
  const [latest, live] = [traffic.at(-1), scoreOf(summary)];
  const lead = live?.baseline > 0 && `${(live.ndcg / live.baseline).toFixed(1)}× the best baseline`;
  return row("tiles",
    tile("Live generation", summary ? generation : "–", summary ? `published ${ago(now - summary.published)}` : "nothing is published"),
    tile("Users with a list", whole(summary?.users), `items taken down: ${whole(hidden)}`),
    tile("Quality, NDCG@10", score(live?.ndcg), lead || "on held-out events"),
    tile("Requests a second", whole(latest?.per_second), "on this server"),
    tile("Latency, p99", millis(latest?.p99_ms), `median ${millis(latest?.p50_ms)}`));
}

function plot(title, series, showTime, otherwise) {
  const hasData = series.some(({ points }) => points.some((point) => point.value));
  return card(title, legend(series), hasData ? chart(title, series, showTime) : empty(otherwise));
}

function trafficCharts({ traffic }) {
  const of = (name, tone, field, area) =>
    ({ name, tone, area, points: traffic.map((sample) => ({ time: sample.time, value: sample[field] })) });
  const quiet = "No requests in the last 15 minutes.";
  return row("",
    plot("Requests a second", [of("all", "accent", "per_second", true), of("errors", "bad", "errors_per_second")], clock, quiet),
    plot("Latency, ms", [of("median", "accent", "p50_ms"), of("p99", "second", "p99_ms")], clock, quiet));
}

function quality(runs) {
  const scored = runs.filter(scoreOf).toReversed();
  const of = (name, tone, point) => ({ name, tone, area: true, points: scored.map((run) => ({ time: run.began, ...point(scoreOf(run)) })) });
  const series = [
    of("served, with its 95% interval", "accent", ({ ndcg, margin }) => ({ value: ndcg, low: Math.max(0, ndcg - margin), high: ndcg + margin })),
    of("best baseline", "second", ({ baseline }) => ({ value: baseline, low: baseline, high: baseline })),
  ];
  if (scored.length === 1) {
    const most = Math.max(...series.map(({ points }) => points[0].high));
    const cells = ({ name, tone, points: [{ value, low, high }] }) => [name, bar({ mean: value, low: low < high ? low : null, high }, most, tone), score(value)];
    return card("Quality, NDCG@10", "on held-out events; from the second run on, over time", table(["Lists", "", "#NDCG@10"], series.map(cells)));
  }
  return plot("Quality, NDCG@10", series, scored.at(-1)?.began - scored[0]?.began > 3600e3 ? moment : clock, "No run has been scored.");
}

function history(runs) {
  const tones = { published: "good", forced: "second", rolled_back: "second" };
  const cells = ({ began, outcome, generation, verdict, measures, seconds }) => [
    moment(began),
    el("span", { title: verdict }, tag(outcome.replace("_", " "), tones[outcome] ?? "bad"), " ", soft(generation ?? verdict)),
    whole(measures?.events), `${seconds.toFixed(1)} s`, score(measures?.quality?.ndcg),
  ];
  return card("Runs", "", table(["When", "Outcome", "#Events", "#Took", "#NDCG@10"], runs.slice(0, 5).map(cells), "No run yet."));
}

export function overview(data) {
  const hot = data.hot.map(([id, item]) => [named(item ?? { id }), whole(item?.reads), whole(item?.likes), whole(item?.collections)]);
  const operations = data.operations.map((o) => [o.operation, whole(o.requests), whole(o.errors), millis(o.p50_ms), millis(o.p99_ms)]);
  return [
    !data.up && notice("The store does not answer. Callers get the last hot list, and writes are refused."),
    tiles(data),
    trafficCharts(data),
    row("", quality(data.runs), history(data.runs)),
    row("",
      card("Hot now", "", table(["Item", "#Reads", "#Likes", "#Collections"], hot, "Nothing is hot yet.")),
      card("Operations", "since this server started", table(["Operation", "#Requests", "#Errors", "#Median", "#p99"], operations, "No requests yet."))),
  ];
}

function experiment({ name, active, variants, warnings }) {
  const parts = variants.flatMap((variant) => [variant, ...variant.sources]);
  // The vast interval of a source with a few users runs off the scale, and does not set it.
  const most = (rate) => Math.max(...parts.map(({ outcomes }) => outcomes[rate][outcomes.users < 30 ? "mean" : "high"]));
  const rate = (outcomes, name, tone) => [percent(outcomes[name].mean), bar(outcomes[name], most(name), tone)];
  const cells = (label, { outcomes }, tone) =>
    [label, whole(outcomes.users), whole(outcomes.exposures), ...rate(outcomes, "click_rate", tone), ...rate(outcomes, "purchase_rate", tone)];
  const rows = variants.flatMap((variant) => [
    cells([el("b", {}, variant.name), soft(` ${percent(variant.share)} of users`)], variant),
    ...variant.sources.map((part) => cells(["\u2003", source(part.source)], part, "plain")),
  ]);

  const points = (share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}`;
  const verdict = (variant, what, { mean, low, high }) => tile(
    `${what}: ${variant.name} against ${variants[0].name}`,
    line(`${points(mean)} points`, low > 0 ? tag("better", "good") : high < 0 ? tag("worse", "bad") : tag("no clear difference")),
    `95% interval ${points(low)} to ${points(high)}`);
  const verdicts = variants.filter((variant) => variant.click_difference).map((variant) =>
    [verdict(variant, "Clicks", variant.click_difference), verdict(variant, "Purchases", variant.purchase_difference)]);
  return [
    line(el("h1", {}, name), active ? tag("running", "good") : tag("ended")),
    warnings.map(notice),
    verdicts.length > 0 && row("", verdicts),
    card("By variant and source", "95% intervals, by user",
      table(["Variant", "#Users", "#Items shown", "#Click rate", "", "#Purchase rate", ""], rows)),
  ];
}

export const experiments = (data) =>
  data.experiments.length
    ? data.experiments.flatMap(experiment)
    : [card("Experiments", "", empty("There are none. Add [[serve.experiments]] to the settings to start one."))];
