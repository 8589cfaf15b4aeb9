//! The batch commands, as their driver sees them: pin the inputs, open the outputs, run the job, make it count.

use recoflow_data::log::Log;
use recoflow_data::read::{Origin, Source};
use recoflow_data::storage::{Location, Output};
use recoflow_data::write::TableOutput;
use recoflow_engine::MODEL_MANIFEST;
use recoflow_engine::lists::{Kind, Request};

use crate::checkpoint::Checkpoints;
use crate::job::{Job, ListStep, Outcome};
use crate::rating::RatingStep;
use crate::report::Report;
use crate::tables::read_ids;
use crate::training::TrainingStep;
use crate::{Context, Error, Result};

const MAX_TOP: usize = 10_000_000;

#[derive(Clone, Debug, Default)]
pub struct TrainOptions {
    pub loss: bool,
    pub warm_start: Option<Location>,
    /// A table of held-out ratings, and the iterations without progress on it after which to stop.
    pub validation: Option<(String, usize)>,
}

#[derive(Clone, Debug, Default)]
pub struct ListOptions {
    /// Lists for these subjects only, and for those in `only_file`.
    pub only: Vec<String>,
    pub only_file: Option<String>,
    pub allow_file: Option<String>,
    pub deny_file: Option<String>,
}

pub(crate) fn check_top(top: usize) -> Result<()> {
    if (1..=MAX_TOP).contains(&top) { Ok(()) } else { Err(Error::Usage(format!("`top` must be from 1 to {MAX_TOP}"))) }
}

/// Refuses to write over a file that the job reads.
pub(crate) fn protect_inputs(log: &Log, out: &Location) -> Result<()> {
    let Some(existing) = out.file()? else { return Ok(()) };
    let is_same = |origin: &Origin| matches!(origin, Origin::File(input) if input.is_same_file(&existing));
    match log.sources.iter().flat_map(|source| &source.origins).any(is_same) {
        true => Err(Error::Usage(format!("{out} is also an input; choose another name for the output"))),
        false => Ok(()),
    }
}

pub(crate) fn finish_model(output: Output, outcome: &mut Outcome, checkpoints: &Checkpoints) -> Result<()> {
    let (details, parts) =
        outcome.model.take().ok_or_else(|| Error::Failed("the workers confirmed no model".into()))?;
    details.finish(output, parts)?;
    checkpoints.remove()
}

impl Context {
    pub fn rate(&self, paths: &[String], out: &Location) -> Result<Report> {
        let step = self.log_step(paths, None)?.0;
        protect_inputs(&step.log, out)?;
        self.write_table(out, |draft| Job { rating: Some(step.clone()), ratings_out: Some(draft), ..Job::default() })
    }

    pub fn train(&self, ratings: &str, out: &Location, options: &TrainOptions) -> Result<Report> {
        let checkpoints =
            Checkpoints::beside(out, self.settings.cluster.checkpoint_seconds, options.warm_start.as_ref());
        let training = TrainingStep {
            params: self.settings.model.params()?,
            loss: options.loss,
            warm_start: options.warm_start.clone(),
            validation: options
                .validation
                .as_ref()
                .map(|(path, _)| RatingStep::for_ratings(&self.settings, path))
                .transpose()?,
            patience: options.validation.as_ref().map_or(1, |(_, patience)| (*patience).max(1)),
            // A checkpoint would not hold the best factors so far.
            checkpoints: options.validation.is_none().then(|| checkpoints.clone()),
        };
        let job = Job {
            rating: Some(RatingStep::for_ratings(&self.settings, ratings)?),
            training: Some(training),
            ..Job::default()
        };
        self.attempts(|attempt| {
            let output = Output::folder(out, MODEL_MANIFEST)?;
            let mut outcome = attempt.execute(Job { model_out: Some(output.draft().clone()), ..job.clone() }, None)?;
            self.progress.advance(0)?;
            finish_model(output, &mut outcome, &checkpoints)?;
            Ok(Report { outputs: vec![out.to_string()], ..outcome.report })
        })
    }

    /// Writes lists of the settings' length from a model.
    pub fn list(&self, kind: Kind, model: &Location, out: &Location, options: &ListOptions) -> Result<Report> {
        check_top(self.settings.lists.top)?;
        let [subject, listed] = kind.columns().map(|role| if role == "similar" { kind.columns()[0] } else { role });
        let ids = |file: &Option<String>, role| file.as_ref().map(|path| read_ids(path, role)).transpose();
        let mut only = [ids(&options.only_file, subject)?.unwrap_or_default(), options.only.clone()].concat();
        only.sort_unstable();
        only.dedup();
        let files = [&options.only_file, &options.allow_file, &options.deny_file].into_iter().flatten();
        protect_inputs(&Log::pin(&Vec::from_iter(files.map(|path| Source::at([path]))), true)?, out)?;
        let request = Request {
            only: (options.only_file.is_some() || !only.is_empty()).then_some(only),
            allow: ids(&options.allow_file, listed)?,
            deny: ids(&options.deny_file, listed)?.unwrap_or_default(),
            ..Request::all(kind, self.settings.lists.top)
        };
        let step = |draft| ListStep { request: request.clone(), out: draft };
        self.write_table(out, |draft| Job { model_in: Some(model.clone()), lists: vec![step(draft)], ..Job::default() })
    }

    fn write_table(&self, out: &Location, job: impl Fn(recoflow_data::write::TableDraft) -> Job) -> Result<Report> {
        self.attempts(|attempt| {
            let output = TableOutput::begin(out)?;
            let outcome = attempt.execute(job(output.draft()), None)?;
            self.progress.advance(0)?;
            output.finish(attempt.parts())?;
            Ok(Report { outputs: vec![out.to_string()], ..outcome.report })
        })
    }
}
