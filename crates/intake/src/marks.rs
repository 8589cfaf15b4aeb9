//! A log file is known by its first bytes, since rotation changes its name, and may change its inode too.
//!
//! A line's mark is the hash of the file up to that line's end, or of the first [`HEAD`] bytes for a line that ends
//! later. So a line has its mark from the moment it is written, and keeps it in any copy of the file, packed or not.

use xxhash_rust::xxh3::xxh3_64;

/// Long enough for a banner, or the health checks with which several hosts begin a day, not to make files alike.
pub(crate) const HEAD: usize = 4096;

/// In a file that was written this recently, in milliseconds, a last line without its end may be half a line.
pub(crate) const STILL_WRITTEN: i64 = 3_600_000;

/// Each mark of a file, with the end of the bytes that it hashes.
#[derive(Default)]
pub(crate) struct Marks(Vec<(u64, u64)>);

impl Marks {
    pub fn of(start: &[u8]) -> Marks {
        let ends = memchr::memchr_iter(b'\n', &start[..start.len().min(HEAD - 1)]).map(|end| end + 1);
        let ends = ends.chain((start.len() >= HEAD).then_some(HEAD));
        Marks(ends.map(|end| (end as u64, xxh3_64(&start[..end]))).collect())
    }

    /// Whether more of the file would add no mark.
    pub fn is_complete(&self) -> bool {
        self.0.last().is_some_and(|(end, _)| *end == HEAD as u64)
    }

    /// The mark of the line that has this byte.
    pub fn at(&self, offset: u64) -> u64 {
        let line = self.0.partition_point(|(end, _)| *end <= offset);
        self.0.get(line).or(self.0.last()).map_or(0, |(_, mark)| *mark)
    }

    pub fn all(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|(_, mark)| *mark)
    }
}
