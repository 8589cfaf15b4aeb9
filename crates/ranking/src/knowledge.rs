//! All that a run learns about items, which a generation carries to every server.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use recoflow_als::{Csr, Factors, FoldIn, Params, Peers};
use recoflow_data::Ids;
use recoflow_data::catalog::Item;

use crate::brief::{CLOSE_DEPTH, DEPTH};
use crate::neighbours::wanted;
use crate::segments::{self, Segment};
use crate::similar::similar;
use crate::survey::{Gauge, Stats};
use crate::{Person, RankingSettings, Reckoner, Result, Survey};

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

impl Knowledge {
    /// `ids` and `trained` are the model's items and their factors, of all workers.
    ///
    /// If `people` are given, the knowledge serves for their lists alone. It then lacks the neighbours of the items that
    /// none of them touched lately, which in a large catalogue is most of the work.
    pub fn gather(
        peers: &impl Peers,
        (settings, reckoner, now): (&RankingSettings, &Reckoner, i64),
        subjects: &Arc<Subjects>,
        (params, ids, trained): (&Params, &Ids, &Factors),
        mut survey: Survey,
        people: Option<&[&Person]>,
    ) -> Result<Knowledge> {
        let items = subjects.ids.len();
        let (mut factors, mut modelled) = (Factors::zeros(items, params.rank), vec![false; items]);
        for (row, item) in subjects.ids.find_all(ids).enumerate().filter_map(|(row, item)| Some((row, item?))) {
            factors.row_mut(item).copy_from_slice(trained.row(row));
            modelled[item] = true;
        }
        let mut known =
            Knowledge::of(settings, reckoner.clone(), (now, survey.pace), Arc::clone(subjects), params, factors)?;
        known.together = survey.together(peers, &wanted(peers, items, people, DEPTH)?)?;
        known.stats = survey.stats(peers)?;
        known.segments = segments::learn(peers, &survey, subjects, &settings.segments)?;
        known.modelled = modelled;
        known.similar = similar(peers, &known, &wanted(peers, items, people, CLOSE_DEPTH)?)?;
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

    /// Whether training gave it factors.
    pub(crate) fn is_modelled(&self, item: u32) -> bool {
        self.modelled.get(item as usize) == Some(&true)
    }
}
