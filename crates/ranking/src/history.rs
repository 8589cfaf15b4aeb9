//! What one person did: from their events to visits, and the record of it that a generation keeps.

use std::collections::VecDeque;

use recoflow_data::log::{Action, Deed, NO_TIME, Rater, RatingSettings, Rule, Tally, run_ends};
use recoflow_data::time::DAY;
use serde::{Deserialize, Serialize};

use crate::{Person, RankingSettings, Result, Visit, decode, encode};

/// Up to this many events of a pair take less room than their tally.
const FEW_EVENTS: usize = 3;

/// What a stranger's absence is taken for, in days.
const UNKNOWN_ABSENCE: f32 = 30.0;

/// All the events of a person and an item, added up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Pair {
    tally: Tally,
    /// The first event, the latest, and the latest that makes the item seen.
    times: Option<[i64; 3]>,
}

/// [`Pair::times`] before any event.
const NEVER: [i64; 3] = [i64::MAX, i64::MIN, NO_TIME];

/// What an item's events show without a tally.
#[derive(Clone, Copy)]
struct Trace {
    times: [i64; 3],
    has_undo: bool,
    is_rated: bool,
    has_dislike: bool,
}

/// Items are given as steps from the one before, and times as milliseconds before the as-of time.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    segment: Option<String>,
    frequent: Option<Vec<u32>>,
    deeds: Vec<(u32, u8, u64, Option<f32>)>,
    pairs: Vec<(u32, Pair)>,
}

/// The rating rule and the rule of what is seen, ready for use.
#[derive(Clone, Debug)]
pub struct Reckoner {
    pub rule: Rule,
    pub as_of: i64,
    /// One bit for each action's index.
    seen: u128,
    return_after: Option<i64>,
}

impl Reckoner {
    pub fn new(rating: &RatingSettings, ranking: &RankingSettings, as_of: i64) -> Result<Reckoner> {
        let (rule, mut seen) = (Rule::new(rating)?, if ranking.seen.is_none() { u128::MAX } else { 0 });
        for name in ranking.seen.iter().flatten() {
            let action = if name == "rating" { Action::RATED } else { rule.actions.require(name, "seen")? };
            seen |= 1 << action.index();
        }
        Ok(Reckoner { rule, as_of, seen, return_after: ranking.return_after.0 })
    }

    fn makes_seen(&self, action: usize) -> bool {
        self.seen >> action & 1 == 1
    }

    /// An event without a time is at the as-of time.
    fn time_of(&self, deed: &Deed) -> i64 {
        if deed.time == NO_TIME { self.as_of } else { deed.time }
    }

    fn add(&self, pair: &mut Pair, deeds: &[Deed], as_of: i64) {
        for deed in deeds {
            pair.tally.add(&self.rule.settings, deed.action, self.time_of(deed), as_of, deed.amount);
        }
        let done = deeds.iter().filter(|deed| !deed.action.is_undo());
        pair.times = done.fold(pair.times, |times, deed| Some(self.times(times.unwrap_or(NEVER), deed)));
    }

    /// [`Pair::times`], after one more event.
    #[inline(always)]
    fn times(&self, [first, latest, seen]: [i64; 3], deed: &Deed) -> [i64; 3] {
        let time = self.time_of(deed);
        let seen_at = std::hint::select_unpredictable(self.makes_seen(deed.action.index()), time, NO_TIME);
        [first.min(time), latest.max(time), seen.max(seen_at)]
    }

    /// One for each of the `count` items of `deeds`. How many events an item has is too random to branch on.
    fn traces(&self, deeds: &[Deed], count: usize) -> Vec<Trace> {
        let mut traces = vec![Trace { times: NEVER, has_undo: false, is_rated: false, has_dislike: false }; count];
        let (mut at, mut item) = (0, deeds.first().map_or(0, |first| first.item));
        for deed in deeds {
            at += usize::from(std::mem::replace(&mut item, deed.item) != deed.item);
            let (trace, is_rating) = (&mut traces[at], deed.action == Action::RATED);
            trace.times = self.times(trace.times, deed);
            trace.has_undo |= deed.action.is_undo();
            trace.is_rated |= is_rating;
            trace.has_dislike |= !is_rating && !deed.action.is_undo() && self.rule.is_negative(deed.action.index());
        }
        traces
    }

    #[inline(always)]
    fn visit(
        &self,
        item: u32,
        (rating, has_dislike): (f32, bool),
        [first, latest]: [i64; 2],
        seen: Option<i64>,
        as_of: i64,
    ) -> Visit {
        let age = |time: i64| (as_of - time).max(0) as f32 / DAY as f32;
        let is_disliked = has_dislike || rating < 0.0;
        let seen_until = match (seen, self.return_after) {
            _ if is_disliked => i64::MAX,
            (None, _) => i64::MIN,
            (Some(time), after) => after.map_or(i64::MAX, |after| time.min(as_of) + after),
        };
        Visit { item, rating, age: age(latest), first_age: age(first), is_disliked, seen_until }
    }

    fn visit_of(&self, rater: &Rater<'_>, item: u32, pair: &Pair, as_of: i64) -> Option<Visit> {
        let (rating, [first, latest, seen]) = (rater.rating(&pair.tally)?, pair.times?);
        let is_seen = self.seen == u128::MAX
            || (pair.tally.is_rated() && self.makes_seen(Action::RATED.index()))
            || pair.tally.standing().any(|(action, _)| self.makes_seen(action));
        let has_dislike =
            !pair.tally.is_rated() && pair.tally.standing().any(|(action, _)| self.rule.is_negative(action));
        Some(self.visit(item, (rating, has_dislike), [first, latest], is_seen.then_some(seen), as_of))
    }

    /// Both are in order of item.
    fn visits(&self, deeds: &[Deed], pairs: Vec<(u32, Pair)>, as_of: i64) -> Vec<Visit> {
        let (rater, mut visits) = (self.rule.at(as_of), Vec::with_capacity(deeds.len() + pairs.len()));
        let mut pairs = VecDeque::from(pairs);
        let ends = run_ends(deeds, |deed| deed.item);
        let ratings = rater.ratings(deeds, |deed| (deed.action, self.time_of(deed), deed.amount), &ends);
        let mut start = 0;
        for ((&end, rating), trace) in ends.iter().zip(ratings).zip(self.traces(deeds, ends.len())) {
            let deeds = &deeds[std::mem::replace(&mut start, end as usize)..end as usize];
            let item = deeds[0].item;
            while let Some((earlier, pair)) = pairs.pop_front_if(|(other, _)| *other < item) {
                visits.extend(self.visit_of(&rater, earlier, &pair, as_of));
            }
            let summed = pairs.pop_front_if(|(other, _)| *other == item).map(|(_, pair)| pair);
            if summed.is_some() || trace.has_undo {
                let mut pair = summed.unwrap_or_default();
                self.add(&mut pair, deeds, as_of);
                visits.extend(self.visit_of(&rater, item, &pair, as_of));
            } else {
                // With nothing undone every event stands, so no tally is needed to tell which do.
                let ([first, latest, seen], has_dislike) = (trace.times, trace.has_dislike && !trace.is_rated);
                let seen = Some(seen).filter(|&at| at != NO_TIME);
                visits.push(self.visit(item, (rating, has_dislike), [first, latest], seen, as_of));
            }
        }
        visits.extend(pairs.into_iter().filter_map(|(item, pair)| self.visit_of(&rater, item, &pair, as_of)));
        visits
    }

    /// Someone at the as-of time, from their events in order of item.
    pub fn person(&self, deeds: &[Deed]) -> Person {
        Person { visits: self.visits(deeds, Vec::new(), self.as_of), clock: Some(self.as_of), ..Person::default() }
    }

    /// What a generation keeps of someone, so that later events can be added to theirs.
    pub fn record(&self, person: &Person, deeds: &[Deed]) -> Vec<u8> {
        let (segment, frequent) = (person.segment.clone(), person.frequent.clone());
        let (mut record, mut last) =
            (Record { segment, frequent, deeds: Vec::with_capacity(deeds.len()), pairs: Vec::new() }, [0; 2]);
        for deeds in deeds.chunk_by(|a, b| a.item == b.item) {
            let item = deeds[0].item;
            if deeds.len() > FEW_EVENTS || deeds.iter().any(|deed| deed.time > self.as_of) {
                let mut pair = Pair::default();
                self.add(&mut pair, deeds, self.as_of);
                record.pairs.push((item - std::mem::replace(&mut last[1], item), pair));
                continue;
            }
            for deed in deeds {
                let (step, before) = (item - std::mem::replace(&mut last[0], item), self.as_of - self.time_of(deed));
                record.deeds.push((step, deed.action.0, before as u64, Some(deed.amount).filter(|&x| x != 1.0)));
            }
        }
        encode(&record)
    }

    /// Someone from their record, which may be empty, and the `recent` events that came after it.
    ///
    /// They are rated as of their newest event. If that is more than `longest_gap` after the as-of time, the silence
    /// between is taken out, so that it does not decay their tastes away.
    pub(crate) fn revive(&self, record: &[u8], recent: &[Deed], longest_gap: i64) -> Result<Person> {
        let record: Record = if record.is_empty() { Record::default() } else { decode(record, "history")? };
        let Record { segment, frequent, deeds, mut pairs } = record;
        let mut item = 0u32;
        let deed = |(step, action, before, amount): (u32, u8, u64, Option<f32>)| {
            item = item.saturating_add(step);
            Deed {
                item,
                action: Action(action),
                time: self.as_of - before.min(1 << 50) as i64,
                amount: amount.unwrap_or(1.0),
            }
        };
        let mut deeds: Vec<Deed> = deeds.into_iter().map(deed).collect();
        pairs.iter_mut().fold(0u32, |item, (step, _)| {
            *step = item.saturating_add(*step);
            *step
        });

        let trained =
            deeds.iter().map(|deed| deed.time).chain(pairs.iter().filter_map(|(_, pair)| Some(pair.times?[1]))).max();
        let absence = (!recent.is_empty())
            .then(|| trained.map_or(UNKNOWN_ABSENCE, |latest| (self.as_of - latest).max(0) as f32 / DAY as f32));
        let newest = recent.iter().map(|deed| deed.time).fold(self.as_of, i64::max);
        let silence = (newest - self.as_of - longest_gap).max(0);
        let closer = |deed: &Deed| Deed { time: (deed.time - silence).max(deed.time.min(self.as_of)), ..*deed };
        deeds.extend(recent.iter().map(closer));
        deeds.sort_by_key(|deed| deed.item);
        let knows = |action: usize| self.rule.has_action(action);
        if !deeds.iter().all(|deed| knows(deed.action.index()) || deed.action == Action::RATED)
            || !pairs.iter().all(|(_, pair)| pair.tally.standing().all(|(action, _)| knows(action)))
        {
            return Err(crate::Error::Unreadable("history"));
        }
        let mut visits = self.visits(&deeds, pairs, newest - silence);
        visits.iter_mut().for_each(|visit| visit.seen_until = visit.seen_until.saturating_add(silence));

        let person = Person { visits, segment, frequent, touched: None, absence, clock: None };
        let is_liked =
            |deed: &&Deed| self.rule.is_positive(deed.action) && person.visit(deed.item).is_some_and(Visit::is_liked);
        let touched = recent.iter().filter(is_liked).max_by_key(|deed| deed.time).map(|deed| deed.item);
        Ok(Person { touched, ..person })
    }
}
