//! Keys, and the slots of Redis Cluster that they fall in.

/// The limit of a key, and of a set's member or a hash's field. The longest id fits under the longest prefix.
pub const MAX_KEY_BYTES: usize = 1500;

pub(crate) const SLOTS: usize = 16_384;

/// A scope and a name, joined. Only the name may be text from outside. [`crate::Shelf`] makes keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    text: String,
    name_at: usize,
}

impl Key {
    pub(crate) fn new(scope: &[&str], name: &str) -> Key {
        let name_at = scope.iter().map(|part| part.len()).sum();
        let mut text = String::with_capacity(name_at + name.len());
        text.extend(scope.iter().copied().chain([name]));
        Key { text, name_at }
    }

    /// A key of a Redis server, where scopes mean nothing.
    pub(crate) fn whole(text: String) -> Key {
        Key { text, name_at: 0 }
    }

    /// As a Redis client spells it.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn parts(&self) -> (&str, &str) {
        self.text.split_at(self.name_at)
    }

    pub(crate) fn slot(&self) -> u16 {
        slot_of(&self.text)
    }
}

/// What stands in a key's first pair of braces decides its slot, unless that is nothing.
pub(crate) fn slot_of(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOTS as u16
}
