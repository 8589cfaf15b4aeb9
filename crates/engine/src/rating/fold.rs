//! One partition's events become rows of ratings: sorted by user and item, added up in tallies, and rated.

use std::collections::BTreeMap;

use rayon::prelude::*;
use recoflow_als::Csr;
use recoflow_data::log::{Account, NO_TIME, Rule, Sum, Tally};
use recoflow_data::{Ids, Progress};

use super::collect::{Collected, PARTITIONS, Partition, Record, Waiting, partition_of, spool_error};
use super::spool::Spool;
use super::{AsOf, screen};
use crate::Result;

/// A partition with more events than this, as a very busy user makes, is folded a slice at a time.
const SLICE: usize = 1 << 19;

/// Which events count, and as of when.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    /// The earliest time that counts.
    pub from: i64,
    pub as_of: AsOf,
    pub pairs: Pairs,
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

/// A thread's users in hash order and, for each of its partitions, a part for each cut.
pub(super) fn all(
    thread: Collected,
    columns: &[u32],
    cuts: &[(&Rule, Cut)],
    progress: &Progress,
) -> Result<(Ids, Vec<Vec<Part>>)> {
    let order = thread.users.hash_order();
    let (mut sizes, mut rows) = (vec![0; PARTITIONS], vec![0; order.len()]);
    let users = thread.users.select(&order);
    for (i, &number) in order.iter().enumerate() {
        let size = &mut sizes[partition_of(users.hash(i))];
        (rows[number as usize], *size) = (*size as u32, *size + 1);
    }
    let fold = |buffers: &mut [Vec<Record>; 2], (partition, users): (Partition, usize)| {
        progress.advance(partition.records.len() as u64)?;
        let source = Source { partition: &partition, spool: &thread.spool, rows: &rows, columns, users };
        cuts.iter()
            .map(|(rule, cut)| source.fold(rule, cut, buffers).map_err(|e| spool_error(&thread.spool, e)))
            .collect()
    };
    let filled = thread.partitions.into_par_iter().zip(sizes).filter(|(_, users)| *users > 0);
    Ok((users, filled.map_init(Default::default, fold).collect::<Result<_>>()?))
}

struct Source<'a> {
    partition: &'a Partition,
    spool: &'a Spool,
    /// For each user's number, their row in their partition.
    rows: &'a [u32],
    /// For each item's number, its column.
    columns: &'a [u32],
    users: usize,
}

impl Source<'_> {
    fn fold(&self, rule: &Rule, cut: &Cut, [records, spare]: &mut [Vec<Record>; 2]) -> std::io::Result<Part> {
        let (settings, events) = (&rule.settings, self.partition.records.len());
        let ids = self.partition.event_ids.to_vec(self.spool)?;
        let robots = settings.robot_events.zip(settings.robot_period.0);
        let in_slices = events > SLICE && ids.is_empty() && robots.is_none();

        let counts_events = settings.min_user_items > 1 || settings.min_item_users > 1;
        let rows = Csr::with_capacity(self.users, events.min(SLICE));
        let mut out = Rows {
            part: Part { rows, events: Vec::new(), account: Account::default() },
            sums: Vec::with_capacity(events.min(SLICE)),
            counts_events,
            pairs: cut.pairs,
            row: Vec::new(),
        };
        let (rater, mut account, mut tally) = (rule.at(cut.as_of.time), Account::default(), Tally::default());
        // For each user and item: the tally of the slices so far, its number of events, and the latest one's time.
        let mut merged = BTreeMap::<[u32; 2], (Tally, usize, i64)>::new();
        self.read(records, if in_slices { SLICE } else { usize::MAX }, |records| {
            if !ids.is_empty() {
                account.drop_rows("repeated event id", screen::drop_repeats(records, &ids));
            }
            drop_outside(records, cut, &mut account);
            if let Some((most, period)) = robots {
                account.drop_rows("robot", screen::drop_robots(records, most as usize, period));
            }
            account.used += records.len() as u64;
            sort(records, spare, self.users);
            let time = |event: &Record| if event.time() == NO_TIME { cut.as_of.time } else { event.time() };
            for events in records.chunk_by(|a, b| (a.user == b.user) & (a.item == b.item)) {
                let first = &events[0];
                if events.len() == 1 && !in_slices {
                    out.push(
                        [first.user, first.item],
                        rater.sum_of_one(first.action(), time(first), first.amount),
                        1,
                        time(first),
                    );
                    continue;
                }
                tally.clear();
                let mut latest = NO_TIME;
                for event in events {
                    tally.add(settings, event.action(), time(event), cut.as_of.time, event.amount);
                    latest = latest.max(time(event));
                }
                if in_slices {
                    let pair = merged.entry([first.user, first.item]).or_insert((Tally::default(), 0, NO_TIME));
                    pair.0.merge(&tally);
                    (pair.1, pair.2) = (pair.1 + events.len(), pair.2.max(latest));
                } else {
                    out.push([first.user, first.item], rater.sum(&tally), events.len(), latest);
                }
            }
        })?;
        merged.iter().for_each(|(&pair, (tally, events, latest))| out.push(pair, rater.sum(tally), *events, *latest));
        out.skip_to(self.users);
        out.part.rows.values_mut().iter_mut().zip(out.sums).for_each(|(rating, sum)| *rating = rater.rating(sum));
        // A copy has no spare capacity.
        Ok(Part { rows: out.part.rows.clone(), account, ..out.part })
    }

    /// Passes the records, with their rows and columns, through `records`: `visit` is called at `most`, and at the end.
    fn read(
        &self,
        records: &mut Vec<Record>,
        most: usize,
        mut visit: impl FnMut(&mut Vec<Record>),
    ) -> std::io::Result<()> {
        let amounts = self.partition.amounts.to_vec(self.spool)?;
        let mut amounts = amounts.iter().copied();
        records.clear();
        self.partition.records.read(self.spool, |block| {
            records.extend(block.iter().map(|&Waiting { user, item, stamp }| {
                let (user, item) = (self.rows[user as usize], self.columns[item as usize]);
                Record { user, item, stamp, amount: amounts.next().unwrap_or(1.0) }
            }));
            if records.len() >= most {
                visit(records);
                records.clear();
            }
        })?;
        visit(records);
        Ok(())
    }
}

fn drop_outside(records: &mut Vec<Record>, cut: &Cut, account: &mut Account) {
    let before = records.len();
    let late = records.iter().filter(|record| record.time() > cut.as_of.until).count();
    if late > 0 || cut.from > NO_TIME {
        records.retain(|record| {
            record.time() <= cut.as_of.until && (record.time() >= cut.from || record.time() == NO_TIME)
        });
    }
    account.drop_rows("before the window", (before - records.len() - late) as u64);
    account.drop_rows("after the as-of time", late as u64);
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
    fn push(&mut self, [user, item]: [u32; 2], sum: Option<Sum>, events: usize, latest: i64) {
        let Some(sum) = sum else { return };
        if self.part.rows.rows() < user as usize {
            self.skip_to(user as usize);
        }
        match self.pairs {
            Pairs::All => self.keep(item, sum, events),
            _ => self.row.push((item, sum, events, latest)),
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

/// Sorts by user and then item: a counting sort for each digit of the item, and one for the user.
fn sort(records: &mut Vec<Record>, spare: &mut Vec<Record>, users: usize) {
    if records.len() < 512 {
        return records.sort_unstable_by_key(|record| (record.user, record.item));
    }
    let bits = 32 - records.iter().fold(1, |all, record| all | record.item).leading_zeros();
    let digit = bits.div_ceil(bits.div_ceil(11));
    for shift in (0..bits).step_by(digit as usize) {
        count_into(records, spare, 1 << digit, |record| (record.item >> shift) as usize & ((1 << digit) - 1));
    }
    count_into(records, spare, users, |record| record.user as usize);
}

#[inline(always)]
fn count_into(records: &mut Vec<Record>, spare: &mut Vec<Record>, keys: usize, key: impl Fn(&Record) -> usize) {
    let mut places = vec![0usize; keys];
    records.iter().for_each(|record| places[key(record)] += 1);
    places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
    spare.resize(records.len(), bytemuck::Zeroable::zeroed());
    for record in records.iter() {
        let place = &mut places[key(record)];
        spare[*place] = *record;
        *place += 1;
    }
    std::mem::swap(records, spare);
}
