//! The two transcendental functions of the rating rule. They use only `+`, `×` and `÷`, so that every host gets the
//! same bits, and have no branches, which makes them several times faster than a maths library's.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

/// A number below 2^51 in size, rounded down, as a float and as an integer. Adding `WHOLE` leaves it no fraction.
#[inline(always)]
pub(super) fn floor(x: f64) -> (f64, i64) {
    const WHOLE: f64 = (3u64 << 51) as f64;
    let nearest = x + WHOLE;
    // From there on, floats are one apart, as are their bits.
    let below = nearest.to_bits().wrapping_sub(u64::from(nearest - WHOLE > x));
    (f64::from_bits(below) - WHOLE, below.wrapping_sub(WHOLE.to_bits()) as i64)
}

/// `2^exponent`, for one between -1022 and 1023.
#[inline(always)]
pub(super) fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// `2^x` for `x` from 0 up to 1, to eleven digits.
#[inline(always)]
pub(super) fn exp2(x: f64) -> f64 {
    // The series of its eighth root, squared three times.
    let y = x * (LN_2 / 8.0);
    let z = y * y;
    let high = (1.0 / 24.0 + y * (1.0 / 120.0)) + z * (1.0 / 720.0 + y * (1.0 / 5040.0));
    let root = ((1.0 + y) + z * (0.5 + y * (1.0 / 6.0))) + z * z * high;
    (0..3).fold(root, |root, _| root * root)
}

/// `ln(1 + x)` for a finite `x` of 0 or more, to ten digits.
#[inline(always)]
pub(super) fn ln_1p(x: f64) -> f64 {
    // 1 + x = 2^k × m, with m between √½ and √2; and ln m = 2 artanh((m - 1) / (m + 1)).
    let k = ((1.0 + x).to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits())) >> 52;
    let power = power_of_two(k as i64);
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
            let signed = (fraction - 0.5) * any.min(1e15);
            assert_eq!(
                [signed, signed.round()].map(super::floor),
                [signed.floor(), signed.round()].map(|x| (x, x as i64))
            );
            assert!((super::exp2(fraction) / fraction.exp2() - 1.0).abs() < 1e-11);
            assert!((super::ln_1p(any) / any.ln_1p() - 1.0).abs() < 1e-10);
        }
    }
}
