//! The rating job: a timely dataflow takes each event to the owner of its user, who folds them into ratings.
//!
//! Events wait, in memory and then on disk, until the whole log is read. Only then are the as-of time, the repeats and
//! the robots known, and one read can serve several cuts in time.

mod collect;
mod fold;
mod prune;
mod screen;
mod spool;
mod timeline;

use std::path::Path;

use rayon::prelude::*;
use recoflow_als::{Peers, Shards};
use recoflow_data::Ids;
use recoflow_data::log::{Account, FileAccount, Log, LogReader, Rule};
use recoflow_data::read::Share;

use self::collect::Collected;
pub use self::fold::{Cut, Pairs};
pub use self::timeline::{AsOf, Timeline};
use crate::{Ratings, Result, Team};

/// This worker's users' events.
pub struct Events {
    threads: Vec<Collected>,
    /// Of all workers, as is the account.
    pub timeline: Timeline,
    pub account: Account,
    pub files: Vec<FileAccount>,
}

/// The ratings of one cut, and what became of the rows of all workers.
pub struct Rated {
    pub ratings: Ratings,
    pub account: Account,
}

impl Events {
    /// Reads this worker's share of the log. Events beyond `memory` bytes go to a temporary file in `scratch`.
    pub fn read(team: &Team, log: &Log, rule: &Rule, scratch: &Path, memory: usize) -> Result<Events> {
        let reader = LogReader::new(log, &rule.actions, Share { index: team.index(), count: team.count() })?;
        team.progress.begin("read", reader.bytes());
        let mut threads = collect::run(team, &reader, scratch, memory)?;
        let (mut account, mut timeline) = (Account::default(), Timeline::default());
        for thread in &mut threads {
            account.merge(std::mem::take(&mut thread.account));
            timeline.merge(std::mem::take(&mut thread.timeline));
        }
        let mut all = Events { threads, timeline: Timeline::default(), account: Account::default(), files: Vec::new() };
        for (account, timeline, files) in team.share(&(account, timeline, reader.into_files()))? {
            all.account.merge(account);
            all.timeline.merge(timeline);
            all.files.extend(files);
        }
        Ok(all)
    }

    /// The last second before which at most `share` of the events up to `until` lie. Nothing if the log has no times.
    pub fn quantile(&self, team: &Team, share: f64, until: i64) -> Result<Option<i64>> {
        let Some((day_start, mut wanted)) = self.timeline.day_of_quantile(share, until) else { return Ok(None) };
        let mut seconds = vec![0u64; 86_400];
        for thread in &self.threads {
            thread.for_each_time(|time| {
                usize::try_from((time - day_start).div_euclid(1000))
                    .ok()
                    .and_then(|at| seconds.get_mut(at))
                    .into_iter()
                    .for_each(|n| *n += 1)
            })?;
        }
        let is_reached = |&count: &u64| wanted.checked_sub(count).map(|rest| wanted = rest).is_none();
        let second = team.total(seconds)?.iter().position(is_reached).unwrap_or(0);
        Ok(Some(day_start + 1000 * second as i64))
    }

    /// The ratings under each rule and cut. The rules must have the actions of the one that the log was read with.
    pub fn rate(self, team: &Team, cuts: &[(&Rule, Cut)]) -> Result<Vec<Rated>> {
        let (items, columns) = all_items(team, &self.threads)?;
        team.progress.begin("rate", self.threads.iter().map(|thread| thread.events).sum());
        let (mut users, mut parts) = (Ids::default(), Vec::from_iter(cuts.iter().map(|_| Vec::new())));
        let progress = &*team.progress;
        let folded = self
            .threads
            .into_par_iter()
            .zip(columns)
            .map(|(thread, columns)| fold::all(thread, &columns, cuts, progress));
        for (ids, partitions) in folded.collect::<Result<Vec<_>>>()? {
            users.append(&ids);
            partitions
                .into_iter()
                .for_each(|by_cut| parts.iter_mut().zip(by_cut).for_each(|(all, part)| all.push(part)));
        }
        let finish = |(parts, (rule, _)): (Vec<fold::Part>, &(&Rule, Cut))| {
            let (ratings, own) = prune::assemble(team, &users, &items, parts, &rule.settings)?;
            let mut account = self.account.clone();
            team.share(&own)?.into_iter().for_each(|theirs| account.merge(theirs));
            Ok(Rated { ratings, account })
        };
        parts.into_iter().zip(cuts).map(finish).collect()
    }
}

/// The items that any thread of any worker has met, in hash order, and the place of each thread's among them.
fn all_items(team: &Team, threads: &[Collected]) -> Result<(Ids, Vec<Vec<u32>>)> {
    let sorted = |thread: &Collected| {
        let order = thread.items.hash_order();
        (thread.items.select(&order), order)
    };
    let threads: Vec<(Ids, Vec<u32>)> = threads.par_iter().map(sorted).collect();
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
