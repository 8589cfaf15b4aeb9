//! The iteration loop. One machine is a cluster of one.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use rayon::prelude::*;

use crate::objective::Terms;
use crate::side::{Limits, Side};
use crate::{Alone, Csr, Error, Factors, Objective, Params, Peers, Shards, Solver};

/// One worker's view of the ratings.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    /// This worker's users. Columns number the items of all workers, and rise within a row.
    pub ratings: &'a Csr,
    pub users: &'a Shards,
    pub items: &'a Shards,
    /// Bytes that this worker may spend on other workers' factor rows at one time.
    pub fetch_budget: usize,
}

/// Trains on one machine, and returns the factors of the users and of the items.
pub fn fit(params: &Params, ratings: &Csr, items: usize) -> Result<(Factors, Factors), Error> {
    params.validate()?;
    let (user_shards, item_shards) = (Shards::even(ratings.rows()), Shards::even(items));
    let problem = Problem { ratings, users: &user_shards, items: &item_shards, fetch_budget: usize::MAX };
    let start = start_values(params, ratings.rows(), |user| user as u64);
    let mut trainer = Trainer::new(&Alone, params, problem, start, Factors::zeros(items, params.rank))?;
    trainer.run(0, |_, _| Ok::<_, Error>(ControlFlow::Continue(())))?;
    Ok(trainer.finish())
}

/// Random rows that depend only on the seed and on each row's `key`, such as a hash of its id.
pub fn start_values(params: &Params, rows: usize, key: impl Fn(usize) -> u64 + Sync) -> Factors {
    fn mix(x: u64) -> u64 {
        let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    }
    // Spark starts from rows of length one, which matters under its stronger regularisation.
    let length =
        if matches!(params.objective, Objective::SparkImplicit | Objective::SparkExplicit) { 1.0 } else { 0.1 };
    // Uniform values up to √3 times the wanted deviation.
    let scale = length * (3.0 / params.rank as f32).sqrt() / 32768.0;
    let signed = params.solver != Solver::Nonnegative;
    let mut factors = Factors::zeros(rows, params.rank);
    factors.fill(|i, row| {
        let stream = mix(key(i) ^ mix(params.seed.wrapping_add(1)));
        for (quad, n) in row.chunks_mut(4).zip(1u64..) {
            let bits = mix(stream.wrapping_add(n.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
            for (j, x) in quad.iter_mut().enumerate() {
                let value = (f32::from((bits >> (16 * j)) as i16) + 0.5) * scale;
                *x = if signed { value } else { value.abs() };
            }
        }
    });
    factors
}

/// A model in training, on one of its workers.
pub struct Trainer<'a, P> {
    peers: &'a P,
    params: &'a Params,
    users: Side<'a>,
    items: Side<'a>,
}

impl<'a, P: Peers> Trainer<'a, P> {
    /// Starts from this worker's rows of `users` and `items`. Items are solved first, so theirs may be zero.
    pub fn new(
        peers: &'a P,
        params: &'a Params,
        problem: Problem<'a>,
        users: Factors,
        items: Factors,
    ) -> Result<Self, Error> {
        params.validate()?;
        problem.validate(peers, params.rank, &users, &items)?;
        let terms = Terms::new(params);
        let total = peers.total(vec![problem.ratings.entries()])?[0];
        // At most 512 rows of a side are long, since each costs a round of messages.
        let limits = Limits {
            longest_row: (total / 512).max(1 << 15),
            wave_columns: problem.fetch_budget / (users.width * size_of::<crate::simd::Line>()),
            table: Arc::new(Mutex::new(Factors::zeros(0, params.rank))),
        };
        let by_item = Cow::Owned(problem.by_item(peers)?);
        let items = Side::new(peers, &terms, by_item, [problem.items, problem.users], items, limits.clone())?;
        let by_user = Cow::Borrowed(problem.ratings);
        let users = Side::new(peers, &terms, by_user, [problem.users, problem.items], users, limits)?;
        Ok(Trainer { peers, params, users, items })
    }

    /// Runs the iterations after the first `done`. `after` gets each one's number, from 1, and may stop the loop.
    pub fn run<E: From<Error>>(
        &mut self,
        done: usize,
        mut after: impl FnMut(&Self, usize) -> Result<ControlFlow<()>, E>,
    ) -> Result<(), E> {
        for iteration in done + 1..=self.params.iterations {
            // Users come last, as in Spark, so that each is the solution for the item factors that are kept.
            let of_users = self.items.solve(self.peers, self.params, &mut self.users, None)?;
            // Balancing is sure to lower the loss only where every row has the same regularisation.
            let balance_with = of_users.as_deref().filter(|_| self.params.objective == Objective::Implicit);
            self.users.solve(self.peers, self.params, &mut self.items, balance_with)?;
            if after(self, iteration)?.is_break() {
                break;
            }
        }
        // Earlier overflows show in the next Gramian.
        if self.users.factors.is_finite() { Ok(()) } else { Err(Error::Overflow.into()) }
    }

    /// The objective's value, regularisation included.
    pub fn loss(&self) -> Result<f64, Error> {
        let (users, items) =
            (self.users.gramian(self.peers, self.params)?, self.items.gramian(self.peers, self.params)?);
        let all_scores_squared: f64 = users.iter().zip(&items).map(|(a, b)| a * b).sum();
        let own = self.users.rating_loss(self.peers, self.params, &self.items)?;
        let shares = self.peers.total(vec![own + self.users.penalty() + self.items.penalty()])?;
        Ok(f64::from(Terms::new(self.params).gramian) * all_scores_squared + shares[0])
    }

    /// How many waves the fetch budget cuts an iteration into: two if it is ample.
    pub fn waves(&self) -> usize {
        self.users.wave_count() + self.items.wave_count()
    }

    /// This worker's rows of the users and of the items.
    pub fn factors(&self) -> (&Factors, &Factors) {
        (&self.users.factors, &self.items.factors)
    }

    pub fn finish(self) -> (Factors, Factors) {
        (self.users.factors, self.items.factors)
    }
}

impl Problem<'_> {
    fn validate(&self, peers: &impl Peers, rank: usize, users: &Factors, items: &Factors) -> Result<(), Error> {
        let check = |holds: bool, problem| if holds { Ok(()) } else { Err(Error::Input(problem)) };
        let (own_users, own_items) = (self.users.own(peers).len(), self.items.own(peers).len());
        check(self.users.rows() > 0 && self.items.rows() > 0, "there are no ratings")?;
        check(self.users.rows().max(self.items.rows()) < u32::MAX as usize, "there are over 4 billion users or items")?;
        check(self.ratings.rows() == own_users, "the ratings do not have one row for each user")?;
        check(users.len() == own_users && items.len() == own_items, "the start values have the wrong number of rows")?;
        check(users.rank() == rank && items.rank() == rank, "the start values have another rank")?;
        check(self.ratings.values().par_iter().all(|r| r.is_finite()), "a rating is not a finite number")?;
        let in_order = |i| {
            let columns = self.ratings.row(i).columns;
            columns.is_sorted_by(|a, b| a < b) && columns.last().is_none_or(|&last| (last as usize) < self.items.rows())
        };
        check((0..own_users).into_par_iter().all(in_order), "a row's columns are repeated, unsorted or out of range")
    }

    /// The ratings of this worker's items, from all workers' users.
    fn by_item(&self, peers: &impl Peers) -> Result<Csr, Error> {
        let local = self.ratings.transpose(self.items.rows(), self.users.own(peers).start as u32);
        if peers.count() == 1 {
            return Ok(local);
        }
        let rows_for = |peer| self.items.rows_of(peer, peers.count()).map(|item| local.row(item)).collect();
        let parts = peers.exchange_rows(&(0..peers.count()).map(rows_for).collect::<Vec<_>>())?;
        drop(local);
        let rows = self.items.own(peers).len();
        let mut merged = Csr::with_capacity(rows, parts.iter().map(Csr::entries).sum());
        for item in 0..rows {
            parts.iter().for_each(|part| merged.extend(part.row(item)));
            merged.end_row();
        }
        Ok(merged)
    }
}
