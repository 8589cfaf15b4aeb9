//! Ranking metrics by their textbook definitions, averaged over users with confidence intervals.

use serde::{Deserialize, Serialize};

/// The metrics of one list of at most K items, or their estimates over many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metrics<T = f64> {
    /// Hits ÷ K
    pub precision: T,
    /// Hits ÷ relevant items
    pub recall: T,
    pub hit_rate: T,
    /// The precision at each hit, summed, ÷ the smaller of K and the relevant items
    pub map: T,
    /// 1 ÷ the rank of the first hit
    pub mrr: T,
    /// Σ 1 ÷ log₂(1 + rank) over the hits, ÷ the same for the best possible list
    pub ndcg: T,
}

impl Metrics {
    /// `hits` says for each place in a list whether its item is one of the user's `relevant` ones.
    pub fn of(hits: impl IntoIterator<Item = bool>, relevant: usize, k: usize) -> Metrics {
        let discount = |rank: usize| 1.0 / (1.0 + rank as f64).log2();
        let (mut metrics, mut found) = (Metrics::<f64>::default(), 0.0);
        for (_, rank) in hits.into_iter().zip(1..=k).filter(|(hit, _)| *hit) {
            found += 1.0;
            metrics.map += found / rank as f64;
            metrics.mrr = metrics.mrr.max(1.0 / rank as f64);
            metrics.ndcg += discount(rank);
        }
        if found == 0.0 {
            return metrics;
        }
        let possible = relevant.min(k);
        Metrics {
            precision: found / k as f64,
            recall: found / relevant as f64,
            hit_rate: 1.0,
            map: metrics.map / possible as f64,
            mrr: metrics.mrr,
            ndcg: metrics.ndcg / (1..=possible).map(discount).sum::<f64>(),
        }
    }
}

impl<T> Metrics<T> {
    pub fn into_array(self) -> [T; 6] {
        [self.precision, self.recall, self.hit_rate, self.map, self.mrr, self.ndcg]
    }
}

/// A mean and its 95% confidence interval, by the normal approximation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Of `count` values from 0 to `most`, given their sum and that of their squares.
    pub fn new(count: u64, sum: f64, squares: f64, most: f64) -> Estimate {
        let (n, mean) = (count as f64, sum / count.max(1) as f64);
        // One value says nothing of the spread.
        let margin = if count < 2 { most } else { 1.96 * ((squares - sum * mean).max(0.0) / (n - 1.0) / n).sqrt() };
        Estimate { mean, low: (mean - margin).max(0.0), high: (mean + margin).min(most) }
    }
}

/// Sums of metrics, in whole numbers so that threads and workers add them in any order to the same result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scoreboard {
    pub users: u64,
    /// For each metric, its sum and that of its squares.
    sums: [[u64; 2]; 6],
}

const ONE: f64 = (1u64 << 32) as f64;

impl From<Metrics> for Scoreboard {
    fn from(metrics: Metrics) -> Scoreboard {
        let sums = metrics.into_array().map(|value| [value, value * value].map(|x| (x * ONE).round() as u64));
        Scoreboard { users: 1, sums }
    }
}

/// Adds up lists' metrics, or other scoreboards.
impl<T: Into<Scoreboard>> std::iter::Sum<T> for Scoreboard {
    fn sum<I: Iterator<Item = T>>(parts: I) -> Scoreboard {
        let mut all = Scoreboard::default();
        for part in parts.map(T::into) {
            all.users += part.users;
            all.sums.as_flattened_mut().iter_mut().zip(part.sums.as_flattened()).for_each(|(sum, more)| *sum += more);
        }
        all
    }
}

impl Scoreboard {
    pub fn estimates(&self) -> Metrics<Estimate> {
        let estimate =
            |[sum, squares]: [u64; 2]| Estimate::new(self.users, sum as f64 / ONE, squares as f64 / ONE, 1.0);
        let [precision, recall, hit_rate, map, mrr, ndcg] = self.sums.map(estimate);
        Metrics { precision, recall, hit_rate, map, mrr, ndcg }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn textbook_list() {
        let found = Metrics::of([true, false, true, false, false], 2, 5).into_array();
        for (found, expected) in found.iter().zip([0.4, 1.0, 1.0, 0.8333, 1.0, 0.9197]) {
            assert!((found - expected).abs() < 1e-4, "{found} is not {expected}");
        }
    }

    #[test]
    fn a_full_list_of_hits_is_perfect_though_more_are_relevant() {
        let metrics = Metrics::of([true; 3], 10, 2);
        assert_eq!((metrics.map, metrics.ndcg, metrics.recall), (1.0, 1.0, 0.2));
    }

    #[test]
    fn intervals_narrow_with_users_and_are_finite_without_any() {
        assert_eq!(Scoreboard::default().estimates().ndcg, Estimate { mean: 0.0, low: 0.0, high: 1.0 });
        let board: Scoreboard = (0..100).map(|user| Metrics::of([user % 2 == 0], 1, 1)).sum();
        let Estimate { mean, low, high } = board.estimates().hit_rate;
        assert!(mean == 0.5 && (low - 0.4015).abs() < 1e-3 && (high - 0.5985).abs() < 1e-3);
    }
}
