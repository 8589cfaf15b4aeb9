//! Where a command runs: on this machine's threads, or on workers, trying again when one is lost.

use std::sync::Arc;

use recoflow_data::Progress;
use recoflow_data::storage::Location;
use recoflow_engine::cluster::{Driver, Secret};
use recoflow_engine::{Model, Team};
use recoflow_publisher::{Generation, Shelf};

use crate::job::{Emitted, Job, Outcome};
use crate::upkeep::publish::store_error;
use crate::{Error, Result, Settings, memory, settings};

const MAX_THREADS: usize = 1024;

pub struct Context {
    pub settings: Settings,
    pub progress: Arc<Progress>,
    pool: rayon::ThreadPool,
}

/// One try at a job.
pub(crate) struct Attempt<'a> {
    context: &'a Context,
    workers: Vec<String>,
    /// Files that an earlier try could not split between workers.
    whole: Vec<String>,
}

impl Context {
    pub fn new(settings: Settings, progress: Arc<Progress>) -> Result<Context> {
        let threads = settings.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Usage(format!("`threads` must be from 1 to {MAX_THREADS}")));
        }
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        Ok(Context {
            settings,
            progress,
            pool: pool.map_err(|e| Error::Failed(format!("cannot start {threads} threads: {e}")))?,
        })
    }

    pub(crate) fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    /// Works on this machine, as a team of one.
    pub fn alone<T: Send>(&self, work: impl FnOnce(&Team) -> Result<T> + Send) -> Result<T> {
        self.pool.install(|| {
            let mut team = Team::alone(Arc::clone(&self.progress));
            team.fetch_budget = self.settings.cluster.memory.map_or(usize::MAX, |size| size.0);
            work(&team)
        })
    }

    /// Calls `work` until it succeeds, or fails in a way that another try would not mend. Each try must write to
    /// drafts of its own, since a worker that was given up may still be writing.
    pub(crate) fn attempts<T>(&self, work: impl Fn(&Attempt<'_>) -> Result<T>) -> Result<T> {
        let mut attempt = Attempt { context: self, workers: self.settings.cluster.workers.clone(), whole: Vec::new() };
        loop {
            match work(&attempt) {
                Err(Error::Unsplittable(file)) if !attempt.whole.contains(&file) => attempt.whole.push(file),
                Err(Error::Lost { address, reason })
                    if self.settings.cluster.retry
                        && attempt.workers.len() > 1
                        && attempt.workers.contains(&address) =>
                {
                    attempt.workers.retain(|worker| *worker != address);
                    let (lost, rest) = (Error::Lost { address, reason }, attempt.workers.join(", "));
                    self.progress.note(format!("{lost}; trying again on {rest}"));
                }
                outcome => return outcome,
            }
        }
    }

    /// A file or folder in the data folder.
    pub(crate) fn in_dir(&self, name: &str) -> Location {
        Location::Disk(self.settings.dir().join(name))
    }

    pub(crate) fn shelf(&self) -> Result<Shelf> {
        let store = &self.settings.store;
        Shelf::open(&store.url, &self.settings.dir().join("store"), &store.prefix).map_err(store_error)
    }

    /// Takes what a job passes back while it runs.
    pub(crate) fn receive(&self, emitted: Emitted, generation: Option<&Generation<'_>>) -> Result<()> {
        let rejects = self.in_dir("rejects.jsonl");
        match emitted {
            Emitted::Lists(batch) => {
                generation.map_or(Ok(()), |generation| generation.add(&batch).map_err(store_error))
            }
            Emitted::Stored(receipt) => {
                generation.map_or(Ok(()), |generation| generation.note(&receipt).map_err(store_error))
            }
            Emitted::Rejects(listing) if listing.is_empty() => {
                Ok(rejects.file()?.map_or(Ok(()), |_| rejects.delete())?)
            }
            Emitted::Rejects(listing) => {
                self.progress.note(format!("the malformed rows are listed in {rejects}"));
                Ok(rejects.write(listing.as_bytes())?)
            }
        }
    }
}

/// Reads a model for use with this host's instructions.
pub(crate) fn load_model(team: &Team, folder: &Location, with_seen: bool) -> Result<Model> {
    team.progress.begin("read model", 0);
    let mut model = Model::load(team, folder, with_seen)?;
    model.params.isa = settings::isa()?;
    memory::give_back(model.ratings.matrix.entries() + model.users.len());
    Ok(model)
}

impl Attempt<'_> {
    /// How many parts each output will have.
    pub fn parts(&self) -> usize {
        self.workers.len().max(1)
    }

    /// Runs a job. Lists that it makes for publishing go to `generation`.
    pub fn execute(&self, mut job: Job, generation: Option<&Generation<'_>>) -> Result<Outcome> {
        let Context { settings, progress, .. } = self.context;
        let receive = |emitted| self.context.receive(emitted, generation);
        if self.workers.is_empty() {
            return self.context.alone(|team| job.work(team, settings.dir(), &receive));
        }
        job.for_workers(&self.whole);
        job.ticket = generation.and_then(Generation::ticket);
        let garbled = |e| Error::Failed(format!("a worker's message is garbled: {e}"));
        let (secret, memory) = (&Secret::from_env(), settings.cluster.memory.map(|size| size.0));
        let output = |bytes: Vec<u8>| {
            receive(Emitted::from_bytes(&bytes).ok_or(Error::Failed("a worker's output is garbled".into()))?)
        };
        let mut finished = Driver { workers: &self.workers, secret, memory, progress }
            .run(&serde_json::to_value(job).map_err(garbled)?, &output)?;
        // The workers have pooled what they know, so the first speaks for all.
        let mut outcome: Outcome = serde_json::from_value(finished[0].report.take()).map_err(garbled)?;
        outcome.report.workers = finished.into_iter().map(|worker| worker.usage).collect();
        Ok(outcome)
    }
}
