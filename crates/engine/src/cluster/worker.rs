//! A worker: it stays up, runs one job at a time, and drops a job when its driver falls silent.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use recoflow_data::{Progress, lock};
use serde_json::Value;

use super::Mesh;
use super::handshake::{self, Secret};
use super::mesh::Joined;
use super::protocol::{self, Answer, Call, HEARTBEAT, Plan, Usage};
use crate::{Error, Result, Team};

/// Connections that have not yet proved the secret. More are dropped unread.
const MAX_STRANGERS: usize = 256;

/// Passes a block of output to the driver.
pub type Emit<'a> = &'a (dyn Fn(Vec<u8>) -> Result<()> + Sync);

/// What a worker's front end provides.
pub trait Handler: Sync {
    /// Does this worker's share of a job.
    fn work(&self, team: &Team, job: Value, emit: Emit<'_>) -> Result<Value>;

    /// Hears of jobs and refused connections.
    fn log(&self, line: &str);
}

pub struct WorkerServer {
    listener: TcpListener,
    secret: Secret,
    threads: usize,
    memory: usize,
    /// Tells a driver that two addresses are one worker.
    instance: u64,
    /// The job that holds this worker, and where its other workers' connections go.
    current: Mutex<Option<(u64, Sender<Joined>)>>,
    strangers: AtomicUsize,
}

impl WorkerServer {
    pub fn bind(address: &str, secret: Secret, threads: usize, memory: usize) -> Result<WorkerServer> {
        let unusable = |e| Error::Failed(format!("cannot listen on {address}: {e}"));
        let addresses: Vec<SocketAddr> = std::net::ToSocketAddrs::to_socket_addrs(address).map_err(unusable)?.collect();
        if secret.is_empty() && !addresses.iter().all(|address| address.ip().is_loopback()) {
            return Err(Error::Usage(format!("to listen on {address}, beyond loopback, set {}", Secret::VARIABLE)));
        }
        let listener = TcpListener::bind(&addresses[..]).map_err(unusable)?;
        let (current, strangers) = Default::default();
        Ok(WorkerServer { listener, secret, threads, memory, instance: fastrand::u64(..), current, strangers })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves for as long as the process lives.
    pub fn serve(&self, handler: &impl Handler) {
        std::thread::scope(|scope| {
            loop {
                match self.listener.accept() {
                    Ok(_) if self.strangers.load(Relaxed) >= MAX_STRANGERS => {}
                    Ok((stream, from)) => {
                        self.strangers.fetch_add(1, Relaxed);
                        scope.spawn(move || {
                            self.attend(stream, handler).map_err(|e| handler.log(&format!("refused {from}: {e}")))
                        });
                    }
                    // Out of file descriptors, most likely, which passes.
                    Err(_) => std::thread::sleep(HEARTBEAT),
                }
            }
        })
    }

    fn attend(&self, stream: TcpStream, handler: &impl Handler) -> io::Result<()> {
        let proved = handshake::accept(&stream, &self.secret);
        self.strangers.fetch_sub(1, Relaxed);
        match proved.and_then(|()| protocol::receive(&stream))?.0 {
            Call::Join { job, dataflow, from } => {
                let current = lock(&self.current).clone().filter(|(current, _)| *current == job);
                let delivered = current.and_then(|(_, joined)| joined.send(((dataflow, from), stream)).ok());
                delivered.ok_or_else(|| io::Error::other("its job has ended"))
            }
            Call::Reserve => {
                let (job, (joining, joined)) = (fastrand::u64(..), mpsc::channel());
                if lock(&self.current).get_or_insert((job, joining)).0 != job {
                    return protocol::send(&stream, &Answer::Busy { instance: self.instance }, &[]);
                }
                let answer = self.take_job(&stream, job, joined, handler);
                // Free before the driver hears, so that its next job finds this worker ready.
                *lock(&self.current) = None;
                if let Ok(answer) = answer
                    && protocol::send(&stream, &answer, &[]).is_ok()
                {
                    // Closing with a heartbeat unread would reset the connection, and could lose the answer.
                    while protocol::receive::<Call>(&stream).is_ok() {}
                }
                Ok(())
            }
            Call::Start(_) | Call::Alive => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    fn take_job(
        &self,
        stream: &TcpStream,
        job: u64,
        joined: mpsc::Receiver<Joined>,
        handler: &impl Handler,
    ) -> io::Result<Answer> {
        protocol::send(stream, &Answer::Ready { job, threads: self.threads, instance: self.instance }, &[])?;
        let mut plan: Plan = loop {
            if let (Call::Start(plan), _) = protocol::receive(stream)? {
                break plan;
            }
        };
        let (began, work, progress) = (Instant::now(), plan.work.take(), Arc::new(Progress::default()));
        let (budget, worker) = (plan.memory.unwrap_or(usize::MAX).min(self.memory), plan.addresses[plan.index].clone());
        handler.log(&format!(
            "job from {} began, as worker {} of {}",
            stream.peer_addr()?,
            plan.index + 1,
            plan.addresses.len()
        ));
        let mesh = Arc::new(Mesh::new(plan, self.secret.clone(), Arc::clone(&progress), joined));
        // Linux resets the peak on this word.
        let _ = std::fs::write("/proc/self/clear_refs", "5");

        let (listening, stopping) = (stream.try_clone()?, Arc::downgrade(&mesh));
        std::thread::spawn(move || {
            while protocol::receive::<Call>(&listening).is_ok() {}
            if let Some(mesh) = stopping.upgrade() {
                mesh.close();
                let _ = listening.shutdown(Shutdown::Both);
            }
        });
        let writer = Mutex::new(stream);
        let tell = |answer: &Answer, bytes: &[u8]| {
            protocol::send(&lock(&writer), answer, bytes).map_err(|_| Error::Interrupted)
        };
        let report = || tell(&Answer::Progress(progress.stage(), progress.take_notes()), &[]);
        let outcome = std::thread::scope(|scope| {
            let (_working, ended) = mpsc::channel::<()>();
            scope.spawn(
                move || while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) && report().is_ok() {},
            );
            self.run(&mesh, &progress, budget, |team| handler.work(team, work, &|bytes| tell(&Answer::Output, &bytes)))
        });
        let _ = report();

        let outcome = outcome.map_err(|error| mesh.fault().filter(|_| error == Error::Interrupted).unwrap_or(error));
        let seconds = began.elapsed().as_secs_f64();
        handler.log(
            &outcome.as_ref().map_or_else(|e| format!("job ended: {e}"), |_| format!("job done in {seconds:.1} s")),
        );
        let usage =
            Usage { worker, seconds, peak_memory_bytes: peak_memory(), bytes_sent: mesh.bytes_sent.load(Relaxed) };
        Ok(outcome.map_or_else(Answer::Failed, |report| Answer::Done(report, usage)))
    }

    /// Runs a job on threads of its own, whose memory goes when they do.
    fn run(
        &self,
        mesh: &Arc<Mesh>,
        progress: &Arc<Progress>,
        budget: usize,
        work: impl FnOnce(&Team) -> Result<Value> + Send,
    ) -> Result<Value> {
        let job = || {
            let team = Team::in_cluster(Arc::clone(progress), budget, Arc::clone(mesh));
            let crashed = |_| Err(Error::Failed("the job crashed; the worker's log says where".into()));
            // Dropping the team waits for the other workers to finish, unless the mesh is closed first.
            catch_unwind(AssertUnwindSafe(|| work(&team))).unwrap_or_else(crashed).inspect_err(|_| mesh.close())
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads);
        pool.build_scoped(rayon::ThreadBuilder::run, |pool| pool.install(job))
            .map_err(|e| Error::Failed(e.to_string()))?
    }
}

fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    kilobytes.parse::<u64>().ok().map(|kilobytes| kilobytes * 1024)
}
