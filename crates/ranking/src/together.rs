//! Items that the same people liked: lately, and over the long run.

use recoflow_als::scored::{Scored, push_best};
use recoflow_als::{Csr, Peers, Row};

use crate::Result;
use crate::fade::fade;
use crate::neighbours::{gathered, tables};
use crate::sums::{Sums, TINY};

/// The most items of one person that count. The work grows as its square.
pub(crate) const DEEPEST: usize = 400;
const NEIGHBOURS: usize = 40;

/// The two tables' half-lives, in days.
const HALF_LIVES: [f32; 2] = [21.0, 180.0];

/// Added to the divisor of a cosine, so that a pair which one person made is not taken for a close one.
const SHRINK: f32 = 0.15;

/// Pairs of items that may be visited, beyond this many for each entry.
const BUDGET: (u64, u64) = (100_000_000, 12);

/// `liked` has the items of each of this worker's users with their ages in days, the latest first.
/// The row of an item that is not `wanted` is empty.
pub(crate) fn together(peers: &impl Peers, liked: &Csr, wanted: &[bool], pace: f32) -> Result<[Csr; 2]> {
    let (items, mut lengths) = (wanted.len(), vec![0u64; DEEPEST + 1]);
    liked.iter().for_each(|row| lengths[row.len()] += 1);
    let lengths = peers.total(lengths)?;
    let work = |depth: usize, power| {
        (0..)
            .zip(&lengths)
            .map(|(length, users)| users * u64::pow(length, power).min((depth as u64).pow(power)))
            .sum::<u64>()
    };
    let budget = BUDGET.0.max(BUDGET.1 * work(DEEPEST, 1));
    let depth = (16..=DEEPEST).rev().find(|&depth| work(depth, 2) <= budget).unwrap_or(16);
    let by_user =
        gathered(peers, Csr::from_rows(liked.iter().filter(|row| row.len() > 1).map(|row| row.iter().take(depth))))?;

    // Someone who likes everything says little about any pair.
    let shares: Vec<f32> = (0..=depth).map(|length| libm::powf(length.max(1) as f32, -0.4)).collect();
    let weight =
        |age: f32, length: usize| HALF_LIVES.map(|days| (fade(age / (days * pace)) * shares[length]).max(TINY.sqrt()));
    let weights: Vec<[f32; 2]> =
        by_user.iter().flat_map(|row| row.values.iter().map(move |&age| weight(age, row.len()))).collect();
    let mut norms = vec![[0.0f32; 2]; items];
    for (&item, weight) in by_user.columns().iter().zip(&weights) {
        (0..2).for_each(|i| norms[item as usize][i] += weight[i] * weight[i]);
    }
    norms.iter_mut().for_each(|norm| *norm = norm.map(f32::sqrt));
    let by_item = by_user.transpose(items, 0);

    let rows = |sums: &mut Sums<2>, rows: std::ops::Range<usize>| {
        let (mut tables, mut scored) = ([Csr::default(), Csr::default()], Vec::new());
        for item in rows {
            let fans = if wanted[item] { by_item.row(item) } else { Row::default() };
            for (user, age) in fans.iter() {
                let entries = by_user.offsets()[user as usize]..by_user.offsets()[user as usize + 1];
                let own = weight(age, entries.len());
                let others = by_user.columns()[entries.clone()].iter().zip(&weights[entries]);
                sums.add(others.map(|(&other, theirs)| (other, [own[0] * theirs[0], own[1] * theirs[1]])));
            }
            for (i, table) in tables.iter_mut().enumerate() {
                let cosine = |(other, sum): (u32, &[f32; 2])| {
                    (sum[i] / (norms[item][i] * norms[other as usize][i] + SHRINK), other)
                };
                let others = sums.iter().map(cosine).filter(|&(cosine, other)| cosine > 1e-4 && other as usize != item);
                scored.extend(others.map(|(cosine, other)| Scored::new(cosine, other)));
                push_best(table, &mut scored, NEIGHBOURS);
            }
            sums.clear();
        }
        tables
    };
    tables(peers, items, || Sums::new(items), rows)
}
