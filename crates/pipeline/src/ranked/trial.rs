//! A sample of people before a held-out stretch, and what they went on to like in it.

use rayon::prelude::*;
use recoflow_als::Peers;
use recoflow_data::log::Deed;
use recoflow_data::time;
use recoflow_engine::Team;
use recoflow_engine::rating::{AsOf, Cut};
use recoflow_ranking::{Ask, Blend, Lesson, Metrics, Person, Ranking, Scoreboard, Source};

use super::{Fitted, Study};
use crate::Result;
use crate::report::{Quality, Standing};

/// The people that a trial aims for, and the thinning of the probe that tells how many there are.
const PEOPLE: usize = 2500;
const PROBE: usize = 64;

const TOP: usize = 10;

pub(super) struct Trial {
    groups: Vec<Group>,
    now: i64,
}

struct Group {
    users: Vec<String>,
    people: Vec<Person>,
    /// Each one's items, in order, less those that they could not have been offered for having seen them.
    liked: Vec<Vec<u32>>,
}

impl Trial {
    pub fn new(team: &Team, study: &Study<'_>, past: &Cut, end: AsOf) -> Result<Trial> {
        let now = past.as_of.time;
        let (earlier, later) = (study.reckoner(now)?, study.reckoner(end.time)?);
        let group = |block: usize, sample: usize| {
            let (mut users, mut people, mut liked) = (Vec::new(), Vec::new(), Vec::new());
            study.walk(block, &Cut { as_of: end, sample, ..*past }, |user, deeds| {
                let (before, after): (Vec<Deed>, Vec<Deed>) = deeds.iter().partition(|deed| deed.time <= now);
                if after.is_empty() {
                    return;
                }
                let (person, after) = (study.person(&earlier, user, &before), later.person(&after));
                let barred: Vec<u32> = person.barred(now).collect();
                let new = after
                    .visits()
                    .iter()
                    .filter(|visit| visit.rating > 0.0 && barred.binary_search(&visit.item).is_err());
                let new: Vec<u32> = new.map(|visit| visit.item).collect();
                if !new.is_empty() && !person.visits().is_empty() {
                    users.push(user.to_owned());
                    people.push(person);
                    liked.push(new);
                }
            })?;
            Ok(Group { users, people, liked })
        };
        let groups = |sample| {
            (0..study.events.blocks()).into_par_iter().map(|block| group(block, sample)).collect::<Result<Vec<Group>>>()
        };
        let probed = team.total(vec![groups(PROBE)?.iter().map(|group| group.people.len()).sum::<usize>()])?[0];
        let mut groups = groups((probed * PROBE / PEOPLE).clamp(1, 1024))?;
        groups.retain(|group| !group.people.is_empty());
        Ok(Trial { groups, now })
    }

    pub fn people(&self) -> Vec<&Person> {
        self.groups.iter().flat_map(|group| &group.people).collect()
    }

    /// This worker's part of the lesson.
    pub fn lesson(&self, fitted: &Fitted) -> Lesson {
        let lesson = |Group { users, people, liked }: &Group| {
            fitted.ranker.lesson((people, &fitted.vectors(users, people)), &Ask::new(TOP, self.now), liked).0
        };
        Lesson(self.groups.par_iter().map(lesson).collect::<Vec<_>>().concat())
    }

    /// Scores the `blend`, each source alone, and the baselines. Nothing if nobody can be scored.
    pub fn quality(&self, team: &Team, fitted: &Fitted, blend: Blend) -> Result<Option<Quality>> {
        let ranker = fitted.ranker.with_blend(blend);
        let standing = |name: &str, is_baseline: bool, lists: &(dyn Fn(&Group) -> Vec<Vec<u32>> + Sync)| {
            let board = |group: &Group| {
                let metrics = lists(group).into_iter().zip(&group.liked).map(|(list, liked)| {
                    Metrics::of(list.iter().map(|item| liked.binary_search(item).is_ok()), liked.len(), TOP)
                });
                metrics.sum::<Scoreboard>()
            };
            let own: Scoreboard = self.groups.par_iter().map(board).sum();
            let all: Scoreboard = team.share(&own)?.into_iter().sum();
            let Metrics { ndcg, recall, .. } = all.estimates();
            Ok::<_, crate::Error>((all.users, Standing { name: name.to_owned(), is_baseline, ndcg, recall }))
        };
        let of_sources = |name: &str, sources: &[Source]| {
            let ask = Ask { sources: Some(sources), ..Ask::new(TOP, self.now) };
            let lists = |Group { users, people, .. }: &Group| {
                ranker.recommend_all((people, &fitted.vectors(users, people)), &ask)
            };
            standing(name, false, &|group| {
                lists(group).iter().map(|list| list.iter().map(|pick| pick.item).collect()).collect()
            })
        };

        let (sources, method) = (&ranker.settings().sources, ranker.settings().method);
        let name = match sources[..] {
            [alone] => alone.name(),
            _ if method == Ranking::Fixed => "fixed blend",
            _ => "blend",
        };
        let (users, served): (u64, Standing) = of_sources(name, sources)?;
        let mut results = vec![served];
        for &source in sources.iter().filter(|&&source| sources.len() > 1 && ranker.has(source)) {
            results.push(of_sources(source.name(), &[source])?.1);
        }
        for (name, order) in ranker.baselines(self.now) {
            let list = |person: &Person| {
                let barred: Vec<u32> = person.barred(self.now).collect();
                order.iter().copied().filter(|item| barred.binary_search(item).is_err()).take(TOP).collect()
            };
            results.push(standing(name, true, &|group| group.people.iter().map(list).collect())?.1);
        }
        Ok((users > 0).then_some(Quality { held_out_from: time::show(self.now + 1), users, results }))
    }
}
