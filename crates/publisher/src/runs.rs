//! The recent runs, kept in the store so that any host can show them.

use serde::{Deserialize, Serialize};

use crate::{EntryId, Measures, Op, Result, Shelf};

const KEPT_RUNS: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// Milliseconds since 1970.
    pub began: i64,
    pub seconds: f64,
    /// `run`, `schedule`, `publish` or `rollback`.
    pub command: String,
    pub outcome: RunOutcome,
    /// The generation that it made live.
    pub generation: Option<String>,
    /// What the gate said, or why the run failed.
    pub verdict: String,
    /// Absent if it did not get that far.
    pub measures: Option<Measures>,
    /// Each stage and its seconds.
    pub stages: Vec<(String, f64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunOutcome {
    Published,
    /// Published with `--force`. The gate looks no further back than this.
    Forced,
    /// By the quality gate.
    Refused,
    #[default]
    Failed,
    RolledBack,
}

/// NDCG@10 on held-out events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Score {
    /// Those who were scored.
    pub users: u64,
    pub ndcg: f64,
    /// Half the width of its 95% interval.
    pub margin: f64,
    /// That of the best baseline.
    pub baseline: f64,
}

impl Shelf {
    pub async fn record(&self, run: &Run) -> Result<()> {
        let value = serde_json::json!(run).to_string().into_bytes();
        self.one(Op::Append { key: self.key("runs"), value, cap: Some(KEPT_RUNS) }).await.map(drop)
    }

    /// Newest first.
    pub async fn runs(&self, count: usize) -> Result<Vec<Run>> {
        let entries = self.one(Op::Latest { key: self.key("runs"), up_to: EntryId::MAX, count }).await?.entries();
        Ok(entries.iter().filter_map(|entry| serde_json::from_slice(&entry.value).ok()).collect())
    }
}
