//! The driver of one attempt at a job: it reserves the workers, watches them, and names the one that is lost.

use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use recoflow_data::{Progress, SHARDS, Stage};
use serde_json::Value;

use super::handshake::{self, Secret};
use super::protocol::{self, Answer, Call, HEARTBEAT, Plan, SILENCE, Usage, lost};
use crate::{Error, Result};

/// A worker that failed takes its connections down, so others may blame it first. It has this long to say why.
const GRACE: Duration = Duration::from_secs(3);

/// How long a job waits for a busy worker, which is enough for one to drop a job whose driver has died.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Driver<'a> {
    pub workers: &'a [String],
    pub secret: &'a Secret,
    /// A lower budget for fetched factor rows than the workers' own.
    pub memory: Option<usize>,
    pub progress: &'a Progress,
}

/// What one worker returned.
pub struct Finished {
    pub report: Value,
    pub usage: Usage,
}

struct Reserved {
    stream: TcpStream,
    job: u64,
    threads: usize,
    instance: u64,
}

enum Event {
    Stage(Option<Stage>),
    Done(Finished),
    /// The worker's own word.
    Failed(Error),
    /// What the driver saw for itself.
    Broken(Error),
}

impl Driver<'_> {
    /// Runs `job` on all the workers, and returns what each reports. `output` gets what they emit, on several threads.
    pub fn run(&self, job: &Value, output: &(dyn Fn(Vec<u8>) -> Result<()> + Sync)) -> Result<Vec<Finished>> {
        if !(1..=SHARDS).contains(&self.workers.len()) {
            return Err(Error::Usage(format!("a job takes from 1 to {SHARDS} workers")));
        }
        let reserved = self.reserve_all()?;
        let threads = reserved.iter().map(|worker| worker.threads).min().unwrap_or(1);
        let jobs: Vec<u64> = reserved.iter().map(|worker| worker.job).collect();
        std::thread::scope(|scope| {
            let ((events, arriving), mut heartbeats) = (mpsc::channel(), Vec::new());
            for (index, Reserved { stream, .. }) in reserved.iter().enumerate() {
                let (addresses, jobs, events) = (self.workers.to_vec(), jobs.clone(), events.clone());
                let plan = Plan { addresses, jobs, index, threads, memory: self.memory, work: job.clone() };
                scope.spawn(move || self.listen(index, stream, output, &events));
                let (running, ended) = mpsc::channel::<()>();
                heartbeats.push(running);
                scope.spawn(move || {
                    let mut sent = protocol::send(stream, &Call::Start(plan), &[]);
                    while sent.is_ok() && ended.recv_timeout(HEARTBEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                        sent = protocol::send(stream, &Call::Alive, &[]);
                    }
                });
            }
            let outcome = self.watch(&arriving);
            // A worker drops its job when this connection ends.
            reserved.iter().for_each(|worker| drop(worker.stream.shutdown(Shutdown::Both)));
            outcome
        })
    }

    fn reserve_all(&self) -> Result<Vec<Reserved>> {
        let began = Instant::now();
        loop {
            let answers = std::thread::scope(|scope| {
                let calls: Vec<_> = self.workers.iter().map(|address| scope.spawn(|| self.reserve(address))).collect();
                calls.into_iter().map(|call| call.join().unwrap_or(Err(Error::Interrupted))).collect::<Result<Vec<_>>>()
            })?;
            let instances: Vec<u64> = answers
                .iter()
                .map(|answer| answer.as_ref().map_or_else(|&busy| busy, |ready| ready.instance))
                .collect();
            if let Some(twice) = (1..instances.len()).find(|&i| instances[..i].contains(&instances[i])) {
                return Err(Error::Usage(format!("worker {} is named twice", self.workers[twice])));
            }
            let Some(busy) = answers.iter().position(Result::is_err) else {
                return Ok(answers.into_iter().flatten().collect());
            };
            // Letting go of all, and at random moments, keeps two drivers from each holding half.
            drop(answers);
            if began.elapsed() > PATIENCE {
                return Err(Error::Failed(format!("worker {} is busy with another job", self.workers[busy])));
            }
            self.progress.begin(&format!("wait for {}", self.workers[busy]), 0);
            self.progress.advance(0)?;
            std::thread::sleep(Duration::from_millis(fastrand::u64(50..300)));
        }
    }

    /// The worker, or its instance number if it is busy.
    fn reserve(&self, address: &str) -> Result<Result<Reserved, u64>> {
        let call = || {
            let stream = handshake::connect(address, self.secret)?;
            stream.set_write_timeout(Some(SILENCE))?;
            protocol::send(&stream, &Call::Reserve, &[])?;
            match protocol::receive(&stream)?.0 {
                Answer::Ready { job, threads, instance } => Ok(Ok(Reserved { stream, job, threads, instance })),
                Answer::Busy { instance } => Ok(Err(instance)),
                _ => Err(std::io::ErrorKind::InvalidData.into()),
            }
        };
        call().map_err(|cause| lost(address, &cause))
    }

    fn listen(
        &self,
        index: usize,
        stream: &TcpStream,
        output: &dyn Fn(Vec<u8>) -> Result<()>,
        events: &Sender<(usize, Event)>,
    ) {
        loop {
            let event = match protocol::receive(stream) {
                Ok((Answer::Progress(stage, notes), _)) => {
                    notes.into_iter().for_each(|note| self.progress.note(note));
                    Event::Stage(stage)
                }
                Ok((Answer::Output, bytes)) => match output(bytes) {
                    Ok(()) => continue,
                    Err(error) => Event::Broken(error),
                },
                Ok((Answer::Done(report, usage), _)) => Event::Done(Finished { report, usage }),
                Ok((Answer::Failed(error), _)) => Event::Failed(error),
                Ok((Answer::Busy { .. } | Answer::Ready { .. }, _)) => continue,
                Err(cause) => Event::Broken(lost(&self.workers[index], &cause)),
            };
            let is_last = !matches!(event, Event::Stage(_));
            if events.send((index, event)).is_err() || is_last {
                return;
            }
        }
    }

    fn watch(&self, events: &Receiver<(usize, Event)>) -> Result<Vec<Finished>> {
        let mut done: Vec<Option<Finished>> = self.workers.iter().map(|_| None).collect();
        let mut stages: Vec<Option<Stage>> = vec![None; self.workers.len()];
        let mut blame: Option<(Error, Instant)> = None;
        while done.iter().any(Option::is_none) {
            self.progress.advance(0)?;
            if let Some((error, _)) = blame.take_if(|(_, since)| since.elapsed() > GRACE) {
                return Err(error);
            }
            match events.recv_timeout(HEARTBEAT) {
                Ok((index, Event::Stage(stage))) => {
                    stages[index] = stage;
                    self.show(&stages);
                }
                Ok((index, Event::Done(finished))) => done[index] = Some(finished),
                Ok((_, Event::Failed(error @ Error::Lost { .. }))) => _ = blame.get_or_insert((error, Instant::now())),
                Ok((index, Event::Failed(Error::Interrupted))) => {
                    let dropped =
                        Error::Lost { address: self.workers[index].clone(), reason: "it dropped the job".into() };
                    blame.get_or_insert((dropped, Instant::now()));
                }
                Ok((index, Event::Failed(Error::Failed(message)))) => {
                    return Err(Error::Failed(format!("worker {}: {message}", self.workers[index])));
                }
                Ok((_, Event::Failed(error) | Event::Broken(error))) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(done.into_iter().flatten().collect())
    }

    /// Shows the first worker's stage, summed over the workers that are in it, and where each one is.
    fn show(&self, stages: &[Option<Stage>]) {
        let Some(first) = stages.iter().flatten().next() else { return };
        let same = || stages.iter().flatten().filter(|stage| stage.name == first.name);
        self.progress.begin(&first.name, same().map(|stage| stage.total).sum());
        let _ = self.progress.advance(same().map(|stage| stage.done).sum());
        let place = |(worker, stage): (&String, &Option<Stage>)| {
            stage.as_ref().map(|stage| {
                format!("{worker} {} {}%", stage.name, 100 * stage.done.min(stage.total) / stage.total.max(1))
            })
        };
        self.progress.detail(self.workers.iter().zip(stages).filter_map(place).collect::<Vec<_>>().join(", "));
    }
}
