//! Cold start: people are grouped by their attributes, and a newcomer gets what their group likes.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use recoflow_als::Peers;
use recoflow_data::catalog::User;
use recoflow_data::spelling::plain;
use serde::{Deserialize, Serialize};

use crate::knowledge::Subjects;
use crate::settings::Segments;
use crate::stock::Stock;
use crate::{Result, Survey};

/// The items that are kept of a segment's favourites, and that its list has.
const ITEMS: usize = 400;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// Its members' favourites, best first.
    pub items: Vec<u32>,
    pub categories: Vec<String>,
}

impl Segments {
    /// A name such as `25-34,female`. Someone of whom none of the attributes is known is in no segment.
    pub fn name_of(&self, user: &User) -> Option<String> {
        let band = |age: f64| {
            let above = self.age_bands.partition_point(|&first| f64::from(first) <= age);
            let first = above.checked_sub(1).map_or(0, |band| self.age_bands[band]);
            self.age_bands
                .get(above)
                .map_or_else(|| format!("{first}+"), |next| format!("{first}-{}", next.saturating_sub(1)))
        };
        let part = |name: &String| match plain(name).as_str() {
            "age" => user.age.map(band),
            "gender" => user.gender.as_deref().and_then(recoflow_data::catalog::gender),
            name => user
                .attributes
                .iter()
                .find(|(key, _)| plain(key) == name)
                .map(|(_, value)| value.trim().to_lowercase().chars().take(60).collect()),
        };
        let parts: Vec<Option<String>> = self.by.iter().map(part).collect();
        let spelled = || Vec::from_iter(parts.iter().map(|part| part.as_deref().unwrap_or("unknown"))).join(",");
        parts.iter().any(Option::is_some).then(spelled)
    }

    /// The segments whose categories are set by hand, with their names spelled as [`Self::name_of`] does.
    pub fn by_hand(&self) -> impl Iterator<Item = (String, &Vec<String>)> {
        let spelled = |name: &str| Vec::from_iter(name.split(',').map(|part| part.trim().to_lowercase())).join(",");
        self.categories.iter().map(move |(name, categories)| (spelled(name), categories))
    }
}

/// What the members of each segment like, over all workers, and the segments that are set by hand.
pub(crate) fn learn(
    peers: &impl Peers,
    survey: &Survey,
    subjects: &Subjects,
    settings: &Segments,
) -> Result<BTreeMap<String, Segment>> {
    let mut liked: Vec<[u64; 2]> =
        peers.gather(survey.members.iter().map(|(&key, &heat)| [key, heat]).collect())?.concat();
    liked.sort_unstable();
    let liked: Vec<(u64, u64)> =
        liked.chunk_by(|a, b| a[0] == b[0]).map(|same| (same[0][0], same.iter().map(|[_, heat]| heat).sum())).collect();
    let by_category = |liked: &[(u64, u64)]| {
        let mut heats = BTreeMap::<&str, f64>::new();
        for (item, heat) in
            liked.iter().filter_map(|(key, heat)| Some((subjects.items[*key as u32 as usize].as_deref()?, heat)))
        {
            item.categories.iter().for_each(|category| *heats.entry(category).or_default() += *heat as f64);
        }
        heats
    };
    let (overall, mut segments) = (by_category(&liked), BTreeMap::new());
    for liked in liked.chunk_by(|a, b| a.0 >> 32 == b.0 >> 32) {
        // A category counts by its size in the segment, and by how much of it is the segment's.
        let merit = |(category, heat): (&str, f64)| (heat * (heat / overall[category]).sqrt(), category.to_owned());
        let mut categories: Vec<(f64, String)> = by_category(liked).into_iter().map(merit).collect();
        categories.sort_by(|a, b| b.0.total_cmp(&a.0));
        let least = categories.first().map_or(0.0, |(best, _)| best / 10.0);
        let categories =
            categories.into_iter().filter(|(merit, _)| *merit >= least).take(settings.learned).map(|(_, name)| name);
        let mut items = liked.to_vec();
        items.sort_by_key(|(_, heat)| std::cmp::Reverse(*heat));
        let segment = Segment {
            items: items.iter().take(ITEMS).map(|(key, _)| *key as u32).collect(),
            categories: categories.collect(),
        };
        segments.insert(subjects.segments[(liked[0].0 >> 32) as usize].clone(), segment);
    }
    for (name, categories) in settings.by_hand() {
        segments.entry(name).or_default().categories.clone_from(categories);
    }
    Ok(segments)
}

/// Each segment's list. Its categories take turns, each with the segment's favourites and then its own `hot` items.
pub(crate) fn lists(
    segments: &BTreeMap<String, Segment>,
    stock: &Stock,
    hot: &[Vec<u32>],
) -> HashMap<String, Vec<(u32, Option<u32>)>> {
    let list = |segment: &Segment| {
        let mut taken = HashSet::default();
        let mut list = Vec::new();
        for category in segment.categories.iter().filter_map(|name| stock.category(name)) {
            let favourites = segment.items.iter().filter(|&&item| stock.categories_of(item).contains(&category));
            let items = favourites.chain(&hot[category as usize]).filter(|&&item| taken.insert(item));
            list.extend(items.take(ITEMS / segment.categories.len() + 1).map(|&item| (item, Some(category))));
        }
        list.extend(segment.items.iter().filter(|&&item| taken.insert(item)).map(|&item| (item, None)));
        list
    };
    segments.iter().map(|(name, segment)| (name.clone(), list(segment))).collect()
}

/// The `admitted` items of a segment's list, with its categories in turn, and at most `most` of each.
pub(crate) fn in_turn(list: &[(u32, Option<u32>)], most: usize, admitted: impl Fn(u32) -> bool) -> Vec<u32> {
    let mut turns = Vec::new();
    for same in list.chunk_by(|a, b| a.1 == b.1) {
        let items = same.iter().filter(|(item, _)| admitted(*item)).take(most);
        turns.extend(items.enumerate().map(|(turn, &(item, category))| (category.map_or(usize::MAX, |_| turn), item)));
    }
    turns.sort_by_key(|(turn, _)| *turn);
    turns.into_iter().map(|(_, item)| item).collect()
}
