//! The `[serve]` settings.

use std::time::Duration;

use recoflow_data::time::{DAY, Period};
use recoflow_ranking::{Ranking, Source};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: String,
    /// Host names, besides loopback's own, under which routes that have no key are answered.
    pub hosts: Vec<String>,
    /// When an item that was shown but not touched may come back.
    pub repeat_after: Period,
    /// The items that a user's record of what was shown holds.
    pub max_shown: usize,
    pub keep_pages: Period,
    /// The pages that a user's history holds.
    pub max_pages: usize,
    pub keep_profiles: Period,
    /// Requests in progress, past which more are refused.
    pub max_requests: usize,
    /// Log every request.
    pub access_log: bool,
    pub experiments: Vec<Experiment>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Experiment {
    pub name: String,
    pub salt: String,
    /// One that has ended keeps its report.
    pub active: bool,
    pub variants: Vec<Variant>,
    /// The actions that count as a click.
    pub clicks: Vec<String>,
    pub purchases: Vec<String>,
}

/// With neither sources nor a ranking, it serves the published lists.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Variant {
    pub name: String,
    pub weight: f64,
    pub sources: Option<Vec<Source>>,
    pub ranking: Option<Ranking>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            listen: "127.0.0.1:8080".into(),
            hosts: Vec::new(),
            repeat_after: Period(Some(7 * DAY)),
            max_shown: 10_000,
            keep_pages: Period(Some(90 * DAY)),
            max_pages: 5_000,
            keep_profiles: Period(Some(365 * DAY)),
            max_requests: 1024,
            access_log: false,
            experiments: Vec::new(),
        }
    }
}

impl Default for Experiment {
    fn default() -> Self {
        let words = |text: &str| text.split(' ').map(str::to_owned).collect();
        let (name, salt, variants) = Default::default();
        let (clicks, purchases) = (words("click view read"), words("purchase order buy"));
        Experiment { name, salt, active: true, variants, clicks, purchases }
    }
}

impl Default for Variant {
    fn default() -> Self {
        Variant { name: String::new(), weight: 1.0, sources: None, ranking: None }
    }
}

/// In milliseconds. [`Settings::check`] has refused `none`.
pub(crate) fn length(period: Period) -> i64 {
    period.0.unwrap_or_default()
}

pub(crate) fn duration(period: Period) -> Duration {
    Duration::from_millis(length(period) as u64)
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), String> {
        let periods = [
            ("repeat_after", self.repeat_after),
            ("keep_pages", self.keep_pages),
            ("keep_profiles", self.keep_profiles),
        ];
        if let Some((name, _)) = periods.iter().find(|(_, period)| period.0.is_none()) {
            return Err(format!("`{name}` under [serve] needs a length, since all state of a user expires"));
        }
        let caps = [("max_shown", self.max_shown), ("max_pages", self.max_pages), ("max_requests", self.max_requests)];
        if let Some((name, _)) = caps.iter().find(|(_, cap)| !(1..=1_000_000).contains(cap)) {
            return Err(format!("`{name}` under [serve] must be from 1 to 1,000,000"));
        }
        if self.experiments.iter().filter(|experiment| experiment.active).count() > 1 {
            return Err("only one experiment can run at a time: set `active = false` in the others".into());
        }
        check_names("experiment", self.experiments.iter().map(|experiment| &experiment.name))?;
        self.experiments.iter().try_for_each(|experiment| {
            experiment.check().map_err(|problem| format!("in the experiment `{}`, {problem}", experiment.name))
        })
    }
}

impl Experiment {
    fn check(&self) -> Result<(), String> {
        check_names("variant", self.variants.iter().map(|variant| &variant.name))?;
        if !(1..=32).contains(&self.variants.len()) {
            Err("there must be from 1 to 32 `variants`".into())
        } else if self.variants.iter().any(|variant| !(1e-9..1e9).contains(&variant.weight)) {
            Err("each `weight` must be a positive number".into())
        } else if self.variants.iter().any(|variant| variant.sources.as_ref().is_some_and(Vec::is_empty)) {
            Err("`sources` must name a source, or be left out".into())
        } else {
            Ok(())
        }
    }
}

fn check_names<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut met = std::collections::HashSet::new();
    for name in names {
        if !(1..=64).contains(&name.len()) || !name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)) {
            return Err(format!("each {what} needs a `name` of up to 64 letters, digits, `_`, `-` and `.`"));
        } else if !met.insert(name) {
            return Err(format!("two {what}s are named `{name}`"));
        }
    }
    Ok(())
}
