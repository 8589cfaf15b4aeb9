//! What `run` computes: from events to every list of a generation.

mod listing;
mod plan;
mod roster;
mod search;
mod stretches;
mod study;
mod trial;
mod tune;

use std::path::Path;

use recoflow_als::Peers;
use recoflow_data::write::TableDraft;
use recoflow_engine::Team;
use recoflow_intake::Offsets;
use recoflow_publisher::Batch;
use serde::{Deserialize, Serialize};

pub(crate) use self::plan::Plan;
pub use self::search::Open;
pub(crate) use self::study::{Fitted, Method, Study};
use crate::job::{Emit, Emitted, Job, Outcome};
use crate::report::Report;
use crate::settings::ListSettings;
use crate::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RankedStep {
    pub lists_out: Option<TableDraft>,
    method: Method,
    lists: ListSettings,
    /// What the log holds of the stream, for the generation to carry.
    offsets: Vec<u8>,
}

impl RankedStep {
    /// Does this worker's share of a run.
    pub fn work(&self, job: &Job, team: &Team, scratch: &Path, emit: Emit<'_>) -> Result<Outcome> {
        let (Some(rating), Some(training), Some(draft)) = (&job.rating, &job.training, &job.model_out) else {
            return Err(Error::Failed("the job is garbled: a run lacks a step".into()));
        };
        let mut report = Report::default();
        let events =
            report.timed("read", |report| rating.read_changes(team, scratch, emit, &self.method.erased, report))?;
        let as_of = rating.as_of(&events, &mut report);
        let mut study = Study::new(team, events, rating, as_of, &self.method, self.lists.similar)?;
        let fitted = study.fit(team, training, scratch, &mut report)?;

        let model = fitted.model.parts();
        team.progress.begin("write model", (fitted.model.users.len() + fitted.model.items.len()) as u64);
        let parts = report.timed("write model", |_| model.write(team, draft))?;
        let model = Some((model.details(), team.share(&parts)?.concat()));

        let listing = listing::Listing::new(&study, &fitted, &self.lists, emit)?;
        report.timed("recommend", |report| listing.for_users(team, self.lists_out.as_ref(), report))?;
        let hot = report.timed("list", |report| listing.for_all(team, report))?;
        if team.index() == 0 {
            Batch::blob(Offsets::BLOB, &self.offsets).try_for_each(|batch| emit(Emitted::Lists(batch)))?;
        }
        Ok(Outcome { report, model, hot })
    }
}
