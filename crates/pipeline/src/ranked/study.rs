//! From a log to a ranker. The same is made from the past before each held-out stretch, to learn and to score the ranking.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use recoflow_als::{Csr, Factors, Params, Peers};
use recoflow_data::log::{Deed, RatingSettings, Rule};
use recoflow_engine::rating::{AsOf, Cut, Events, Indexed};
use recoflow_engine::{Model, ModelDetails, Team};
use recoflow_ranking::{
    Ask, Blend, Knowledge, Lesson, Person, Ranker, Ranking, RankingSettings, Reckoner, Source, Subjects, Survey,
};
use serde::{Deserialize, Serialize};

use super::roster::{Members, Roster};
use super::search::{Effort, Open};
use super::stretches::Stretches;
use super::trial::Trial;
use crate::rating::{RatingStep, describe};
use crate::report::{RankingReport, Report, Tuning};
use crate::training::TrainingStep;
use crate::{Result, settings};

/// Iterations for the earliest held-out model, and for each later one, which starts from the one before.
const ITERATIONS: [usize; 2] = [5, 3];

/// Each stretch counts this much of the one after it.
const FADING: f64 = 0.7;

/// With fewer people to learn from, the fixed weights stand.
const FEWEST_LISTS: usize = 20;

/// What the threads of a survey may spend on their own sums.
const SURVEY_BYTES: usize = 512 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Method {
    pub ranking: RankingSettings,
    pub roster: Roster,
    /// The settings that tuning may choose, and what it chose in an earlier run.
    pub open: Open,
    pub earlier: Vec<Tuning>,
    pub erased: Vec<(u64, i64)>,
    /// The time by which items are offered or not.
    pub now: i64,
}

pub(crate) struct Study<'a> {
    pub(super) method: &'a Method,
    pub(super) step: &'a RatingStep,
    /// The step's settings, with the half-life that tuning chose.
    pub(super) rating: RatingSettings,
    pub events: Indexed,
    pub(super) as_of: AsOf,
    pub(super) stretches: Stretches,
    pub(super) subjects: Arc<Subjects>,
    /// The number among the subjects of each item of the log.
    numbers: Vec<u32>,
    pub(super) members: Members,
}

/// A model, and the ranker around it.
pub(crate) struct Fitted {
    pub model: Model,
    pub ranker: Ranker,
    pub(super) cut: Cut,
}

impl<'a> Study<'a> {
    pub fn new(
        team: &Team,
        events: Events,
        step: &'a RatingStep,
        as_of: AsOf,
        method: &'a Method,
        similar: usize,
    ) -> Result<Study<'a>> {
        team.progress.begin("rate", 0);
        let stretches = Stretches::new(team, &events, as_of, method.ranking.method != Ranking::Als)?;
        let events = events.index(team, &method.erased)?;
        let (subjects, numbers) = method.roster.subjects(team, &events.items, similar)?;
        let (members, rating) = (method.roster.members(team, &method.erased), step.settings.clone());
        Ok(Study { method, step, rating, events, as_of, stretches, subjects: Arc::new(subjects), numbers, members })
    }

    /// Tunes, learns the ranking, and trains on everything up to the as-of time.
    pub fn fit(&mut self, team: &Team, training: &TrainingStep, scratch: &Path, report: &mut Report) -> Result<Fitted> {
        let mut training =
            TrainingStep { params: Params { isa: settings::isa()?, ..training.params.clone() }, ..training.clone() };
        let Method { ranking, open, earlier, .. } = self.method;
        if open.is_any() {
            report.tuning = match earlier
                .iter()
                .find(|earlier| earlier.still_holds(open, &training.params, &self.rating, self.stretches.events))
            {
                Some(earlier) => Some(Tuning { reused: true, ..earlier.clone() }),
                None => report.timed("tune", |_| self.tune(team, &training.params, open, Effort::Quick))?,
            };
            if report.tuning.is_none() && team.index() == 0 && !self.stretches.all.is_empty() {
                team.progress
                    .note("too few users came back in the held-out stretch to tune on, so the defaults stand".into());
            }
            report.tuning.iter().for_each(|tuning| tuning.chosen.apply(open, &mut training.params, &mut self.rating));
        }
        if let Some(folder) = &training.warm_start {
            let earlier = ModelDetails::read(folder)?.map(|manifest| manifest.details.settings);
            let shape = |params: &Params| (params.rank, params.solver, params.objective);
            training.warm_start.take_if(|_| earlier.as_ref().map(shape) != Some(shape(&training.params)));
        }

        let (rule, cut) = (Rule::new(&self.rating)?, self.step.cut(self.as_of)?);
        team.progress.begin("rate", 0);
        let rated = report.timed("rate", |_| self.events.rate(team, &rule, &cut))?;
        let has_times = self.stretches.events > 0;
        describe(rated.totals, self.step.log.sources.len(), has_times.then_some(self.as_of), report)?;
        let model = report.timed("train", |report| training.run(team, rated.ratings, scratch, report))?;

        let (blend, lists) = match self.stretches.all.is_empty() {
            true => (Blend::default(), 0),
            false => report.timed("learn ranking", |report| self.learn(team, &training.params, scratch, report))?,
        };
        let is_learned = ranking.method == Ranking::Learned && lists >= FEWEST_LISTS;
        let fallback = (ranking.method == Ranking::Learned && !is_learned).then(|| match has_times {
            true => "too few people came back in the log's latest stretch to learn from".to_owned(),
            false => "the log has no times to learn from".to_owned(),
        });
        let (method, blend) =
            if fallback.is_some() { (Ranking::Fixed, Blend::default()) } else { (ranking.method, blend) };
        let (weights, lists) = (is_learned.then(|| blend.weights()), if is_learned { lists } else { 0 });
        let sources = if method == Ranking::Als { vec![Source::Als] } else { ranking.sources.clone() };
        report.ranking =
            Some(RankingReport { method, sources, learned_from: lists, fallback, weights, shares: Default::default() });

        team.progress.begin("survey", 0);
        let ranker =
            report.timed("survey", |_| self.ranker(team, &model, &cut, self.method.now, None))?.with_blend(blend);
        self.method.roster.describe(&ranker, self.method.now, report);
        Ok(Fitted { model, ranker, cut })
    }

    /// Goes through the stretches from the earliest on. Returns the weights, and the people whom they were fitted to.
    fn learn(&self, team: &Team, params: &Params, scratch: &Path, report: &mut Report) -> Result<(Blend, usize)> {
        let (rule, mut lessons, mut last) = (Rule::new(&self.rating)?, Vec::<Lesson>::new(), None::<Model>);
        let fit = |lessons: &[Lesson]| {
            let weighed = lessons.iter().rev().zip(std::iter::successors(Some(1.0), |weight| Some(weight * FADING)));
            (Blend::fit(&Vec::from_iter(weighed)), lessons.iter().map(Lesson::len).sum::<usize>())
        };
        for (back, stretch) in self.stretches.all.iter().enumerate().rev() {
            team.progress.begin("learn ranking", 0);
            let cut = self.step.cut(stretch.past)?;
            let ratings = self.events.rate(team, &rule, &cut)?.ratings;
            if ratings.items.is_empty() {
                continue;
            }
            let iterations = ITERATIONS[usize::from(last.is_some())].min(params.iterations);
            let training = TrainingStep::plain(Params { iterations, ..params.clone() });
            let model = training.run_from(team, ratings, last.take(), scratch, &mut Report::default())?;
            team.progress.begin("learn ranking", 0);
            let trial = Trial::new(team, self, &cut, stretch.end)?;
            let ranker = self.ranker(team, &model, &cut, stretch.past.time, Some(&trial.people()))?;
            let fitted = Fitted { model, ranker, cut };
            if back == 0 {
                // Scored before the ranking has learned anything from this stretch.
                let (blend, lists) = fit(&lessons);
                report.quality =
                    trial.quality(team, &fitted, if lists >= FEWEST_LISTS { blend } else { Blend::default() })?;
            }
            lessons.push(Lesson(team.gather(trial.lesson(&fitted).0)?.concat()));
            last = Some(fitted.model);
        }
        Ok(fit(&lessons))
    }

    /// Surveys the events of a cut, for a ranker with the fixed weights. If `people` are given, it is for them alone.
    fn ranker(&self, team: &Team, model: &Model, cut: &Cut, now: i64, people: Option<&[&Person]>) -> Result<Ranker> {
        let (settings, items, progress) = (&self.method.ranking, self.subjects.ids.len(), &*team.progress);
        let reckoner = self.reckoner(cut.as_of.time)?;
        let survey = |blocks: Range<usize>| {
            let mut survey = Survey::new(&reckoner, settings, self.stretches.pace, items);
            for block in blocks {
                progress.advance(0)?;
                self.walk(block, cut, |user, deeds| survey.add(&reckoner.person(deeds), deeds, self.segment_of(user)))?;
            }
            Ok(survey)
        };
        let (blocks, shares) = (
            self.events.blocks(),
            rayon::current_num_threads().min(1 + SURVEY_BYTES / (Survey::ITEM_BYTES * items + 1)),
        );
        let surveys =
            (0..shares).into_par_iter().map(|share| survey(blocks * share / shares..blocks * (share + 1) / shares));
        let survey =
            surveys.collect::<Result<Vec<_>>>()?.into_iter().reduce(Survey::append).map_or_else(|| survey(0..0), Ok)?;
        let factors = Model::all_items(team, &model.items, &model.ratings.item_shards)?;
        let known = Knowledge::gather(
            team,
            (settings, &reckoner, now),
            &self.subjects,
            (&model.params, &model.ratings.items, &factors),
            survey,
            people,
        )?;
        Ok(Ranker::new(known, Blend::default()))
    }

    /// Calls `visit` with each user of a block, and their events with the items numbered as the ranker does.
    pub(super) fn walk(&self, block: usize, cut: &Cut, mut visit: impl FnMut(&str, &[Deed])) -> Result<()> {
        self.events
            .walk(block, (&self.rating, cut), &self.numbers, |row, deeds| visit(self.events.users.get(row), deeds))
    }

    pub(super) fn reckoner(&self, as_of: i64) -> Result<Reckoner> {
        Ok(Reckoner::new(&self.rating, &self.method.ranking, as_of)?)
    }

    fn segment_of(&self, user: &str) -> Option<u32> {
        Some(self.members.segments[self.members.ids.find(user)?])
    }

    pub(super) fn person(&self, reckoner: &Reckoner, user: &str, deeds: &[Deed]) -> Person {
        let mut person = reckoner.person(deeds);
        person.segment = self.segment_of(user).map(|segment| self.subjects.segments[segment as usize].clone());
        person
    }

    /// The lists of the model's users in `rows`, which are in order, with items numbered as the model does.
    /// An item that the model does not know has a number beyond those.
    pub fn lists(&self, fitted: &Fitted, rows: &[u32], top: usize) -> Result<Csr> {
        let (ranker, ratings) = (&fitted.ranker, &fitted.model.ratings);
        let columns: Vec<u32> = ratings
            .items
            .find_all(&self.subjects.ids)
            .map(|column| column.unwrap_or(ratings.items.len()) as u32)
            .collect();
        let lists = |block: usize| {
            let (mut users, mut people) = (Vec::new(), Vec::new());
            self.walk(block, &fitted.cut, |user, deeds| {
                if ratings.users.find(user).is_some_and(|row| rows.binary_search(&(row as u32)).is_ok()) {
                    users.push(user.to_owned());
                    people.push(self.person(ranker.reckoner(), user, deeds));
                }
            })?;
            let lists =
                ranker.recommend_all((&people, &fitted.vectors(&users, &people)), &Ask::new(top, self.method.now));
            Ok(Csr::from_rows(
                lists.iter().map(|list| list.iter().map(|pick| (columns[pick.item as usize], pick.score))),
            ))
        };
        Ok(Csr::concat((0..self.events.blocks()).into_par_iter().map(lists).collect::<Result<_>>()?))
    }
}

impl Fitted {
    /// People's trained factors. Those whom training left out are folded in.
    pub(super) fn vectors(&self, users: &[impl AsRef<str>], people: &[Person]) -> Factors {
        let mut vectors = Factors::zeros(people.len(), self.model.params.rank);
        for (row, (user, person)) in users.iter().zip(people).enumerate() {
            match self.model.ratings.users.find(user.as_ref()) {
                Some(trained) => vectors.row_mut(row).copy_from_slice(self.model.users.row(trained)),
                None if person.visits().is_empty() => {}
                None => vectors.row_mut(row).copy_from_slice(self.ranker.fold_in(std::slice::from_ref(person)).row(0)),
            }
        }
        vectors
    }
}
