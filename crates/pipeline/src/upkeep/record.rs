//! What every run leaves behind, however it ends: a report in two forms, an entry in the store, and word of trouble.

use std::time::Instant;

use recoflow_data::time;
use recoflow_publisher::{Patience, Run, RunOutcome, Shelf, wait};
use serde::Serialize;
use serde_json::{Value, json};

use super::webhook::Alert;
use super::{Verdict, to_the_second};
use crate::report::Report;
use crate::{Context, Error, Result};

/// How far back in the store's history the gate and the page look.
pub(super) const SEEN_RUNS: usize = 100;

/// A store that has just failed a run is not waited for again.
const AFTERWARDS: Patience = Patience { limit: std::time::Duration::from_secs(5), retries: 1 };

#[derive(Debug, Default, Serialize)]
pub struct Record {
    pub run: Run,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Verdict>,
    #[serde(flatten)]
    pub report: Report,
    pub inputs: Vec<Input>,
    pub settings: Value,
    #[serde(skip)]
    pub error: Option<Error>,
}

#[derive(Debug, Serialize)]
pub struct Input {
    pub name: String,
    pub bytes: u64,
}

#[derive(Serialize)]
struct Kept<'a> {
    format: &'a str,
    version: u32,
    report: &'a Record,
}

impl Record {
    pub fn into_result(self) -> Result<Report> {
        self.error.map_or(Ok(self.report), Err)
    }

    pub(super) fn note_input(&mut self, name: impl ToString, bytes: u64) {
        self.inputs.push(Input { name: name.to_string(), bytes });
    }
}

/// Reports get passed around, and errors name the database that they came from.
fn without_databases(text: &str) -> String {
    let is_url =
        |word: &str| ["postgres://", "postgresql://", "mysql://", "mariadb://"].iter().any(|url| word.contains(url));
    Vec::from_iter(text.split(' ').map(|word| if is_url(word) { "(the database)" } else { word })).join(" ")
}

impl Context {
    /// Does the `work` of a command that publishes, and keeps its record.
    pub(super) fn recorded(&self, command: &str, work: impl FnOnce(&Shelf, &mut Record) -> Result<()>) -> Record {
        let (began, run) = (Instant::now(), Run { began: time::now(), command: command.into(), ..Run::default() });
        let (mut record, shelf) = (Record { run, ..Record::default() }, self.webhook().and_then(|_| self.shelf()));
        record.error = shelf.as_ref().map_err(Error::clone).and_then(|shelf| work(shelf, &mut record)).err();
        let shelf = shelf.ok().map(|shelf| shelf.with_patience(AFTERWARDS));

        let Record { run, gate, report, error, .. } = &mut record;
        run.seconds = began.elapsed().as_secs_f64();
        run.stages = report.stages.iter().map(|stage| (stage.stage.clone(), stage.seconds)).collect();
        let problem = error.as_ref().map(|error| without_databases(&error.to_string()));
        let judged = gate.as_ref().filter(|_| matches!(error, None | Some(Error::Refused(_))));
        run.verdict = judged.map(Verdict::summary).or(problem.clone()).unwrap_or_default();
        let alert = match error {
            None | Some(Error::Interrupted) => None,
            Some(Error::Refused(_)) => Some(Alert::Refusal),
            Some(_) => Some(Alert::Failure),
        };
        if alert == Some(Alert::Refusal) {
            run.outcome = RunOutcome::Refused;
        }
        let earlier = shelf.as_ref().and_then(|shelf| wait(shelf.runs(SEEN_RUNS)).ok()).unwrap_or_default();
        let stalled = self.stalled_log(run, &earlier);
        report.warnings = report.warnings.iter().chain(&stalled).map(|warning| without_databases(warning)).collect();
        if let Some(Err(error)) = shelf.as_ref().map(|shelf| wait(shelf.record(run))) {
            report.warnings.push(format!("the run is missing from the store's history: {error}"));
        }
        for (alert, text) in alert.zip(problem).into_iter().chain(stalled.map(|text| (Alert::StaleLog, text))) {
            self.alert(alert, &text, Some(run));
        }
        record.settings = self.shown_settings(&record, shelf.as_ref());
        if let Err(error) = self.keep(&mut record, &earlier) {
            record.report.warnings.push(format!("the report was not kept: {error}"));
        }
        record
    }

    /// A warning if earlier runs of the same logs saw the same newest event, for longer than the settings allow.
    fn stalled_log(&self, run: &Run, earlier: &[Run]) -> Option<String> {
        // Someone who runs the same log again by hand knows that.
        let is_unattended = run.command == "schedule" || self.settings.schedule.webhook.is_some();
        let own = run.measures.as_ref().filter(|_| is_unattended)?;
        let newest = own.newest_event?;
        let seen = |run: &Run| {
            Some((run.began, run.measures.as_ref().filter(|its| its.lineage == own.lineage)?.newest_event?))
        };
        let (since, _) = earlier.iter().filter_map(seen).take_while(|(_, then)| *then >= newest).last()?;
        (run.began - since >= self.settings.schedule.stale_after.0.unwrap_or(0)).then(|| {
            let (newest, since) = (time::show(newest), to_the_second(since));
            format!(
                "the log has stopped advancing: its newest event, at {newest}, is no newer than in the run at {since}"
            )
        })
    }

    /// Those that shape the result, and none that could hold a secret. The model's are in the report already.
    fn shown_settings(&self, record: &Record, shelf: Option<&Shelf>) -> Value {
        let settings = &self.settings;
        let mut shown = json!({
            "store": shelf.map(Shelf::describe),
            "prefix": settings.store.prefix,
            "key_template": settings.store.key_template,
            "threads": self.threads(),
            "gate": settings.gate,
        });
        if record.run.command != "publish" {
            shown["workers"] = json!(settings.cluster.workers);
            shown["rating"] = json!(settings.rating);
            shown["ranking"] = json!(settings.ranking);
            shown["lists"] = json!(settings.lists);
            if let Some(tuning) = &record.report.tuning {
                shown["rating"]["half_life"] = json!(tuning.chosen.half_life);
            }
        }
        shown
    }

    /// Writes the report as JSON and as a page, and deletes the oldest ones.
    fn keep(&self, record: &mut Record, earlier: &[Run]) -> Result<()> {
        let began = jiff::Timestamp::from_millisecond(record.run.began).unwrap_or_default();
        let ending = record.run.generation.as_deref().unwrap_or(match record.run.outcome {
            RunOutcome::Refused => "refused",
            _ => "failed",
        });
        let folder = self.in_dir("runs");
        let files =
            ["json", "html"].map(|kind| folder.join(&format!("{}-{ending}.{kind}", began.strftime("%FT%H%M%S%.3fZ"))));
        record.report.outputs.extend(files.iter().map(ToString::to_string));
        let json = serde_json::to_string_pretty(&Kept { format: "recoflow-run", version: 1, report: record });
        files[0].write((json.map_err(|e| Error::Failed(e.to_string()))? + "\n").as_bytes())?;
        files[1].write(super::page::page(record, earlier).as_bytes())?;

        let is_report = |name: &String| {
            let is_timed =
                name.split_once("Z-").is_some_and(|(time, _)| format!("{time}Z").parse::<jiff::Timestamp>().is_ok());
            is_timed && (name.ends_with(".json") || name.ends_with(".html"))
        };
        let mut names =
            Vec::from_iter(folder.files(1)?.iter().map(|file| file.location.below(&folder)).filter(is_report));
        names.sort_unstable();
        let surplus =
            names.len().saturating_sub(self.settings.schedule.keep_reports.max(1).saturating_mul(files.len()));
        // Another run may be deleting the same ones.
        names[..surplus].iter().for_each(|name| drop(folder.join(name).delete()));
        Ok(())
    }
}
