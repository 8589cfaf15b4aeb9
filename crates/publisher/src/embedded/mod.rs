//! The store in a local folder, on LMDB: durable, and shared by any number of processes on one host.
//!
//! Reads run on the caller's thread. Writes go to one thread, which commits all that are waiting together, so that
//! they share a wait for the disk.

mod read;
mod table;
mod write;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use heed::{CommitOrAbort, Env, EnvOpenOptions, RoTxn, WithoutTls};
use recoflow_data::{lock, time};
use tokio::sync::oneshot;

use self::table::{Fault, Table};
use crate::store::Cursor;
use crate::{Error, Key, Op, Patience, Reply, Result};

/// Address space, and so the limit of the store's size. The file grows only as it is filled.
const MAP_BYTES: usize = 1 << 40;

/// Reads at one instant, over all processes.
const READERS: u32 = 4096;

const FORMAT: (&[u8], &[u8]) = (b"format", b"1");

/// A commit takes no more requests once it has this many operations, so that other processes get their turn.
const COMMIT_OPS: usize = 50_000;

const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// LMDB must not be opened twice in a process, so all who use a folder share one store.
static OPEN: Mutex<Vec<(PathBuf, Weak<Embedded>)>> = Mutex::new(Vec::new());

type Request = (Vec<Op>, oneshot::Sender<Result<Vec<Reply>>>);

pub(crate) struct Embedded {
    file: File,
    writer: Option<(Sender<Request>, JoinHandle<()>)>,
}

#[derive(Clone)]
struct File {
    folder: PathBuf,
    env: Env<WithoutTls>,
    table: Table,
}

fn describe(folder: &Path) -> String {
    format!("the embedded store in {}", folder.display())
}

fn failure(folder: &Path, fault: impl Into<Fault>) -> Error {
    let cause = match fault.into() {
        // LMDB reports a write that was cut short as EIO.
        Fault::Lmdb(heed::Error::Io(e)) if e.raw_os_error() == Some(5) => format!("{e}; is the disk full?"),
        fault => fault.to_string(),
    };
    Error::Store { store: describe(folder), cause }
}

impl Embedded {
    pub fn open(folder: &Path) -> Result<Arc<Embedded>> {
        let failed = |cause| failure(folder, heed::Error::Io(cause));
        let real = std::fs::create_dir_all(folder).and_then(|()| folder.canonicalize()).map_err(failed)?;
        let mut open = lock(&OPEN);
        open.retain(|(_, store)| store.strong_count() > 0);
        if let Some(store) = open.iter().find(|(path, _)| *path == real).and_then(|(_, store)| store.upgrade()) {
            return Ok(store);
        }
        // Another thread may be closing it just now.
        heed::env_closing_event(&real).inspect(|closing| closing.wait());
        let file = File::open(folder).map_err(|fault| failure(folder, fault))?;
        let ((requests, queue), own) = (mpsc::channel(), file.clone());
        let thread = std::thread::Builder::new().name("store writer".into()).spawn(move || own.serve(&queue));
        let store = Arc::new(Embedded { file, writer: Some((requests, thread.map_err(failed)?)) });
        open.push((real, Arc::downgrade(&store)));
        Ok(store)
    }

    pub fn describe(&self) -> String {
        describe(&self.file.folder)
    }

    pub async fn run(&self, ops: Vec<Op>, patience: Patience) -> Result<Vec<Reply>> {
        if ops.iter().all(Op::is_read) {
            return self.file.read(|txn, now| ops.iter().map(|op| self.file.table.read(txn, op, now)).collect());
        }
        let (reply, replied) = oneshot::channel();
        // If the writer is gone, the reply's channel closes.
        let _ = self.writer.as_ref().map(|(requests, _)| requests.send((ops, reply)));
        match tokio::time::timeout(patience.limit, replied).await {
            Ok(Ok(replies)) => replies,
            _ => Err(Error::Store { store: self.describe(), cause: "it does not answer".into() }),
        }
    }

    pub fn count(&self, keys: &[Key]) -> Result<usize> {
        self.file.read(|txn, now| keys.iter().map(|key| self.file.table.exists(txn, key, now).map(usize::from)).sum())
    }

    pub fn scan(&self, start: &str, cursor: &mut Cursor) -> Result<Vec<Key>> {
        self.file.read(|txn, _| self.file.table.scan(txn, start, cursor))
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some((requests, thread)) = self.writer.take() {
            drop(requests);
            let _ = thread.join();
        }
    }
}

impl File {
    fn open(folder: &Path) -> Result<File, Fault> {
        let mut options = EnvOpenOptions::new().read_txn_without_tls();
        #[allow(unsafe_code)]
        // SAFETY: The mapped file must change only through LMDB. The folder is the store's own, locking is left on,
        // and heed refuses to open one environment twice in a process.
        let env = unsafe { options.map_size(MAP_BYTES).max_readers(READERS).open(folder) }?;
        // A reader that was killed would keep old pages from being used again.
        env.clear_stale_readers()?;
        let table = env.open_databases_and_commit(env.read_txn()?, |opener, txn| {
            opener.open_database(txn, None).map(CommitOrAbort::<_, ()>::Commit)
        })?;
        let table = Table(table.unwrap_commit().ok_or(heed::Error::Mdb(heed::MdbError::NotFound))?);
        let is_known = table.0.get(&*env.read_txn()?, FORMAT.0)?.map(|format| format == FORMAT.1);
        match is_known {
            Some(true) => {}
            Some(false) => return Err(Fault::Misuse("its format is newer than this release")),
            None => {
                let mut txn = env.write_txn()?;
                table.0.put(&mut txn, FORMAT.0, FORMAT.1)?;
                txn.commit()?;
            }
        }
        Ok(File { folder: folder.to_owned(), env, table })
    }

    fn read<T>(&self, read: impl FnOnce(&RoTxn<'_>, u64) -> Result<T, Fault>) -> Result<T> {
        let txn = self.env.read_txn().map_err(|cause| failure(&self.folder, cause))?;
        read(&txn, time::now() as u64).map_err(|fault| failure(&self.folder, fault))
    }

    /// Commits requests until the store is dropped, and frees expired keys between them.
    fn serve(&self, queue: &Receiver<Request>) {
        let mut is_behind = false;
        loop {
            let first = match queue.recv_timeout(if is_behind { Duration::ZERO } else { SWEEP_EVERY }) {
                Ok(request) => Some(request),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let (mut requests, mut size) = (Vec::from_iter(first), 0);
            while let Some(request) = (size < COMMIT_OPS).then(|| queue.try_recv().ok()).flatten() {
                size += request.0.len();
                requests.push(request);
            }
            let has_expired = || self.read(|txn, now| self.table.next_due(txn, now)).is_ok_and(|due| due.is_some());
            if requests.is_empty() && !has_expired() {
                is_behind = false;
                let _ = self.env.clear_stale_readers();
                continue;
            }
            let outcome = self.commit(&requests).map_err(|fault| failure(&self.folder, fault));
            is_behind = outcome.is_ok() && has_expired();
            let replies = outcome.unwrap_or_else(|error| vec![Err(error); requests.len()]);
            requests.into_iter().zip(replies).for_each(|((_, reply), replies)| drop(reply.send(replies)));
        }
    }

    fn commit(&self, requests: &[Request]) -> Result<Vec<Result<Vec<Reply>>>, Fault> {
        let mut txn = self.env.write_txn()?;
        let (now, mut all) = (time::now() as u64, Vec::with_capacity(requests.len()));
        for (ops, reply) in requests {
            // Whoever stopped waiting was told that the write failed.
            let ops = if reply.is_closed() { &[][..] } else { ops };
            match ops.iter().map(|op| self.table.write(&mut txn, op, now)).collect() {
                Err(fault @ Fault::Lmdb(_)) => return Err(fault),
                replies => all.push(replies.map_err(|fault| failure(&self.folder, fault))),
            }
        }
        self.table.sweep(&mut txn, now, 1000 + requests.iter().map(|(ops, _)| ops.len()).sum::<usize>())?;
        txn.commit()?;
        Ok(all)
    }
}
