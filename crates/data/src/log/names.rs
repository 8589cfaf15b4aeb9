//! The action names of one block of rows, each looked up once.

use std::collections::HashMap;

use super::Action;
use crate::read::Span;

/// A name's number in its block, and what it means.
pub(super) type Meaning = (u32, Option<Action>);

pub(super) struct Names<'a> {
    look_up: &'a dyn Fn(&str) -> Option<Action>,
    /// The names that were met last, by their length and their first and last eight bytes.
    recent: [([u64; 3], Meaning); 64],
    pub all: HashMap<Vec<u8>, Meaning>,
}

impl<'a> Names<'a> {
    pub fn new(look_up: &'a dyn Fn(&str) -> Option<Action>) -> Self {
        Names { look_up, recent: [Default::default(); 64], all: HashMap::new() }
    }

    /// `name` is a piece of `text`, and is not empty.
    #[inline(always)]
    pub fn meaning(&mut self, text: &[u8], name: Span) -> Meaning {
        let length = (name.end - name.start) as usize;
        let Some(bytes) = text[name.start as usize..].first_chunk::<16>().filter(|_| length <= 16) else {
            return self.find(&text[name.range()]);
        };
        // The bytes beyond a shorter name are shifted out.
        let word =
            |at: usize| bytemuck::pod_read_unaligned::<u64>(&bytes[at..][..8]).to_le() << (64 - 8 * length.min(8));
        let key = [length as u64, word(0), word(length.saturating_sub(8))];
        let slot = (key[2].wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize;
        let known = &self.recent[slot].0;
        if (known[0] ^ key[0]) | (known[1] ^ key[1]) | (known[2] ^ key[2]) != 0 {
            self.recent[slot] = (key, self.find(&bytes[..length]));
        }
        self.recent[slot].1
    }

    #[cold]
    fn find(&mut self, name: &[u8]) -> Meaning {
        self.all.get(name).copied().unwrap_or_else(|| {
            let meaning = (self.all.len() as u32, (self.look_up)(&String::from_utf8_lossy(name)));
            *self.all.entry(name.to_vec()).or_insert(meaning)
        })
    }
}
