//! Putting batches into a generation, from the process that publishes it or from a worker.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use recoflow_data::lock;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinError, JoinHandle};

use crate::blocking::start;
use crate::store::Store;
use crate::{Batch, Error, Op, Receipt, Result, Shelf, wait};

/// Bytes that go to the embedded store together, since it waits for the disk each time. As many may be on their way to
/// a server, in up to [`MOST_CALLS`] calls, while the next lists are made.
const PENDING_BYTES: usize = 4 << 20;
const MOST_CALLS: usize = 64;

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
    /// The calls to a server that nobody has waited for, with their sizes.
    on_their_way: Mutex<VecDeque<(JoinHandle<Result<()>>, usize)>>,
}

impl Writer {
    pub(crate) fn new(shelf: &Shelf, number: u64) -> Writer {
        Writer {
            shelf: shelf.clone(),
            name: format!("g{number}"),
            pending: Mutex::default(),
            on_their_way: Mutex::default(),
        }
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

    /// The batch is in the store, and a failure is known, at the latest after [`Self::flush`].
    pub fn write(&self, batch: &Batch) -> Result<()> {
        let bytes = batch.ids.bytes() + batch.values.len();
        if let Store::Server(server) = &self.shelf.store {
            let scope = self.shelf.list_key(&self.name, batch.subject, "");
            let call = start(Arc::clone(server).put(scope.as_str(), batch, self.shelf.patience));
            lock(&self.on_their_way).push_back((call, bytes.max(PENDING_BYTES / MOST_CALLS)));
            return self.wait_until(PENDING_BYTES);
        }
        let set = |(id, value)| Op::set(self.shelf.list_key(&self.name, batch.subject, id), value);
        let (mut ops, mut pending) = (Vec::from_iter(batch.iter().map(set)), lock(&self.pending));
        pending.0.append(&mut ops);
        pending.1 += bytes;
        let is_full = pending.1 >= PENDING_BYTES;
        drop(pending);
        if is_full { self.flush() } else { Ok(()) }
    }

    pub fn flush(&self) -> Result<()> {
        self.wait_until(0)?;
        let (ops, _) = std::mem::take(&mut *lock(&self.pending));
        wait(self.shelf.run(ops)).map(drop)
    }

    /// Waits for the oldest calls, until those that are left have at most so many bytes.
    fn wait_until(&self, most: usize) -> Result<()> {
        let oldest = || {
            let mut calls = lock(&self.on_their_way);
            (calls.iter().map(|(_, bytes)| bytes).sum::<usize>() > most).then(|| calls.pop_front())?
        };
        let lost = |cause: JoinError| Error::Store { store: self.shelf.describe(), cause: cause.to_string() };
        std::iter::from_fn(oldest).try_for_each(|(call, _)| wait(call).map_err(lost)?)
    }

    /// Gives up what has not been sent, so that nothing arrives after a clean-up.
    pub(crate) fn abandon(&self) {
        let calls = std::mem::take(&mut *lock(&self.on_their_way));
        calls.iter().for_each(|(call, _)| call.abort());
        calls.into_iter().for_each(|(call, _)| drop(wait(call)));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.abandon();
    }
}
