//! Putting batches into a generation, from the process that publishes it or from a worker.

use std::sync::Mutex;

use recoflow_data::lock;
use serde::{Deserialize, Serialize};

use crate::store::Store;
use crate::{Batch, Op, Receipt, Result, Shelf, wait};

/// Bytes that go to the embedded store together, since it waits for the disk each time.
const COMMIT_BYTES: usize = 4 << 20;

/// What a worker needs to find a generation that is being written. It holds no address or password.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub prefix: String,
    pub(crate) identity: u64,
    pub(crate) number: u64,
}

pub struct Writer {
    shelf: Shelf,
    pub(crate) name: String,
    /// For the embedded store, with its size.
    pending: Mutex<(Vec<Op>, usize)>,
}

impl Writer {
    pub(crate) fn new(shelf: &Shelf, number: u64) -> Writer {
        Writer { shelf: shelf.clone(), name: format!("g{number}"), pending: Mutex::default() }
    }

    /// Nothing unless this is the very server that issued the ticket, and the generation is still being written.
    pub fn join(shelf: &Shelf, ticket: &Ticket) -> Result<Option<Writer>> {
        let ledger = wait(shelf.ledger())?;
        let is_open = (ledger.floor..=ledger.taken).contains(&ticket.number) && !ledger.keeps(ticket.number);
        let is_same = !shelf.is_embedded() && ledger.identity == ticket.identity;
        Ok((is_same && is_open).then(|| Writer::new(shelf, ticket.number)))
    }

    /// What the publishing process must be told about a batch.
    pub fn receipt(&self, batch: &Batch) -> Receipt {
        Receipt::of(batch, self.shelf.list_key(&self.name, batch.subject, "").as_str().len())
    }

    pub fn write(&self, batch: &Batch) -> Result<()> {
        if let Store::Server(server) = &self.shelf.store {
            let scope = self.shelf.list_key(&self.name, batch.subject, "");
            return wait(server.put(scope.as_str(), batch, self.shelf.patience));
        }
        let set = |(id, value)| Op::set(self.shelf.list_key(&self.name, batch.subject, id), value);
        let (mut ops, mut pending) = (Vec::from_iter(batch.iter().map(set)), lock(&self.pending));
        pending.0.append(&mut ops);
        pending.1 += batch.ids.bytes() + batch.values.len();
        let is_full = pending.1 >= COMMIT_BYTES;
        drop(pending);
        if is_full { self.flush() } else { Ok(()) }
    }

    pub(crate) fn flush(&self) -> Result<()> {
        let (ops, _) = std::mem::take(&mut *lock(&self.pending));
        wait(self.shelf.run(ops)).map(drop)
    }
}
