//! Whole numbers to and from text, eight digits at a time.

use crate::read::Span;
use crate::vectorised::mapped;

const ZEROS: u64 = 0x3030_3030_3030_3030;

/// The number in eight bytes that each hold a digit's value, the first lowest.
#[inline(always)]
pub(crate) fn eight_digits(word: u64) -> Option<u32> {
    let valid = (word | word.wrapping_add(0x0606_0606_0606_0606)) & 0xF0F0_F0F0_F0F0_F0F0 == 0;
    let pairs = (word.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    valid.then_some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as u32)
}

/// Up to 18 digits, and nothing else.
#[inline(always)]
pub(crate) fn digits(text: &[u8]) -> Option<i64> {
    if text.is_empty() || text.len() > 18 {
        return None;
    }
    let (number, rest) = match text.split_first_chunk() {
        Some((eight, rest)) => (eight_digits(u64::from_le_bytes(*eight) ^ ZEROS)?.into(), rest),
        None => (0, text),
    };
    rest.iter().try_fold(number, |number, byte| byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0')))
}

/// The values of cells that all have exactly ten digits, as seconds since 1970 have had since 2001.
pub(crate) fn ten_digit_numbers(text: &[u8], cells: &[Span]) -> Option<Vec<i64>> {
    let mut words = Vec::with_capacity(cells.len());
    for cell in cells {
        let [a, b, eight @ ..]: [u8; 10] = text[cell.range()].try_into().ok()?;
        words.push([u64::from_le_bytes([b'0', b'0', b'0', b'0', b'0', b'0', a, b]), u64::from_le_bytes(eight)]);
    }
    let halves = mapped(words.as_flattened(), |word| eight_digits(word ^ ZEROS).unwrap_or(u32::MAX));
    let number = |&[high, low]: &[u32; 2]| i64::from(high) * 100_000_000 + i64::from(low);
    (!halves.contains(&u32::MAX)).then(|| mapped(halves.as_chunks().0, number))
}

/// A number below 100,000,000 as eight digits, the first lowest.
#[inline(always)]
pub(crate) fn eight_places(small: u32) -> u64 {
    let fours = u64::from(small / 10_000) | u64::from(small % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007F_0000_007F;
    let pairs = (fours - 100 * hundreds) << 16 | hundreds;
    let tens = ((pairs * 103) >> 10) & 0x000F_000F_000F_000F;
    let word = (pairs - 10 * tens) << 8 | tens;
    word | ZEROS
}

/// Of [`eight_places`]. The last digit never counts.
#[inline(always)]
pub(crate) fn leading_zeros(places: u64) -> usize {
    (places ^ ZEROS | 1 << 56).trailing_zeros() as usize / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_of_ten_digits_is_read_as_each_cell_is() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let mut text = Vec::from_iter((0..200).map(|_| random.u8(b'0'..=b'9')));
            let mut cells = Vec::from_iter((0..20).map(|i| Span::from(10 * i..10 * i + 10)));
            match random.u8(..3) {
                0 => text[random.usize(..200)] = random.u8(..),
                1 => cells[random.usize(..20)].end -= 1,
                _ => {}
            }
            let each = cells.iter().map(|cell| digits(&text[cell.range()]).filter(|_| cell.range().len() == 10));
            assert_eq!(ten_digit_numbers(&text, &cells), each.collect());
        }
    }

    #[test]
    fn numbers_of_every_length_go_there_and_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200_000 {
            let number = random.i64(0..10i64.pow(18)) >> random.u32(..61);
            let (mut text, places) = (number.to_string().into_bytes(), eight_places((number % 100_000_000) as u32));
            assert_eq!(
                (digits(&text), &places.to_le_bytes()[leading_zeros(places)..]),
                (Some(number), (number % 100_000_000).to_string().as_bytes())
            );
            let at = random.usize(..text.len());
            text[at] = random.u8(..);
            assert_eq!(digits(&text).is_some(), text[at].is_ascii_digit());
        }
    }
}
