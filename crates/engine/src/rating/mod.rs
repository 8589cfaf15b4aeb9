//! The rating job: a timely dataflow takes each event to the owner of its user, who folds them into ratings.
//!
//! Events wait, in memory and then on disk, until the whole log is read. Only then are the as-of time, the repeats and
//! the robots known, and one read can serve several cuts in time.

mod collect;
mod fold;
mod held;
mod indexed;
mod pack;
mod prune;
mod reuse;
mod screen;
mod source;
mod spool;
mod table;
mod timeline;

use std::path::Path;

use recoflow_als::Peers;
use recoflow_data::log::{Account, FileAccount, Log, LogReader, Rule};
use recoflow_data::read::Share;

use self::collect::Collected;
pub use self::fold::{Cut, Pairs};
use self::held::Held;
pub use self::indexed::Indexed;
pub use self::pack::discard_kept;
pub use self::timeline::{AsOf, Timeline};
use crate::{Ratings, Result, Team};

/// This worker's users' events.
#[derive(Default)]
pub struct Events {
    held: Vec<Held>,
    /// Of all workers, as is the account.
    pub timeline: Timeline,
    pub account: Account,
    pub files: Vec<FileAccount>,
}

/// The ratings of one cut.
pub struct Rated {
    pub ratings: Ratings,
    pub totals: Totals,
}

/// What became of the rows of all workers.
pub struct Totals {
    pub account: Account,
    pub users: usize,
    pub items: usize,
    pub ratings: usize,
}

impl Events {
    /// Reads this worker's share of the log. Events beyond `memory` bytes go to a temporary file in `scratch`.
    pub fn read(team: &Team, log: &Log, rule: &Rule, scratch: &Path, memory: usize) -> Result<Events> {
        Events::read_some(team, log, rule, (scratch, memory), |_| true)
    }

    fn read_some(
        team: &Team,
        log: &Log,
        rule: &Rule,
        (scratch, memory): (&Path, usize),
        is_wanted: impl Fn((usize, usize)) -> bool,
    ) -> Result<Events> {
        let reader = LogReader::new(log, &rule.actions, Share { index: team.index(), count: team.count() })?;
        team.progress.begin("read", reader.bytes());
        let (reader, mut own, mut all) =
            (reader.only(|source, file| is_wanted((source, file))), Events::default(), Events::default());
        for Collected { held, account, timeline } in collect::run(team, &reader, scratch, memory)? {
            own.merge(account, timeline, Vec::new());
            all.held.push(held);
        }
        for (account, timeline, files) in team.share(&(own.account, own.timeline, reader.into_files()))? {
            all.merge(account, timeline, files);
        }
        Ok(all)
    }

    fn merge(&mut self, account: Account, timeline: Timeline, files: Vec<FileAccount>) {
        self.account.merge(account);
        self.timeline.merge(timeline);
        self.files.extend(files);
    }

    /// The last second before which at most `share` of the events up to `until` lie. Nothing if the log has no times.
    pub fn quantile(&self, team: &Team, share: f64, until: i64) -> Result<Option<i64>> {
        let Some((day_start, mut wanted)) = self.timeline.day_of_quantile(share, until) else { return Ok(None) };
        let mut seconds = vec![0u64; 86_400];
        for held in &self.held {
            held.events.for_each_time(|time| {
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
