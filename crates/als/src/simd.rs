//! The vector type that every kernel is written against, and the run-time choice of instructions behind it.

use bytemuck::{Pod, Zeroable, cast};
use pulp::Simd;

/// Floats in a [`Line`].
pub(crate) const LINE: usize = 16;

/// One cache line of floats. Rows are whole lines, so kernels have no remainder loops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [f32; LINE]);

/// As many floats as a word has bits to mark them with.
pub(crate) const PANEL: usize = 64;
pub(crate) type Panel = [Line; PANEL / LINE];

#[inline(always)]
pub(crate) fn floats(lines: &[Line]) -> &[f32] {
    bytemuck::cast_slice(lines)
}

#[inline(always)]
pub(crate) fn floats_mut(lines: &mut [Line]) -> &mut [f32] {
    bytemuck::cast_slice_mut(lines)
}

/// An instruction set that this processor has.
#[derive(Clone, Copy)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Scalar,
}

impl Isa {
    /// Every instruction set that can run here, fastest first.
    pub fn available() -> Vec<Isa> {
        let mut all = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            all.extend(pulp::x86::V4::try_new().map(Isa::Avx512));
            all.extend(pulp::x86::V3::try_new().map(Isa::Avx2));
        }
        #[cfg(target_arch = "aarch64")]
        all.extend(pulp::aarch64::Neon::try_new().map(Isa::Neon));
        all.push(Isa::Scalar);
        all
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(_) => "neon",
            Isa::Scalar => "scalar",
        }
    }
}

impl std::fmt::Debug for Isa {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl Default for Isa {
    fn default() -> Self {
        Isa::available()[0]
    }
}

/// Evaluates `$body` with `$s` bound to the [`Lanes`] of `$isa`, compiled for that instruction set.
/// Whatever the body calls with `$s` must be `#[inline(always)]`, or it is compiled without those instructions.
macro_rules! dispatch {
    ($isa:expr, $s:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512(simd) => $crate::simd::dispatch!(@with simd, 1, $s, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2(simd) => $crate::simd::dispatch!(@with simd, 2, $s, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon(simd) => $crate::simd::dispatch!(@with simd, 4, $s, $body),
            $crate::simd::Isa::Scalar => $crate::simd::dispatch!(@with pulp::Scalar::new(), 16, $s, $body),
        }
    };
    (@with $simd:expr, $registers:literal, $s:ident, $body:expr) => {{
        let $s = $crate::simd::Registers::<_, $registers>($simd);
        pulp::Simd::vectorize($s.0, $crate::simd::once(#[inline(always)] || $body))
    }};
}
pub(crate) use dispatch;

/// Makes a closure `FnOnce`. Any other kind is called through a shim that may not be inlined, and is then compiled
/// without the vector instructions, at a tenth of the speed.
#[inline(always)]
pub(crate) fn once<R, F: FnOnce() -> R>(closure: F) -> F {
    closure
}

/// Arithmetic on a [`Line`] held in registers.
pub(crate) trait Lanes: Copy {
    type V: Copy;
    /// A line is one register of 32, so matrix products can use larger tiles.
    const WIDE: bool;

    fn load(self, line: &Line) -> Self::V;
    fn store(self, v: Self::V) -> Line;
    fn splat(self, x: f32) -> Self::V;
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(self, a: Self::V, b: Self::V) -> Self::V;
    fn div(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a * b + c`
    fn fma(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V;
    fn sum(self, v: Self::V) -> f32;
    fn sum4(self, v: [Self::V; 4]) -> [f32; 4];
    /// One bit for each lane that is at least `bound`.
    fn at_least(self, v: Self::V, bound: f32) -> u32;
    /// Writes the marked lanes, in order, to the start of `into`. The rest of a panel's length there may change too.
    fn pack(self, marks: u64, lanes: &[u32; PANEL], into: &mut [u32]);
    fn prefetch(self, line: *const Line);

    /// One bit for each lane that is at least `bound`.
    #[inline(always)]
    fn reaching(self, panel: &Panel, bound: f32) -> u64 {
        let mut marks = 0;
        for (l, line) in panel.iter().enumerate() {
            marks |= u64::from(self.at_least(self.load(line), bound)) << (l * LINE);
        }
        marks
    }

    /// `into += scale * row`
    #[inline(always)]
    fn add_scaled(self, into: &mut [Line], scale: f32, row: &[Line]) {
        let scale = self.splat(scale);
        for (into, row) in into.iter_mut().zip(row) {
            *into = self.store(self.fma(scale, self.load(row), self.load(into)));
        }
    }

    #[inline(always)]
    fn dot(self, a: &[Line], b: &[Line]) -> f32 {
        let mut sum = self.splat(0.0);
        for (a, b) in a.iter().zip(b) {
            sum = self.fma(self.load(a), self.load(b), sum);
        }
        self.sum(sum)
    }
}

/// A line as `N` registers of instruction set `S`.
#[derive(Clone, Copy)]
pub(crate) struct Registers<S, const N: usize>(pub S);

macro_rules! each_register {
    ($simd:expr, $op:ident, $first:ident $(, $rest:ident)*) => {{
        let mut out = $first;
        for i in 0..N {
            out[i] = $simd.$op($first[i] $(, $rest[i])*);
        }
        out
    }};
}

impl<S: Native, const N: usize> Registers<S, N> {
    #[inline(always)]
    fn fold(self, v: [S::f32s; N]) -> S::f32s {
        let mut sum = v[0];
        for part in &v[1..] {
            sum = self.0.add_f32s(sum, *part);
        }
        sum
    }
}

impl<S: Native, const N: usize> Lanes for Registers<S, N> {
    type V = [S::f32s; N];
    const WIDE: bool = N == 1;

    #[inline(always)]
    fn load(self, line: &Line) -> Self::V {
        cast(*line)
    }
    #[inline(always)]
    fn store(self, v: Self::V) -> Line {
        cast(v)
    }
    #[inline(always)]
    fn splat(self, x: f32) -> Self::V {
        [self.0.splat_f32s(x); N]
    }
    #[inline(always)]
    fn add(self, a: Self::V, b: Self::V) -> Self::V {
        each_register!(self.0, add_f32s, a, b)
    }
    #[inline(always)]
    fn mul(self, a: Self::V, b: Self::V) -> Self::V {
        each_register!(self.0, mul_f32s, a, b)
    }
    #[inline(always)]
    fn div(self, a: Self::V, b: Self::V) -> Self::V {
        each_register!(self.0, div_f32s, a, b)
    }
    #[inline(always)]
    fn fma(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V {
        each_register!(self.0, mul_add_e_f32s, a, b, c)
    }
    #[inline(always)]
    fn sum(self, v: Self::V) -> f32 {
        self.0.reduce_sum_f32s(self.fold(v))
    }
    #[inline(always)]
    fn sum4(self, [a, b, c, d]: [Self::V; 4]) -> [f32; 4] {
        self.0.sum4([self.fold(a), self.fold(b), self.fold(c), self.fold(d)])
    }
    #[inline(always)]
    fn at_least(self, v: Self::V, bound: f32) -> u32 {
        let mut bits = 0;
        for (i, part) in v.iter().enumerate() {
            bits |= self.0.at_least(*part, bound) << (i * (LINE / N));
        }
        bits
    }
    #[inline(always)]
    fn pack(self, marks: u64, lanes: &[u32; PANEL], into: &mut [u32]) {
        self.0.pack(marks, lanes, &mut into[..PANEL]);
    }
    #[inline(always)]
    fn prefetch(self, line: *const Line) {
        self.0.prefetch(line);
    }
}

/// The operations that pulp has no portable form of.
pub(crate) trait Native: Simd {
    #[inline(always)]
    fn sum4(self, [a, b, c, d]: [Self::f32s; 4]) -> [f32; 4] {
        [self.reduce_sum_f32s(a), self.reduce_sum_f32s(b), self.reduce_sum_f32s(c), self.reduce_sum_f32s(d)]
    }

    #[inline(always)]
    fn at_least(self, v: Self::f32s, bound: f32) -> u32 {
        let lanes: &[f32] = bytemuck::cast_slice(std::slice::from_ref(&v));
        lanes.iter().enumerate().map(|(i, &x)| u32::from(x >= bound) << i).sum()
    }

    #[inline(always)]
    fn pack(self, mut marks: u64, lanes: &[u32; PANEL], into: &mut [u32]) {
        for into in &mut into[..marks.count_ones() as usize] {
            *into = lanes[marks.trailing_zeros() as usize % PANEL];
            marks &= marks - 1;
        }
    }

    #[inline(always)]
    fn prefetch(self, _line: *const Line) {}
}

impl Native for pulp::Scalar {}

#[cfg(target_arch = "aarch64")]
impl Native for pulp::aarch64::Neon {}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{_CMP_GE_OQ, _MM_HINT_T0};

    use pulp::x86::{V3, V4};

    use super::{LINE, Line, Native, PANEL, cast};

    impl Native for V3 {
        #[inline(always)]
        fn sum4(self, v: [Self::f32s; 4]) -> [f32; 4] {
            let (x, [a, b, c, d]) = (self.avx, cast::<_, [_; 4]>(v));
            let ab = x._mm256_add_ps(x._mm256_unpacklo_ps(a, b), x._mm256_unpackhi_ps(a, b));
            let cd = x._mm256_add_ps(x._mm256_unpacklo_ps(c, d), x._mm256_unpackhi_ps(c, d));
            let all = x._mm256_add_ps(x._mm256_shuffle_ps::<0x44>(ab, cd), x._mm256_shuffle_ps::<0xEE>(ab, cd));
            cast(self.sse._mm_add_ps(x._mm256_castps256_ps128(all), x._mm256_extractf128_ps::<1>(all)))
        }

        #[inline(always)]
        fn at_least(self, v: Self::f32s, bound: f32) -> u32 {
            let x = self.avx;
            x._mm256_movemask_ps(x._mm256_cmp_ps::<_CMP_GE_OQ>(cast(v), x._mm256_set1_ps(bound))) as u32
        }

        #[inline(always)]
        fn prefetch(self, line: *const Line) {
            self.sse._mm_prefetch::<_MM_HINT_T0>(line.cast());
        }
    }

    impl Native for V4 {
        #[inline(always)]
        fn sum4(self, v: [Self::f32s; 4]) -> [f32; 4] {
            let (x, [a, b, c, d]) = (self.avx512f, cast::<_, [_; 4]>(v));
            let ab = x._mm512_add_ps(x._mm512_unpacklo_ps(a, b), x._mm512_unpackhi_ps(a, b));
            let cd = x._mm512_add_ps(x._mm512_unpacklo_ps(c, d), x._mm512_unpackhi_ps(c, d));
            let all = x._mm512_add_ps(x._mm512_shuffle_ps::<0x44>(ab, cd), x._mm512_shuffle_ps::<0xEE>(ab, cd));
            let high = self.avx512dq._mm512_extractf32x8_ps::<1>(all);
            let half = self.avx._mm256_add_ps(x._mm512_castps512_ps256(all), high);
            cast(self.sse._mm_add_ps(self.avx._mm256_castps256_ps128(half), self.avx._mm256_extractf128_ps::<1>(half)))
        }

        #[inline(always)]
        fn at_least(self, v: Self::f32s, bound: f32) -> u32 {
            let x = self.avx512f;
            x._mm512_cmp_ps_mask::<_CMP_GE_OQ>(cast(v), x._mm512_set1_ps(bound)).into()
        }

        #[inline(always)]
        fn pack(self, marks: u64, lanes: &[u32; PANEL], into: &mut [u32]) {
            for (l, line) in lanes.as_chunks::<LINE>().0.iter().enumerate() {
                let packed = self.avx512f._mm512_maskz_compress_epi32((marks >> (l * LINE)) as u16, cast(*line));
                let before = (marks & ((1 << (l * LINE)) - 1)).count_ones() as usize;
                into[before..][..LINE].copy_from_slice(&cast::<_, [u32; LINE]>(packed));
            }
        }

        #[inline(always)]
        fn prefetch(self, line: *const Line) {
            Native::prefetch(*self, line);
        }
    }
}
