//! Numbering ids as they stream past. An id of up to seven bytes travels and is compared as one word.

use std::hint::black_box;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::xxh3_64;

use crate::Ids;
use crate::digits::eight_digits;

const INLINE: usize = 7;
/// A slot holds this many bytes of a long id.
const ENDS: usize = 16;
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
    fn bytes(self) -> &'a [u8] {
        &self.onwards[..self.length]
    }

    /// A short id's bytes with their number on top.
    #[inline(always)]
    fn short(self) -> Option<Key> {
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
    #[inline(always)]
    fn long(start: usize, length: usize) -> Key {
        Key(LONG | (length as u64) << 40 | start as u64)
    }

    /// The value of a short id that is a number with no leading zero.
    #[inline(always)]
    fn decimal(self) -> Option<usize> {
        let spare = 64u32.wrapping_sub(8 * (self.0 >> 56) as u32);
        let value = eight_digits((self.0 ^ 0x3030_3030_3030_3030).wrapping_shl(spare));
        value.filter(|_| (8..64).contains(&spare) & (self.0 as u8 != b'0')).map(|value| value as usize)
    }

    #[inline(always)]
    fn start(self) -> usize {
        (self.0 & ((1 << 40) - 1)) as usize
    }

    #[inline(always)]
    fn place(self) -> Option<Range<usize>> {
        (self.0 >= LONG).then(|| self.start()..self.start() + usize::from((self.0 >> 40) as u16))
    }
}

/// The long ids behind some keys, each followed by its hash.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct KeyBytes(#[serde(with = "serde_bytes")] Vec<u8>);

impl KeyBytes {
    /// `hash` gives the id's hash, which a short id does not need.
    #[inline(always)]
    pub fn key(&mut self, id: Spelled<'_>, hash: impl FnOnce() -> u64) -> Key {
        if let Some(key) = id.short() {
            return key;
        }
        let key = Key::long(self.0.len(), id.length);
        // A copy of fixed size needs no call.
        match id.onwards.first_chunk::<48>().filter(|_| id.length <= 48) {
            Some(padded) => self.0.extend_from_slice(padded),
            None => self.0.extend_from_slice(id.bytes()),
        }
        self.0.truncate(key.start() + id.length);
        self.0.extend_from_slice(&hash().to_le_bytes());
        key
    }

    #[inline(always)]
    pub fn hash(&self, key: Key) -> u64 {
        match key.place() {
            None => mix(key.0),
            Some(place) => bytemuck::pod_read_unaligned::<u64>(&self.0[place.end..][..8]).to_le(),
        }
    }
}

/// The first and last eight bytes of a long id: all of it, if it has up to sixteen.
#[inline(always)]
fn ends(bytes: &[u8]) -> [u64; 2] {
    [bytes.first_chunk(), bytes.last_chunk()].map(|end| end.map_or(0, |end| u64::from_ne_bytes(*end)))
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
struct Slot {
    key: Key,
    /// These spare most lookups a second cache miss, for the id's bytes.
    ends: [u64; 2],
    hash: u32,
    /// One more than the id's number, so that zero is an empty slot.
    number: u32,
}

/// Gives each distinct id the next number, from zero.
pub struct Interner {
    slots: Vec<Slot>,
    /// One more than the number of each small numeric id, by its value: far denser than the slots, and never probed.
    by_value: Vec<u32>,
    keys: Vec<Key>,
    filled: usize,
    long: Vec<u8>,
    /// Random, so that no set of ids crowds the same slots in every run.
    multiplier: u32,
}

impl Default for Interner {
    fn default() -> Self {
        let multiplier = fastrand::u32(..) | 1;
        Interner {
            slots: bytemuck::zeroed_vec(1024),
            by_value: Vec::new(),
            keys: Vec::new(),
            filled: 0,
            long: Vec::new(),
            multiplier,
        }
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
    ///
    /// The tables outgrow the caches. So they are first read in loops that do nothing else, whose loads overlap.
    pub fn number_all(&mut self, keys: &[Key], bytes: &KeyBytes, numbers: &mut Vec<u32>) {
        if self.slots.len() > 1 << 14 {
            self.bring_near(keys, bytes, numbers);
        }
        numbers.clear();
        match &self.by_value[..] {
            [] => numbers.resize(keys.len(), u32::MAX),
            by_value => {
                // No id has the value zero, which so stands for all that are not known.
                let place = |key: &Key| key.decimal().filter(|&value| value < by_value.len()).unwrap_or(0) as u32;
                numbers.extend(keys.iter().map(place));
                numbers.iter_mut().for_each(|number| *number = by_value[*number as usize].wrapping_sub(1));
            }
        }
        for (&key, number) in keys.iter().zip(numbers).filter(|(_, number)| **number == u32::MAX) {
            *number = match key.decimal() {
                Some(value) => self.by_value(key, value),
                None => self.probe(key, key.place().map_or(&[], |place| &bytes.0[place]), bytes.hash(key) as u32),
            };
        }
    }

    /// Reads what the probes for `keys` will most likely need.
    fn bring_near(&self, keys: &[Key], bytes: &KeyBytes, homes: &mut Vec<u32>) {
        homes.clear();
        homes.extend(keys.iter().map(|&key| self.home(bytes.hash(key) as u32) as u32));
        let slots = |home: u32| [home, home + 1].map(|at| &self.slots[at as usize & (self.slots.len() - 1)]);
        black_box(
            homes.iter().map(|&home| slots(home)).fold(0, |seen, [first, next]| seen ^ first.number ^ next.number),
        );
        if self.long.len() > ENDS * self.filled {
            let place = |(&key, &home): (&Key, &u32)| {
                let slots = slots(home);
                let place = slots[usize::from(slots[0].hash != bytes.hash(key) as u32)].key.place();
                place.map_or([0; 2], |place| [place.start, place.end - 1])
            };
            let places: Vec<[usize; 2]> = keys.iter().zip(&*homes).map(place).collect();
            black_box(places.as_flattened().iter().fold(0, |seen, &at| seen ^ self.long[at]));
        }
    }

    #[inline]
    pub fn number(&mut self, id: Spelled<'_>) -> u32 {
        let key = id.short().unwrap_or(Key(LONG));
        match key.decimal() {
            Some(value) => self.by_value(key, value),
            None => self.probe(key, id.bytes(), id.hash() as u32),
        }
    }

    #[inline(always)]
    fn by_value(&mut self, key: Key, value: usize) -> u32 {
        if self.by_value.get(value).is_none_or(|&known| known == 0) {
            self.insert_value(key, value);
        }
        self.by_value[value] - 1
    }

    #[cold]
    fn insert_value(&mut self, key: Key, value: usize) {
        self.by_value.resize(self.by_value.len().max(value + 1), 0);
        self.keys.push(key);
        self.by_value[value] = self.keys.len() as u32;
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash.wrapping_mul(self.multiplier)) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn probe(&mut self, key: Key, bytes: &[u8], hash: u32) -> u32 {
        let mut at = self.home(hash);
        loop {
            let slot = &self.slots[at];
            if slot.number == 0 {
                return self.insert(at, key, bytes, hash);
            }
            let found = match key.place() {
                None => slot.key == key,
                Some(_) => {
                    let is_rest_same = |place: Range<usize>| {
                        place.len() == bytes.len() && (bytes.len() <= ENDS || self.long[place] == *bytes)
                    };
                    slot.hash == hash && slot.ends == ends(bytes) && slot.key.place().is_some_and(is_rest_same)
                }
            };
            if found {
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
        self.slots[at] = Slot { key, ends: ends(bytes), hash, number: self.keys.len() as u32 };
        self.filled += 1;
        if self.filled * 2 > self.slots.len() {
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
