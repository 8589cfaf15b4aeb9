//! JSON Lines. A nested field is named by its path, as in `user.id`; only the wanted ones are built.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::lines::{Split, Text, filled_lines};
use super::stencil::Stencil;
use super::{Cells, Opened, Role, Rows, Selection, Source, Span, Wanted};
use crate::{Error, Result};

/// Fields that are looked at when choosing columns, against records that use their keys as data.
pub(super) const MAX_FIELDS: usize = 10_000;

/// The most stencils that are kept for a block, and the most lines that are looked at to find them.
const STENCILS: usize = 6;
const STENCIL_TRIES: usize = 32;

pub(super) const EXTENSIONS: [&str; 3] = ["jsonl", "ndjson", "json"];

/// Whether a text whose name says nothing is JSON Lines. A program may begin its log with a banner.
pub(super) fn seems(sample: &[u8], newline: u8, source: &Source) -> bool {
    let has_object = || filled_lines(sample, newline).take(100).any(|(_, line)| sample[line].starts_with(b"{\""));
    sample.trim_ascii_start().starts_with(b"{")
        || (source.header.is_none() && source.delimiter.is_none() && has_object())
}

pub(super) fn open(mut text: Text, wanted: &Wanted) -> Result<Opened> {
    let (paths, selection) = loop {
        let (sample, mut paths) = (text.sample(), BTreeSet::new());
        if sample.trim_ascii().is_empty() {
            return Ok(None);
        }
        for (_, line) in filled_lines(sample, text.newline) {
            let record = serde_json::from_str(&String::from_utf8_lossy(&sample[line]));
            collect_paths(&record.unwrap_or_default(), &mut Vec::new(), &mut paths);
        }
        if paths.is_empty() {
            return Err(Error::Data("this is not JSON Lines, which has one whole object on each line".into()));
        }
        let paths: Vec<Vec<String>> = paths.into_iter().collect();
        match wanted.select(&paths.iter().map(|path| path.join(".")).collect::<Vec<_>>()) {
            Ok(selection) => break (paths, selection),
            // A field that few records have may first show further on.
            Err(_) if text.widen_sample()? => {}
            Err(error) => return Err(error),
        }
    };
    let format = plan(&paths, &selection, wanted, text.newline);
    Ok(Some((text.into_blocks(0, format)?, selection)))
}

pub(super) fn plan(paths: &[Vec<String>], selection: &Selection, wanted: &Wanted, newline: u8) -> JsonLines {
    let (mut root, mut picks) = (Node::default(), Vec::new());
    for (column, pick) in selection.picks.iter().enumerate() {
        let path = pick.map(|path| paths[path].clone()).or_else(|| Some(vec![wanted.guessed(column)?.name.to_owned()]));
        path.iter().for_each(|path| root.insert(path, column));
        picks.push(path.map(|_| wanted.guessed(column).filter(|_| pick.is_none())));
    }
    JsonLines { newline, root, picks }
}

fn collect_paths(value: &serde_json::Value, path: &mut Vec<String>, paths: &mut BTreeSet<Vec<String>>) {
    match value.as_object() {
        Some(fields) => {
            for (key, value) in fields {
                path.push(key.clone());
                collect_paths(value, path, paths);
                path.pop();
            }
        }
        None if !path.is_empty() && paths.len() < MAX_FIELDS && !paths.contains(path) => {
            // A null may stand where other records have an object, whose fields are the columns.
            let has_fields = paths.range(path.clone()..).next().is_some_and(|next| next.starts_with(path));
            if !has_fields {
                (1..path.len()).for_each(|length| _ = paths.remove(&path[..length]));
                paths.insert(path.clone());
            }
        }
        None => {}
    }
}

/// The wanted fields, as a tree.
#[derive(Default)]
struct Node {
    columns: Vec<usize>,
    children: Vec<(String, Node)>,
}

impl Node {
    fn insert(&mut self, path: &[String], column: usize) {
        let Some((key, rest)) = path.split_first() else { return self.columns.push(column) };
        let known = self.children.iter().position(|(name, _)| name == key).unwrap_or_else(|| {
            self.children.push((key.clone(), Node::default()));
            self.children.len() - 1
        });
        self.children[known].1.insert(rest, column);
    }
}

pub(super) struct JsonLines {
    newline: u8,
    root: Node,
    /// For each column that is looked for, its role if the start of the file did not have it.
    picks: Vec<Option<Option<Role>>>,
}

impl Split for JsonLines {
    fn split(&self, rows: &mut Rows) -> Result<()> {
        rows.prepare(&self.picks);
        let (mut text, mut unescaped) = (std::mem::take(&mut rows.text), Vec::new());
        let valid = simdutf8::basic::from_utf8(&text).ok();
        let (mut found, mut spans) = (vec![None; self.picks.len()], vec![Span::default(); self.picks.len()]);
        let (mut stencils, mut tries) = (Vec::<Stencil>::new(), 0..STENCIL_TRIES);
        for (line, place) in filled_lines(&text, self.newline) {
            let fits = |stencil: &Stencil| {
                spans.fill(Span::default());
                stencil.read(&text, place.clone(), &mut spans)
            };
            if stencils.iter().any(fits) {
                rows.push(line, |column| spans[column]);
                continue;
            }
            found.fill(None);
            let fields = Fields { node: &self.root, found: &mut found, is_record: true };
            let parsed = match valid {
                Some(valid) => fields.read(serde_json::Deserializer::from_str(&valid[place.clone()])),
                None => fields.read(serde_json::Deserializer::from_slice(&text[place.clone()])),
            };
            let mut cells = found.iter().zip(&mut spans);
            let parsed = parsed.and_then(|()| {
                cells.try_for_each(|(raw, span)| {
                    cell(raw.unwrap_or("null"), &text, &mut unescaped).map(|cell| *span = cell)
                })
            });
            if parsed.is_ok() && valid.is_some() && stencils.len() < STENCILS && tries.next().is_some() {
                let found = Vec::from_iter(found.iter().map(|raw| raw.map(|raw| place_in(&text, raw))));
                stencils.extend(Stencil::of(&text, place, &found));
            }
            match parsed {
                Ok(()) => rows.push(line, |column| spans[column]),
                Err(e) => rows.reject(line, invalid(&e)),
            }
        }
        text.extend_from_slice(&unescaped);
        rows.text = text;
        for (column, role) in self.picks.iter().enumerate().filter_map(|(column, pick)| Some((column, (*pick)??))) {
            match (0..rows.len()).find(|&row| !rows.bytes(column, row).is_empty()) {
                None => rows.columns[column] = Cells::Absent,
                Some(_) if role.sparse => {}
                Some(row) => {
                    let (line, name) = (rows.line(row), role.name);
                    return Err(Error::Settings(format!(
                        "line {line} has a field `{name}` that the first records lack: set `columns`"
                    )));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn invalid(error: &serde_json::Error) -> String {
    format!("invalid JSON: {}", error.to_string().replace("line 1 ", ""))
}

fn place_in(text: &[u8], raw: &str) -> Range<usize> {
    let start = (raw.as_ptr() as usize).wrapping_sub(text.as_ptr() as usize);
    start..start.wrapping_add(raw.len())
}

/// The cell of a value that lies in `text`. A number keeps its digits, whatever their count.
#[inline]
fn cell(raw: &str, text: &[u8], unescaped: &mut Vec<u8>) -> serde_json::Result<Span> {
    let start = place_in(text, raw).start;
    Ok(match raw.as_bytes() {
        b"null" => Span::default(),
        [b'"', inner @ .., _] if !inner.contains(&b'\\') => (start + 1..start + raw.len() - 1).into(),
        [b'"', ..] => {
            let start = text.len() + unescaped.len();
            unescaped.extend_from_slice(serde_json::from_str::<String>(raw)?.as_bytes());
            (start..text.len() + unescaped.len()).into()
        }
        _ => (start..start + raw.len()).into(),
    })
}

/// Notes the wanted fields of one object.
struct Fields<'a, 'de> {
    node: &'a Node,
    found: &'a mut [Option<&'de str>],
    is_record: bool,
}

impl<'de> Fields<'_, 'de> {
    #[inline]
    fn read(self, mut line: serde_json::Deserializer<impl serde_json::de::Read<'de>>) -> serde_json::Result<()> {
        self.deserialize(&mut line).and_then(|()| line.end())
    }
}

impl<'de> DeserializeSeed<'de> for Fields<'_, 'de> {
    type Value = ();

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        if self.is_record { value.deserialize_map(self) } else { value.deserialize_any(self) }
    }
}

#[derive(serde::Deserialize)]
pub(super) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

macro_rules! has_no_fields {
    ($($method:ident($($value:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $value)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Fields<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(Key(key)) = map.next_key()? {
            match self.node.children.iter().find(|(name, _)| *name == key) {
                None => drop(map.next_value::<IgnoredAny>()?),
                Some((_, node)) if node.children.is_empty() => {
                    let raw = map.next_value::<&RawValue>()?.get();
                    node.columns.iter().for_each(|&column| self.found[column] = Some(raw));
                }
                Some((_, node)) => map.next_value_seed(Fields { node, found: self.found, is_record: false })?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<(), A::Error> {
        IgnoredAny.visit_seq(list).map(drop)
    }

    has_no_fields!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));
}
