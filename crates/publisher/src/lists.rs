//! Lists as they are stored: a JSON array of item ids, best first.

use recoflow_data::Ids;

/// What a list is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    User,
    /// An item, whose list is the items like it.
    Similar,
}

impl Subject {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Subject::User => "user",
            Subject::Similar => "similar",
        }
    }
}

/// Encoded lists, with the ids of their subjects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub subject: Subject,
    pub(crate) ids: Ids,
    pub(crate) values: Ids,
}

impl Batch {
    /// For a worker to send.
    pub fn to_bytes(&self) -> Vec<u8> {
        // Like 0xFF, 0xFE is no part of any UTF-8 text.
        [vec![self.subject as u8], self.ids.to_bytes(), vec![0xFE], self.values.to_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Batch> {
        let (&subject, rest) = bytes.split_first()?;
        let (ids, values) = rest.split_at(rest.iter().position(|&byte| byte == 0xFE)?);
        let subject = *[Subject::User, Subject::Similar].get(usize::from(subject))?;
        Some(Batch { subject, ids: Ids::from_bytes(ids), values: Ids::from_bytes(&values[1..]) })
            .filter(|batch| batch.ids.len() == batch.values.len())
    }
}

/// Encodes lists of the same items, each of which is escaped once.
pub struct ListEncoder {
    /// Each item as a JSON string and a comma.
    items: Ids,
}

impl ListEncoder {
    pub fn new(items: &Ids) -> ListEncoder {
        ListEncoder { items: items.iter().map(|id| format!("{},", serde_json::Value::from(id))).collect() }
    }

    /// Each list is its subject's id, and rows of the items. An empty one is kept, or a user who has seen everything
    /// would be served the hot list.
    pub fn batch<'a>(&self, subject: Subject, lists: impl Iterator<Item = (&'a str, &'a [u32])>) -> Batch {
        let (mut batch, mut json) = (Batch { subject, ids: Ids::default(), values: Ids::default() }, String::new());
        for (id, items) in lists {
            json.replace_range(.., "[");
            items.iter().for_each(|&item| json.push_str(self.items.get(item as usize)));
            json.truncate(json.trim_end_matches(',').len());
            json.push(']');
            batch.ids.push(id);
            batch.values.push(&json);
        }
        batch
    }
}
