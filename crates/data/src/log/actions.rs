//! The actions that count, by every name that a log may have for them.

use std::collections::BTreeMap;

use super::RatingSettings;
use crate::spelling::{plain, suggestion};
use crate::{Error, Result};

/// Each usual action, its default weight, and its other names in plain spelling.
const USUAL: [(&str, f64, &str); 8] = [
    (
        "view",
        1.0,
        "viewed views pv click clicked pageview productview productviewed viewitem viewproduct itemview detail detailview \
         browse visit read watch play listen 浏览 点击",
    ),
    ("search", 1.0, "searched searchclick 搜索"),
    (
        "favorite",
        2.0,
        "favourite favorited favourited fav collect collected wishlist addtowishlist bookmark save share 收藏",
    ),
    ("like", 2.0, "liked 点赞"),
    ("cart", 3.0, "addtocart addcart cartadd addedtocart basket addtobasket productadded 加购 加入购物车"),
    ("order", 4.0, "ordered checkout begincheckout placeorder unpaid unpaidorder 下单"),
    ("purchase", 5.0, "purchased buy bought pay paid payment transaction sale ordercompleted 购买 支付"),
    ("dislike", -3.0, "disliked notinterested thumbsdown downvote 不喜欢"),
];

/// Each usual undoing action, what it undoes, and its other names.
const USUAL_UNDO: [(&str, &str, &str); 5] = [
    ("uncart", "cart", "removefromcart removecart cartremove removefrombasket productremoved"),
    ("cancel", "order", "cancelled canceled cancelorder ordercancelled ordercanceled 取消"),
    ("refund", "purchase", "refunded return returned orderrefunded 退款 退货"),
    ("unfavorite", "favorite", "unfavourite unfav uncollect removefromwishlist 取消收藏"),
    ("unlike", "like", "unliked 取消点赞"),
];

/// Actions that stand in for each other where the weights name only one.
const TWINS: [[&str; 2]; 2] = [["favorite", "like"], ["unfavorite", "unlike"]];

const MAX_ACTIONS: usize = 120;

/// What an event did: one of the weighted actions, the undoing of one, or an explicit rating.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Action(pub u8);

impl Action {
    /// A row of a log that has no actions. It weighs 1.
    pub const PLAIN: Action = Action(0);
    /// A streamed event whose action has no weight. It is kept under its own name, which may yet get one.
    pub(super) const UNKNOWN: Action = Action(252);
    pub const RATED: Action = Action(254);

    /// The weighted action that this is, or undoes.
    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0 >> 1)
    }

    #[inline]
    pub fn is_undo(self) -> bool {
        self.0 & 1 == 1
    }

    #[inline]
    pub fn undone(self) -> Action {
        Action(self.0 | 1)
    }
}

#[derive(Clone, Debug)]
pub struct Actions {
    /// By [`Action::index`].
    names: Vec<String>,
    pub(super) weights: Vec<f64>,
    by_name: BTreeMap<String, Action>,
}

pub(super) fn usual_weights() -> BTreeMap<String, f64> {
    USUAL.iter().map(|(name, weight, _)| (name.to_string(), *weight)).collect()
}

/// All the names of the usual action that has this one, and then those of its twin.
fn synonyms(name: &str) -> impl Iterator<Item = &'static str> {
    let all = USUAL
        .iter()
        .map(|(name, _, others)| (*name, *others))
        .chain(USUAL_UNDO.iter().map(|(name, _, others)| (*name, *others)));
    let groups = all.map(|(first, others)| [first].into_iter().chain(others.split(' ')));
    let group_of =
        |name: &str| groups.clone().find(|names| names.clone().any(|known| known == name)).into_iter().flatten();
    let first = group_of(name).next();
    let twin = TWINS.iter().find_map(|twins| Some(twins[1 - twins.iter().position(|&twin| Some(twin) == first)?]));
    group_of(name).chain(group_of(twin.unwrap_or_default()))
}

impl Actions {
    pub fn new(settings: &RatingSettings) -> Result<Actions> {
        let wrong = |message: String| Err(Error::Settings(message));
        if settings.weights.len() > MAX_ACTIONS {
            return wrong(format!("`weights` may name at most {MAX_ACTIONS} actions"));
        }
        let mut actions = Actions { names: vec!["event".into()], weights: vec![1.0], by_name: BTreeMap::new() };
        for (name, &weight) in &settings.weights {
            if !(-1e12..=1e12).contains(&weight) {
                return wrong(format!("the weight of `{name}` must be a number between -1e12 and 1e12"));
            } else if actions.by_name.insert(plain(name), Action(2 * actions.names.len() as u8)).is_some() {
                return wrong(format!("`weights` names `{name}` twice"));
            }
            actions.names.push(name.clone());
            actions.weights.push(weight);
        }
        match &settings.undo {
            Some(undo) => {
                for (name, target) in undo {
                    let undone = actions.require(target, "undo")?.undone();
                    if actions.by_name.insert(plain(name), undone).is_some() {
                        return wrong(format!("`{name}` is in both `weights` and `undo`"));
                    }
                }
            }
            None => {
                let free = USUAL_UNDO.iter().filter(|(name, ..)| actions.find(name).is_none());
                let undoing =
                    free.filter_map(|(name, target, _)| Some((name.to_string(), actions.find(target)?.undone())));
                let undoing = Vec::from_iter(undoing);
                actions.by_name.extend(undoing);
            }
        }
        Ok(actions)
    }

    /// The action of this name or, failing that, of another name for the same thing.
    pub fn find(&self, name: &str) -> Option<Action> {
        let name = plain(name);
        self.by_name.get(&name).or_else(|| synonyms(&name).find_map(|other| self.by_name.get(other))).copied()
    }

    /// The action that a setting names.
    pub fn require(&self, name: &str, setting: &str) -> Result<Action> {
        self.find(name).ok_or_else(|| {
            let hint = suggestion(name, self.names[1..].iter().map(String::as_str));
            Error::Settings(format!("`{setting}` names the action `{name}`{hint}, which is not in `weights`"))
        })
    }

    /// The name under which the settings weigh what this action does or undoes. Empty for a plain row or a rating.
    pub fn name(&self, action: Action) -> &str {
        self.names.get(action.index()).filter(|_| action.index() > 0).map_or("", String::as_str)
    }

    /// For reports: "cart (3)", or "undo cart".
    pub fn describe(&self, action: Action) -> String {
        match self.names.get(action.index()) {
            None => "rating".into(),
            Some(name) if action.is_undo() => format!("undo {name}"),
            Some(name) => format!("{name} ({})", self.weights[action.index()]),
        }
    }
}
