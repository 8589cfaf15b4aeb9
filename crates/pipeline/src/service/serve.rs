//! `serve`: the feed service, with the intake and the real-time layer in the same process.

use std::net::SocketAddr;
use std::sync::Arc;

use recoflow_data::Progress;
use recoflow_feed::{Keys, Log, Server, Service, Watcher};
use tokio::runtime::Runtime;

use super::feed_error;
use super::forget::WithFiles;
use super::notes::Notes;
use crate::inflow::Inflow;
use crate::realtime::Following;
use crate::{Context, Error, Result};

/// A service that has its port and has read the store, and answers once it is run.
pub struct Serving {
    server: Server,
    pub(super) service: Service,
    inflow: Inflow,
    following: Option<Following>,
    /// The caller's, whose cancelling is the signal to stop.
    outer: Arc<Progress>,
    notes: Notes,
    runtime: Runtime,
}

impl Context {
    pub fn serve(mut self, log: Log) -> Result<Serving> {
        let outer = std::mem::take(&mut self.progress);
        outer.idle();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(self.threads()).enable_all().build();
        let runtime = runtime.map_err(|e| Error::Failed(format!("cannot start the service's threads: {e}")))?;
        let (settings, keys) = (self.settings.serve.clone(), Keys::from_env().map_err(feed_error)?);
        let server = runtime.block_on(async { Server::bind(&settings, keys) }).map_err(feed_error)?;
        let shelf = self.shelf()?;
        let watcher = runtime.block_on(Watcher::start(&shelf, log.clone())).map_err(feed_error)?;
        let intake = Arc::new(WithFiles { intake: self.intake(&shelf)?, dir: self.settings.dir().to_owned() });
        let inflow = self.start_inflow(&shelf, true)?;
        let following = self
            .settings
            .realtime
            .in_serve
            .then(|| self.follow(&shelf, Arc::clone(&watcher), log.clone()))
            .transpose()?;
        let service = Service::new(&shelf, watcher, intake, settings, log.clone());
        Ok(Serving { server, service, inflow, following, outer, notes: Notes { work: self.progress, log }, runtime })
    }
}

impl Serving {
    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    /// Serves until the context's progress is cancelled, which is no error.
    pub fn run(self) -> Result<()> {
        let Serving { server, service, inflow, following, outer, notes, runtime } = self;
        let served = runtime.block_on(server.run(service, notes.pass_on_until_cancelled(&outer)));
        // Only now, so that the last posted events are archived too.
        drop((inflow, following));
        notes.pass_on();
        served.map_err(feed_error)
    }
}
