//! Choosing the best of many scores.

use crate::Csr;

/// A score and an item as one number, so that of two the larger has the higher score, or else the lower item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scored(u64);

impl Scored {
    #[inline(always)]
    pub fn new(score: f32, item: u32) -> Scored {
        // Adding zero turns -0 into 0, which must tie with it.
        let bits = (score + 0.0).to_bits();
        Scored(u64::from(bits ^ (((bits as i32) >> 31) as u32 | 1 << 31)) << 32 | u64::from(!item))
    }

    #[inline(always)]
    pub fn item(self) -> u32 {
        !(self.0 as u32)
    }

    pub fn score(self) -> f32 {
        let ordered = (self.0 >> 32) as u32;
        f32::from_bits(ordered ^ (((!ordered as i32) >> 31) as u32 | 1 << 31))
    }
}

/// Keeps the `most` best, and puts them first to last.
pub fn keep_best(scored: &mut Vec<Scored>, most: usize) {
    if scored.len() > most {
        scored.select_nth_unstable_by(most, |a, b| b.cmp(a));
        scored.truncate(most);
    }
    scored.sort_unstable_by(|a, b| b.cmp(a));
}

/// Ends a row with the `most` best of `scored`, which it empties.
pub fn push_best(table: &mut Csr, scored: &mut Vec<Scored>, most: usize) {
    keep_best(scored, most);
    scored.drain(..).for_each(|best| table.push(best.item(), best.score()));
    table.end_row();
}
