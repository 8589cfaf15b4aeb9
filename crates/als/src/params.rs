//! What to train, and how.

use serde::{Deserialize, Serialize};

use crate::{Error, Isa};

pub const MAX_RANK: usize = 4096;

/// The system that is solved for a user `x`, given item factors `Y` and the user's `n` ratings `r`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Objective {
    /// Hu, Koren and Volinsky: `(YᵀY + Σ α|r| yyᵀ + λI) x = Σ over r > 0 of (1 + αr) y`
    #[default]
    Implicit,
    /// The same, with λ times the number of positive ratings.
    SparkImplicit,
    /// `(Σ yyᵀ + λnI) x = Σ r y`
    SparkExplicit,
    /// Rendle et al.: `(α₀YᵀY + Σ yyᵀ + λ(n + α₀ × columns) I) x = Σ over r ≥ 0 of y`
    Ials,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Solver {
    /// A few steps of preconditioned conjugate gradient from the row's last value.
    Cg,
    /// Cholesky.
    Exact,
    /// The exact solution under the constraint that no factor is negative.
    Nonnegative,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Params {
    pub objective: Objective,
    pub solver: Solver,
    pub rank: usize,
    pub iterations: usize,
    /// λ
    pub regularization: f32,
    /// α
    pub alpha: f32,
    /// α₀
    pub unobserved_weight: f32,
    /// The most steps that [`Solver::Cg`] takes for a row in one iteration.
    pub cg_steps: usize,
    pub seed: u64,
    #[serde(skip)]
    pub isa: Isa,
}

impl Params {
    /// The defaults of an objective. Each scales λ differently, so each has its own.
    pub fn new(objective: Objective) -> Self {
        let (solver, regularization, alpha) = match objective {
            Objective::Implicit => (Solver::Cg, 20.0, 10.0),
            Objective::SparkImplicit | Objective::SparkExplicit => (Solver::Exact, 0.1, 1.0),
            Objective::Ials => (Solver::Cg, 0.007, 1.0),
        };
        Params {
            objective,
            solver,
            rank: 64,
            iterations: 10,
            regularization,
            alpha,
            unobserved_weight: 0.3,
            cg_steps: 3,
            seed: 0,
            isa: Isa::default(),
        }
    }

    pub fn validate(&self) -> Result<(), Error> {
        let counts = [
            ("rank", self.rank, MAX_RANK),
            ("iterations", self.iterations, 100_000),
            ("cg_steps", self.cg_steps, MAX_RANK),
        ];
        for (setting, value, most) in counts {
            if !(1..=most).contains(&value) {
                return Err(Error::Setting { setting, expected: format!("from 1 to {most}, not {value}") });
            }
        }
        let weights = [
            ("regularization", self.regularization),
            ("alpha", self.alpha),
            ("unobserved_weight", self.unobserved_weight),
        ];
        for (setting, value) in weights {
            if !(value.is_finite() && value >= 0.0) {
                return Err(Error::Setting {
                    setting,
                    expected: format!("a finite number, zero or more, not {value}"),
                });
            }
        }
        Ok(())
    }
}

impl Default for Params {
    fn default() -> Self {
        Params::new(Objective::default())
    }
}
