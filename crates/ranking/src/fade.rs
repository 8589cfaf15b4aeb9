//! Decay by half-lives.

/// `2^-x` for `x` of 0 or more, to five digits and with the same bits on every host. It never falls below `2^-60`.
#[inline(always)]
pub(crate) fn fade(x: f32) -> f32 {
    // Adding this rounds to a whole number, which then stands in the lowest bits.
    const ROUND: f32 = (3 << 22) as f32;
    let x = if x < 60.0 { x } else { 60.0 };
    let rounded = x + ROUND;
    let r = ((rounded - ROUND) - x) * std::f32::consts::LN_2;
    let series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0)))));
    series * f32::from_bits((127 - (rounded.to_bits() & 0x3F)) << 23)
}

#[cfg(test)]
mod tests {
    #[test]
    fn fading_agrees_with_the_standard_library() {
        assert_eq!([0.0, 1.0, 20.0].map(super::fade), [1.0, 0.5, 0.5f32.powi(20)]);
        (0..6000).map(|i| i as f32 / 100.3).for_each(|x| assert!((super::fade(x) / (-x).exp2() - 1.0).abs() < 1e-5));
    }
}
