//! The search for rank, regularisation, α and half-life, one at a time, on held-out time.

use std::path::Path;

use recoflow_als::{Objective, Params};
use recoflow_data::log::{RatingSettings, Rule};
use recoflow_data::time::{self, DAY, Period};
use recoflow_engine::rating::Cut;
use recoflow_engine::{Model, Ratings, Team};
use serde::{Deserialize, Serialize};

use super::Study;
use crate::holdout::Holdout;
use crate::report::{Choice, Report, Tried, Tuning};
use crate::training::TrainingStep;
use crate::{Error, Result, Settings};

/// With fewer held-out users, a search would choose by chance.
const FEWEST_USERS: u64 = 50;
const SCORED_USERS: usize = 6000;

/// A tuning is reused until the log has grown, or shrunk, by this factor.
const GROWTH: u64 = 4;

const LONGEST_HALF_LIFE: i64 = 1000 * DAY;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    Quick,
    Thorough,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Knob {
    Regularization,
    HalfLife,
    Alpha,
    Rank,
}

/// The settings that a search may choose, in the order in which it tries them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Open(Vec<Knob>);

impl Open {
    pub(super) fn all(objective: Objective) -> Open {
        // The others weigh every rating alike, or have no confidence in them.
        let weighs = matches!(objective, Objective::Implicit | Objective::SparkImplicit);
        let knobs = [(Knob::Regularization, true), (Knob::HalfLife, weighs), (Knob::Alpha, weighs), (Knob::Rank, true)];
        Open(knobs.into_iter().filter(|(_, matters)| *matters).map(|(knob, _)| knob).collect())
    }

    /// Those that the user has not set. Whoever asks for another objective than the default gets its own defaults.
    pub(super) fn left_by(settings: &Settings) -> Open {
        let (model, mut open) = (&settings.model, Open::all(Objective::Implicit));
        let is_set =
            [model.regularization.is_some(), settings.sets_half_life, model.alpha.is_some(), model.rank.is_some()];
        open.0.retain(|&knob| !is_set[knob as usize] && model.objective.unwrap_or_default() == Objective::Implicit);
        open
    }

    pub(super) fn is_any(&self) -> bool {
        !self.0.is_empty()
    }

    pub(super) fn has(&self, knob: Knob) -> bool {
        self.0.contains(&knob)
    }
}

impl Choice {
    fn of(params: &Params, rating: &RatingSettings) -> Choice {
        Choice {
            rank: params.rank,
            regularization: params.regularization,
            alpha: params.alpha,
            half_life: rating.half_life,
        }
    }

    pub(super) fn apply(self, open: &Open, params: &mut Params, rating: &mut RatingSettings) {
        for knob in &open.0 {
            match knob {
                Knob::Regularization => params.regularization = self.regularization,
                Knob::HalfLife => rating.half_life = self.half_life,
                Knob::Alpha => params.alpha = self.alpha,
                Knob::Rank => params.rank = self.rank,
            }
        }
    }

    /// With one setting `factor` times as large, unless that leaves its range.
    fn turned(self, knob: Knob, factor: f32, ranks: [usize; 2]) -> Option<Choice> {
        let scaled = |value: f32| Some(rounded(value * factor)).filter(|value| (1e-4..1e4).contains(value));
        Some(match knob {
            Knob::Regularization => Choice { regularization: scaled(self.regularization)?, ..self },
            Knob::Alpha => Choice { alpha: scaled(self.alpha)?, ..self },
            Knob::Rank => {
                let rank = if factor > 1.0 { self.rank * 2 } else { self.rank / 2 };
                Choice { rank: Some(rank).filter(|rank| (ranks[0]..=ranks[1]).contains(rank))?, ..self }
            }
            Knob::HalfLife => {
                let hours = self.half_life.0.or((factor < 1.0).then_some(LONGEST_HALF_LIFE))? as f32 * factor / 3.6e6;
                let unit = if hours >= 48.0 { 24.0 } else { 1.0 };
                let millis = Some(((hours / unit).round() * unit) as i64 * 3_600_000).filter(|&millis| millis > 0)?;
                Choice { half_life: Period((millis < LONGEST_HALF_LIFE).then_some(millis)), ..self }
            }
        })
    }
}

/// To two digits, which is as much as a search can tell.
fn rounded(value: f32) -> f32 {
    format!("{value:.1e}").parse().unwrap_or(value)
}

impl Tuning {
    pub(super) fn still_holds(&self, open: &Open, params: &Params, rating: &RatingSettings, events: u64) -> bool {
        let (mut params, mut rating) = (params.clone(), rating.clone());
        self.chosen.apply(open, &mut params, &mut rating);
        self.searched == *open
            && Choice::of(&params, &rating) == self.chosen
            && (self.events / GROWTH..self.events * GROWTH).contains(&events)
    }
}

impl Study<'_> {
    /// Searches on the stretch before the latest, which is left for scoring. Nothing if that has too few users.
    pub(super) fn tune(&self, team: &Team, params: &Params, open: &Open, effort: Effort) -> Result<Option<Tuning>> {
        let Some(stretch) = self.stretches.all.get(1) else { return Ok(None) };
        let (events, iterations, ranks, factors, margin): (u64, _, _, &[f32], _) = match effort {
            Effort::Quick => (2_000_000, 4, [16, 128], &[3.0], 1.01),
            Effort::Thorough => (20_000_000, 8, [8, 256], &[3.0, 3.0, 1.6], 1.003),
        };
        team.progress.begin("tune", 0);
        let sample = self.stretches.events.div_ceil(events).clamp(1, 1024) as usize;
        // A log that has to be sampled is one where a larger model costs minutes, which only `tune` may spend.
        let ranks = if effort == Effort::Quick && sample > 1 { [ranks[0], params.rank] } else { ranks };
        let (past, test) = (Cut { sample, ..self.step.cut(stretch.past)? }, Rule::new(&self.rating.undiminished())?);
        let test =
            self.events.rate(team, &test, &Cut { from: stretch.past.time + 1, as_of: stretch.end, ..past })?.ratings;
        let rate = |half_life| {
            Ok::<_, Error>(
                self.events
                    .rate(team, &Rule::new(&RatingSettings { half_life, ..self.rating.clone() })?, &past)?
                    .ratings,
            )
        };
        let mut rated: (Period, Ratings) = (self.rating.half_life, rate(self.rating.half_life)?);
        let holdout = match Holdout::new(team, &rated.1, &test, None, SCORED_USERS) {
            Ok(holdout) if holdout.counts.scored_users >= FEWEST_USERS => holdout,
            Ok(_) | Err(Error::Failed(_)) => return Ok(None),
            Err(other) => return Err(other),
        };

        let mut tried = Vec::<Tried>::new();
        let mut score = |choice: Choice| {
            if let Some(known) = tried.iter().find(|known| known.choice == choice) {
                return Ok(known.ndcg);
            } else if rated.0 != choice.half_life {
                rated = (choice.half_life, rate(choice.half_life)?);
            }
            let Choice { rank, regularization, alpha, .. } = choice;
            let training = TrainingStep::plain(Params { rank, regularization, alpha, iterations, ..params.clone() });
            let model = training.run(team, rated.1.clone(), Path::new(""), &mut Report::default())?;
            team.progress.begin("tune", 0);
            let items = Model::all_items(team, &model.items, &model.ratings.item_shards)?;
            let ndcg =
                holdout.score_model(team, params.isa, &model.ratings, (&model.users, &items), 10)?.metrics.ndcg.mean;
            tried.push(Tried { choice, ndcg });
            Ok::<_, Error>(ndcg)
        };
        let mut best = Choice::of(params, &self.rating);
        let mut best_score = score(best)?;
        for (&factor, &knob) in factors.iter().flat_map(|factor| open.0.iter().map(move |knob| (factor, knob))) {
            for factor in [factor, 1.0 / factor] {
                // A larger model has to earn the time that it costs.
                let (start, margin) =
                    (best, if knob == Knob::Rank && factor > 1.0 { 1.0 + 4.0 * (margin - 1.0) } else { margin });
                while let Some(next) = best.turned(knob, factor, ranks) {
                    let next_score = score(next)?;
                    if next_score <= best_score * margin {
                        break;
                    }
                    (best, best_score) = (next, next_score);
                }
                if best != start {
                    break;
                }
            }
        }
        // With more users every item has more ratings, and bears a little more regularisation.
        if open.has(Knob::Regularization) && params.objective == Objective::Implicit {
            best.regularization = rounded(best.regularization * (sample as f32).sqrt().sqrt());
        }
        Ok(Some(Tuning {
            chosen: best,
            searched: open.clone(),
            reused: false,
            held_out: [stretch.past.time + 1, stretch.end.time].map(time::show),
            users: holdout.counts.scored_users,
            events: self.stretches.events,
            sample,
            tried,
        }))
    }
}
