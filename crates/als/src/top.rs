//! Exact top-N by inner product, in memory that does not grow with queries × candidates.
//!
//! Candidates are visited by falling length, in panels that are transposed for the matrix-product kernel. Scores are
//! compared with each query's N-th best while still in the cache, and a query leaves once no later panel can reach it.

use rayon::prelude::*;

use crate::multiply::{TILE_ROWS, column, product};
use crate::scored::{Scored, keep_best};
use crate::simd::{LINE, Lanes, Line, dispatch, floats, floats_mut};
use crate::{Csr, Factors, Isa};

const PANEL_LINES: usize = 4;
const PANEL: usize = PANEL_LINES * LINE;

/// Queries that share each panel while it is in the cache.
const QUERY_BLOCK: usize = 16 * TILE_ROWS;

/// Panels of up to this many bytes stay in the cache, where a sketch saves nothing.
const CACHED: usize = 1 << 20;

const ABSENT: u32 = u32::MAX;

/// The rows that may be listed, laid out for scoring.
pub struct Catalog {
    isa: Isa,
    rank: usize,
    panels: Vec<Line>,
    /// The panels at half the size, or empty: a word holds the top 16 bits of two factors in a row.
    sketch: Vec<[u32; PANEL]>,
    /// For each panel, a bound on the length of its rows and of all later ones.
    reach: Vec<f64>,
    /// The rows in the order that breaks ties.
    candidates: Vec<u32>,
    /// For each place in the panels, its row's place in `candidates`.
    tie_order: Vec<u32>,
    /// For each row, its place in the panels.
    places: Vec<u32>,
}

impl Catalog {
    /// Of two `candidates` with the same score, the one named first is listed first. Other rows are never listed.
    pub fn new(isa: Isa, factors: &Factors, candidates: Vec<u32>) -> Self {
        let rank = factors.rank();
        let lengths: Vec<f64> = candidates.par_iter().map(|&row| factors.norm(row as usize)).collect();
        let mut tie_order: Vec<u32> = (0..candidates.len() as u32).collect();
        tie_order.par_sort_by(|&a, &b| lengths[b as usize].total_cmp(&lengths[a as usize]));

        // The margin covers the rounding of a single-precision dot product.
        let margin = 1.0 + (rank + 2) as f64 * f64::from(f32::EPSILON);
        let reach: Vec<f64> = tie_order.chunks(PANEL).map(|panel| lengths[panel[0] as usize] * margin).collect();
        let mut panels: Vec<Line> = bytemuck::zeroed_vec(reach.len() * rank * PANEL_LINES);
        panels.par_chunks_mut((rank * PANEL_LINES).max(1)).zip(tie_order.par_chunks(PANEL)).for_each(
            |(panel, ties)| {
                for (lane, &tie) in ties.iter().enumerate() {
                    let row = factors.row(candidates[tie as usize] as usize);
                    floats_mut(panel)[lane..].iter_mut().step_by(PANEL).zip(row).for_each(|(to, from)| *to = *from);
                }
            },
        );
        let mut places = vec![ABSENT; factors.len()];
        tie_order.iter().zip(0..).for_each(|(&tie, place)| places[candidates[tie as usize] as usize] = place);
        Catalog { isa, rank, panels, sketch: Vec::new(), reach, candidates, tie_order, places }
    }

    /// Readies the catalogue for lone queries where lengths prune nothing, as with cosines. Those wait on memory, so
    /// they look at a sketch first, and read only the panels that it cannot rule out. Lists stay the same.
    pub fn sketched(mut self) -> Self {
        if size_of_val(&self.panels[..]) > CACHED {
            let panels = bytemuck::cast_slice::<_, [u32; PANEL]>(&self.panels).par_chunks(self.rank);
            let packed = |pair: &[[u32; PANEL]]| {
                std::array::from_fn(|lane| pair[0][lane] & !0xffff | pair.get(1).map_or(0, |odd| odd[lane] >> 16))
            };
            self.sketch = panels.flat_map_iter(|panel| panel.chunks(2).map(packed)).collect();
        }
        self
    }

    /// Whether the sketch shows that no row of a panel reaches the bar.
    #[inline(always)]
    fn rules_out<L: Lanes>(&self, s: L, panel: usize, query: &[Line], leaders: &Leaders) -> bool {
        let pairs = self.rank.div_ceil(2);
        let Some(sketch) = self.sketch.get(panel * pairs..(panel + 1) * pairs) else { return false };
        let mut sums = [[s.splat(0.0); 2]; PANEL_LINES];
        for (words, &[even, odd]) in sketch.iter().zip(floats(query).as_chunks().0) {
            for (sums, words) in sums.iter_mut().zip(words.as_chunks::<LINE>().0) {
                let (mut high, mut low) = (Line::default(), Line::default());
                for (lane, &word) in words.iter().enumerate() {
                    (high.0[lane], low.0[lane]) = (f32::from_bits(word), f32::from_bits(word << 16));
                }
                *sums = [s.fma(s.splat(even), s.load(&high), sums[0]), s.fma(s.splat(odd), s.load(&low), sums[1])];
            }
        }
        // A factor is off by under 1/128 of itself, or by a denormal. The rest of the margin covers rounding.
        let bound = leaders.length * (self.reach[panel] + 1e-30);
        let bar = (f64::from(leaders.bar) - bound / 100.0 - 1e-37) as f32;
        let mut reaching = 0;
        for [even, odd] in sums {
            reaching |= s.at_least(s.add(even, odd), bar);
        }
        reaching == 0 && bound < 1e37
    }

    pub fn is_empty(&self) -> bool {
        self.candidates.is_empty()
    }

    /// For each of the `rows` of `queries`, its `n` best candidates and their scores, best first, less those that
    /// `excluded` names for that row. A list is shorter than `n` if no more candidates remain.
    pub fn top<'a>(
        &self,
        queries: &Factors,
        rows: &[u32],
        excluded: impl Fn(usize) -> &'a [u32] + Sync,
        n: usize,
    ) -> Csr {
        let n = n.min(self.candidates.len());
        let block = |leaders: &mut Vec<Leaders>, rows: &[u32]| {
            leaders.resize_with(rows.len(), Leaders::default);
            for (leaders, &row) in leaders.iter_mut().zip(rows) {
                let places = excluded(row as usize).iter().filter_map(|&other| self.places.get(other as usize));
                leaders.reset(n, queries.norm(row as usize), places);
            }
            if n > 0 {
                dispatch!(self.isa, s => self.scan(s, queries, rows, leaders));
            }
            let mut lists = Csr::with_capacity(rows.len(), rows.len() * n);
            for leaders in leaders {
                keep_best(&mut leaders.best, n);
                leaders.best.iter().for_each(|best| lists.push(self.candidates[best.item() as usize], best.score()));
                lists.end_row();
            }
            lists
        };
        Csr::concat(rows.par_chunks(QUERY_BLOCK).map_init(Vec::new, block).collect())
    }

    #[inline(always)]
    fn scan<L: Lanes>(&self, s: L, queries: &Factors, rows: &[u32], leaders: &mut [Leaders]) {
        let mut active: Vec<usize> = (0..rows.len()).collect();
        let mut scores = [Line::default(); TILE_ROWS * PANEL_LINES];
        for (p, panel) in self.panels.chunks_exact(self.rank * PANEL_LINES).enumerate() {
            active.retain(|&q| leaders[q].length * self.reach[p] + 1e-37 >= f64::from(leaders[q].bar));
            if active.is_empty() {
                break;
            } else if rows.len() == 1 && self.rules_out(s, p, queries.padded(rows[0] as usize), &leaders[0]) {
                continue;
            }
            let ties = &self.tie_order[p * PANEL..];
            let filled = u64::MAX >> PANEL.saturating_sub(ties.len());
            for tile in active.chunks(TILE_ROWS) {
                let from: [&[f32]; TILE_ROWS] =
                    std::array::from_fn(|r| &queries.row(rows[tile[r.min(tile.len() - 1)]] as usize)[..self.rank]);
                let lines = 0..PANEL_LINES;
                // A lone query, as when one user is asked for, need not pay for a whole tile.
                if tile.len() == 1 {
                    product::<L, 1, false>(s, &mut scores, |i| [from[0][i]], panel, PANEL_LINES, lines);
                } else {
                    product::<L, TILE_ROWS, false>(s, &mut scores, |i| column(&from, i), panel, PANEL_LINES, lines);
                }
                for (&q, scores) in tile.iter().zip(scores.as_chunks::<PANEL_LINES>().0) {
                    let mut passing = 0;
                    for (l, line) in scores.iter().enumerate() {
                        passing |= u64::from(s.at_least(s.load(line), leaders[q].bar)) << (l * LINE);
                    }
                    if passing != 0 {
                        leaders[q].offer(p * PANEL, passing & filled, bytemuck::cast_ref(scores), ties);
                    }
                }
            }
        }
    }
}

/// One query's best candidates so far. They are kept unsorted, and cut back to the best `n` now and then.
#[derive(Default)]
struct Leaders {
    n: usize,
    length: f64,
    /// No candidate that scores less can be listed.
    bar: f32,
    /// Each is named by its place in the order that breaks ties.
    best: Vec<Scored>,
    /// The places still to be skipped, the nearest last.
    excluded: Vec<u32>,
}

impl Leaders {
    fn reset<'a>(&mut self, n: usize, length: f64, excluded: impl Iterator<Item = &'a u32>) {
        (self.n, self.length, self.bar) = (n, length, f32::MIN);
        self.best.clear();
        self.excluded.clear();
        self.excluded.extend(excluded);
        self.excluded.sort_unstable_by(|a, b| b.cmp(a));
    }

    /// Takes the lanes of a panel that `passing` marks.
    #[inline(always)]
    fn offer(&mut self, first: usize, mut passing: u64, scores: &[f32; PANEL], ties: &[u32]) {
        while let Some(place) = self.excluded.pop_if(|place| (*place as usize) < first + PANEL) {
            if let Some(lane) = (place as usize).checked_sub(first) {
                passing &= !(1 << lane);
            }
        }
        while passing != 0 {
            let lane = passing.trailing_zeros() as usize;
            passing &= passing - 1;
            self.best.push(Scored::new(scores[lane].min(f32::MAX), ties[lane]));
        }
        if self.best.len() >= 2 * self.n {
            self.cut();
        }
    }

    fn cut(&mut self) {
        self.bar = self.best.select_nth_unstable_by(self.n - 1, |a, b| b.cmp(a)).1.score();
        self.best.truncate(self.n);
    }
}
