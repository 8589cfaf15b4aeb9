//! The statistics of an experiment, from sums over users that can be kept current one user at a time.
//!
//! A user's exposures are not independent of each other, so the variance of a rate is that of a ratio of two sums over
//! users, by the delta method. It needs only the sums of each user's counts and of their products.

use serde::{Deserialize, Serialize};

use crate::api::{Interval, Outcomes};

/// The normal quantile of a 95% interval.
const Z: f64 = 1.959_964;

/// A fair split strays this many standard deviations less than once in a thousand times.
const LOPSIDED: f64 = 3.3;

pub const TERMS: [&str; 9] = ["users", "n", "c", "p", "nn", "cc", "pp", "nc", "np"];

/// One user's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub exposures: u32,
    pub clicks: u32,
    pub purchases: u32,
}

/// In the order of [`TERMS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums(pub [i64; 9]);

impl From<Counts> for Sums {
    fn from(counts: Counts) -> Sums {
        let [n, c, p] = [counts.exposures, counts.clicks, counts.purchases].map(i64::from);
        Sums([n.min(1), n, c, p, n * n, c * c, p * p, n * c, n * p])
    }
}

/// A rate and its variance.
#[derive(Clone, Copy)]
pub struct Rate(f64, f64);

impl Rate {
    fn interval(self, least: f64) -> Interval {
        let Rate(mean, variance) = self;
        let margin = Z * variance.sqrt();
        Interval { mean, low: (mean - margin).max(least), high: (mean + margin).min(1.0) }
    }

    pub fn less(self, other: Rate) -> Interval {
        Rate(self.0 - other.0, self.1 + other.1).interval(-1.0)
    }
}

impl Sums {
    pub fn add(&mut self, other: Sums, times: i64) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, term)| *sum += term * times);
    }

    pub fn users(&self) -> u64 {
        self.0[0].max(0) as u64
    }

    /// Of clicks, and of purchases.
    pub fn rates(&self) -> [Rate; 2] {
        let [users, n, c, p, nn, cc, pp, nc, np] = self.0.map(|sum| sum.max(0) as f64);
        [(c, cc, nc), (p, pp, np)].map(|(hits, squares, products)| {
            let rate = (hits / n.max(1.0)).min(1.0);
            let residuals = squares - 2.0 * rate * products + rate * rate * nn;
            let variance = users / (users - 1.0) * residuals / (n * n);
            // Users who all did the same, such as nothing, prove no certainty: one hit more or less was always possible.
            Rate(rate, if users < 2.0 { 1.0 } else { variance.max(1.0 / (n * n)) })
        })
    }

    pub fn outcomes(&self) -> Outcomes {
        let [users, exposures, clicks, purchases, ..] = self.0.map(|sum| sum.max(0) as u64);
        let [click_rate, purchase_rate] = self.rates().map(|rate| Some(rate.interval(0.0)));
        Outcomes { users, exposures, clicks, purchases, click_rate, purchase_rate }
    }
}

/// Whether a variant has further from its `share` of all users than chance explains.
pub fn is_lopsided(users: u64, all: u64, share: f64) -> bool {
    let expected = all as f64 * share;
    // The half corrects for continuity.
    (users as f64 - expected).abs() - 0.5 > LOPSIDED * (expected * (1.0 - share)).max(1.0).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users differ in how much they see and how readily they click, so an interval over exposures would be too narrow.
    #[test]
    fn intervals_cover_the_true_rate_and_fair_splits_pass() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut covered, mut alarms) = (0, 0);
        for _ in 0..1000 {
            let (mut sums, mut first) = (Sums::default(), 0);
            for _ in 0..300 {
                let (exposures, chance) = (random.u32(1..40), if random.bool() { 0.02 } else { 0.38 });
                let clicks = (0..exposures).filter(|_| random.f64() < chance).count() as u32;
                sums.add(Counts { exposures, clicks, purchases: 0 }.into(), 1);
                first += u64::from(random.f64() < 0.3);
            }
            let rate = sums.outcomes().click_rate.unwrap();
            covered += usize::from((rate.low..=rate.high).contains(&0.2));
            alarms += usize::from(is_lopsided(first, 300, 0.3));
        }
        assert!((930..=970).contains(&covered) && alarms <= 4, "{covered} {alarms}");
        assert!(is_lopsided(5250, 10_000, 0.5));
    }
}
