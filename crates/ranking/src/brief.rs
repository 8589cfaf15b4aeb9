//! Whom a list is for, and what it may hold.

use recoflow_data::time::DAY;

use crate::fade::fade;
use crate::{Person, Ranker, Visit};

/// How many of someone's latest items lead to neighbours by co-occurrence, and how many to those by factors or content.
pub(crate) const DEPTH: usize = 150;
pub(crate) const CLOSE_DEPTH: usize = 20;

/// The half-life, in days, of an item's say, counted back from the person's latest event.
const MEMORY: f32 = 90.0;

pub(crate) struct Brief<'a> {
    pub ranker: &'a Ranker,
    pub person: &'a Person,
    /// Their latest liked items, and the say of each.
    pub latest: Vec<(Visit, f32)>,
    pub category: Option<u32>,
    pub count: usize,
    pub now: i64,
}

impl Brief<'_> {
    pub fn latest(ranker: &Ranker, person: &Person) -> Vec<(Visit, f32)> {
        let latest = person.latest(DEPTH);
        let Some(first) = latest.first().map(|visit| visit.age) else { return Vec::new() };
        // A rating has decay in it, which is taken out again, so that a purchase says more than a view however old.
        let half_life = ranker.known.reckoner.rule.settings.half_life.0;
        let undecayed = |visit: &Visit| half_life.map_or(1.0, |ms| fade(visit.age * (DAY as f32 / ms as f32)));
        let say = |visit: &Visit| {
            fade((visit.age - first) / (MEMORY * ranker.known.pace))
                * (visit.rating / undecayed(visit)).clamp(0.7, 2.5).sqrt()
        };
        latest.iter().map(|visit| (*visit, say(visit))).collect()
    }

    pub fn total_say(&self) -> f32 {
        self.latest.iter().map(|(_, say)| say).sum()
    }

    /// Every item of the category, or of all, the hottest first.
    pub fn hot(&self) -> &[u32] {
        let trends = &self.ranker.trends;
        self.category.map_or(&trends.hot, |category| &trends.hot_by_category[category as usize])
    }
}
