//! What is hot and what is new, overall and by category, and each item's own part of the ranking's features.

use std::cmp::Reverse;

use foldhash::HashMap;
use recoflow_als::scored::Scored;
use recoflow_data::time::DAY;

use crate::Knowledge;
use crate::features::OF_ITEM;
use crate::segments;
use crate::settings::Formula;
use crate::stock::{Latecomers, Stock};
use crate::survey::{HOT, Stats};

/// The heat by which an item is rising: of people who first met it in the last few days.
const RISING: usize = 5;

pub(crate) struct Trends {
    pub stats: Vec<Stats>,
    pub latecomers: Latecomers,
    pub features: Vec<[f32; OF_ITEM]>,
    /// One over the length of each item's factors, and less for one with few fans, whose direction is mostly chance.
    pub per_norm: Vec<f32>,
    pub heat: Vec<f32>,
    /// Every item that may yet be offered, the hottest first.
    pub hot: Vec<u32>,
    pub hot_by_category: Vec<Vec<u32>>,
    pub rising: Vec<u32>,
    /// The newest first.
    pub new: Vec<u32>,
    pub is_new: Vec<bool>,
    pub segments: HashMap<String, Vec<(u32, Option<u32>)>>,
}

impl Trends {
    /// `stats` stand at the time `as_of`.
    pub fn new(known: &Knowledge, stock: &Stock, (stats, as_of, latecomers): (Vec<Stats>, i64, Latecomers)) -> Trends {
        let (settings, items) = (&known.settings, 0..stats.len() as u32);
        let born = |item: u32| stock.item(item).and_then(|item| item.published).or(stats[item as usize].first);
        let age = |item: u32| born(item).map_or(0.0, |born| as_of.saturating_sub(born).max(0) as f64 / DAY as f64);
        let heat = |item: u32| {
            let (stats, hours, hot) = (&stats[item as usize], 24.0 * age(item), &settings.hot);
            let [events, reads, likes, collections] = stats.counts.map(|count| count.max(0) as f64);
            match hot.formula {
                Formula::Decayed => stats.heat[HOT],
                Formula::News => {
                    ((hot.likes * likes + hot.collections * collections + hot.reads * reads) * hot.scale
                        / (1.0 + hours / hot.hours)) as f32
                }
                Formula::Gravity => {
                    ((events - hot.own_points).max(0.0) / libm::pow(hours + hot.offset_hours, hot.gravity)) as f32
                }
            }
        };
        let heat: Vec<f32> = items.clone().map(heat).collect();
        let by_falling = |value: f32| Reverse(Scored::new(value, 0));

        let mut hot: Vec<u32> = items.clone().filter(|&item| stock.has_future(item, known.now)).collect();
        hot.sort_by_cached_key(|&item| {
            let stats = &stats[item as usize];
            (
                stats.fans < 0,
                by_falling(heat[item as usize]),
                by_falling(stats.heat[4]),
                Reverse(stats.fans),
                known.tie(item),
            )
        });
        let mut hot_by_category = vec![Vec::new(); stock.category_names.len()];
        for &item in &hot {
            stock.categories_of(item).iter().for_each(|&category| hot_by_category[category as usize].push(item));
        }
        let mut rising: Vec<u32> = hot.iter().take(2000).copied().collect();
        rising.sort_by_key(|&item| by_falling(stats[item as usize].heat[RISING]));

        // At the start of a log everything has its first event, and is not new for that.
        let within = settings.new.within.0.unwrap_or(0);
        let start = known.stats.iter().filter_map(|stats| stats.first).min().map_or(i64::MIN, |first| first + within);
        let is_new = |item: u32| match (stock.item(item).and_then(|item| item.published), stats[item as usize].first) {
            _ if within == 0 || stats[item as usize].fans < 0 => false,
            (Some(published), _) => published > as_of - within,
            (None, first) => {
                item as usize >= known.len() || first.is_none_or(|first| first > start.max(as_of - within))
            }
        };
        let is_new: Vec<bool> = items.clone().map(is_new).collect();
        let mut new: Vec<u32> = hot.iter().copied().filter(|&item| is_new[item as usize]).collect();
        // An undated item that nobody has touched may have been there for years, unless it was added since the run.
        new.sort_by_key(|&item| {
            Reverse(born(item).unwrap_or(if item as usize >= known.len() { i64::MAX } else { i64::MIN }))
        });

        let touched = stats.iter().filter(|stats| stats.first.is_some()).count() as f64;
        let scale = |i: usize| {
            (1.5 * touched / stats.iter().map(|stats| f64::from(stats.heat[i])).sum::<f64>().max(1e-9)) as f32
        };
        let scales: [f32; HOT] = std::array::from_fn(scale);
        let features = |item: u32| {
            let stats = &stats[item as usize];
            std::array::from_fn(|i| match i {
                ..HOT => libm::logf(stats.heat[i] * scales[i] + 0.3),
                HOT => libm::log1pf(age(item) as f32 / known.pace),
                8 => libm::logf((stats.counts[0].max(0) + 1) as f32 / (stats.fans.max(0) + 1) as f32),
                _ => f32::from(stats.first.is_none()),
            })
        };
        let per_norm = |item: u32| {
            let fans = stats[item as usize].fans.max(0) as f32;
            known.inverse_norms.get(item as usize).map_or(0.0, |inverse| inverse * (fans * fans / (fans * fans + 4.0)))
        };
        let per_norm = items.clone().map(per_norm).collect();
        let (features, segments) =
            (items.map(features).collect(), segments::lists(&known.segments, stock, &hot_by_category));
        Trends { stats, latecomers, features, per_norm, heat, hot, hot_by_category, rising, new, is_new, segments }
    }
}
