//! What a driver and a worker say to each other. The job's own data goes between workers, over timely.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use recoflow_data::Stage;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

pub(super) const HEARTBEAT: Duration = Duration::from_millis(250);

/// Whoever is silent for this long is lost.
pub(super) const SILENCE: Duration = Duration::from_secs(10);

const MAX_FRAME: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    /// From a driver: take this worker for a job.
    Reserve,
    /// From another worker: the connection for one of the job's dataflows.
    Join {
        job: u64,
        dataflow: usize,
        from: usize,
    },
    Start(Plan),
    Alive,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Plan {
    pub addresses: Vec<String>,
    /// What each worker called the job when it was reserved.
    pub jobs: Vec<u64>,
    pub index: usize,
    /// Threads that each worker gives to a dataflow.
    pub threads: usize,
    pub memory: Option<usize>,
    pub work: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Busy {
        instance: u64,
    },
    Ready {
        job: u64,
        threads: usize,
        instance: u64,
    },
    Progress(Option<Stage>, Vec<String>),
    /// The frame's bytes are output for the driver.
    Output,
    Done(serde_json::Value, Usage),
    Failed(Error),
}

/// What a job cost one worker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub worker: String,
    pub seconds: f64,
    /// Absent where the system does not tell.
    pub peak_memory_bytes: Option<u64>,
    pub bytes_sent: u64,
}

/// A frame is two lengths, a JSON message, and raw bytes.
pub(super) fn send(mut stream: &TcpStream, message: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    stream.write_all(&[&(json.len() as u64).to_le_bytes(), &(bytes.len() as u64).to_le_bytes(), &json[..]].concat())?;
    stream.write_all(bytes)
}

pub(super) fn receive<T: DeserializeOwned>(mut stream: &TcpStream) -> io::Result<(T, Vec<u8>)> {
    stream.set_read_timeout(Some(SILENCE))?;
    let mut lengths = [[0; 8]; 2];
    stream.read_exact(lengths.as_flattened_mut())?;
    let mut part = |length| {
        let length =
            Some(u64::from_le_bytes(length)).filter(|&length| length <= MAX_FRAME).ok_or(io::ErrorKind::InvalidData)?;
        let mut bytes = vec![0; length as usize];
        stream.read_exact(&mut bytes).map(|()| bytes)
    };
    Ok((serde_json::from_slice(&part(lengths[0])?)?, part(lengths[1])?))
}

/// A worker that cannot be reached, in plain words.
pub(super) fn lost(address: &str, cause: &io::Error) -> Error {
    let reason = match cause.kind() {
        io::ErrorKind::PermissionDenied => return Error::Failed(format!("worker {address} cannot be used: {cause}")),
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "it does not answer".into(),
        io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
        _ => cause.to_string(),
    };
    Error::Lost { address: address.to_owned(), reason }
}
