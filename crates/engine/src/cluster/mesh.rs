//! The connections from one worker to the others in its job: a fresh set for each dataflow, all on the one port.

use std::any::Any;
use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};

use recoflow_data::{Progress, lock};
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};

use super::handshake::{self, Secret};
use super::link::Link;
use super::protocol::{self, Call, HEARTBEAT, Plan};
use crate::{Error, Result};

/// A dataflow's number, and a worker's.
type Turn = (usize, usize);

/// A connection that another worker opened.
pub(super) type Joined = (Turn, TcpStream);

pub(crate) struct Mesh {
    pub index: usize,
    pub addresses: Vec<String>,
    pub threads: usize,
    pub(super) bytes_sent: AtomicU64,
    jobs: Vec<u64>,
    secret: Secret,
    progress: Arc<Progress>,
    dataflows: AtomicUsize,
    /// Connections as they come, and those that came before their turn.
    joined: Mutex<(Receiver<Joined>, HashMap<Turn, TcpStream>)>,
    /// Nothing once the mesh is closed.
    sockets: Mutex<Option<Vec<Arc<TcpStream>>>>,
    fault: Mutex<Option<Error>>,
}

impl Mesh {
    pub(super) fn new(plan: Plan, secret: Secret, progress: Arc<Progress>, joined: Receiver<Joined>) -> Mesh {
        let Plan { index, addresses, threads, jobs, .. } = plan;
        let (joined, sockets) = (Mutex::new((joined, HashMap::new())), Mutex::new(Some(Vec::new())));
        let (bytes_sent, dataflows, fault) = Default::default();
        Mesh { index, addresses, threads, jobs, secret, progress, joined, sockets, bytes_sent, dataflows, fault }
    }

    /// Connects to every other worker, and starts timely's channels over that.
    pub fn connect(self: &Arc<Self>, threads: usize) -> Result<(Vec<AllocatorBuilder>, Box<dyn Any + Send>)> {
        let dataflow = self.dataflows.fetch_add(1, Relaxed);
        let mut links = Vec::new();
        for peer in 0..self.addresses.len() {
            let link = (peer != self.index).then(|| self.link(dataflow, peer)).transpose();
            links.push(link.map_err(|cause| {
                self.lose(peer, &cause);
                Error::Interrupted
            })?);
        }
        let hooks = Hooks::default();
        let local = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), hooks.spill.clone());
        let (builders, guard) = initialize_networking_from_sockets(local, links, self.index, threads, hooks)
            .map_err(|e| Error::Failed(format!("cannot start the threads of a dataflow: {e}")))?;
        Ok((builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(guard)))
    }

    /// The later worker calls the earlier. The earlier may wait long, as the driver tells it if the later is lost.
    fn link(self: &Arc<Self>, dataflow: usize, peer: usize) -> io::Result<Link> {
        let socket = Arc::new(if peer < self.index {
            let socket = handshake::connect(&self.addresses[peer], &self.secret)?;
            protocol::send(&socket, &Call::Join { job: self.jobs[peer], dataflow, from: self.index }, &[])?;
            socket
        } else {
            let (arriving, early) = &mut *lock(&self.joined);
            loop {
                match early.remove(&(dataflow, peer)) {
                    Some(socket) => break socket,
                    None if self.progress.is_cancelled() => return Err(io::ErrorKind::Interrupted.into()),
                    None => early.extend(arriving.recv_timeout(HEARTBEAT)),
                }
            }
        });
        lock(&self.sockets).as_mut().ok_or(io::ErrorKind::Interrupted)?.push(Arc::clone(&socket));
        Link::new(socket, Arc::clone(self), peer)
    }

    /// Ends the job because of a worker. Faults that follow from ending it are not noted.
    pub(super) fn lose(&self, peer: usize, cause: &io::Error) {
        if !self.progress.is_cancelled() {
            lock(&self.fault).get_or_insert_with(|| protocol::lost(&self.addresses[peer], cause));
        }
        self.close();
    }

    /// Cancels the job, and wakes every thread that waits on a connection.
    pub fn close(&self) {
        self.progress.cancel();
        lock(&self.sockets).take().into_iter().flatten().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    pub(super) fn fault(&self) -> Option<Error> {
        lock(&self.fault).clone()
    }
}
