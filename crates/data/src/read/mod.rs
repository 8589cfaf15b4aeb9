//! Reading tables in every format as the same blocks of cells, from any number of threads at once.

mod arrays;
mod columns;
mod delimited;
mod dialect;
mod frame;
mod json_lines;
mod layout;
mod lines;
mod messages;
mod number;
pub(crate) mod parquet_file;
mod parquet_rows;
mod pattern;
mod plain_lists;
mod rows;
mod shape;
mod source;
mod sql;
mod stencil;
mod stream;
mod vectors;
mod xlsx;

use std::io::Cursor;

pub(crate) use columns::compile;
pub use columns::{Kind, Role, Selection, Wanted};
pub use frame::Frame;
pub use lines::head;
pub(crate) use messages::Decoder;
pub use messages::Record;
pub use number::{NoNumber, parse_number};
pub use rows::{Cells, Reject, Rows, Span, retain};
pub use source::{ColumnRef, Condition, Format, Header, Scalar, Source};
pub use stream::{KafkaSource, RedisSource, Sasl, Start, secret};
pub use vectors::{Vectors, read_vectors};

use crate::storage::{self, Input};
use crate::{Error, Result};

/// One file or query of a source.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Origin {
    File(Input),
    Query,
}

impl Origin {
    /// The files or the query of a source, pinned as they are now.
    pub fn all(source: &Source) -> Result<Vec<Origin>> {
        match (&source.query, source.paths.is_empty()) {
            (Some(_), true) => Ok(vec![Origin::Query]),
            (_, true) if source.frame.is_some() => Ok(vec![Origin::Query]),
            (None, false) => {
                let mut files =
                    source.paths.iter().map(|path| storage::find(path)).collect::<Result<Vec<_>>>()?.concat();
                // Overlapping globs must not count a file twice.
                files.sort_by_cached_key(|file| file.location.absolute());
                files.dedup_by_key(|file| file.location.absolute());
                Ok(files.into_iter().map(Origin::File).collect())
            }
            _ => Err(Error::Settings("a source needs either `paths`, or `database` and `query`".into())),
        }
    }

    pub fn size(&self) -> u64 {
        if let Origin::File(input) = self { input.size } else { 0 }
    }

    pub fn name(&self, source: &Source) -> String {
        match self {
            Origin::File(input) => input.location.to_string(),
            Origin::Query if source.frame.is_some() => "the table".into(),
            Origin::Query => sql::name(source),
        }
    }
}

/// Piece `index` of `count` of a file. A file that cannot be cut is all in its first piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub index: usize,
    pub count: usize,
}

impl Share {
    pub const WHOLE: Share = Share { index: 0, count: 1 };
}

/// The reader of one format. Each call takes the next block, and does most of its work outside any lock.
trait Blocks: Send + Sync {
    fn next(&self) -> Result<Option<Rows>>;
}

/// A reader and the columns that it chose, or nothing if the file is empty.
type Opened = Option<(Box<dyn Blocks>, Selection)>;

/// An open file or query.
pub struct Table {
    name: String,
    opened: Opened,
    encoding_is_set: bool,
}

impl Table {
    pub fn open(source: &Source, origin: &Origin, wanted: &Wanted, share: Share) -> Result<Table> {
        let name = origin.name(source);
        let opened = Table::open_format(source, origin, wanted, share, &name).map_err(|e| e.within(&name))?;
        Ok(Table { name, opened, encoding_is_set: source.encoding.is_some() })
    }

    fn open_format(source: &Source, origin: &Origin, wanted: &Wanted, share: Share, name: &str) -> Result<Opened> {
        if let (Origin::Query, Some(frame)) = (origin, &source.frame) {
            return frame.open(wanted);
        }
        // Queries and sheets are spelled out as CSV, and then share its handling of headers and cells.
        let as_csv = |text| {
            let plain = Source { delimiter: Some(",".into()), header: source.header.clone(), ..Source::default() };
            delimited::open(lines::Text::from_stream(name, text)?, &plain, wanted)
        };
        let Origin::File(input) = origin else {
            return if share.index == 0 { as_csv(sql::query(source)?) } else { Ok(None) };
        };
        let magic = input.read(0..4)?;
        let format = source.format.or(match (&magic[..], input.location.extension().as_str()) {
            ([], _) => return Ok(None),
            _ if source.pattern.is_some() => Some(Format::Lines),
            (b"PAR1", _) | (_, "parquet") => Some(Format::Parquet),
            (_, "xlsx" | "xlsm") => Some(Format::Xlsx),
            (b"PK\x03\x04" | b"\xD0\xCF\x11\xE0" | b"\xFD7zX" | [b'B', b'Z', b'h', b'1'..=b'9'], _) => {
                return Err(Error::Data(
                    "this is a zip, xz, bzip2 or xls file: unpack it, or save it as xlsx or CSV".into(),
                ));
            }
            (_, extension) if json_lines::EXTENSIONS.contains(&extension) => Some(Format::Jsonl),
            (_, extension) if delimited::EXTENSIONS.contains(&extension) => Some(Format::Csv),
            _ => None,
        });
        match format {
            Some(Format::Parquet | Format::Archive) => parquet_rows::open(input, wanted, share),
            Some(Format::Xlsx) if share.index > 0 => Ok(None),
            Some(Format::Xlsx) => as_csv(Box::new(Cursor::new(xlsx::as_csv(input, source.sheet.as_deref())?))),
            _ => {
                let text = lines::Text::from_file(input, source, share)?;
                match format {
                    Some(Format::Lines) => pattern::open(text, source, wanted),
                    Some(Format::Jsonl) => json_lines::open(text, wanted),
                    None if json_lines::seems(text.sample(), text.newline, source) => json_lines::open(text, wanted),
                    _ => delimited::open(text, source, wanted),
                }
            }
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Which columns are read, unless the table is empty.
    pub fn selection(&self) -> Option<&Selection> {
        self.opened.as_ref().map(|(_, selection)| selection)
    }

    /// The next block of rows. Its cells are valid UTF-8.
    pub fn next(&self) -> Result<Option<Rows>> {
        let Some((blocks, selection)) = &self.opened else { return Ok(None) };
        let Some(mut rows) = blocks.next().map_err(|e| e.within(&self.name))? else { return Ok(None) };
        selection.extract(&mut rows);
        if let Some(line) = rows.reject_broken_text().filter(|_| !self.encoding_is_set) {
            let fix = "set `encoding`, for instance to \"windows-1252\" or \"gbk\" (\"utf-8\" skips such rows)";
            return Err(Error::Settings(format!("{}, line {line}: the text is not UTF-8: {fix}", self.name)));
        }
        Ok(Some(rows))
    }
}

/// Calls `visit` with every block of a small table, in order. A row that cannot be read is an error.
pub fn for_each_block(
    source: &Source,
    wanted: &Wanted,
    mut visit: impl FnMut(&Table, &Rows) -> Result<()>,
) -> Result<()> {
    for origin in Origin::all(source)? {
        let table = Table::open(source, &origin, wanted, Share::WHOLE)?;
        while let Some(rows) = table.next()? {
            if let Some(Reject { line, reason }) = rows.rejects.first() {
                return Err(Error::Data(format!("{}, line {line}: {reason}", table.name)));
            }
            visit(&table, &rows).map_err(|e| e.within(&table.name))?;
        }
    }
    Ok(())
}
