//! Items in order, each with its source, packed in one buffer: the form in which lists wait and are stored.

use recoflow_ranking::Source;
use serde::{Deserialize, Serialize};

/// Ends each id. It is no part of any UTF-8 text.
const END: u8 = 0xFF;

/// The letter of a [`Source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin(pub u8);

impl Origin {
    /// For lists that were published without their sources.
    pub const PUBLISHED: Origin = Origin(b'_');

    pub fn name(self) -> &'static str {
        Source::from_letter(self.0).map_or("published", Source::name)
    }
}

impl From<Source> for Origin {
    fn from(source: Source) -> Origin {
        Origin(source.letter())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    len: usize,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl Listing {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, id: &str, origin: Origin) {
        self.bytes.reserve(id.len() + 2);
        self.bytes.push(origin.0);
        self.bytes.extend_from_slice(id.as_bytes());
        self.bytes.push(END);
        self.len += 1;
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Origin)> {
        self.bytes.split(|&byte| byte == END).filter_map(|entry| {
            let (&origin, id) = entry.split_first()?;
            Some((std::str::from_utf8(id).ok()?, Origin(origin)))
        })
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(id, _)| id)
    }

    /// Takes items off the front until `count` of them have passed `keep`, and returns those.
    pub fn take(&mut self, count: usize, keep: impl Fn(&str) -> bool) -> Listing {
        let (mut taken, mut passed, mut bytes) = (Listing::default(), 0, 0);
        for (id, origin) in self.iter() {
            if taken.len == count {
                break;
            } else if keep(id) {
                taken.push(id, origin);
            }
            (passed, bytes) = (passed + 1, bytes + id.len() + 2);
        }
        self.bytes.drain(..bytes.min(self.bytes.len()));
        self.len = self.len.saturating_sub(passed);
        taken
    }
}

impl<'a> FromIterator<(&'a str, Origin)> for Listing {
    fn from_iter<I: IntoIterator<Item = (&'a str, Origin)>>(items: I) -> Listing {
        let mut listing = Listing::default();
        items.into_iter().for_each(|(id, origin)| listing.push(id, origin));
        listing
    }
}
