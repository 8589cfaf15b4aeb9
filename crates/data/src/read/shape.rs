//! Which fields a JSON object has. Objects of one shape are read alike, whatever others arrive beside them.

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::json_lines::{Key, MAX_FIELDS};

/// An object below this depth counts as one value.
const MAX_DEPTH: usize = 16;

pub(super) fn hash(object: &str) -> serde_json::Result<u64> {
    let mut hash = 0u64;
    let mut mix = |depth: usize, key: &str, is_value: bool| {
        hash = xxh3_64_with_seed(key.as_bytes(), hash.wrapping_add(2 * depth as u64 + u64::from(is_value)));
    };
    Walk { depth: 0, visit: &mut mix }.over(object).map(|()| hash)
}

/// The path of each value of an object whose [`hash`] succeeds.
pub(super) fn paths(object: &str) -> Vec<Vec<String>> {
    let (mut path, mut paths) = (Vec::new(), Vec::new());
    let mut note = |depth: usize, key: &str, is_value: bool| {
        path.truncate(depth);
        path.push(key.to_owned());
        paths.extend((is_value && paths.len() < MAX_FIELDS).then(|| path.clone()));
    };
    let _ = Walk { depth: 0, visit: &mut note }.over(object);
    paths.sort();
    paths.dedup();
    paths
}

/// Shows each key with its depth, and whether its value has no fields of its own.
struct Walk<'a> {
    depth: usize,
    visit: &'a mut dyn FnMut(usize, &str, bool),
}

impl Walk<'_> {
    fn over(self, object: &str) -> serde_json::Result<()> {
        let mut text = serde_json::Deserializer::from_str(object);
        text.deserialize_map(self).and_then(|()| text.end())
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((Key(key), value)) = map.next_entry::<Key<'_>, &RawValue>()? {
            let has_fields = value.get().starts_with('{') && self.depth < MAX_DEPTH;
            (self.visit)(self.depth, &key, !has_fields);
            if has_fields {
                let inner = Walk { depth: self.depth + 1, visit: self.visit };
                inner.over(value.get()).map_err(serde::de::Error::custom)?;
            }
        }
        Ok(())
    }
}
