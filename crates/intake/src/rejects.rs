//! The rejects stream: the latest messages that could not be read, as JSON, each with its reason.

use recoflow_publisher::{EntryId, Key, Op};
use serde::{Deserialize, Serialize};

use crate::{Journal, Result};

/// A longer message is kept cut short.
const MAX_MESSAGE: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reject {
    pub version: u32,
    pub source: String,
    /// The topic, partition and offset; the entry; or the file and byte.
    pub place: String,
    pub reason: String,
    pub message: String,
}

impl Reject {
    pub const MAX_KEPT: usize = 10_000;

    pub(crate) fn new(source: &str, place: String, reason: &str, message: &[u8]) -> Reject {
        let message = String::from_utf8_lossy(&message[..message.len().min(MAX_MESSAGE)]).into_owned();
        Reject { version: 1, source: source.to_owned(), place, reason: reason.to_owned(), message }
    }
}

impl Journal {
    pub(crate) fn rejects_key(&self) -> Key {
        self.shelf.key("rejects")
    }

    pub(crate) async fn reject(&self, rejects: &[Reject]) -> Result<()> {
        let values = rejects.iter().filter_map(|reject| serde_json::to_vec(reject).ok());
        let append = |value| Op::Append { key: self.rejects_key(), value, cap: Some(Reject::MAX_KEPT) };
        Ok(self.shelf.run(values.map(append).collect()).await.map(drop)?)
    }

    /// The latest rejects, newest first.
    pub async fn rejects(&self, count: usize) -> Result<Vec<(EntryId, Reject)>> {
        let latest = self.shelf.one(Op::Latest { key: self.rejects_key(), up_to: EntryId::MAX, count }).await?;
        let read = |entry: recoflow_publisher::Entry| Some((entry.id, serde_json::from_slice(&entry.value).ok()?));
        Ok(latest.entries().into_iter().filter_map(read).collect())
    }
}
