//! Frequent visitors, and the items that they come back to.

use foldhash::HashMap;
use recoflow_data::log::Deed;
use recoflow_data::time::Clock;

use crate::{Person, Ranker};

pub struct Habits<'a> {
    ranker: &'a Ranker,
    /// The start of each calendar day that counts, the earliest first.
    days: Vec<i64>,
}

impl<'a> Habits<'a> {
    pub fn new(ranker: &'a Ranker, clock: &Clock) -> Habits<'a> {
        let known = &ranker.known;
        let days = (0..known.settings.frequent.days).rev().map(|back| clock.day_start(known.reckoner.as_of, back));
        Habits { ranker, days: days.collect() }
    }

    /// The items that someone visited, best first, if they are a frequent visitor. `deeds` are in order of item.
    pub fn favourites(&self, person: &Person, deeds: &[Deed]) -> Option<Vec<u32>> {
        let (known, stock) = (&self.ranker.known, &self.ranker.stock);
        let settings = &known.settings.frequent;
        if settings.top == 0 || deeds.len() < settings.active_days {
            return None;
        }
        let lately = || deeds.iter().filter(|deed| deed.time >= self.days[0]);
        let mut is_active = vec![false; self.days.len()];
        lately().for_each(|deed| is_active[self.days.partition_point(|&start| start <= deed.time) - 1] = true);
        if is_active.iter().filter(|&&is_active| is_active).count() < settings.active_days.max(1) {
            return None;
        }

        let visited: Vec<u32> =
            lately().filter(|deed| known.reckoner.rule.is_positive(deed.action)).map(|deed| deed.item).collect();
        let groups = |item: u32| [stock.categories_of(item).first().copied(), stock.parent_of(item)];
        let mut visits = HashMap::<(usize, u32), f64>::default();
        for (level, group) in visited.iter().flat_map(|&item| groups(item).into_iter().enumerate()) {
            group.into_iter().for_each(|group| *visits.entry((level, group)).or_default() += 1.0);
        }
        let score = |own: &[u32]| {
            let [category, parent] =
                [0, 1].map(|level| groups(own[0])[level].map_or(0.0, |group| visits[&(level, group)]));
            let score =
                settings.item * own.len() as f64 + settings.category * category + settings.parent_category * parent;
            // Scores that are equal on paper must tie.
            ((score * 1e6).round(), own[0])
        };
        let mut scored: Vec<(f64, u32)> = visited.chunk_by(|a, b| a == b).map(score).collect();
        let disliked: Vec<u32> = person.disliked().collect();
        scored.retain(|&(_, item)| stock.is_offered(item, known.now) && disliked.binary_search(&item).is_err());
        scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(known.tie(a.1).cmp(&known.tie(b.1))));
        Some(scored.iter().take(settings.top).map(|(_, item)| *item).collect())
    }
}
