//! Numbers for the ids that are in the window. A number is used again once its id has left.

use std::rc::Rc;

use foldhash::HashMap;

#[derive(Default)]
pub(super) struct Names {
    numbers: HashMap<Rc<str>, u32>,
    /// Each id, and how often it is held.
    slots: Vec<(Rc<str>, usize)>,
    free: Vec<u32>,
}

impl Names {
    pub fn find(&self, id: &str) -> Option<u32> {
        self.numbers.get(id).copied()
    }

    pub fn name(&self, number: u32) -> &str {
        &self.slots[number as usize].0
    }

    pub fn hold(&mut self, id: &str) -> u32 {
        let number = self.find(id).unwrap_or_else(|| {
            let (id, number) = (Rc::<str>::from(id), self.free.pop().unwrap_or(self.slots.len() as u32));
            self.slots.resize(self.slots.len().max(number as usize + 1), (Rc::clone(&id), 0));
            self.slots[number as usize] = (Rc::clone(&id), 0);
            self.numbers.insert(id, number);
            number
        });
        self.slots[number as usize].1 += 1;
        number
    }

    pub fn release(&mut self, number: u32) {
        let (id, holders) = &mut self.slots[number as usize];
        *holders -= 1;
        if *holders == 0 {
            self.numbers.remove(&std::mem::take(id));
            self.free.push(number);
        }
    }
}
