//! The rule at an as-of time: from tallies, or straight from events, to ratings.

use super::arithmetic::{ln_1p, power_of_two};
use super::tally::{ERA, Entry, UNIT, Worth};
use super::{Action, Damping, Rule, Tally};
use crate::time::Period;
use crate::vectorised::mapped;

/// A pair that is kept never decays below this, so that it stays liked or disliked.
const SMALLEST: f64 = 1e-20;

/// This many actions, which is more than the usual ones, are added up in a place of their own.
const SLOTS: usize = 16;

#[derive(Clone, Copy)]
pub struct Rater<'a> {
    rule: &'a Rule,
    half_life: Period,
    is_damped: bool,
    as_of: i64,
    half_lives: i64,
    per_unit: f64,
}

impl<'a> Rater<'a> {
    pub(super) fn new(rule: &'a Rule, as_of: i64) -> Self {
        let (half_life, is_damped) = (rule.settings.half_life, rule.settings.damping == Damping::Log);
        let now = Worth::at(as_of, half_life);
        Rater {
            rule,
            half_life,
            is_damped,
            as_of,
            half_lives: now.half_lives,
            per_unit: 1.0 / (now.mantissa as f64 * UNIT as f64),
        }
    }

    /// The rating of a tally with no event after the as-of time. A pair whose events were all undone has none.
    #[inline(always)]
    pub fn rating(&self, tally: &Tally) -> Option<f32> {
        tally.rated.map(|(_, rating)| rating).or_else(|| Some(self.damped(self.sum(tally)?)))
    }

    /// The ratings of consecutive runs of events, which end at `ends`, with NaN for a run that has none.
    ///
    /// All are first taken for lone, plain events, in loops without branches. Tallies then put the others right.
    /// `parts` gives an event's action, time and amount.
    pub fn ratings<E>(&self, events: &[E], parts: impl Fn(&E) -> (Action, i64, f32), ends: &[u32]) -> Vec<f32> {
        if events.len() == ends.len() && events.iter().all(|event| parts(event).0 == Action::RATED) {
            return events.iter().map(|event| parts(event).2 + 0.0).collect();
        }
        // The loops get copies, which nothing that they write can change.
        let (rater, times) = (*self, Vec::from_iter(events.iter().map(|event| parts(event).1)));
        let worths = mapped(&times, move |&time| rater.worth(time));
        let decayed = mapped(&worths, move |&Worth { half_lives, mantissa }| {
            let within = half_lives.rem_euclid(ERA);
            (mantissa * UNIT) as i64 as f64 * power_of_two(within) * rater.decay(half_lives - within)
        });
        let (mut sums, mut others, mut count, mut start) = (vec![0.0; ends.len()], vec![[0; 2]; ends.len()], 0, 0);
        for ((&end, sum), run) in ends.iter().zip(&mut sums).zip(0..) {
            let (action, _, amount) = parts(&events[start as usize]);
            *sum = self.rule.lone_weights[usize::from(action.0)] * self.per_unit * decayed[start as usize];
            others[count] = [run, start];
            (count, start) = (count + usize::from((end - start > 1) | sum.is_nan() | (amount != 1.0)), end);
        }
        let (mut tally, mut given, mut slots) = (Tally::default(), Vec::new(), [Entry::default(); SLOTS]);
        for [run, start] in others[..count].iter().map(|other| other.map(|at| at as usize)) {
            let own = start..ends[run] as usize;
            let own = || events[own.clone()].iter().map(&parts).zip(&worths[own.clone()]);
            let entry = |action, worth: &Worth, amount| Entry::of(&self.rule.settings, action, *worth, amount);
            let entries = own().map(|((action, _, amount), worth)| entry(action, worth, amount));
            if let Some(sum) = self.sum_in_slots(entries, &mut slots) {
                sums[run] = sum;
                continue;
            }
            tally.clear();
            for ((action, time, amount), worth) in own() {
                match action {
                    Action::RATED => tally.rate((time, amount)),
                    _ => tally.add_entry(entry(action, worth, amount)),
                }
            }
            given.extend(tally.rated.map(|(_, rating)| (run, rating)));
            sums[run] = self.sum(&tally).unwrap_or(f64::NAN);
        }
        let mut ratings = mapped(&sums, move |&sum| rater.damped(sum));
        given.into_iter().for_each(|(run, rating)| ratings[run] = rating);
        ratings
    }

    /// What [`Self::sum`] gives, or NaN, without a search for each event's place. That needs one era, and no rating.
    /// The `slots` are empty before and after.
    #[inline(always)]
    fn sum_in_slots(&self, entries: impl Iterator<Item = Entry>, slots: &mut [Entry; SLOTS]) -> Option<f64> {
        let (mut filled, mut eras, mut actions) = (0u32, [i64::MAX, i64::MIN], 0);
        for entry in entries {
            let slot = usize::from(entry.action) % SLOTS;
            slots[slot].add(entry);
            (filled, actions) = (filled | 1 << slot, actions | usize::from(entry.action));
            eras = [eras[0].min(entry.era), eras[1].max(entry.era)];
        }
        let (fits, mut sum) = (actions < SLOTS && eras[0] == eras[1], None);
        while filled != 0 {
            let action = filled.trailing_zeros() as u8;
            let entry = Entry { action, era: eras[0], ..std::mem::take(&mut slots[usize::from(action) % SLOTS]) };
            if fits && let Some(part) = self.weigh(&[entry]) {
                sum = Some(sum.map_or(part, |sum| sum + part));
            }
            filled &= filled - 1;
        }
        fits.then(|| sum.unwrap_or(f64::NAN))
    }

    #[inline(always)]
    fn worth(&self, time: i64) -> Worth {
        Worth::at(time.min(self.as_of), self.half_life)
    }

    /// The floor keeps the sign of events that are very many half-lives old.
    #[inline(always)]
    fn decay(&self, half_lives: i64) -> f64 {
        power_of_two((half_lives - self.half_lives).clamp(-800, 0))
    }

    #[inline(always)]
    fn sum(&self, tally: &Tally) -> Option<f64> {
        tally.entries.chunk_by(|a, b| a.action == b.action).filter_map(|eras| self.weigh(eras)).reduce(|a, b| a + b)
    }

    /// What one action adds, unless all of it was undone.
    #[inline(always)]
    fn weigh(&self, eras: &[Entry]) -> Option<f64> {
        let (mut events, mut units, mut undone, mut decayed) = (0u64, 0u64, 0u64, 0.0);
        for entry in eras {
            events += entry.events;
            (units, undone) = (units.saturating_add(entry.units), undone.saturating_add(entry.undone));
            // In halves, since converting 128 bits is a slow library call.
            let sum = (entry.sum >> 64) as u64 as f64 * (1u128 << 64) as f64 + entry.sum as u64 as f64;
            decayed += sum * self.decay(entry.era * ERA);
        }
        if units <= undone {
            return None;
        }
        let (action, rule) = (usize::from(eras[0].action), self.rule);
        let mut kept = if undone == 0 { 1.0 } else { (units - undone) as f64 / units as f64 };
        if rule.caps[action].is_finite() {
            let count = if rule.settings.multiply_by_quantity { units as f64 / UNIT as f64 } else { events as f64 };
            if kept * count > rule.caps[action] {
                kept = rule.caps[action] / count;
            }
        }
        Some(rule.actions.weights[action] * self.per_unit * kept * decayed)
    }

    /// NaN stays NaN.
    #[inline(always)]
    fn damped(&self, sum: f64) -> f32 {
        let size = if self.is_damped { ln_1p(sum.abs()) } else { sum.abs() };
        (if sum == 0.0 { 0.0 } else { size.clamp(SMALLEST, 1e30).copysign(sum) }) as f32
    }
}

/// Where each run of events with the same key ends, for [`Rater::ratings`].
#[inline(always)]
pub fn run_ends<E, K: PartialEq>(events: &[E], key: impl Fn(&E) -> K) -> Vec<u32> {
    let (mut ends, mut count) = (vec![0; events.len()], 0);
    for (two, end) in events.windows(2).zip(1..) {
        ends[count] = end;
        count += usize::from(key(&two[0]) != key(&two[1]));
    }
    ends.truncate(count);
    ends.extend((!events.is_empty()).then_some(events.len() as u32));
    ends
}
