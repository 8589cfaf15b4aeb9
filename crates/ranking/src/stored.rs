//! The knowledge and its weights, as a generation stores them.

use std::collections::BTreeMap;
use std::sync::Arc;

use recoflow_als::{Csr, Factors, Params};
use recoflow_data::Ids;
use recoflow_data::catalog::Item;
use recoflow_data::log::RatingSettings;
use serde::{Deserialize, Serialize};

use crate::segments::Segment;
use crate::survey::Stats;
use crate::{Blend, Error, Knowledge, RankingSettings, Reckoner, Result, Subjects, decode, encode};

/// A table as its rows' lengths, columns and values.
type Table = (Vec<u32>, Vec<u32>, Vec<f32>);

#[derive(Serialize, Deserialize)]
struct Stored {
    settings: (RankingSettings, RatingSettings, Params),
    times: (i64, i64, f32),
    ids: Vec<u8>,
    items: Vec<Option<Item>>,
    modelled: Vec<bool>,
    factors: Vec<f32>,
    tables: [Table; 4],
    stats: Vec<Stats>,
    segments: BTreeMap<String, Segment>,
    blend: Blend,
}

impl Knowledge {
    pub(crate) fn to_bytes(&self, blend: &Blend) -> Vec<u8> {
        let table = |table: &Csr| {
            (table.iter().map(|row| row.len() as u32).collect(), table.columns().to_vec(), table.values().to_vec())
        };
        let factors = self.fold_in.fixed();
        encode(&Stored {
            settings: (self.settings.clone(), self.reckoner.rule.settings.clone(), self.fold_in.params().clone()),
            times: (self.reckoner.as_of, self.now, self.pace),
            ids: self.subjects.ids.to_bytes(),
            items: self.subjects.items.iter().map(|item| item.as_deref().cloned()).collect(),
            modelled: self.modelled.clone(),
            factors: (0..self.len())
                .filter(|&item| self.modelled[item])
                .flat_map(|item| factors.row(item))
                .copied()
                .collect(),
            tables: [&self.similar, &self.together[0], &self.together[1], &self.subjects.alike].map(table),
            stats: self.stats.clone(),
            segments: self.segments.clone(),
            blend: blend.clone(),
        })
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<(Knowledge, Blend)> {
        let Stored {
            settings: (settings, rating, params),
            times: (as_of, now, pace),
            ids,
            items,
            modelled,
            factors: flat,
            tables,
            stats,
            segments,
            blend,
        } = decode(bytes, "ranker")?;
        let ids = Ids::from_bytes(&ids);
        let are_items = |items: &[u32]| items.iter().all(|&item| (item as usize) < ids.len());
        let is_whole = |(lengths, columns, values): &Table| {
            lengths.len() <= ids.len()
                && are_items(columns)
                && [lengths.iter().map(|&length| length as usize).sum(), values.len()] == [columns.len(); 2]
        };
        let trained = || (0..modelled.len()).filter(|&item| modelled[item]);
        params.validate()?;
        if [items.len(), modelled.len(), stats.len()] != [ids.len(); 3]
            || flat.len() != trained().count() * params.rank
            || !tables.iter().all(is_whole)
            || !segments.values().all(|segment| are_items(&segment.items))
        {
            return Err(Error::Unreadable("ranker"));
        }

        let [similar, lately, ever, alike] = tables.map(|(lengths, columns, values)| {
            let (mut table, mut entries) =
                (Csr::with_capacity(lengths.len(), columns.len()), columns.into_iter().zip(values));
            for length in lengths {
                entries.by_ref().take(length as usize).for_each(|(column, value)| table.push(column, value));
                table.end_row();
            }
            table
        });
        let mut factors = Factors::zeros(ids.len(), params.rank);
        trained().zip(flat.chunks(params.rank)).for_each(|(item, row)| factors.row_mut(item).copy_from_slice(row));
        let items = items.into_iter().map(|item| item.map(Arc::new)).collect();
        let subjects = Arc::new(Subjects { ids, items, alike: Arc::new(alike), ..Subjects::default() });
        let mut known = Knowledge::of(
            &settings,
            Reckoner::new(&rating, &settings, as_of)?,
            (now, pace),
            subjects,
            &params,
            factors,
        )?;
        (known.modelled, known.stats, known.segments) = (modelled, stats, segments);
        (known.similar, known.together) = (similar, [lately, ever]);
        Ok((known, blend))
    }
}
