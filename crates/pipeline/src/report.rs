//! What a job did, as `--json` prints it and as `run` keeps it.

use std::collections::BTreeMap;
use std::time::Instant;

use recoflow_als::Params;
use recoflow_data::log::Account;
use recoflow_data::time::Period;
pub use recoflow_engine::cluster::Usage;
pub use recoflow_publisher::Summary;
pub use recoflow_ranking::{Estimate, Ranking, Source};
use serde::{Deserialize, Serialize};

use crate::ListKind;
pub use crate::ranked::Open;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rating: Option<RatingReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub training: Option<TrainingReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranking: Option<RankingReport>,
    /// Absent if nothing could be held out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quality: Option<Quality>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lists: Vec<ListReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<Published>,
    /// Other things that were counted, by what they are.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<Usage>,
    pub warnings: Vec<String>,
    pub stages: Vec<StageTime>,
    /// The files and folders that were written.
    pub outputs: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RatingReport {
    pub rows: Account,
    /// Absent for a log without times.
    pub as_of: Option<String>,
    /// The latest time that counted, in milliseconds. Strays may put it after the as-of time.
    #[serde(default)]
    pub newest_event: Option<i64>,
    pub users: usize,
    pub items: usize,
    pub ratings: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrainingReport {
    pub settings: Params,
    pub instructions: String,
    pub iterations: Vec<Iteration>,
    /// The iteration whose factors were kept.
    pub kept: usize,
    /// The iteration of the checkpoint that training went on from.
    pub resumed_after: Option<usize>,
    /// Users that a warm start found in the earlier model.
    pub warm_users: Option<usize>,
    /// Rounds of fetching factors in an iteration, on a cluster.
    pub waves: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Iteration {
    pub iteration: usize,
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss: Option<f64>,
    /// NDCG@10 on the validation data, or RMSE for explicit ratings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListReport {
    pub kind: ListKind,
    pub top: usize,
    /// Those that are not empty.
    pub lists: u64,
    /// Distinct ids that are in some list. Counted by `run` only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<u64>,
}

/// The settings that tuning chooses among.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub rank: usize,
    pub regularization: f32,
    pub alpha: f32,
    pub half_life: Period,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tuning {
    pub chosen: Choice,
    /// The others were set, and stayed as they were.
    pub searched: Open,
    /// It was found by an earlier run.
    pub reused: bool,
    /// The stretch that it was scored on, and the users there.
    pub held_out: [String; 2],
    pub users: u64,
    /// The log's events then, and of how many users one was looked at.
    pub events: u64,
    pub sample: usize,
    pub tried: Vec<Tried>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tried {
    #[serde(flatten)]
    pub choice: Choice,
    /// NDCG@10 of ALS alone.
    pub ndcg: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankingReport {
    pub method: Ranking,
    pub sources: Vec<Source>,
    /// The held-out lists that the weights were fitted to.
    pub learned_from: usize,
    /// Why the weights are the fixed ones, though learned ones were asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weights: Option<BTreeMap<String, f32>>,
    /// Each source's share of the places in users' lists.
    pub shares: BTreeMap<Source, f64>,
}

/// How well lists from the earlier part of the log foretold its latest stretch, to which nothing was fitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quality {
    pub held_out_from: String,
    /// Those who were scored.
    pub users: u64,
    /// What is served comes first, then each source alone, then the baselines `most popular` and `trending`.
    pub results: Vec<Standing>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub name: String,
    pub is_baseline: bool,
    /// NDCG@10 on items that are new to each user.
    pub ndcg: Estimate,
    pub recall: Estimate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Published {
    pub store: String,
    #[serde(flatten)]
    pub summary: Summary,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageTime {
    pub stage: String,
    pub seconds: f64,
}

impl Report {
    /// Runs a stage, and notes how long it took.
    pub(crate) fn timed<T>(&mut self, stage: &str, work: impl FnOnce(&mut Report) -> T) -> T {
        let began = Instant::now();
        let result = work(self);
        self.stages.push(StageTime { stage: stage.to_owned(), seconds: began.elapsed().as_secs_f64() });
        result
    }

    pub(crate) fn count(&mut self, what: &str, count: usize) {
        self.counts.insert(what.to_owned(), count as u64);
    }
}
