//! The real-time layer: from the journal to each active user's list, and to the live counts of items.
//!
//! All that it writes follows from the live generation and the journal alone. So it keeps no offsets of its own:
//! whoever takes a shard over reads that shard's journal again, and arrives at the same lists.

mod follower;
mod heartbeat;
mod queue;
mod refresh;
mod shares;

use std::sync::Arc;
use std::thread::JoinHandle;

use recoflow_data::Progress;
use recoflow_data::log::Rule;
use recoflow_feed::{Log, Watcher};
use recoflow_publisher::Shelf;
use serde::Deserialize;

use self::follower::Follower;
use self::shares::Shares;
use crate::inflow::threads::{runtime, spawn};
use crate::{Context, Result};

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
pub(crate) struct Following {
    stop: Arc<Progress>,
    threads: Vec<JoinHandle<()>>,
}

impl Context {
    /// The `watcher` must be kept running meanwhile.
    pub(crate) fn follow(&self, shelf: &Shelf, watcher: Arc<Watcher>, log: Log) -> Result<Following> {
        crate::batch::check_top(self.settings.lists.top)?;
        let (rule, span) = (Rule::new(&self.settings.rating)?, self.settings.stream.window()?);
        let (shelf, shares, stop) = (shelf.clone(), Arc::new(Shares::new(shelf)), Arc::<Progress>::default());
        let own = Context::new(self.settings.clone(), Arc::clone(&stop))?;
        let runtime = runtime()?;
        let mut following = Following { stop: Arc::clone(&stop), threads: Vec::new() };

        // On a thread of its own, so that no long replay lets a lease run out.
        let (kept, told) = (Arc::clone(&shares), log.clone());
        following.threads.push(spawn("shares", move || kept.keep(&stop, &told))?);
        let follow = move || {
            let follower = || Follower::new(&own, &shelf, &watcher, &shares, &log, (rule, span));
            // Inside the pool, so that this thread does its part of the ranking.
            let _ = own.alone(|_| {
                runtime.block_on(follower().run());
                Ok(())
            });
        };
        following.threads.push(spawn("follow", follow)?);
        Ok(following)
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.stop.cancel();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
