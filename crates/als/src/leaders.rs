//! One query's best candidates so far. They are kept unsorted, and cut back to about the best `n` now and then.
//!
//! Comparison sorts would spend most of their time on mispredicted branches. So a bar is found by counting the scores
//! that reach it, and a score's final place by counting those that beat it, both in vector instructions.

#![allow(clippy::needless_range_loop, reason = "indexed loops over constant widths unroll into registers")]

use bytemuck::{cast_ref, cast_slice, cast_slice_mut};

use crate::scored::{Scored, keep_best};
use crate::simd::{Lanes, PANEL, Panel};
use crate::{Csr, Row};

/// Counting places takes quadratic time, and loses to a sort beyond this many.
const MOST_COUNTED: usize = 6 * PANEL;

/// A bar that this many halvings do not find lies among equal scores.
const HALVINGS: usize = 24;

#[derive(Default)]
pub(crate) struct Leaders {
    n: usize,
    /// No candidate that scores less can be listed.
    pub bar: f32,
    /// No candidate scores more.
    ceiling: f32,
    /// The first `count` of each, with room for a panel more. A name is a place in the order that breaks ties.
    scores: Vec<Panel>,
    names: Vec<[u32; PANEL]>,
    count: usize,
}

impl Leaders {
    pub fn reset(&mut self, n: usize, ceiling: f64) {
        (self.n, self.bar, self.ceiling, self.count) = (n, f32::MIN, (ceiling as f32).min(f32::MAX), 0);
    }

    /// Takes the lanes of a panel that `passing` marks.
    #[inline(always)]
    pub fn offer<L: Lanes>(&mut self, s: L, passing: u64, scores: &Panel, names: &[u32; PANEL]) {
        if self.names.len() < self.count / PANEL + 3 {
            self.grow();
        }
        self.append(s, passing, scores, names);
        if self.count >= 2 * self.n {
            self.cut(s);
        }
    }

    #[cold]
    fn grow(&mut self) {
        self.scores.resize(self.names.len() + 4, Panel::default());
        self.names.resize(self.scores.len(), [0; PANEL]);
    }

    #[inline(always)]
    fn append<L: Lanes>(&mut self, s: L, passing: u64, scores: &Panel, names: &[u32; PANEL]) {
        s.pack(passing, cast_ref(scores), &mut cast_slice_mut(&mut self.scores)[self.count..]);
        s.pack(passing, names, &mut self.names.as_flattened_mut()[self.count..]);
        self.count += passing.count_ones() as usize;
    }

    /// Fills up the last panel with scores that reach no bar, and returns the number of panels.
    #[inline(always)]
    fn pad(&mut self) -> usize {
        cast_slice_mut(&mut self.scores)[self.count..][..PANEL].fill(f32::NEG_INFINITY);
        self.count.div_ceil(PANEL)
    }

    /// Raises the bar until at least `n` reach it, and not many more.
    #[inline(always)]
    fn cut<L: Lanes>(&mut self, s: L) {
        let (panels, mut low, mut high) = (self.pad(), self.bar.max(-self.ceiling), self.ceiling);
        for _ in 0..HALVINGS {
            let (middle, mut reaching) = (low / 2.0 + high / 2.0, 0);
            for scores in &self.scores[..panels] {
                reaching += s.reaching(scores, middle).count_ones() as usize;
            }
            if reaching.wrapping_sub(self.n) <= self.n / 8 + 1 {
                (self.bar, self.count) = (middle, 0);
                for panel in 0..panels {
                    let (scores, names) = (self.scores[panel], self.names[panel]);
                    // What is written beyond the kept ones ends within this panel, which has been copied.
                    self.append(s, s.reaching(&scores, middle), &scores, &names);
                }
                return;
            }
            (low, high) = std::hint::select_unpredictable(reaching > self.n, (middle, high), (low, middle));
        }
        self.sort();
        self.bar = cast_slice(&self.scores)[self.n - 1];
    }

    /// Keeps exactly the best `n`, in order, whatever the ties.
    fn sort(&mut self) {
        let (scores, names) = (cast_slice_mut::<_, f32>(&mut self.scores), self.names.as_flattened_mut());
        let mut best = Vec::from_iter((0..self.count).map(|i| Scored::new(scores[i].min(f32::MAX), names[i])));
        keep_best(&mut best, self.n);
        best.iter().enumerate().for_each(|(i, best)| (scores[i], names[i]) = (best.score(), best.item()));
        self.count = best.len();
    }

    /// Puts them in order, unless two have the same score.
    #[inline(always)]
    fn sort_by_counting(&mut self) -> bool {
        let (panels, count, mut places) = (self.pad(), self.count, [[0u32; PANEL]; MOST_COUNTED / PANEL]);
        let scores: &[f32] = &cast_slice(&self.scores)[..count];
        for (places, own) in places.iter_mut().zip(&self.scores[..panels]) {
            let (own, mut ahead) = (cast_ref::<_, [f32; PANEL]>(own), [0; PANEL]);
            for &other in scores {
                for lane in 0..PANEL {
                    ahead[lane] += u32::from(other > own[lane]);
                }
            }
            *places = ahead;
        }
        let places = &places.as_flattened()[..count];
        if 2 * places.iter().sum::<u32>() as usize != count * (count - 1) {
            return false;
        }
        let mut sorted = [(0.0, 0); MOST_COUNTED];
        for ((&place, &score), &name) in places.iter().zip(scores).zip(self.names.as_flattened()) {
            sorted[place as usize] = (score, name);
        }
        let into = cast_slice_mut::<_, f32>(&mut self.scores).iter_mut().zip(self.names.as_flattened_mut());
        for ((score, name), sorted) in into.zip(&sorted[..count]) {
            (*score, *name) = (sorted.0.min(f32::MAX) + 0.0, sorted.1);
        }
        true
    }

    /// Ends a row of `lists` with the best `n`, best first. `rows` has the row of each name.
    #[inline(always)]
    pub fn finish<L: Lanes>(&mut self, s: L, rows: &[u32], lists: &mut Csr) {
        if self.count > PANEL.max(self.n + self.n / 4 + 1) {
            self.cut(s);
        }
        if !((1..=MOST_COUNTED).contains(&self.count) && self.sort_by_counting()) {
            self.sort();
        }
        let names = &mut self.names.as_flattened_mut()[..self.count.min(self.n)];
        names.iter_mut().for_each(|name| *name = rows[*name as usize]);
        lists.extend(Row { columns: names, values: &cast_slice(&self.scores)[..names.len()] });
        lists.end_row();
    }
}
