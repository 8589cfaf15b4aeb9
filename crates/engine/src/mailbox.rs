//! The all-to-all exchange of raw blocks, with one timely worker in each process.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytemuck::Pod;
use recoflow_data::Progress;
use serde::{Deserialize, Serialize};
use timely::communication::AllocatorBuilder;
use timely::worker::Worker;

use crate::Result;
use crate::route::{Route, start_worker, work_while};

/// A larger block goes in pieces, a round apart, since timely would buffer all of it several times over.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
struct Letter {
    from: usize,
    /// The length of the block that this is a piece of.
    length: usize,
    /// The rounds that the sender needs for its longest block.
    rounds: usize,
    #[serde(with = "serde_bytes")]
    piece: Vec<u8>,
}

/// The fields drop in this order.
pub(crate) struct Mailbox {
    route: Route<Letter>,
    arrived: Rc<RefCell<BTreeMap<u64, Vec<Letter>>>>,
    round: u64,
    worker: Worker,
    _guard: Box<dyn Any + Send>,
}

impl Mailbox {
    pub fn open((mut builders, _guard): (Vec<AllocatorBuilder>, Box<dyn Any + Send>)) -> Mailbox {
        let mut worker = start_worker(builders.remove(0));
        let arrived = Rc::new(RefCell::new(BTreeMap::<u64, Vec<Letter>>::new()));
        let inbox = Rc::clone(&arrived);
        let deliver = move |round, letter| inbox.borrow_mut().entry(round).or_default().push(letter);
        Mailbox { route: Route::new(&mut worker, deliver), arrived, round: 0, worker, _guard }
    }

    pub fn exchange<T: Pod>(&mut self, outgoing: &[Vec<T>], progress: &Progress) -> Result<Vec<Vec<T>>> {
        let (from, step) = (self.worker.index(), PIECE_BYTES / size_of::<T>());
        let own_rounds = outgoing.iter().map(|block| block.len().div_ceil(step)).fold(1, usize::max);
        let (mut incoming, mut rounds, mut done) = (vec![Vec::new(); outgoing.len()], own_rounds, 0);
        while done < rounds {
            let letter = |(to, block): (usize, &Vec<T>)| {
                let piece = bytemuck::cast_slice(block.chunks(step).nth(done).unwrap_or_default()).to_vec();
                (to, Letter { from, length: block.len(), rounds: own_rounds, piece })
            };
            self.route.send(outgoing.iter().enumerate().map(letter).collect());
            let is_waiting = || self.arrived.borrow().get(&self.round).map_or(0, Vec::len) < outgoing.len();
            work_while(&mut self.worker, progress, is_waiting)?;
            for letter in self.arrived.borrow_mut().remove(&self.round).unwrap_or_default() {
                let block = &mut incoming[letter.from];
                if done == 0 {
                    *block = bytemuck::zeroed_vec(letter.length);
                }
                let place = block.chunks_mut(step).nth(done).unwrap_or_default();
                bytemuck::cast_slice_mut::<T, u8>(place).copy_from_slice(&letter.piece);
                rounds = rounds.max(letter.rounds);
            }
            (self.round, done) = (self.round + 1, done + 1);
        }
        Ok(incoming)
    }
}
