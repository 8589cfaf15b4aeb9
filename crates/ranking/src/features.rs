//! What the ranking knows about a person and a candidate.

use recoflow_als::Factors;

use crate::brief::Brief;
use crate::candidates::{Desk, near};
use crate::fade::fade;

/// Each feature's name, and its weight before anything is learned. Those of the item alone come last.
pub(crate) const FEATURES: [(&str, f32); 22] = [
    ("ALS score", 0.8),
    ("direction of their taste", 2.2),
    ("near their latest items", 0.4),
    ("liked together lately", 0.0),
    ("liked closely together lately", 0.9),
    ("liked together", 0.0),
    ("liked closely together", 1.6),
    ("similar factors", 0.1),
    ("similar content", 0.5),
    ("their categories", 0.5),
    ("new since their last visit", 0.45),
    ("known to them already", 1.0),
    ("hot today", 0.05),
    ("hot these days", 0.2),
    ("hot this week", 0.1),
    ("hot this month", 0.0),
    ("popular ever", -0.2),
    ("found these days", 0.05),
    ("found this fortnight", 0.15),
    ("age", 0.05),
    ("people come back to it", 0.0),
    ("no events yet", -0.5),
];

pub(crate) const COUNT: usize = FEATURES.len();
pub(crate) const OF_ITEM: usize = 10;
/// The place of `age` among the item's own.
const AGE: usize = 7;

pub(crate) type Features = [f32; COUNT];

/// Close to the cube root, for less work.
#[inline(always)]
fn root(x: f32) -> f32 {
    let fourth = x.sqrt().sqrt();
    (fourth * x.sqrt()).sqrt()
}

/// The features of each candidate on the desk. The person's factors are row `row` of `vectors`.
pub(crate) fn of_candidates(
    desk: &Desk,
    brief: &Brief<'_>,
    (vectors, row): (&Factors, usize),
    into: &mut Vec<Features>,
) {
    let (known, stock, trends) = (&brief.ranker.known, &brief.ranker.stock, &brief.ranker.trends);
    let (factors, isa) = (known.fold_in.fixed(), known.fold_in.params().isa);
    let inverse_norm = |item: u32| known.inverse_norms.get(item as usize).copied().unwrap_or(0.0);
    let inverse = |vectors: &Factors, row| (1.0 / vectors.norm(row).max(1e-20)) as f32;

    let (mut recent, youngest) =
        (Factors::zeros(1, factors.rank()), brief.latest.first().map_or(0.0, |(visit, _)| visit.age));
    for (visit, _) in brief.latest.iter().take(30).filter(|(visit, _)| inverse_norm(visit.item) > 0.0) {
        let weight = fade((visit.age - youngest) / (7.0 * known.pace)) * inverse_norm(visit.item);
        recent.row_mut(0).iter_mut().zip(factors.row(visit.item as usize)).for_each(|(sum, x)| *sum += weight * x);
    }
    // An item without factors is scored as the first one, and its inverse norm of zero then cancels that.
    let rows: Vec<u32> = desk
        .candidates
        .iter()
        .map(|candidate| if (candidate.item as usize) < known.len() { candidate.item } else { 0 })
        .collect();
    let (mut scores, mut nearness) = (vec![0.0; rows.len()], vec![0.0; rows.len()]);
    if !factors.is_empty() {
        factors.scores(isa, &rows, (vectors, row), &mut scores);
        factors.scores(isa, &rows, (&recent, 0), &mut nearness);
    }
    desk.candidates
        .iter()
        .zip(&mut scores)
        .filter(|(candidate, _)| inverse_norm(candidate.item) == 0.0)
        .for_each(|(_, score)| *score = 0.0);

    let best = 1.0 / scores.iter().copied().fold(1e-20, f32::max);
    let (per_own, per_recent) = (inverse(vectors, row), inverse(&recent, 0));
    let per_say = 1.0 / brief.total_say().max(1e-20).sqrt();
    // What came while they were away is still new to them when they are back.
    let absence = libm::log1pf(brief.person.absence.unwrap_or(youngest) / known.pace);
    let may_repeat = known.settings.seen.is_some() || known.settings.return_after.0.is_some();
    into.clear();
    for ((candidate, score), nearness) in desk.candidates.iter().zip(scores).zip(nearness) {
        let (item, at) = (candidate.item, candidate.item as usize);
        let (sums, own, per_norm) = (&desk.near.values[at], &trends.features[at], trends.per_norm[at]);
        let taste = stock
            .categories_of(item)
            .iter()
            .map(|&category| desk.tastes.values[category as usize][0])
            .fold(0.0, f32::max);
        let newer = absence - own[AGE];
        let visited = may_repeat.then(|| brief.person.visit(item)).flatten();
        let of_pair: [f32; COUNT - OF_ITEM] = [
            (score * best).max(-1.0),
            score * per_own * per_norm,
            nearness * per_recent * per_norm,
            (sums[near::LATELY] * per_say).sqrt(),
            root(sums[near::LATELY_CUBED]),
            (sums[near::EVER] * per_say).sqrt(),
            root(sums[near::EVER_CUBED]),
            root(desk.similar.values[at][0]),
            root(desk.alike.values[at][0]),
            taste.sqrt(),
            newer / (0.7 + newer.abs()),
            visited.map_or(0.0, |visit| 0.5 + visit.rating.clamp(0.0, 4.0).sqrt()),
        ];
        let mut all = [0.0; COUNT];
        all[..of_pair.len()].copy_from_slice(&of_pair);
        all[of_pair.len()..].copy_from_slice(own);
        into.push(all);
    }
}
