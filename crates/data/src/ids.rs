//! Ids are opaque text. Their hash gives each a shard, and a place in an order that every worker agrees on.

use rayon::prelude::*;

use crate::Spelled;

pub const MAX_ID_BYTES: usize = 1024;

/// Ids fall into this many shards, and a worker owns whole shards. Part of the model format.
pub const SHARDS: usize = 64;

/// The hash that places an id. Part of the model format.
pub fn hash_id(id: &str) -> u64 {
    Spelled::new(id.as_bytes(), 0..id.len()).hash()
}

#[inline]
pub fn shard_of(hash: u64) -> usize {
    (hash >> (64 - SHARDS.ilog2())) as usize
}

/// Appends the first `length` of some bytes. A copy of fixed size needs no call.
#[inline(always)]
pub(crate) fn append_start<const N: usize>(out: &mut Vec<u8>, bytes: &[u8; N], length: usize) {
    out.extend_from_slice(bytes);
    out.truncate(out.len() - N + length);
}

/// A list of ids, or of any other short texts, in one buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    text: String,
    ends: Vec<usize>,
}

impl Ids {
    /// Ends each id in [`Self::to_bytes`]. No UTF-8 text holds this byte.
    pub const SEPARATOR: u8 = 0xFF;

    /// The length of all the ids together.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn push(&mut self, id: &str) {
        self.text.push_str(id);
        self.ends.push(self.text.len());
    }

    #[inline]
    pub fn get(&self, i: usize) -> &str {
        &self.text[self.place(i)]
    }

    #[inline]
    fn place(&self, i: usize) -> std::ops::Range<usize> {
        (if i == 0 { 0 } else { self.ends[i - 1] })..self.ends[i]
    }

    pub fn append(&mut self, other: &Ids) {
        self.ends.extend(other.ends.iter().map(|end| self.text.len() + end));
        self.text.push_str(&other.text);
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|i| self.get(i))
    }

    pub fn select(&self, rows: &[u32]) -> Ids {
        let (mut text, mut ends) = (Vec::with_capacity(self.text.len().min(64 * rows.len())), Vec::new());
        ends.reserve_exact(rows.len());
        // Apart, the loads of the places overlap.
        for rows in rows.chunks(256) {
            for place in Vec::from_iter(rows.iter().map(|&row| self.place(row as usize))) {
                self.copy(place, &mut text);
                ends.push(text.len());
            }
        }
        Ids::from_parts(text, ends)
    }

    /// Appends an id, after its length in four bytes.
    #[inline]
    pub(crate) fn write_with_length(&self, i: usize, out: &mut Vec<u8>) {
        let place = self.place(i);
        out.extend_from_slice(&(place.len() as u32).to_le_bytes());
        self.copy(place, out);
    }

    #[inline(always)]
    fn copy(&self, place: std::ops::Range<usize>, out: &mut Vec<u8>) {
        match self.text.as_bytes()[place.start..].first_chunk::<16>().filter(|_| place.len() <= 16) {
            Some(padded) => append_start(out, padded, place.len()),
            None => out.extend_from_slice(&self.text.as_bytes()[place]),
        }
    }

    /// The ids that end at `ends`. Checking the whole text at once is faster than checking each.
    pub(crate) fn from_parts(text: Vec<u8>, ends: Vec<usize>) -> Ids {
        let text = match String::from_utf8(text) {
            Ok(text) if ends.iter().all(|&end| text.is_char_boundary(end)) => return Ids { text, ends },
            Ok(text) => text.into_bytes(),
            Err(broken) => broken.into_bytes(),
        };
        [0].iter().chain(&ends).zip(&ends).map(|(&start, &end)| String::from_utf8_lossy(&text[start..end])).collect()
    }

    /// The ids by hash, and so by shard, and the row that each had. That is the order of users and items everywhere.
    pub fn in_hash_order(&self) -> (Ids, Vec<u32>) {
        // Plain words sort fastest: half of the hash, with the row below it.
        let mut keys: Vec<u64> = (0..self.len()).map(|i| self.hash(i) >> 32 << 32 | i as u64).collect();
        keys.sort_unstable();
        for tied in keys.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|tied| tied.len() > 1) {
            tied.sort_unstable_by_key(|&key| (self.hash(key as u32 as usize), self.get(key as u32 as usize)));
        }
        let order = Vec::from_iter(keys.into_iter().map(|key| key as u32));
        (self.select(&order), order)
    }

    /// The row of an id, in a list that is in hash order.
    pub fn find(&self, id: &str) -> Option<usize> {
        Some(self.rank_of(id)).filter(|&row| row < self.len() && self.get(row) == id)
    }

    /// How many ids come before this one, in a list that is in hash order.
    pub fn rank_of(&self, id: &str) -> usize {
        let wanted = (hash_id(id), id);
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = (low + high) / 2;
            if (self.hash(middle), self.get(middle)) < wanted { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// The row of each id, for looking up many that come in no order.
    pub fn index(&self) -> std::collections::HashMap<&str, u32> {
        self.iter().zip(0..).collect()
    }

    /// The row of each of `others`. Both lists are in hash order.
    pub fn find_all<'a>(&'a self, others: &'a Ids) -> impl Iterator<Item = Option<usize>> + 'a {
        let mut own = self.keys().enumerate().peekable();
        others.keys().map(move |wanted| {
            while own.next_if(|(_, key)| *key < wanted).is_some() {}
            own.next_if(|(_, key)| *key == wanted).map(|(row, _)| row)
        })
    }

    /// The ids that are in either list. All three are in hash order.
    pub fn union(&self, other: &Ids) -> Ids {
        let (mut all, mut others) = (Ids::default(), other.keys().peekable());
        for own in self.keys() {
            all.extend(
                std::iter::from_fn(|| others.next_if(|key| *key <= own)).filter(|key| *key != own).map(|(_, id)| id),
            );
            all.push(own.1);
        }
        all.extend(others.map(|(_, id)| id));
        all
    }

    fn keys(&self) -> impl Iterator<Item = (u64, &str)> {
        (0..self.len()).map(|i| (self.hash(i), self.get(i)))
    }

    /// The same as [`hash_id`] gives, and faster.
    #[inline]
    pub fn hash(&self, i: usize) -> u64 {
        Spelled::new(self.text.as_bytes(), self.place(i)).hash()
    }

    /// The rows in the order that breaks ties in a list: numbers by value, and then text by its bytes.
    pub fn tie_order(&self) -> Vec<u32> {
        let key = |id: &'_ str| if id.bytes().all(|byte| byte.is_ascii_digit()) { id.len() } else { usize::MAX };
        let mut keys: Vec<(usize, &str, u32)> = self.iter().zip(0..).map(|(id, i)| (key(id), id, i)).collect();
        keys.par_sort_unstable();
        keys.into_iter().map(|(_, _, i)| i).collect()
    }

    pub fn shard_sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; SHARDS];
        (0..self.len()).for_each(|i| sizes[shard_of(self.hash(i))] += 1);
        sizes
    }

    /// The list as bytes, for another worker.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.text.len() + self.len());
        for id in self.iter() {
            bytes.extend_from_slice(id.as_bytes());
            bytes.push(Ids::SEPARATOR);
        }
        bytes
    }

    /// The ids that [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Ids {
        bytes
            .split_inclusive(|&byte| byte == Ids::SEPARATOR)
            .map(|id| String::from_utf8_lossy(&id[..id.len() - 1]))
            .collect()
    }
}

impl<S: AsRef<str>> Extend<S> for Ids {
    fn extend<I: IntoIterator<Item = S>>(&mut self, ids: I) {
        ids.into_iter().for_each(|id| self.push(id.as_ref()));
    }
}

impl<S: AsRef<str>> FromIterator<S> for Ids {
    fn from_iter<I: IntoIterator<Item = S>>(ids: I) -> Self {
        let mut all = Ids::default();
        all.extend(ids);
        all
    }
}
