//! The workers of one job, as one of them sees them.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use bytemuck::Pod;
use recoflow_als::Peers;
use recoflow_data::Progress;
use serde::Serialize;
use serde::de::DeserializeOwned;
use timely::communication::AllocatorBuilder;
use timely::worker::Worker;

use crate::cluster::Mesh;
use crate::mailbox::Mailbox;
use crate::route::start_worker;
use crate::{Error, Result};

/// One process's handle on the job that it takes part in.
pub struct Team {
    pub progress: Arc<Progress>,
    /// Bytes that this process may spend on other workers' factor rows at one time.
    pub fetch_budget: usize,
    mesh: Option<Arc<Mesh>>,
    mailbox: RefCell<Option<Mailbox>>,
}

impl Team {
    pub fn alone(progress: Arc<Progress>) -> Team {
        Team { progress, fetch_budget: usize::MAX, mesh: None, mailbox: RefCell::new(None) }
    }

    pub(crate) fn in_cluster(progress: Arc<Progress>, fetch_budget: usize, mesh: Arc<Mesh>) -> Team {
        Team { progress, fetch_budget, mesh: Some(mesh), mailbox: RefCell::new(None) }
    }

    /// The threads that every process gives to a dataflow.
    pub(crate) fn dataflow_threads(&self) -> usize {
        self.mesh.as_ref().map_or_else(rayon::current_num_threads, |mesh| mesh.threads)
    }

    /// Timely's channels for `threads` threads in each process, and a guard that must outlive them.
    fn channels(&self, threads: usize) -> Result<(Vec<AllocatorBuilder>, Box<dyn Any + Send>)> {
        match &self.mesh {
            Some(mesh) => mesh.connect(threads),
            None => timely::CommunicationConfig::Process(threads).try_build().map_err(Error::Failed),
        }
    }

    /// Runs `work` as a timely worker on each of this process's dataflow threads. If one fails, all stop.
    pub(crate) fn dataflow<T: Send>(&self, work: impl Fn(&mut Worker) -> Result<T> + Sync) -> Result<Vec<T>> {
        /// Stops the job when a thread leaves by an error or a panic, since the others would wait for it for ever.
        struct Alarm<'a>(Option<(&'a Progress, Option<&'a Mesh>)>);
        impl Drop for Alarm<'_> {
            fn drop(&mut self) {
                if let Some((progress, mesh)) = self.0 {
                    progress.cancel();
                    mesh.into_iter().for_each(Mesh::close);
                }
            }
        }

        let (builders, _guard) = self.channels(self.dataflow_threads())?;
        let stop = (&*self.progress, self.mesh.as_deref());
        let run = |builder: AllocatorBuilder| {
            let mut alarm = Alarm(Some(stop));
            let result = work(&mut start_worker(builder))?;
            alarm.0 = None;
            Ok(result)
        };
        let results: Vec<Result<T>> = std::thread::scope(|scope| {
            let threads: Vec<_> = builders.into_iter().map(|builder| scope.spawn(|| run(builder))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        match results.iter().find_map(|result| result.as_ref().err().filter(|&error| *error != Error::Interrupted)) {
            Some(cause) => Err(cause.clone()),
            None => results.into_iter().collect(),
        }
    }

    /// Every worker's `own`, on every worker. For small values.
    pub fn share<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        let garbled = |e| Error::Failed(format!("a message between workers is garbled: {e}"));
        let all = self.gather(serde_json::to_vec(own).map_err(garbled)?)?;
        all.iter().map(|bytes| serde_json::from_slice(bytes).map_err(garbled)).collect()
    }

    fn post<T: Pod>(&self, outgoing: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let mut mailbox = self.mailbox.borrow_mut();
        let mailbox = match &mut *mailbox {
            Some(open) => open,
            closed => closed.insert(Mailbox::open(self.channels(1)?)),
        };
        mailbox.exchange(outgoing, &self.progress)
    }
}

impl Peers for Team {
    fn index(&self) -> usize {
        self.mesh.as_ref().map_or(0, |mesh| mesh.index)
    }

    fn count(&self) -> usize {
        self.mesh.as_ref().map_or(1, |mesh| mesh.addresses.len())
    }

    fn cancelled(&self) -> impl Fn() -> bool + Sync {
        let progress = &*self.progress;
        || progress.is_cancelled()
    }

    fn exchange<T: Pod + Send>(&self, mut outgoing: Vec<Vec<T>>) -> Result<Vec<Vec<T>>, recoflow_als::Error> {
        if self.progress.is_cancelled() {
            return Err(recoflow_als::Error::Interrupted);
        } else if self.count() == 1 {
            return Ok(outgoing);
        }
        let own = std::mem::take(&mut outgoing[self.index()]);
        // The mesh keeps the cause, for the worker to report.
        let mut incoming = self.post(&outgoing).map_err(|_| recoflow_als::Error::Interrupted)?;
        incoming[self.index()] = own;
        Ok(incoming)
    }
}
