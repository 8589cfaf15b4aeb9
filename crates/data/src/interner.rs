//! Numbering ids as they stream past. An id of up to seven bytes travels and is compared as one word.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::xxh3_64;

use crate::Ids;

const INLINE: usize = 7;
const LONG: u64 = 0xFF << 56;

/// An id in a buffer, with its hash.
#[derive(Clone, Copy)]
pub struct Spelled<'a> {
    bytes: &'a [u8],
    /// The bytes and, on top, their number; unused for a long id.
    word: u64,
    pub hash: u64,
}

impl<'a> Spelled<'a> {
    #[inline(always)]
    pub fn new(buffer: &'a [u8], range: Range<usize>) -> Self {
        let bytes = &buffer[range.clone()];
        if bytes.len() > INLINE {
            return Spelled { bytes, word: LONG, hash: xxh3_64(bytes) };
        }
        let word = match buffer[range.start..].first_chunk() {
            Some(eight) => u64::from_le_bytes(*eight) & ((1 << (8 * bytes.len())) - 1),
            None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        } | (bytes.len() as u64) << 56;
        Spelled { bytes, word, hash: mix(word) }
    }

    /// Equal for equal ids, and different for different short ones.
    #[inline(always)]
    pub(crate) fn short(&self) -> Option<u64> {
        (self.word != LONG).then_some(self.word)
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
    #[inline(always)]
    fn long(start: usize, length: usize) -> Key {
        Key(LONG | (length as u64) << 40 | start as u64)
    }

    #[inline(always)]
    fn place(self) -> Option<Range<usize>> {
        let start = (self.0 & ((1 << 40) - 1)) as usize;
        (self.0 >= LONG).then(|| start..start + usize::from((self.0 >> 40) as u16))
    }
}

/// The long ids behind some keys, each followed by its hash.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct KeyBytes(#[serde(with = "serde_bytes")] Vec<u8>);

impl KeyBytes {
    #[inline(always)]
    pub fn key(&mut self, id: Spelled<'_>) -> Key {
        id.short().map(Key).unwrap_or_else(|| {
            let key = Key::long(self.0.len(), id.bytes.len());
            self.0.extend_from_slice(id.bytes);
            self.0.extend_from_slice(&id.hash.to_le_bytes());
            key
        })
    }

    #[inline(always)]
    pub fn hash(&self, key: Key) -> u64 {
        match key.place() {
            None => mix(key.0),
            Some(place) => bytemuck::pod_read_unaligned::<u64>(&self.0[place.end..][..8]).to_le(),
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    key: Key,
    hash: u32,
    /// One more than the id's number, so that zero is an empty slot.
    number: u32,
}

/// Gives each distinct id the next number, from zero.
pub struct Interner {
    slots: Vec<Slot>,
    keys: Vec<Key>,
    long: Vec<u8>,
    /// Random, so that no set of ids crowds the same slots in every run.
    multiplier: u32,
}

impl Default for Interner {
    fn default() -> Self {
        let multiplier = fastrand::u32(..) | 1;
        Interner { slots: bytemuck::zeroed_vec(1024), keys: Vec::new(), long: Vec::new(), multiplier }
    }
}

impl Interner {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Replaces `numbers` by those of `keys`.
    pub fn number_all(&mut self, keys: impl Iterator<Item = Key> + Clone, bytes: &KeyBytes, numbers: &mut Vec<u32>) {
        numbers.clear();
        numbers.extend(keys.clone().map(|key| bytes.hash(key) as u32));
        if self.slots.len() > 1 << 15 {
            // Loads with no branch between them overlap, and bring the slots into the cache for the probes.
            let touch = |seen: u8, &hash: &u32| {
                let slot = self.slots[self.home(hash)].key;
                seen ^ self.long.get(slot.place().map_or(0, |place| place.start)).copied().unwrap_or(slot.0 as u8)
            };
            std::hint::black_box(numbers.iter().fold(0, touch));
        }
        for (key, number) in keys.zip(numbers) {
            *number = self.probe(key, key.place().map_or(&[], |place| &bytes.0[place]), *number);
        }
    }

    #[inline]
    pub fn number(&mut self, id: Spelled<'_>) -> u32 {
        self.probe(Key(id.word), id.bytes, id.hash as u32)
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash.wrapping_mul(self.multiplier)) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn probe(&mut self, key: Key, bytes: &[u8], hash: u32) -> u32 {
        let mut at = self.home(hash);
        loop {
            let slot = self.slots[at];
            if slot.number == 0 {
                return self.insert(at, key, bytes, hash);
            }
            let same = match key.place() {
                None => slot.key == key,
                Some(_) => slot.hash == hash && slot.key.place().is_some_and(|place| &self.long[place] == bytes),
            };
            if same {
                return slot.number - 1;
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
    }

    #[cold]
    fn insert(&mut self, at: usize, mut key: Key, bytes: &[u8], hash: u32) -> u32 {
        if key.place().is_some() {
            key = Key::long(self.long.len(), bytes.len());
            self.long.extend_from_slice(bytes);
        }
        self.keys.push(key);
        self.slots[at] = Slot { key, hash, number: self.keys.len() as u32 };
        if self.keys.len() * 2 > self.slots.len() {
            let doubled = bytemuck::zeroed_vec(self.slots.len() * 2);
            for slot in std::mem::replace(&mut self.slots, doubled).into_iter().filter(|slot| slot.number != 0) {
                let mut at = self.home(slot.hash);
                while self.slots[at].number != 0 {
                    at = (at + 1) & (self.slots.len() - 1);
                }
                self.slots[at] = slot;
            }
        }
        self.keys.len() as u32 - 1
    }

    /// The ids, by number.
    pub fn into_ids(self) -> Ids {
        let mut ids = Ids::default();
        for key in self.keys {
            let word = key.0.to_le_bytes();
            let bytes = key.place().map_or_else(|| &word[..usize::from(word[7])], |place| &self.long[place]);
            ids.push(&String::from_utf8_lossy(bytes));
        }
        ids
    }
}
