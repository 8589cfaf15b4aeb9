//! Erasing a user from the files of the data folder, in turn with the runs that replace its model.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use recoflow_als::Csr;
use recoflow_data::storage::{Location, Output};
use recoflow_engine::rating::discard_kept;
use recoflow_engine::{MODEL_MANIFEST, Model, ModelDetails, Ratings, Team};
use recoflow_intake::mentions;

use crate::checkpoint::Checkpoints;
use crate::rating::KEPT_EVENTS;
use crate::{Error, Result};

/// Waits for the sole right to replace the folder's model, which lasts until the file is dropped. An erasure reads the
/// model and writes it back, and so would undo whatever a run or another erasure did in between.
pub(crate) fn lock_model(dir: &Path) -> Result<File> {
    let turn = File::create(dir.join("erasure.lock")).and_then(|file| file.lock().map(|()| file));
    turn.map_err(|e| Error::Failed(format!("cannot lock the model in {}: {e}", dir.display())))
}

/// Returns how many models knew the user.
pub(crate) fn erase_files(dir: &Path, user: &str) -> Result<usize> {
    let failed = |e: std::io::Error| Error::Failed(format!("cannot erase the user in {}: {e}", dir.display()));
    if !dir.try_exists().map_err(failed)? {
        return Ok(0);
    }
    let (_turn, rejects) = (lock_model(dir)?, dir.join("rejects.jsonl"));
    if rejects.exists() {
        let listing = std::fs::read_to_string(&rejects).map_err(failed)?;
        let others = listing.split_inclusive('\n').filter(|line| !mentions(line, user));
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
