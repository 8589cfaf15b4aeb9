//! The thread that appends. All that came while it waited for the store goes in its next round trip.

use std::sync::Arc;
use std::time::{Duration, Instant};

use recoflow_publisher::{Op, Patience, Shelf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::event::VERSION;
use crate::journal::{APPENDED, stream};
use crate::{Error, Result, SHARDS};

/// Bytes that may wait for the store. Past this, sources pause and posts are refused.
const ROOM: usize = 32 << 20;

/// A round trip takes no further appends once it has this many bytes.
const ROUND: usize = 1 << 20;

const AT_ONCE: Duration = Duration::from_millis(100);

/// What a waiting append costs beside its own bytes.
const OVERHEAD: usize = 1024;

/// Someone may be waiting for an answer to a post, and sources try again by themselves.
const PATIENCE: Patience = Patience { limit: Duration::from_secs(5), retries: 2 };

struct Append {
    runs: [Vec<u8>; SHARDS],
    done: oneshot::Sender<Result<()>>,
    room: OwnedSemaphorePermit,
}

/// Its thread ends when it is dropped.
pub(crate) struct Writer {
    queue: mpsc::UnboundedSender<Append>,
    room: Arc<Semaphore>,
}

impl Writer {
    pub fn start(shelf: &Shelf) -> Result<Writer> {
        let failed = |cause| Error::Failed(format!("cannot start the journal's thread: {cause}"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let ((queue, appends), shelf) = (mpsc::unbounded_channel(), shelf.with_patience(PATIENCE));
        let thread = std::thread::Builder::new().name("journal".into());
        thread.spawn(move || runtime.block_on(serve(&shelf, appends))).map_err(failed)?;
        Ok(Writer { queue, room: Arc::new(Semaphore::new(ROOM)) })
    }

    pub async fn write(&self, runs: [Vec<u8>; SHARDS], may_wait: bool) -> Result<()> {
        let (room, bytes) = (Arc::clone(&self.room), runs.iter().map(Vec::len).sum::<usize>());
        let size = (bytes + OVERHEAD).min(ROOM) as u32;
        let room =
            if may_wait { room.acquire_many_owned(size).await.ok() } else { room.try_acquire_many_owned(size).ok() };
        let (done, outcome) = oneshot::channel();
        // If the thread is gone, the answer's channel closes.
        let _ = self.queue.send(Append { runs, done, room: room.ok_or(Error::Overloaded)? });
        outcome.await.unwrap_or_else(|_| Err(Error::Failed("the journal's thread has ended".into())))
    }
}

async fn serve(shelf: &Shelf, mut appends: mpsc::UnboundedReceiver<Append>) {
    while let Some(first) = appends.recv().await {
        let (mut entries, mut waiting) = (<[Vec<u8>; SHARDS]>::default(), Vec::new());
        let (mut next, mut size) = (Some(first), 0);
        while let Some(Append { runs, done, room }) = next {
            for (entry, runs) in entries.iter_mut().zip(&runs).filter(|(_, runs)| !runs.is_empty()) {
                entry.extend(entry.is_empty().then_some(VERSION));
                entry.extend_from_slice(runs);
                size += runs.len();
            }
            waiting.push((done, room));
            next = if size < ROUND { appends.try_recv().ok() } else { None };
        }
        let filled = entries.into_iter().enumerate().filter(|(_, entry)| !entry.is_empty());
        let ops = filled.map(|(shard, value)| Op::Append { key: stream(shelf, shard), value, cap: None });
        let ops = Vec::from_iter(ops);
        let (began, mut outcome) = (Instant::now(), shelf.run(ops.clone()).await);
        // A connection that was closed while idle fails at once. Sending again is safe, since readers drop repeats.
        if outcome.is_err() && began.elapsed() < AT_ONCE {
            outcome = shelf.run(ops).await;
        }
        let outcome = outcome.map(drop).map_err(Error::from);
        APPENDED.send_replace(());
        waiting.into_iter().for_each(|(done, _room)| drop(done.send(outcome.clone())));
    }
}
