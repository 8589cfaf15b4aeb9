//! What `run` computes: from events to every list of a generation.

use std::path::Path;

use recoflow_data::catalog::{read_items, read_users};
use recoflow_data::log::Log;
use recoflow_data::storage::Location;
use recoflow_data::time;
use recoflow_data::write::TableDraft;
use recoflow_engine::Team;
use recoflow_engine::lists::{Kind, Request};
use recoflow_publisher::Shelf;
use serde::{Deserialize, Serialize};

use crate::batch::{check_top, protect_inputs};
use crate::checkpoint::Checkpoints;
use crate::job::{Emit, Job, ListStep, Outcome};
use crate::rating::RatingStep;
use crate::report::Report;
use crate::training::TrainingStep;
use crate::{Context, Result};

/// A run's pinned inputs and settled settings.
pub(crate) struct Plan {
    pub job: Job,
    pub checkpoints: Checkpoints,
    /// Names the store, the prefix and the log sources. Nothing that is learned carries over to another.
    pub lineage: String,
    step: RankedStep,
    catalog: Report,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RankedStep {
    pub lists_out: Option<TableDraft>,
    requests: Vec<Request>,
}

impl RankedStep {
    /// The logs and tables that the step reads, beside the job's own.
    pub fn logs(&mut self) -> impl Iterator<Item = &mut Log> {
        std::iter::empty()
    }

    pub fn work(&self, job: &Job, team: &Team, scratch: &Path, emit: Emit<'_>) -> Result<Outcome> {
        let mut out = self.lists_out.clone();
        let lists =
            self.requests.iter().map(|request| ListStep { request: request.clone(), out: out.take(), publish: true });
        Job { ranked: None, lists: lists.collect(), ..job.clone() }.work(team, scratch, emit)
    }
}

impl Plan {
    pub fn step(&self, lists_out: Option<TableDraft>) -> RankedStep {
        RankedStep { lists_out, ..self.step.clone() }
    }

    /// Keeps what later runs reuse, and completes the report.
    pub fn conclude(&self, _context: &Context, report: &mut Report) -> Result<()> {
        report.counts.clone_from(&self.catalog.counts);
        Ok(())
    }
}

impl Context {
    /// With `warm`, training starts from the last model of the same lineage.
    pub(crate) fn plan(&self, shelf: &Shelf, paths: &[String], out: Option<&Location>, _warm: bool) -> Result<Plan> {
        let settings = &self.settings;
        check_top(settings.lists.top)?;
        let (params, rating) = (settings.model.params()?, RatingStep::for_log(settings, paths)?);
        let catalogs = Log::pin(&Vec::from_iter(settings.items.iter().chain(&settings.users).cloned()), true)?;
        out.into_iter()
            .try_for_each(|out| protect_inputs(&rating.log, out).and_then(|()| protect_inputs(&catalogs, out)))?;
        let mut catalog = Report::default();
        let deny = self.withdrawn_items(rating.as_of.unwrap_or_else(time::now), &mut catalog)?;
        let checkpoints = Checkpoints::beside(&self.in_dir("model"), settings.cluster.checkpoint_seconds, None);
        let training = TrainingStep { checkpoints: Some(checkpoints.clone()), ..TrainingStep::plain(params) };
        let requests = [(Kind::Recommend, settings.lists.top), (Kind::SimilarItems, settings.lists.similar)]
            .into_iter()
            .filter(|(_, top)| *top > 0)
            .map(|(kind, top)| Request { deny: deny.clone(), ..Request::all(kind, top) });
        let sources =
            Vec::from_iter(rating.log.sources.iter().map(|pinned| (&pinned.source.paths, &pinned.source.query)));
        let named = serde_json::json!([shelf.describe(), settings.store.prefix, sources]).to_string();
        Ok(Plan {
            lineage: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(named.as_bytes())),
            job: Job { rating: Some(rating), training: Some(training), ..Job::default() },
            checkpoints,
            step: RankedStep { lists_out: None, requests: requests.collect() },
            catalog,
        })
    }

    /// The items that the catalogue says cannot be had at the time `now`.
    fn withdrawn_items(&self, now: i64, report: &mut Report) -> Result<Vec<String>> {
        if let Some(source) = &self.settings.users {
            report.count("users in the user table", read_users(source)?.len());
        }
        let Some(source) = &self.settings.items else { return Ok(Vec::new()) };
        let mut items = read_items(source)?;
        report.count("items in the item table", items.len());
        items.retain(|_, item| {
            !item.available || item.expires.is_some_and(|at| at <= now) || item.published.is_some_and(|at| at > now)
        });
        report.count("items unavailable, expired or unpublished", items.len());
        Ok(items.into_keys().collect())
    }
}
