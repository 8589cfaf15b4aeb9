//! The sources that stream and the archiver, each on a thread of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use recoflow_data::Progress;
use recoflow_data::log::{Account, Rule};
use recoflow_intake::{Archive, Inlet, Journal, Stream, check_sources};
use recoflow_publisher::{Patience, Shelf};
use tokio::sync::watch;

use super::intake_error;
use super::threads::{runtime, spawn};
use crate::{Context, Result};

/// The archiver tries again in its next round, and a shutdown should not wait long for a store that is down.
const PATIENCE: Patience = Patience { limit: Duration::from_secs(5), retries: 2 };

/// Runs until it is dropped. Then the sources stop, and what waits in the journal is archived.
pub struct Inflow {
    inlets: BTreeMap<String, Arc<Inlet>>,
    stop: watch::Sender<bool>,
    sources: Vec<JoinHandle<()>>,
    /// What ends a round early, what ends the pause between rounds, and the thread.
    archiver: Option<(Arc<Progress>, mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Context {
    /// Fails only on wrong settings: a broker or a store that is down is tried again, with a note to the progress.
    /// A host that only ships its log files has no need for `archives`.
    pub fn start_inflow(&self, shelf: &Shelf, archives: bool) -> Result<Inflow> {
        check_sources(&self.settings.log).map_err(intake_error)?;
        let (journal, actions) = (Journal::new(shelf), Rule::new(&self.settings.rating)?.actions);
        let (mut inlets, mut streams, archive) = (BTreeMap::new(), Vec::new(), self.archive()?);
        for (source, name) in self.settings.log.iter().filter_map(|source| Some((source, source.name.clone()?))) {
            let inlet = Arc::new(Inlet::new(&name, &journal, &self.progress));
            if let Some(stream) = Stream::new(source, &actions, Arc::clone(&inlet)).map_err(intake_error)? {
                streams.push((name.clone(), stream));
                inlets.insert(name, inlet);
            }
        }
        let mut inflow = Inflow { inlets, stop: watch::Sender::new(false), sources: Vec::new(), archiver: None };
        for (name, stream) in streams {
            let (runtime, stop) = (runtime()?, inflow.stop.subscribe());
            inflow.sources.push(spawn(&name, move || runtime.block_on(stream.run(stop)))?);
        }
        if let Some(every) = self.settings.stream.archive_every.0.filter(|_| archives) {
            let (journal, notes) = (Journal::new(&shelf.with_patience(PATIENCE)), Arc::clone(&self.progress));
            let (round, (running, stopped)) = (Arc::<Progress>::default(), mpsc::channel());
            let archiver = Archiver { archive, journal, notes, round: Arc::clone(&round), said: String::new() };
            let thread = spawn("archive", move || archiver.run(Duration::from_millis(every as u64), &stopped))?;
            inflow.archiver = Some((round, running, thread));
        }
        Ok(inflow)
    }
}

impl Inflow {
    /// What has become of the rows that each source has read in this process.
    pub fn accounts(&self) -> BTreeMap<String, Account> {
        self.inlets.iter().map(|(name, inlet)| (name.clone(), inlet.account())).collect()
    }
}

impl Drop for Inflow {
    fn drop(&mut self) {
        self.stop.send_replace(true);
        self.sources.drain(..).for_each(|thread| drop(thread.join()));
        if let Some((round, running, thread)) = self.archiver.take() {
            round.cancel();
            drop(running);
            let _ = thread.join();
        }
    }
}

struct Archiver {
    archive: Archive,
    journal: Journal,
    notes: Arc<Progress>,
    round: Arc<Progress>,
    /// The last note, which is not repeated.
    said: String,
}

impl Archiver {
    fn run(mut self, every: Duration, stopped: &mpsc::Receiver<()>) {
        while stopped.recv_timeout(every) == Err(RecvTimeoutError::Timeout) {
            let outcome = self.archive.tend(&self.journal, &self.round, false);
            if !self.round.is_cancelled() {
                self.report(outcome);
            }
        }
        self.report(self.archive.tend(&self.journal, &Progress::default(), true));
    }

    fn report(&mut self, outcome: recoflow_intake::Result<Option<String>>) {
        let note = match outcome {
            Ok(None) => String::new(),
            Ok(Some(place)) => format!("events are archived in {place}, and not here"),
            Err(error) => format!("cannot archive events, so the store keeps them: {error}"),
        };
        if note != std::mem::replace(&mut self.said, note.clone()) && !note.is_empty() {
            self.notes.note(note);
        }
    }
}
