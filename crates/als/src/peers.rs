//! What the trainer needs from other workers, and how rows are divided among them.

use std::ops::{AddAssign, Range};

use bytemuck::Pod;

use crate::{Csr, Error, Row};

/// The workers of a job, as one of them sees them. All make the same calls in the same order.
pub trait Peers {
    fn index(&self) -> usize;

    fn count(&self) -> usize;

    /// Sends `outgoing[p]` to worker `p`, and returns what each worker sent to this one.
    /// Fails with [`Error::Interrupted`] once the job is cancelled.
    fn exchange<T: Pod + Send>(&self, outgoing: Vec<Vec<T>>) -> Result<Vec<Vec<T>>, Error>;

    /// A test, for any thread, of whether the job has been cancelled.
    fn cancelled(&self) -> impl Fn() -> bool + Sync {
        || false
    }

    /// Every worker's `own`, on every worker.
    fn gather<T: Pod + Send>(&self, own: Vec<T>) -> Result<Vec<Vec<T>>, Error> {
        self.exchange(vec![own; self.count()])
    }

    /// Every worker's `own`, added element by element.
    fn total<T: Pod + Send + AddAssign>(&self, own: Vec<T>) -> Result<Vec<T>, Error> {
        self.add_up(&[&own], own.len())
    }

    /// The first `length` elements of every worker's `parts`, added in the order of the workers and their parts.
    fn add_up<T: Pod + Send, S: Pod + Send + AddAssign + From<T>>(
        &self,
        parts: &[&[T]],
        length: usize,
    ) -> Result<Vec<S>, Error> {
        fn add<'a, T: Pod, S: Pod + AddAssign + From<T>>(
            parts: impl Iterator<Item = &'a [T]>,
            length: usize,
        ) -> Vec<S> {
            let mut sums = vec![S::zeroed(); length];
            parts.for_each(|part| sums.iter_mut().zip(part).for_each(|(sum, x)| *sum += S::from(*x)));
            sums
        }
        if self.count() == 1 {
            return Ok(add(parts.iter().copied(), length));
        }
        // Of long parts each worker adds up one slice, so that none receives them all.
        let is_long = length >= 1024;
        let slice = |peer| if is_long { Shards::assigned(length, peer, self.count()) } else { 0..length };
        let slices_for = |peer| parts.iter().flat_map(|part| &part[slice(peer)]).copied().collect();
        let (slices, own) =
            (self.exchange::<T>((0..self.count()).map(slices_for).collect())?, slice(self.index()).len());
        let sums = add(slices.iter().flat_map(|theirs| theirs.chunks(own.max(1))), own);
        if is_long { Ok(self.gather(sums)?.concat()) } else { Ok(sums) }
    }

    /// Sends sparse rows to each worker, and returns those that each sent to this one.
    fn exchange_rows(&self, outgoing: &[Vec<Row<'_>>]) -> Result<Vec<Csr>, Error> {
        let encode = |rows: &Vec<Row<'_>>| {
            let mut words = Vec::with_capacity(rows.iter().map(|row| 1 + 2 * row.len()).sum());
            for row in rows {
                words.push(row.len() as u32);
                words.extend_from_slice(row.columns);
                words.extend_from_slice(bytemuck::cast_slice(row.values));
            }
            words
        };
        let decode = |words: Vec<u32>| {
            let (mut rows, mut rest) = (Csr::with_capacity(0, words.len() / 2), &words[..]);
            while let Some((&length, tail)) = rest.split_first() {
                let (columns, tail) = tail.split_at(length as usize);
                let (values, tail) = tail.split_at(length as usize);
                rows.extend(Row { columns, values: bytemuck::cast_slice(values) });
                rows.end_row();
                rest = tail;
            }
            rows
        };
        Ok(self.exchange(outgoing.iter().map(encode).collect())?.into_iter().map(decode).collect())
    }
}

/// A job with one worker.
#[derive(Clone, Copy, Debug)]
pub struct Alone;

impl Peers for Alone {
    fn index(&self) -> usize {
        0
    }

    fn count(&self) -> usize {
        1
    }

    fn exchange<T: Pod + Send>(&self, outgoing: Vec<Vec<T>>) -> Result<Vec<Vec<T>>, Error> {
        Ok(outgoing)
    }
}

/// Rows, numbered across all workers, in a fixed number of consecutive shards. A worker owns consecutive shards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shards {
    starts: Vec<usize>,
}

impl Shards {
    pub fn from_sizes(sizes: impl IntoIterator<Item = usize>) -> Self {
        let mut starts = vec![0];
        sizes.into_iter().for_each(|size| starts.push(starts[starts.len() - 1] + size));
        Shards { starts }
    }

    /// Up to 64 shards of about the same size.
    pub fn even(rows: usize) -> Self {
        let count = rows.div_ceil(1024).clamp(1, 64);
        Shards { starts: (0..=count).map(|shard| rows * shard / count).collect() }
    }

    /// Which of `shards` shards belong to one of `peers` workers.
    pub fn assigned(shards: usize, peer: usize, peers: usize) -> Range<usize> {
        shards * peer / peers..shards * (peer + 1) / peers
    }

    pub fn rows(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.starts.windows(2).map(|pair| pair[1] - pair[0])
    }

    /// The rows of one of `peers` workers.
    pub fn rows_of(&self, peer: usize, peers: usize) -> Range<usize> {
        let shards = Shards::assigned(self.starts.len() - 1, peer, peers);
        self.starts[shards.start]..self.starts[shards.end]
    }

    /// This worker's rows.
    pub fn own(&self, peers: &impl Peers) -> Range<usize> {
        self.rows_of(peers.index(), peers.count())
    }

    /// This worker's shards that have rows, numbered from its first row.
    pub(crate) fn local(&self, peers: &impl Peers) -> Vec<Range<usize>> {
        let first = self.own(peers).start;
        let shards = Shards::assigned(self.starts.len() - 1, peers.index(), peers.count());
        let rows = shards.map(|shard| self.starts[shard] - first..self.starts[shard + 1] - first);
        rows.filter(|rows| !rows.is_empty()).collect()
    }
}
