//! Ids in transit. One of up to seven bytes travels, and is hashed and compared, as one word.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::xxh3_64;

use crate::digits::eight_digits;
use crate::ids::append_start;
use crate::read::Span;
use crate::vectorised::mapped;

const INLINE: usize = 7;
const LONG: u64 = 0xFF << 56;

/// An id in a buffer.
#[derive(Clone, Copy)]
pub struct Spelled<'a> {
    /// The id, and the rest of its buffer, which lets short ids be loaded and copied at a fixed width.
    onwards: &'a [u8],
    length: usize,
}

impl<'a> Spelled<'a> {
    #[inline(always)]
    pub fn new(buffer: &'a [u8], range: Range<usize>) -> Self {
        Spelled { onwards: &buffer[range.start..], length: range.end - range.start }
    }

    #[inline(always)]
    pub(crate) fn bytes(self) -> &'a [u8] {
        &self.onwards[..self.length]
    }

    /// A short id's bytes with their number on top.
    #[inline(always)]
    pub(crate) fn short(self) -> Option<Key> {
        if self.length > INLINE {
            return None;
        }
        let word = match self.onwards.first_chunk() {
            Some(eight) => u64::from_le_bytes(*eight) & ((1 << (8 * self.length)) - 1),
            None => self.bytes().iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        Some(Key(word | (self.length as u64) << 56))
    }

    #[inline(always)]
    pub fn hash(self) -> u64 {
        match self.short() {
            Some(key) => mix(key.0),
            None if self.length <= 16 => {
                let [first, last] = [0, self.length - 8]
                    .map(|at| bytemuck::pod_read_unaligned::<u64>(&self.onwards[at..][..8]).to_le());
                mix(mix(first ^ self.length as u64).wrapping_add(last))
            }
            None => xxh3_64(self.bytes()),
        }
    }
}

#[inline(always)]
fn mix(x: u64) -> u64 {
    let x = (x ^ (x >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    let x = (x ^ (x >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    x ^ (x >> 32)
}

/// A short id itself, or the place of a long one in a [`KeyBytes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Key(u64);

impl Key {
    /// A short id's bytes, and their number.
    pub(crate) fn spelling(self) -> ([u8; 8], usize) {
        (self.0.to_le_bytes(), (self.0 >> 56) as usize)
    }

    #[inline(always)]
    pub(crate) fn long(start: usize, length: usize) -> Key {
        Key(LONG | (length as u64) << 40 | start as u64)
    }

    /// The value of a short id that is a number with no leading zero.
    #[inline(always)]
    pub(crate) fn decimal(self) -> Option<usize> {
        let spare = 64u32.wrapping_sub(8 * (self.0 >> 56) as u32);
        let value = eight_digits((self.0 ^ 0x3030_3030_3030_3030).wrapping_shl(spare));
        value.filter(|_| (8..64).contains(&spare) & (self.0 as u8 != b'0')).map(|value| value as usize)
    }

    #[inline(always)]
    fn start(self) -> usize {
        (self.0 & ((1 << 40) - 1)) as usize
    }

    #[inline(always)]
    pub(crate) fn place(self) -> Option<Range<usize>> {
        (self.0 >= LONG).then(|| self.start()..self.start() + usize::from((self.0 >> 40) as u16))
    }
}

/// The long ids behind some keys, each followed by its hash.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct KeyBytes(#[serde(with = "serde_bytes")] Vec<u8>);

impl KeyBytes {
    #[inline(always)]
    fn push(&mut self, id: Spelled<'_>, hash: u64) -> Key {
        let key = Key::long(self.0.len(), id.length);
        match id.onwards.first_chunk::<40>().filter(|_| id.length <= 40) {
            Some(padded) => append_start(&mut self.0, padded, id.length),
            None => self.0.extend_from_slice(id.bytes()),
        }
        self.0.extend_from_slice(&hash.to_le_bytes());
        key
    }

    /// Nothing for a short id.
    #[inline(always)]
    pub(crate) fn bytes(&self, key: Key) -> &[u8] {
        key.place().map_or(&[], |place| &self.0[place])
    }

    pub fn hashes(&self, keys: &[Key]) -> Vec<u64> {
        let stored = |place: Range<usize>| bytemuck::pod_read_unaligned::<u64>(&self.0[place.end..][..8]).to_le();
        hashes(keys, !self.0.is_empty(), stored)
    }
}

#[inline(always)]
fn hashes(keys: &[Key], any_long: bool, of_long: impl Fn(Range<usize>) -> u64) -> Vec<u64> {
    if any_long {
        keys.iter().map(|key| key.place().map_or(mix(key.0), &of_long)).collect()
    } else {
        mapped(keys, |key| mix(key.0))
    }
}

/// A column of ids, whose long ones are still in the text of their block.
pub struct Keys<'a> {
    text: &'a [u8],
    keys: Vec<Key>,
    any_long: bool,
    pub hashes: Vec<u64>,
}

impl<'a> Keys<'a> {
    pub fn new(text: &'a [u8], ids: &[Span]) -> Self {
        let key = |id: &Span| {
            Spelled::new(text, id.range()).short().unwrap_or(Key::long(id.start as usize, id.range().len()))
        };
        let keys: Vec<Key> = ids.iter().map(key).collect();
        let any_long = keys.iter().fold(0, |all, key| all | key.0) >= LONG;
        Keys { text, hashes: hashes(&keys, any_long, |place| Spelled::new(text, place).hash()), keys, any_long }
    }

    /// The keys of some rows, with the long ids moved to `bytes`.
    pub fn select(&self, rows: &[usize], bytes: &mut KeyBytes) -> Vec<Key> {
        let mut keys: Vec<Key> = rows.iter().map(|&row| self.keys[row]).collect();
        if self.any_long {
            bytes.0.reserve(keys.iter().map(|key| key.place().map_or(0, |place| place.len() + 8)).sum::<usize>() + 40);
            for (key, &row) in keys.iter_mut().zip(rows) {
                *key = key.place().map_or(*key, |place| bytes.push(Spelled::new(self.text, place), self.hashes[row]));
            }
        }
        keys
    }
}
