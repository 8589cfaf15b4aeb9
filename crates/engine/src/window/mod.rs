//! The stream's window: each active user's latest events, and each item's counts, kept current by a differential
//! dataflow as events arrive, come again, are undone, are taken over by a generation, or age out.

mod flow;
mod names;

use std::collections::BTreeMap;

use foldhash::HashMap;
use recoflow_data::log::{Action, Rule};
use recoflow_ranking::{Recent, Tick};

use self::flow::{Change, Flow, Moment};
use self::names::Names;

/// An event as it enters the window.
pub struct Incoming<'a, T> {
    pub user: &'a str,
    pub item: &'a str,
    pub action: Action,
    pub time: i64,
    pub amount: f32,
    /// Events that have the same identity, user, item and action are one.
    pub identity: u64,
    /// The generation has counted it, so it only keeps its repeats from counting.
    pub is_counted: bool,
    /// What the caller needs to tell that again for another generation.
    pub tag: T,
}

struct Held<T> {
    user: u32,
    item: u32,
    moment: Moment,
    tag: T,
}

/// What counts of one user, in order of time: the time, the item, the action and the amount's bits.
type Behaviour = Vec<(i64, u32, u8, u32)>;

pub struct Window<T> {
    flow: Flow,
    /// By the second of their time.
    held: BTreeMap<i64, Vec<Held<T>>>,
    users: Names,
    items: Names,
    behaviour: HashMap<u32, Behaviour>,
    ticks: HashMap<u32, BTreeMap<Tick, i64>>,
    /// The names of events that have left, which stay in use until the dataflow has said so.
    leaving: Vec<(u32, u32)>,
}

impl<T> Window<T> {
    pub fn new(rule: &Rule) -> Window<T> {
        let (held, users, items, behaviour, ticks, leaving) = Default::default();
        Window { flow: Flow::new(rule), held, users, items, behaviour, ticks, leaving }
    }

    pub fn insert(
        &mut self,
        Incoming { user, item, action, time, amount, identity, is_counted, tag }: Incoming<'_, T>,
    ) {
        let (user, item) = (self.users.hold(user), self.items.hold(item));
        let moment = Moment { action: action.0, identity, is_new: !is_counted, time, amount: amount.to_bits() };
        self.flow.update((user, item), moment, 1);
        self.held.entry(time.div_euclid(1000)).or_default().push(Held { user, item, moment, tag });
    }

    fn retract(flow: &mut Flow, leaving: &mut Vec<(u32, u32)>, held: &Held<T>) {
        flow.update((held.user, held.item), held.moment, -1);
        leaving.push((held.user, held.item));
    }

    /// Lets the events go whose second ended before `time`.
    pub fn expire(&mut self, time: i64) {
        while let Some(oldest) = self.held.first_entry().filter(|oldest| *oldest.key() < time.div_euclid(1000)) {
            oldest.remove().iter().for_each(|held| Window::retract(&mut self.flow, &mut self.leaving, held));
        }
    }

    /// Asks of every event whether it is counted now, or should go if the answer is nothing.
    pub fn review(&mut self, mut is_counted: impl FnMut(&T) -> Option<bool>) {
        let mut keeps = |held: &mut Held<T>| match is_counted(&held.tag) {
            Some(is_counted) if is_counted == held.moment.is_new => {
                self.flow.update((held.user, held.item), held.moment, -1);
                held.moment.is_new = !is_counted;
                self.flow.update((held.user, held.item), held.moment, 1);
                true
            }
            Some(_) => true,
            None => {
                Window::retract(&mut self.flow, &mut self.leaving, held);
                false
            }
        };
        self.held.retain(|_, second| {
            second.retain_mut(&mut keeps);
            !second.is_empty()
        });
    }

    /// Works until all changes so far have had their effect, and calls `changed` with each user whose events differ.
    /// Returns whether any count differs.
    pub fn settle(&mut self, mut changed: impl FnMut(&str)) -> bool {
        let (mut changes, mut users) = (self.flow.settle(), Vec::new());
        let has_changed = !changes.is_empty();
        changes.sort_unstable();
        for ((user, item), change, count) in changes {
            match change {
                Change::Tick(tick) => {
                    let ticks = self.ticks.entry(item).or_default();
                    *ticks.entry(tick).or_default() += count as i64;
                    if ticks[&tick] == 0 && ticks.remove(&tick).is_some() && ticks.is_empty() {
                        self.ticks.remove(&item);
                    }
                }
                Change::Deed(time, action, amount) => {
                    let (behaviour, deed) = (self.behaviour.entry(user).or_default(), (time, item, action, amount));
                    let at = behaviour.partition_point(|known| *known < deed);
                    behaviour
                        .splice(at..at + (-count).max(0) as usize, std::iter::repeat_n(deed, count.max(0) as usize));
                    users.extend(Some(user).filter(|user| users.last() != Some(user)));
                }
            }
        }
        for user in users {
            changed(self.users.name(user));
            if self.behaviour[&user].is_empty() {
                self.behaviour.remove(&user);
            }
        }
        for (user, item) in self.leaving.drain(..) {
            self.users.release(user);
            self.items.release(item);
        }
        has_changed
    }

    /// A user's events that the generation has not counted, in an order that does not depend on their arrival.
    pub fn recent(&self, user: &str) -> Vec<Recent<'_>> {
        let behaviour = self.users.find(user).and_then(|user| self.behaviour.get(&user));
        let recent = |&(time, item, action, amount): &(i64, u32, u8, u32)| Recent {
            item: self.items.name(item),
            action,
            time,
            amount: f32::from_bits(amount),
        };
        let mut recent: Vec<Recent<'_>> = behaviour.into_iter().flatten().map(recent).collect();
        recent.chunk_by_mut(|a, b| a.time == b.time).for_each(|same| same.sort_by_key(|event| event.item));
        recent
    }

    /// The users who have such events, and the time of each one's latest.
    pub fn active(&self) -> impl Iterator<Item = (&str, i64)> {
        self.behaviour.iter().filter_map(|(&user, behaviour)| Some((self.users.name(user), behaviour.last()?.0)))
    }

    /// What those events count for each item.
    pub fn ticks(&self) -> impl Iterator<Item = (&str, impl Iterator<Item = (Tick, i64)>)> {
        self.ticks
            .iter()
            .map(|(&item, ticks)| (self.items.name(item), ticks.iter().map(|(tick, count)| (*tick, *count))))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_count_through_repeats_reviews_and_expiry() {
        let (mut random, rule) = (fastrand::Rng::with_seed(1), Rule::new(&Default::default()).unwrap());
        let (mut window, mut all, mut counted) = (Window::new(&rule), Vec::<(String, String, u64, i64)>::new(), 0);
        for second in 0..300 {
            for _ in 0..random.usize(..8) {
                let new =
                    (format!("u{}", second / 20 + random.i64(0..4)), format!("i{}", random.u8(..5)), random.u64(1..4));
                let ((user, item, identity), time) = (new, (second + random.i64(0..5)) * 1000);
                let (action, is_counted, tag) = (Action::PLAIN, time < counted, time);
                window.insert(Incoming {
                    user: &user,
                    item: &item,
                    action,
                    time,
                    amount: 1.0,
                    identity,
                    is_counted,
                    tag,
                });
                all.push((user, item, identity, time));
            }
            if second % 7 == 0 {
                counted = (second - random.i64(0..40)) * 1000;
                window.review(|&time| Some(time < counted));
            }
            window.expire((second - 30) * 1000);
            window.settle(|_| {});
            all.retain(|(.., time)| *time >= (second - 30) * 1000);

            all.sort();
            let firsts = all.chunk_by(|a, b| (&a.0, &a.1, a.2) == (&b.0, &b.1, b.2)).map(|same| &same[0]);
            let mut expected = Vec::from_iter(
                firsts.filter(|event| event.3 >= counted).map(|(user, item, _, time)| (&**user, *time, &**item)),
            );
            let mut found = Vec::from_iter(window.active().flat_map(|(user, _)| {
                window.recent(user).into_iter().map(move |event| (user, event.time, event.item))
            }));
            expected.sort();
            found.sort();
            assert_eq!(found, expected);
            let total = |is_wanted: fn(Tick) -> bool| {
                window
                    .ticks()
                    .flat_map(|(_, ticks)| ticks)
                    .filter(|(tick, _)| is_wanted(*tick))
                    .map(|(_, count)| count as usize)
                    .sum::<usize>()
            };
            let pairs = BTreeSet::from_iter(expected.iter().map(|(user, _, item)| (user, item))).len();
            assert_eq!(
                [total(|tick| matches!(tick, Tick::Did(_))), total(|tick| matches!(tick, Tick::Fan(_)))],
                [expected.len(), pairs]
            );
        }
        window.expire(i64::MAX);
        window.settle(|_| {});
        assert!(window.behaviour.is_empty() && window.ticks.is_empty() && window.users.find("u15").is_none());
    }
}
