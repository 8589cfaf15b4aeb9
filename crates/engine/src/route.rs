//! The one dataflow that everything between workers travels on: each datum goes to the timely worker named beside it.

use std::time::{Duration, Instant};

use recoflow_data::Progress;
use timely::communication::{Allocator, AllocatorBuilder, allocator};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Input, Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle};
use timely::worker::Worker;
use timely::{ExchangeData, WorkerConfig};

use crate::Result;

/// How long a waiting thread sleeps before it looks whether the job was cancelled.
const NAP: Duration = Duration::from_millis(20);

/// A timely worker on this thread. Timely's own `execute_from` could not borrow from the job, nor be cancelled.
pub(crate) fn start_worker(builder: AllocatorBuilder) -> Worker {
    let allocator = match builder {
        AllocatorBuilder::Thread(_) => Allocator::Thread(allocator::Thread::default()),
        AllocatorBuilder::Process(builder) => Allocator::Process(builder.build()),
        AllocatorBuilder::Tcp(builder) => Allocator::Tcp(builder.build()),
    };
    // Without a timer, a worker that waits spins instead of parking.
    Worker::new(WorkerConfig::default(), allocator, Some(Instant::now()))
}

/// Data goes in rounds, which are the dataflow's times.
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
