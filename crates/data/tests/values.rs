//! Times, numbers and tallies.

use recoflow_data::log::{Action, RatingSettings, Rule, Tally};
use recoflow_data::read::{NoNumber, parse_number};
use recoflow_data::time::{Clock, DAY, DateOrder, NoTime, Period, TimeUnit, show};

#[test]
fn usual_spellings_of_one_instant() {
    let clock = Clock::new(None).unwrap();
    for text in [
        "2024-03-01T01:00:00+09:00",
        "2024-02-29 16:00:00Z",
        "2024-02-29 16:00:00.000123+00",
        "2024-02-29T10:30:00-0530",
        " 2024-02-29 16:00 ",
        "2024/2/29 4:00 PM",
        "2024-02-29 16:00:00 UTC",
        "29.02.2024 16:00",
        "29/Feb/2024:17:00:00 +0100",
        "Thu, 29 Feb 2024 16:00:00 GMT",
        "February 29th, 2024 at 4:00 p.m.",
        "Thu Feb 29 16:00:00 2024",
        "Fri Mar 01 2024 00:00:00 GMT+0800 (China Standard Time)",
        "29-Feb-24 16:00",
        "2024年2月29日 下午4:00",
        "2024-02-29 16",
        "20240229T160000Z",
        "20240229160000",
        "1709222400",
        "1709222400.0",
        "1.7092224e9",
        "1709222400000",
        "1709222400000000",
        "1709222400000000000",
    ] {
        assert_eq!(clock.parse(text.as_bytes()), Ok(1_709_222_400_000), "{text}");
    }
}

#[test]
fn any_instant_reads_back_from_its_iso_spelling() {
    let (clock, mut random) = (Clock::new(None).unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..20_000 {
        let time = random.i64(-3_000_000_000_000..9_000_000_000_000);
        assert_eq!(clock.parse(show(time).as_bytes()), Ok(time));
    }
}

#[test]
fn ambiguous_times_need_a_setting_and_nonsense_is_unreadable() {
    let mut clock = Clock::new(Some("Europe/Berlin")).unwrap();
    for (text, problem) in
        [("03/04/2011", NoTime::NeedsOrder), ("6-4", NoTime::NeedsYear), ("45351.5", NoTime::NeedsUnit)]
    {
        assert_eq!(clock.parse(text.as_bytes()), Err(problem), "{text}");
    }
    for text in [
        "2023-02-29 00:00:00",
        "0000-00-00 00:00:00",
        "2024-01-01 25:00:00",
        "soon",
        "NaN",
        "1e300",
        "2024-01-01 10:00 CST",
        "-",
        "é",
    ] {
        assert_eq!(clock.parse(text.as_bytes()), Err(NoTime::Unreadable), "{text}");
    }
    (clock.order, clock.year, clock.unit) = (Some(DateOrder::Dmy), Some(2014), Some(TimeUnit::Excel));
    let read = |text: &str| show(clock.parse(text.as_bytes()).unwrap());
    assert_eq!(
        ["03/04/2011", "6-1", "45351.5"].map(read),
        ["2011-04-02T22:00:00Z", "2014-01-05T23:00:00Z", "2024-02-29T11:00:00Z"]
    );
}

#[test]
fn numbers_with_either_mark() {
    for text in ["1234.5", "1234,5", "1,234.5", "1.234,5", "1 234,5", "1'234.5", " +1234.50 "] {
        assert_eq!(parse_number(text.as_bytes(), None), Ok(Some(1234.5)), "{text}");
    }
    assert_eq!(parse_number(b"1,234", None), Err(NoNumber::Ambiguous));
    assert_eq!([Some('.'), Some(',')].map(|mark| parse_number(b"1,234", mark)), [Ok(Some(1234.0)), Ok(Some(1.234))]);
    for text in ["nan", "inf", "1e99", "1,2,3", "five", "."] {
        assert_eq!(parse_number(text.as_bytes(), None), Err(NoNumber::Unreadable), "{text}");
    }
}

#[test]
fn tallies_add_in_any_order_to_the_same_bits() {
    let settings = RatingSettings { half_life: Period(Some(2 * DAY)), ..RatingSettings::default() };
    let (rule, as_of) = (Rule::new(&settings).unwrap(), 20_000 * DAY);
    let actions = ["view", "cart", "uncart", "dislike"].map(|name| rule.actions.find(name).unwrap());
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let event =
            |_| (actions[random.usize(..4)], as_of - (random.f64().powi(4) * 3e11) as i64, random.u8(1..4).into());
        let mut events: Vec<(Action, i64, f32)> = (0..40).map(event).collect();
        let tally_of = |events: &[(Action, i64, f32)]| {
            let mut tally = Tally::default();
            events.iter().for_each(|&(action, time, amount)| tally.add(&settings, action, time, as_of, amount));
            tally
        };
        let whole = tally_of(&events);
        random.shuffle(&mut events);
        let mut merged = Tally::default();
        events.chunks(random.usize(1..20)).for_each(|some| merged.merge(&tally_of(some)));
        assert_eq!(merged, whole);
        assert!(rule.at(as_of).rating(&whole).is_some_and(f32::is_finite));
    }
}

#[test]
fn events_rated_in_bulk_get_the_bits_of_their_tallies() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let settings = RatingSettings {
            half_life: Period(random.bool().then(|| random.i64(1..400 * DAY) >> random.u32(..20) | 1)),
            caps: [("cart".into(), 0.5), ("view".into(), 2.0)].into(),
            multiply_by_quantity: random.bool(),
            ..RatingSettings::default()
        };
        let (rule, as_of) = (Rule::new(&settings).unwrap(), random.i64(-9_000..20_000) * DAY);
        let kinds = ["view", "view", "buy", "cart", "uncart", "dislike"].map(|name| rule.actions.find(name).unwrap());
        let actions = Vec::from_iter((0..300).map(|_| *kinds.get(random.usize(..7)).unwrap_or(&Action::RATED)));
        let times = Vec::from_iter((0..300).map(|_| as_of + 1000 - (random.f64().powi(4) * 3e11) as i64));
        let amounts = Vec::from_iter((0..300).map(|_| [1.0, 1.0, 2.5][random.usize(..3)]));
        let ends = Vec::from_iter((1..=300).filter(|&end| end == 300 || random.u8(..3) > 0));

        let (rater, places, mut start) = (rule.at(as_of), Vec::from_iter(0..300), 0);
        for (&end, rating) in
            ends.iter().zip(rater.ratings(&places, |&at| (actions[at], times[at], amounts[at]), &ends))
        {
            let (mut tally, run) = (Tally::default(), std::mem::replace(&mut start, end as usize)..end as usize);
            run.for_each(|at| tally.add(&settings, actions[at], times[at], as_of, amounts[at]));
            assert_eq!(Some(rating).filter(|rating| !rating.is_nan()), rater.rating(&tally));
        }
    }
}
