//! Every objective as one system: `(g YᵀY + Σ weight · yyᵀ + ridge · I) x = Σ target · y`.

use crate::{Objective, Params};

/// The coefficients that tell the objectives apart, in a form that needs no branch for each rating.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    /// `g`
    pub gramian: f32,
    /// Constant and slope, in `|r|`.
    weight: [f32; 2],
    /// Constant and slope, in `r`, for ratings above `liked_above`.
    target: [f32; 2],
    liked_above: f32,
    objective: Objective,
    lambda: f32,
}

impl Terms {
    pub fn new(params: &Params) -> Self {
        let alpha = params.alpha;
        let (gramian, weight, target, liked_above) = match params.objective {
            Objective::Implicit | Objective::SparkImplicit => (1.0, [0.0, alpha], [1.0, alpha], 0.0),
            Objective::SparkExplicit => (0.0, [1.0, 0.0], [0.0, 1.0], f32::NEG_INFINITY),
            Objective::Ials => (params.unobserved_weight, [1.0, 0.0], [1.0, 0.0], -f32::MIN_POSITIVE),
        };
        Terms { gramian, weight, target, liked_above, objective: params.objective, lambda: params.regularization }
    }

    #[inline(always)]
    pub fn weight(&self, rating: f32) -> f32 {
        self.weight[0] + self.weight[1] * rating.abs()
    }

    #[inline(always)]
    pub fn target(&self, rating: f32) -> f32 {
        if rating > self.liked_above { self.target[0] + self.target[1] * rating } else { 0.0 }
    }

    /// The regularisation of a row with these ratings, in a matrix of `columns`.
    pub fn ridge(&self, ratings: &[f32], columns: usize) -> f32 {
        self.lambda
            * match self.objective {
                Objective::Implicit => 1.0,
                Objective::SparkImplicit => ratings.iter().filter(|&&r| r > 0.0).count() as f32,
                Objective::SparkExplicit => ratings.len() as f32,
                Objective::Ials => ratings.len() as f32 + self.gramian * columns as f32,
            }
    }

    /// A rating's loss at a score of zero.
    pub fn loss_at_zero(&self, rating: f32) -> f64 {
        let wanted = if self.objective == Objective::SparkExplicit { rating } else { 1.0 };
        f64::from(self.target(rating)) * f64::from(wanted)
    }
}
