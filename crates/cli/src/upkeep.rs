//! The commands that publish, and that watch over what is published.

use std::io::Write;
use std::time::Duration;

use clap::{Args, Subcommand};
use indicatif::HumanDuration;
use recoflow_data::spelling::grouped;
use recoflow_data::storage::Location;
use recoflow_data::time::Period;
use recoflow_pipeline::upkeep::{Finding, Record, Run, RunOutcome, Status, to_the_second};
use recoflow_pipeline::{Context, Error, Result};

use crate::args::{Cluster, Model, Top};
use crate::render::{Render, cells, generation, labelled, table};

#[derive(Subcommand)]
pub enum Command {
    /// Logs to published lists
    Run {
        #[command(flatten)]
        retrain: Retrain,
        /// Also write the users' lists to this table
        #[arg(long, value_name = "LISTS")]
        out: Option<Location>,
        /// Publish in spite of the quality gate or a pause, and take the result as the new baseline
        #[arg(long)]
        force: bool,
    },
    /// Retrain and publish at set times, until stopped
    Schedule {
        /// When, such as "0 3 * * *" [default: that in the settings]
        #[arg(long, env = "RECOFLOW_CRON", value_name = "EXPRESSION")]
        cron: Option<String>,
        /// The zone of those times, such as Asia/Shanghai [default: UTC]
        #[arg(long, value_name = "ZONE")]
        time_zone: Option<String>,
        #[command(flatten)]
        retrain: Retrain,
    },
    /// Make a table of lists the live generation
    Publish {
        lists: String,
        /// Also publish these lists of similar items
        #[arg(long, value_name = "LISTS")]
        similar: Option<String>,
        /// Publish in spite of the quality gate, and take the result as the new baseline
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        publishing: Publishing,
    },
    /// Make the previous generation live again, and pause retrains
    Rollback,
    /// End the pause that a rollback began
    Resume,
    /// The live generation, its age, and the recent runs
    Status {
        /// Fail if the live generation is older than this, such as 26h
        #[arg(long, value_name = "AGE")]
        max_age: Option<Period>,
    },
}

#[derive(Args)]
pub struct Retrain {
    /// Files, folders or globs [default: those in the settings]
    logs: Vec<String>,
    #[command(flatten)]
    top: Top,
    #[command(flatten)]
    publishing: Publishing,
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Args)]
pub struct Publishing {
    /// Publish even to a Redis whose maxmemory-policy could evict live lists
    #[arg(long)]
    allow_eviction: bool,
    /// Tell this URL of a failure, a refusal, or a log that has stopped advancing
    #[arg(long, env = "RECOFLOW_WEBHOOK", hide_env_values = true, value_name = "URL")]
    webhook: Option<String>,
}

impl Publishing {
    fn apply(self, force: bool, context: &mut Context) {
        let settings = &mut context.settings;
        settings.gate.force = force;
        settings.store.allow_eviction |= self.allow_eviction;
        settings.schedule.webhook = self.webhook.or(settings.schedule.webhook.take());
    }
}

impl Command {
    /// The flags that override settings.
    pub fn flags(&self) -> (Option<usize>, Option<&Model>, Option<&Cluster>) {
        match self {
            Command::Run { retrain, .. } | Command::Schedule { retrain, .. } => {
                (retrain.top.top, Some(&retrain.model), Some(&retrain.cluster))
            }
            _ => (None, None, None),
        }
    }

    pub fn run(self, mut context: Context, json: bool) -> Result<String> {
        match self {
            Command::Run { retrain, out, force } => {
                retrain.publishing.apply(force, &mut context);
                conclude(context.recorded_run(&retrain.logs, out.as_ref()), json)
            }
            Command::Schedule { cron, time_zone, retrain } => {
                retrain.publishing.apply(false, &mut context);
                let settings = &mut context.settings.schedule;
                (settings.cron, settings.time_zone) =
                    (cron.or(settings.cron.take()), time_zone.or(settings.time_zone.take()));
                context.schedule(&retrain.logs).map(|()| String::new())
            }
            Command::Publish { lists, similar, force, publishing } => {
                publishing.apply(force, &mut context);
                conclude(context.publish(&lists, similar.as_deref()), json)
            }
            Command::Rollback => context.rollback()?.output(json),
            Command::Resume => context.resume()?.output(json),
            Command::Status { max_age } => {
                let status = context.status()?;
                print_before(
                    status.check_age(max_age.unwrap_or(context.settings.schedule.max_age)),
                    status.output(json)?,
                )
            }
        }
    }
}

fn conclude(mut record: Record, json: bool) -> Result<String> {
    match record.error.take() {
        None => record.output(json),
        Some(refusal @ Error::Refused(_)) => print_before(Err(refusal), record.output(json)?),
        Some(error) => Err(error),
    }
}

/// Some failures come with a report that explains them.
fn print_before(outcome: Result<()>, report: String) -> Result<String> {
    outcome.inspect_err(|_| drop(std::io::stdout().write_all(report.as_bytes()))).map(|()| report)
}

impl Render for Record {
    fn lines(&self) -> Vec<String> {
        let mut lines = self.report.lines();
        if let Some(gate) = &self.gate {
            let word = match (gate.passed, gate.forced) {
                (true, _) => "passed",
                (false, true) => "failed, and overridden by --force",
                (false, false) => "refused",
            };
            let notable = gate.checks.iter().filter(|check| check.finding != Finding::Passed).map(|check| {
                let finding = if check.finding == Finding::Failed { "failed" } else { "skipped" };
                labelled("", format!("{} {finding}: {}", check.name, check.detail))
            });
            let end = lines.len() - self.report.warnings.len();
            lines.splice(end..end, [labelled("Gate", word)].into_iter().chain(notable));
        }
        lines
    }
}

fn run_row(run: &Run) -> Vec<String> {
    let outcome = match run.outcome {
        RunOutcome::Published => "published",
        RunOutcome::Forced => "forced",
        RunOutcome::Refused => "refused",
        RunOutcome::Failed => "failed",
        RunOutcome::RolledBack => "back to",
    };
    let measures = run.measures.as_ref();
    vec![
        to_the_second(run.began),
        run.command.clone(),
        format!("{outcome} {}", run.generation.as_deref().unwrap_or_default()),
        format!("{:.1} s", run.seconds),
        measures.map(|measures| grouped(measures.users)).unwrap_or_default(),
        measures.and_then(|measures| measures.quality).map(|score| format!("{:.4}", score.ndcg)).unwrap_or_default(),
        run.verdict.clone(),
    ]
}

impl Render for Status {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![labelled("Store", &self.store)];
        match self.live.as_ref().zip(self.age_seconds) {
            None => lines.push(labelled("Live", "nothing is published yet")),
            Some((live, age)) => {
                let (age, time) = (HumanDuration(Duration::from_secs(age as u64)), to_the_second(live.published));
                lines.extend([labelled("Live", generation(live)), labelled("Age", format!("{age}, from {time}"))]);
            }
        }
        lines.extend(self.spare.as_ref().map(|spare| labelled("Also kept", spare)));
        let pause =
            |since| format!("retrains, since the rollback at {}; `recoflow resume` ends that", to_the_second(since));
        lines.extend(self.paused.map(|since| labelled("Paused", pause(since))));
        if !self.runs.is_empty() {
            let heading = cells(&["BEGAN", "COMMAND", "OUTCOME", "TOOK", "USERS", "NDCG@10", "VERDICT"]);
            lines.push("Recent runs".into());
            lines.extend(table(&Vec::from_iter([heading].into_iter().chain(self.runs.iter().map(run_row)))));
        }
        lines
    }
}
