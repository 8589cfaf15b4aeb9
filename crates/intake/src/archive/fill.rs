//! From the journal into the archive, and then out of the journal.

use std::collections::BTreeMap;

use recoflow_data::time::{self, DAY};
use recoflow_publisher::{EntryId, wait};
use xxhash_rust::xxh3::xxh3_64;

use super::Turn;
use super::part::Part;
use super::state::Claim;
use crate::{Cursors, Erased, Error, Offsets, Result, SHARDS};

/// Entries of each shard in one round trip.
const PAGE: usize = 128;

/// Events that are gathered in memory for one round of files.
const GATHER: usize = 1 << 19;

/// How much longer than the window the journal keeps events that some kept generation has not consumed.
const GRACE: i64 = 7 * DAY;

impl Turn<'_> {
    /// Archives what waits, and returns how far that is. Nothing if the journal goes to another archive, unless
    /// `insists`: the archive that a run trains on takes the other's place, and is cleared of the erased at once.
    pub(super) fn catch_up(&mut self, insists: bool) -> Result<Option<Cursors>> {
        let (shelf, folder) = (&self.journal.shelf, &self.archive.folder);
        if insists {
            self.purge()?;
        }
        let mut claim = wait(Claim::read(shelf))?.unwrap_or_else(Claim::new);
        let is_own = claim.archive == self.state.id;
        if !is_own && !claim.archive.is_empty() && !insists {
            return Ok(None);
        }
        let reached = self.state.journals.entry(claim.journal.clone()).or_default();
        let has_gap = reached.archived.iter().zip(claim.trimmed).any(|(archived, trimmed)| archived.next() < trimmed);
        if has_gap && !self.archive.allow_gap {
            return Err(Error::Settings(format!(
                "{folder} lacks events that the store no longer has; they were archived in {}. Copy that folder here, \
                 or set `archive` under [stream] to a place that all hosts share. If they are lost for good, set \
                 `allow_gap = true` there",
                claim.place
            )));
        } else if !is_own {
            self.save()?;
            let host = std::fs::read_to_string("/proc/sys/kernel/hostname").map(|name| format!(" by {}", name.trim()));
            claim.place = format!("{}{}", folder.absolute(), host.unwrap_or_default());
            (claim.archive, claim.since) = (self.state.id.clone(), time::now());
            wait(claim.write(shelf))?;
        }
        let ends = wait(self.journal.ends())?;
        while self.fill(&claim, ends)? {
            self.progress.advance(0)?;
        }
        let archived = self.state.journals[&claim.journal].archived;
        self.trim(claim, archived)?;
        Ok(Some(archived))
    }

    /// Writes one round of files, and returns whether there was anything to write.
    fn fill(&mut self, claim: &Claim, ends: Cursors) -> Result<bool> {
        let (reached, erased) = (&self.state.journals[&claim.journal], wait(Erased::load(&self.journal.shelf))?);
        // Past a gap that was allowed, there is nothing before the trim.
        let past_gap =
            |shard: usize| Some(claim.trimmed[shard]).filter(|&trimmed| reached.archived[shard].next() < trimmed);
        let ends: Cursors = std::array::from_fn(|shard| ends[shard].max(past_gap(shard).unwrap_or_default()));
        let (ends, limit) = reached.writing.map_or((ends, GATHER), |writing| (writing, usize::MAX));
        let (mut cursors, mut days, mut count) = (reached.archived, BTreeMap::<i64, Part>::new(), 0);
        while count < limit {
            let behind = Vec::from_iter((0..SHARDS).filter(|&shard| cursors[shard] < ends[shard]));
            let pages = wait(self.journal.read(behind.iter().map(|&shard| (shard, cursors[shard])), PAGE))?;
            for (&shard, entries) in behind.iter().zip(&pages) {
                for entry in entries.iter().filter(|entry| entry.id <= ends[shard]) {
                    for event in entry.events()?.iter().filter(|e| !erased.covers(e.user, e.time, e.arrived)) {
                        days.entry(event.arrived.div_euclid(DAY)).or_default().push(event);
                        count += 1;
                    }
                }
                cursors[shard] = entries.last().map_or(ends[shard], |last| last.id.min(ends[shard]));
            }
            if behind.is_empty() {
                break;
            }
        }
        if cursors == reached.archived {
            return Ok(false);
        }

        let newest = cursors.iter().max().map_or(0, |id| id.time);
        let span = xxh3_64(&postcard::to_stdvec(&(&claim.journal, reached.archived, cursors))?);
        self.reach(claim, None, Some(cursors))?;
        for (day, part) in days {
            let date = time::show(day * DAY);
            let name = format!("day={}/new-{newest}-{span:016x}.parquet", date.split('T').next().unwrap_or_default());
            part.without_repeats().write(&self.archive.folder.join(&name))?;
        }
        self.reach(claim, Some(cursors), None).map(|()| true)
    }

    fn reach(&mut self, claim: &Claim, archived: Option<Cursors>, writing: Option<Cursors>) -> Result<()> {
        let reached = self.state.journals.entry(claim.journal.clone()).or_default();
        (reached.archived, reached.writing) = (archived.unwrap_or(reached.archived), writing);
        self.save()
    }

    /// Drops the entries that are archived, older than the window, and consumed by every kept generation.
    fn trim(&self, mut claim: Claim, archived: Cursors) -> Result<()> {
        let (shelf, old) = (&self.journal.shelf, time::now() - self.archive.window);
        // An archive that is made anew for each run, as in a container without a volume, is nothing to rely on.
        if claim.since > old {
            return Ok(());
        }
        let mut consumed: Option<Cursors> = None;
        for generation in wait(shelf.kept())? {
            let own = Offsets::from_bytes(&wait(shelf.blob(&generation, Offsets::BLOB))?.unwrap_or_default())?.archived;
            consumed = Some(std::array::from_fn(|shard| own[shard].min(consumed.unwrap_or(own)[shard])));
        }
        let [old, overdue] = [old, old - GRACE].map(|time| EntryId::at(time.max(0) as u64));
        let limit =
            |shard: usize| consumed.unwrap_or_default()[shard].next().max(overdue).min(archived[shard].next()).min(old);
        let (firsts, before) =
            (wait(self.journal.read((0..SHARDS).map(|shard| (shard, EntryId::MIN)), 1))?, claim.trimmed);
        let mut is_due = false;
        for shard in (0..SHARDS).filter(|&shard| firsts[shard].first().is_some_and(|first| first.id < limit(shard))) {
            (claim.trimmed[shard], is_due) = (before[shard].max(limit(shard)), true);
        }
        if is_due {
            self.check()?;
            wait(claim.write(shelf))?;
            wait(self.journal.trim(claim.trimmed))?;
        }
        Ok(())
    }
}
