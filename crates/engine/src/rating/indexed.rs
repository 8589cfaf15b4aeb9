//! A log whose users and items have their final numbers. It can be rated, or walked user by user, many times.

use std::collections::HashMap;
use std::ops::Range;

use rayon::prelude::*;
use recoflow_als::{Peers, Shards};
use recoflow_data::log::{Account, Deed, RatingSettings, Rule};
use recoflow_data::{Codes, Ids};

use super::collect::partition_of;
use super::fold::Part;
use super::held::{Held, Waits};
use super::source::{Record, Source};
use super::{Cut, Events, Rated, Totals, prune};
use crate::{Result, Team};

/// A block of a walk has at least this many users, if there are so many.
const BLOCK_USERS: usize = 256;

pub struct Indexed {
    /// This worker's users, and the items of all workers, in hash order.
    pub users: Ids,
    pub items: Ids,
    threads: Vec<Thread>,
    places: Vec<Place>,
    /// The partitions of each block.
    blocks: Vec<Range<usize>>,
    account: Account,
}

struct Thread {
    waits: Waits,
    rows: Codes,
    columns: Codes,
}

/// A partition that has users.
struct Place {
    thread: usize,
    number: usize,
    users: Range<usize>,
    erased: Vec<(u32, i64)>,
}

impl Events {
    /// `erased` has the hash of each user who was erased, and the time up to which their events do not count.
    pub fn index(self, team: &Team, erased: &[(u64, i64)]) -> Result<Indexed> {
        let (items, columns) = all_items(team, &self.held)?;
        let erased: HashMap<u64, i64> = erased.iter().copied().collect();
        let number = |(thread, (held, columns)): (usize, (Held, Vec<u32>))| {
            let (users, order) = held.users.in_hash_order();
            let (mut rows, mut places) = (vec![0; order.len()], Vec::<Place>::new());
            for (i, &user) in order.iter().enumerate() {
                let (hash, number) = (users.hash(i), partition_of(users.hash(i)));
                if places.last().is_none_or(|place| place.number != number) {
                    places.push(Place { thread, number, users: i..i, erased: Vec::new() });
                }
                let last = places.len() - 1;
                let (row, place) = (places[last].users.len() as u32, &mut places[last]);
                place.erased.extend(erased.get(&hash).map(|&at| (row, at)));
                (rows[user as usize], place.users.end) = (row, i + 1);
            }
            let (rows, columns) = (held.user_codes.renumbered(&rows), held.item_codes.renumbered(&columns));
            (Thread { waits: held.events, rows, columns }, users, places)
        };
        let numbered: Vec<_> = self.held.into_par_iter().zip(columns).enumerate().map(number).collect();
        let (users, threads, places, blocks) = Default::default();
        let mut all = Indexed { users, items, threads, places, blocks, account: self.account };
        for (thread, users, places) in numbered {
            let first = all.users.len();
            let moved = |place: Place| Place { users: first + place.users.start..first + place.users.end, ..place };
            all.places.extend(places.into_iter().map(moved));
            all.users.append(&users);
            all.threads.push(thread);
        }
        for (i, place) in all.places.iter().enumerate() {
            match all.blocks.last_mut() {
                Some(block) if place.users.start - all.places[block.start].users.start < BLOCK_USERS => block.end += 1,
                _ => all.blocks.push(i..i + 1),
            }
        }
        Ok(all)
    }
}

impl Indexed {
    /// Those that have users. They are numbered in the order of their users.
    pub(super) fn partitions(&self) -> usize {
        self.places.len()
    }

    pub(super) fn source(&self, partition: usize) -> Source<'_> {
        let place = &self.places[partition];
        let Thread { waits, rows, columns } = &self.threads[place.thread];
        let (number, users, erased) = (place.number, place.users.clone(), &place.erased[..]);
        Source { number, waits, rows, columns, users, erased }
    }

    pub(super) fn fold(
        &self,
        partition: usize,
        rule: &Rule,
        cut: &Cut,
        buffers: &mut [Vec<Record>; 2],
    ) -> Result<Part> {
        let source = self.source(partition);
        source.fold(rule, cut, buffers).map_err(|e| source.waits.error(e))
    }

    pub(super) fn fold_all(&self, team: &Team, rule: &Rule, cut: &Cut) -> Result<Vec<Part>> {
        let progress = &*team.progress;
        let fold = |buffers: &mut [Vec<Record>; 2], partition| {
            progress.advance(0)?;
            self.fold(partition, rule, cut, buffers)
        };
        (0..self.partitions()).into_par_iter().map_init(Default::default, fold).collect()
    }

    /// The account of all workers, given this one's of its parts.
    pub(super) fn account_with(&self, team: &Team, own: &Account) -> Result<Account> {
        let mut account = self.account.clone();
        team.share(own)?.into_iter().for_each(|theirs| account.merge(theirs));
        Ok(account)
    }

    fn assemble(&self, team: &Team, rule: &Rule, parts: Vec<Part>) -> Result<Rated> {
        let (ratings, own) = prune::assemble(team, &self.users, &self.items, parts, &rule.settings)?;
        let (users, items, count) = (ratings.user_shards.rows(), ratings.items.len(), ratings.matrix.entries());
        let totals =
            Totals { account: self.account_with(team, &own)?, users, items, ratings: team.total(vec![count])?[0] };
        Ok(Rated { ratings, totals })
    }

    /// The rule must have the actions of the one that the log was read with.
    pub fn rate(&self, team: &Team, rule: &Rule, cut: &Cut) -> Result<Rated> {
        self.assemble(team, rule, self.fold_all(team, rule, cut)?)
    }

    /// The same, but the events are freed before the ratings are put together.
    pub fn into_ratings(mut self, team: &Team, rule: &Rule, cut: &Cut) -> Result<Rated> {
        let parts = self.fold_all(team, rule, cut)?;
        self.threads.clear();
        self.assemble(team, rule, parts)
    }

    /// The blocks of [`Self::walk`], which together hold this worker's users in order.
    pub fn blocks(&self) -> usize {
        self.blocks.len()
    }

    /// The rows of [`Self::users`] in a block.
    pub fn rows_of(&self, block: usize) -> Range<usize> {
        let places = &self.places[self.blocks[block].clone()];
        places[0].users.start..places[places.len() - 1].users.end
    }

    /// Calls `visit` with the row of each user of a block who has events in the cut, and those events, by item.
    /// `numbers` has the caller's number for each of [`Self::items`], and must rise.
    pub fn walk(
        &self,
        block: usize,
        (settings, cut): (&RatingSettings, &Cut),
        numbers: &[u32],
        mut visit: impl FnMut(usize, &[Deed]),
    ) -> Result<()> {
        let (mut buffers, mut deeds) = (Default::default(), Vec::new());
        for source in self.blocks[block].clone().map(|partition| self.source(partition)) {
            let deed = |record: &Record| Deed {
                item: numbers[record.item as usize],
                action: record.action(),
                time: record.time(),
                amount: record.amount,
            };
            let each_user = |records: &[Record]| {
                for records in records.chunk_by(|a, b| a.user == b.user) {
                    deeds.clear();
                    deeds.extend(records.iter().map(deed));
                    visit(source.users.start + records[0].user as usize, &deeds);
                }
            };
            source.read(settings, cut, &mut buffers, usize::MAX, each_user).map_err(|e| source.waits.error(e))?;
        }
        Ok(())
    }
}

/// The items that any thread of any worker has met, in hash order, and the place of each thread's among them.
fn all_items(team: &Team, threads: &[Held]) -> Result<(Ids, Vec<Vec<u32>>)> {
    let threads: Vec<(Ids, Vec<u32>)> = threads.par_iter().map(|thread| thread.items.in_hash_order()).collect();
    let mut all = threads.par_iter().map(|(ids, _)| ids.clone()).reduce(Ids::default, |a, b| a.union(&b));
    if team.count() > 1 {
        // The owners remove the repeats, so that nobody receives every worker's list.
        let shards = Shards::from_sizes(all.shard_sizes());
        let owned_by = |peer| Ids::from_iter(shards.rows_of(peer, team.count()).map(|item| all.get(item))).to_bytes();
        let met = team.exchange((0..team.count()).map(owned_by).collect())?;
        let own = met.par_iter().map(|bytes| Ids::from_bytes(bytes)).reduce(Ids::default, |a, b| a.union(&b));
        all = Ids::from_bytes(&team.gather(own.to_bytes())?.concat());
    }
    let columns = |(ids, order): &(Ids, Vec<u32>)| {
        let mut columns = vec![0; order.len()];
        all.find_all(ids).flatten().zip(order).for_each(|(column, &number)| columns[number as usize] = column as u32);
        columns
    };
    let columns = threads.par_iter().map(columns).collect();
    Ok((all, columns))
}
