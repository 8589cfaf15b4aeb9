//! One user's list, and the reasons for an item.

use recoflow_data::catalog::User;
use recoflow_pipeline::{Explanation, Named, Reasons, Shown};

use super::{Render, cells, joined, labelled, table};

pub fn person(user: &str, profile: Option<&User>) -> String {
    let facts =
        profile.map(|profile| joined(profile.gender.clone().into_iter().chain(profile.age.map(|age| age.to_string()))));
    facts
        .filter(|facts| !facts.is_empty())
        .map_or_else(|| format!("User {user}"), |facts| format!("User {user} ({facts})"))
}

pub fn title(item: &Named) -> String {
    item.title.clone().unwrap_or_default()
}

impl Render for Shown {
    fn lines(&self) -> Vec<String> {
        let whose = if self.source == "hot" { "has no list, and gets the hot list" } else { "has their own list" };
        let rows: Vec<_> = self
            .items
            .iter()
            .zip(1..)
            .map(|(item, rank)| {
                vec![
                    format!("{rank:>3}"),
                    item.id.clone(),
                    item.source.map_or("", |source| source.name()).into(),
                    title(item),
                ]
            })
            .collect();
        [
            vec![format!("{} {whose} in generation {}", person(&self.user, self.profile.as_ref()), self.generation)],
            table(&rows),
        ]
        .concat()
    }
}

fn reasons(reasons: &Reasons) -> Vec<String> {
    let place = match (reasons.rank, reasons.ineligible) {
        (Some(rank), _) => {
            format!("{rank} in their list, from the source `{}`", reasons.source.map_or("als", |source| source.name()))
        }
        (None, Some(why)) => format!("in none of their lists: {why}"),
        (None, None) => "not in their list".to_owned(),
    };
    let features = joined(reasons.features.iter().take(8).map(|(name, adds)| format!("{name} {adds:+.2}")));
    let near =
        joined(reasons.because.iter().map(|own| format!("{} ({} {:.2})", own.item, own.source.name(), own.closeness)));
    let facts = [("Place", place), ("Ranking", features), ("Near", near)];
    facts.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| labelled(label, text)).collect()
}

impl Render for Explanation {
    fn lines(&self) -> Vec<String> {
        let (shown, rest) = self.contributions.split_at(self.contributions.len().min(20));
        let mut rows = vec![cells(&["ADDS", "RATING", "ITEM"])];
        rows.extend(shown.iter().map(|past| {
            vec![
                format!("{:+.5}", past.contribution),
                format!("{:.3}", past.rating),
                past.item.id.clone(),
                title(&past.item),
            ]
        }));
        if !rest.is_empty() {
            rows.push(vec![
                format!("{:+.5}", rest.iter().map(|past| past.contribution).sum::<f64>()),
                String::new(),
                format!("{} more", rest.len()),
            ]);
        }
        let (item, seen) = (
            [self.item.id.clone(), title(&self.item)].join(" "),
            if self.seen { ", which they have seen" } else { "" },
        );
        let mut lines = self.reasons.iter().flat_map(reasons).collect::<Vec<_>>();
        lines.splice(..0, (!lines.is_empty()).then(|| format!("User {} and item {}", self.user, item.trim_end())));
        if !self.contributions.is_empty() {
            lines.push(format!(
                "User {} scores {:.5} by ALS for item {}{seen}",
                self.user,
                self.score,
                item.trim_end()
            ));
            lines.extend(table(&rows));
        }
        lines
    }
}
