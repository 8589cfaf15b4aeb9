//! Writing tables as Parquet, CSV or JSON Lines. Batches are encoded in parallel and written in order.

mod pages;
pub(crate) mod text;

use std::borrow::Cow;
use std::io::Write;

use parquet::file::writer::SerializedFileWriter;
use serde::{Deserialize, Serialize};

use crate::in_order::in_order;
use crate::storage::{Draft, Location, MANIFEST, Output, Sink};
use crate::{Error, Ids, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Parquet,
    Csv,
    Jsonl,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Format::Parquet => "parquet",
            Format::Csv => "csv",
            Format::Jsonl => "jsonl",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Text,
    Int,
    Long,
    Float,
    IntList,
    FloatList,
}

pub type Schema<'a> = [(&'a str, Type)];

/// The values of one column in one batch.
pub enum Column<'a> {
    /// Rows of a list of ids.
    Text(&'a Ids, Cow<'a, [u32]>),
    /// The same, each as many times as the count beside it.
    Runs(&'a Ids, Vec<(usize, usize)>),
    /// One text for each row.
    Each(Ids),
    Int(Vec<i32>),
    Long(Vec<i64>),
    Float(Cow<'a, [f32]>),
    /// Lists of either type, as their bits. Parquet only.
    Lists(Vec<&'a [u32]>),
}

impl Column<'_> {
    fn len(&self) -> usize {
        match self {
            Column::Text(_, rows) => rows.len(),
            Column::Runs(_, runs) => runs.iter().map(|(_, count)| count).sum(),
            Column::Each(texts) => texts.len(),
            Column::Int(values) => values.len(),
            Column::Long(values) => values.len(),
            Column::Float(values) => values.len(),
            Column::Lists(lists) => lists.len(),
        }
    }
}

/// Values in a batch, and so in a Parquet row group, that callers should aim for.
pub const BATCH: usize = 1 << 18;

enum Encoded {
    Text(Vec<u8>),
    RowGroup(Vec<pages::Chunk>),
}

/// A batch that is ready to be written.
pub struct Batch(Encoded);

/// Turns columns into batches for one file, on any thread.
pub struct Encoder<'a> {
    format: Format,
    schema: &'a Schema<'a>,
    parquet: parquet::schema::types::SchemaDescriptor,
}

impl Encoder<'_> {
    pub fn encode(&self, columns: &[Column<'_>]) -> Result<Batch> {
        Ok(Batch(match self.format {
            Format::Parquet => {
                Encoded::RowGroup(pages::encode(&self.parquet, columns).map_err(Error::writing("Parquet"))?)
            }
            Format::Csv => Encoded::Text(text::csv(columns)),
            Format::Jsonl => Encoded::Text(text::jsonl(self.schema, columns)),
        }))
    }
}

enum File {
    Text(Sink),
    Parquet(Box<SerializedFileWriter<Sink>>),
}

impl File {
    fn create(location: &Location, encoder: &Encoder<'_>) -> Result<File> {
        let mut sink = location.create()?;
        if encoder.format == Format::Parquet {
            let writer = SerializedFileWriter::new(sink, encoder.parquet.root_schema_ptr(), Default::default());
            return Ok(File::Parquet(Box::new(writer.map_err(Error::writing(location))?)));
        }
        if encoder.format == Format::Csv {
            let names: Vec<&str> = encoder.schema.iter().map(|(name, _)| *name).collect();
            writeln!(sink, "{}", names.join(",")).map_err(Error::writing(location))?;
        }
        Ok(File::Text(sink))
    }

    fn append(&mut self, batch: Batch) -> std::io::Result<()> {
        match (self, batch.0) {
            (File::Text(sink), Encoded::Text(text)) => sink.write_all(&text),
            (File::Parquet(writer), Encoded::RowGroup(chunks)) => pages::append(writer, chunks).map_err(pages::cause),
            _ => Err(std::io::Error::other("the batch was encoded for another format")),
        }
    }

    fn finish(self) -> std::io::Result<()> {
        match self {
            File::Text(sink) => sink.finish(),
            File::Parquet(writer) => writer.into_inner().map_err(pages::cause)?.finish(),
        }
    }
}

/// Writes a file of `count` batches. `batch` is called for each, in parallel, and few are in memory at a time.
pub fn table<E: From<Error> + Send>(
    location: &Location,
    format: Format,
    schema: &Schema<'_>,
    count: usize,
    batch: impl Fn(usize, &Encoder<'_>) -> Result<Batch, E> + Sync,
) -> Result<(), E> {
    let encoder = Encoder { format, schema, parquet: pages::describe(schema).map_err(Error::writing(location))? };
    let mut file = File::create(location, &encoder)?;
    in_order(count, |i| batch(i, &encoder), |batch| Ok(file.append(batch).map_err(Error::writing(location))?))?;
    Ok(file.finish().map_err(Error::writing(location))?)
}

/// Where the workers of a run write their parts of one table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableDraft {
    pub draft: Draft,
    pub format: Format,
}

impl TableDraft {
    pub fn part(&self, worker: usize) -> Location {
        self.draft.part("", worker, self.format.extension())
    }
}

/// A table in the making: one file if its name has a format's extension, and a folder of Parquet parts if it has none.
pub struct TableOutput {
    output: Output,
    format: Format,
    is_folder: bool,
}

impl TableOutput {
    pub fn begin(target: &Location) -> Result<TableOutput> {
        let name = target.to_string().to_lowercase();
        let named = [Format::Parquet, Format::Csv, Format::Jsonl].into_iter();
        match named.into_iter().find(|format| name.ends_with(&format!(".{}", format.extension()))) {
            Some(format) => Ok(TableOutput { output: Output::file(target)?, format, is_folder: false }),
            // A date or a version in a folder's name is no extension.
            None if !target.extension().starts_with(char::is_alphabetic) => {
                Ok(TableOutput { output: Output::folder(target, MANIFEST)?, format: Format::Parquet, is_folder: true })
            }
            None => Err(Error::Settings(format!(
                "cannot tell how to write {target}: end it in .parquet, .csv or .jsonl, or in nothing for a folder"
            ))),
        }
    }

    pub fn draft(&self) -> TableDraft {
        TableDraft { draft: self.output.draft().clone(), format: self.format }
    }

    /// Makes the table appear, once each of the `workers` has confirmed its part.
    pub fn finish(self, workers: usize) -> Result<()> {
        let table = self.draft();
        if self.is_folder {
            let parts = (0..workers).map(|worker| table.draft.name("", worker, "parquet")).collect();
            return self.output.finish_folder("table", parts, serde_json::Map::new());
        }
        if workers == 1 {
            return self.output.finish_file(&table.part(0));
        }
        let part = |worker| table.part(worker).file()?.ok_or(Error::Data(format!("{} is missing", table.part(worker))));
        let (parts, whole) = ((0..workers).map(part).collect::<Result<Vec<_>>>()?, table.part(workers));
        match self.format {
            Format::Parquet => pages::join(&parts, &whole)?,
            format => text::join(&parts, &whole, format == Format::Csv)?,
        }
        self.output.finish_file(&whole)
    }
}
