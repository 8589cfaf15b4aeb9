//! What the stream adds to the figures of items, between one generation and the next.

use recoflow_data::log::Action;
use recoflow_data::time::DAY;
use serde::{Deserialize, Serialize};

use crate::stock::{Latecomers, Stock};
use crate::survey::{HEATS, HOT, Stats};
use crate::{Knowledge, Ranker, decode, encode};

/// The stream counts by stretches of this many milliseconds.
pub const BUCKET: i64 = 3_600_000;

/// A silence longer than this between a generation's last event and the stream's decays nothing further.
pub(crate) const LONGEST_GAP: i64 = 3 * DAY;

/// A pulse has the hottest items, up to this many.
const MOST_ITEMS: usize = 50_000;

/// What is counted for an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Tick {
    /// Someone who likes it, or dislikes it, and the bucket of their latest event.
    Fan(i64),
    Critic(i64),
    /// An event of this action.
    Did(u8),
}

/// One process's counts, for the shards of users that it follows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pulse {
    /// First, so that it can be read by itself.
    stamp: i64,
    /// One bit for each shard.
    shards: u64,
    items: Vec<(String, Stats)>,
}

impl Pulse {
    /// The counts as they are at the time `stamp`.
    pub fn new<'a, T: Iterator<Item = (Tick, i64)>>(
        ranker: &Ranker,
        stamp: i64,
        shards: u64,
        items: impl Iterator<Item = (&'a str, T)>,
    ) -> Pulse {
        let gauge = &ranker.known.gauge;
        let stats = |ticks: T| {
            let mut stats = Stats::default();
            for (tick, count) in ticks {
                let (bucket, is_fan) = match tick {
                    Tick::Fan(bucket) => (bucket, true),
                    Tick::Critic(bucket) => (bucket, false),
                    Tick::Did(action) => {
                        stats
                            .counts
                            .iter_mut()
                            .zip(gauge.counts(Action(action)))
                            .for_each(|(sum, each)| *sum += each * count);
                        continue;
                    }
                };
                let age = (stamp.div_euclid(BUCKET) - bucket).max(0) as f32 * (BUCKET as f32 / DAY as f32);
                let (heat, count) = (gauge.heat(age, age), if is_fan { count } else { -count });
                (if is_fan { 0 } else { HOT }..HEATS).for_each(|i| stats.heat[i] += heat[i] * count as f32);
                stats.fans += count;
                stats.first = Some(stats.first.unwrap_or(i64::MAX).min(bucket * BUCKET));
            }
            stats
        };
        let mut items: Vec<(String, Stats)> = items.map(|(id, ticks)| (id.to_owned(), stats(ticks))).collect();
        if items.len() > MOST_ITEMS {
            items.select_nth_unstable_by(MOST_ITEMS, |a, b| b.1.heat[0].total_cmp(&a.1.heat[0]));
            items.truncate(MOST_ITEMS);
        }
        items.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Pulse { stamp, shards, items }
    }

    /// When a stored pulse was taken.
    pub fn stamp_of(bytes: &[u8]) -> Option<i64> {
        decode(bytes, "pulse").ok()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        encode(self)
    }
}

/// The knowledge's figures with the pulses added, the time at which they then stand, and the items that are new.
///
/// After a change of owners two pulses may speak for one shard, and the later one counts. One that is unreadable does not.
pub(crate) fn merged(known: &Knowledge, stock: &Stock, pulses: &[impl AsRef<[u8]>]) -> (Vec<Stats>, i64, Latecomers) {
    let mut pulses: Vec<Pulse> = pulses.iter().filter_map(|bytes| decode(bytes.as_ref(), "pulse").ok()).collect();
    pulses.sort_by_key(|pulse| std::cmp::Reverse(pulse.stamp));
    let mut spoken = 0;
    pulses.retain(|pulse| {
        let is_current = spoken & pulse.shards == 0;
        spoken |= if is_current { pulse.shards } else { 0 };
        is_current && !pulse.items.is_empty()
    });
    pulses.sort_by_key(|pulse| pulse.shards);

    let (as_of, mut stats, mut latecomers) =
        (known.reckoner.as_of, known.stats.clone(), Latecomers::after(stock.items.len()));
    let now = pulses.iter().map(|pulse| pulse.stamp).fold(as_of, i64::max);
    let (gap, silence) = ((now - as_of).min(LONGEST_GAP), (now - as_of - LONGEST_GAP).max(0));
    if gap > 0 {
        let kept = known.gauge.heat(gap as f32 / DAY as f32, gap as f32 / DAY as f32);
        stats.iter_mut().for_each(|stats| (0..HEATS).for_each(|i| stats.heat[i] *= kept[i]));
    }
    stats.resize(stock.items.len(), Stats::default());
    for (id, more) in pulses.iter().flat_map(|pulse| &pulse.items) {
        let known = known.find(id).or_else(|| stock.latecomers.find(id));
        let Some(item) =
            known.or_else(|| latecomers.find(id)).or_else(|| (more.fans > 0).then(|| latecomers.number(id)))
        else {
            continue;
        };
        stats.resize(stats.len().max(item as usize + 1), Stats::default());
        let stats = &mut stats[item as usize];
        (0..HEATS).for_each(|i| stats.heat[i] += more.heat[i]);
        stats.counts.iter_mut().zip(more.counts).for_each(|(sum, more)| *sum += more);
        (stats.fans, stats.first) = (stats.fans + more.fans, stats.first.or(more.first.map(|first| first - silence)));
    }
    (stats, as_of + gap, latecomers)
}
