//! A generation's knowledge with the catalogue and the trends as they are now, and people as it sees them.

use std::sync::{Arc, LazyLock};

use recoflow_als::scored::Scored;
use recoflow_als::{Csr, Factors, Params, Row};
use recoflow_data::catalog::{Item, User};
use recoflow_data::log::{Action, Deed, RatingSettings};

use crate::pulse::{self, LONGEST_GAP};
use crate::stock::Stock;
use crate::survey::Stats;
use crate::trends::Trends;
use crate::{Blend, Counters, Knowledge, Person, RankingSettings, Recent, Reckoner, Result, Source};

/// Cheap to clone. Items are numbers, which hold only for the ranker that gave them.
#[derive(Clone)]
pub struct Ranker {
    pub(crate) known: Arc<Knowledge>,
    pub(crate) stock: Arc<Stock>,
    pub(crate) trends: Arc<Trends>,
    pub(crate) blend: Blend,
}

impl Ranker {
    /// The name under which a generation keeps [`Self::to_bytes`].
    pub const BLOB: &str = "ranker";

    pub fn new(known: Knowledge, blend: Blend) -> Ranker {
        Ranker::with(Arc::new(known), &[], blend)
    }

    fn with(known: Arc<Knowledge>, changes: &[(String, Item)], blend: Blend) -> Ranker {
        let stock = Arc::new(Stock::new(&known, changes));
        let trends = Arc::new(Trends::new(&known, &stock, pulse::merged(&known, &stock, &[] as &[&[u8]])));
        Ranker { known, stock, trends, blend }
    }

    /// Knows no items, and has the default settings.
    pub fn empty() -> Ranker {
        let (settings, params) = (RankingSettings::default(), Params { rank: 1, ..Params::default() });
        let known = Reckoner::new(&RatingSettings::default(), &settings, 0).and_then(|reckoner| {
            Knowledge::of(&settings, reckoner, (0, 1.0), Arc::default(), &params, Factors::zeros(0, 1))
        });
        Ranker::new(known.expect("the defaults are valid"), Blend::default())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.known.to_bytes(&self.blend)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Ranker> {
        Knowledge::from_bytes(bytes).map(|(known, blend)| Ranker::new(known, blend))
    }

    pub fn with_blend(&self, blend: Blend) -> Ranker {
        Ranker { blend, ..self.clone() }
    }

    /// With these changes to the generation's own catalogue, and no pulse.
    pub fn with_items(&self, changes: &[(String, Item)]) -> Ranker {
        Ranker::with(Arc::clone(&self.known), changes, self.blend.clone())
    }

    /// With these pulses of the stream in place of any earlier ones.
    pub fn with_pulse(&self, pulses: &[impl AsRef<[u8]>]) -> Ranker {
        let trends = Trends::new(&self.known, &self.stock, pulse::merged(&self.known, &self.stock, pulses));
        Ranker { trends: Arc::new(trends), ..self.clone() }
    }

    pub fn reckoner(&self) -> &Reckoner {
        &self.known.reckoner
    }

    pub fn settings(&self) -> &RankingSettings {
        &self.known.settings
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.trends.stats.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn find(&self, id: &str) -> Option<u32> {
        self.known.find(id).or_else(|| self.stock.latecomers.find(id)).or_else(|| self.trends.latecomers.find(id))
    }

    pub fn id(&self, item: u32) -> &str {
        let late = [&self.trends.latecomers, &self.stock.latecomers].into_iter().find(|late| item >= late.first);
        late.map_or_else(|| self.known.subjects.ids.get(item as usize), |late| &late.ids[(item - late.first) as usize])
    }

    pub fn item(&self, item: u32) -> &Item {
        static UNDESCRIBED: LazyLock<Item> = LazyLock::new(Item::default);
        self.stock.item(item).unwrap_or(&UNDESCRIBED)
    }

    pub fn counters(&self, item: u32) -> Counters {
        self.trends.stats[item as usize].counters()
    }

    /// Whether more people dislike it than like it.
    pub fn is_unpopular(&self, item: u32) -> bool {
        self.trends.stats[item as usize].fans < 0
    }

    pub fn categories(&self) -> &[String] {
        &self.stock.category_names
    }

    /// Whatever the case of its letters.
    pub fn has_category(&self, name: &str) -> bool {
        self.stock.category(name).is_some()
    }

    pub fn segments(&self) -> impl Iterator<Item = &str> {
        self.known.segments.keys().map(String::as_str)
    }

    /// Whether a source has anything to go on.
    pub fn has(&self, source: Source) -> bool {
        match source {
            Source::Content => self.stock.alike.entries() > 0,
            Source::Category => !self.categories().is_empty(),
            Source::New => !self.trends.new.is_empty(),
            Source::Segment => !self.known.segments.is_empty(),
            _ => true,
        }
    }

    /// The orders that need no model: by the people who ever liked an item, and by those who did in the last days.
    pub fn baselines(&self, now: i64) -> [(&'static str, Vec<u32>); 2] {
        let order = |merit: fn(&Stats) -> f32| {
            let mut items: Vec<u32> =
                self.trends.hot.iter().copied().filter(|&item| self.stock.is_offered(item, now)).collect();
            items.sort_by_key(|&item| std::cmp::Reverse(Scored::new(merit(&self.trends.stats[item as usize]), 0)));
            items
        };
        [("most popular", order(|stats| stats.fans as f32)), ("trending", order(|stats| stats.heat[1]))]
    }

    /// Someone from their stored history and the `recent` part of their [`crate::Fresh`]. Either may be empty.
    pub fn person(&self, history: &[u8], recent: &[u8], profile: Option<&User>) -> Result<Person> {
        self.person_after(history, &Recent::from_bytes(recent)?, profile)
    }

    /// The same from the events themselves, in order of time.
    pub fn person_after(&self, history: &[u8], recent: &[Recent<'_>], profile: Option<&User>) -> Result<Person> {
        let deed = |event: &Recent<'_>| {
            let action = Action(event.action);
            let is_known = action == Action::RATED || self.known.reckoner.rule.has_action(action.index());
            let action = if is_known { action } else { Action(event.action & 1) };
            Some(Deed { item: self.find(event.item)?, action, time: event.time, amount: event.amount })
        };
        let mut person =
            self.known.reckoner.revive(history, &Vec::from_iter(recent.iter().filter_map(deed)), LONGEST_GAP)?;
        person.visits.retain(|visit| (visit.item as usize) < self.len());
        person.segment = profile.and_then(|user| self.known.settings.segments.name_of(user)).or(person.segment);
        Ok(person)
    }

    /// Each person's factors: the exact solution for their visits, with the items' factors fixed.
    pub fn fold_in(&self, people: &[Person]) -> Factors {
        let rows = people.iter().map(|person| {
            person
                .visits
                .iter()
                .filter(|visit| self.known.is_modelled(visit.item))
                .map(|visit| (visit.item, visit.rating))
        });
        let (fold_in, rows) = (&self.known.fold_in, Csr::from_rows(rows));
        // Only absurd ratings overflow. Whoever has them is left to the other sources.
        fold_in.solve(&rows).unwrap_or_else(|_| {
            let mut vectors = Factors::zeros(0, fold_in.fixed().rank());
            let alone = |row: Row<'_>| {
                fold_in
                    .solve(&Csr::from_rows([row.iter()]))
                    .unwrap_or_else(|_| Factors::zeros(1, fold_in.fixed().rank()))
            };
            rows.iter().for_each(|row| vectors.append(&alone(row)));
            vectors
        })
    }
}
