//! `worker`: runs the jobs that drivers send, within the folders that it was started with.

use std::path::{Component, Path, PathBuf};

use recoflow_als::Peers;
use recoflow_data::read::Origin;
use recoflow_data::storage::Location;
use recoflow_engine::Team;
use recoflow_engine::cluster::{Emit, Handler, Secret, WorkerServer};
use recoflow_publisher::{Shelf, Ticket, Writer};
use serde_json::Value;

use crate::job::{Emitted, Job};
use crate::memory::host_memory;
use crate::upkeep::publish::store_error;
use crate::{Context, Error, Result};

pub struct Worker {
    server: WorkerServer,
    roots: Vec<String>,
    /// The URLs of the Redis servers that it may publish to. They may hold passwords.
    stores: Vec<String>,
    scratch: PathBuf,
}

impl Context {
    /// Listens on `address`. `roots` are folders, S3 prefixes, databases and stores; by default, the working folder.
    pub fn worker(&self, address: &str, roots: &[String]) -> Result<Worker> {
        let is_store = |root: &String| {
            root.contains("://") && ["redis", "valkey", "unix:"].iter().any(|scheme| root.starts_with(scheme))
        };
        let (mut stores, roots): (Vec<String>, Vec<String>) = roots.iter().cloned().partition(is_store);
        stores.extend(Some(self.settings.store.url.clone()).filter(is_store));
        let resolve = |root: &String| match root.contains("://") {
            true => Ok(root.trim_end_matches('/').to_owned()),
            false => Path::new(root)
                .canonicalize()
                .map(|path| path.display().to_string())
                .map_err(|e| Error::Usage(format!("--root {root}: {e}"))),
        };
        let roots = if roots.is_empty() {
            vec![resolve(&".".into())?]
        } else {
            roots.iter().map(resolve).collect::<Result<_>>()?
        };
        let memory = self.settings.cluster.memory.map_or_else(|| host_memory() / 4, |size| size.0);
        let server = WorkerServer::bind(address, Secret::from_env(), self.threads(), memory)?;
        Ok(Worker { server, roots, stores, scratch: self.settings.dir().to_owned() })
    }
}

impl Worker {
    /// Serves for as long as the process lives. `log` hears of the start, of jobs and of refusals.
    pub fn serve(&self, log: impl Fn(&str) + Sync) -> Result<()> {
        let address = self.server.address().map_err(|e| Error::Failed(e.to_string()))?;
        log(&format!("listening on {address}, for jobs under {}", self.roots.join(", ")));
        self.server.serve(&Service { worker: self, log });
        Ok(())
    }

    /// A job names no address: it is for whichever of this worker's own stores issued its ticket.
    fn writer(&self, ticket: &Ticket, log: &dyn Fn(&str)) -> Option<Writer> {
        let join = |url: &String| Writer::join(&Shelf::open(url, Path::new(""), &ticket.prefix)?, ticket);
        self.stores.iter().find_map(|url| join(url).inspect_err(|error| log(&error.to_string())).ok()?)
    }

    fn allow(&self, place: &str) -> Result<()> {
        let real = match Location::from(place) {
            _ if place.contains("://") => Some(place.to_owned()).filter(|url| !url.split('/').any(|part| part == "..")),
            Location::Disk(path) => real_path(&path).map(|path| path.display().to_string()),
            Location::S3(_) => None,
        };
        match real.is_some_and(|real| {
            self.roots
                .iter()
                .any(|root| Path::new(&real).starts_with(root) && real.contains("://") == root.contains("://"))
        }) {
            true => Ok(()),
            false => Err(Error::Failed(format!("{place} is outside the roots that it was started with; see --root"))),
        }
    }

    fn check(&self, job: &mut Job) -> Result<()> {
        let mut places = Vec::new();
        for pinned in job.logs().flat_map(|log| &log.sources) {
            let name = |origin: &Origin| origin.name(&pinned.source);
            places.extend(pinned.origins.iter().map(name));
        }
        let tables = job
            .lists
            .iter()
            .map(|step| &step.out)
            .chain(&job.ratings_out)
            .chain(job.ranked.iter().flat_map(|step| &step.lists_out))
            .map(|table| &table.draft);
        for draft in tables.chain(&job.model_out) {
            places.extend([draft.folder.to_string(), draft.part("", 0, "part").to_string()]);
        }
        places.iter().try_for_each(|place| self.allow(place))?;
        // A file inside a model's folder may be a link to somewhere else.
        job.folders().try_for_each(|folder| {
            self.allow(&folder.to_string())?;
            folder.files(2)?.iter().try_for_each(|file| self.allow(&file.location.to_string()))
        })
    }
}

/// A path with its links followed, though its end may not exist yet.
fn real_path(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let rest = path
        .strip_prefix(existing)
        .ok()
        .filter(|rest| rest.components().all(|part| matches!(part, Component::Normal(_))))?;
    Some(existing.canonicalize().ok()?.join(rest))
}

struct Service<'a, L> {
    worker: &'a Worker,
    log: L,
}

impl<L: Fn(&str) + Sync> Handler for Service<'_, L> {
    fn work(&self, team: &Team, job: Value, emit: Emit<'_>) -> Result<Value> {
        let garbled = |e| Error::Failed(format!("the job is garbled: {e}"));
        let mut job: Job = serde_json::from_value(job).map_err(garbled)?;
        self.worker.check(&mut job)?;
        let writer = job.ticket.as_ref().and_then(|ticket| self.worker.writer(ticket, &self.log));
        if job.ticket.is_some() && writer.is_none() {
            let advice = "start it with the same --store, and it writes them itself";
            team.progress.note(format!("worker {} passes its lists through the driver; {advice}", team.index() + 1));
        }
        let pass_on = |emitted| match (emitted, &writer) {
            (Emitted::Lists(batch), Some(writer)) => {
                writer.write(&batch).map_err(store_error)?;
                emit(Emitted::Stored(writer.receipt(&batch)).into_bytes())
            }
            (other, _) => emit(other.into_bytes()),
        };
        let outcome = job.work(team, &self.worker.scratch, &pass_on)?;
        writer.iter().try_for_each(Writer::flush).map_err(store_error)?;
        serde_json::to_value(outcome).map_err(garbled)
    }

    fn log(&self, line: &str) {
        (self.log)(line);
    }
}
