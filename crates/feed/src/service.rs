//! What all operations share. The operations themselves are methods of [`Service`], each kind in a file of its own.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use recoflow_publisher::{Patience, Shelf};

use crate::api::Listed;
use crate::experiments::{Experiments, Mint};
use crate::feed::Turns;
use crate::listing::Listing;
use crate::{Error, Intake, Log, Result, Settings, Snapshot, Watcher};

pub struct Service {
    pub(crate) shelf: Shelf,
    pub(crate) watcher: Arc<Watcher>,
    pub(crate) intake: Arc<dyn Intake>,
    pub(crate) settings: Settings,
    pub(crate) experiments: Experiments,
    pub(crate) turns: Turns,
    pub(crate) log: Log,
    pub(crate) degraded: Counter,
    pub(crate) stored: Counter,
    pub(crate) dropped: Counter,
    /// Made-up users, in whose name the dashboard may act.
    pub demo_users: Vec<String>,
}

impl Service {
    pub fn new(shelf: &Shelf, watcher: Arc<Watcher>, intake: Arc<dyn Intake>, settings: Settings, log: Log) -> Service {
        let (shelf, experiments) = (shelf.with_patience(Patience::PROMPT), Experiments::new(&settings.experiments));
        let (turns, degraded, stored, dropped, demo_users) = Default::default();
        Service { shelf, watcher, intake, settings, experiments, turns, log, degraded, stored, dropped, demo_users }
    }

    /// Spares a request the wait for a store that is known to be down.
    pub(crate) fn require_store(&self) -> Result<()> {
        if self.watcher.is_up() { Ok(()) } else { Err(Error::Unavailable("the store does not answer".into())) }
    }
}

/// Items as a caller gets them. Tokens are for the page of that time, or for no page if it is 0.
pub fn present(items: &Listing, snapshot: &Snapshot, tokens: Option<(Mint, i64)>, details: bool) -> Vec<Listed> {
    let mut listed = Vec::with_capacity(items.len());
    listed.extend(items.iter().map(|(id, origin)| Listed {
        id: id.to_owned(),
        source: origin.name().to_owned(),
        token: tokens.map(|(mint, page)| mint.make(id, origin, page)),
        details: details.then(|| snapshot.details(id)).flatten(),
    }));
    listed
}
