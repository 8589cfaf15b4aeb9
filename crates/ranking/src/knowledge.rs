//! All that a run learns about items, which a generation carries to every server.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use recoflow_als::{Catalog, Csr, Factors, FoldIn, Params, Peers};
use recoflow_data::Ids;
use recoflow_data::catalog::Item;
use recoflow_data::log::RatingSettings;
use serde::{Deserialize, Serialize};

use crate::neighbours::tables;
use crate::segments::{self, Segment};
use crate::survey::{Gauge, Stats};
use crate::{Blend, Error, RankingSettings, Reckoner, Result, Survey, decode, encode};

/// The items and segments of a run, which are the same at every cut of its log.
#[derive(Default)]
pub struct Subjects {
    /// Those of the log and of the item table, in hash order.
    pub ids: Ids,
    pub items: Vec<Option<Arc<Item>>>,
    /// Each item's neighbours by content.
    pub alike: Arc<Csr>,
    pub segments: Vec<String>,
    /// The length of the lists of similar items.
    pub similar: usize,
}

pub struct Knowledge {
    pub(crate) settings: RankingSettings,
    pub(crate) reckoner: Reckoner,
    pub(crate) gauge: Gauge,
    /// The time by which the batch lists' items were offered.
    pub(crate) now: i64,
    pub(crate) pace: f32,
    pub(crate) subjects: Arc<Subjects>,
    /// Has a row for every item, which is zero unless it is `modelled`.
    pub(crate) fold_in: FoldIn<'static>,
    pub(crate) modelled: Vec<bool>,
    pub(crate) similar: Csr,
    pub(crate) together: [Csr; 2],
    pub(crate) stats: Vec<Stats>,
    pub(crate) segments: BTreeMap<String, Segment>,
    /// One over the length of each item's factors.
    pub(crate) inverse_norms: Vec<f32>,
    /// Each item's place in the order that breaks ties.
    ties: Vec<u32>,
    index: OnceLock<HashMap<Box<str>, u32>>,
}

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
    /// `model` has the parameters, and the ids and factors of the trained items of all workers.
    pub fn gather(
        peers: &impl Peers,
        (settings, reckoner, now): (&RankingSettings, &Reckoner, i64),
        subjects: &Arc<Subjects>,
        (params, ids, trained): (&Params, &Ids, &Factors),
        mut survey: Survey,
    ) -> Result<Knowledge> {
        let (mut factors, mut modelled) =
            (Factors::zeros(subjects.ids.len(), params.rank), vec![false; subjects.ids.len()]);
        for (row, item) in subjects.ids.find_all(ids).enumerate().filter_map(|(row, item)| Some((row, item?))) {
            factors.row_mut(item).copy_from_slice(trained.row(row));
            modelled[item] = true;
        }
        let mut known =
            Knowledge::of(settings, reckoner.clone(), (now, survey.pace), Arc::clone(subjects), params, factors)?;
        known.together = survey.together(peers)?;
        known.stats = survey.stats(peers)?;
        known.segments = segments::learn(peers, &survey, subjects, &settings.segments)?;
        known.modelled = modelled;

        // A zero vector has no direction, and so is like nothing.
        let (unit, has_direction) =
            (known.fold_in.fixed().normalized(), |item: &u32| known.inverse_norms[*item as usize] > 0.0);
        let is_offered = |item: &u32| subjects.items[*item as usize].as_ref().is_none_or(|item| item.is_offered(now));
        let catalog = Catalog::new(
            params.isa,
            &unit,
            subjects.ids.tie_order().into_iter().filter(has_direction).filter(is_offered).collect(),
        );
        let itself: Vec<u32> = (0..unit.len() as u32).collect();
        let rows = |(): &mut (), items: std::ops::Range<usize>| {
            let directed: Vec<u32> = itself[items.clone()].iter().copied().filter(has_direction).collect();
            let found = catalog.top(&unit, &directed, |item| &itself[item..=item], subjects.similar.max(20));
            let mut found = found.iter();
            [Csr::from_rows(
                itself[items]
                    .iter()
                    .map(|item| has_direction(item).then(|| found.next()).flatten().unwrap_or_default().iter()),
            )]
        };
        [known.similar] = tables(peers, unit.len(), || (), rows)?;
        Ok(known)
    }

    /// Knows the factors, and nothing else yet.
    pub(crate) fn of(
        settings: &RankingSettings,
        reckoner: Reckoner,
        (now, pace): (i64, f32),
        subjects: Arc<Subjects>,
        params: &Params,
        factors: Factors,
    ) -> Result<Knowledge> {
        let mut ties = vec![0; subjects.ids.len()];
        subjects.ids.tie_order().into_iter().zip(0..).for_each(|(item, place)| ties[item as usize] = place);
        let inverse =
            |item| Some(factors.norm(item)).filter(|&norm| norm > 1e-30).map_or(0.0, |norm| (1.0 / norm) as f32);
        let (modelled, similar, together, stats, segments, index) = Default::default();
        Ok(Knowledge {
            settings: settings.clone(),
            gauge: Gauge::new(&reckoner.rule, settings, pace),
            inverse_norms: (0..factors.len()).map(inverse).collect(),
            fold_in: FoldIn::owning(params, factors)?,
            reckoner,
            now,
            pace,
            subjects,
            modelled,
            similar,
            together,
            stats,
            segments,
            ties,
            index,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.ties.len()
    }

    /// Items that came later follow in the order of their numbers.
    pub(crate) fn tie(&self, item: u32) -> u32 {
        self.ties.get(item as usize).copied().unwrap_or(item)
    }

    pub(crate) fn find(&self, id: &str) -> Option<u32> {
        self.index.get_or_init(|| self.subjects.ids.iter().map(Box::from).zip(0..).collect()).get(id).copied()
    }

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
        let known = Knowledge::of(
            &settings,
            Reckoner::new(&rating, &settings, as_of)?,
            (now, pace),
            subjects,
            &params,
            factors,
        )?;
        Ok((Knowledge { modelled, similar, together: [lately, ever], stats, segments, ..known }, blend))
    }
}
