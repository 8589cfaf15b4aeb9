//! `evaluate`: events are cut before anything is rated, and the lists that are scored are those that would be served.

use recoflow_als::{Objective, dot};
use recoflow_data::log::{Log, Rule};
use recoflow_data::storage::Location;
use recoflow_data::time;
use recoflow_engine::rating::{AsOf, Cut, Pairs};
use recoflow_engine::{Model, Ratings, Team};
use recoflow_ranking::{Estimate, Ranking};
use serde::Serialize;

use crate::context::load_model;
use crate::holdout::{Counts, Holdout, Scores};
use crate::ranked::{Fitted, Method, Study};
use crate::rating::{RatingStep, describe};
use crate::report::Report;
use crate::training::TrainingStep;
use crate::{Context, Error, Result};

/// The trending baseline counts the latest tenth of the training events.
const TRENDING_SHARE: f64 = 0.1;

#[derive(Clone, Debug)]
pub enum Split {
    /// Hold out this share of the events, the latest.
    Latest(f64),
    /// Hold out the events from this time on.
    From(String),
    /// Hold out each user's last item.
    LeaveLastOut,
    /// Score on this file, and train on the whole log or use this model.
    TestFile { path: String, model: Option<Location> },
}

#[derive(Clone, Debug)]
pub struct EvaluateOptions {
    pub split: Split,
    pub top: usize,
    /// Held-out items with a lower rating are not looked for.
    pub min_rating: Option<f32>,
}

#[derive(Debug, Serialize)]
pub struct Evaluation {
    pub split: String,
    pub top: usize,
    pub held_out: Counts,
    /// What `run` would serve, ALS alone if that is something else, and then the baselines.
    pub results: Vec<Contender>,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Debug, Serialize)]
pub struct Contender {
    pub name: &'static str,
    #[serde(flatten)]
    pub scores: Scores,
    /// For explicit ratings. That of the most-popular baseline is of predicting each item's mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse: Option<Estimate>,
}

/// Who is scored, and on what.
struct Sides<'a> {
    description: String,
    model: &'a Model,
    /// The whole of what `run` serves, where that is more than the model.
    served: Option<(&'a Study<'a>, &'a Fitted)>,
    test: Ratings,
    /// The pairs with events in the latest stretch of training.
    recent: Option<Ratings>,
}

impl Context {
    pub fn evaluate(&self, paths: &[String], options: &EvaluateOptions) -> Result<Evaluation> {
        crate::batch::check_top(options.top)?;
        self.alone(|team| match &options.split {
            Split::TestFile { path, model: Some(folder) } => {
                let (model, test) = (&load_model(team, folder, true)?, self.test_file(team, path)?);
                Sides { description: format!("tested on {path}"), model, served: None, test, recent: None }.score(
                    team,
                    options,
                    Report::default(),
                )
            }
            _ => self.evaluate_log(team, paths, options),
        })
    }

    fn test_file(&self, team: &Team, path: &String) -> Result<Ratings> {
        let log = Log::pin(&self.settings.sources(std::slice::from_ref(path))?, false)?;
        RatingStep::new(log, self.settings.rating.undiminished()).quietly(team, self.settings.dir())
    }

    fn evaluate_log(&self, team: &Team, paths: &[String], options: &EvaluateOptions) -> Result<Evaluation> {
        let (settings, scratch, split, mut report) =
            (&self.settings, self.settings.dir(), &options.split, Report::default());
        let (training, step) = (TrainingStep::plain(settings.model.params()?), self.log_step(paths, None)?.0);
        let events = report.timed("read", |_| step.read(team, scratch, &|emitted| self.receive(emitted, None)))?;
        let (end, has_times) = (step.as_of(&events, &mut report), !events.timeline.is_empty());
        let boundary = match split {
            Split::Latest(share) if !(*share > 0.0 && *share < 1.0) => {
                return Err(Error::Usage("--holdout must be between 0 and 1".into()));
            }
            Split::Latest(_) | Split::From(_) if !has_times && events.account.read > 0 => {
                return Err(Error::Usage("the log has no times to split by: use --split last, or --test".into()));
            }
            Split::Latest(share) => events.quantile(team, 1.0 - share, end.until)?,
            Split::From(text) => Some(step.parse_time(text, "--cut")?),
            Split::LeaveLastOut | Split::TestFile { .. } => None,
        };
        let as_of = boundary.map_or(end, |first| AsOf { time: first - 1, until: first - 1, strays: None });
        let (whole, latest) = (step.cut(as_of)?, events.quantile(team, 1.0 - TRENDING_SHARE, as_of.until)?);
        let method = Method { now: if has_times { as_of.time } else { step.now }, ..self.method(&step, None)? };
        let mut study = Study::new(team, events, &step, as_of, &method, settings.lists.similar)?;

        let plain = Rule::new(&settings.rating.undiminished())?;
        let rate = |cut: Cut| study.events.rate(team, &plain, &cut).map(|rated| rated.ratings);
        let recent = latest.map(|from| rate(Cut { from, ..whole })).transpose()?;
        let (description, pairs, test) = match (split, boundary) {
            (Split::TestFile { path, .. }, _) => (format!("tested on {path}"), Pairs::All, self.test_file(team, path)?),
            (_, Some(from)) => {
                (format!("held out from {}", time::show(from)), Pairs::All, rate(Cut { from, as_of: end, ..whole })?)
            }
            _ => (
                "each user's last item held out".into(),
                Pairs::AllButLast,
                rate(Cut { pairs: Pairs::OnlyLast, ..whole })?,
            ),
        };
        // Trends and neighbours would know of each user's last item from the others' events, so that split scores ALS alone.
        if pairs == Pairs::All && settings.ranking.method != Ranking::Als {
            let fitted = study.fit(team, &training, scratch, &mut report)?;
            report.quality = None;
            return Sides { description, model: &fitted.model, served: Some((&study, &fitted)), test, recent }
                .score(team, options, report);
        }
        let rated =
            report.timed("rate", |_| study.events.rate(team, &Rule::new(&step.settings)?, &Cut { pairs, ..whole }))?;
        describe(rated.totals, step.log.sources.len(), has_times.then_some(as_of), &mut report)?;
        let ratings = rated.ratings;
        let model = &report.timed("train", |report| training.run(team, ratings, scratch, report))?;
        Sides { description, model, served: None, test, recent }.score(team, options, report)
    }
}

impl Sides<'_> {
    fn score(self, team: &Team, options: &EvaluateOptions, report: Report) -> Result<Evaluation> {
        let (Sides { description, model, served, test, recent }, top) = (self, options.top);
        team.progress.begin("evaluate", 0);
        let (train, is_explicit) = (&model.ratings, model.params.objective == Objective::SparkExplicit);
        let (holdout, mut results) = (Holdout::new(team, train, &test, options.min_rating, usize::MAX)?, Vec::new());
        if let Some((study, fitted)) = served {
            let scores = holdout.score(team, train, top, |rows| study.lists(fitted, rows, top))?;
            results.push(Contender { name: "blend", scores, rmse: None });
        }

        let scores = holdout.score_model(team, model.params.isa, train, (&model.users, &model.items), top)?;
        let rmse =
            is_explicit.then(|| holdout.rmse(team, |user, item| dot(model.users.row(user), model.items.row(item))));
        results.push(Contender { name: "als", scores, rmse: rmse.transpose()? });

        let mut order = train.most_liked(team)?;
        let rmse = is_explicit
            .then(|| item_means(train))
            .map(|means| holdout.rmse(team, |_, item| means[item]))
            .transpose()?;
        results.push(Contender { name: "most popular", scores: holdout.score_order(team, train, &order, top)?, rmse });
        if let Some(recent) = recent {
            let counts = recent_likes(train, &recent);
            order.sort_by_key(|&item| std::cmp::Reverse(counts[item as usize]));
            results.push(Contender {
                name: "trending",
                scores: holdout.score_order(team, train, &order, top)?,
                rmse: None,
            });
        }
        Ok(Evaluation { split: description, top, held_out: holdout.counts, results, report })
    }
}

fn item_means(train: &Ratings) -> Vec<f64> {
    let mut sums = vec![(0.0, 0.0); train.items.len()];
    for (item, rating) in train.matrix.span(0..train.matrix.rows()).iter() {
        sums[item as usize] = (sums[item as usize].0 + f64::from(rating), sums[item as usize].1 + 1.0);
    }
    sums.into_iter().map(|(sum, count): (f64, f64)| sum / count.max(1.0)).collect()
}

/// For each item, its users in `recent`. Only pairs that training has count, so that nothing held out leaks in.
fn recent_likes(train: &Ratings, recent: &Ratings) -> Vec<u32> {
    let mut counts = vec![0; train.items.len()];
    for (recent, all) in recent.over(&train.users, &train.items).iter().zip(train.matrix.iter()) {
        let liked = recent.iter().filter(|(item, rating)| *rating > 0.0 && all.columns.binary_search(item).is_ok());
        liked.for_each(|(item, _)| counts[item as usize] += 1);
    }
    counts
}
