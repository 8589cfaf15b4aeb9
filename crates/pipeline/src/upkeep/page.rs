//! A run's report as one page that needs no other file.

use recoflow_data::spelling::grouped;
use recoflow_publisher::{Measures, Run, RunOutcome};
use serde_json::{Value, json};

use super::charts::{Bar, Point, bars, escaped, line};
use super::{Check, Finding, Record, to_the_second};
use crate::report::{Quality, RatingReport, Standing};

/// Rows of a table that are shown. The JSON has them all.
const MOST_ROWS: usize = 200;
const CHARTED_RUNS: usize = 30;

/// The parts of a record that have sections of their own. Any other is laid out as it comes.
const DRAWN: [&str; 6] = ["run", "gate", "quality", "stages", "warnings", "outputs"];

/// A run's value in a chart, and the one that it is compared with.
type Plotted = fn(&Measures) -> Option<(f64, Option<f64>)>;

pub(super) fn page(record: &Record, earlier: &[Run]) -> String {
    let Record { run, gate, report, error, .. } = record;
    let (class, headline) = match (&run.generation, run.outcome) {
        (Some(generation), RunOutcome::Forced) => ("warn", format!("Published {generation} by force")),
        (Some(generation), _) => (if error.is_some() { "warn" } else { "good" }, format!("Published {generation}")),
        (None, RunOutcome::Refused) => ("bad", "Refused".into()),
        (None, _) => ("bad", "Failed".into()),
    };
    let problem = error.iter().map(|_| format!("<p class=\"note bad\">{}</p>", escaped(&run.verdict)));
    let warnings = report.warnings.iter().map(|warning| format!("<p class=\"note warn\">{}</p>", escaped(warning)));
    let stages =
        report.stages.iter().map(|stage| Bar::new(&stage.stage, stage.seconds, format!("{:.2} s", stage.seconds)));
    let sections = [
        ("Quality gate", gate.as_ref().map(|gate| checks(&gate.checks))),
        ("Quality", report.quality.as_ref().map(quality)),
        ("Rows", report.rating.as_ref().map(rows)),
        ("Stage times", (!report.stages.is_empty()).then(|| bars(&Vec::from_iter(stages)))),
        ("Over time", over_time(run, earlier)),
    ];
    let sections =
        sections.into_iter().filter_map(|(title, body)| Some(format!("<section><h2>{title}</h2>{}</section>", body?)));
    let whole = json!(record);
    let mut rest =
        Vec::from_iter(whole.as_object().into_iter().flatten().filter(|(name, _)| !DRAWN.contains(&name.as_str())));
    let is_open = |name: &str| ["inputs", "settings"].contains(&name);
    rest.sort_by_key(|(name, _)| !is_open(name));
    let details = rest.into_iter().map(|(name, value)| {
        let open = if is_open(name) { " open" } else { "" };
        format!("<details{open}><summary>{}</summary>{}</details>", escaped(&name.replace('_', " ")), laid_out(value))
    });
    let (began, headline) = (to_the_second(run.began), escaped(&headline));
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>recoflow: {headline}, {began}</title><style>{}</style>\
         <main><h1 class=\"{class}\">{headline}</h1><p class=\"quiet\">recoflow {}, begun at {began}, took {:.1} s</p>{}{}{}{}</main></html>\n",
        include_str!("page.css"),
        escaped(&run.command),
        run.seconds,
        String::from_iter(problem.chain(warnings)),
        run.measures.as_ref().map(figures).unwrap_or_default(),
        String::from_iter(sections),
        String::from_iter(details),
    )
}

fn figures(measures: &Measures) -> String {
    let figures = [
        ("events", measures.events.map(grouped)),
        ("users", Some(grouped(measures.users))),
        ("items in lists", measures.coverage.map(grouped)),
        ("NDCG@10", measures.quality.map(|score| format!("{:.4}", score.ndcg))),
    ];
    let figure = |(name, value): (&str, Option<String>)| Some(format!("<div><b>{}</b>{name}</div>", value?));
    format!("<div class=\"figures\">{}</div>", String::from_iter(figures.into_iter().filter_map(figure)))
}

fn checks(checks: &[Check]) -> String {
    let row = |Check { name, finding, detail }: &Check| {
        let (class, word) = match finding {
            Finding::Passed => ("good", "passed"),
            Finding::Failed => ("bad", "failed"),
            Finding::Skipped => ("quiet", "skipped"),
        };
        format!("<tr><th>{name}</th><td class=\"{class}\">{word}</td><td>{}</td></tr>", escaped(detail))
    };
    format!("<table>{}</table>", String::from_iter(checks.iter().map(row)))
}

fn quality(Quality { held_out_from, users, results, .. }: &Quality) -> String {
    let bar = |Standing { name, is_baseline, ndcg, recall, .. }: &Standing| Bar {
        range: Some((ndcg.low, ndcg.high)),
        is_minor: *is_baseline,
        ..Bar::new(name, ndcg.mean, format!("{:.4}, recall {:.4}", ndcg.mean, recall.mean))
    };
    format!(
        "<p class=\"quiet\">NDCG@10 with 95% intervals, for {} users on the events from {}. Baselines are grey.</p>{}",
        grouped(*users),
        escaped(held_out_from),
        bars(&Vec::from_iter(results.iter().map(bar)))
    )
}

fn rows(RatingReport { rows, .. }: &RatingReport) -> String {
    let dropped = rows.dropped.iter().map(|(rule, count)| (format!("dropped: {rule}"), *count));
    let fates = [("read".into(), rows.read), ("used".into(), rows.used)].into_iter().chain(dropped);
    let bar = |(fate, count): (String, u64)| Bar {
        is_minor: fate != "used",
        ..Bar::new(&fate, count as f64, grouped(count))
    };
    bars(&Vec::from_iter(fates.chain([("malformed".into(), rows.malformed)]).map(bar)))
}

/// This run beside the earlier ones on the same logs.
fn over_time(run: &Run, earlier: &[Run]) -> Option<String> {
    let lineage = &run.measures.as_ref()?.lineage;
    let measured = [run].into_iter().chain(earlier).filter_map(|run| Some((run, run.measures.as_ref()?)));
    let runs = Vec::from_iter(measured.filter(|(_, measures)| measures.lineage == *lineage).take(CHARTED_RUNS));
    let chart = |title, values: Plotted, show: fn(f64) -> String| {
        let point = |(run, measures): &(&Run, &Measures)| {
            let label = jiff::Timestamp::from_millisecond(run.began).ok()?.strftime("%F %R").to_string();
            let (value, reference) = values(measures)?;
            Some(Point { label, value, reference, is_refused: run.generation.is_none() })
        };
        line(title, &Vec::from_iter(runs.iter().rev().filter_map(point)), show)
    };
    let (count, score) = (|count: f64| grouped(count as u64), |x: f64| format!("{x:.4}"));
    let charts = [
        chart("NDCG@10, and the best baseline dashed", |its| its.quality.map(|q| (q.ndcg, Some(q.baseline))), score),
        chart("Events", |its| Some((its.events? as f64, None)), count),
        chart("Users", |its| Some((its.users as f64, None)), count),
        chart("Items in lists", |its| Some((its.coverage? as f64, None)), count),
    ];
    let key = "<p class=\"quiet\">Runs that were not published are red. Times are in UTC.</p>";
    (runs.len() > 1).then(|| format!("{key}<div class=\"charts\">{}</div>", charts.concat()))
}

/// Any JSON, as tables within tables.
fn laid_out(value: &Value) -> String {
    let heading = |name: &String| format!("<th>{}</th>", escaped(name));
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let row = |(name, value)| format!("<tr>{}<td>{}</td></tr>", heading(name), laid_out(value));
            format!("<table>{}</table>", String::from_iter(fields.iter().take(MOST_ROWS).map(row)))
        }
        Value::Array(all) if !all.is_empty() => {
            let (shown, more) = all.split_at(all.len().min(MOST_ROWS));
            let more = if more.is_empty() { String::new() } else { format!(" and {} more", grouped(more.len())) };
            let names = std::collections::BTreeSet::from_iter(
                shown.iter().filter_map(Value::as_object).flat_map(|row| row.keys()),
            );
            if names.is_empty() {
                return Vec::from_iter(shown.iter().map(laid_out)).join(", ") + &more;
            }
            let cells =
                |row: &Value| String::from_iter(names.iter().map(|name| format!("<td>{}</td>", laid_out(&row[name]))));
            let rows = String::from_iter(shown.iter().map(|row| format!("<tr>{}</tr>", cells(row))));
            format!("<table><tr>{}</tr>{rows}</table>{more}", String::from_iter(names.iter().copied().map(heading)))
        }
        Value::String(text) => escaped(text),
        Value::Number(number) => match (number.as_u64(), number.as_f64()) {
            (Some(whole), _) => grouped(whole),
            // Five digits, without a float's noise.
            (_, x) => format!("{:.4e}", x.unwrap_or_default()).parse::<f64>().unwrap_or_default().to_string(),
        },
        Value::Bool(holds) => holds.to_string(),
        _ => "<span class=\"quiet\">none</span>".into(),
    }
}
