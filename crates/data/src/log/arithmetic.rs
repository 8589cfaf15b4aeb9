//! The two transcendental functions of the rating rule. They use only `+`, `×` and `÷`, so that every host gets the
//! same bits, and have no branches, which makes them several times faster than a maths library's.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

const STEPS: usize = 256;

/// `2^(i / STEPS)`, by its series.
const POWERS: [f64; STEPS] = {
    let (mut powers, mut i) = ([1.0; STEPS], 0);
    while i < STEPS {
        let mut term = 20.0;
        while term > 0.0 {
            powers[i] = 1.0 + powers[i] * (i as f64 * LN_2 / STEPS as f64) / term;
            term -= 1.0;
        }
        i += 1;
    }
    powers
};

/// `2^x` for `x` from 0 up to 1, to eleven digits.
#[inline(always)]
pub(super) fn exp2(x: f64) -> f64 {
    let step = (x * STEPS as f64) as u8;
    let rest = (x - f64::from(step) / STEPS as f64) * LN_2;
    POWERS[usize::from(step)] * ((1.0 + rest) + rest * rest * (0.5 + rest * (1.0 / 6.0)))
}

/// `ln(1 + x)` for a finite `x` of 0 or more, to ten digits.
#[inline(always)]
pub(super) fn ln_1p(x: f64) -> f64 {
    // 1 + x = 2^k × m, with m between √½ and √2; and ln m = 2 artanh((m - 1) / (m + 1)).
    let k = ((1.0 + x).to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let power = f64::from_bits((k + 1023) << 52);
    let s = (x + (1.0 - power)) / (x + (1.0 + power));
    let (z, w) = (s * s, (s * s) * (s * s));
    let series = (1.0 + z * (1.0 / 3.0)) + w * ((1.0 / 5.0 + z * (1.0 / 7.0)) + w * (1.0 / 9.0 + z * (1.0 / 11.0)));
    f64::from(k as i32) * LN_2 + 2.0 * s * series
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_agree_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(1);
        assert_eq!((super::exp2(0.0), super::ln_1p(0.0)), (1.0, 0.0));
        for _ in 0..100_000 {
            let (fraction, any) = (random.f64(), 10f64.powf(random.f64() * 60.0 - 30.0));
            assert!((super::exp2(fraction) / fraction.exp2() - 1.0).abs() < 1e-11);
            assert!((super::ln_1p(any) / any.ln_1p() - 1.0).abs() < 1e-10);
        }
    }
}
