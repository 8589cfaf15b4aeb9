//! `status`, `rollback` and `resume`.

use recoflow_data::time::{self, Period};
use recoflow_publisher::{Run, RunOutcome, Shelf, Summary, wait};
use serde::Serialize;

use super::publish::{follow_pointer, store_error};
use crate::{Context, Error, Result};

const SHOWN_RUNS: usize = 10;

#[derive(Debug, Serialize)]
pub struct Status {
    pub store: String,
    pub live: Option<Summary>,
    pub age_seconds: Option<i64>,
    /// The other generation that is kept.
    pub spare: Option<String>,
    /// Since when a rollback has paused retrains, in milliseconds since 1970.
    pub paused: Option<i64>,
    /// Newest first.
    pub runs: Vec<Run>,
}

impl Status {
    fn of(shelf: &Shelf) -> recoflow_publisher::Result<Status> {
        let live = shelf.status()?;
        Ok(Status {
            store: shelf.describe(),
            age_seconds: live.as_ref().map(|live| (time::now() - live.published).max(0) / 1000),
            live,
            spare: wait(shelf.kept())?.into_iter().nth(1),
            paused: wait(shelf.paused())?,
            runs: wait(shelf.runs(SHOWN_RUNS))?,
        })
    }

    /// Fails if there is a maximum age, and no live generation within it.
    pub fn check_age(&self, max_age: Period) -> Result<()> {
        match (max_age.0, &self.live) {
            (Some(_), None) => Err(Error::Failed("nothing is published yet".into())),
            (Some(most), Some(live)) if time::now() - live.published > most => {
                Err(Error::Failed(format!("the live generation {} is older than {max_age}", live.generation)))
            }
            _ => Ok(()),
        }
    }
}

impl Context {
    pub fn status(&self) -> Result<Status> {
        Status::of(&self.shelf()?).map_err(store_error)
    }

    /// Makes the previous generation live again, and pauses retrains.
    pub fn rollback(&self) -> Result<Status> {
        let (shelf, began) = (self.shelf()?, time::now());
        let generation = shelf.roll_back().map_err(store_error)?;
        let (command, verdict) = ("rollback".into(), format!("{generation} is live again"));
        let run = Run {
            began,
            command,
            outcome: RunOutcome::RolledBack,
            generation: Some(generation),
            verdict,
            ..Run::default()
        };
        // A server that is out of memory refuses this, which must not hide that the rollback was made.
        if let Err(error) = wait(shelf.record(&run)) {
            self.progress.note(format!("the rollback is missing from the store's history: {error}"));
        }
        follow_pointer(&shelf)?;
        Status::of(&shelf).map_err(store_error)
    }

    pub fn resume(&self) -> Result<Status> {
        let shelf = self.shelf()?;
        shelf.resume().and_then(|_| Status::of(&shelf)).map_err(store_error)
    }
}
