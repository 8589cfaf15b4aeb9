//! What the driver settles before a run, and keeps after it.

use std::collections::BTreeSet;

use recoflow_data::log::Log;
use recoflow_data::read::Source;
use recoflow_data::storage::Location;
use recoflow_data::write::TableDraft;
use recoflow_engine::ModelDetails;
use recoflow_publisher::{Shelf, wait};
use recoflow_ranking::Ranking;
use serde::{Deserialize, Serialize};

use super::roster::Roster;
use super::search::Open;
use super::{Method, RankedStep};
use crate::batch::{check_top, protect_inputs};
use crate::checkpoint::Checkpoints;
use crate::job::Job;
use crate::rating::RatingStep;
use crate::report::{Report, Tuning};
use crate::training::TrainingStep;
use crate::upkeep::publish::store_error;
use crate::{Context, Result};

/// A run's pinned inputs and settled settings.
pub(crate) struct Plan {
    pub job: Job,
    pub checkpoints: Checkpoints,
    /// Names the store, the prefix and the log sources. Nothing that is learned carries over to another.
    pub lineage: String,
    step: RankedStep,
}

/// What the last run that published leaves in the data folder, beside its model.
#[derive(Serialize, Deserialize)]
struct Kept {
    version: u32,
    lineage: String,
    /// One for each set of settings that was left open.
    tunings: Vec<Tuning>,
}

const KEPT: &str = "tuning.json";

impl Plan {
    pub fn step(&self, lists_out: Option<TableDraft>) -> RankedStep {
        RankedStep { lists_out, ..self.step.clone() }
    }

    /// Keeps what later runs reuse.
    pub fn conclude(&self, context: &Context, report: &mut Report) -> Result<()> {
        let mut tunings = self.step.method.earlier.clone();
        tunings.retain(|earlier| report.tuning.as_ref().is_none_or(|new| new.searched != earlier.searched));
        tunings.extend(report.tuning.clone());
        let kept = serde_json::json!(Kept { version: 1, lineage: self.lineage.clone(), tunings });
        if let Err(error) = context.in_dir(KEPT).write(format!("{kept:#}\n").as_bytes()) {
            report.warnings.push(format!("the lists are live, but {error}"));
        }
        Ok(())
    }
}

impl Context {
    /// With `warm`, training starts from the last model, if that is of the same lineage.
    pub(crate) fn plan(&self, shelf: &Shelf, paths: &[String], out: Option<&Location>, warm: bool) -> Result<Plan> {
        let (settings, model) = (&self.settings, self.in_dir("model"));
        check_top(settings.lists.top)?;
        let (params, (rating, offsets)) = (settings.model.params()?, self.log_step(paths, Some(shelf))?);
        let catalogs = Log::pin(&Vec::from_iter(settings.items.iter().chain(&settings.users).cloned()), true)?;
        out.into_iter()
            .try_for_each(|out| protect_inputs(&rating.log, out).and_then(|()| protect_inputs(&catalogs, out)))?;

        let lineage = self.lineage(shelf, paths);
        let kept =
            std::fs::read(settings.dir().join(KEPT)).ok().and_then(|json| serde_json::from_slice::<Kept>(&json).ok());
        let kept = kept.filter(|kept| kept.version == 1 && kept.lineage == lineage);
        let is_warm = warm && kept.is_some() && ModelDetails::read(&model).is_ok_and(|details| details.is_some());
        let warm_start = is_warm.then_some(model.clone());
        let checkpoints = Checkpoints::beside(&model, settings.cluster.checkpoint_seconds, warm_start.as_ref());
        let training =
            TrainingStep { checkpoints: Some(checkpoints.clone()), warm_start, ..TrainingStep::plain(params) };

        let method = Method {
            earlier: kept.map(|kept| kept.tunings).unwrap_or_default(),
            erased: wait(shelf.erasures()).map_err(store_error)?.times().collect(),
            ..self.method(&rating, Some(shelf))?
        };
        let step = RankedStep { lists_out: None, method, lists: settings.lists, offsets: offsets.to_bytes() };
        Ok(Plan {
            job: Job { rating: Some(rating), training: Some(training), ..Job::default() },
            checkpoints,
            lineage,
            step,
        })
    }

    /// How the settings say that a log becomes a ranker.
    pub(crate) fn method(&self, rating: &RatingStep, shelf: Option<&Shelf>) -> Result<Method> {
        let (settings, ranking) = (&self.settings, &self.settings.ranking);
        ranking.validate()?;
        recoflow_ranking::Reckoner::new(&settings.rating, ranking, 0)?;
        let tunes = ranking.tune && ranking.method != Ranking::Als;
        Ok(Method {
            ranking: ranking.clone(),
            roster: Roster::read(settings, shelf)?,
            open: if tunes { Open::left_by(settings) } else { Open::default() },
            earlier: Vec::new(),
            erased: Vec::new(),
            now: rating.as_of.unwrap_or(rating.now),
        })
    }

    fn lineage(&self, shelf: &Shelf, paths: &[String]) -> String {
        let places = |paths: &[String]| {
            // A shell turns `logs/*.csv` into other names every day, and they are still the same source.
            let place = |path: &String| {
                let whole = Location::from(path.as_str()).absolute().to_string();
                if paths.len() > 1 { whole.rsplit_once('/').map_or("", |(folder, _)| folder).to_owned() } else { whole }
            };
            BTreeSet::from_iter(paths.iter().map(place))
        };
        let of_source = |source: &Source| (places(&source.paths), source.query.clone());
        let sources = if paths.is_empty() {
            Vec::from_iter(self.settings.log.iter().map(of_source))
        } else {
            vec![(places(paths), None)]
        };
        let named =
            serde_json::json!([(!shelf.is_embedded()).then(|| shelf.describe()), self.settings.store.prefix, sources]);
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(named.to_string().as_bytes()))
    }
}
