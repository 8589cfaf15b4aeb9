//! Lists that only grow, in blocks that go to a temporary file once a budget of memory is spent.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::Pod;

const BLOCK: usize = 1024;

enum Block<T> {
    Held(Vec<T>),
    /// Where a full block is in the file.
    Spilled(u64),
}

/// The memory and the file that the lists of one thread share.
pub(super) struct Spool {
    pub folder: PathBuf,
    budget: usize,
    file: Option<BufWriter<File>>,
    written: u64,
}

impl Spool {
    pub fn new(folder: &Path, budget: usize) -> Spool {
        Spool { folder: folder.to_owned(), budget, file: None, written: 0 }
    }

    /// Must come between the last push and the first read.
    pub fn flush(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), Write::flush)
    }

    #[cold]
    fn put_away<T: Pod>(&mut self, block: &mut Vec<T>) -> io::Result<Block<T>> {
        let bytes: &[u8] = bytemuck::cast_slice(block);
        if let Some(rest) = self.budget.checked_sub(bytes.len()) {
            self.budget = rest;
            return Ok(Block::Held(std::mem::replace(block, Vec::with_capacity(BLOCK))));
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
        block.clear();
        Ok(spilled)
    }
}

pub(super) struct List<T> {
    full: Vec<Block<T>>,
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
        self.last.push(value);
        if self.last.len() == BLOCK {
            self.full.push(spool.put_away(&mut self.last)?);
        }
        Ok(())
    }

    /// Passes the values, in order, through `buffer`: `visit` is called when it holds `most` or more, and at the end.
    pub fn read(
        &self,
        spool: &Spool,
        buffer: &mut Vec<T>,
        most: usize,
        mut visit: impl FnMut(&mut Vec<T>),
    ) -> io::Result<()> {
        buffer.clear();
        for block in &self.full {
            match (block, &spool.file) {
                (Block::Held(values), _) => buffer.extend_from_slice(values),
                (Block::Spilled(at), Some(file)) => {
                    let start = buffer.len();
                    buffer.resize(start + BLOCK, T::zeroed());
                    file.get_ref().read_exact_at(bytemuck::cast_slice_mut(&mut buffer[start..]), *at)?;
                }
                (Block::Spilled(_), None) => return Err(io::ErrorKind::NotFound.into()),
            }
            if buffer.len() >= most {
                visit(buffer);
                buffer.clear();
            }
        }
        buffer.extend_from_slice(&self.last);
        visit(buffer);
        Ok(())
    }
}
