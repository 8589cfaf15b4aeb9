//! Where a recommendation came from, and how the sources' candidates are put in order.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Als,
    /// Neighbours of the person's latest items, by factors.
    Similar,
    /// The same by co-occurrence.
    Together,
    /// The same by category, tags and text.
    Content,
    Hot,
    /// Hot in the person's categories.
    Category,
    New,
    Segment,
    /// What a frequent visitor comes back to. A list of its own, which is never blended.
    Frequent,
}

const ALL: [(Source, &str, u8); Source::COUNT] = [
    (Source::Als, "als", b'a'),
    (Source::Similar, "similar", b's'),
    (Source::Together, "together", b't'),
    (Source::Content, "content", b'c'),
    (Source::Hot, "hot", b'h'),
    (Source::Category, "category", b'k'),
    (Source::New, "new", b'n'),
    (Source::Segment, "segment", b'g'),
    (Source::Frequent, "frequent", b'f'),
];

impl Source {
    pub const COUNT: usize = Source::Frequent as usize + 1;

    pub fn all() -> impl Iterator<Item = Source> {
        ALL.into_iter().map(|(source, ..)| source)
    }

    /// Those that a list is blended from by default.
    pub fn blended() -> Vec<Source> {
        Source::all().filter(|&source| source != Source::Frequent).collect()
    }

    pub fn name(self) -> &'static str {
        ALL[self as usize].1
    }

    /// How a generation stores it.
    pub fn letter(self) -> u8 {
        ALL[self as usize].2
    }

    pub fn from_letter(letter: u8) -> Option<Source> {
        ALL.iter().find(|(.., known)| *known == letter).map(|(source, ..)| *source)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ranking {
    /// By weights that were fitted to what people did next.
    #[default]
    Learned,
    /// By the weights that learning starts from.
    Fixed,
    /// Plain ALS, with no other source.
    Als,
}
