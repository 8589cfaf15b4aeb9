//! A batch job, as each worker carries it out: rate, train, list, or any run of these.

use std::path::Path;

use recoflow_als::Peers;
use recoflow_data::log::Log;
use recoflow_data::read::Origin;
use recoflow_data::spelling::quoted;
use recoflow_data::storage::{Draft, Location};
use recoflow_data::write::TableDraft;
use recoflow_engine::lists::{Kind, Lister, Request};
use recoflow_engine::{Model, ModelDetails, Team};
use recoflow_publisher::{Batch, Receipt, Ticket};
use serde::{Deserialize, Serialize};

use crate::context::load_model;
use crate::ranked::RankedStep;
use crate::rating::{RatingStep, check_rating_column};
use crate::report::{ListReport, Report};
use crate::training::TrainingStep;
use crate::{Error, Result};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Job {
    pub rating: Option<RatingStep>,
    pub ratings_out: Option<TableDraft>,
    pub training: Option<TrainingStep>,
    pub model_out: Option<Draft>,
    /// The model to list from, if the job trains none.
    pub model_in: Option<Location>,
    pub lists: Vec<ListStep>,
    /// The whole of `run`, which uses the steps above in its own way.
    pub ranked: Option<RankedStep>,
    /// The generation that a worker writes its lists to, if it can reach the store.
    pub ticket: Option<Ticket>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListStep {
    pub request: Request,
    pub out: TableDraft,
}

/// The same on every worker.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub report: Report,
    /// What the model's manifest will say, and the parts that the workers have confirmed.
    pub model: Option<(ModelDetails, Vec<String>)>,
    pub hot: Vec<String>,
}

/// What a job passes to its driver while it runs.
pub(crate) enum Emitted {
    Lists(Batch),
    /// Lists that a worker has put in the store itself.
    Stored(Receipt),
    /// The malformed rows, as JSON Lines.
    Rejects(String),
}

pub(crate) type Emit<'a> = &'a (dyn Fn(Emitted) -> Result<()> + Sync);

impl Emitted {
    pub fn into_bytes(self) -> Vec<u8> {
        let (mut bytes, kind) = match self {
            Emitted::Lists(batch) => (batch.to_bytes(), b'L'),
            Emitted::Stored(receipt) => (receipt.to_bytes(), b'S'),
            Emitted::Rejects(listing) => (listing.into_bytes(), b'R'),
        };
        bytes.push(kind);
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Emitted> {
        match bytes.split_last()? {
            (b'L', batch) => Batch::from_bytes(batch).map(Emitted::Lists),
            (b'S', receipt) => Receipt::from_bytes(receipt).map(Emitted::Stored),
            (b'R', listing) => String::from_utf8(listing.to_vec()).ok().map(Emitted::Rejects),
            _ => None,
        }
    }
}

impl Job {
    pub fn logs(&mut self) -> impl Iterator<Item = &mut Log> {
        let validation = self.training.iter_mut().flat_map(|training| &mut training.validation);
        self.rating.iter_mut().chain(validation).map(|step| &mut step.log)
    }

    /// The model folders that the job reads, or writes by itself.
    pub fn folders(&mut self) -> impl Iterator<Item = &mut Location> {
        let training = self
            .training
            .iter_mut()
            .flat_map(|step| step.warm_start.iter_mut().chain(step.checkpoints.as_mut().map(|c| &mut c.folder)));
        self.model_in.iter_mut().chain(training)
    }

    /// Readies the job for processes with other working folders. Drafts have absolute paths already.
    pub fn for_workers(&mut self, whole: &[String]) {
        self.folders().for_each(|folder| *folder = folder.absolute());
        for log in self.logs() {
            log.whole = whole.to_vec();
            for origin in log.sources.iter_mut().flat_map(|source| &mut source.origins) {
                if let Origin::File(input) = origin {
                    input.location = input.location.absolute();
                }
            }
        }
    }

    /// Does this worker's share. `scratch` is a folder for temporary files.
    pub fn work(&self, team: &Team, scratch: &Path, emit: Emit<'_>) -> Result<Outcome> {
        if let Some(step) = &self.ranked {
            return step.work(self, team, scratch, emit);
        }
        let (mut report, mut model) = (Report::default(), None);
        if let (Some(step), Some(out)) = (&self.rating, &self.ratings_out) {
            step.write(team, scratch, emit, &mut report, out)?;
            return Ok(Outcome { report, ..Outcome::default() });
        }
        let ratings = self.rating.as_ref().map(|step| step.run(team, scratch, emit, &mut report)).transpose()?;
        if let Some(training) =
            self.training.as_ref().filter(|_| self.rating.as_ref().is_some_and(|step| step.log.is_ratings))
        {
            check_rating_column(&training.params, &mut report)?;
        }
        let trained = match (ratings, &self.training, &self.model_in) {
            (Some(ratings), Some(step), _) => {
                Some(report.timed("train", |report| step.run(team, ratings, scratch, report))?)
            }
            (_, _, Some(folder)) => {
                let with_seen =
                    self.lists.iter().any(|step| matches!(step.request.kind, Kind::Recommend | Kind::Audience));
                Some(report.timed("read model", |_| load_model(team, folder, with_seen))?)
            }
            _ => None,
        };
        if let (Some(trained), Some(draft)) = (&trained, &self.model_out) {
            team.progress.begin("write model", (trained.users.len() + trained.items.len()) as u64);
            let parts = report.timed("write model", |_| trained.parts().write(team, draft))?;
            model = Some((trained.parts().details(), team.share(&parts)?.concat()));
        }
        if let Some(trained) = trained.as_ref().filter(|_| !self.lists.is_empty()) {
            let items = Model::all_items(team, &trained.items, &trained.ratings.item_shards)?;
            for step in &self.lists {
                let name = if step.request.kind == Kind::Recommend { "recommend" } else { "list" };
                report
                    .timed(name, |report| step.run(team, Lister::new(team, trained, &items, &step.request)?, report))?;
            }
        }
        Ok(Outcome { report, model, hot: Vec::new() })
    }
}

impl ListStep {
    fn run(&self, team: &Team, lister: Lister<'_>, report: &mut Report) -> Result<()> {
        let Request { kind, top, only, allow, deny } = &self.request;
        let (found, asked) = (team.total(vec![lister.found])?[0], only.as_ref().map_or(0, Vec::len));
        let [subject, listed] = kind.columns();
        if found == 0 {
            return Err(Error::Failed(format!(
                "the model knows no {subject} that was asked for; `fold-in` adds new ones"
            )));
        } else if found < asked {
            report
                .warnings
                .push(format!("the model does not know {} of the {asked} {subject}s asked for", asked - found));
        }
        if allow.is_some() && !lister.has_candidates() {
            return Err(Error::Failed(format!("no allowed {listed} is in the model")));
        }
        if let Some(id) = deny.first().filter(|_| deny.iter().all(|id| lister.listed.find(id).is_none())) {
            let warning = format!(
                "none of the {} ids to leave out of lists, such as {}, is in the model",
                deny.len(),
                quoted(id)
            );
            report.warnings.extend(Some(warning).filter(|warning| !report.warnings.contains(warning)));
        }
        let made = lister.write(team, &self.out.part(team.index()), self.out.format)?;
        report.lists.push(ListReport { kind: *kind, top: *top, lists: team.total(vec![made])?[0], coverage: None });
        Ok(())
    }
}
