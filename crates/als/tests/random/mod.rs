//! Seeded inputs for the tests.

use fastrand::Rng;
use recoflow_als::{Csr, Factors};

/// Rows of very different lengths, with a few dislikes and zeros.
pub fn ratings(random: &mut Rng, users: usize, items: usize) -> Csr {
    let row = |_| {
        let density = random.f32().powi(3) * 0.9 + 0.02;
        let mut rated = |item| (random.f32() < density).then(|| (item, (random.i32(-2..10) as f32) / 2.0));
        (0..items as u32).filter_map(&mut rated).collect::<Vec<_>>()
    };
    Csr::from_rows((0..users).map(row))
}

pub fn factors(rows: usize, rank: usize, mut value: impl FnMut(usize) -> f32) -> Factors {
    let mut factors = Factors::zeros(rows, rank);
    (0..rows).for_each(|row| factors.row_mut(row).fill_with(|| value(row)));
    factors
}
