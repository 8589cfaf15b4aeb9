//! Removing a user from the store.

use std::sync::Arc;

use recoflow_publisher::{Op, Patience, Shelf};
use serde_json::json;

use crate::experiments::{Experiments, Trial, exposures};
use crate::feed::records::{MAX_TRIES, Records, contended};
use crate::{Error, Intake, Result, Service, limits, profile};

/// It can be repeated, and must be if it fails.
pub async fn erase(shelf: &Shelf, intake: &dyn Intake, user: &str) -> Result<()> {
    limits::id("user", user)?;
    // The mark comes first, so that a run or the stream does not write again what is deleted below.
    let now = recoflow_data::time::now().to_string();
    shelf.one(Op::SetField(shelf.erased_key(), Shelf::erased_field(user), now.into())).await?;
    erase_feed(shelf, user).await?;
    exposures::erase(shelf, user).await?;
    shelf.one(Op::Delete(profile::key(shelf, user))).await?;
    // Whatever becomes of the intake's files, no list is left to be served.
    let forgotten = intake.forget(user).await;
    shelf.remove_user(user).await?;
    Ok(forgotten?)
}

async fn erase_feed(shelf: &Shelf, user: &str) -> Result<()> {
    for _ in 0..MAX_TRIES {
        let mut records = Records::read(shelf, user).await?;
        let trial = records.head.trial.take();
        if records.delete().await? {
            let counts = Experiments::default();
            trial.inspect(|trial| counts.note(trial, &Trial::new(trial.experiment, trial.variant)));
            return counts.flush(shelf).await;
        }
    }
    Err(contended())
}

impl Service {
    pub async fn forget(&self, user: String) -> Result<()> {
        self.require_store()?;
        let shelf = self.shelf.with_patience(Patience { retries: 1, ..Patience::LONG });
        let (intake, log) = (Arc::clone(&self.intake), self.log.clone());
        // A task of its own, which goes on if the caller hangs up.
        let erasure = tokio::spawn(async move {
            erase(&shelf, &*intake, &user).await.inspect(|()| log.info("user_erased", json!({})))
        });
        erasure.await.map_err(|e| Error::Failed(e.to_string()))?
    }
}
