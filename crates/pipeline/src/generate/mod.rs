//! `generate`: a seeded shop. Any stretch of its log follows from the seed alone, so it streams, and in parallel.

mod behaviour;
mod products;

use recoflow_data::Ids;
use recoflow_data::spelling::uuid;
use recoflow_data::storage::{Location, MANIFEST, Output};
use recoflow_data::write::{self, Column, Format, Type};

use self::behaviour::{ACTIONS, Behaviour};
use crate::report::Report;
use crate::{Context, Error, Result};

/// Rows that are made together.
const BATCH: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IdStyle {
    #[default]
    Number,
    /// `user-00000042`, `SKU-00000007`
    Text,
    Uuid,
}

#[derive(Clone, Debug)]
pub struct Shop {
    pub users: u32,
    pub items: u32,
    pub events: u64,
    pub days: u32,
    pub seed: u64,
    pub ids: IdStyle,
    pub format: Format,
}

impl Default for Shop {
    fn default() -> Self {
        Shop {
            users: 10_000,
            items: 2_000,
            events: 500_000,
            days: 90,
            seed: 0,
            ids: IdStyle::Number,
            format: Format::Csv,
        }
    }
}

impl Shop {
    /// A generator for one thing of one kind, such as user 7.
    fn random(&self, kind: u8, thing: u64) -> fastrand::Rng {
        let key = [self.seed, kind.into(), thing];
        fastrand::Rng::with_seed(xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(&key)))
    }

    /// The ids of some users or items.
    fn ids(&self, prefix: &str, numbers: impl Iterator<Item = u32>) -> Column<'static> {
        let mut ids = Ids::default();
        for number in numbers {
            ids.push(&match self.ids {
                IdStyle::Number => (number + 1).to_string(),
                IdStyle::Text => format!("{prefix}-{:08}", number + 1),
                IdStyle::Uuid => uuid(self.random(prefix.as_bytes()[0], number.into()).u128(..)),
            });
        }
        Column::Each(ids)
    }
}

impl Context {
    /// Writes `events`, `items` and `users` tables into a folder.
    pub fn generate(&self, shop: &Shop, out: &Location) -> Result<Report> {
        let sizes = [(shop.users.into(), 4e9), (shop.items.into(), 4e9), (shop.events, 1e13), (shop.days.into(), 15e3)];
        if sizes.iter().any(|&(size, most): &(u64, f64)| size == 0 || size as f64 > most) {
            return Err(Error::Usage(
                "a shop needs 1 to 4e9 users and items, 1 to 1e13 events, and 1 to 15,000 days".into(),
            ));
        }
        let (output, behaviour, progress) = (Output::folder(out, MANIFEST)?, Behaviour::new(shop), &*self.progress);
        progress.begin("generate", shop.events + u64::from(shop.users) + u64::from(shop.items));
        let table = |name: &str,
                     schema: &[(&str, Type)],
                     rows: u64,
                     columns: &(dyn Fn(std::ops::Range<u64>) -> Vec<Column<'static>> + Sync)| {
            let name = format!("{name}.{}", shop.format.extension());
            write::table(
                &output.draft().folder.join(&name),
                shop.format,
                schema,
                rows.div_ceil(BATCH) as usize,
                |batch, encoder| {
                    let rows = batch as u64 * BATCH..rows.min((batch as u64 + 1) * BATCH);
                    progress.advance(rows.end - rows.start)?;
                    encoder.encode(&columns(rows))
                },
            )?;
            Ok::<_, Error>(name)
        };
        let text = |name| (name, Type::Text);
        let events = |rows| {
            let events = behaviour.events(rows);
            vec![
                shop.ids("user", events.iter().map(|event| event.user)),
                shop.ids("SKU", events.iter().map(|event| event.item)),
                Column::Each(events.iter().map(|event| ACTIONS[event.action]).collect()),
                Column::Long(events.iter().map(|event| event.time).collect()),
            ]
        };
        let items = |rows: std::ops::Range<u64>| {
            let numbers = rows.start as u32..rows.end as u32;
            let products: Vec<_> =
                numbers.clone().map(|item| products::product(shop, item, behaviour.niche_of(item))).collect();
            let column = |i: usize| Column::Each(products.iter().map(|product| &product[i]).collect());
            vec![shop.ids("SKU", numbers), column(0), column(1), column(2)]
        };
        let users = |rows: std::ops::Range<u64>| {
            let numbers = rows.start as u32..rows.end as u32;
            let (ages, genders): (Vec<i32>, Ids) =
                numbers.clone().map(|user| behaviour.person(user)).map(|p| (p.age, p.gender)).unzip();
            vec![shop.ids("user", numbers), Column::Int(ages), Column::Each(genders)]
        };

        let mut report = Report { outputs: vec![out.to_string()], ..Report::default() };
        let parts = report.timed("generate", |_| {
            self.alone(|_| {
                Ok(vec![
                    table(
                        "events",
                        &[text("user"), text("item"), text("action"), ("time", Type::Long)],
                        shop.events,
                        &events,
                    )?,
                    table(
                        "items",
                        &[text("item"), text("title"), text("category"), text("parent_category")],
                        shop.items.into(),
                        &items,
                    )?,
                    table("users", &[text("user"), ("age", Type::Int), text("gender")], shop.users.into(), &users)?,
                ])
            })
        })?;
        output.finish_folder(
            "shop",
            parts,
            serde_json::json!({ "table": format!("events.{}", shop.format.extension()) }),
        )?;
        [("events", shop.events as usize), ("items", shop.items as usize), ("users", shop.users as usize)]
            .into_iter()
            .for_each(|(what, count)| report.count(what, count));
        Ok(report)
    }
}
