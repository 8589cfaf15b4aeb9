//! `stream`: the intake and the real-time layer, without the feed service.

use std::sync::Arc;

use recoflow_feed::{Log, Watcher};
use serde_json::json;

use super::feed_error;
use super::notes::Notes;
use crate::inflow::threads::runtime;
use crate::{Context, Error, Result, Settings};

impl Context {
    /// Takes in the sources that stream, and unless it only `ships` them archives and follows the journal too.
    /// It ends, with no error, when the progress is cancelled.
    pub fn stream(&self, ships: bool, log: Log) -> Result<()> {
        if ships && !self.settings.log.iter().any(recoflow_intake::streams) {
            return Err(Error::Usage(
                "there is nothing to ship: no [[log]] is followed, or comes from a broker".into(),
            ));
        }
        let (shelf, runtime, notes) = (self.shelf()?, runtime()?, Notes { work: Arc::default(), log: log.clone() });
        let inner = Context::new(Settings { threads: Some(1), ..self.settings.clone() }, Arc::clone(&notes.work))?;
        let inflow = inner.start_inflow(&shelf, !ships)?;
        let watcher = (!ships).then(|| runtime.block_on(Watcher::start(&shelf, log.clone())));
        let watcher = watcher.transpose().map_err(feed_error)?;
        let following = watcher.map(|watcher| self.follow(&shelf, watcher, log.clone())).transpose()?;
        let sources = Vec::from_iter(inflow.accounts().into_keys());
        log.info("streaming", json!({"store": shelf.describe(), "sources": sources}));
        runtime.block_on(notes.pass_on_until_cancelled(&self.progress));
        let accounts = inflow.accounts();
        drop((inflow, following));
        notes.pass_on();
        log.info("stopped", json!({"sources": accounts}));
        Ok(())
    }
}
