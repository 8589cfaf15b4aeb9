//! The change of basis before a half-step. It keeps every score, and makes the fixed side's Gramian diagonal.
//!
//! It can also balance the sides. Of all factorisations with the same scores, the one in which both have the same
//! Gramian has the least `|X|² + |Y|²`. Plain ALS takes many iterations to drift there; this goes there at once.

use crate::gramian::square;
use crate::{Error, Factors, Peers};

/// A direction weaker than this share of the strongest is balanced as if it were this strong, to keep rounding small.
const WEAKEST: f64 = 1e-4;

pub(crate) struct Basis {
    /// What the rows of each side are multiplied by. Each matrix is the other's inverse, transposed.
    pub fixed: Factors,
    pub moving: Factors,
    /// The fixed side's Gramian afterwards, largest first.
    pub diagonal: Vec<f64>,
}

impl Basis {
    /// `gramian` is the fixed side's, `G`. To balance, give the moving side's, `D`, which must be diagonal.
    ///
    /// With `D^½ G D^½ = Q Λ Qᵀ`, the fixed side is multiplied by `D^½ Q Λ^-¼`, and both Gramians become `Λ^½`.
    pub fn new(peers: &impl Peers, gramian: &[f64], rank: usize, balance_with: Option<&[f64]>) -> Result<Basis, Error> {
        let has_signal = (0..rank).any(|j| gramian[j * rank + j] > 1e-12);
        let balance_with = balance_with.filter(|moving| has_signal && moving[0] > 1e-12);
        let before: Vec<f64> =
            (0..rank).map(|j| balance_with.map_or(1.0, |d| d[j].max(d[0] * WEAKEST).sqrt())).collect();

        // The first worker decomposes, so that all use the same bits.
        let mut decomposed: Vec<f64> = Vec::new();
        if peers.index() == 0 {
            let matrix = faer::Mat::from_fn(rank, rank, |i, j| before[i] * gramian[i * rank + j] * before[j]);
            let eigen = matrix.self_adjoint_eigen(faer::Side::Lower).map_err(|_| Error::Overflow)?;
            decomposed.extend(eigen.S().column_vector().iter().rev().map(|value| value.max(0.0)));
            decomposed.extend(eigen.U().row_iter().flat_map(|row| row.iter().rev()));
        }
        let decomposed = peers.gather(decomposed)?.swap_remove(0);
        let (values, vectors) = decomposed.split_at(rank);

        let shrink = |value: &f64| balance_with.map_or(1.0, |_| value.max(values[0] * WEAKEST * WEAKEST).sqrt().sqrt());
        let after: Vec<f64> = values.iter().map(shrink).collect();
        Ok(Basis {
            fixed: square(rank, |i, j| before[i] * vectors[i * rank + j] / after[j]),
            moving: square(rank, |i, j| vectors[i * rank + j] / before[i] * after[j]),
            diagonal: values.iter().zip(&after).map(|(value, shrink)| value / (shrink * shrink)).collect(),
        })
    }
}
