//! The one matrix-product kernel, and the rotation and outer-product sums made of it.
//!
//! Each output float is one chain of multiply-adds in a fixed order, so it does not depend on where in a block,
//! or on which thread, its row happens to be computed.

#![allow(clippy::needless_range_loop, reason = "indexed loops over constant tiles unroll into registers")]

use std::ops::Range;

use crate::Factors;
use crate::simd::{LINE, Lanes, Line, floats};

/// Rows that [`product`] is given at once where the caller is free to choose: the most that fit the registers.
pub(crate) const TILE_ROWS: usize = 6;

/// `out[r][l] = Σ left(i)[r] · right[i][l]` for `R` rows and the given lines, added to `out` if `ADD`.
/// `left` comes with the number of terms. The rows of `out` and `right` are `width` lines long.
#[inline(always)]
pub(crate) fn product<L: Lanes, const R: usize, const ADD: bool>(
    s: L,
    out: &mut [Line],
    left: (usize, impl Fn(usize) -> [f32; R] + Copy),
    right: &[Line],
    width: usize,
    lines: Range<usize>,
) {
    let most = if L::WIDE { (24 / R).min(4) } else { 1 };
    let mut at = lines.start;
    while at < lines.end {
        let remaining = lines.end - at;
        // Even tiles keep more sums in flight than a full one and a sliver.
        let count = remaining.div_ceil(remaining.div_ceil(most));
        match count {
            4 if most >= 4 => tile::<L, R, 4, ADD>(s, out, left, right, width, at),
            3 if most >= 3 => tile::<L, R, 3, ADD>(s, out, left, right, width, at),
            2 if most >= 2 => tile::<L, R, 2, ADD>(s, out, left, right, width, at),
            _ => tile::<L, R, 1, ADD>(s, out, left, right, width, at),
        }
        at += count;
    }
}

#[inline(always)]
fn tile<L: Lanes, const R: usize, const C: usize, const ADD: bool>(
    s: L,
    out: &mut [Line],
    (depth, left): (usize, impl Fn(usize) -> [f32; R]),
    right: &[Line],
    width: usize,
    at: usize,
) {
    let mut sums = [[s.splat(0.0); C]; R];
    for (i, row) in (0..depth).zip(right.chunks_exact(width)) {
        let (scales, row) = (left(i), &row[at..][..C]);
        for r in 0..R {
            let scale = s.splat(scales[r]);
            for c in 0..C {
                sums[r][c] = s.fma(scale, s.load(&row[c]), sums[r][c]);
            }
        }
    }
    for r in 0..R {
        let out = &mut out[r * width + at..][..C];
        for c in 0..C {
            out[c] = s.store(if ADD { s.add(s.load(&out[c]), sums[r][c]) } else { sums[r][c] });
        }
    }
}

/// Replaces each row `x` by `x · basis`.
#[inline(always)]
pub(crate) fn rotate<L: Lanes>(s: L, rows: &mut [Line], basis: &Factors) {
    let (width, rank) = (basis.width, basis.rank());
    let mut out = vec![Line::default(); TILE_ROWS * width];
    for group in rows.chunks_mut(TILE_ROWS * width) {
        let last = group.len() / width - 1;
        for line in 0..group.len() {
            s.prefetch(group.as_ptr().wrapping_add(2 * group.len() + line));
        }
        let left = columns::<TILE_ROWS>(rank, |r| floats(&group[r.min(last) * width..]));
        product::<L, TILE_ROWS, false>(s, &mut out, left, &basis.lines, width, 0..rank.div_ceil(LINE));
        group.copy_from_slice(&out[..group.len()]);
    }
}

/// The first `depth` floats of `R` rows, as the left side of a [`product`].
#[inline(always)]
pub(crate) fn columns<'a, const R: usize>(
    depth: usize,
    row: impl Fn(usize) -> &'a [f32],
) -> (usize, impl Fn(usize) -> [f32; R] + Copy) {
    // Once all are known to have that length, the kernel needs no bounds checks.
    let mut rows: [&[f32]; R] = [&[]; R];
    for r in 0..R {
        rows[r] = &row(r)[..depth];
    }
    let column = move |i: usize| {
        let mut column = [0.0; R];
        for r in 0..R {
            column[r] = rows[r][i];
        }
        column
    };
    (depth, column)
}

/// Adds `Σ left[i] right[i]ᵀ` to the first `size` rows of the square matrix `out`, from each row's diagonal line on.
/// All rows are `width` lines long, and `out` has room for `size` rounded up to whole lines.
#[inline(always)]
pub(crate) fn add_outer<L: Lanes>(s: L, out: &mut [Line], left: &[Line], right: &[Line], width: usize, size: usize) {
    #[inline(always)]
    fn by<L: Lanes, const R: usize>(s: L, out: &mut [Line], left: &[Line], right: &[Line], width: usize, size: usize) {
        let (left, _) = floats(left).as_chunks::<R>();
        for row in (0..size).step_by(R) {
            let scales = (right.len() / width, |i: usize| left[i * width * (LINE / R) + row / R]);
            product::<L, R, true>(s, &mut out[row * width..], scales, right, width, row / LINE..size.div_ceil(LINE));
        }
    }
    if L::WIDE { by::<L, 8>(s, out, left, right, width, size) } else { by::<L, 4>(s, out, left, right, width, size) }
}

/// Rows to pass to [`add_outer`] at once, so that they stay in the first-level cache.
pub(crate) fn outer_block(width: usize) -> usize {
    (256 / width).max(32)
}

/// Copies the upper triangle of a square matrix to the lower.
pub(crate) fn mirror<T: Copy>(matrix: &mut [T], stride: usize, size: usize) {
    for i in 1..size {
        for j in 0..i {
            matrix[i * stride + j] = matrix[j * stride + i];
        }
    }
}
