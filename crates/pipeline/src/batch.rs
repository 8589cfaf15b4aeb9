//! The batch commands, as their driver sees them: pin the inputs, open the outputs, run the job, make it count.

use recoflow_data::catalog::{read_items, read_users};
use recoflow_data::log::Log;
use recoflow_data::read::{Origin, Source};
use recoflow_data::storage::{Location, Output};
use recoflow_data::time;
use recoflow_data::write::TableOutput;
use recoflow_engine::MODEL_MANIFEST;
use recoflow_engine::lists::{Kind, Request};
use recoflow_publisher::Generation;

use crate::checkpoint::Checkpoints;
use crate::job::{Job, ListStep, Outcome};
use crate::publish::{self, store_error};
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

fn finish_model(output: Output, outcome: &mut Outcome, checkpoints: &Checkpoints) -> Result<()> {
    let (details, parts) =
        outcome.model.take().ok_or_else(|| Error::Failed("the workers confirmed no model".into()))?;
    details.finish(output, parts)?;
    checkpoints.remove()
}

impl Context {
    pub fn rate(&self, paths: &[String], out: &Location) -> Result<Report> {
        let step = RatingStep::for_log(&self.settings, paths)?;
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
        let step = |draft| ListStep { request: request.clone(), out: Some(draft), publish: false };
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

    /// The whole job: logs to published lists. `out` also gets the users' lists.
    pub fn run(&self, paths: &[String], out: Option<&Location>) -> Result<Report> {
        let (settings, model) = (&self.settings, self.in_dir("model"));
        check_top(settings.lists.top)?;
        let (params, rating) = (settings.model.params()?, RatingStep::for_log(settings, paths)?);
        let catalogs = Log::pin(&Vec::from_iter(settings.items.iter().chain(&settings.users).cloned()), true)?;
        out.into_iter()
            .try_for_each(|out| protect_inputs(&rating.log, out).and_then(|()| protect_inputs(&catalogs, out)))?;
        let (shelf, mut catalog) = (self.shelf()?, Report::default());
        let deny = self.withdrawn_items(rating.as_of.unwrap_or_else(time::now), &mut catalog)?;
        let checkpoints = Checkpoints::beside(&model, settings.cluster.checkpoint_seconds, None);
        let training = TrainingStep { checkpoints: Some(checkpoints.clone()), ..TrainingStep::plain(params) };

        let mut report = self.attempts(|attempt| {
            let (model_output, lists_output) =
                (Output::folder(&model, MODEL_MANIFEST)?, out.map(TableOutput::begin).transpose()?);
            let generation = Generation::begin(&shelf).map_err(store_error)?;
            let step = |kind, top, out| ListStep {
                request: Request { deny: deny.clone(), ..Request::all(kind, top) },
                out,
                publish: true,
            };
            let mut lists =
                vec![step(Kind::Recommend, settings.lists.top, lists_output.as_ref().map(TableOutput::draft))];
            lists.extend((settings.lists.similar > 0).then(|| step(Kind::SimilarItems, settings.lists.similar, None)));
            let model_out = Some(model_output.draft().clone());
            let job = Job {
                rating: Some(rating.clone()),
                training: Some(training.clone()),
                model_out,
                lists,
                ..Job::default()
            };

            let mut outcome = attempt.execute(job, Some(&generation))?;
            self.progress.advance(0)?;
            // Whatever can still fail comes before the pointer moves.
            lists_output.map(|output| output.finish(attempt.parts())).transpose()?;
            finish_model(model_output, &mut outcome, &checkpoints)?;
            publish::go_live(self, &shelf, generation, &outcome.hot, &mut outcome.report)?;
            Ok(outcome.report)
        })?;

        let generation = report.published.as_ref().map_or("", |published| &published.summary.generation);
        let kept =
            self.in_dir(&format!("runs/{}-{generation}.json", time::show(time::now() / 1000 * 1000).replace(':', "")));
        report.counts = catalog.counts;
        report.outputs = out.into_iter().chain([&model, &kept]).map(Location::to_string).collect();
        let json = serde_json::json!({ "format": "recoflow-run", "version": 1, "report": report });
        if let Err(error) = kept.write(format!("{json:#}\n").as_bytes()) {
            report.warnings.push(format!("the lists are live, but {error}"));
        }
        Ok(report)
    }

    /// The items that the catalogue says cannot be had at the time `now`.
    fn withdrawn_items(&self, now: i64, report: &mut Report) -> Result<Vec<String>> {
        if let Some(source) = &self.settings.users {
            report.count("users in the user table", read_users(source)?.len());
        }
        let Some(source) = &self.settings.items else { return Ok(Vec::new()) };
        let mut items = read_items(source)?;
        report.count("items in the item table", items.len());
        items.retain(|_, item| {
            !item.available || item.expires.is_some_and(|at| at <= now) || item.published.is_some_and(|at| at > now)
        });
        report.count("items unavailable, expired or unpublished", items.len());
        Ok(items.into_keys().collect())
    }
}
