//! Held-out ratings, lined up with a model's users and items, and the scores of lists against them.

use rayon::prelude::*;
use recoflow_als::{Catalog, Csr, Factors, Isa, Peers};
use recoflow_engine::{Ratings, Team};
use recoflow_ranking::{Estimate, Metrics, Scoreboard};
use serde::Serialize;

use crate::{Error, Result};

/// What became of the held-out pairs.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub pairs: u64,
    /// Users with something new to find, over whom the metrics are averaged.
    pub scored_users: u64,
    /// Users whom training never saw. They are not scored.
    pub cold_users: u64,
    /// Pairs of known users with items that training never saw. They count as missed.
    pub cold_item_pairs: u64,
    /// Pairs that training had too. Lists leave those out, so they are not looked for.
    pub repeated_pairs: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Scores {
    #[serde(flatten)]
    pub metrics: Metrics<Estimate>,
    /// The share of the catalogue that is in some scored user's list.
    pub coverage: f64,
}

pub(crate) struct Holdout {
    /// For each of this worker's training users, their held-out ratings of training items.
    ratings: Csr,
    /// The users to score, and for each the known items to find and how many there are with the cold ones.
    users: Vec<u32>,
    relevant: Vec<(Vec<u32>, usize)>,
    /// Of all workers.
    pub counts: Counts,
}

impl Holdout {
    /// An item is relevant if its rating is `least` or more, or by default above zero. About `sample` users are scored.
    pub fn new(team: &Team, train: &Ratings, test: &Ratings, least: Option<f32>, sample: usize) -> Result<Holdout> {
        let is_relevant = |rating: f32| least.map_or(rating > 0.0, |least| rating >= least);
        let (ratings, stride) =
            (test.over(&train.users, &train.items), test.user_shards.rows().div_ceil(sample).max(1) as u64);
        let (mut users, mut relevant, mut counts) = (Vec::new(), Vec::new(), Counts::default());
        for (row, found) in train.users.find_all(&test.users).enumerate() {
            let Some(user) = found else {
                counts.cold_users += 1;
                continue;
            };
            let (all, known, seen) = (test.matrix.row(row), ratings.row(user), train.matrix.row(user).columns);
            let liked: Vec<u32> =
                known.iter().filter(|(_, rating)| is_relevant(*rating)).map(|(item, _)| item).collect();
            let cold = all.values.iter().filter(|&&rating| is_relevant(rating)).count() - liked.len();
            let new: Vec<u32> = liked.iter().copied().filter(|item| seen.binary_search(item).is_err()).collect();
            counts.cold_item_pairs += (all.len() - known.len()) as u64;
            counts.repeated_pairs += (liked.len() - new.len()) as u64;
            if new.len() + cold > 0 && train.users.hash(user).is_multiple_of(stride) {
                let total = new.len() + cold;
                users.push(user as u32);
                relevant.push((new, total));
            }
        }
        let own = [test.matrix.entries(), users.len(), ratings.entries()].map(|count| count as u64);
        let total = team.total([own, [counts.cold_users, counts.cold_item_pairs, counts.repeated_pairs]].concat())?;
        let counts = Counts {
            pairs: total[0],
            scored_users: total[1],
            cold_users: total[3],
            cold_item_pairs: total[4],
            repeated_pairs: total[5],
        };
        if counts.pairs == 0 {
            return Err(Error::Failed("nothing can be scored: no ratings are held out".into()));
        } else if total[2] == 0 {
            let Counts { pairs, cold_users, cold_item_pairs, .. } = counts;
            return Err(Error::Failed(format!(
                "nothing can be scored: all {pairs} held-out pairs are cold ({cold_users} new users, {cold_item_pairs} pairs with new items)"
            )));
        } else if counts.scored_users == 0 {
            return Err(Error::Failed(
                "nothing can be scored: no known user likes a held-out item that is new to them".into(),
            ));
        }
        Ok(Holdout { ratings, users, relevant, counts })
    }

    /// Scores the lists that would be served from these factors. The items are those of all workers.
    pub fn score_model(
        &self,
        team: &Team,
        isa: Isa,
        train: &Ratings,
        (users, items): (&Factors, &Factors),
        k: usize,
    ) -> Result<Scores> {
        let catalog = Catalog::new(isa, items, train.items.tie_order());
        self.score(team, train, k, |rows| Ok(catalog.top(users, rows, |user| train.matrix.row(user).columns, k)))
    }

    /// Scores one order of the items for everyone, less what each has seen.
    pub fn score_order(&self, team: &Team, train: &Ratings, order: &[u32], k: usize) -> Result<Scores> {
        let list = |&user: &u32| {
            let seen = train.matrix.row(user as usize).columns;
            order.iter().filter(move |item| seen.binary_search(item).is_err()).take(k).map(|&item| (item, 0.0))
        };
        self.score(team, train, k, |rows| Ok(Csr::from_rows(rows.iter().map(list))))
    }

    /// Scores the lists of the users in some rows. An item beyond those of `train` is a miss.
    pub fn score(
        &self,
        team: &Team,
        train: &Ratings,
        k: usize,
        lists_for: impl Fn(&[u32]) -> Result<Csr>,
    ) -> Result<Scores> {
        let (mut boards, mut listed) = (Vec::<Scoreboard>::new(), vec![0u32; train.items.len()]);
        let step = ((1 << 22) / k.min(train.items.len())).max(1);
        for (users, relevant) in self.users.chunks(step).zip(self.relevant.chunks(step)) {
            let lists = lists_for(users)?;
            lists
                .columns()
                .iter()
                .filter(|&&item| (item as usize) < train.items.len())
                .for_each(|&item| listed[item as usize] = 1);
            let metrics = lists.iter().zip(relevant).map(|(list, (known, total))| {
                Metrics::of(list.columns.iter().map(|item| known.binary_search(item).is_ok()), *total, k)
            });
            boards.push(metrics.sum());
            team.progress.advance(0)?;
        }
        let all: Scoreboard = team.share(&boards.into_iter().sum::<Scoreboard>())?.into_iter().sum();
        let covered = team.total(listed)?.iter().filter(|&&workers| workers > 0).count();
        Ok(Scores { metrics: all.estimates(), coverage: covered as f64 / train.items.len() as f64 })
    }

    /// The root mean squared error of `predict`, over the pairs whose user and item are known.
    pub fn rmse(&self, team: &Team, predict: impl Fn(usize, usize) -> f64 + Sync) -> Result<Estimate> {
        // Whole numbers, so that the sum does not depend on how it is shared out.
        const ONE: f64 = (1u64 << 32) as f64;
        let of_user = |user: usize| {
            let squares = self
                .ratings
                .row(user)
                .iter()
                .map(|(item, rating)| (predict(user, item as usize) - f64::from(rating)).powi(2));
            squares.fold([0; 3], |sums: [u128; 3], x| {
                [sums[0] + 1, sums[1] + (x * ONE).min(1e28) as u128, sums[2] + (x * x * ONE).min(1e28) as u128]
            })
        };
        let own = (0..self.ratings.rows())
            .into_par_iter()
            .map(of_user)
            .reduce(|| [0; 3], |a, b| [0, 1, 2].map(|i| a[i] + b[i]));
        let sums = team.total(own.to_vec())?;
        let (count, sum) = (sums[0] as u64, sums[1] as f64 / ONE);
        let Estimate { mean, low, high } = Estimate::new(count, sum, sums[2] as f64 / ONE, sum);
        Ok(Estimate { mean: mean.sqrt(), low: low.sqrt(), high: high.sqrt() })
    }
}
