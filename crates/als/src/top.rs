//! Exact top-N by inner product, in memory that does not grow with queries × candidates.
//!
//! Candidates are visited by falling length, in panels that are transposed for the matrix-product kernel. Scores are
//! compared with each query's N-th best while still in the cache, and a query leaves once no later panel can reach it.

use rayon::prelude::*;

use crate::leaders::Leaders;
use crate::multiply::{TILE_ROWS, columns, product};
use crate::simd::{LINE, Lanes, Line, PANEL, dispatch, floats, floats_mut};
use crate::{Csr, Factors, Isa};

const PANEL_LINES: usize = PANEL / LINE;

/// The excluded rows of a query are marked for this many panels at a time, which spares sorting them.
const STRETCH: usize = 128;

/// Queries that share each panel while it is in the cache.
const QUERY_BLOCK: usize = 8 * TILE_ROWS;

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
    tie_order: Vec<[u32; PANEL]>,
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
        tie_order.resize(reach.len() * PANEL, ABSENT);
        let tie_order = bytemuck::cast_slice(&tie_order).to_vec();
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
    fn rules_out<L: Lanes>(&self, s: L, panel: usize, query: &[Line], search: &Search) -> bool {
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
        let bound = search.length * (self.reach[panel] + 1e-30);
        let bar = (f64::from(search.leaders.bar) - bound / 100.0 - 1e-37) as f32;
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
        let block = |searches: &mut Vec<Search>, rows: &[u32]| {
            searches.resize_with(rows.len(), Search::default);
            for (search, &row) in searches.iter_mut().zip(rows) {
                let places = excluded(row as usize).iter().map(|&other| self.places.get(other as usize));
                search.excluded.clear();
                search.excluded.extend(places.map(|place| place.map_or(ABSENT, |place| *place)));
                search.length = queries.norm(row as usize);
                search.leaders.reset(n, search.length * self.reach.first().unwrap_or(&0.0));
            }
            let mut lists = Csr::with_capacity(rows.len(), rows.len() * n);
            dispatch!(self.isa, s => {
                if n > 0 {
                    self.scan(s, queries, rows, searches);
                }
                for search in searches {
                    search.leaders.finish(s, &self.candidates, &mut lists);
                }
            });
            lists
        };
        Csr::concat(rows.par_chunks(QUERY_BLOCK).map_init(Vec::new, block).collect())
    }

    #[inline(always)]
    fn scan<L: Lanes>(&self, s: L, queries: &Factors, rows: &[u32], searches: &mut [Search]) {
        let mut active: Vec<usize> = (0..rows.len()).collect();
        let factors = Vec::from_iter(rows.iter().map(|&row| queries.row(row as usize)));
        let mut scores = [Line::default(); TILE_ROWS * PANEL_LINES];
        // For each panel of a stretch and each query, the excluded lanes. Those of other stretches land in a spare row.
        let (stretch, mut barred) = (STRETCH.min(self.reach.len()), Vec::<u64>::new());
        for (p, panel) in self.panels.chunks_exact(self.rank * PANEL_LINES).enumerate() {
            active.retain(|&q| searches[q].length * self.reach[p] + 1e-37 >= f64::from(searches[q].leaders.bar));
            if active.is_empty() {
                break;
            } else if p % STRETCH == 0 {
                barred.clear();
                barred.resize((stretch + 1) * rows.len(), 0);
                for &q in &active {
                    for &place in &searches[q].excluded {
                        let panel = (place as usize / PANEL).wrapping_sub(p).min(stretch);
                        barred[panel * rows.len() + q] |= 1 << (place as usize % PANEL);
                    }
                }
            }
            if rows.len() == 1 && self.rules_out(s, p, queries.padded(rows[0] as usize), &searches[0]) {
                continue;
            }
            let filled = u64::MAX >> ((p + 1) * PANEL).saturating_sub(self.candidates.len());
            let barred = &barred[p % STRETCH * rows.len()..];
            for tile in active.chunks(TILE_ROWS) {
                let (query, lines) = (|r: usize| factors[tile[r.min(tile.len() - 1)]], 0..PANEL_LINES);
                // A lone query, as when one user is asked for, need not pay for a whole tile.
                if tile.len() == 1 {
                    product::<L, 1, false>(s, &mut scores, columns(self.rank, query), panel, PANEL_LINES, lines);
                } else {
                    let left = columns(self.rank, query);
                    product::<L, TILE_ROWS, false>(s, &mut scores, left, panel, PANEL_LINES, lines);
                }
                for (&q, scores) in tile.iter().zip(scores.as_chunks().0) {
                    let leaders = &mut searches[q].leaders;
                    let passing = s.reaching(scores, leaders.bar) & filled & !barred[q];
                    if passing != 0 {
                        leaders.offer(s, passing, scores, &self.tie_order[p]);
                    }
                }
            }
        }
    }
}

/// What a scan keeps for one query.
#[derive(Default)]
struct Search {
    length: f64,
    /// Places in the panels.
    excluded: Vec<u32>,
    leaders: Leaders,
}
