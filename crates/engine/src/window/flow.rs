//! The differential dataflow: from the events of each user and item to those that count, and to the item's counts.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use differential_dataflow::VecCollection;
use differential_dataflow::input::{Input, InputSession};
use recoflow_data::log::{Action, RatingSettings, Rule, Tally};
use recoflow_data::time::Period;
use recoflow_ranking::{BUCKET, Tick};
use serde::{Deserialize, Serialize};
use timely::WorkerConfig;
use timely::communication::{Allocator, allocator};
use timely::dataflow::ProbeHandle;
use timely::worker::Worker;

/// A user and an item.
type Pair = (u32, u32);

/// One delivery of an event. In order, the deliveries of one event are side by side, and the one that decides is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Moment {
    pub action: u8,
    pub identity: u64,
    pub is_new: bool,
    pub time: i64,
    pub amount: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) enum Change {
    /// An event that counts: its time, action and amount.
    Deed(i64, u8, u32),
    Tick(Tick),
}

/// Drops the repeats, and says of each pair whether it is liked on balance, by the batch's own rule.
fn digest<'scope>(
    moments: VecCollection<'scope, u64, (Pair, Moment)>,
    rule: Rule,
) -> VecCollection<'scope, u64, (Pair, Change)> {
    let (undecayed, mut tally) =
        (RatingSettings { half_life: Period(None), ..rule.settings.clone() }, Tally::default());
    let rule = Rule::new(&undecayed).unwrap_or(rule);
    moments.reduce(move |_, moments: &[(&Moment, isize)], changes: &mut Vec<(Change, isize)>| {
        let events =
            moments.chunk_by(|a, b| (a.0.action, a.0.identity) == (b.0.action, b.0.identity)).map(|same| same[0].0);
        let mut latest = i64::MIN;
        tally.clear();
        for event in events.filter(|event| event.is_new) {
            tally.add(&rule.settings, Action(event.action), event.time, event.time, f32::from_bits(event.amount));
            changes.push((Change::Deed(event.time, event.action, event.amount), 1));
            changes.push((Change::Tick(Tick::Did(event.action)), 1));
            latest = latest.max(event.time);
        }
        let standing = rule.at(0).rating(&tally).map(|rating| if rating > 0.0 { Tick::Fan } else { Tick::Critic });
        changes.extend(standing.map(|tick| (Change::Tick(tick(latest.div_euclid(BUCKET))), 1)));
    })
}

/// The fields drop in this order, and a worker waits for its inputs to close.
pub(super) struct Flow {
    input: InputSession<u64, (Pair, Moment), isize>,
    probe: ProbeHandle<u64>,
    changes: Rc<RefCell<Vec<(Pair, Change, isize)>>>,
    worker: Worker,
}

impl Flow {
    pub fn new(rule: &Rule) -> Flow {
        let mut config = WorkerConfig::default();
        // Without this, events that have left are merged away only as new ones arrive.
        differential_dataflow::configure(
            &mut config,
            &differential_dataflow::Config::default().idle_merge_effort(Some(1000)),
        );
        let mut worker = Worker::new(config, Allocator::Thread(allocator::Thread::default()), Some(Instant::now()));
        let (probe, changes) = (ProbeHandle::new(), Rc::new(RefCell::new(Vec::new())));
        let input = worker.dataflow(|scope| {
            let ((input, moments), changes) = (scope.new_collection(), Rc::clone(&changes));
            let note = move |((pair, change), _, count): &((Pair, Change), u64, isize)| {
                changes.borrow_mut().push((*pair, *change, *count))
            };
            digest(moments, rule.clone()).inspect(note).probe_with(&probe);
            input
        });
        Flow { input, probe, changes, worker }
    }

    pub fn update(&mut self, pair: Pair, moment: Moment, count: isize) {
        self.input.update((pair, moment), count);
    }

    /// What the updates since the last call have changed.
    pub fn settle(&mut self) -> Vec<(Pair, Change, isize)> {
        self.input.advance_to(self.input.time() + 1);
        self.input.flush();
        self.worker.step_while(|| self.probe.less_than(self.input.time()));
        self.changes.take()
    }
}
