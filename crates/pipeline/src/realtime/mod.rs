//! The real-time layer: from the journal to each active user's list, and to the live counts of items.
//!
//! All that it writes follows from the live generation and the journal alone. So it keeps no offsets of its own:
//! whoever takes a shard over reads that shard's journal again, and arrives at the same lists.

mod follower;
mod refresh;
mod shares;

use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use recoflow_data::Progress;
use recoflow_data::log::Rule;
pub use recoflow_feed::Log;
use recoflow_feed::Watcher;
use recoflow_publisher::Shelf;
use serde::Deserialize;
use serde_json::json;

use self::follower::Follower;
use self::shares::Shares;
use crate::{Context, Error, Result, Settings};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RealtimeSettings {
    pub merge: Merge,
    /// Whether `serve` takes its share of the work, as `stream` does.
    pub in_serve: bool,
}

/// How the neighbours of the item that was just touched get into a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Merge {
    /// As candidates, which are all ranked again.
    Ranked,
    /// In place of the first items of the published list, or of its last.
    Head,
    Tail,
}

impl Default for RealtimeSettings {
    fn default() -> Self {
        RealtimeSettings { merge: Merge::Ranked, in_serve: true }
    }
}

/// The layer at work on this process's share of the users, until it is dropped. It outlasts a store that is down.
pub struct Following {
    stop: Arc<Progress>,
    threads: Vec<JoinHandle<()>>,
}

impl Context {
    /// The `watcher` must be kept running meanwhile.
    pub fn follow(&self, shelf: &Shelf, watcher: Arc<Watcher>, log: Log) -> Result<Following> {
        let cannot_start = |e| Error::Failed(format!("cannot start the real-time layer: {e}"));
        crate::batch::check_top(self.settings.lists.top)?;
        let (rule, span) = (Rule::new(&self.settings.rating)?, self.settings.stream.window()?);
        let (shelf, shares, stop) = (shelf.clone(), Arc::new(Shares::new(shelf)), Arc::<Progress>::default());
        let own = Context::new(self.settings.clone(), Arc::clone(&stop))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
        let mut following = Following { stop: Arc::clone(&stop), threads: Vec::new() };

        // On a thread of its own, so that no long replay lets a lease run out.
        let (kept, told) = (Arc::clone(&shares), log.clone());
        following
            .threads
            .push(Builder::new().name("shares".into()).spawn(move || kept.keep(&stop, &told)).map_err(cannot_start)?);
        let follow = move || {
            let follower = || Follower::new(&own, &shelf, &watcher, &shares, &log, (rule, span));
            // Inside the pool, so that this thread does its part of the ranking.
            let _ = own.alone(|_| {
                runtime.block_on(follower().run());
                Ok(())
            });
        };
        following.threads.push(Builder::new().name("follow".into()).spawn(follow).map_err(cannot_start)?);
        Ok(following)
    }

    /// `stream`: takes in the sources that stream, and unless it only `ships` them archives and follows the journal too.
    /// It ends, with no error, when the progress is cancelled.
    pub fn stream(&self, ships: bool, log: Log) -> Result<()> {
        if ships && !self.settings.log.iter().any(recoflow_intake::streams) {
            return Err(Error::Usage(
                "there is nothing to ship: no [[log]] is followed, or comes from a broker".into(),
            ));
        }
        let (shelf, runtime) = (self.shelf()?, tokio::runtime::Builder::new_current_thread().enable_all().build());
        let runtime = runtime.map_err(|e| Error::Failed(format!("cannot start the stream: {e}")))?;
        // Its notes are for the log, and it must go on to archive once this context is cancelled.
        let inner = Context::new(Settings { threads: Some(1), ..self.settings.clone() }, Arc::default())?;
        let pass_on_notes =
            || inner.progress.take_notes().into_iter().for_each(|note| log.info("note", json!({"text": note})));
        let inflow = inner.start_inflow(&shelf, !ships)?;
        let watcher = (!ships).then(|| runtime.block_on(Watcher::start(&shelf, log.clone()))).transpose();
        let watcher = watcher.map_err(|e| Error::Failed(e.to_string()))?;
        let following = watcher.map(|watcher| self.follow(&shelf, watcher, log.clone())).transpose()?;
        log.info(
            "streaming",
            json!({"store": shelf.describe(), "sources": Vec::from_iter(inflow.accounts().into_keys())}),
        );
        runtime.block_on(async {
            while !self.progress.is_cancelled() {
                pass_on_notes();
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        });
        let accounts = inflow.accounts();
        drop((inflow, following));
        pass_on_notes();
        log.info("stopped", json!({"sources": accounts}));
        Ok(())
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.stop.cancel();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
