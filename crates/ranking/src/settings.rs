//! The settings under `[ranking]`.

use std::collections::BTreeMap;

use recoflow_data::time::{DAY, Period};
use serde::{Deserialize, Serialize};

use crate::{Error, Ranking, Result, Source};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RankingSettings {
    pub method: Ranking,
    pub sources: Vec<Source>,
    /// Whether a first run searches for the model's settings.
    pub tune: bool,
    /// The actions that make an item seen. By default, all.
    pub seen: Option<Vec<String>>,
    /// How long an item stays seen.
    pub return_after: Period,
    pub max_per_category: Option<usize>,
    pub categories_in_turn: bool,
    pub hot: Hot,
    pub new: New,
    pub segments: Segments,
    pub frequent: Frequent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Formula {
    /// People who liked the item, each worth half as much after every `half_life`.
    Decayed,
    /// `(likes + collections + reads, weighted) × scale ÷ (1 + age in hours ÷ hours)`
    News,
    /// `(events − own_points) ÷ (age in hours + offset_hours) ^ gravity`
    Gravity,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hot {
    pub formula: Formula,
    /// By default a week, or half the held-out stretch of a log whose pace is unusual.
    pub half_life: Option<Period>,
    pub likes: f64,
    pub collections: f64,
    pub reads: f64,
    pub scale: f64,
    pub hours: f64,
    pub gravity: f64,
    pub offset_hours: f64,
    pub own_points: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct New {
    /// How long an item is new for.
    pub within: Period,
    /// The share of a list's places that are kept for new items.
    pub share: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Segments {
    /// `age`, `gender`, or other columns of the user table.
    pub by: Vec<String>,
    /// The first age of each band but the lowest.
    pub age_bands: Vec<u32>,
    /// How many categories are learned for a segment.
    pub learned: usize,
    /// Categories by the segment's name, in place of learned ones.
    pub categories: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Frequent {
    /// A frequent visitor was active on this many of the last `days`.
    pub active_days: usize,
    pub days: u32,
    pub item: f64,
    pub category: f64,
    pub parent_category: f64,
    /// The length of the list; zero for none.
    pub top: usize,
}

impl Default for RankingSettings {
    fn default() -> Self {
        let (hot, new, segments, frequent) = Default::default();
        RankingSettings {
            method: Ranking::Learned,
            sources: Source::blended(),
            tune: true,
            seen: None,
            return_after: Period(None),
            max_per_category: None,
            categories_in_turn: false,
            hot,
            new,
            segments,
            frequent,
        }
    }
}

impl Default for Hot {
    fn default() -> Self {
        Hot {
            formula: Formula::Decayed,
            half_life: None,
            likes: 0.6,
            collections: 0.3,
            reads: 0.1,
            scale: 10.0,
            hours: 72.0,
            gravity: 1.8,
            offset_hours: 2.0,
            own_points: 1.0,
        }
    }
}

impl Default for New {
    fn default() -> Self {
        New { within: Period(Some(14 * DAY)), share: 0.05 }
    }
}

impl Default for Segments {
    fn default() -> Self {
        let (by, age_bands) = (vec!["age".into(), "gender".into()], vec![18, 25, 35, 45, 55, 65]);
        Segments { by, age_bands, learned: 5, categories: BTreeMap::new() }
    }
}

impl Default for Frequent {
    fn default() -> Self {
        Frequent { active_days: 14, days: 30, item: 0.5, category: 0.3, parent_category: 0.2, top: 4 }
    }
}

impl RankingSettings {
    pub fn validate(&self) -> Result<()> {
        let RankingSettings { hot, new, segments, frequent, sources, .. } = self;
        let weights = [hot.likes, hot.collections, hot.reads, hot.scale, hot.gravity, hot.own_points];
        let weights = weights.into_iter().chain([frequent.item, frequent.category, frequent.parent_category]);
        let checks = [
            (!sources.is_empty(), "`sources` must name a source"),
            (sources.len() == 1 || !sources.contains(&Source::Frequent), "in `sources`, `frequent` must stand alone"),
            (self.max_per_category != Some(0), "`max_per_category` must be 1 or more"),
            ((0.0..=1.0).contains(&new.share), "the `share` of new items must be from 0 to 1"),
            (weights.into_iter().all(|x| (0.0..1e12).contains(&x)), "weights must be numbers from 0 to 1e12"),
            (hot.hours > 0.0 && hot.offset_hours > 0.0, "`hours` and `offset_hours` must be above zero"),
            (segments.age_bands.is_sorted_by(|a, b| a < b), "`age_bands` must rise"),
            ((1..=3660).contains(&frequent.days), "`days` must be from 1 to 3660"),
            (frequent.active_days <= frequent.days as usize, "`active_days` cannot be more than `days`"),
        ];
        match checks.into_iter().find(|(holds, _)| !holds) {
            Some((_, problem)) => Err(Error::Settings(format!("under [ranking], {problem}"))),
            None => Ok(()),
        }
    }
}
