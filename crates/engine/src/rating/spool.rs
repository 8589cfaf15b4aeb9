//! Lists that only grow, in blocks that go to a temporary file once a budget of memory is spent.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use recoflow_data::prefetch;

const BLOCK: usize = 256;

/// Full blocks are packed into slabs that double from this many words, and are large enough for later stages to reuse.
const FIRST_SLAB: usize = 1 << 18;

/// Where a full block is.
enum Block {
    Held { slab: u32, start: u32 },
    Spilled(u64),
}

/// The memory and the file that the lists of one thread share.
pub(super) struct Spool {
    folder: PathBuf,
    budget: usize,
    slabs: Vec<Vec<u64>>,
    file: Option<BufWriter<File>>,
    written: u64,
}

impl Spool {
    pub fn new(folder: &Path, budget: usize) -> Spool {
        Spool { folder: folder.to_owned(), budget, slabs: Vec::new(), file: None, written: 0 }
    }

    pub fn error(&self, cause: io::Error) -> crate::Error {
        crate::Error::Failed(format!(
            "cannot keep the log's events in a temporary file under {}: {cause}",
            self.folder.display()
        ))
    }

    /// Must come between the last push and the first read.
    pub fn flush(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), Write::flush)
    }

    #[cold]
    fn put_away<T: Pod>(&mut self, block: &[T]) -> io::Result<Block> {
        let bytes: &[u8] = bytemuck::cast_slice(block);
        if let Some(rest) = self.budget.checked_sub(bytes.len()) {
            self.budget = rest;
            if self.slabs.last().is_none_or(|slab| slab.len() + bytes.len() / 8 > slab.capacity()) {
                self.slabs.push(Vec::with_capacity(FIRST_SLAB << self.slabs.len().min(7)));
            }
            let slab = self.slabs.len() - 1;
            let start = self.slabs[slab].len();
            self.slabs[slab].extend(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)));
            return Ok(Block::Held { slab: slab as u32, start: start as u32 });
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                std::fs::create_dir_all(&self.folder)?;
                none.insert(BufWriter::with_capacity(1 << 18, tempfile::tempfile_in(&self.folder)?))
            }
        };
        file.write_all(bytes)?;
        let spilled = Block::Spilled(self.written);
        self.written += bytes.len() as u64;
        Ok(spilled)
    }
}

pub(super) struct List<T> {
    full: Vec<Block>,
    last: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        List { full: Vec::new(), last: Vec::new() }
    }
}

impl<T: Pod> List<T> {
    pub fn len(&self) -> usize {
        self.full.len() * BLOCK + self.last.len()
    }

    #[inline(always)]
    pub fn push(&mut self, value: T, spool: &mut Spool) -> io::Result<()> {
        // Lists take turns, so the next cache line of this one has time to arrive.
        prefetch(self.last.as_ptr().wrapping_add((self.last.len() + 64 / size_of::<T>()) % BLOCK));
        self.last.push(value);
        if self.last.len() == BLOCK {
            self.full.push(spool.put_away(&self.last)?);
            self.last.clear();
        }
        Ok(())
    }

    /// Pushes `value` at `place`, after as many of `filler` as are missing before it.
    #[inline(always)]
    pub fn push_at(&mut self, place: usize, value: T, filler: T, spool: &mut Spool) -> io::Result<()> {
        (self.len()..place).try_for_each(|_| self.push(filler, spool))?;
        self.push(value, spool)
    }

    /// Calls `visit` with the values, a block at a time.
    pub fn read(&self, spool: &Spool, mut visit: impl FnMut(&[T])) -> io::Result<()> {
        let mut buffer = Vec::new();
        for block in &self.full {
            match (block, &spool.file) {
                (&Block::Held { slab, start }, _) => {
                    visit(bytemuck::cast_slice(
                        &spool.slabs[slab as usize][start as usize..][..BLOCK * size_of::<T>() / 8],
                    ));
                }
                (Block::Spilled(at), Some(file)) => {
                    buffer.resize(BLOCK, T::zeroed());
                    file.get_ref().read_exact_at(bytemuck::cast_slice_mut(&mut buffer), *at)?;
                    visit(&buffer);
                }
                (Block::Spilled(_), None) => return Err(io::ErrorKind::NotFound.into()),
            }
        }
        visit(&self.last);
        Ok(())
    }

    pub fn to_vec(&self, spool: &Spool) -> io::Result<Vec<T>> {
        let mut all = Vec::with_capacity(self.len());
        self.read(spool, |values| all.extend_from_slice(values)).map(|()| all)
    }
}
