//! A text file as chunks of whole records: unpacked, decoded, and handed to one thread after another.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::{Blocks, Rows, Share, Source};
use crate::spelling::quoted;
use crate::storage::Input;
use crate::{Error, Result, lock};

/// Small enough for a chunk and its cells to stay in a core's own cache.
const CHUNK: usize = 192 << 10;
pub(super) const MAX_RECORD: usize = 16 << 20;

type Stream = Box<dyn Read + Send>;

/// How one format turns whole lines into rows, whether they come from a file or from messages.
pub(super) trait Split: Send + Sync {
    /// How much of some whole lines is whole records.
    fn whole(&self, text: &[u8]) -> usize {
        text.len()
    }

    /// Fills a block from its own text.
    fn split(&self, rows: &mut Rows) -> Result<()>;
}

/// The source's encoding, unless that is UTF-8.
pub(super) fn encoding(source: &Source) -> Result<Option<&'static encoding_rs::Encoding>> {
    let label = |name: &String| {
        let known = encoding_rs::Encoding::for_label(name.replace("latin-", "latin").as_bytes());
        known.ok_or_else(|| Error::Settings(format!("unknown `encoding` {}", quoted(name))))
    };
    Ok(source.encoding.as_ref().map(label).transpose()?.filter(|&known| known != encoding_rs::UTF_8))
}

/// The contents of a file that starts with `magic`, and whether they had to be unpacked.
fn unpack(file: Stream, magic: &[u8]) -> io::Result<(Stream, bool)> {
    Ok(match magic {
        [0x1F, 0x8B, ..] => (Box::new(flate2::read::MultiGzDecoder::new(file)), true),
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => {
            let mut decoder = zstd::Decoder::new(file)?;
            decoder.window_log_max(31)?;
            (Box::new(decoder), true)
        }
        _ => (file, false),
    })
}

/// Up to `length` of the first bytes of a file's contents, and whether the file is packed.
pub fn head(input: &Input, length: usize) -> Result<(Vec<u8>, bool)> {
    let (file, magic, mut head) = (input.reader(0..input.size)?, input.read(0..4)?, Vec::new());
    let (contents, is_packed) = unpack(file, &magic).map_err(Error::reading(&input.location))?;
    contents.take(length as u64).read_to_end(&mut head).map_err(Error::reading(&input.location))?;
    Ok((head, is_packed))
}

/// Text whose start has been read, so that its layout can be told.
pub(super) struct Text {
    name: String,
    stream: Stream,
    buffer: Vec<u8>,
    ended: bool,
    /// Bytes taken from the file since this was last reset.
    taken: Arc<AtomicU64>,
    /// The file, if the text is its bytes as they stand, less a byte-order mark of this length.
    plain: Option<(Input, u64)>,
    share: Share,
    pub newline: u8,
}

impl Text {
    pub fn from_file(input: &Input, source: &Source, share: Share) -> Result<Text> {
        let (encoding, magic, taken) = (encoding(source)?, input.read(0..4)?, Arc::default());
        let file = Box::new(Counted(input.reader(0..input.size)?, Arc::clone(&taken)));
        let (unpacked, is_packed) = unpack(file, &magic).map_err(Error::reading(&input.location))?;
        let skipped = match encoding_rs::Encoding::for_bom(&magic) {
            _ if is_packed => None,
            Some((marked, length)) => (marked == encoding_rs::UTF_8).then_some(length as u64),
            None => encoding.is_none().then_some(0),
        };
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let decoded = decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(unpacked);
        let text = Text::from_stream(&input.location.to_string(), Box::new(decoded))?;
        if text.sample().iter().take(100).filter(|&&byte| byte == 0).count() > 10 {
            return Err(Error::Settings(
                "this is not text, or it is UTF-16 with no mark: set `format` or `encoding`".into(),
            ));
        }
        Ok(Text { taken, plain: skipped.map(|skipped| (input.clone(), skipped)), share, ..text })
    }

    pub fn from_stream(name: &str, stream: Stream) -> Result<Text> {
        let (buffer, taken, share) = (Vec::new(), Arc::default(), Share::WHOLE);
        let mut text =
            Text { name: name.to_owned(), stream, buffer, ended: false, taken, plain: None, share, newline: b'\n' };
        text.fill(CHUNK)?;
        while !text.ended && memchr::memchr2(b'\n', b'\r', text.buffer.trim_ascii_start()).is_none() {
            text.fill(text.buffer.len())?;
        }
        // Old Mac exports end lines with a bare carriage return, though a quoted field may still hold a line feed.
        let count = |byte| memchr::memchr_iter(byte, &text.buffer).count();
        if count(b'\r') > 2 * count(b'\n') + usize::from(count(b'\n') > 0) {
            text.newline = b'\r';
        }
        Ok(text)
    }

    /// The whole lines that have been read so far.
    pub fn sample(&self) -> &[u8] {
        let whole = memchr::memrchr(self.newline, &self.buffer).filter(|_| !self.ended);
        &self.buffer[..whole.map_or(self.buffer.len(), |last| last + 1)]
    }

    /// Reads as much again, unless the text has ended or the sample is as large as it may get.
    pub fn widen_sample(&mut self) -> Result<bool> {
        let possible = !self.ended && self.buffer.len() < MAX_RECORD;
        if possible { self.fill(self.buffer.len()).map(|()| true) } else { Ok(false) }
    }

    fn fill(&mut self, more: usize) -> Result<()> {
        if self.buffer.len() > 2 * MAX_RECORD {
            return Err(Error::Data(format!("a row is longer than {} MB", MAX_RECORD >> 20)));
        }
        let (mut filled, wanted) = (self.buffer.len(), self.buffer.len() + more);
        // Room for the cells that parsers append, and for wide loads at the end.
        self.buffer.reserve(more + 256);
        self.buffer.resize(wanted, 0);
        while filled < wanted && !self.ended {
            let count = self.stream.read(&mut self.buffer[filled..]).map_err(|cause| match cause.kind() {
                io::ErrorKind::UnexpectedEof => Error::reading(&self.name)(format!("it is cut short ({cause})")),
                _ => Error::reading(&self.name)(cause),
            })?;
            (filled, self.ended) = (filled + count, count == 0);
        }
        self.buffer.truncate(filled);
        Ok(())
    }

    /// Starts handing out this share's records. Those of the whole text begin `start` bytes into the sample.
    pub fn into_blocks(mut self, start: usize, format: impl Split + 'static) -> Result<Box<dyn Blocks>> {
        let (Share { index, count }, newline) = (self.share, self.newline);
        let mut line = 1 + memchr::memchr_iter(newline, &self.buffer[..start]).count() as u64;
        self.buffer.drain(..start);
        match self.plain.clone().filter(|_| count > 1) {
            Some((input, skipped)) => {
                let bound = |index: usize| line_start(&input, skipped + start as u64, (index, count), newline);
                let range = bound(index)?..bound(index + 1)?;
                self.taken.store(0, Relaxed);
                self.stream = Box::new(Counted(input.reader(range)?, Arc::clone(&self.taken)));
                (self.buffer, self.ended, line) = (Vec::new(), false, if index == 0 { line } else { 1 });
            }
            None if index > 0 => (self.buffer, self.ended) = (Vec::new(), true),
            None => self.share = Share::WHOLE,
        }
        Ok(Box::new(Chunks { format: Box::new(format), newline, state: Mutex::new((self, line)) }))
    }
}

/// Where the first line of piece `index` of `count` starts, when the records start at `first`.
fn line_start(input: &Input, first: u64, (index, count): (usize, usize), newline: u8) -> Result<u64> {
    let mut at = first + (u128::from(input.size - first) * index as u128 / count as u128) as u64;
    while index > 0 && at < input.size {
        let window = input.read(at..at + (64 << 10))?;
        match memchr::memchr(newline, &window) {
            Some(found) => return Ok(at + found as u64 + 1),
            None => at += window.len() as u64,
        }
    }
    Ok(at)
}

struct Counted(Stream, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(into)?;
        self.1.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

struct Chunks {
    format: Box<dyn Split>,
    newline: u8,
    /// The text, and the number of its next line.
    state: Mutex<(Text, u64)>,
}

impl Blocks for Chunks {
    fn next(&self) -> Result<Option<Rows>> {
        self.take()?.map(|mut rows| self.format.split(&mut rows).map(|()| rows)).transpose()
    }
}

impl Chunks {
    /// A block with the next chunk as its text, ending in a newline, and with no rows yet.
    fn take(&self) -> Result<Option<Rows>> {
        let whole = |text: &[u8]| self.format.whole(text);
        let (text, line) = &mut *lock(&self.state);
        let length = loop {
            if text.buffer.len() < CHUNK {
                text.fill(CHUNK - text.buffer.len())?;
            }
            if text.ended {
                if text.buffer.last().is_some_and(|&last| last != self.newline) {
                    text.buffer.push(self.newline);
                }
                if text.share.index + 1 < text.share.count && whole(&text.buffer) < text.buffer.len() {
                    return Err(Error::Unsplittable(text.name.clone()));
                }
                break text.buffer.len();
            }
            match memchr::memrchr(self.newline, &text.buffer).map_or(0, |last| whole(&text.buffer[..=last])) {
                0 => text.fill(text.buffer.len())?,
                length => break length,
            }
        };
        if length == 0 {
            return Ok(None);
        }
        let rest = text.buffer.split_off(length);
        let mut rows = Rows::over(std::mem::replace(&mut text.buffer, rest), *line, self.newline);
        (*line, rows.bytes) = (rows.end_line, text.taken.swap(0, Relaxed));
        Ok(Some(rows))
    }
}

/// The number and place of each line of a chunk that is not blank, without its line end.
pub(super) fn filled_lines(text: &[u8], newline: u8) -> impl Iterator<Item = (u32, Range<usize>)> {
    let mut next = 0;
    memchr::memchr_iter(newline, text).chain([text.len()]).zip(0..).filter_map(move |(end, line)| {
        let start = std::mem::replace(&mut next, end + 1);
        let end = end - usize::from(text[start..end].ends_with(b"\r"));
        (!text[start..end].trim_ascii().is_empty()).then_some((line, start..end))
    })
}
