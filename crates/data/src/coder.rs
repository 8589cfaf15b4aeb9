//! Codes for the ids of a log. A small number is its own code, which spares each event a lookup beyond the caches.

use crate::interner::SPARSEST;
use crate::vectorised::mapped;
use crate::{Ids, Interner, Key, KeyBytes, Spelled};

/// Any other id's code is its number with all bits flipped. An id may get one code early in a log, and another later.
#[derive(Default)]
pub struct Coder {
    others: Interner,
    /// A bit for each number that has stood for itself, and how many are set.
    met: Vec<u64>,
    count: usize,
    coded: usize,
}

impl Coder {
    pub fn code_all(&mut self, keys: &[Key], bytes: &KeyBytes) -> Vec<u32> {
        // The table of [`Codes`] must be small beside the ids, and quick to fill beside the lookups that it saves.
        self.coded += keys.len();
        let limit = (SPARSEST * (self.count + self.others.count() + keys.len())).min(4 * self.coded);
        // No id has the value zero, which so marks those that need a lookup.
        let mut codes = mapped(keys, move |key| key.decimal().filter(|&value| value < limit).unwrap_or(0) as u32);
        let most = codes.iter().fold(0, |all, code| all | code) as usize;
        if most > 0 {
            self.met.resize(self.met.len().max(most / 64 + 1), 0);
            let (met, mut count) = (&mut self.met[..], self.count);
            for &code in &codes {
                let (word, bit) = (&mut met[code as usize / 64], 1 << (code % 64));
                if *word & bit == 0 {
                    (*word, count) = (*word | bit, count + 1);
                }
            }
            self.count = count;
        }
        if codes.contains(&0) {
            let hashes = bytes.hashes(keys);
            self.others.bring_near(&hashes);
            for (i, code) in codes.iter_mut().enumerate().filter(|(_, code)| **code == 0) {
                *code = !self.others.find(keys[i], bytes.bytes(keys[i]), hashes[i] as u32);
            }
        }
        codes
    }

    /// The distinct ids, and the row there of each code.
    pub fn finish(self) -> (Ids, Codes) {
        let (mut ids, mut met) = (self.others.into_ids(), self.met);
        let shift = ids.len();
        let mut rows = vec![0; shift + 64 * met.len()];
        for row in 0..shift {
            rows[shift - 1 - row] = row as u32;
            let id = Spelled::new(ids.get(row).as_bytes(), 0..ids.get(row).len());
            if let Some(value) = id.short().and_then(Key::decimal).filter(|value| value / 64 < met.len()) {
                rows[shift + value] = row as u32;
                met[value / 64] &= !(1 << (value % 64));
            }
        }
        for (at, &word) in met.iter().enumerate() {
            let mut left = if at == 0 { word & !1 } else { word };
            while left != 0 {
                let value = 64 * at + left.trailing_zeros() as usize;
                (rows[shift + value], left) = (ids.len() as u32, left & (left - 1));
                ids.push(itoa::Buffer::new().format(value));
            }
        }
        (ids, Codes { shift: shift as u32, rows })
    }
}

/// A number for each code.
pub struct Codes {
    shift: u32,
    rows: Vec<u32>,
}

impl Codes {
    /// For codes that are rows already.
    pub fn plain(count: usize) -> Codes {
        Codes { shift: 0, rows: (0..count as u32).collect() }
    }

    #[inline(always)]
    pub fn get(&self, code: u32) -> u32 {
        self.rows[code.wrapping_add(self.shift) as usize]
    }

    /// Puts each number's entry in `numbers` in its place.
    pub fn renumbered(mut self, numbers: &[u32]) -> Codes {
        self.rows.iter_mut().for_each(|row| *row = numbers[*row as usize]);
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::Keys;
    use crate::read::Span;

    #[test]
    fn ids_of_every_kind_come_back_from_their_codes_and_numbers() {
        let (mut random, mut coder) = (fastrand::Rng::with_seed(1), Coder::default());
        let (mut coded, mut interner, mut plainly) = (Vec::new(), Interner::default(), HashMap::new());
        for _ in 0..100 {
            let id = |_| {
                let number = random.u32(..20_000_000) >> random.u32(..26);
                let (width, prefix) = ([0, 0, 0, 5, 11, 40][random.usize(..6)], ["", "", "é"][random.usize(..3)]);
                format!("{prefix}{number:0width$}")
            };
            let ids = Vec::from_iter((0..1000).map(id));
            let spans = Vec::from_iter(
                ids.iter().scan(0, |at, id| Some(Span::from(std::mem::replace(at, *at + id.len())..*at))),
            );
            let (text, mut bytes) = (ids.concat(), KeyBytes::default());
            let keys = Keys::new(text.as_bytes(), &spans).select(&Vec::from_iter(0..ids.len()), &mut bytes);
            for (id, hash) in ids.iter().zip(bytes.hashes(&keys)) {
                let (number, next) = (interner.number(Spelled::new(id.as_bytes(), 0..id.len())), plainly.len() as u32);
                assert_eq!((hash, number), (crate::hash_id(id), *plainly.entry(id.clone()).or_insert(next)));
            }
            coded.extend(ids.into_iter().zip(coder.code_all(&keys, &bytes)));
        }
        assert!(interner.into_ids().iter().zip(0..).all(|(id, number)| plainly[id] == number));
        let (ids, codes) = coder.finish();
        assert_eq!(ids.len(), plainly.len());
        assert!(coded.iter().all(|(id, code)| ids.get(codes.get(*code) as usize) == id));
    }
}
