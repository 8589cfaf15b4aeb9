//! `run`, as its driver sees it: logs to published lists.

use recoflow_data::storage::{Location, Output};
use recoflow_data::time;
use recoflow_data::write::TableOutput;
use recoflow_engine::MODEL_MANIFEST;
use recoflow_publisher::Generation;

use super::publish::{self, store_error};
use crate::batch::finish_model;
use crate::job::Job;
use crate::report::Report;
use crate::{Context, Result};

impl Context {
    /// The whole job. `out` also gets the users' lists.
    pub fn run(&self, paths: &[String], out: Option<&Location>) -> Result<Report> {
        let (shelf, model) = (self.shelf()?, self.in_dir("model"));
        let plan = self.plan(&shelf, paths, out, false)?;
        let mut report = self.attempts(|attempt| {
            let (model_output, lists_output) =
                (Output::folder(&model, MODEL_MANIFEST)?, out.map(TableOutput::begin).transpose()?);
            let generation = Generation::begin(&shelf).map_err(store_error)?;
            let step = plan.step(lists_output.as_ref().map(TableOutput::draft));
            let job = Job { ranked: Some(step), model_out: Some(model_output.draft().clone()), ..plan.job.clone() };
            let mut outcome = attempt.execute(job, Some(&generation))?;
            self.progress.advance(0)?;
            // Whatever can still fail comes before the pointer moves.
            lists_output.map(|output| output.finish(attempt.parts())).transpose()?;
            finish_model(model_output, &mut outcome, &plan.checkpoints)?;
            publish::go_live(self, &shelf, generation, &outcome.hot, &mut outcome.report)?;
            Ok(outcome.report)
        })?;
        plan.conclude(self, &mut report)?;

        let generation = report.published.as_ref().map_or("", |published| &published.summary.generation);
        let kept =
            self.in_dir(&format!("runs/{}-{generation}.json", time::show(time::now() / 1000 * 1000).replace(':', "")));
        report.outputs = out.into_iter().chain([&model, &kept]).map(Location::to_string).collect();
        let json = serde_json::json!({ "format": "recoflow-run", "version": 1, "report": report });
        if let Err(error) = kept.write(format!("{json:#}\n").as_bytes()) {
            report.warnings.push(format!("the lists are live, but {error}"));
        }
        Ok(report)
    }
}
