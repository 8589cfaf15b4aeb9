//! Entries for front ends that hold their data in memory.

mod overrides;

use recoflow_als::FoldIn;
use recoflow_data::log::{Log, RatingSettings};
use recoflow_data::read::{Frame, Source};
use recoflow_data::storage::{Location, Manifest, Output};
use recoflow_data::time;
use recoflow_engine::{MODEL_MANIFEST, Model, ModelDetails, Ratings};
use serde::Serialize;
use serde_json::Value;

use crate::context::load_model;
use crate::inspect::{Titles, explanation};
use crate::rating::{RatingStep, check_rating_column};
use crate::report::Report;
use crate::training::TrainingStep;
use crate::{Context, Error, Explanation, Result, Settings, TrainOptions};

/// The key in `model.json` under which a front end keeps what it alone needs. Other readers pass over it.
const NOTES: &str = "front_end";

/// What a model is trained on.
pub enum TrainingData {
    Path(String),
    Frame(Frame),
    Ratings(Ratings),
}

impl Settings {
    /// Makes `frame` the log, in place of the one source's files or query.
    pub fn read_log_from(&mut self, frame: Frame) -> Result<()> {
        if !self.cluster.workers.is_empty() {
            return Err(Error::Usage("workers cannot read a table in memory: write it to a file first".into()));
        }
        self.log = self.sources(&[String::new()])?.into_iter().map(|source| in_memory(source, &frame)).collect();
        Ok(())
    }
}

fn in_memory(source: Source, frame: &Frame) -> Source {
    Source { paths: Vec::new(), frame: Some(frame.clone()), ..source }
}

impl Context {
    /// As `rate`, but nothing is written.
    pub fn ratings(&self, paths: &[String]) -> Result<(Ratings, Report)> {
        let (step, mut report) = (self.log_step(paths, None)?.0, Report::default());
        let ratings = self
            .alone(|team| step.run(team, self.settings.dir(), &|emitted| self.receive(emitted, None), &mut report))?;
        Ok((ratings, report))
    }

    /// As `train`, but nothing is written.
    pub fn fit(&self, data: TrainingData, options: &TrainOptions) -> Result<(Model, Report)> {
        let (settings, scratch, mut report) = (&self.settings, std::env::temp_dir(), Report::default());
        let step = TrainingStep {
            loss: options.loss,
            warm_start: options.warm_start.clone(),
            ..TrainingStep::plain(settings.model.params()?)
        };
        let model = self.alone(|team| {
            let mut read = |step: RatingStep| step.run(team, &scratch, &|_| Ok(()), &mut report);
            let ratings = match data {
                TrainingData::Path(path) => read(RatingStep::for_ratings(settings, &path)?)?,
                TrainingData::Frame(frame) => {
                    let log = Log::pin(&[in_memory(settings.table_at(""), &frame)], true)?;
                    read(RatingStep { log, settings: RatingSettings::as_given(), as_of: None, now: time::now() })?
                }
                TrainingData::Ratings(ratings) => {
                    crate::memory::give_back(ratings.matrix.entries());
                    ratings
                }
            };
            check_rating_column(&step.params, &mut report)?;
            report.timed("train", |report| step.run(team, ratings, &scratch, report))
        })?;
        Ok((model, report))
    }

    /// Writes a model folder, whose manifest also holds `notes`.
    pub fn save(&self, model: &Model, notes: &Value, out: &Location) -> Result<()> {
        #[derive(Serialize)]
        struct Noted<'a> {
            #[serde(flatten)]
            details: ModelDetails,
            #[serde(flatten)]
            notes: std::collections::BTreeMap<&'a str, &'a Value>,
        }
        let output = Output::folder(out, MODEL_MANIFEST)?;
        let parts = self.alone(|team| model.parts().write(team, output.draft()))?;
        self.progress.advance(0)?;
        let noted = Noted { details: model.parts().details(), notes: [(NOTES, notes)].into() };
        Ok(output.finish_folder("model", parts, noted)?)
    }

    /// Reads a model folder, and the notes that it was saved with, if any.
    pub fn load(&self, folder: &Location) -> Result<(Model, Value)> {
        let model = self.alone(|team| load_model(team, folder, true))?;
        let manifest = Manifest::<Value>::read(folder, MODEL_MANIFEST)?;
        Ok((model, manifest.map_or(Value::Null, |manifest| manifest.details[NOTES].clone())))
    }
}

/// As `explain`, given the fold-in of the model's items.
pub fn explain(model: &Model, fold_in: &FoldIn<'_>, user: &str, item: &str) -> Result<Explanation> {
    explanation(model, fold_in, &Titles::default(), user, item)
}
