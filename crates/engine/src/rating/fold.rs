//! One partition's events become rows of ratings: sorted by user and item, added up in tallies, and rated.

use std::collections::BTreeMap;

use recoflow_als::Csr;
use recoflow_data::log::{Account, NO_TIME, Rule, Tally, run_ends};
use recoflow_data::read::retain;

use super::AsOf;
use super::source::{Record, Source};

/// A partition with more events than this, as a very busy user makes, is folded a slice at a time.
const SLICE: usize = 1 << 19;

/// Which events count, and as of when.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    /// The earliest time that counts.
    pub from: i64,
    pub as_of: AsOf,
    pub pairs: Pairs,
    /// Only one user in about this many counts, up to 1,024. They are the same ones for any number of workers.
    pub sample: usize,
}

/// Which of each user's items get ratings. "The last" is the latest one liked, of a user who has others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairs {
    All,
    AllButLast,
    OnlyLast,
}

/// The ratings of one partition's users, some of whom may have none.
pub(super) struct Part {
    pub rows: Csr,
    /// The events behind each rating, if minimum counts may yet drop some.
    pub events: Vec<u32>,
    pub account: Account,
}

/// A partition's pairs, in order of user and item.
#[derive(Default)]
struct Folded {
    pairs: Vec<[u32; 2]>,
    /// NaN for a pair that has none.
    ratings: Vec<f32>,
    /// These two are empty unless they are needed: each pair's number of events, and the latest one's time.
    events: Vec<u32>,
    latest: Vec<i64>,
}

impl Source<'_> {
    pub fn fold(&self, rule: &Rule, cut: &Cut, buffers: &mut [Vec<Record>; 2]) -> std::io::Result<Part> {
        let (settings, rater, mut folded) = (&rule.settings, rule.at(cut.as_of.time), Folded::default());
        let counts_events = settings.has_minimums();
        let time = |event: &Record| if event.time() == NO_TIME { cut.as_of.time } else { event.time() };

        let account = if self.events() > SLICE && self.may_be_sliced(settings) {
            let mut merged = BTreeMap::<[u32; 2], (Tally, u32, i64)>::new();
            let account = self.read(settings, cut, buffers, SLICE, |records| {
                for events in records.chunk_by(|a, b| a.pair() == b.pair()) {
                    let (tally, count, latest) =
                        merged.entry(events[0].pair()).or_insert((Tally::default(), 0, NO_TIME));
                    for event in events {
                        tally.add(settings, event.action(), time(event), cut.as_of.time, event.amount);
                        (*count, *latest) = (count.saturating_add(1), time(event).max(*latest));
                    }
                }
            })?;
            for (pair, (tally, events, latest)) in merged {
                folded.pairs.push(pair);
                folded.ratings.push(rater.rating(&tally).unwrap_or(f32::NAN));
                folded.events.extend(counts_events.then_some(events));
                folded.latest.push(latest);
            }
            account
        } else {
            self.read(settings, cut, buffers, usize::MAX, |records| {
                let ends = run_ends(records, Record::pair);
                folded.pairs = ends.iter().map(|&end| records[end as usize - 1].pair()).collect();
                folded.ratings = rater.ratings(records, |event| (event.action(), time(event), event.amount), &ends);
                let runs =
                    [0].iter().chain(&ends).zip(&ends).map(|(&start, &end)| &records[start as usize..end as usize]);
                if counts_events {
                    folded.events = runs.clone().map(|events| events.len() as u32).collect();
                }
                if cut.pairs != Pairs::All {
                    folded.latest = runs.map(|events| events.iter().map(time).fold(NO_TIME, i64::max)).collect();
                }
            })?
        };
        if cut.pairs != Pairs::All {
            folded.split_off_last(cut.pairs == Pairs::OnlyLast);
        }
        Ok(folded.into_part(self.users.len(), account))
    }
}

impl Folded {
    /// Takes away the rating of each user's last pair, or all their other ratings.
    fn split_off_last(&mut self, keeps_last: bool) {
        let mut start = 0;
        for pairs in self.pairs.chunk_by(|a, b| a[0] == b[0]) {
            let own = start..start + pairs.len();
            let has_others = own.clone().filter(|&at| !self.ratings[at].is_nan()).count() > 1;
            let last = own.clone().filter(|&at| has_others && self.ratings[at] > 0.0).max_by_key(|&at| self.latest[at]);
            own.filter(|&at| (Some(at) == last) != keeps_last).for_each(|at| self.ratings[at] = f32::NAN);
            start += pairs.len();
        }
    }

    fn into_part(mut self, users: usize, account: Account) -> Part {
        if self.ratings.iter().fold(false, |any, rating| any | rating.is_nan()) {
            let is_rated = Vec::from_iter(self.ratings.iter().map(|rating| !rating.is_nan()));
            retain(&mut self.pairs, &is_rated);
            retain(&mut self.ratings, &is_rated);
            retain(&mut self.events, &is_rated);
            self.ratings.shrink_to_fit();
        }
        Part { rows: Csr::from_sorted(users, &self.pairs, self.ratings), events: self.events, account }
    }
}
