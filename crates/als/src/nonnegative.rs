//! Non-negative least squares by block principal pivoting (Kim and Park, 2011).
//!
//! Guess which factors are positive, solve for those, and swap every factor that the result contradicts.
//! The last iteration's row is a close first guess, so most rows take two or three small solves.

use crate::Error;
use crate::cholesky::System;
use crate::multiply::mirror;
use crate::simd::{LINE, Lanes, Line, floats, floats_mut};

/// Swaps of all wrong factors at once that may fail to help, before falling back to one at a time, which cannot cycle.
const PATIENCE: usize = 3;

#[derive(Default)]
pub(crate) struct Pivoting {
    is_free: Vec<bool>,
    free: Vec<usize>,
    wrong: Vec<usize>,
    part: System,
    slack: Vec<Line>,
}

impl Pivoting {
    /// Replaces `x` by the solution, starting from its pattern of zeros.
    #[inline(always)]
    pub fn solve<L: Lanes>(&mut self, s: L, system: &mut System, x: &mut [Line]) -> Result<(), Error> {
        let (size, x) = (system.size, floats_mut(x));
        mirror(floats_mut(&mut system.matrix), system.width * LINE, size);
        self.is_free.clear();
        self.is_free.extend(x[..size].iter().map(|&x| x > 0.0));
        let tolerance = 1e-5 * floats(&system.vector).iter().fold(0.0, |most, b| b.abs().max(most));

        let (mut fewest, mut patience) = (usize::MAX, PATIENCE);
        // Rounding can make a factor that belongs at zero flip for ever; the clamp below is then the answer.
        for _ in 0..10 * size + 20 {
            self.restrict(system);
            self.part.solve(s)?;
            x.fill(0.0);
            self.slack.clone_from(&system.vector);
            for (&j, &value) in self.free.iter().zip(floats(&self.part.vector)) {
                x[j] = value;
                s.add_scaled(&mut self.slack, -value, system.row(j));
            }
            let slack = floats(&self.slack);
            self.wrong.clear();
            self.wrong.extend((0..size).filter(|&j| (x[j] < 0.0) | (!self.is_free[j] & (slack[j] > tolerance))));
            let swap = match self.wrong.len() {
                0 => break,
                count if count < fewest => {
                    (fewest, patience) = (count, PATIENCE);
                    &self.wrong[..]
                }
                _ if patience > 0 => {
                    patience -= 1;
                    &self.wrong[..]
                }
                count => &self.wrong[count - 1..],
            };
            swap.iter().for_each(|&j| self.is_free[j] ^= true);
        }
        x.iter_mut().for_each(|x| *x = x.max(0.0));
        Ok(())
    }

    /// Copies the rows and columns of the free factors into `part`.
    #[inline(always)]
    fn restrict(&mut self, system: &System) {
        self.free.clear();
        self.free.extend((0..system.size).filter(|&j| self.is_free[j]));
        let width = self.free.len().div_ceil(LINE).max(1);
        self.part.reset(self.free.len(), width);
        for (a, &i) in self.free.iter().enumerate() {
            floats_mut(&mut self.part.vector)[a] = floats(&system.vector)[i];
            let (from, to) = (floats(system.row(i)), floats_mut(&mut self.part.matrix[a * width..]));
            to[a..].iter_mut().zip(&self.free[a..]).for_each(|(to, &j)| *to = from[j]);
        }
    }
}
