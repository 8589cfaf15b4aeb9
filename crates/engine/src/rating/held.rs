//! Where events wait to be rated: in a thread's spool, or in the pack that outlasts a run.

use std::io;

use recoflow_data::{Codes, Ids};

use super::collect::{PARTITIONS, Partition, Waiting};
use super::pack::Pack;
use super::spool::Spool;
use crate::{Error, Result};

/// Some users' events.
pub(super) struct Held {
    pub users: Ids,
    pub items: Ids,
    /// The rows there of the codes that the events have.
    pub user_codes: Codes,
    pub item_codes: Codes,
    pub events: Waits,
}

pub(super) enum Waits {
    Spooled(Vec<Partition>, Spool),
    Packed(Pack),
}

impl Waits {
    pub fn len(&self, partition: usize) -> usize {
        match self {
            Waits::Spooled(partitions, _) => partitions[partition].records.len(),
            Waits::Packed(pack) => pack.count(partition, 0),
        }
    }

    pub fn has_event_ids(&self, partition: usize) -> bool {
        match self {
            Waits::Spooled(partitions, _) => partitions[partition].event_ids.len() > 0,
            Waits::Packed(pack) => pack.count(partition, 2) > 0,
        }
    }

    /// The events' amounts and ids. Each ends after the last event that has an amount other than one, or an id.
    pub fn extras(&self, partition: usize) -> io::Result<(Vec<f32>, Vec<u64>)> {
        match self {
            Waits::Spooled(all, spool) => {
                Ok((all[partition].amounts.to_vec(spool)?, all[partition].event_ids.to_vec(spool)?))
            }
            Waits::Packed(pack) => Ok((pack.column(partition, 1, 1.0)?, pack.column(partition, 2, 0)?)),
        }
    }

    /// Calls `visit` with a partition's events, a block at a time.
    pub fn read(&self, partition: usize, visit: impl FnMut(&[Waiting])) -> io::Result<()> {
        match self {
            Waits::Spooled(partitions, spool) => partitions[partition].records.read(spool, visit),
            Waits::Packed(pack) => pack.read(partition, visit),
        }
    }

    pub fn for_each_time(&self, mut visit: impl FnMut(i64)) -> Result<()> {
        let read =
            |partition| self.read(partition, |records| records.iter().for_each(|record| visit(record.stamp >> 8)));
        (0..PARTITIONS).try_for_each(read).map_err(|e| self.error(e))
    }

    pub fn error(&self, cause: io::Error) -> Error {
        match self {
            Waits::Spooled(_, spool) => spool.error(cause),
            Waits::Packed(pack) => pack.error(cause),
        }
    }
}
