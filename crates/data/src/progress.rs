//! How far a job has come, for whoever shows it, and the flag that asks it to stop.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Debug, Default)]
pub struct Progress {
    stage: Mutex<Option<(String, Instant)>>,
    detail: Mutex<String>,
    notes: Mutex<Vec<String>>,
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
}

/// The stage that is running. Its units are its own: bytes, iterations or users.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    pub done: u64,
    /// Zero if unknown.
    pub total: u64,
    pub seconds: f64,
    pub detail: String,
}

impl Stage {
    pub fn seconds_left(&self) -> Option<f64> {
        (self.done > 0 && self.total >= self.done).then(|| self.seconds * (self.total as f64 / self.done as f64 - 1.0))
    }
}

impl Progress {
    pub fn begin(&self, name: &str, total: u64) {
        let mut stage = lock(&self.stage);
        if stage.as_ref().is_none_or(|(running, _)| running != name) {
            *stage = Some((name.to_owned(), Instant::now()));
            lock(&self.detail).clear();
        }
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }

    /// No stage is running, as while a service waits.
    pub fn idle(&self) {
        *lock(&self.stage) = None;
    }

    /// Counts work as done, and fails if the job should stop.
    pub fn advance(&self, amount: u64) -> Result<()> {
        self.done.fetch_add(amount, Relaxed);
        if self.is_cancelled() { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn stage(&self) -> Option<Stage> {
        let (name, began) = lock(&self.stage).clone()?;
        let (done, total) = (self.done.load(Relaxed), self.total.load(Relaxed));
        Some(Stage { name, done, total, seconds: began.elapsed().as_secs_f64(), detail: lock(&self.detail).clone() })
    }

    /// Words to show beside this stage.
    pub fn detail(&self, detail: String) {
        *lock(&self.detail) = detail;
    }

    /// Something that the user should hear now, rather than in the final report.
    pub fn note(&self, note: String) {
        lock(&self.notes).push(note);
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.notes))
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }
}

/// Locks a mutex whose contents stay usable after a panic elsewhere.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
