//! The settings of one source: where its rows are, and how they are spelled.

use std::collections::BTreeMap;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{KafkaSource, RedisSource, Start};
use crate::Result;
use crate::time::{Clock, DateOrder, TimeUnit};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    /// What the journal and the archive call a source that streams.
    pub name: Option<String>,
    /// Files, folders and globs, on disk or under `s3://`.
    pub paths: Vec<String>,
    /// A `postgres://` or `mysql://` URL, or `$NAME` for the environment variable that holds one.
    pub database: Option<String>,
    pub query: Option<String>,
    /// A table in memory, which takes the place of a query. It never reaches workers.
    #[serde(skip)]
    pub frame: Option<super::Frame>,

    /// These two may hold passwords, and no worker or report needs them.
    #[serde(skip_serializing)]
    pub kafka: Option<KafkaSource>,
    #[serde(skip_serializing)]
    pub redis: Option<RedisSource>,
    /// Also stream the lines that are added to `paths`.
    pub follow: bool,
    /// Where a stream is first read from.
    pub start: Start,

    pub format: Option<Format>,
    pub delimiter: Option<String>,
    pub header: Option<Header>,
    pub encoding: Option<String>,
    pub sheet: Option<String>,
    /// A regular expression whose named groups are the columns of a line, or `nginx`.
    pub pattern: Option<String>,
    pub decimal: Option<char>,

    /// The column of each role. When given, no other role is guessed.
    pub columns: Option<BTreeMap<String, ColumnRef>>,
    /// Spellings of "no value", beside the empty field.
    pub missing: Vec<Scalar>,
    /// The action of rows that name none.
    pub action: Option<String>,
    /// This source's own names for actions.
    pub actions: BTreeMap<String, String>,
    /// A value of the rating column that means "not rated".
    pub unrated: Option<f64>,

    pub time_zone: Option<String>,
    pub time_format: Option<String>,
    pub time_unit: Option<TimeUnit>,
    pub date_order: Option<DateOrder>,
    pub year: Option<i16>,

    /// Rows must meet all of these.
    pub keep: Vec<Condition>,
    /// Rows must meet none of these.
    pub drop: Vec<Condition>,
    /// The share of a file's rows that may be malformed before the job fails.
    pub max_malformed: Option<f64>,
}

impl Source {
    pub fn at(paths: impl IntoIterator<Item = impl ToString>) -> Source {
        Source { paths: paths.into_iter().map(|path| path.to_string()).collect(), ..Source::default() }
    }

    /// The files that the settings name, which are relative to the settings' own.
    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let keys = self.kafka.iter_mut().flat_map(|kafka| [&mut kafka.ca, &mut kafka.certificate, &mut kafka.key]);
        self.paths.iter_mut().chain(keys.flatten())
    }

    /// Whether there are files or a query that a batch job can read.
    pub fn has_log(&self) -> bool {
        !self.paths.is_empty() || self.query.is_some()
    }

    pub fn clock(&self) -> Result<Clock> {
        let mut clock = Clock::new(self.time_zone.as_deref())?;
        (clock.order, clock.year, clock.unit) = (self.date_order, self.year, self.time_unit);
        clock.format.clone_from(&self.time_format);
        Ok(clock)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Jsonl,
    Parquet,
    Xlsx,
    Lines,
    /// The Parquet files of streamed events, whose event ids are hashes already.
    Archive,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "true, false, or a list of names for a file without a header")]
pub enum Header {
    Present(bool),
    Names(Vec<String>),
}

/// A value that settings may give as text, a number or a boolean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "text, a whole number or a boolean")]
pub enum Scalar {
    Text(String),
    Number(i64),
    Boolean(bool),
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Scalar::Text(value) => value.fmt(f),
            Scalar::Number(value) => value.fmt(f),
            Scalar::Boolean(value) => value.fmt(f),
        }
    }
}

/// A test on one column. A cell meets it by matching any of `values`, `pattern`, `networks` and the range.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    /// What the report calls it.
    pub name: Option<String>,
    pub column: ColumnRef,
    #[serde(default)]
    pub values: Vec<Scalar>,
    pub pattern: Option<String>,
    #[serde(default)]
    pub networks: Vec<String>,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum ColumnRef {
    Name(String),
    /// From 1.
    Position(usize),
    Part(Box<Part>),
}

/// A piece of a column: what a pattern's first group matches, or a parameter of a URL or cookie.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Part {
    pub column: ColumnRef,
    pub pattern: Option<String>,
    pub parameter: Option<String>,
}

impl std::fmt::Display for ColumnRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            ColumnRef::Name(name) => name.fmt(f),
            ColumnRef::Position(position) => write!(f, "column {position}"),
            ColumnRef::Part(part) => part.column.fmt(f),
        }
    }
}

// By hand, because an untagged enum would hide which key of a part is misspelt.
impl<'de> Deserialize<'de> for ColumnRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Any;
        impl<'de> Visitor<'de> for Any {
            type Value = ColumnRef;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a column's name, its position from 1, or { column, pattern } or { column, parameter }")
            }
            fn visit_str<E>(self, name: &str) -> Result<ColumnRef, E> {
                Ok(ColumnRef::Name(name.to_owned()))
            }
            fn visit_i64<E: de::Error>(self, position: i64) -> Result<ColumnRef, E> {
                let valid = usize::try_from(position).ok().filter(|&position| position > 0);
                valid.map(ColumnRef::Position).ok_or_else(|| E::invalid_value(de::Unexpected::Signed(position), &self))
            }
            fn visit_u64<E: de::Error>(self, position: u64) -> Result<ColumnRef, E> {
                self.visit_i64(position as i64)
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ColumnRef, A::Error> {
                Deserialize::deserialize(de::value::MapAccessDeserializer::new(map)).map(ColumnRef::Part)
            }
        }
        deserializer.deserialize_any(Any)
    }
}
