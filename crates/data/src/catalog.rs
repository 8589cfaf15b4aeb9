//! The tables that describe items and users. They come through the same readers as logs.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::log::{Filter, roles};
use crate::read::{Kind, Role, Rows, Source, Wanted, for_each_block};
use crate::spelling::{plain, quoted};
use crate::time::{Clock, NoTime, day_or_month_first};
use crate::{Error, Result};

const ITEM_ROLES: [Role; 9] = [
    Role { usual: &[roles::ITEM.usual[0], "id", roles::ITEM.usual[1]], ..roles::ITEM },
    Role::new("title", Kind::Text, &["title booktitle 标题", "name productname itemname 名称"]),
    Role::new("text", Kind::Text, &["text description", "body content summary 描述"]),
    Role::new("tags", Kind::Text, &["tags keywords labels 标签"]),
    Role::new("categories", Kind::Text, &["categories category genres genre 类目 分类", "categoryid categorycode"]),
    Role::new("published", Kind::Time, &["published publishedat publishtime publicationtime", "releasedate createdat"]),
    Role::new("expires", Kind::Time, &["expires expiresat expiry expirytime expirydate validuntil"]),
    Role::new("available", Kind::Text, &["available availability instock", "stock"]),
    Role::new("parent_category", Kind::Text, &["parentcategory parentcategoryid 父类目 一级类目", "department parent"]),
];

const USER_ROLES: [Role; 3] = [
    Role { usual: &[roles::USER.usual[0], "id", roles::USER.usual[1]], ..roles::USER },
    Role::new("age", Kind::Number, &["age 年龄"]),
    Role::new("gender", Kind::Text, &["gender sex 性别"]),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Item {
    pub title: String,
    pub text: String,
    pub tags: Vec<String>,
    pub categories: Vec<String>,
    /// The category above the item's own, or empty.
    pub parent_category: String,
    pub published: Option<i64>,
    pub expires: Option<i64>,
    pub available: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub age: Option<f64>,
    /// `female`, `male`, or the table's own word in lower case.
    pub gender: Option<String>,
    /// Every other column that is not empty.
    pub attributes: BTreeMap<String, String>,
}

impl Default for Item {
    /// An item of which nothing is known.
    fn default() -> Self {
        let (title, text, parent_category, tags, categories) = Default::default();
        Item { title, text, tags, categories, parent_category, published: None, expires: None, available: true }
    }
}

impl Item {
    /// Whether it can be had at the time `now`.
    pub fn is_offered(&self, now: i64) -> bool {
        self.available && self.expires.is_none_or(|at| now < at) && self.published.is_none_or(|at| at <= now)
    }
}

/// A gender as [`User`] spells it.
pub fn gender(text: &str) -> Option<String> {
    match text.trim().to_lowercase().as_str() {
        "" => None,
        "f" | "woman" | "女" => Some("female".to_owned()),
        "m" | "man" | "男" => Some("male".to_owned()),
        other => Some(other.to_owned()),
    }
}

/// The items by id. Of two rows for one id, the later counts.
pub fn read_items(source: &Source) -> Result<HashMap<String, Item>> {
    let read = |clock: &Clock| {
        read_table(source, &ITEM_ROLES, false, |row| {
            let time = |column| row.rows.time(column, row.at, clock).map_err(|e| row.time_error(e, column));
            let (published, expires) = (time(5)?, time(6)?);
            let (title, text) = (row.text(1).to_owned(), row.text(2).to_owned());
            let (tags, categories) = (list(row.text(3)), list(row.text(4)));
            let (parent_category, available) = (row.text(8).to_owned(), availability(row.text(7))?);
            Ok(Item { title, text, tags, categories, parent_category, published, expires, available })
        })
    };
    let mut clock = source.clock()?;
    read(&clock).or_else(|first| {
        // Some other row may tell the day from the month.
        let orders = read_table(source, &ITEM_ROLES, false, |row| {
            Ok([5, 6].map(|i| day_or_month_first(row.text(i).as_bytes())))
        })?;
        let mut orders = orders.into_values().flatten().flatten();
        let agreed = orders.next().filter(|order| clock.order.is_none() && orders.all(|other| other == *order));
        clock.order = Some(agreed.ok_or(first)?);
        read(&clock)
    })
}

pub fn read_users(source: &Source) -> Result<HashMap<String, User>> {
    read_table(source, &USER_ROLES, true, |row| {
        let age =
            row.rows.number(1, row.at, source.decimal).map_err(|e| Error::Data(e.explain(row.text(1).as_bytes())))?;
        let gender = gender(row.text(2));
        let others = (row.first_other..row.labels.len()).filter(|&column| !row.text(column).is_empty());
        Ok(User { age, gender, attributes: others.map(|i| (row.labels[i].clone(), row.text(i).to_owned())).collect() })
    })
}

struct Record<'a> {
    rows: &'a Rows,
    at: usize,
    labels: &'a [String],
    first_other: usize,
}

impl Record<'_> {
    fn text(&self, column: usize) -> &str {
        self.rows.str(column, self.at).trim()
    }

    fn time_error(&self, problem: NoTime, column: usize) -> Error {
        let message = problem.explain(self.text(column).as_bytes());
        if problem == NoTime::Unreadable { Error::Data(message) } else { Error::Settings(message) }
    }
}

fn read_table<T>(
    source: &Source,
    roles: &[Role],
    others: bool,
    build: impl Fn(&Record<'_>) -> Result<T>,
) -> Result<HashMap<String, T>> {
    let mut wanted = Wanted::new(source, roles)?;
    let filters = Filter::all(source, &mut wanted)?;
    wanted.others = others;
    let mut records = HashMap::new();
    for_each_block(source, &wanted, |table, rows| {
        let labels = table.selection().map_or(&[][..], |selection| &selection.labels);
        for at in
            (0..rows.len()).filter(|&at| !rows.bytes(0, at).is_empty() && filters.iter().all(|f| f.passes(rows, at)))
        {
            let record = build(&Record { rows, at, labels, first_other: roles.len() + filters.len() });
            records
                .insert(rows.str(0, at).to_owned(), record.map_err(|e| e.within(format!("line {}", rows.line(at))))?);
        }
        Ok(())
    })?;
    Ok(records)
}

/// A JSON or PostgreSQL array, or values between bars, semicolons or else commas.
fn list(text: &str) -> Vec<String> {
    if let Ok(values) = serde_json::from_str::<Vec<serde_json::Value>>(text) {
        return values.iter().map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)).collect();
    }
    let inner = text.strip_prefix(['{', '[']).and_then(|rest| rest.strip_suffix(['}', ']'])).unwrap_or(text);
    let separator = ['|', ';', '，'].into_iter().find(|&mark| inner.contains(mark)).unwrap_or(',');
    let values = inner.split(separator).map(|value| value.trim().trim_matches(['"', '\'']));
    values.filter(|value| !value.is_empty()).map(str::to_owned).collect()
}

fn availability(text: &str) -> Result<bool> {
    match plain(text).as_str() {
        "" | "true" | "t" | "yes" | "y" | "instock" | "available" | "preorder" | "backorder" | "是" => Ok(true),
        "false" | "f" | "no" | "n" | "outofstock" | "soldout" | "unavailable" | "discontinued" | "否" => Ok(false),
        other => other.parse::<f64>().map(|stock| stock > 0.0).map_err(|_| {
            Error::Data(format!(
                "{} does not say whether an item is available: use true, false or a count",
                quoted(text)
            ))
        }),
    }
}
