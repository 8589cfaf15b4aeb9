//! The quality gate: whether a new generation is fit to replace the live one.

use recoflow_data::spelling::grouped;
use recoflow_publisher::{Measures, Run, RunOutcome, Score};
use serde::Serialize;

use super::GateSettings;

/// The published runs whose middle quality a new one is held to.
const EARLIER_RUNS: usize = 5;

/// The users whom the better of two lists must have served perfectly, or as good as. Below it their intervals mean nothing.
const FEWEST_HITS: f64 = 10.0;

/// The head of the hot list that tells one shop from another.
const SIGNATURE: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub passed: bool,
    pub forced: bool,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub finding: Finding,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Finding {
    Passed,
    Failed,
    Skipped,
}

/// A generation, as far as the gate looks at it.
pub(super) struct Candidate<'a> {
    pub measures: &'a Measures,
    pub hot: &'a [String],
}

impl Check {
    fn new(name: &'static str, fails: bool, detail: String) -> Check {
        Check { name, finding: if fails { Finding::Failed } else { Finding::Passed }, detail }
    }

    fn skipped(name: &'static str, why: impl Into<String>) -> Check {
        Check { name, finding: Finding::Skipped, detail: why.into() }
    }
}

impl Verdict {
    fn of(checks: Vec<Check>, forced: bool) -> Verdict {
        Verdict { passed: checks.iter().all(|check| check.finding != Finding::Failed), forced, checks }
    }

    /// Nothing can be forced past this, since there are no lists.
    pub(super) fn not_finite(detail: String) -> Verdict {
        Verdict::of(vec![Check::new("finite values", true, detail)], false)
    }

    /// What failed, in one line.
    pub fn reasons(&self) -> String {
        let failed = self.checks.iter().filter(|check| check.finding == Finding::Failed);
        Vec::from_iter(failed.map(|check| format!("{}: {}", check.name, check.detail))).join("; ")
    }

    pub fn summary(&self) -> String {
        let skipped = self.checks.iter().filter(|check| check.finding == Finding::Skipped).map(|check| check.name);
        match (self.passed, self.forced, Vec::from_iter(skipped).join(", ")) {
            (false, true, _) => format!("forced past {}", self.reasons()),
            (false, false, _) => self.reasons(),
            (true, _, skipped) if skipped.is_empty() => "passed".into(),
            (true, _, skipped) => format!("passed (skipped: {skipped})"),
        }
    }
}

impl GateSettings {
    /// `runs` are the store's, newest first.
    pub(super) fn judge(&self, new: &Candidate<'_>, live: Option<&Candidate<'_>>, runs: &[Run]) -> Verdict {
        if !self.enabled {
            return Verdict::of(vec![Check::skipped("all", "the gate is turned off")], self.force);
        }
        let mut checks = match live {
            None => vec![Check::skipped("counts", "nothing is live yet")],
            Some(live) if !new.is_comparable_to(live) => {
                vec![Check::skipped("counts", "the live generation came from other logs, with other items")]
            }
            Some(live) => self.counts(new.measures, live.measures),
        };
        if new.measures.lineage.is_some() {
            checks.extend(self.quality(new.measures, runs));
        }
        Verdict::of(checks, self.force)
    }

    fn counts(&self, new: &Measures, live: &Measures) -> Vec<Check> {
        // Shorter lists cover less by design. A bare table's length is no setting, so there it is held against it.
        let is_shorter = new.lineage.is_some() && new.top < live.top;
        let counts = [
            ("events", new.events, live.events, self.max_fall),
            ("users", Some(new.users), Some(live.users), self.max_fall),
            ("coverage", new.coverage.filter(|_| !is_shorter), live.coverage, self.max_coverage_fall),
        ];
        let check = |(name, new, live, most): (_, Option<u64>, Option<u64>, f64)| {
            let (new, live) = new.zip(live)?;
            let (fall, before) = (live as f64 - new as f64, live.max(1) as f64);
            // A count wanders by about its square root, which for a small one is a large share.
            let fails = fall > most * before && fall > 3.0 * before.sqrt();
            let change = 100.0 * (new as f64 - live as f64) / before;
            Some(Check::new(name, fails, format!("{} against {} live ({change:+.0}%)", grouped(new), grouped(live))))
        };
        counts.into_iter().filter_map(check).collect()
    }

    fn quality(&self, new: &Measures, runs: &[Run]) -> Vec<Check> {
        let Score { users, ndcg, margin, baseline } = match new.quality {
            None => return vec![Check::skipped("quality", "nothing was held out")],
            Some(score) if !(score.ndcg + score.margin + score.baseline).is_finite() => {
                return vec![Check::new("finite values", true, "the quality is not a number".into())];
            }
            Some(Score { users, .. }) if users < self.min_users => {
                let why = format!("too few held-out users: {users}, and the test needs {}", self.min_users);
                return vec![Check::skipped("quality", why)];
            }
            Some(Score { users, ndcg, baseline, .. }) if users as f64 * ndcg.max(baseline) < FEWEST_HITS => {
                return vec![Check::skipped(
                    "quality",
                    "too few held-out users were foretold by any list to compare them",
                )];
            }
            Some(score) => score,
        };
        let mut earlier = Vec::new();
        for run in runs.iter().filter(|run| matches!(run.outcome, RunOutcome::Published | RunOutcome::Forced)) {
            let Some(measures) = run.measures.as_ref().filter(|measures| measures.lineage == new.lineage) else {
                continue;
            };
            earlier.extend(measures.quality.filter(|score| score.users >= self.min_users));
            if run.outcome == RunOutcome::Forced {
                break;
            }
        }
        // Both sides of a comparison are noisy, and about equally.
        let is_below =
            |bar: f64, bar_margin: f64| ndcg + margin.hypot(bar_margin) < bar * (1.0 - self.max_quality_fall);
        let own = format!("NDCG@10 {ndcg:.4} ± {margin:.4} on {} users", grouped(users));
        // A shortfall that was accepted once is not held against every later run.
        let accepted = earlier.last().map_or(1.0, |first| f64::min(1.0, first.ndcg / first.baseline));
        let detail = format!("{own}, against {baseline:.4} for the best baseline");
        let mut checks = vec![Check::new("quality", is_below(baseline * accepted, margin), detail)];
        earlier.truncate(EARLIER_RUNS);
        earlier.sort_by(|a, b| a.ndcg.total_cmp(&b.ndcg));
        checks.extend(earlier.get(earlier.len().saturating_sub(1) / 2).map(|usual| {
            // One stretch of a log is harder to foretell than another, which the baseline shows too.
            let harder = f64::min(1.0, baseline / usual.baseline).max(0.5);
            let detail = format!("{own}, against {:.4} in earlier runs", usual.ndcg);
            Check::new("quality over time", is_below(usual.ndcg * harder, usual.margin * harder), detail)
        }));
        checks
    }
}

impl Candidate<'_> {
    /// Other logs are another shop's unless the same items are hot, as they are in a sample or in a shell's glob.
    fn is_comparable_to(&self, live: &Candidate<'_>) -> bool {
        let [own, theirs] = [self.hot, live.hot].map(|hot| &hot[..hot.len().min(SIGNATURE)]);
        let shared = own.iter().filter(|item| theirs.contains(item)).count();
        self.measures.lineage.is_none()
            || self.measures.lineage == live.measures.lineage
            || 2 * shared >= own.len().min(theirs.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measures(ndcg: f64, baseline: f64, users: u64) -> Measures {
        let quality = Some(Score { users, ndcg, margin: 0.3 / (users as f64).sqrt(), baseline });
        Measures { lineage: Some("shop".into()), quality, ..Measures::default() }
    }

    fn run(outcome: RunOutcome, ndcg: f64, baseline: f64) -> Run {
        Run { outcome, measures: Some(measures(ndcg, baseline, 10_000)), ..Run::default() }
    }

    fn judge(measures: &Measures, runs: &[Run]) -> Verdict {
        GateSettings::default().judge(&Candidate { measures, hot: &[] }, None, runs)
    }

    #[test]
    fn quality_fails_only_when_it_is_clearly_lower() {
        assert!(judge(&measures(0.05, 0.1, 10_000), &[]).reasons().contains("best baseline"));
        assert!(judge(&measures(0.07, 0.1, 200), &[]).passed);
        assert!(judge(&measures(0.0, 0.5, 199), &[]).checks[1].detail.contains("too few held-out users"));
        assert!(judge(&measures(f64::NAN, 0.1, 5), &[]).reasons().contains("finite"));

        let earlier = [0.9, 0.2, 0.21].map(|ndcg| run(RunOutcome::Published, ndcg, 0.1));
        assert!(judge(&measures(0.12, 0.1, 10_000), &earlier).reasons().contains("0.2100 in earlier runs"));
        assert!(judge(&measures(0.19, 0.1, 10_000), &earlier).passed);
        assert!(judge(&measures(0.15, 0.07, 10_000), &earlier).passed);
        assert!(judge(&Measures { lineage: Some("other".into()), ..measures(0.12, 0.1, 10_000) }, &earlier).passed);
    }

    #[test]
    fn a_forced_run_is_the_new_baseline_and_a_refused_one_is_not() {
        let [forced, refused] = [RunOutcome::Forced, RunOutcome::Refused]
            .map(|outcome| [run(outcome, 0.05, 0.1), run(RunOutcome::Published, 0.2, 0.1)]);
        assert!(judge(&measures(0.05, 0.1, 10_000), &forced).passed);
        assert!(!judge(&measures(0.02, 0.1, 10_000), &forced).passed);
        assert!(!judge(&measures(0.05, 0.1, 10_000), &refused).passed);
    }
}
