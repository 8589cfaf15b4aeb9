//! What a generation holds. A list is stored as a JSON array of item ids, best first.

use recoflow_data::Ids;

/// A blob is stored in pieces of this size, so that none holds a server up.
const BLOB_PIECE: usize = 512 << 10;

/// What a key of a generation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    User,
    /// An item, whose list is the items like it.
    Similar,
    Segment,
    Category,
    Frequent,
    /// A letter for each item of a user's list, which names where it came from.
    Sources,
    /// What a user has done.
    History,
    /// A user's real-time list. Not published: the real-time layer writes it, with an expiry.
    Live,
    /// What the real-time layer knows beside that list, written in the same way.
    Fresh,
    /// See [`Batch::blob`].
    Blob,
}

impl Subject {
    pub(crate) const ALL: [Subject; 10] = {
        use Subject::*;
        [User, Similar, Segment, Category, Frequent, Sources, History, Live, Fresh, Blob]
    };

    pub(crate) fn word(self) -> &'static str {
        ["user", "similar", "segment", "category", "frequent", "sources", "history", "live", "fresh", "blob"]
            [self as usize]
    }

    /// Whether its ids are users, so that erasure must remove it.
    pub(crate) fn is_user(self) -> bool {
        use Subject::*;
        matches!(self, User | Frequent | Sources | History | Live | Fresh)
    }
}

/// Values for a generation, with the ids of their subjects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub subject: Subject,
    pub(crate) ids: Ids,
    pub(crate) values: Vec<u8>,
    ends: Vec<usize>,
}

impl Batch {
    pub fn new(subject: Subject) -> Batch {
        Batch { subject, ids: Ids::default(), values: Vec::new(), ends: Vec::new() }
    }

    pub fn push(&mut self, id: &str, value: &[u8]) {
        self.ids.push(id);
        self.values.extend_from_slice(value);
        self.ends.push(self.values.len());
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let starts = [0].iter().chain(&self.ends);
        self.ids.iter().zip(starts.zip(&self.ends).map(|(&start, &end)| &self.values[start..end]))
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// The batches that store bytes of any size under a name without a `:`, for [`crate::Shelf::blob`] to read.
    pub fn blob<'a>(name: &'a str, bytes: &'a [u8]) -> impl Iterator<Item = Batch> + 'a {
        let one = |id: &str, value: &[u8]| {
            let mut batch = Batch::new(Subject::Blob);
            batch.push(id, value);
            batch
        };
        let pieces = bytes.chunks(BLOB_PIECE);
        let count = one(name, pieces.len().to_string().as_bytes());
        pieces.enumerate().map(move |(i, piece)| one(&format!("{name}:{i}"), piece)).chain([count])
    }

    /// For a worker to send.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![self.subject as u8];
        for part in self.iter().flat_map(|(id, value)| [id.as_bytes(), value]) {
            bytes.extend((part.len() as u64).to_le_bytes());
            bytes.extend(part);
        }
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Batch> {
        fn part<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
            let length = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
            rest.split_off(..usize::try_from(length).ok()?)
        }
        let (&subject, mut rest) = bytes.split_first()?;
        let mut batch = Batch::new(*Subject::ALL.get(usize::from(subject))?);
        while !rest.is_empty() {
            batch.push(str::from_utf8(part(&mut rest)?).ok()?, part(&mut rest)?);
        }
        Some(batch)
    }
}

/// Encodes lists of the same items, each of which is escaped once.
pub struct ListEncoder {
    /// Each item as a JSON string and a comma, and then padding.
    text: Vec<u8>,
    /// Where each starts, and where the last ends.
    starts: Vec<usize>,
}

/// A copy of this fixed width, cut back afterwards, is several times faster than one of the item's own length.
const SHORT_ITEM: usize = 16;

impl ListEncoder {
    pub fn new(items: &Ids) -> ListEncoder {
        let (mut text, mut starts) = (Vec::new(), vec![0]);
        for id in items.iter() {
            text.extend(serde_json::Value::from(id).to_string().bytes().chain([b',']));
            starts.push(text.len());
        }
        text.extend([0; SHORT_ITEM]);
        ListEncoder { text, starts }
    }

    /// Replaces what `json` holds with the list of these rows of the items.
    pub fn encode(&self, items: impl IntoIterator<Item = u32>, json: &mut Vec<u8>) {
        json.clear();
        json.push(b'[');
        for item in items {
            let (start, end) = (self.starts[item as usize], self.starts[item as usize + 1]);
            let length = json.len() + end - start;
            match self.text[start..].first_chunk::<SHORT_ITEM>().filter(|_| end - start <= SHORT_ITEM) {
                Some(padded) => json.extend_from_slice(padded),
                None => json.extend_from_slice(&self.text[start..end]),
            }
            json.truncate(length);
        }
        json.pop_if(|last| *last == b',');
        json.push(b']');
    }
}
