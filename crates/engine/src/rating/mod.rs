//! The rating job: a timely dataflow takes each event to the owner of its user, who folds them into ratings.
//!
//! Events wait, in memory and then on disk, until the whole log is read. Only then are the as-of time, the repeats and
//! the robots known, and one read can serve several cuts in time.

mod collect;
mod fold;
mod indexed;
mod prune;
mod screen;
mod source;
mod spool;
mod timeline;

use std::path::Path;

use recoflow_als::Peers;
use recoflow_data::log::{Account, FileAccount, Log, LogReader, Rule};
use recoflow_data::read::Share;

use self::collect::Collected;
pub use self::fold::{Cut, Pairs};
pub use self::indexed::Indexed;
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
}
