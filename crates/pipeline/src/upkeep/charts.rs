//! Charts for the report's page, as markup that needs no script.

use std::fmt::Write;

/// Text from logs and settings stays text.
pub(super) fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub(super) struct Bar {
    pub label: String,
    pub value: f64,
    pub shown: String,
    /// A confidence interval.
    pub range: Option<(f64, f64)>,
    /// Drawn in grey, as a thing to compare with.
    pub is_minor: bool,
}

impl Bar {
    pub fn new(label: &str, value: f64, shown: String) -> Bar {
        Bar { label: label.to_owned(), value, shown, range: None, is_minor: false }
    }
}

pub(super) fn bars(bars: &[Bar]) -> String {
    let most = bars.iter().map(|bar| bar.range.map_or(bar.value, |(_, high)| high)).fold(f64::MIN_POSITIVE, f64::max);
    let share = |value: f64| 100.0 * value.max(0.0) / most;
    let row = |Bar { label, value, shown, range, is_minor }: &Bar| {
        let whisker =
            |(low, high)| format!("<s style=\"left:{:.2}%;width:{:.2}%\"></s>", share(low), share(high - low));
        format!(
            "<span>{}</span><div><i class=\"{}\" style=\"width:{:.2}%\"></i>{}</div><b>{}</b>",
            escaped(label),
            if *is_minor { "minor" } else { "" },
            share(*value),
            range.map(whisker).unwrap_or_default(),
            escaped(shown)
        )
    };
    format!("<div class=\"bars\">{}</div>", String::from_iter(bars.iter().map(row)))
}

pub(super) struct Point {
    pub label: String,
    pub value: f64,
    /// Drawn as a dashed line.
    pub reference: Option<f64>,
    pub is_refused: bool,
}

/// Points at even steps, over an axis from zero.
pub(super) fn line(title: &str, points: &[Point], show: fn(f64) -> String) -> String {
    let (Some(first), Some(last)) = (points.first(), points.last()) else { return String::new() };
    let (left, right, top, bottom) = (72.0, 410.0, 12.0, 132.0);
    let most = points.iter().flat_map(|point| point.reference.into_iter().chain([point.value])).fold(1e-9, f64::max);
    let x = |i: usize| left + 8.0 + (right - left - 16.0) * i as f64 / (points.len() - 1).max(1) as f64;
    let y = |value: f64| bottom - (bottom - top) * value / most;
    let mut svg = String::new();
    for value in [0.0, most / 2.0, most] {
        let (y, label) = (y(value), show(value));
        let _ = write!(svg, "<path class=\"grid\" d=\"M{left} {y:.1}H{right}\"/>");
        let _ = write!(svg, "<text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{label}</text>", left - 6.0, y + 4.0);
    }
    let mut join = |class: &str, value: fn(&Point) -> Option<f64>| {
        let corner = |(i, point)| Some(format!("{:.1},{:.1} ", x(i), y(value(point)?)));
        let corners = String::from_iter(points.iter().enumerate().filter_map(corner));
        let _ = write!(svg, "<polyline class=\"{class}\" points=\"{corners}\"/>");
    };
    join("reference", |point| point.reference);
    join("own", |point| Some(point.value).filter(|_| !point.is_refused));
    for (i, Point { label, value, is_refused, .. }) in points.iter().enumerate() {
        let (class, x, y, tip) =
            (if *is_refused { "bad" } else { "" }, x(i), y(*value), escaped(label) + ": " + &show(*value));
        let _ =
            write!(svg, "<circle class=\"{class}\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3\"><title>{tip}</title></circle>");
    }
    let (title, first, last) = (escaped(title), escaped(&first.label), escaped(&last.label));
    format!(
        "<figure><figcaption>{title}</figcaption><svg viewBox=\"0 0 420 156\" role=\"img\" aria-label=\"{title}\">{svg}\
         <text x=\"{left}\" y=\"150\">{first}</text><text x=\"{right}\" y=\"150\" text-anchor=\"end\">{last}</text></svg></figure>"
    )
}
