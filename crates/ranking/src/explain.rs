//! Why an item is in someone's list, or is not.

use serde::Serialize;

use crate::features::{COUNT, FEATURES, OF_ITEM};
use crate::neighbours::row_of;
use crate::{Ask, Person, Ranker, Source};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Reasons {
    /// Its place in their list of up to 100, from 1, and the source that put it there.
    pub rank: Option<usize>,
    pub source: Option<Source>,
    /// Why it is in no list of theirs.
    pub ineligible: Option<&'static str>,
    /// What each feature adds to its score, beyond what it adds for their average candidate. Largest first.
    pub features: Vec<(&'static str, f32)>,
    /// Their own items of which it is a neighbour, the closest first.
    pub because: Vec<Because>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Because {
    pub item: String,
    pub source: Source,
    pub closeness: f32,
}

impl Ranker {
    pub fn explain(&self, person: &Person, item: u32) -> Reasons {
        let ask = Ask::new(100, recoflow_data::time::now());
        let list = self.recommend(person, &ask);
        let place = list.iter().position(|pick| pick.item == item);
        let visit = person.visit(item);
        let ineligible = match () {
            _ if visit.is_some_and(|visit| visit.is_disliked) => Some("they dislike it"),
            _ if person.barred(ask.now).any(|barred| barred == item) => Some("they have seen it"),
            _ if !self.stock.is_offered(item, ask.now) => Some("it is unavailable, expired or unpublished"),
            _ => None,
        };

        let blend = self.blend_for(&ask);
        let is_blended = self.sources(&ask).len() > 1 && !person.latest(1).is_empty();
        let [own, average] = is_blended.then(|| self.features(person, &ask, item)).flatten().unwrap_or([[0.0; _]; 2]);
        let adds = FEATURES.iter().enumerate().map(|(i, (name, _))| (*name, blend.weights[i] * (own[i] - average[i])));
        // The item's own features overlap, and so mean something only together.
        let of_item =
            ("its popularity, trend and age", adds.clone().skip(COUNT - OF_ITEM).map(|(_, adds)| adds).sum::<f32>());
        let mut features: Vec<_> =
            adds.take(COUNT - OF_ITEM).chain([of_item]).filter(|(_, adds)| adds.abs() >= 0.005).collect();
        features.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));

        let [lately, ever] = &self.known.together;
        let tables = [
            (&self.known.similar, Source::Similar),
            (lately, Source::Together),
            (ever, Source::Together),
            (&*self.stock.alike, Source::Content),
        ];
        let closest = |own: u32| {
            let found = tables.iter().filter_map(|(table, source)| {
                Some((row_of(table, own).iter().find(|(other, _)| *other == item)?.1, *source))
            });
            found.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(closeness, source)| Because {
                item: self.id(own).to_owned(),
                source,
                closeness,
            })
        };
        let mut because: Vec<Because> = person.latest(200).iter().filter_map(|visit| closest(visit.item)).collect();
        because.sort_by(|a, b| b.closeness.total_cmp(&a.closeness));
        because.retain(|own| own.closeness >= 0.01);
        because.truncate(5);
        Reasons {
            rank: place.map(|place| place + 1),
            source: place.map(|place| list[place].source),
            ineligible,
            features,
            because,
        }
    }
}
