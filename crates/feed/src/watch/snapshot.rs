//! What is the same for all users, at one moment.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use recoflow_data::catalog::Item;
use recoflow_publisher::Summary;
use recoflow_ranking::{Ask, Counters, Person, Ranker, Source};

use crate::api::Details;
use crate::listing::Listing;

/// The length of the hot list that is kept ready.
const HOT: usize = 200;

/// How long the real-time layer is given to write its lists for a new generation.
const REPLAY: Duration = Duration::from_secs(60);

/// The live generation, with the catalogue's changes and the stream's counters on top.
#[derive(Clone)]
pub(super) struct Base {
    pub generation: String,
    pub summary: Option<Summary>,
    pub ranker: Ranker,
    pub is_bare: bool,
    pub published_hot: Arc<[String]>,
    /// The generation that was served before, and until when.
    pub replaced: Option<(String, Instant)>,
}

pub struct Snapshot {
    /// `g0` before the first publish.
    pub generation: String,
    pub summary: Option<Summary>,
    pub ranker: Ranker,
    /// The generation has only lists, so the ranker knows nothing but the catalogue's changes and the stream.
    pub is_bare: bool,
    pub hidden: Arc<HashSet<String>>,
    /// The hidden items that the ranker knows, by its numbers.
    pub hidden_numbers: Vec<u32>,
    pub(crate) published_hot: Arc<[String]>,
    /// The generation that was served before, while the real-time layer may still be replaying into this one.
    pub(crate) just_replaced: Option<String>,
    hot: OnceLock<Listing>,
}

impl Base {
    pub fn nothing() -> Base {
        Base {
            generation: "g0".into(),
            summary: None,
            ranker: Ranker::empty(),
            is_bare: true,
            published_hot: Arc::new([]),
            replaced: None,
        }
    }
}

impl Snapshot {
    pub(super) fn new(base: Base, hidden: Arc<HashSet<String>>) -> Snapshot {
        let Base { generation, summary, ranker, is_bare, published_hot, replaced } = base;
        let just_replaced = replaced.filter(|(_, at)| at.elapsed() < REPLAY).map(|(name, _)| name);
        let hidden_numbers = hidden.iter().filter_map(|id| ranker.find(id)).collect();
        Snapshot {
            generation,
            summary,
            ranker,
            is_bare,
            hidden,
            hidden_numbers,
            published_hot,
            just_replaced,
            hot: OnceLock::new(),
        }
    }

    /// Whether an item may be shown to anyone. One that the catalogue lacks is in no category.
    pub fn offers(&self, id: &str, category: Option<&str>, now: i64) -> bool {
        let fits = |item: &Item| item.is_offered(now) && category.is_none_or(|name| is_in(item, name));
        !self.hidden.contains(id)
            && self.ranker.find(id).map_or(category.is_none(), |item| fits(self.ranker.item(item)))
    }

    /// The head of the hot list, for someone who has seen nothing. It must still pass [`Self::offers`].
    pub(crate) fn hot(&self, now: i64) -> &Listing {
        self.hot.get_or_init(|| {
            if self.is_bare && !self.published_hot.is_empty() {
                return self.published_hot.iter().map(|id| (&**id, Source::Hot.into())).collect();
            }
            let ask = Ask { sources: Some(&[Source::Hot]), skip: &self.hidden_numbers, ..Ask::new(HOT, now) };
            let picks = self.ranker.recommend(&Person::default(), &ask);
            picks.iter().map(|pick| (self.ranker.id(pick.item), pick.source.into())).collect()
        })
    }

    pub(crate) fn details(&self, id: &str) -> Option<Details> {
        let number = self.ranker.find(id)?;
        let Item { title, text, tags, categories, parent_category, published, expires, available } =
            self.ranker.item(number).clone();
        let Counters { reads, likes, collections } = self.ranker.counters(number);
        let id = id.to_owned();
        Some(Details {
            id,
            title,
            text,
            tags,
            categories,
            parent_category,
            published,
            expires,
            available,
            reads,
            likes,
            collections,
        })
    }
}

fn is_in(item: &Item, category: &str) -> bool {
    fn folded(name: &str) -> impl Iterator<Item = char> {
        name.trim().chars().flat_map(char::to_lowercase)
    }
    item.categories.iter().any(|name| folded(name).eq(folded(category)))
}
