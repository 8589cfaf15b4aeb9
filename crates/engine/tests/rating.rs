//! The rating dataflow against a plain loop.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use fastrand::Rng;
use recoflow_data::log::{Account, Damping, Log, RatingSettings, Rule};
use recoflow_data::read::Source;
use recoflow_data::time::{DAY, Period};
use recoflow_engine::Team;
use recoflow_engine::rating::{AsOf, Cut, Events, Pairs};

const END: i64 = 20_000 * DAY;
const ACTIONS: [(&str, f64); 4] = [("view", 1.0), ("cart", 3.0), ("purchase", 5.0), ("dislike", -3.0)];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    time: i64,
    user: u32,
    item: u32,
    action: usize,
    quantity: i32,
    id: Option<u32>,
}

type Table = BTreeMap<(String, String), f32>;

/// Both short and long ids, which travel differently.
fn id(number: u32) -> String {
    if number.is_multiple_of(2) { number.to_string() } else { format!("a-longer-id-{number}") }
}

fn plain(mut events: Vec<Event>, settings: &RatingSettings, cut: &Cut) -> (BTreeMap<(String, String), f64>, u64) {
    events.sort_by_key(|event| (event.time, event.quantity.abs()));
    let mut known = BTreeSet::new();
    events.retain(|event| {
        event.id.is_none() || known.insert((event.id, event.user, event.item, event.action, event.quantity < 0))
    });
    events.retain(|event| (cut.from..=cut.as_of.until).contains(&event.time));
    if let (Some(most), Some(period)) = (settings.robot_events, settings.robot_period.0) {
        let burst = |first: &Event| {
            events
                .iter()
                .filter(|e| e.user == first.user && (first.time..first.time + period).contains(&e.time))
                .count()
        };
        let robots: BTreeSet<u32> =
            events.iter().filter(|event| burst(event) > most as usize).map(|event| event.user).collect();
        events.retain(|event| !robots.contains(&event.user));
    }
    let mut pairs = BTreeMap::<(u32, u32), Vec<Event>>::new();
    events.iter().for_each(|event| pairs.entry((event.user, event.item)).or_default().push(*event));

    let rating = |events: &Vec<Event>| {
        let of_action = |(action, (name, weight)): (usize, &(&str, f64))| {
            let all = events.iter().filter(|event| event.action == action);
            let (net, done) = (
                all.clone().map(|event| f64::from(event.quantity)).sum::<f64>(),
                all.filter(|event| event.quantity > 0),
            );
            let times = |event: &Event| if settings.multiply_by_quantity { f64::from(event.quantity) } else { 1.0 };
            let decay = |event: &Event| {
                settings.half_life.0.map_or(1.0, |half| 0.5f64.powf((cut.as_of.time - event.time) as f64 / half as f64))
            };
            let kept = net / done.clone().map(|event| f64::from(event.quantity)).sum::<f64>();
            let capped =
                settings.caps.get(*name).map_or(kept, |cap| kept.min(cap / done.clone().map(times).sum::<f64>()));
            (net > 0.0).then(|| weight * capped * done.map(|event| times(event) * decay(event)).sum::<f64>())
        };
        let sum = ACTIONS.iter().enumerate().filter_map(of_action).reduce(|a, b| a + b)?;
        Some(if settings.damping == Damping::Log { sum.abs().ln_1p().copysign(sum) } else { sum })
    };
    let mut ratings: BTreeMap<_, f64> =
        pairs.iter().filter_map(|(pair, events)| Some((*pair, rating(events)?))).collect();
    let mut used = events.len() as u64;
    let is_rare = |ratings: &BTreeMap<(u32, u32), f64>, (user, item): (u32, u32)| {
        let has = |least: u32, same: &dyn Fn(&&(u32, u32)) -> bool| {
            least <= 1 || ratings.keys().filter(same).count() >= least as usize
        };
        !has(settings.min_user_items, &|pair| pair.0 == user) || !has(settings.min_item_users, &|pair| pair.1 == item)
    };
    while let Some(pair) = ratings.keys().copied().find(|&pair| is_rare(&ratings, pair)) {
        ratings.remove(&pair);
        used -= pairs[&pair].len() as u64;
    }
    (ratings.into_iter().map(|((user, item), rating)| ((id(user), id(item)), rating)).collect(), used)
}

fn dataflow(events: &[Event], settings: &RatingSettings, cut: Cut, threads: usize, memory: usize) -> (Table, Account) {
    let folder = tempfile::tempdir().unwrap();
    for (part, events) in events.chunks(events.len() / 3 + 1).enumerate() {
        let has_ids = events.iter().any(|event| event.id.is_some());
        let mut text = format!("user,item,action,time,quantity,{}\n", if has_ids { "event_id" } else { "note" });
        for Event { time, user, item, action, quantity, id: event_id } in events {
            let event_id = event_id.map(|number| number.to_string()).unwrap_or_default();
            writeln!(text, "{},{},{},{time},{quantity},{event_id}", id(*user), id(*item), ACTIONS[*action].0).unwrap();
        }
        std::fs::write(folder.path().join(format!("{part}.csv")), text).unwrap();
    }
    let (log, rule) =
        (Log::pin(&[Source::at([folder.path().display()])], false).unwrap(), Rule::new(settings).unwrap());
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
        let team = Team::alone(Default::default());
        let rated = Events::read(&team, &log, &rule, folder.path(), memory)
            .unwrap()
            .index(&team, &[])
            .unwrap()
            .into_ratings(&team, &rule, &cut)
            .unwrap();
        let (ratings, mut table) = (&rated.ratings, Table::new());
        for (user, row) in ratings.users.iter().zip(ratings.matrix.iter()) {
            table.extend(
                row.iter()
                    .map(|(item, rating)| ((user.to_owned(), ratings.items.get(item as usize).to_owned()), rating)),
            );
        }
        (table, rated.totals.account)
    })
}

fn check(random: &mut Rng, mut events: Vec<Event>, settings: &RatingSettings, threads: &[usize]) {
    let time = END - random.i64(0..5 * DAY);
    let cut = Cut {
        from: END - random.i64(50..120) * DAY,
        as_of: AsOf { time, until: time, strays: None },
        pairs: Pairs::All,
        sample: 1,
    };
    let ((expected, used), mut first) = (plain(events.clone(), settings, &cut), None);
    for &threads in threads {
        random.shuffle(&mut events);
        let (found, account) = dataflow(&events, settings, cut, threads, if threads % 2 == 0 { 0 } else { usize::MAX });
        assert!(found.keys().eq(expected.keys()), "{settings:?}");
        for (found, expected) in found.values().zip(expected.values()) {
            assert!(
                (f64::from(*found) - expected).abs() <= 1e-6 * expected.abs() + 1e-8,
                "{found} is not {expected}: {settings:?}"
            );
        }
        assert_eq!((account.read, account.used), (events.len() as u64, used));
        assert_eq!(account.read, account.used + account.dropped.values().sum::<u64>());
        assert!(*first.get_or_insert(found.clone()) == found, "the bits depend on the threads or the order");
    }
}

fn events(random: &mut Rng, count: usize, users: u32, items: u32, with_ids: bool) -> Vec<Event> {
    let event = |_| Event {
        time: END - random.i64(0..100 * DAY),
        user: random.u32(..users).min(random.u32(..users)),
        item: random.u32(..items).min(random.u32(..items)),
        action: random.usize(..4),
        quantity: [1, 1, 1, 2, 12, -1, -2][random.usize(..7)],
        id: (with_ids && random.bool()).then(|| random.u32(..3)),
    };
    (0..count).map(event).collect()
}

#[test]
fn every_rule_on_one_to_four_threads() {
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let settings = RatingSettings {
            half_life: Period(random.bool().then(|| random.i64(DAY..40 * DAY))),
            damping: if random.bool() { Damping::Log } else { Damping::None },
            caps: random.bool().then(|| ("view".to_owned(), 2.0)).into_iter().collect(),
            multiply_by_quantity: random.bool(),
            min_user_items: random.u32(1..5),
            min_item_users: random.u32(1..5),
            robot_events: random.bool().then_some(4),
            robot_period: Period(Some(DAY)),
            ..RatingSettings::default()
        };
        let events = events(random, 900, 40, 40, seed % 2 == 0);
        check(random, events, &settings, &[1, 2, 3, 4]);
    }
}

#[test]
fn logs_that_spill_and_a_user_with_more_events_than_a_slice() {
    let random = &mut Rng::with_seed(1);
    for (count, users, with_ids) in [(60_000, 9, true), (600_000, 1, false)] {
        let events = events(random, count, users, 5000, with_ids);
        check(random, events, &RatingSettings::default(), &[2, 3]);
    }
}
