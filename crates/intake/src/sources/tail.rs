//! One open log file, and how far it has been read.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};

use recoflow_data::log::{Actions, MessageReader};
use recoflow_data::read::{Record, Source};
use recoflow_data::storage::Input;
use xxhash_rust::xxh3::xxh3_64;

use super::identity;
use crate::marks::{HEAD, Marks, STILL_WRITTEN};
use crate::{Error, Inlet, Origin, Place, Result};

const CHUNK: u64 = 256 << 10;

/// Past the limit on a row, so that the reader rejects what has no line end by then.
const MAX_CHUNK: u64 = 32 << 20;

/// The bytes before a position that are kept with it. If they differ later, the file has been cut and filled again.
const WITNESS: u64 = 256;

/// How long a quoted field may stay open at the end of the file, before its quote is taken for a stray one.
const OPEN_QUOTE: Duration = Duration::from_secs(2);

/// A place in a file, and the hash of what precedes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub offset: u64,
    witness: u64,
}

impl Position {
    pub fn to_bytes(self) -> Vec<u8> {
        format!("{} {:016x}", self.offset, self.witness).into_bytes()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Position> {
        let (offset, witness) = std::str::from_utf8(bytes).ok()?.split_once(' ')?;
        Some(Position { offset: offset.parse().ok()?, witness: u64::from_str_radix(witness, 16).ok()? })
    }
}

pub(super) enum Step {
    Moved,
    Waiting,
    /// The file no longer has what was read from it.
    Cut,
}

pub(super) struct Tail {
    file: File,
    pub input: Input,
    /// Where the text begins. A writer that does not append leaves a hole of zeros when its file is cut.
    base: u64,
    /// Where the first record begins, below any header.
    first: u64,
    pub marks: Marks,
    reader: Option<MessageReader>,
    pub position: Position,
    /// The size and the time of the last write when all had been read, and whether the file was finished then.
    settled: Option<(u64, i64, i64, bool)>,
    pub idle_since: Instant,
}

impl Tail {
    pub fn open(path: &Path, input: &Input) -> Result<Tail> {
        let file = File::open(path).map_err(|e| failure(input, e))?;
        if file.metadata().map_err(|e| failure(input, e))?.ino().to_string() != input.identity {
            return Err(failure(input, io::Error::other("it has just been replaced")));
        }
        let (input, marks, position, idle_since) =
            (input.clone(), Marks::default(), Position::default(), Instant::now());
        let mut tail =
            Tail { file, input, base: 0, first: 0, marks, reader: None, position, settled: None, idle_since };
        tail.find_text()?;
        Ok(tail)
    }

    /// Whether this is that file, under any name. Two file systems may use the same inode number.
    pub fn is(&self, other: &Input) -> bool {
        let device = |found: io::Result<std::fs::Metadata>| found.map(|found| found.dev()).ok();
        let is_beside = || device(std::fs::metadata(other.location.to_string())) == device(self.file.metadata());
        self.input.identity == other.identity && (self.input.location == other.location || is_beside())
    }

    fn read(&self, start: u64, length: u64) -> Result<Vec<u8>> {
        let (mut bytes, mut filled) = (vec![0; length as usize], 0);
        while filled < bytes.len() {
            match self.file.read_at(&mut bytes[filled..], start + filled as u64).map_err(|e| failure(&self.input, e))? {
                0 => break,
                count => filled += count,
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    fn find_text(&mut self) -> Result<()> {
        loop {
            let head = self.read(self.base, HEAD as u64)?;
            match head.iter().take_while(|&&byte| byte == 0).count() {
                0 => break self.marks = Marks::of(&head),
                zeros => self.base += zeros as u64,
            }
        }
        Ok(())
    }

    fn at(&self, offset: u64) -> Result<Position> {
        let start = offset.saturating_sub(WITNESS);
        Ok(Position { offset, witness: xxh3_64(&self.read(start, offset - start)?) })
    }

    /// Whether the file has the bytes that it had when `position` was taken.
    pub fn has(&self, position: Position) -> Result<bool> {
        Ok(position.offset == 0 || self.at(position.offset)? == position)
    }

    /// The mark under which the position is kept.
    pub fn mark(&self) -> u64 {
        self.marks.at(self.position.offset.saturating_sub(self.base + 1).max(self.first))
    }

    /// Passes over all the whole lines that the file has.
    pub fn skip(&mut self) -> Result<()> {
        let start = self.input.size.saturating_sub(CHUNK);
        let end = memchr::memrchr(b'\n', &self.read(start, self.input.size - start)?);
        self.position = self.at(start + end.map_or(0, |end| end as u64 + 1))?;
        Ok(())
    }

    /// Up to the last line end from `start` on, or all that may be read at once if there is none.
    fn lines(&self, start: u64, size: u64, mut length: u64) -> Result<Vec<u8>> {
        loop {
            let mut text = self.read(start, length.min(size.saturating_sub(start)))?;
            match memchr::memrchr(b'\n', &text) {
                None if text.len() as u64 == MAX_CHUNK => return Ok(text),
                None if text.len() as u64 == length => length *= 2,
                last => {
                    text.truncate(last.map_or(0, |last| last + 1));
                    return Ok(text);
                }
            }
        }
    }

    /// Whether a file that has no line feed yet will get none: its text is finished, or carriage returns end its lines.
    fn lacks_line_feeds(&self, is_finished: bool) -> Result<bool> {
        let head = self.read(self.base, HEAD as u64)?;
        let text = head.trim_ascii();
        Ok(!text.is_empty() && !text.contains(&b'\n') && (is_finished || text.contains(&b'\r')))
    }

    /// Stores the next piece of the file, if it has grown.
    pub async fn step(&mut self, source: &Source, actions: &Actions, inlet: &Inlet) -> Result<Step> {
        let found = self.file.metadata().map_err(|e| failure(&self.input, e))?;
        let age = found.modified().ok().and_then(|at| at.elapsed().ok()).unwrap_or_default();
        let (size, is_finished) = (found.len(), age.as_millis() >= STILL_WRITTEN as u128);
        let state = Some((size, found.mtime(), found.mtime_nsec(), is_finished));
        if self.settled == state {
            return Ok(Step::Waiting);
        } else if !self.has(self.position)? {
            return Ok(Step::Cut);
        } else if self.position.offset == 0 {
            // Until something has been read, a cut goes unnoticed.
            self.base = 0;
        }
        if self.position.offset == 0 || !self.marks.is_complete() {
            self.find_text()?;
        }
        if self.reader.is_none() {
            let (input, start) = (Input { size, ..self.input.clone() }, self.lines(self.base, size, CHUNK)?);
            if start.is_empty() && self.lacks_line_feeds(is_finished)? {
                self.settled = state;
                return Err(failure(&input, io::Error::other("it has no line feed, which a followed file needs")));
            }
            let found = MessageReader::for_file(source, actions, &input, &start);
            let Ok(Some((reader, first))) = found else {
                self.settled = state;
                return found.map(|_| Step::Waiting).map_err(|e| e.within(&input.location).into());
            };
            (self.reader, self.first) = (Some(reader), first as u64);
            if self.position.offset < self.base + self.first {
                self.position = self.at(self.base + self.first)?;
            }
            // The position is kept before anything is read, so that the file is known after a kill and a rotation.
            return Ok(Step::Moved);
        }
        let (Some(reader), start) = (&self.reader, self.position.offset) else { return Ok(Step::Waiting) };
        let mut text = self.lines(start, size, CHUNK)?;
        let mut whole = if text.ends_with(b"\n") { reader.whole(&text) } else { text.len() };
        if whole == 0 && start + CHUNK < size {
            text = self.lines(start, size, MAX_CHUNK)?;
            whole = reader.whole(&text);
        }
        if text.is_empty() && is_finished {
            text = self.read(start, size.saturating_sub(start))?;
        }
        if whole == 0 && (age > OPEN_QUOTE || text.len() as u64 > CHUNK) {
            whole = text.len();
        }
        // Both are looked at after the text is read, so that a cut at any moment before is seen.
        let end = self.at(start + whole as u64)?;
        if !self.has(self.position)? || (start == 0 && self.read(0, whole as u64)? != text[..whole]) {
            return Ok(Step::Cut);
        } else if whole == 0 {
            self.settled = state.filter(|_| text.is_empty());
            return Ok(Step::Waiting);
        }
        let offset = |at: &Record| start - self.base + at.bytes.start as u64;
        let place = |at: &Record| {
            let (offset, mark) = (offset(at), self.marks.at(offset(at)));
            Place { identity: identity(b"file", &[mark, offset]), origin: Origin::File { mark, offset }, time: None }
        };
        let name = |at: &Record| format!("{}, byte {}", self.input.location, self.base + offset(at));
        let messages = [&text[..whole]];
        inlet.store(&messages, reader.read(&messages)?, place, name).await;
        (self.position, self.idle_since) = (end, Instant::now());
        Ok(Step::Moved)
    }
}

fn failure(input: &Input, cause: io::Error) -> Error {
    recoflow_data::Error::reading(&input.location)(cause).into()
}
