//! One Parquet file of the archive.

use std::collections::hash_map::Entry;
use std::ops::Range;

use recoflow_data::Ids;
use recoflow_data::log::roles;
use recoflow_data::read::{Cells, ColumnRef, Format, Kind, Role, Rows, Share, Source, Table, Wanted};
use recoflow_data::storage::{Input, Location};
use recoflow_data::time::TimeUnit;
use recoflow_data::write::{self, BATCH, Column, Type};

use super::replace;
use crate::{Error, Event, Origin, Result};

const SCHEMA: [(&str, Type); 10] = [
    ("user", Type::Text),
    ("item", Type::Text),
    ("action", Type::Text),
    ("source", Type::Text),
    ("origin", Type::Text),
    ("time", Type::Long),
    ("event_id", Type::Long),
    ("arrived", Type::Long),
    ("quantity", Type::Float),
    ("rating", Type::Float),
];

/// How a batch job reads these files.
pub(crate) fn reading() -> Source {
    let columns = roles::LOG.iter().map(|role| (role.name.to_owned(), ColumnRef::Name(role.name.to_owned())));
    let (format, time_unit) = (Some(Format::Archive), Some(TimeUnit::Ms));
    Source { format, time_unit, columns: Some(columns.collect()), ..Source::default() }
}

/// One text for a source and an origin, so that a filter on it can leave out what a log has too.
pub(crate) fn origin_label(source: &str, origin: Origin) -> String {
    match origin {
        Origin::Id => format!("{source}:id"),
        Origin::Message => format!("{source}:message"),
        Origin::File { mark, .. } => format!("{source}:{mark:016x}"),
    }
}

/// The columns of [`SCHEMA`], by type.
#[derive(Default)]
pub(super) struct Part {
    texts: [Ids; 5],
    longs: [Vec<i64>; 3],
    floats: [Vec<f32>; 2],
}

impl Part {
    pub fn len(&self) -> usize {
        self.longs[0].len()
    }

    fn add(&mut self, texts: [&str; 5], longs: [i64; 3], floats: [f32; 2]) {
        self.texts.iter_mut().zip(texts).for_each(|(column, text)| column.push(text));
        self.longs.iter_mut().zip(longs).for_each(|(column, long)| column.push(long));
        self.floats.iter_mut().zip(floats).for_each(|(column, float)| column.push(float));
    }

    /// As in any log, a negative quantity undoes, and NaN is no rating.
    pub fn push(&mut self, event: &Event<'_>) {
        let amounts = match event.kind {
            crate::Kind::Done => [event.amount, f32::NAN],
            crate::Kind::Undone => [-event.amount, f32::NAN],
            crate::Kind::Rated => [1.0, event.amount],
        };
        let texts = [event.user, event.item, event.action, event.source, &origin_label(event.source, event.origin)];
        self.add(texts, [event.time, event.identity as i64, event.arrived], amounts);
    }

    /// A row's user, and when it happened and arrived.
    pub fn who_and_when(&self, row: usize) -> (&str, i64, i64) {
        (self.texts[0].get(row), self.longs[0][row], self.longs[2][row])
    }

    pub fn select(&self, rows: impl IntoIterator<Item = usize>) -> Part {
        let mut part = Part::default();
        for row in rows {
            let (longs, floats) = (self.longs.each_ref().map(|c| c[row]), self.floats.each_ref().map(|c| c[row]));
            part.add(self.texts.each_ref().map(|column| column.get(row)), longs, floats);
        }
        part
    }

    /// Keeps the earliest of each event's deliveries, as the rating would.
    pub fn without_repeats(self) -> Part {
        let ([time, identity, _], [quantity, rating]) = (&self.longs, &self.floats);
        let order = |row: usize| (time[row], quantity[row].abs().to_bits(), rating[row].to_bits());
        let (mut firsts, mut is_kept) = (foldhash::HashMap::default(), vec![true; self.len()]);
        for row in 0..self.len() {
            let [user, item, action, _, origin] = self.texts.each_ref().map(|column| column.get(row));
            let texts = [user, item, action, origin].into_iter();
            let seed = identity[row] as u64 ^ u64::from(quantity[row] < 0.0) ^ (u64::from(rating[row].is_nan()) << 1);
            let rest = texts.fold(seed, |hash, text| xxhash_rust::xxh3::xxh3_64_with_seed(text.as_bytes(), hash));
            match firsts.entry((identity[row], rest)) {
                Entry::Vacant(first) => _ = first.insert(row),
                Entry::Occupied(mut first) if order(row) < order(*first.get()) => is_kept[first.insert(row)] = false,
                Entry::Occupied(_) => is_kept[row] = false,
            }
        }
        if firsts.len() == self.len() { self } else { self.select((0..self.len()).filter(|&row| is_kept[row])) }
    }

    fn columns(&self, rows: Range<usize>) -> Vec<Column<'_>> {
        let texts = self.texts.iter().map(|column| Column::Each(rows.clone().map(|row| column.get(row)).collect()));
        let longs = self.longs.iter().map(|column| Column::Long(column[rows.clone()].to_vec()));
        texts.chain(longs).chain(self.floats.iter().map(|column| Column::Float(column[rows.clone()].into()))).collect()
    }

    pub fn write(&self, target: &Location) -> Result<()> {
        replace(target, |file| {
            write::table(file, write::Format::Parquet, &SCHEMA, self.len().div_ceil(BATCH), |batch, encoder| {
                encoder.encode(&self.columns(batch * BATCH..self.len().min((batch + 1) * BATCH)))
            })
        })
    }

    /// Adds the rows of a file.
    pub fn read(&mut self, file: &Input) -> Result<()> {
        blocks(file, SCHEMA.len(), |rows| {
            let [.., Cells::Ints(a), Cells::Ints(b), Cells::Ints(c), Cells::Floats(x), Cells::Floats(y)] =
                &rows.columns[..]
            else {
                return Err(Error::Failed(format!("{} is not a file of the archive", file.location)));
            };
            for row in 0..rows.len() {
                let texts = std::array::from_fn(|column| rows.str(column, row));
                self.add(texts, [a[row], b[row], c[row]], [x[row] as f32, y[row] as f32]);
            }
            Ok(())
        })
    }

    /// Whether a file has a user that `is_wanted` accepts. Reads no other column.
    pub fn has_user(file: &Input, is_wanted: impl Fn(&str) -> bool) -> Result<bool> {
        let mut has = false;
        blocks(file, 1, |rows| {
            has = has || (0..rows.len()).any(|row| is_wanted(rows.str(0, row)));
            Ok(())
        })?;
        Ok(has)
    }
}

/// Reads the first `columns` of the schema.
fn blocks(file: &Input, columns: usize, mut visit: impl FnMut(&Rows) -> Result<()>) -> Result<()> {
    let role = |&(name, kind): &(&'static str, Type)| {
        Role::new(name, if kind == Type::Text { Kind::Text } else { Kind::Number }, &[])
    };
    let names = SCHEMA[..columns].iter().map(|(name, _)| (name.to_string(), ColumnRef::Name(name.to_string())));
    let source = Source { columns: Some(names.collect()), ..reading() };
    let wanted = Wanted::new(&source, &Vec::from_iter(SCHEMA[..columns].iter().map(role)))?;
    let table = Table::open(&source, &recoflow_data::read::Origin::File(file.clone()), &wanted, Share::WHOLE)?;
    while let Some(rows) = table.next()? {
        visit(&rows)?;
    }
    Ok(())
}
