//! One pass over everyone's events, for what is known of items: their heat, their counters, and who likes them together.
//!
//! Sums are whole numbers, so that threads and workers add them in any order to the same result.

use foldhash::HashMap;
use recoflow_als::{Csr, Peers};
use recoflow_data::log::{Action, Deed, Rule};
use recoflow_data::time::DAY;
use recoflow_data::vectorised;
use serde::{Deserialize, Serialize};

use crate::fade::fade;
use crate::together::{DEEPEST, together};
use crate::{Person, RankingSettings, Reckoner, Result};

/// Heat is a count of people, who fade with these half-lives in days: from their latest event, then from their first.
/// After those comes the heat of the hot list, in which a dislike counts against an item.
const HALF_LIVES: [f32; 7] = [1.0, 3.0, 10.0, 30.0, 300.0, 3.0, 14.0];
const FROM_FIRST: std::ops::Range<usize> = 5..7;
pub(crate) const HEATS: usize = 8;
pub(crate) const HOT: usize = 7;

const ONE: f32 = (1u64 << 30) as f32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub reads: u64,
    pub likes: u64,
    pub collections: u64,
}

/// Events that speak for an item, and then those of each counter. An undo takes one away.
pub(crate) type Counts = [i64; 4];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stats {
    pub heat: [f32; HEATS],
    /// People who like it, less those who dislike it.
    pub fans: i64,
    pub counts: Counts,
    /// The time of its first event.
    pub first: Option<i64>,
}

impl Stats {
    pub fn counters(&self) -> Counters {
        let [_, reads, likes, collections] = self.counts.map(|count| count.max(0) as u64);
        Counters { reads, likes, collections }
    }
}

/// How events become heat and counts.
#[derive(Clone, Debug)]
pub(crate) struct Gauge {
    /// Half-lives in a day.
    rates: [f32; HEATS],
    /// By action.
    counts: Vec<Counts>,
}

impl Gauge {
    pub fn new(rule: &Rule, settings: &RankingSettings, pace: f32) -> Gauge {
        let hot = settings
            .hot
            .half_life
            .map_or(7.0 * pace, |period| period.0.map_or(f32::INFINITY, |ms| ms as f32 / DAY as f32));
        let counted = ["view", "like", "favorite"].map(|name| rule.actions.find(name).map(Action::index));
        let counts = |action: Action| {
            let (sign, done) = (if action.is_undo() { -1 } else { 1 }, Action(action.0 & !1));
            // A log without actions is one of reads.
            let is_read = counted[0] == Some(done.index()) || done == Action::PLAIN;
            let is = |counter: usize| counted[counter] == Some(done.index());
            [rule.is_positive(done), is_read, is(1), is(2)].map(|holds| sign * i64::from(holds))
        };
        Gauge {
            rates: std::array::from_fn(|i| 1.0 / HALF_LIVES.get(i).map_or(hot, |days| days * pace)),
            counts: (0..=u8::MAX).map(|action| counts(Action(action))).collect(),
        }
    }

    #[inline(always)]
    pub fn counts(&self, action: Action) -> Counts {
        self.counts[usize::from(action.0)]
    }

    /// What one person who likes an item adds to its heat, given the days since their latest event and their first.
    #[inline(always)]
    pub fn heat(&self, age: f32, first_age: f32) -> [f32; HEATS] {
        std::array::from_fn(|i| fade(if FROM_FIRST.contains(&i) { first_age } else { age } * self.rates[i]))
    }
}

/// Heat, which is from 0 to 1, in units of one over [`ONE`]. A cast would check each for overflow, one by one.
#[inline(always)]
fn whole(heat: [f32; HEATS]) -> [i64; HEATS] {
    (wide::f32x8::from(heat) * ONE).fast_trunc_int().to_array().map(i64::from)
}

#[derive(Clone, Copy, Default)]
struct Sums {
    heat: [i64; HEATS],
    fans: i64,
    counts: Counts,
    /// The bits of the oldest age in days, and one.
    oldest: u32,
}

/// What some users, who follow each other in order, add to the knowledge of items.
pub struct Survey {
    pub(crate) gauge: Gauge,
    pub(crate) as_of: i64,
    pub(crate) pace: f32,
    sums: Vec<Sums>,
    /// Each user's latest liked items, and their ages. Absent if no source needs them.
    liked: Option<Csr>,
    /// The members of a segment who like an item, by the number of the segment above that of the item.
    pub(crate) members: HashMap<u64, u64>,
}

impl Survey {
    /// The bytes that a survey needs for each item.
    pub const ITEM_BYTES: usize = size_of::<Sums>();

    /// At a `pace` of 1 the log's next fortnight is to be foretold, and at 2 its next four weeks.
    pub fn new(reckoner: &Reckoner, settings: &RankingSettings, pace: f32, items: usize) -> Survey {
        Survey {
            gauge: Gauge::new(&reckoner.rule, settings, pace),
            as_of: reckoner.as_of,
            pace,
            sums: vec![Sums::default(); items],
            liked: (settings.method != crate::Ranking::Als).then(Csr::default),
            members: HashMap::default(),
        }
    }

    /// Adds someone, the events that they were reckoned from, and the number of their segment.
    pub fn add(&mut self, person: &Person, deeds: &[Deed], segment: Option<u32>) {
        vectorised(
            #[inline(always)]
            || self.add_to_sums(person, deeds, segment),
        );
        if let Some(liked) = &mut self.liked {
            person.latest(DEEPEST).iter().for_each(|visit| liked.push(visit.item, visit.age));
            liked.end_row();
        }
    }

    #[inline(always)]
    fn add_to_sums(&mut self, person: &Person, deeds: &[Deed], segment: Option<u32>) {
        for deed in deeds {
            let (counts, more) = (&mut self.sums[deed.item as usize].counts, self.gauge.counts(deed.action));
            (0..more.len()).for_each(|i| counts[i] += more[i]);
        }
        for visit in &person.visits {
            let (sums, heat) = (&mut self.sums[visit.item as usize], self.gauge.heat(visit.age, visit.first_age));
            let heat = whole(heat);
            sums.oldest = sums.oldest.max(visit.first_age.to_bits() + 1);
            if visit.rating > 0.0 {
                (0..HEATS).for_each(|i| sums.heat[i] += heat[i]);
                sums.fans += 1;
                if let Some(segment) = segment {
                    *self.members.entry(u64::from(segment) << 32 | u64::from(visit.item)).or_default() +=
                        heat[3] as u64 + 1;
                }
            } else if visit.rating < 0.0 {
                (sums.heat[HOT], sums.fans) = (sums.heat[HOT] - heat[HOT], sums.fans - 1);
            }
        }
    }

    /// Adds the users who come next.
    pub fn append(mut self, next: Survey) -> Survey {
        for (sums, more) in self.sums.iter_mut().zip(&next.sums) {
            (0..HEATS).for_each(|i| sums.heat[i] += more.heat[i]);
            (0..more.counts.len()).for_each(|i| sums.counts[i] += more.counts[i]);
            (sums.fans, sums.oldest) = (sums.fans + more.fans, sums.oldest.max(more.oldest));
        }
        next.members.into_iter().for_each(|(key, count)| *self.members.entry(key).or_default() += count);
        self.liked = self.liked.zip(next.liked).map(|(first, next)| Csr::concat(vec![first, next]));
        self
    }

    /// Every item's figures, over all workers.
    pub(crate) fn stats(&self, peers: &impl Peers) -> Result<Vec<Stats>> {
        let words = |sums: &Sums| sums.heat.into_iter().chain([sums.fans]).chain(sums.counts);
        let totals = peers.total(self.sums.iter().flat_map(words).collect())?;
        let oldest = peers.gather(self.sums.iter().map(|sums| sums.oldest).collect())?;
        let stats = |(item, totals): (usize, &[i64; HEATS + 5])| {
            let age = oldest.iter().map(|theirs| theirs[item]).max().and_then(|bits| bits.checked_sub(1));
            Stats {
                heat: std::array::from_fn(|i| totals[i] as f32 / ONE),
                fans: totals[HEATS],
                counts: std::array::from_fn(|i| totals[HEATS + 1 + i]),
                first: age.map(|bits| self.as_of - (f64::from(f32::from_bits(bits)) * DAY as f64) as i64),
            }
        };
        Ok(totals.as_chunks().0.iter().enumerate().map(stats).collect())
    }

    pub(crate) fn together(&mut self, peers: &impl Peers, wanted: &[bool]) -> Result<[Csr; 2]> {
        self.liked.take().map_or_else(|| Ok(Default::default()), |liked| together(peers, &liked, wanted, self.pace))
    }
}
