//! The workers of one job, and the timely dataflows that carry everything between them.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use recoflow_als::Peers;
use recoflow_data::Progress;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use timely::communication::{Allocator, AllocatorBuilder, allocator};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Input, Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle};
use timely::worker::Worker;
use timely::{ExchangeData, WorkerConfig};

use crate::cluster::Mesh;
use crate::{Error, Result};

/// How long a waiting thread sleeps before it looks whether the job was cancelled.
const NAP: Duration = Duration::from_millis(20);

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

    fn post(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let mut mailbox = self.mailbox.borrow_mut();
        let mailbox = match &mut *mailbox {
            Some(open) => open,
            closed => closed.insert(Mailbox::open(self)?),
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

    fn exchange<T: Pod + Send>(&self, mut outgoing: Vec<Vec<T>>) -> Result<Vec<Vec<T>>, recoflow_als::Error> {
        if self.progress.is_cancelled() {
            return Err(recoflow_als::Error::Interrupted);
        } else if self.count() == 1 {
            return Ok(outgoing);
        }
        let own = std::mem::take(&mut outgoing[self.index()]);
        let raw = outgoing.into_iter().map(|block| bytemuck::cast_slice(&block).to_vec()).collect();
        // The mesh keeps the cause, for the worker to report.
        let raw = self.post(raw).map_err(|_| recoflow_als::Error::Interrupted)?;
        let mut incoming: Vec<Vec<T>> = raw.into_iter().map(|block| bytemuck::pod_collect_to_vec(&block)).collect();
        incoming[self.index()] = own;
        Ok(incoming)
    }
}

/// A timely worker on this thread. Timely's own `execute_from` could not borrow from the job, nor be cancelled.
fn start_worker(builder: AllocatorBuilder) -> Worker {
    let allocator = match builder {
        AllocatorBuilder::Thread(_) => Allocator::Thread(allocator::Thread::default()),
        AllocatorBuilder::Process(builder) => Allocator::Process(builder.build()),
        AllocatorBuilder::Tcp(builder) => Allocator::Tcp(builder.build()),
    };
    Worker::new(WorkerConfig::default(), allocator, None)
}

/// A dataflow that takes each datum to the timely worker named beside it, in rounds.
pub(crate) struct Route<D: ExchangeData + Clone> {
    input: InputHandle<u64, CapacityContainerBuilder<Vec<(usize, D)>>>,
    probe: ProbeHandle<u64>,
}

impl<D: ExchangeData + Clone> Route<D> {
    /// `deliver` gets each datum that arrives here, and its round.
    pub fn new(worker: &mut Worker, mut deliver: impl FnMut(u64, D) + 'static) -> Self {
        let (mut input, probe) = (InputHandle::new(), ProbeHandle::new());
        worker.dataflow(|scope| {
            let to_addressee = Exchange::new(|(to, _): &(usize, D)| *to as u64);
            let delivered = scope.input_from(&mut input).unary::<CapacityContainerBuilder<Vec<()>>, _, _, _>(
                to_addressee,
                "Deliver",
                |_, _| {
                    move |input, _| {
                        input.for_each(|round, data| {
                            data.drain(..)
                                .for_each(|(_, datum)| deliver(round.least().map_or(0, |round| *round), datum))
                        })
                    }
                },
            );
            delivered.probe_with(&probe);
        });
        Route { input, probe }
    }

    /// Sends one round's data.
    pub fn send(&mut self, mut data: Vec<(usize, D)>) {
        self.input.send_batch(&mut data);
        self.input.advance_to(self.input.time() + 1);
    }

    /// Whether this worker is more than `rounds` ahead of the slowest. Timely itself never slows a sender down.
    pub fn leads_by(&self, rounds: u64) -> bool {
        self.probe.less_than(&self.input.time().saturating_sub(rounds))
    }

    /// Works until every worker has finished, and everything has been delivered.
    pub fn finish(self, worker: &mut Worker, progress: &Progress) -> Result<()> {
        drop(self.input);
        while worker.step_or_park(Some(NAP)) {
            progress.advance(0)?;
        }
        Ok(())
    }
}

/// Takes in what has arrived, and goes on doing so while `waiting` holds.
pub(crate) fn work_while(worker: &mut Worker, progress: &Progress, waiting: impl Fn() -> bool) -> Result<()> {
    worker.step();
    while waiting() {
        progress.advance(0)?;
        worker.step_or_park(Some(NAP));
    }
    Ok(())
}

/// A block of bytes, and the process that sent it.
type Letter = (usize, ByteBuf);

/// The dataflow behind [`Peers::exchange`], with one timely worker in each process. Fields drop in this order.
struct Mailbox {
    route: Route<Letter>,
    arrived: Rc<RefCell<BTreeMap<u64, Vec<Letter>>>>,
    round: u64,
    worker: Worker,
    _guard: Box<dyn Any + Send>,
}

impl Mailbox {
    fn open(team: &Team) -> Result<Mailbox> {
        let (mut builders, _guard) = team.channels(1)?;
        let mut worker = start_worker(builders.remove(0));
        let arrived = Rc::new(RefCell::new(BTreeMap::<u64, Vec<Letter>>::new()));
        let inbox = Rc::clone(&arrived);
        let route =
            Route::new(&mut worker, move |round, letter| inbox.borrow_mut().entry(round).or_default().push(letter));
        Ok(Mailbox { route, arrived, round: 0, worker, _guard })
    }

    fn exchange(&mut self, outgoing: Vec<Vec<u8>>, progress: &Progress) -> Result<Vec<Vec<u8>>> {
        let (me, count, round) = (self.worker.index(), outgoing.len(), self.round);
        self.round += 1;
        self.route.send(outgoing.into_iter().enumerate().map(|(to, block)| (to, (me, block.into()))).collect());
        work_while(&mut self.worker, progress, || {
            self.arrived.borrow().get(&round).is_none_or(|letters| letters.len() < count)
        })?;
        let mut letters = self.arrived.borrow_mut().remove(&round).unwrap_or_default();
        letters.sort_by_key(|(from, _)| *from);
        Ok(letters.into_iter().map(|(_, block)| block.into_vec()).collect())
    }
}
