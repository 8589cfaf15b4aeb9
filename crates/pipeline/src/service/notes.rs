//! The notes of work in the background, as lines of the log.

use std::sync::Arc;
use std::time::Duration;

use recoflow_data::Progress;
use recoflow_feed::Log;
use serde_json::json;

const CHECK_FOR_STOP: Duration = Duration::from_millis(20);

pub(super) struct Notes {
    /// Not the caller's, since the work must go on to archive once that is cancelled.
    pub work: Arc<Progress>,
    pub log: Log,
}

impl Notes {
    pub fn pass_on(&self) {
        self.work.take_notes().into_iter().for_each(|note| self.log.info("note", json!({"text": note})));
    }

    pub async fn pass_on_until_cancelled(&self, caller: &Progress) {
        while !caller.is_cancelled() {
            self.pass_on();
            tokio::time::sleep(CHECK_FOR_STOP).await;
        }
    }
}
