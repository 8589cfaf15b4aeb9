//! Which of the journal's events a batch job has read, from the archive or from a source's own log.

use std::collections::BTreeMap;

use recoflow_publisher::EntryId;
use serde::{Deserialize, Serialize};

use crate::{Cursors, Error, Event, Origin, Result};

const VERSION: u8 = 1;

/// What a generation has consumed. By default, nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offsets {
    /// The last entry of each shard that the archive had.
    pub archived: Cursors,
    /// The sources that were read from their own logs too, by name.
    pub(crate) logs: BTreeMap<String, Direct>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Direct {
    /// Each mark of the files, in order, and how many bytes of that file were read.
    pub marks: Vec<(u64, u64)>,
    /// If the log is a copy of what a broker or a post brings, when it was last written.
    pub copied_until: Option<i64>,
    /// The copy has event ids, so the archive was read beside it.
    pub has_ids: bool,
}

/// What tells of an event whether a job has counted it. It borrows nothing, so it can be kept for later jobs.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    /// The caller's own number for the event's source.
    pub source: u32,
    shard: u8,
    /// The entry that first held the event.
    entry: EntryId,
    origin: Origin,
    arrived: i64,
}

impl Delivery {
    /// Of an event that `shard` has in `entry`.
    pub fn of(event: &Event<'_>, source: u32, shard: usize, entry: EntryId) -> Delivery {
        let &Event { origin, arrived, moved_from, .. } = event;
        Delivery { source, shard: shard as u8, entry: moved_from.unwrap_or(entry), origin, arrived }
    }

    pub fn shard(&self) -> usize {
        self.shard.into()
    }
}

impl Offsets {
    /// The name of the blob in which a generation keeps its offsets.
    pub const BLOB: &str = "offsets";

    /// Whether the job counted the event that `source` delivered in this way.
    pub fn covers(&self, source: &str, delivery: &Delivery) -> bool {
        let by_log = self.logs.get(source).and_then(|log| match delivery.origin {
            Origin::File { mark, offset } => {
                log.marks.binary_search_by_key(&mark, |(mark, _)| *mark).ok().map(|at| offset < log.marks[at].1)
            }
            Origin::Id if log.has_ids => None,
            Origin::Id | Origin::Message => log.copied_until.map(|until| delivery.arrived <= until),
        });
        by_log.unwrap_or(delivery.entry <= self.archived[delivery.shard()])
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        // Plain numbers, text and lists always encode.
        postcard::to_extend(self, vec![VERSION]).unwrap_or_default()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Offsets> {
        match bytes {
            [] => Ok(Offsets::default()),
            [VERSION, rest @ ..] => Ok(postcard::from_bytes(rest)?),
            _ => Err(Error::Version("the generation's record of consumed events")),
        }
    }
}
