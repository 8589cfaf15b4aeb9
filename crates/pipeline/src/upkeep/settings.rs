//! The settings of the store, the gate and the schedule.

use recoflow_data::time::Period;
use recoflow_publisher::{Erasures, Template, TemplateKind, Terms};
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    pub url: String,
    pub prefix: String,
    /// Publish even to a server whose policy could evict live lists.
    pub allow_eviction: bool,
    /// Each user's list is also written to this key, such as `reco:{user}`.
    pub key_template: Option<String>,
    pub key_type: TemplateKind,
}

impl Default for StoreSettings {
    fn default() -> Self {
        StoreSettings {
            url: "embedded".into(),
            prefix: recoflow_publisher::DEFAULT_PREFIX.into(),
            allow_eviction: false,
            key_template: None,
            key_type: TemplateKind::default(),
        }
    }
}

impl StoreSettings {
    pub(super) fn terms(&self, known_erasures: Erasures) -> Terms {
        let template = self.key_template.clone().map(|pattern| Template { pattern, kind: self.key_type });
        Terms { allow_eviction: self.allow_eviction, template, known_erasures }
    }
}

// The URL may hold a password.
impl std::fmt::Debug for StoreSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StoreSettings").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateSettings {
    pub enabled: bool,
    /// The share by which events or users may fall.
    #[serde(deserialize_with = "share")]
    pub max_fall: f64,
    #[serde(deserialize_with = "share")]
    pub max_coverage_fall: f64,
    /// The share by which quality may lie below the baseline or earlier runs, beyond its noise.
    #[serde(deserialize_with = "share")]
    pub max_quality_fall: f64,
    /// With fewer held-out users, quality is not tested.
    pub min_users: u64,
    /// From the command line only.
    #[serde(skip_deserializing)]
    pub force: bool,
}

impl Default for GateSettings {
    fn default() -> Self {
        GateSettings {
            enabled: true,
            max_fall: 0.3,
            max_coverage_fall: 0.5,
            max_quality_fall: 0.1,
            min_users: 200,
            force: false,
        }
    }
}

fn share<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let share = Some(f64::deserialize(deserializer)?).filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| serde::de::Error::custom("expected a share from 0 to 1, such as 0.3"))
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScheduleSettings {
    pub cron: Option<String>,
    pub time_zone: Option<String>,
    /// Further tries after a failed run.
    pub retries: u32,
    /// The wait before the first of them, which doubles each time.
    pub backoff: Period,
    /// A URL, or `$NAME` for the environment variable that holds one.
    pub webhook: Option<String>,
    /// How long the log's newest event may stay the same before that is reported.
    pub stale_after: Period,
    /// The age of the live generation past which `status` fails.
    pub max_age: Period,
    pub keep_reports: usize,
}

impl Default for ScheduleSettings {
    fn default() -> Self {
        ScheduleSettings {
            cron: None,
            time_zone: None,
            retries: 3,
            backoff: Period(Some(60_000)),
            webhook: None,
            stale_after: Period(None),
            max_age: Period(None),
            keep_reports: 100,
        }
    }
}

// A webhook's URL is its secret.
impl std::fmt::Debug for ScheduleSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ScheduleSettings").field("cron", &self.cron).finish_non_exhaustive()
    }
}
