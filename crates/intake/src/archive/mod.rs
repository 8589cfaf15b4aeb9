//! The archive: all streamed events as Parquet, in a folder for each day of arrival. Its calls block.

mod fill;
mod part;
mod state;
mod tidy;

use std::sync::mpsc;
use std::time::{Duration, Instant};

use recoflow_data::storage::{Input, Location, Output};
use recoflow_data::{Progress, time};
use recoflow_publisher::{Lease, wait};

pub(crate) use self::part::{origin_label, reading};
use self::state::{Claim, State};
use crate::{Cursors, Erased, Error, Journal, Result};

/// How long a killed archiver holds the others up.
const TERM: Duration = Duration::from_secs(10);

/// How long a job or an erasure waits for an archiver that is at work.
const TURN: Duration = Duration::from_secs(600);

/// Says when a job last pinned the files. They are not merged in the background for [`READING`] after.
const PINNED: &str = "_pinned";
const READING: i64 = 3_600_000;

#[derive(Clone, Debug)]
pub struct Archive {
    pub folder: Location,
    /// How long the journal keeps what is archived, in milliseconds.
    pub window: i64,
    /// Go on although the journal has dropped events that are in some other archive.
    pub allow_gap: bool,
}

/// The archive's files at one moment.
pub struct Snapshot {
    pub folder: Location,
    pub files: Vec<Input>,
    /// The last entries of the journal that they have, where that was asked.
    pub cursors: Cursors,
}

impl Snapshot {
    pub(crate) fn holds(&self, file: &Input) -> bool {
        self.files.iter().any(|own| own.is_same_file(file))
    }
}

/// The archive while this process holds its lease.
struct Turn<'a> {
    archive: &'a Archive,
    journal: &'a Journal,
    lease: &'a Lease,
    progress: &'a Progress,
    state: State,
    /// Nothing is written before there are events, so a shop that streams none has no archive.
    exists: bool,
}

impl Archive {
    /// The files as they are, for a job that publishes nothing.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let state = State::read(&self.folder)?;
        state.map_or(Ok(Vec::new()), |state| self.pin(&state)).map(|files| self.snapshot_of(files, Cursors::default()))
    }

    /// Archives all that waits, here, and returns the files. Fails if the journal has dropped what they lack.
    pub fn complete(&self, journal: &Journal, progress: &Progress) -> Result<Snapshot> {
        if self.is_unused(journal)? {
            return Ok(self.snapshot_of(Vec::new(), Cursors::default()));
        }
        self.in_turn(journal, progress, |turn| {
            let cursors = turn.catch_up(true)?.unwrap_or_default();
            turn.merge()?;
            Ok(self.snapshot_of(self.pin(&turn.state)?, cursors))
        })
    }

    /// One round of the background work, unless another process is at it. `briefly` only archives what waits.
    /// Returns where the journal is archived, if that is not here.
    pub fn tend(&self, journal: &Journal, progress: &Progress, briefly: bool) -> Result<Option<String>> {
        let lease = lease(journal);
        if self.is_unused(journal)? || !wait(lease.acquire())? {
            return Ok(None);
        }
        self.holding(&lease, journal, progress, |turn| {
            let is_here = turn.catch_up(false)?.is_some();
            let pinned = self.folder.join(PINNED).file()?.map(|file| file.read(0..32)).transpose()?;
            let pinned = pinned.and_then(|text| String::from_utf8(text).ok()?.parse::<i64>().ok());
            if !briefly && pinned.is_none_or(|pinned| time::now() - pinned > READING) {
                turn.purge()?;
                turn.merge()?;
            }
            Ok(if is_here { None } else { wait(Claim::read(&journal.shelf))?.map(|claim| claim.place) })
        })
    }

    /// Takes a user out of the journal, the rejects and these files. Other hosts clear theirs when they next look.
    pub fn forget(&self, journal: &Journal, user: &str, progress: &Progress) -> Result<()> {
        self.in_turn(journal, progress, |turn| wait(journal.erase(user)).and_then(|()| turn.purge()))
    }

    fn is_unused(&self, journal: &Journal) -> Result<bool> {
        Ok(wait(journal.ends())? == Cursors::default()
            && wait(Claim::read(&journal.shelf))?.is_none()
            && State::read(&self.folder)?.is_none())
    }

    fn in_turn<T>(
        &self,
        journal: &Journal,
        progress: &Progress,
        work: impl FnOnce(&mut Turn<'_>) -> Result<T>,
    ) -> Result<T> {
        let (lease, began) = (lease(journal), Instant::now());
        while !wait(lease.acquire())? {
            progress.advance(0)?;
            if began.elapsed() > TURN {
                return Err(Error::Failed("another process has been busy with the archive for ten minutes".into()));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        self.holding(&lease, journal, progress, work)
    }

    fn holding<T>(
        &self,
        lease: &Lease,
        journal: &Journal,
        progress: &Progress,
        work: impl FnOnce(&mut Turn<'_>) -> Result<T>,
    ) -> Result<T> {
        let outcome = std::thread::scope(|scope| {
            let (_working, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(TERM / 5) == Err(mpsc::RecvTimeoutError::Timeout) {
                    // The work finds out for itself, before its next step.
                    let _ = wait(lease.renew());
                }
            });
            let (state, erased) = (State::read(&self.folder)?, wait(Erased::load(&journal.shelf))?);
            let exists = state.is_some();
            let state = state.unwrap_or_else(|| State::new(erased.digest()));
            let mut turn = Turn { archive: self, journal, lease, progress, state, exists };
            turn.finish_merge().and_then(|()| work(&mut turn))
        });
        // A lease that cannot be released runs out.
        let _ = wait(lease.release());
        outcome
    }

    /// The files by name, less those that a merged one has replaced.
    fn files(&self, state: &State) -> Result<Vec<Input>> {
        // A listing fails if another process removes its draft just then.
        let mut files = self.folder.files(2).or_else(|_| self.folder.files(2))?;
        let name = |file: &Input| file.location.below(&self.folder);
        files.retain(|file| {
            name(file).starts_with("day=") && name(file).ends_with(".parquet") && !name(file).contains("/.")
        });
        if let Some((merged, small)) = &state.merging
            && files.iter().any(|file| name(file) == *merged)
        {
            files.retain(|file| !small.contains(&name(file)));
        }
        Ok(files)
    }

    fn pin(&self, state: &State) -> Result<Vec<Input>> {
        let files = self.files(state)?;
        if !files.is_empty() {
            // A job may have no right to write here, and then only risks having to be run again.
            let _ = self.folder.join(PINNED).write(time::now().to_string().as_bytes());
        }
        Ok(files)
    }

    fn snapshot_of(&self, files: Vec<Input>, cursors: Cursors) -> Snapshot {
        Snapshot { folder: self.folder.clone(), files, cursors }
    }
}

impl Turn<'_> {
    /// Comes before each change, so that a process that was paused past its lease changes nothing.
    fn check(&self) -> Result<()> {
        let is_held = wait(self.lease.renew())?;
        if is_held { Ok(()) } else { Err(Error::Failed("the lease on the archive ran out".into())) }
    }

    fn save(&mut self) -> Result<()> {
        self.check()?;
        self.exists = true;
        self.state.write(&self.archive.folder)
    }
}

fn lease(journal: &Journal) -> Lease {
    Lease::new(&journal.shelf, "archive", TERM)
}

/// Makes a file appear whole, or not at all.
fn replace(target: &Location, write: impl FnOnce(&Location) -> recoflow_data::Result<()>) -> Result<()> {
    if let Location::S3(_) = target {
        return Ok(write(target)?);
    }
    let output = Output::file(target)?;
    let draft = output.draft().part("", 0, "tmp");
    write(&draft)?;
    Ok(output.finish_file(&draft)?)
}
