//! Messages from a broker, and pieces of a growing file, as the same blocks of rows that files give.
//!
//! A message is read the same way in any batch, so that a redelivery gives the same events.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use serde_json::value::RawValue;

use super::delimited::{self, Delimited, OPEN_QUOTE};
use super::lines::{self, MAX_RECORD, Split, filled_lines};
use super::{Format, Header, Rows, Selection, Source, Wanted, json_lines, pattern, shape};
use crate::spelling::plain;
use crate::{Error, Result, lock};

/// Shapes of JSON whose columns are remembered, against messages that use their keys as data.
const MAX_SHAPES: usize = 512;

/// The fields that a delimited message may have if its columns are given by position.
const MAX_POSITIONS: usize = 1024;

/// Where one row stands in a batch of messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub message: usize,
    pub bytes: Range<usize>,
}

struct Plan<F: ?Sized = dyn Split> {
    selection: Selection,
    format: F,
}

enum Layout {
    /// For each shape that has been met, its plan or why it has none.
    Json(Mutex<HashMap<u64, Result<Arc<Plan>, String>>>),
    Lines(Arc<Plan>),
    Delimited(Arc<Plan<Delimited>>),
}

pub(crate) struct Decoder {
    layout: Layout,
    encoding: Option<&'static encoding_rs::Encoding>,
}

/// The records that one plan reads, one after the other.
struct Group {
    plan: Arc<Plan>,
    text: Vec<u8>,
    /// The record of each line.
    lines: Vec<Record>,
}

impl Decoder {
    pub fn for_broker(source: &Source, wanted: &Wanted) -> Result<Decoder> {
        let is_delimited = source.header.is_some() || source.delimiter.is_some() || wanted.is_by_position();
        let names = match &source.header {
            Some(Header::Names(names)) => Some(names.clone()),
            _ => wanted.is_by_position().then(|| vec![String::new(); MAX_POSITIONS]),
        };
        let delimited = || {
            let needs = "messages have no header: name their fields in `header`, or give positions in `columns`";
            let header = Some(Header::Names(names.ok_or(Error::Settings(needs.into()))?));
            let spelled = Source { header, delimiter: source.delimiter.clone().or(Some(",".into())), ..source.clone() };
            let mut plan = delimited::plan(b"0\n", b'\n', &spelled, wanted)?;
            plan.iter_mut().for_each(|(format, ..)| format.dialect.padded = false);
            Ok(plan)
        };
        let decoder = Decoder::new(source, wanted, is_delimited, delimited)?;
        Ok(decoder.ok_or(Error::Settings("the messages' layout is unclear: set `format`".into()))?.0)
    }

    /// For a file that begins with these whole lines, with the place of its first record. Nothing until it has one.
    pub fn for_file(
        source: &Source,
        wanted: &Wanted,
        extension: &str,
        start: &[u8],
    ) -> Result<Option<(Decoder, usize)>> {
        let text = start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start);
        let (mark, decoded) = (start.len() - text.len(), decode(lines::encoding(source)?, text));
        let delimited = || delimited::plan(&decoded, b'\n', source, wanted);
        let is_json = json_lines::EXTENSIONS.contains(&extension)
            || (!delimited::EXTENSIONS.contains(&extension) && json_lines::seems(text, b'\n', source));
        let found = Decoder::new(source, wanted, !is_json, delimited)?;
        Ok(found.filter(|(_, first)| !decoded[*first..].trim_ascii().is_empty()).map(|(decoder, first)| {
            let header = text.split_inclusive(|&byte| byte == b'\n');
            let header = header.take(memchr::memchr_iter(b'\n', &decoded[..first]).count());
            (decoder, mark + header.map(<[u8]>::len).sum::<usize>())
        }))
    }

    fn new(
        source: &Source,
        wanted: &Wanted,
        seems_delimited: bool,
        delimited: impl FnOnce() -> Result<Option<(Delimited, Selection, usize)>>,
    ) -> Result<Option<(Decoder, usize)>> {
        let encoding = lines::encoding(source)?;
        if encoding.is_some_and(|encoding| !encoding.is_ascii_compatible()) {
            return Err(Error::Settings("text in this `encoding` cannot be streamed".into()));
        }
        let usual = if seems_delimited { Format::Csv } else { Format::Jsonl };
        let (layout, first) = match source.format.unwrap_or(source.pattern.as_ref().map_or(usual, |_| Format::Lines)) {
            Format::Jsonl => (Layout::Json(Mutex::default()), 0),
            Format::Lines => {
                let (format, selection) = pattern::plan(source, wanted, b'\n')?;
                (Layout::Lines(Arc::new(Plan { selection, format })), 0)
            }
            Format::Csv => {
                let Some((format, selection, first)) = delimited()? else { return Ok(None) };
                (Layout::Delimited(Arc::new(Plan { selection, format })), first)
            }
            _ => return Err(Error::Settings("only the formats `jsonl`, `csv` and `lines` can be streamed".into())),
        };
        Ok(Some((Decoder { layout, encoding }, first)))
    }

    /// How much of some whole lines is whole records.
    pub fn whole(&self, text: &[u8]) -> usize {
        if let Layout::Delimited(plan) = &self.layout { plan.format.whole(text) } else { text.len() }
    }

    /// Shows `visit` blocks of rows, each with the record of every line, and returns the records that are in none.
    pub fn read(
        &self,
        messages: &[&[u8]],
        wanted: &Wanted,
        mut visit: impl FnMut(Rows, &Selection, &[Record]) -> Result<()>,
    ) -> Result<Vec<(Record, String)>> {
        let (mut groups, mut rejects) = (Vec::<Group>::new(), Vec::new());
        let mut numbers = HashMap::new();
        for (number, message) in messages.iter().enumerate() {
            for (bytes, is_closed) in self.records(message) {
                let (text, record) =
                    (decode(self.encoding, &message[bytes.clone()]), Record { message: number, bytes });
                let plan = match (text.len() > MAX_RECORD, is_closed) {
                    (true, _) => Err(format!("the row is longer than {} MB", MAX_RECORD >> 20)),
                    (_, false) => Err(OPEN_QUOTE.into()),
                    _ => self.plan(&text, wanted),
                };
                match plan {
                    Ok(plan) => {
                        let at = *numbers.entry(Arc::as_ptr(&plan).addr()).or_insert_with(|| {
                            groups.push(Group { plan, text: Vec::new(), lines: Vec::new() });
                            groups.len() - 1
                        });
                        groups[at].push(&text, record, matches!(self.layout, Layout::Json(_)));
                    }
                    Err(reason) => rejects.push((record, reason)),
                }
            }
        }
        for Group { plan, text, lines } in groups {
            let mut rows = Rows::over(text, 0, b'\n');
            plan.format.split(&mut rows)?;
            plan.selection.extract(&mut rows);
            rows.reject_broken_text();
            visit(rows, &plan.selection, &lines)?;
        }
        Ok(rejects)
    }

    /// The records of one message, each with whether its quotes are closed.
    fn records(&self, message: &[u8]) -> Vec<(Range<usize>, bool)> {
        let lines = || filled_lines(message, b'\n').map(|(_, place)| (place, true)).collect();
        let place = |value: &RawValue| {
            let start = value.get().as_ptr().addr() - message.as_ptr().addr();
            (start..start + value.get().len(), true)
        };
        match (&self.layout, message.trim_ascii()) {
            (Layout::Json(_), [b'[', ..]) => serde_json::from_slice::<Vec<&RawValue>>(message)
                .map_or_else(|_| lines(), |values| values.into_iter().map(place).collect()),
            (Layout::Json(_), text) if memchr::memchr(b'\n', text).is_some() => {
                serde_json::from_slice(message).map_or_else(|_| lines(), |value| vec![place(value)])
            }
            (Layout::Delimited(plan), _) if plan.format.dialect.quotes() && message.contains(&b'"') => {
                let (mut records, mut fields, mut start) = (Vec::new(), Vec::new(), 0);
                while start < message.len() {
                    let end = plan.format.record_end(message, start, &mut fields);
                    let next = end.unwrap_or_else(|next| next);
                    records.push((start..next - usize::from(message[next - 1] == b'\n'), end.is_ok()));
                    start = next;
                }
                records
            }
            _ => lines(),
        }
    }

    fn plan(&self, record: &[u8], wanted: &Wanted) -> Result<Arc<Plan>, String> {
        let shapes = match &self.layout {
            Layout::Json(shapes) => shapes,
            Layout::Lines(plan) => return Ok(Arc::clone(plan)),
            Layout::Delimited(plan) => return Ok(Arc::clone(plan) as Arc<Plan>),
        };
        let object = simdutf8::basic::from_utf8(record).map_or_else(|_| String::from_utf8_lossy(record), Cow::from);
        let shape = shape::hash(&object).map_err(|e| json_lines::invalid(&e))?;
        let mut shapes = lock(shapes);
        if shapes.len() >= MAX_SHAPES {
            shapes.clear();
        }
        shapes.entry(shape).or_insert_with(|| plan_json(shape::paths(&object), wanted)).clone()
    }
}

fn plan_json(mut paths: Vec<Vec<String>>, wanted: &Wanted) -> Result<Arc<Plan>, String> {
    let mut names: Vec<String> = paths.iter().map(|path| path.join(".")).collect();
    // As in a file, a field that the settings name is empty in a record that lacks it.
    for name in wanted.given_names() {
        let loose = plain(name);
        if !names.iter().any(|other| plain(other) == loose) {
            paths.push(name.split('.').map(str::to_owned).collect());
            names.push(name.clone());
        }
    }
    let selection = wanted.select(&names).map_err(|e| e.to_string())?;
    Ok(Arc::new(Plan { format: json_lines::plan(&paths, &selection, wanted, b'\n'), selection }))
}

fn decode<'a>(encoding: Option<&'static encoding_rs::Encoding>, text: &'a [u8]) -> Cow<'a, [u8]> {
    match encoding.map(|encoding| encoding.decode_without_bom_handling(text).0) {
        Some(Cow::Owned(decoded)) => decoded.into_bytes().into(),
        _ => text.into(),
    }
}

impl Group {
    fn push(&mut self, text: &[u8], record: Record, is_json: bool) {
        let start = self.text.len();
        self.text.extend_from_slice(text);
        for inner in memchr::memchr_iter(b'\n', text) {
            // In JSON a line end is only spacing. In a quoted field it is part of the cell.
            if is_json { self.text[start + inner] = b' ' } else { self.lines.push(record.clone()) }
        }
        self.text.push(b'\n');
        self.lines.push(record);
    }
}
