//! The objectives written out plainly in double precision, solved by LAPACK. Tests hold the kernels to this.

use ndarray::{Array1, Array2, Axis};
use ndarray_linalg::SolveC;

use crate::{Csr, Error, Factors, Objective, Params, Row};

fn ridge(params: &Params, row: Row<'_>, columns: usize) -> f64 {
    let n = row.len() as f64;
    f64::from(params.regularization)
        * match params.objective {
            Objective::Implicit => 1.0,
            Objective::SparkImplicit => row.values.iter().filter(|&&r| r > 0.0).count() as f64,
            Objective::SparkExplicit => n,
            Objective::Ials => n + f64::from(params.unobserved_weight) * columns as f64,
        }
}

/// The loss of one pair, as (weight, wanted score) terms of a sum of squares.
fn squares(params: &Params, rating: Option<f32>) -> Vec<(f64, f64)> {
    let (alpha, unobserved) = (f64::from(params.alpha), f64::from(params.unobserved_weight));
    match (params.objective, rating.map(f64::from)) {
        (Objective::Implicit | Objective::SparkImplicit, None) => vec![(1.0, 0.0)],
        (Objective::Implicit | Objective::SparkImplicit, Some(r)) => vec![(1.0 + alpha * r.abs(), f64::from(r > 0.0))],
        (Objective::SparkExplicit, None) => vec![],
        (Objective::SparkExplicit, Some(r)) => vec![(1.0, r)],
        (Objective::Ials, None) => vec![(unobserved, 0.0)],
        (Objective::Ials, Some(r)) => vec![(unobserved, 0.0), (1.0, f64::from(r >= 0.0))],
    }
}

fn dense(row: Row<'_>, columns: usize) -> Vec<Option<f32>> {
    let mut ratings = vec![None; columns];
    row.iter().for_each(|(column, rating)| ratings[column as usize] = Some(rating));
    ratings
}

/// A row's normal equations `A x = b`.
pub fn system(params: &Params, fixed: &Factors, row: Row<'_>) -> (Array2<f64>, Array1<f64>) {
    let y = fixed.view().mapv(f64::from);
    let terms: Vec<_> = dense(row, fixed.len()).into_iter().map(|rating| squares(params, rating)).collect();
    let weights: Array1<f64> = terms.iter().map(|terms| terms.iter().map(|(weight, _)| weight).sum()).collect();
    let pulls: Array1<f64> = terms.iter().map(|terms| terms.iter().map(|(weight, p)| weight * p).sum()).collect();
    let a = y.t().dot(&(&y * &weights.insert_axis(Axis(1))));
    (a + Array2::<f64>::eye(fixed.rank()) * ridge(params, row, fixed.len()), y.t().dot(&pulls))
}

/// A row's unconstrained solution.
pub fn solve(params: &Params, fixed: &Factors, row: Row<'_>) -> Result<Array1<f64>, Error> {
    let (a, b) = system(params, fixed, row);
    if b.iter().all(|&x| x == 0.0) { Ok(b) } else { a.solvec(&b).map_err(|_| Error::Singular) }
}

/// The objective's value, pair by pair.
pub fn loss(params: &Params, ratings: &Csr, users: &Factors, items: &Factors) -> f64 {
    let scores = users.view().mapv(f64::from).dot(&items.view().mapv(f64::from).t());
    let mut loss = 0.0;
    for (user, row) in ratings.iter().enumerate() {
        for (item, rating) in dense(row, items.len()).into_iter().enumerate() {
            loss += squares(params, rating).iter().map(|(w, p)| w * (p - scores[(user, item)]).powi(2)).sum::<f64>();
        }
        loss += ridge(params, row, items.len()) * users.norm(user).powi(2);
    }
    for (item, row) in ratings.transpose(items.len(), 0).iter().enumerate() {
        loss += ridge(params, row, users.len()) * items.norm(item).powi(2);
    }
    loss
}
