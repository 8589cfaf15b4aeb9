//! The learned ranking: a weight for each feature, fitted to which of their candidates people went on to like.
//!
//! The loss is the softmax cross-entropy of each list, which is convex, so a few Newton steps reach its minimum.
//! A prior holds the weights near the fixed ones for as long as there is little to learn from.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::features::{COUNT, FEATURES, Features};

/// The prior is worth about this many lists.
const PRIOR: f64 = 12.0;
const STEPS: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blend {
    pub(crate) weights: Features,
}

/// Candidates of some people, and which of them they went on to like. It is plain numbers, for workers to exchange.
#[derive(Clone, Debug, Default)]
pub struct Lesson(pub Vec<f32>);

/// A candidate's features, whether it was liked, and the length of its list.
type Line = [f32; COUNT + 2];

impl Lesson {
    pub(crate) fn add(&mut self, candidates: &[Features], is_liked: impl Fn(usize) -> bool) {
        if !(0..candidates.len()).any(&is_liked) {
            return;
        }
        for (i, features) in candidates.iter().enumerate() {
            self.0.extend(features.iter().chain(&[f32::from(is_liked(i)), candidates.len() as f32]));
        }
    }

    fn lists(&self) -> impl Iterator<Item = &[Line]> {
        let mut rest: &[Line] = self.0.as_chunks().0;
        std::iter::from_fn(move || rest.split_off(..(rest.first()?[COUNT + 1] as usize).max(1)))
    }

    /// The people in it.
    pub fn len(&self) -> usize {
        self.lists().count()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The loss at some weights, with its gradient and Hessian.
#[derive(Clone)]
struct Slope {
    loss: f64,
    gradient: [f64; COUNT],
    hessian: [[f64; COUNT]; COUNT],
}

impl Slope {
    const ZERO: Slope = Slope { loss: 0.0, gradient: [0.0; COUNT], hessian: [[0.0; COUNT]; COUNT] };

    fn add_list(&mut self, blend: &Blend, list: &[Line], importance: f64) {
        let scores: Vec<f32> = list.iter().map(|line| blend.score(line)).collect();
        let best = scores.iter().copied().fold(f32::MIN, f32::max);
        let mut chances: Vec<f32> = scores.iter().map(|score| libm::expf(score - best)).collect();
        let (total, liked) = (chances.iter().sum::<f32>(), list.iter().map(|line| line[COUNT]).sum::<f32>());
        chances.iter_mut().for_each(|chance| *chance /= total);
        // Someone who liked nine things counts as three, so that a few bulk buyers do not decide.
        let weight = importance * f64::from(liked.sqrt());

        let mut mean: Line = [0.0; COUNT + 2];
        list.iter().zip(&chances).for_each(|(line, chance)| (0..COUNT + 2).for_each(|i| mean[i] += chance * line[i]));
        let mut spread = [[0.0f32; COUNT + 2]; COUNT];
        for ((line, chance), score) in list.iter().zip(&chances).zip(&scores) {
            let centred: Line = std::array::from_fn(|i| line[i] - mean[i]);
            for (row, x) in spread.iter_mut().zip(centred) {
                (0..COUNT + 2).for_each(|j| row[j] += chance * x * centred[j]);
            }
            if line[COUNT] > 0.0 {
                let share = weight / f64::from(liked);
                self.loss -= share * f64::from(score - best - libm::logf(total));
                (0..COUNT).for_each(|i| self.gradient[i] -= share * f64::from(centred[i]));
            }
        }
        for (sums, row) in self.hessian.iter_mut().zip(&spread) {
            sums.iter_mut().zip(row).for_each(|(sum, x)| *sum += weight * f64::from(*x));
        }
    }

    fn plus(mut self, other: &Slope) -> Slope {
        self.loss += other.loss;
        self.gradient.iter_mut().zip(other.gradient).for_each(|(sum, x)| *sum += x);
        self.hessian.as_flattened_mut().iter_mut().zip(other.hessian.as_flattened()).for_each(|(sum, x)| *sum += x);
        self
    }

    /// The Newton step, by elimination. The prior makes the Hessian positive definite, so it needs no pivoting.
    fn step(&self) -> [f64; COUNT] {
        let (mut matrix, mut step) = (self.hessian, self.gradient);
        for i in 0..COUNT {
            let (pivot, value) = (matrix[i], step[i]);
            for other in (0..COUNT).filter(|&other| other != i) {
                let factor = matrix[other][i] / pivot[i];
                (0..COUNT).for_each(|j| matrix[other][j] -= factor * pivot[j]);
                step[other] -= factor * value;
            }
        }
        std::array::from_fn(|i| step[i] / matrix[i][i])
    }
}

impl Default for Blend {
    /// The fixed weights.
    fn default() -> Self {
        Blend { weights: FEATURES.map(|(_, weight)| weight) }
    }
}

impl Blend {
    #[inline(always)]
    pub(crate) fn score(&self, features: &[f32]) -> f32 {
        // Independent sums let the compiler use vector instructions.
        let mut sums = [0.0; 4];
        (0..COUNT).for_each(|i| sums[i % 4] += self.weights[i] * features[i]);
        (sums[0] + sums[1]) + (sums[2] + sums[3])
    }

    /// Fits the weights to lessons, each with its importance. The result does not depend on the number of threads.
    pub fn fit(lessons: &[(&Lesson, f64)]) -> Blend {
        let lists: Vec<(&[Line], f64)> =
            lessons.iter().flat_map(|(lesson, importance)| lesson.lists().map(|list| (list, *importance))).collect();
        let slope = |blend: &Blend| {
            let of_some = |lists: &[(&[Line], f64)]| {
                let mut slope = Slope::ZERO;
                lists.iter().for_each(|(list, importance)| slope.add_list(blend, list, *importance));
                slope
            };
            lists.par_chunks(64).map(of_some).collect::<Vec<_>>().iter().fold(Slope::ZERO, Slope::plus)
        };
        let (prior, mut best) = (Blend::default(), Blend::default());
        let mut at_best = slope(&best);
        // Each weight is held by how much its feature varies in a list.
        let hold: [f64; COUNT] =
            std::array::from_fn(|i| PRIOR * (at_best.hessian[i][i] / lists.len().max(1) as f64).max(0.002));
        let held = |mut slope: Slope, blend: &Blend| {
            for (i, hold) in hold.iter().enumerate() {
                let moved = f64::from(blend.weights[i] - prior.weights[i]);
                slope.loss += hold * moved * moved / 2.0;
                slope.gradient[i] += hold * moved;
                slope.hessian[i][i] += hold;
            }
            slope
        };
        at_best = held(at_best, &best);
        let mut reach = 1.0;
        for _ in 0..STEPS {
            let step = at_best.step();
            let next = Blend { weights: std::array::from_fn(|i| best.weights[i] - (reach * step[i]) as f32) };
            let at_next = held(slope(&next), &next);
            let gain = at_best.loss - at_next.loss;
            if gain >= 0.0 {
                (best, at_best, reach) = (next, at_next, 1.0);
            } else {
                reach /= 3.0;
            }
            if gain.abs() < 1e-3 * lists.len() as f64 {
                break;
            }
        }
        best
    }

    pub fn weights(&self) -> BTreeMap<String, f32> {
        FEATURES.iter().zip(self.weights).map(|((name, _), weight)| (name.to_string(), weight)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fitting_finds_the_weights_that_chose() {
        let (mut random, mut lesson) = (fastrand::Rng::with_seed(1), Lesson::default());
        let truth = Blend { weights: std::array::from_fn(|i| (i % 5) as f32 - 2.0) };
        for _ in 0..4000 {
            let list: Vec<Features> = (0..30).map(|_| std::array::from_fn(|_| random.f32())).collect();
            // The largest score after Gumbel noise is a draw from the softmax.
            let noisy: Vec<f32> =
                list.iter().map(|features| truth.score(features) - (-random.f32().ln()).ln()).collect();
            lesson.add(&list, |i| noisy.iter().all(|&other| other <= noisy[i]));
        }
        let fitted = Blend::fit(&[(&lesson, 1.0)]);
        assert!(fitted.weights.iter().zip(truth.weights).all(|(a, b)| (a - b).abs() < 0.3), "{fitted:?}");
        assert_eq!((lesson.len(), Blend::fit(&[])), (4000, Blend::default()));
    }
}
