//! Passes over the ratings of one row. One visit to a column's factors does both the dot product and the scaled addition.
//!
//! Every pass asks memory for the factors of later rows, so that it is as busy in a row's later passes as in its first.

#![allow(clippy::needless_range_loop, reason = "indexed loops over constant widths unroll into registers")]

use crate::Row;
use crate::objective::Terms;
use crate::simd::{Lanes, Line};

/// Factors are asked for at least this many ratings ahead.
const LEAST_LEAD: usize = 32;

/// And up to this many lines of them wait in the cache.
const MOST_AHEAD: usize = 2048;

/// `REAL[n]` is one in the first `n + 1` places.
const REAL: [[f32; 4]; 4] = [[1.0, 0.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.0], [1.0, 1.0, 1.0, 0.0], [1.0; 4]];

/// Four ratings, which share one horizontal sum. A short last group repeats a column at weight zero.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Group<'a, const W: usize> {
    weights: [f32; 4],
    targets: [f32; 4],
    columns: [&'a [Line; W]; 4],
}

pub(crate) struct Sweep<'a, const W: usize> {
    table: &'a [[Line; W]],
    /// The first `count` are the row's.
    groups: Vec<Group<'a, W>>,
    count: usize,
    /// The ratings of all the rows to come, how many of them have been read, and how many asked for.
    upcoming: Row<'a>,
    read: usize,
    asked: usize,
}

impl<'a, const W: usize> Sweep<'a, W> {
    pub fn new(table: &'a [[Line; W]], upcoming: Row<'a>) -> Self {
        Sweep { table, groups: Vec::new(), count: 0, upcoming, read: 0, asked: 0 }
    }

    /// The next row begins at this place among the upcoming columns.
    #[inline(always)]
    pub fn go_to(&mut self, place: usize) {
        (self.read, self.asked) = (place, self.asked.max(place));
    }

    /// Takes a row's ratings, and returns their summed weight, or nothing if their targets are all zero.
    #[inline(always)]
    pub fn take(&mut self, terms: &Terms, row: Row<'_>) -> Option<f32> {
        let (last, table) = (row.len().checked_sub(1)?, self.table);
        let mut tail = ([0; 4], [0.0; 4]);
        for j in 0..4 {
            let at = (last / 4 * 4 + j).min(last);
            (tail.0[j], tail.1[j]) = (row.columns[at], row.values[at]);
        }
        let tail = Group::new(terms, table, tail, REAL[last % 4]);
        self.count = last / 4 + 1;
        if self.groups.len() < self.count {
            self.groups.resize(self.count, tail);
        }
        let (mut total, mut pull) = ([0.0; 4], [0.0; 4]);
        tail.add_to(&mut total, &mut pull);
        self.groups[last / 4] = tail;
        let whole = row.columns[..last].as_chunks().0.iter().zip(row.values.as_chunks().0);
        for (group, (columns, ratings)) in self.groups.iter_mut().zip(whole) {
            *group = Group::new(terms, table, (*columns, *ratings), [1.0; 4]);
            group.add_to(&mut total, &mut pull);
        }
        (pull.iter().sum::<f32>() != 0.0).then(|| total.iter().sum())
    }

    /// The `FIRST` pass adds `Σ (target - weight · yᵀv) · y` to `sum`, and the others `Σ weight · yᵀv · y`.
    #[inline(always)]
    pub fn apply<L: Lanes, const FIRST: bool>(&mut self, s: L, v: &[L::V; W], sum: &mut [L::V; W]) {
        self.pass::<L, FIRST>(
            s,
            #[inline(always)]
            |group| {
                let mut scales = group.dots(s, v);
                for j in 0..4 {
                    let weighed = group.weights[j] * scales[j];
                    scales[j] = if FIRST { group.targets[j] - weighed } else { weighed };
                }
                // Factors that do not fit the registers are cheaper to read again than to put aside, as the compiler would.
                let group = if L::WIDE && W <= 4 { group } else { std::hint::black_box(group) };
                group.add_scaled(s, scales, sum);
            },
        );
    }

    /// `Σ weight · (yᵀv)²`
    #[inline(always)]
    pub fn curvature<L: Lanes>(&mut self, s: L, v: &[L::V; W]) -> f32 {
        let mut sums = [0.0; 4];
        self.pass::<L, false>(
            s,
            #[inline(always)]
            |group| {
                let dots = group.dots(s, v);
                for j in 0..4 {
                    sums[j] += group.weights[j] * dots[j] * dots[j];
                }
            },
        );
        sums.iter().sum()
    }

    #[inline(always)]
    fn pass<L: Lanes, const FIRST: bool>(&mut self, s: L, mut visit: impl FnMut(&Group<'a, W>)) {
        let (mut read, mut asked, groups) = (self.read, self.asked, &self.groups[..self.count]);
        // A short row's columns are still in the first-level cache from the pass before.
        let is_far = !FIRST && groups.len() * W > 128;
        for (i, group) in groups.iter().enumerate() {
            read += if FIRST { 4 } else { 0 };
            if FIRST && asked < read + LEAST_LEAD {
                self.ask::<L, 5>(s, &mut asked);
            } else if asked < read + MOST_AHEAD / W {
                self.ask::<L, 2>(s, &mut asked);
            }
            if is_far && let Some(ahead) = groups.get(i + 4) {
                for column in ahead.columns {
                    prefetch(s, column);
                }
            }
            visit(group);
        }
        (self.read, self.asked) = (read, asked);
    }

    #[inline(always)]
    fn ask<L: Lanes, const COUNT: usize>(&self, s: L, asked: &mut usize) {
        let Some(columns) = self.upcoming.columns.get(*asked..).and_then(<[u32]>::first_chunk::<COUNT>) else {
            return;
        };
        // Amid all these requests, the processor's own prefetching loses track of the ratings themselves.
        s.prefetch(columns.as_ptr().wrapping_add(64).cast());
        s.prefetch(self.upcoming.values.as_ptr().wrapping_add(*asked + 64).cast());
        for &column in columns {
            prefetch(s, self.table.as_ptr().wrapping_add(column as usize));
        }
        *asked += COUNT;
    }
}

impl<'a, const W: usize> Group<'a, W> {
    /// `real` is one for each rating that counts.
    #[inline(always)]
    fn new(terms: &Terms, table: &'a [[Line; W]], (columns, ratings): ([u32; 4], [f32; 4]), real: [f32; 4]) -> Self {
        let (mut weights, mut targets) = (real, real);
        for j in 0..4 {
            weights[j] *= terms.weight(ratings[j]);
            targets[j] *= terms.target(ratings[j]);
        }
        let [a, b, c, d] = columns;
        Group {
            weights,
            targets,
            columns: [&table[a as usize], &table[b as usize], &table[c as usize], &table[d as usize]],
        }
    }

    #[inline(always)]
    fn add_to(&self, total: &mut [f32; 4], pull: &mut [f32; 4]) {
        for j in 0..4 {
            total[j] += self.weights[j];
            pull[j] += self.targets[j].abs();
        }
    }

    #[inline(always)]
    fn dots<L: Lanes>(&self, s: L, v: &[L::V; W]) -> [f32; 4] {
        let mut sums = [s.splat(0.0); 4];
        for l in 0..W {
            for j in 0..4 {
                sums[j] = s.fma(s.load(&self.columns[j][l]), v[l], sums[j]);
            }
        }
        s.sum4(sums)
    }

    #[inline(always)]
    fn add_scaled<L: Lanes>(&self, s: L, scales: [f32; 4], into: &mut [L::V; W]) {
        let scales = [s.splat(scales[0]), s.splat(scales[1]), s.splat(scales[2]), s.splat(scales[3])];
        for l in 0..W {
            for j in 0..4 {
                into[l] = s.fma(scales[j], s.load(&self.columns[j][l]), into[l]);
            }
        }
    }
}

#[inline(always)]
fn prefetch<L: Lanes, const W: usize>(s: L, row: *const [Line; W]) {
    for l in 0..W.min(16) {
        s.prefetch(row.cast::<Line>().wrapping_add(l));
    }
}
