//! Following the store, so that a request finds all that is not about its own user in memory.
//!
//! Two loops do it. One is light: it reads the hidden items, and finds out whether the store is up. The other loads
//! generations, changes of the catalogue and the stream's counters, which may take a while and holds up no takedown.

pub mod changes;
mod snapshot;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use changes::Changes;
use foldhash::HashSet;
use recoflow_data::lock;
use recoflow_publisher::{EntryId, Key, Op, Patience, Shelf, Summary};
use recoflow_ranking::Ranker;
use serde_json::json;
use snapshot::Base;
pub use snapshot::Snapshot;
use tokio::time::timeout;

use crate::{Error, Log, Result};

const POLL: Duration = Duration::from_millis(100);
const PULSE_EVERY: Duration = Duration::from_millis(700);
const NOTICE_LIMIT: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Up to this many hidden or changed items, reading or applying all of them costs next to nothing.
const FEW: usize = 1000;
/// A larger hidden set is read when a change is announced, and this often in case a shop's backend has added to it.
const HIDDEN_EVERY: Duration = Duration::from_secs(5);

pub struct Watcher {
    shelf: Shelf,
    log: Log,
    snapshot: ArcSwap<Snapshot>,
    parts: Mutex<(Base, Arc<HashSet<String>>)>,
    is_up: AtomicBool,
    /// The store was out of reach, and may have come back with other contents.
    is_in_doubt: AtomicBool,
    has_few_changes: AtomicBool,
    hidden_read: tokio::sync::Mutex<(Option<EntryId>, Instant)>,
    layers: tokio::sync::Mutex<Layers>,
}

/// Each ranker is the one before with something on top, and nothing while it has to be made again.
#[derive(Default)]
struct Layers {
    published: Option<Base>,
    changes: Arc<Changes>,
    changed: Option<Ranker>,
    pulse: Arc<Vec<Vec<u8>>>,
    live: Option<(Ranker, Instant)>,
}

/// A hash with the live counts of each process of the real-time layer.
pub fn pulse_key(shelf: &Shelf) -> Key {
    shelf.key("pulse")
}

async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|e| Error::Failed(e.to_string()))?
}

impl Watcher {
    /// Reads the store, and then follows it on this runtime for as long as the watcher is held.
    pub async fn start(shelf: &Shelf, log: Log) -> Result<Arc<Watcher>> {
        let watcher = Arc::new(Watcher {
            shelf: shelf.with_patience(Patience { retries: 1, ..Patience::LONG }),
            log,
            snapshot: ArcSwap::from_pointee(Snapshot::new(Base::nothing(), Arc::default())),
            parts: Mutex::new((Base::nothing(), Arc::default())),
            is_up: true.into(),
            is_in_doubt: false.into(),
            has_few_changes: true.into(),
            hidden_read: (None, Instant::now()).into(),
            layers: Default::default(),
        });
        watcher.read_hidden().await?;
        watcher.refresh().await?;
        tokio::spawn(follow_hidden(Arc::downgrade(&watcher)));
        tokio::spawn(follow_generations(Arc::downgrade(&watcher)));
        Ok(watcher)
    }

    /// While the store is down, the last one.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    /// Lets a caller see their own change of an item at once, where that costs little. The loops see to the rest.
    pub(crate) async fn notice_change(&self) {
        if self.snapshot().hidden.len() < FEW {
            let _ = timeout(NOTICE_LIMIT, self.read_hidden()).await;
        }
        if self.has_few_changes.load(Relaxed) {
            let _ = timeout(NOTICE_LIMIT, self.refresh()).await;
        }
    }

    fn update(&self, change: impl FnOnce(&mut (Base, Arc<HashSet<String>>))) {
        let mut parts = lock(&self.parts);
        change(&mut parts);
        self.snapshot.store(Arc::new(Snapshot::new(parts.0.clone(), Arc::clone(&parts.1))));
    }

    async fn read_hidden(&self) -> Result<()> {
        let mut read = self.hidden_read.lock().await;
        let prompt = self.shelf.with_patience(Patience::PROMPT);
        let announced = prompt.one(Op::last(changes::stream_key(&prompt))).await?.id();
        let known = Arc::clone(&self.snapshot().hidden);
        if known.len() < FEW || announced != read.0 || read.1.elapsed() > HIDDEN_EVERY {
            let shelf = if known.len() < FEW { &prompt } else { &self.shelf };
            let hidden = HashSet::from_iter(shelf.one(Op::Members(shelf.hidden_key())).await?.members());
            if hidden != *known {
                self.update(|parts| parts.1 = Arc::new(hidden));
            }
            *read = (announced, Instant::now());
        }
        Ok(())
    }

    /// Catches up with the pointer, the catalogue and the counters now.
    pub async fn refresh(&self) -> Result<()> {
        let (shelf, mut layers) = (&self.shelf, self.layers.lock().await);
        let Layers { published, changes, changed, pulse, live } = &mut *layers;
        if self.is_in_doubt.swap(false, Relaxed) {
            *changes = Arc::default();
        }
        let base = loop {
            let generation = shelf.current().await?.unwrap_or_else(|| Base::nothing().generation);
            let summary = shelf.summary(&generation).await?;
            // Names start again in a store that was emptied, so the summary is compared too.
            match published.as_ref().filter(|base| base.generation == generation && base.summary == summary) {
                Some(base) => break base.clone(),
                // It is checked once more, since publishes may remove a generation while it is being read.
                None => {
                    (*published, *changes, *changed) =
                        (Some(self.load(generation, summary).await?), Arc::default(), None)
                }
            }
        };
        if Arc::make_mut(changes).catch_up(shelf).await? {
            *changed = None;
        }
        self.has_few_changes.store(changes.len() < FEW, Relaxed);
        let changed = match changed.clone() {
            Some(ranker) => ranker,
            None => {
                let (changes, ranker) = (Arc::clone(changes), base.ranker.clone());
                *live = None;
                changed.insert(off_runtime(move || changes.apply(&ranker)).await?).clone()
            }
        };
        if live.as_ref().is_some_and(|(_, read)| read.elapsed() < PULSE_EVERY) {
            return Ok(());
        }
        let mut fields = shelf.one(Op::Fields(pulse_key(shelf))).await?.fields();
        fields.sort_unstable();
        let values = Arc::new(Vec::from_iter(fields.into_iter().map(|(_, value)| value)));
        let ranker = match live.clone().filter(|_| values == *pulse) {
            Some((ranker, _)) => ranker,
            None => {
                let values = Arc::clone(&values);
                off_runtime(move || Ok(changed.with_pulse(&values))).await?
            }
        };
        (*pulse, *live) = (values, Some((ranker.clone(), Instant::now())));
        if base.summary != self.snapshot().summary {
            self.log.info("generation", json!({"name": base.generation}));
        }
        // Even with nothing new, time has passed for the hot list.
        self.update(|parts| parts.0 = Base { ranker, ..base });
        Ok(())
    }

    async fn load(&self, generation: String, summary: Option<Summary>) -> Result<Base> {
        let (hot, blob) =
            (self.shelf.get(self.shelf.hot_key(&generation)).await?, self.shelf.blob(&generation, Ranker::BLOB).await?);
        let hot = hot.map_or(Ok(Vec::new()), |json| serde_json::from_slice::<Vec<String>>(&json));
        let (published_hot, is_bare) = (hot.map_err(|e| Error::unreadable("the hot list", e))?.into(), blob.is_none());
        let read = |blob: Vec<u8>| Ranker::from_bytes(&blob).map_err(|e| Error::unreadable("the ranker", e));
        let ranker = off_runtime(move || blob.map_or_else(|| Ok(Ranker::empty()), read)).await?;
        let replaced = Some((self.snapshot().generation.clone(), Instant::now()));
        Ok(Base { generation, summary, ranker, is_bare, published_hot, replaced })
    }
}

async fn follow_hidden(watcher: Weak<Watcher>) {
    while let Some(watcher) = watcher.upgrade() {
        let began = Instant::now();
        let outcome = watcher.read_hidden().await;
        match (watcher.is_up.swap(outcome.is_ok(), Relaxed), outcome) {
            (true, Err(error)) => watcher.log.error("store_down", json!({"error": error.to_string()})),
            (false, Ok(())) => {
                watcher.is_in_doubt.store(true, Relaxed);
                watcher.log.info("store_up", json!({}));
            }
            _ => {}
        }
        drop(watcher);
        tokio::time::sleep(rest_after(began)).await;
    }
}

async fn follow_generations(watcher: Weak<Watcher>) {
    let mut last_error = None;
    while let Some(watcher) = watcher.upgrade() {
        let began = Instant::now();
        let error = if watcher.is_up() { watcher.refresh().await.err().map(|e| e.to_string()) } else { None };
        if error.is_some() && error != last_error {
            watcher.log.error("refresh_failed", json!({"error": error}));
        }
        drop(watcher);
        tokio::time::sleep(if error.is_some() { AFTER_FAILURE } else { rest_after(began) }).await;
        last_error = error;
    }
}

/// Costly rounds come less often, within reason.
fn rest_after(began: Instant) -> Duration {
    (2 * began.elapsed()).clamp(POLL, 3 * POLL)
}
