//! Numbering ids as they stream past.

use std::hint::black_box;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::ids::append_start;
use crate::vectorised::mapped;
use crate::{Ids, Key, Spelled};

/// A slot holds this many bytes of a long id.
const ENDS: usize = 16;

const FEWEST_SLOTS: usize = 1024;

/// Numeric ids are looked up by their value up to this many times the number of ids, where that takes no more memory.
pub(crate) const SPARSEST: usize = 16;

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
            slots: bytemuck::zeroed_vec(FEWEST_SLOTS),
            by_value: Vec::new(),
            keys: Vec::new(),
            filled: 0,
            long: Vec::new(),
            multiplier,
        }
    }
}

impl Interner {
    pub(crate) fn count(&self) -> usize {
        self.keys.len()
    }

    /// Reads what the probes for these hashes will most likely need, in loops that do nothing else, whose loads overlap.
    pub(crate) fn bring_near(&self, hashes: &[u64]) {
        if self.slots.len() <= 1 << 14 {
            return;
        }
        let homes = mapped(hashes, |&hash| self.home(hash as u32) as u32);
        let slots = |home: u32| [home, home + 1].map(|at| &self.slots[at as usize & (self.slots.len() - 1)]);
        black_box(
            homes.iter().map(|&home| slots(home)).fold(0, |seen, [first, next]| seen ^ first.number ^ next.number),
        );
        if self.long.len() > ENDS * self.filled {
            let place = |(&hash, &home): (&u64, &u32)| {
                let slots = slots(home);
                let place = slots[usize::from(slots[0].hash != hash as u32)].key.place();
                place.map_or([0; 2], |place| [place.start, place.end - 1])
            };
            let places: Vec<[usize; 2]> = hashes.iter().zip(&homes).map(place).collect();
            black_box(places.as_flattened().iter().fold(0, |seen, &at| seen ^ self.long[at]));
        }
    }

    #[inline(always)]
    pub fn number(&mut self, id: Spelled<'_>) -> u32 {
        let key = id.short().unwrap_or(Key::long(0, 0));
        match key.decimal().and_then(|value| self.by_value.get(value)) {
            Some(&known @ 1..) => known - 1,
            _ => self.number_other(key, id),
        }
    }

    #[inline(never)]
    fn number_other(&mut self, key: Key, id: Spelled<'_>) -> u32 {
        self.find(key, id.bytes(), id.hash() as u32)
    }

    #[inline(always)]
    pub(crate) fn find(&mut self, key: Key, bytes: &[u8], hash: u32) -> u32 {
        let Some(value) =
            key.decimal().filter(|&value| value < SPARSEST * self.keys.len() || value < self.by_value.len())
        else {
            return self.probe(key, bytes, hash);
        };
        if value >= self.by_value.len() {
            self.widen(value);
        }
        if self.by_value[value] == 0 {
            self.keys.push(key);
            self.by_value[value] = self.keys.len() as u32;
        }
        self.by_value[value] - 1
    }

    /// Makes room for `value` among the numeric ids, and moves those that then belong there out of their slots.
    #[cold]
    fn widen(&mut self, value: usize) {
        self.by_value.resize((value + 1).next_power_of_two(), 0);
        for slot in &mut self.slots {
            if let Some(place) = slot.key.decimal().and_then(|value| self.by_value.get_mut(value)) {
                (*place, self.filled) = (std::mem::take(&mut slot.number), self.filled - 1);
            }
        }
        self.refill();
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
            self.refill();
        }
        self.keys.len() as u32 - 1
    }

    /// Moves the filled slots to a table of which they fill under half.
    fn refill(&mut self) {
        let empty = bytemuck::zeroed_vec((2 * self.filled + 1).next_power_of_two().max(FEWEST_SLOTS));
        for slot in std::mem::replace(&mut self.slots, empty).into_iter().filter(|slot| slot.number != 0) {
            let mut at = self.home(slot.hash);
            while self.slots[at].number != 0 {
                at = (at + 1) & (self.slots.len() - 1);
            }
            self.slots[at] = slot;
        }
    }

    /// The ids, by number.
    pub fn into_ids(self) -> Ids {
        let (mut text, mut ends) = (Vec::new(), Vec::with_capacity(self.keys.len()));
        for key in self.keys {
            match (key.place(), key.spelling()) {
                (Some(place), _) => text.extend_from_slice(&self.long[place]),
                (None, (word, length)) => append_start(&mut text, &word, length),
            }
            ends.push(text.len());
        }
        Ids::from_parts(text, ends)
    }
}
