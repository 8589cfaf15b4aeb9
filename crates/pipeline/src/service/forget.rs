//! `forget`: erasing a user from the store, the intake's archive, and the files of the data folder.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use recoflow_feed::api::Event;
use recoflow_feed::{Intake, IntakeError};
use serde::Serialize;

use super::data_folder::erase_files;
use super::feed_error;
use crate::{Context, Result};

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
    fn record(&self, events: Vec<Event>) -> BoxFuture<'_, Result<usize, IntakeError>> {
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
