//! `evaluate`: events are cut before anything is rated, and the lists that are scored are those that would be served.

use recoflow_als::{Objective, dot};
use recoflow_data::log::{RatingSettings, Rule};
use recoflow_data::storage::Location;
use recoflow_data::time;
use recoflow_engine::rating::{AsOf, Cut, Pairs};
use recoflow_engine::{Model, Ratings, Team};
use recoflow_ranking::Estimate;
use serde::Serialize;

use crate::context::load_model;
use crate::holdout::{Counts, Holdout, Scores};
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
    /// The model, and then the baselines.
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

struct Sides {
    description: String,
    model: Model,
    test: Ratings,
    /// The pairs with events in the latest stretch of training.
    recent: Option<Ratings>,
}

impl Context {
    pub fn evaluate(&self, paths: &[String], options: &EvaluateOptions) -> Result<Evaluation> {
        crate::batch::check_top(options.top)?;
        self.alone(|team| {
            let (mut report, top) = (Report::default(), options.top);
            let Sides { description, model, test, recent } = self.split(team, paths, &options.split, &mut report)?;
            team.progress.begin("evaluate", 0);
            let (train, is_explicit) = (&model.ratings, model.params.objective == Objective::SparkExplicit);
            let holdout = Holdout::new(team, train, &test, options.min_rating, usize::MAX)?;

            let scores = holdout.score_model(team, model.params.isa, train, (&model.users, &model.items), top)?;
            let rmse =
                is_explicit.then(|| holdout.rmse(team, |user, item| dot(model.users.row(user), model.items.row(item))));
            let mut results = vec![Contender { name: "als", scores, rmse: rmse.transpose()? }];

            let mut order = train.hottest(team, true)?;
            let rmse = is_explicit
                .then(|| item_means(train))
                .map(|means| holdout.rmse(team, |_, item| means[item]))
                .transpose()?;
            results.push(Contender {
                name: "most popular",
                scores: holdout.score_order(team, train, &order, top)?,
                rmse,
            });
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
        })
    }

    fn split(&self, team: &Team, paths: &[String], split: &Split, report: &mut Report) -> Result<Sides> {
        let (settings, scratch) = (&self.settings, self.settings.dir());
        // Held-out events count however old, and however few a user or an item has.
        let plain = RatingSettings {
            half_life: Default::default(),
            window: Default::default(),
            min_user_items: 1,
            min_item_users: 1,
            ..settings.rating.clone()
        };
        let test_file = |path: &String| {
            let step = RatingStep {
                settings: plain.clone(),
                as_of: None,
                ..RatingStep::for_log(settings, std::slice::from_ref(path))?
            };
            step.quietly(team, scratch)
        };
        if let Split::TestFile { path, model: Some(folder) } = split {
            return Ok(Sides {
                description: format!("tested on {path}"),
                model: load_model(team, folder, true)?,
                test: test_file(path)?,
                recent: None,
            });
        }

        let (params, step) = (settings.model.params()?, RatingStep::for_log(settings, paths)?);
        let events = report.timed("read", |_| step.read(team, scratch, &|emitted| self.receive(emitted, None)))?;
        let (end, has_times) = (step.as_of(&events, report), !events.timeline.is_empty());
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
        let (rule, plain_rule, train) = (Rule::new(&step.settings)?, Rule::new(&plain)?, step.cut(as_of)?);
        let recent =
            events.quantile(team, 1.0 - TRENDING_SHARE, as_of.until)?.map(|from| (&plain_rule, Cut { from, ..train }));
        let (description, train, test) = match (split, boundary) {
            (Split::TestFile { path, .. }, _) => (format!("tested on {path}"), train, None),
            (_, Some(from)) => {
                (format!("held out from {}", time::show(from)), train, Some(Cut { from, as_of: end, ..train }))
            }
            _ => (
                "each user's last item held out".into(),
                Cut { pairs: Pairs::AllButLast, ..train },
                Some(Cut { pairs: Pairs::OnlyLast, ..train }),
            ),
        };

        let cuts: Vec<_> =
            [Some((&rule, train)), test.map(|cut| (&plain_rule, cut)), recent].into_iter().flatten().collect();
        let events = events.index(team, &[])?;
        let mut rated = report.timed("rate", |_| {
            cuts.iter().map(|(rule, cut)| events.rate(team, rule, cut)).collect::<Result<Vec<_>>>()
        })?;
        let ratings = describe(team, rated.remove(0), step.log.sources.len(), has_times.then_some(as_of.time), report)?;
        let test = if let Split::TestFile { path, .. } = split { test_file(path)? } else { rated.remove(0).ratings };
        let model = report.timed("train", |report| TrainingStep::plain(params).run(team, ratings, scratch, report))?;
        Ok(Sides { description, model, test, recent: rated.pop().map(|rated| rated.ratings) })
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
