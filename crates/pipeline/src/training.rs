//! The training step: where the factors start, what is measured on the way, and when it stops.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;

use recoflow_als::{Factors, Objective, Params, Peers, Problem, Solver, Trainer, start_values};
use recoflow_data::storage::Location;
use recoflow_engine::{Model, ModelParts, Ratings, Team};
use serde::{Deserialize, Serialize};

use crate::checkpoint::Checkpoints;
use crate::holdout::Holdout;
use crate::rating::RatingStep;
use crate::report::{Iteration, Report, TrainingReport};
use crate::{Error, Result, memory, settings};

/// Validation scores lists of this length, for about this many users.
const VALIDATION: (usize, usize) = (10, 20_000);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TrainingStep {
    pub params: Params,
    pub loss: bool,
    pub warm_start: Option<Location>,
    /// Held-out ratings, for stopping early.
    pub validation: Option<RatingStep>,
    /// Iterations without a better validation score after which training stops.
    pub patience: usize,
    pub checkpoints: Option<Checkpoints>,
}

impl TrainingStep {
    pub fn plain(params: Params) -> TrainingStep {
        TrainingStep { params, loss: false, warm_start: None, validation: None, patience: 1, checkpoints: None }
    }

    pub fn run(&self, team: &Team, ratings: Ratings, scratch: &Path, report: &mut Report) -> Result<Model> {
        self.run_from(team, ratings, None, scratch, report)
    }

    /// The same, from the factors of an `earlier` model of the same shape if there is one.
    pub fn run_from(
        &self,
        team: &Team,
        ratings: Ratings,
        earlier: Option<Model>,
        scratch: &Path,
        report: &mut Report,
    ) -> Result<Model> {
        let params = Params { isa: settings::isa()?, ..self.params.clone() };
        let validation = self.validation.as_ref().map(|step| step.quietly(team, scratch)).transpose()?;
        let holdout = validation.map(|test| Holdout::new(team, &ratings, &test, None, VALIDATION.1)).transpose()?;
        let mut log = TrainingReport {
            settings: params.clone(),
            instructions: params.isa.name().into(),
            iterations: Vec::new(),
            kept: params.iterations,
            resumed_after: None,
            warm_users: None,
            waves: 0,
        };
        if team.share(&log.instructions)?.iter().any(|theirs| *theirs != log.instructions) {
            report
                .warnings
                .push("the workers use different instruction sets, so the last bits depend on who did what".into());
        }

        let resumed =
            self.checkpoints.as_ref().map(|saved| saved.resume(team, &params, &ratings)).transpose()?.flatten();
        log.resumed_after = resumed.as_ref().map(|(done, ..)| *done);
        let (done, users, items) = match resumed {
            Some(resumed) => resumed,
            None => {
                let earlier = earlier.map_or_else(|| self.warm_model(team, &params), |model| Ok(Some(model)))?;
                start(team, &params, &ratings, earlier, &mut log).map(|(users, items)| (0, users, items))?
            }
        };
        team.progress.begin("train", (params.iterations - done) as u64);
        let Ratings { matrix, user_shards, item_shards, .. } = &ratings;
        let problem =
            Problem { ratings: matrix, users: user_shards, items: item_shards, fetch_budget: team.fetch_budget };
        let mut trainer = Trainer::new(team, &params, problem, users, items)?;
        log.waves = trainer.waves();

        let mut save = self.checkpoints.as_ref().map(|checkpoints| checkpoints.saver(team));
        let (mut best, mut began) = (None::<(f64, Factors, Factors)>, Instant::now());
        trainer.run(done, |trainer, iteration| {
            let (seconds, (users, items)) = (began.elapsed().as_secs_f64(), trainer.factors());
            let loss = self.loss.then(|| trainer.loss()).transpose()?;
            let validation =
                holdout.as_ref().map(|holdout| validate(team, &params, &ratings, holdout, users, items)).transpose()?;
            log.iterations.push(Iteration { iteration, seconds, loss, validation });
            if let Some(loss) = loss.filter(|_| team.index() == 0) {
                team.progress.note(format!("iteration {iteration}: loss {loss:.3}"));
            }
            let merit =
                validation.map(|score| if params.objective == Objective::SparkExplicit { -score } else { score });
            if let Some(merit) = merit.filter(|merit| best.as_ref().is_none_or(|(best, ..)| merit > best)) {
                (best, log.kept) = (Some((merit, users.clone(), items.clone())), iteration);
            }
            if let Some(save) = &mut save {
                save(
                    ModelParts { params: &params, ratings: &ratings, factors: (users, items), with_seen: false },
                    iteration,
                )?;
            }
            team.progress.advance(1)?;
            began = Instant::now();
            Ok::<_, Error>(if iteration >= log.kept.saturating_add(self.patience) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        let (users, items) = best.map_or(trainer.finish(), |(_, users, items)| (users, items));

        memory::give_back(ratings.matrix.entries());
        let longest = (0..items.len()).map(|item| items.norm(item)).fold(0.0, f64::max);
        if team.gather(vec![longest])?.concat().iter().all(|&longest| longest < 1e-3) {
            report
                .warnings
                .push("the factors shrank to almost nothing, so lists mean little: lower `regularization`".into());
        }
        let params = Params { iterations: log.kept, ..params };
        report.training = Some(log);
        Ok(Model { params, ratings, users, items })
    }

    fn warm_model(&self, team: &Team, params: &Params) -> Result<Option<Model>> {
        let Some(folder) = &self.warm_start else { return Ok(None) };
        let earlier = Model::load(team, folder, false)?;
        if earlier.params.rank != params.rank {
            let (theirs, ours) = (earlier.params.rank, params.rank);
            return Err(Error::Usage(format!(
                "the model in {folder} has rank {theirs}, so it cannot start one of `rank` {ours}"
            )));
        } else if params.solver == Solver::Nonnegative && earlier.params.solver != Solver::Nonnegative {
            return Err(Error::Usage(format!(
                "the model in {folder} has negative factors, so it cannot start the nonnegative `solver`"
            )));
        }
        Ok(Some(earlier))
    }
}

/// Random users and zero items, but for those that an earlier model has.
fn start(
    team: &Team,
    params: &Params,
    ratings: &Ratings,
    earlier: Option<Model>,
    log: &mut TrainingReport,
) -> Result<(Factors, Factors)> {
    let own_items = ratings.item_shards.own(team);
    let mut users = start_values(params, ratings.users.len(), |user| ratings.users.hash(user));
    let mut items = Factors::zeros(own_items.len(), params.rank);
    let Some(earlier) = earlier else { return Ok((users, items)) };

    let mut warm = 0;
    for (user, found) in earlier.ratings.users.find_all(&ratings.users).enumerate() {
        found.into_iter().for_each(|row| users.row_mut(user).copy_from_slice(earlier.users.row(row)));
        warm += usize::from(found.is_some());
    }
    // An id has the same owner in every model.
    let first = earlier.ratings.item_shards.own(team).start;
    for (item, found) in
        earlier.ratings.items.find_all(&ratings.items).skip(own_items.start).take(own_items.len()).enumerate()
    {
        found.into_iter().for_each(|row| items.row_mut(item).copy_from_slice(earlier.items.row(row - first)));
    }
    log.warm_users = Some(team.total(vec![warm])?[0]);
    Ok((users, items))
}

fn validate(
    team: &Team,
    params: &Params,
    ratings: &Ratings,
    holdout: &Holdout,
    users: &Factors,
    items: &Factors,
) -> Result<f64> {
    let items = Model::all_items(team, items, &ratings.item_shards)?;
    if params.objective == Objective::SparkExplicit {
        return Ok(holdout.rmse(team, |user, item| recoflow_als::dot(users.row(user), items.row(item)))?.mean);
    }
    Ok(holdout.score_model(team, params.isa, ratings, (users, &items), VALIDATION.0)?.metrics.ndcg.mean)
}
