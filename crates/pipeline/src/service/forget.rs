//! `forget`: erasing a user from the store, the intake's archive, and the files of the data folder.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use recoflow_als::Csr;
use recoflow_data::storage::{Location, Output};
use recoflow_engine::rating::discard_kept;
use recoflow_engine::{MODEL_MANIFEST, Model, ModelDetails, Ratings, Team};
use recoflow_feed::{Event, Intake, IntakeError, Recorded};
use serde::Serialize;

use super::feed_error;
use crate::checkpoint::Checkpoints;
use crate::rating::KEPT_EVENTS;
use crate::{Context, Error, Result};

#[derive(Debug, Serialize)]
pub struct Forgotten {
    pub store: String,
    /// Whether the live generation had a list of theirs. Nothing if none is published, as under a mistyped prefix.
    pub had_list: Option<bool>,
    /// The models in the data folder that knew the user.
    pub models: usize,
}

impl Context {
    pub fn forget(&self, user: &str) -> Result<Forgotten> {
        let shelf = self.shelf()?;
        let had_list = shelf.list_for(user).map_err(|e| feed_error(e.into()))?.map(|served| served.source != "hot");
        recoflow_publisher::wait(recoflow_feed::erase(&shelf, &*self.intake(&shelf)?, user)).map_err(feed_error)?;
        Ok(Forgotten { store: shelf.describe(), had_list, models: erase_files(self.settings.dir(), user)? })
    }
}

/// An intake that also forgets a user in the data folder, for the service's route.
pub(super) struct WithFiles {
    pub intake: Arc<dyn Intake>,
    pub dir: PathBuf,
}

impl Intake for WithFiles {
    fn record(&self, events: Vec<Event>) -> BoxFuture<'_, Result<Recorded, IntakeError>> {
        self.intake.record(events)
    }

    fn forget<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<(), IntakeError>> {
        Box::pin(async move {
            self.intake.forget(user).await?;
            let (dir, user) = (self.dir.clone(), user.to_owned());
            let erased = tokio::task::spawn_blocking(move || erase_files(&dir, &user).map_err(|e| e.to_string())).await;
            erased.unwrap_or_else(|e| Err(e.to_string())).map(drop).map_err(IntakeError::Unavailable)
        })
    }
}

/// Returns how many models knew the user.
pub(crate) fn erase_files(dir: &Path, user: &str) -> Result<usize> {
    let failed = |e: std::io::Error| Error::Failed(format!("cannot erase the user in {}: {e}", dir.display()));
    // Of two erasures at once, each would write back the user whom the other has removed.
    let turn = match File::create(dir.join("erasure.lock")) {
        Err(e) if e.kind() == ErrorKind::NotFound => return Ok(0),
        file => file.map_err(failed)?,
    };
    turn.lock().map_err(failed)?;

    // Rows that could not be read have no known user, so every one that mentions the id goes.
    let rejects = dir.join("rejects.jsonl");
    if rejects.exists() {
        let (listing, escaped) =
            (std::fs::read_to_string(&rejects).map_err(failed)?, serde_json::json!(user).to_string());
        let others = listing.split_inclusive('\n').filter(|line| !line.contains(&escaped[1..escaped.len() - 1]));
        Location::Disk(rejects).write(others.collect::<String>().as_bytes())?;
    }
    // The next run reads the logs again, and leaves the user out.
    discard_kept(&dir.join(KEPT_EVENTS))?;
    let model = Location::Disk(dir.join("model"));
    Checkpoints::beside(&model, None, None).remove()?;
    erase_in_model(&model, user).map(usize::from)
}

fn erase_in_model(folder: &Location, user: &str) -> Result<bool> {
    if ModelDetails::read(folder)?.is_none() {
        return Ok(false);
    }
    let team = Team::alone(Arc::default());
    let Model { params, ratings, users, items } = Model::load(&team, folder, true)?;
    let Some(row) = ratings.users.find(user) else { return Ok(false) };
    let others = Vec::from_iter((0..users.len() as u32).filter(|other| *other as usize != row));
    let matrix = Csr::from_rows(others.iter().map(|other| ratings.matrix.row(*other as usize).iter()));
    let ratings = Ratings::new(&team, ratings.users.select(&others), ratings.items, matrix)?;
    Model { params, ratings, users: users.select(&others), items }
        .save(&team, Output::folder(folder, MODEL_MANIFEST)?)?;
    Ok(true)
}
