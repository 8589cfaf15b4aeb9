//! One partition's events become rows of ratings: sorted by user and item, added up in tallies, and rated.

use std::collections::BTreeMap;
use std::mem::replace;

use recoflow_als::Csr;
use recoflow_data::log::{Account, NO_TIME, Rule, Sum, Tally};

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

impl Source<'_> {
    pub fn fold(&self, rule: &Rule, cut: &Cut, buffers: &mut [Vec<Record>; 2]) -> std::io::Result<Part> {
        let (settings, events) = (&rule.settings, if self.is_in(cut) { self.events() } else { 0 });
        let in_slices = events > SLICE && self.may_be_sliced(settings);

        let counts_events = settings.min_user_items > 1 || settings.min_item_users > 1;
        let rows = Csr::with_capacity(self.users.len(), events.min(SLICE));
        let mut out = Rows {
            part: Part { rows, events: Vec::new(), account: Account::default() },
            sums: Vec::with_capacity(events.min(SLICE)),
            counts_events,
            pairs: cut.pairs,
            row: Vec::new(),
        };
        let rater = rule.at(cut.as_of.time);
        // For each user and item: the tally of the slices so far, its number of events, and the latest one's time.
        let mut merged = BTreeMap::<[u32; 2], (Tally, usize, i64)>::new();
        let account = self.read(settings, cut, buffers, if in_slices { SLICE } else { usize::MAX }, |records| {
            let time = |event: &Record| if event.time() == NO_TIME { cut.as_of.time } else { event.time() };
            let ends = pair_ends(records);
            let pairs = ends.iter().scan(0, |start, &end| Some(&records[replace(start, end as usize)..end as usize]));
            if !in_slices {
                let sums = rater.sums(records, &ends, |event| (event.action(), time(event), event.amount));
                let latest = |events: &[Record]| events.iter().map(time).max().unwrap_or(NO_TIME);
                return pairs.zip(sums).for_each(|(events, sum)| {
                    out.push([events[0].user, events[0].item], sum, events.len(), || latest(events))
                });
            }
            for events in pairs {
                let (tally, count, latest) =
                    merged.entry([events[0].user, events[0].item]).or_insert((Tally::default(), 0, NO_TIME));
                for event in events {
                    tally.add(settings, event.action(), time(event), cut.as_of.time, event.amount);
                    (*count, *latest) = (*count + 1, time(event).max(*latest));
                }
            }
        })?;
        merged
            .iter()
            .for_each(|(&pair, (tally, events, latest))| out.push(pair, rater.sum(tally), *events, || *latest));
        out.skip_to(self.users.len());
        out.part.rows.values_mut().iter_mut().zip(out.sums).for_each(|(rating, sum)| *rating = rater.rating(sum));
        // A copy has no spare capacity.
        Ok(Part { rows: out.part.rows.clone(), account, ..out.part })
    }
}

/// Where the events of each user and item end, in sorted records.
fn pair_ends(records: &[Record]) -> Vec<u32> {
    let (mut ends, mut count) = (vec![0; records.len()], 0);
    for (two, end) in records.windows(2).zip(1..) {
        ends[count] = end;
        count += usize::from((two[0].user != two[1].user) | (two[0].item != two[1].item));
    }
    ends.truncate(count);
    ends.extend((!records.is_empty()).then_some(records.len() as u32));
    ends
}

/// Builds a part from ratings that come in order of user and item.
struct Rows {
    part: Part,
    /// One for each entry of the part, whose ratings are filled in last.
    sums: Vec<Sum>,
    counts_events: bool,
    pairs: Pairs,
    /// The current user's items, sums, events and latest times, when not all will be kept.
    row: Vec<(u32, Sum, usize, i64)>,
}

impl Rows {
    #[inline(always)]
    fn push(&mut self, [user, item]: [u32; 2], sum: Option<Sum>, events: usize, latest: impl Fn() -> i64) {
        let Some(sum) = sum else { return };
        if self.part.rows.rows() < user as usize {
            self.skip_to(user as usize);
        }
        match self.pairs {
            Pairs::All => self.keep(item, sum, events),
            _ => self.row.push((item, sum, events, latest())),
        }
    }

    #[inline(always)]
    fn keep(&mut self, item: u32, sum: Sum, events: usize) {
        self.part.rows.push(item, 0.0);
        self.sums.push(sum);
        if self.counts_events {
            self.part.events.push(events.try_into().unwrap_or(u32::MAX));
        }
    }

    /// Ends the current user's row, and adds empty ones until there are `rows`.
    fn skip_to(&mut self, rows: usize) {
        let mut row = std::mem::take(&mut self.row);
        let liked = row.iter().filter(|(_, sum, ..)| sum.is_liked() && row.len() > 1);
        let last = liked.max_by_key(|(.., latest)| *latest).map(|(item, ..)| *item);
        for (item, sum, events, _) in row.drain(..) {
            if (Some(item) == last) == (self.pairs == Pairs::OnlyLast) {
                self.keep(item, sum, events);
            }
        }
        self.row = row;
        (self.part.rows.rows()..rows).for_each(|_| self.part.rows.end_row());
    }
}
