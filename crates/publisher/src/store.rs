//! The two kinds of store behind one set of calls.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::embedded::Embedded;
use crate::server::{Memory, Server};
use crate::{Key, Op, Reply, Result};

/// How long a call keeps trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    /// For the whole call, with its connecting and its retries.
    pub limit: Duration,
    /// The first is at once, and the others after 0.1, 0.2, 0.4 ... seconds.
    pub retries: u32,
}

impl Patience {
    /// For a request that someone is waiting for.
    pub const PROMPT: Patience = Patience { limit: Duration::from_secs(1), retries: 1 };
    /// For a job, which should outlast a restart or a failover.
    pub const LONG: Patience = Patience { limit: Duration::from_secs(20), retries: 8 };
}

#[derive(Clone)]
pub(crate) enum Store {
    Embedded(Arc<Embedded>),
    Server(Arc<Server>),
}

/// Where a scan has got to.
#[derive(Default)]
pub(crate) struct Cursor {
    pub node: usize,
    pub at: Vec<u8>,
    pub is_done: bool,
}

impl Store {
    pub fn open(url: &str, folder: &Path) -> Result<Store> {
        match url {
            "embedded" => Embedded::open(folder).map(Store::Embedded),
            _ => Server::open(url).map(|server| Store::Server(Arc::new(server))),
        }
    }

    /// Where the store is, without any secret.
    pub fn describe(&self) -> String {
        match self {
            Store::Embedded(store) => store.describe(),
            Store::Server(store) => store.describe(),
        }
    }

    pub async fn run(&self, ops: Vec<Op>, patience: Patience) -> Result<Vec<Reply>> {
        ops.iter().try_for_each(Op::check)?;
        match self {
            Store::Embedded(store) => store.run(ops, patience).await,
            Store::Server(store) => store.run(ops, patience).await,
        }
    }

    /// How many of the keys exist.
    pub async fn count(&self, keys: &[Key], patience: Patience) -> Result<usize> {
        match self {
            Store::Embedded(store) => store.count(keys),
            Store::Server(store) => store.count(keys, patience).await,
        }
    }

    /// Nothing if the server will not say.
    pub async fn memory(&self, patience: Patience) -> Result<Option<Memory>> {
        match self {
            Store::Embedded(_) => Ok(Some(Memory { free: None, evicting: None })),
            Store::Server(store) => store.memory(patience).await,
        }
    }

    pub async fn await_replicas(&self, patience: Patience) -> Result<()> {
        match self {
            Store::Embedded(_) => Ok(()),
            Store::Server(store) => store.await_replicas(patience).await,
        }
    }

    /// The next few keys whose scope begins with `start`. A key may come twice.
    pub async fn scan(&self, start: &str, cursor: &mut Cursor, patience: Patience) -> Result<Vec<Key>> {
        match self {
            Store::Embedded(store) => store.scan(start, cursor),
            Store::Server(store) => store.scan(start, cursor, patience).await,
        }
    }
}
