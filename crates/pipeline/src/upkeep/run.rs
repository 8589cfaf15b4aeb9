//! `run`, as its driver sees it: logs to published lists.

use recoflow_data::read::Origin;
use recoflow_data::storage::{Location, Output};
use recoflow_data::write::TableOutput;
use recoflow_engine::MODEL_MANIFEST;
use recoflow_publisher::{Generation, Measures, Score, Shelf, wait};

use super::publish::{paused_since, store_error};
use super::{Record, Verdict};
use crate::batch::finish_model;
use crate::job::Job;
use crate::ranked::Plan;
use crate::report::{Quality, Report};
use crate::service::data_folder::{erase_files, lock_model};
use crate::{Context, Error, Result};

impl Context {
    /// The whole job. `out` also gets the users' lists.
    pub fn run(&self, paths: &[String], out: Option<&Location>) -> Result<Report> {
        self.recorded_run(paths, out).into_result()
    }

    /// The same, with all that is known about the run however it ends.
    pub fn recorded_run(&self, paths: &[String], out: Option<&Location>) -> Record {
        self.recorded("run", |shelf, record| self.retrain(shelf, paths, out, false, record))
    }

    pub(super) fn retrain(
        &self,
        shelf: &Shelf,
        paths: &[String],
        out: Option<&Location>,
        is_scheduled: bool,
        record: &mut Record,
    ) -> Result<()> {
        // Before the plan, which leaves out the events of all who are erased by then.
        let terms = self.settings.store.terms(wait(shelf.erasures()).map_err(store_error)?);
        let plan = self.plan(shelf, paths, out, is_scheduled)?;
        for origin in plan.job.clone().logs().flat_map(|log| &log.sources).flat_map(|pinned| &pinned.origins) {
            match origin {
                Origin::File(file) => record.note_input(&file.location, file.size),
                Origin::Query => record.note_input("a query or a table in memory", 0),
            }
        }
        if is_scheduled {
            // The log has moved on since any run that was interrupted.
            plan.checkpoints.remove()?;
        }
        let model = self.in_dir("model");
        let made = self.attempts(|attempt| {
            let generation = Generation::begin(shelf, terms.clone()).map_err(store_error)?;
            if let Some(since) = generation.paused().filter(|_| !self.settings.gate.force) {
                let advice = "`recoflow resume` ends the pause, and --force publishes once in spite of it";
                return Err(Error::Refused(format!("{}; {advice}", paused_since(since))));
            }
            let (model_output, lists_output) =
                (Output::folder(&model, MODEL_MANIFEST)?, out.map(TableOutput::begin).transpose()?);
            let step = plan.step(lists_output.as_ref().map(TableOutput::draft));
            let job = Job { ranked: Some(step), model_out: Some(model_output.draft().clone()), ..plan.job.clone() };
            Ok((attempt.execute(job, Some(&generation))?, generation, model_output, lists_output, attempt.parts()))
        });
        let (mut outcome, mut generation, model_output, lists_output, parts) = made.map_err(|error| match error {
            Error::NotFinite(cause) => {
                let verdict = record.gate.insert(Verdict::not_finite(cause));
                Error::Refused(format!("the quality gate refused the model for {}", verdict.reasons()))
            }
            other => other,
        })?;
        record.report = std::mem::take(&mut outcome.report);
        // Training has ended, so a refusal leaves nothing to resume.
        plan.checkpoints.remove()?;
        self.pass_gate(shelf, &outcome.hot, self.measures(&plan, &record.report), record)?;
        self.progress.advance(0)?;
        lists_output.map(|output| output.finish(parts)).transpose()?;
        record.report.outputs.extend(out.map(Location::to_string));
        self.go_live(shelf, &mut generation, &outcome.hot, record)?;

        // The model is replaced last, so that it is always one whose lists went live.
        let kept = self.replace_model(|| finish_model(model_output, &mut outcome, &plan.checkpoints), &generation);
        let kept = kept.and_then(|()| {
            record.report.outputs.push(model.to_string());
            plan.conclude(self, &mut record.report)
        });
        let tidied = self.tidy(shelf, record);
        kept.map_err(|error| Error::Failed(format!("the lists are live, but {error}"))).and(tidied)
    }

    /// Swaps the model in, and erases from it those who were erased while it trained.
    fn replace_model(&self, swap: impl FnOnce() -> Result<()>, generation: &Generation<'_>) -> Result<()> {
        let turn = lock_model(self.settings.dir())?;
        swap()?;
        drop(turn);
        let erased = generation.erased_users().map_err(store_error)?;
        erased.iter().try_for_each(|user| erase_files(self.settings.dir(), user).map(drop))
    }

    fn measures(&self, plan: &Plan, report: &Report) -> Measures {
        let (rating, lists) = (report.rating.as_ref(), report.lists.first());
        Measures {
            lineage: Some(plan.lineage.clone()),
            events: rating.map(|rating| rating.rows.used),
            // A time that was given says nothing about the log.
            newest_event: rating.and_then(|rating| rating.newest_event).filter(|_| self.settings.as_of.is_none()),
            users: rating.map_or(0, |rating| rating.users as u64),
            coverage: lists.and_then(|lists| lists.coverage),
            top: lists.map_or(0, |lists| lists.top),
            quality: report.quality.as_ref().and_then(score),
        }
    }
}

fn score(Quality { users, results, .. }: &Quality) -> Option<Score> {
    let served = results.first()?.ndcg;
    let baseline =
        results.iter().filter(|result| result.is_baseline).map(|result| result.ndcg.mean).fold(0.0, f64::max);
    Some(Score { users: *users, ndcg: served.mean, margin: served.high - served.mean, baseline })
}
