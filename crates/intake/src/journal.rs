//! The journal: the recent events, in streams in the store.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use recoflow_publisher::{EntryId, Key, Op, Shelf};
use tokio::sync::watch;

use crate::writer::Writer;
use crate::{Entry, Event, Result, SHARDS, event};

/// An entry of each shard.
pub type Cursors = [EntryId; SHARDS];

/// Changes with every append in this process. One for all journals, since a needless look costs little.
pub(crate) static APPENDED: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Clones share their appends' round trips. The methods work on any tokio runtime.
#[derive(Clone)]
pub struct Journal {
    pub(crate) shelf: Shelf,
    writer: Arc<OnceLock<Result<Writer>>>,
}

/// Wakes a reader when this process has appended something.
pub struct Appends(watch::Receiver<()>);

impl Appends {
    /// Returns at once if there was an append since the last call. Other processes' are found only by looking.
    pub async fn wait(&mut self, at_most: Duration) {
        let _ = tokio::time::timeout(at_most, self.0.changed()).await;
    }
}

pub(crate) fn stream(shelf: &Shelf, shard: usize) -> Key {
    shelf.key(&format!("events.{shard}"))
}

impl Journal {
    pub fn new(shelf: &Shelf) -> Journal {
        Journal { shelf: shelf.clone(), writer: Arc::default() }
    }

    pub fn appends(&self) -> Appends {
        Appends(APPENDED.subscribe())
    }

    /// The store's prefix, in a form that is safe in the name of a file or a consumer group.
    pub fn prefix(&self) -> String {
        self.shelf.key("").as_str().trim_end_matches(':').replace(':', "..")
    }

    fn writer(&self) -> Result<&Writer> {
        self.writer.get_or_init(|| Writer::start(&self.shelf)).as_ref().map_err(Clone::clone)
    }

    /// Returns once the events are stored. After an error some may have been, and appending them again is safe.
    pub async fn append(&self, events: &[Event<'_>]) -> Result<()> {
        if events.is_empty() { Ok(()) } else { self.writer()?.write(event::encode(events)?, true).await }
    }

    /// The same, but fails with [`crate::Error::Overloaded`] rather than wait for room behind a slow store.
    pub async fn offer(&self, events: &[Event<'_>]) -> Result<()> {
        if events.is_empty() { Ok(()) } else { self.writer()?.write(event::encode(events)?, false).await }
    }

    /// For each of some shards, up to `count` entries after an id, in one round trip.
    pub async fn read(
        &self,
        after: impl IntoIterator<Item = (usize, EntryId)>,
        count: usize,
    ) -> Result<Vec<Vec<Entry>>> {
        let ops = after.into_iter().map(|(shard, id)| Op::After { key: stream(&self.shelf, shard), id, count });
        let ops = Vec::from_iter(ops);
        let entry = |entry: recoflow_publisher::Entry| Entry { id: entry.id, bytes: entry.value };
        let replies = self.shelf.run(ops).await?.into_iter();
        Ok(replies.map(|reply| reply.entries().into_iter().map(entry).collect()).collect())
    }

    /// The newest entry of each shard, or [`EntryId::MIN`] for one that is empty.
    pub async fn ends(&self) -> Result<Cursors> {
        let replies = self.shelf.each(std::array::from_fn(|shard| Op::last(stream(&self.shelf, shard)))).await?;
        Ok(replies.map(|reply| reply.id().unwrap_or_default()))
    }

    /// Deletes each shard's entries before an id.
    pub(crate) async fn trim(&self, before: Cursors) -> Result<()> {
        let trim = |shard| Op::TrimBefore(stream(&self.shelf, shard), before[shard]);
        Ok(self.shelf.run((0..SHARDS).map(trim).collect()).await.map(drop)?)
    }
}
